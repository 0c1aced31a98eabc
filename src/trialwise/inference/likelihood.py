"""A table's likelihood for each participant, from compiled functions of one chunk of lanes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, PyTree

from trialwise._utils.threads import map_in_threads
from trialwise.data.table import TrialTable
from trialwise.inference.laplace import QuadraticApproximation
from trialwise.inference.parameters import Parameters
from trialwise.inference.trial_sums import CohortStep, compile_sum
from trialwise.learners.batching import BatchLayout, TrialBatch, pack_blocks
from trialwise.learners.protocol import Cohort, Learner, replace_fields
from trialwise.learners.replay import replay_lane
from trialwise.learners.responses import JointDistribution

_MAX_KERNEL_SIZE = 12_000
"""Above this number of instructions times parameters, XLA compiles the derivatives sooner."""

type ChunkFunction = Callable[[np.ndarray, PyTree], PyTree]


@dataclass(frozen=True, eq=False)
class BatchedLikelihood:
    """A `Likelihood` that sums compiled per-lane results over each participant's lanes.

    Attributes:
        chunk_loss: Maps `[lanes, J]` values and a chunk to each lane's loss.
        chunk_expansion: Maps the same to each lane's loss, gradient and Gauss-Newton matrix.
        participant: `[chunks, lanes]`, the participant index of each lane.
        chunks: The trials, in batches of equal shape.
    """

    chunk_loss: ChunkFunction
    chunk_expansion: ChunkFunction
    participant: np.ndarray
    chunks: Sequence[PyTree]

    def compute_loss(self, values: np.ndarray) -> np.ndarray:
        """Return each participant's negative log likelihood."""
        return self._sum_by_participant(self.chunk_loss, values)[0]

    @np.errstate(invalid="ignore", over="ignore")
    def approximate(self, values: np.ndarray) -> QuadraticApproximation:
        """Return the loss with its gradient and Gauss-Newton matrix.

        A participant whose result is not finite gets a gradient and curvature of 0.
        """
        loss, gradient, curvature = self._sum_by_participant(self.chunk_expansion, values)
        diagonal = np.einsum("pjj->pj", curvature)
        is_invalid = ~np.isfinite(loss + gradient.sum(axis=1) + diagonal.sum(axis=1))
        gradient[is_invalid], curvature[is_invalid] = 0, 0
        diagonal *= 1 + 2e-5  # single-precision sums can leave the matrix slightly indefinite
        return QuadraticApproximation(np.where(np.isfinite(loss), loss, 1e9), gradient, curvature)

    @np.errstate(invalid="ignore", over="ignore")
    def _sum_by_participant(self, function: ChunkFunction, values: np.ndarray) -> list[np.ndarray]:
        @np.errstate(invalid="ignore", over="ignore")
        def evaluate_chunk(index: int) -> tuple[np.ndarray, list[np.ndarray]]:
            owners = self.participant[index]
            parts = jax.tree.leaves(function(values[owners], self.chunks[index]))
            run_starts = np.flatnonzero(np.r_[True, np.diff(owners) != 0])
            return owners[run_starts], [
                np.add.reduceat(np.asarray(part), run_starts) for part in parts
            ]

        results = map_in_threads(evaluate_chunk, range(len(self.chunks)))
        totals = [np.zeros((len(values), *part.shape[1:])) for part in results[0][1]]
        for owners, parts in results:
            for total, part in zip(totals, parts, strict=True):
                np.add.at(total, owners, part)
        return totals


def _replay_vector(
    learner: Learner, parameters: Parameters, vector: Array, trials: TrialBatch
) -> JointDistribution:
    lane_learner = replace_fields(learner, parameters.constrain(vector))
    return replay_lane(lane_learner, trials, jax.random.key(0))[0]


@eqx.filter_jit
def _compute_chunk_loss(
    learner: Learner, parameters: Parameters, values: Array, chunk: TrialBatch
) -> Array:
    def compute_lane_loss(vector: Array, trials: TrialBatch) -> Array:
        return _replay_vector(learner, parameters, vector, trials).compute_loss(trials)

    return jax.vmap(compute_lane_loss, in_axes=(0, 1))(values, chunk)


@eqx.filter_jit
def _approximate_chunk(
    learner: Learner, parameters: Parameters, values: Array, chunk: TrialBatch
) -> tuple[Array, Array, Array]:
    def linearize(vector: Array, trials: TrialBatch) -> tuple[Array, tuple[Array, Array]]:
        joint = _replay_vector(learner, parameters, vector, trials)
        rows, residuals = joint.linearize(trials)
        return rows, (residuals, joint.compute_loss(trials))

    def approximate_lane(vector: Array, trials: TrialBatch) -> tuple[Array, Array, Array]:
        jacobian, (residuals, loss) = jax.jacfwd(linearize, has_aux=True)(vector, trials)
        return loss, -residuals @ jacobian, jacobian.T @ jacobian

    return jax.vmap(approximate_lane, in_axes=(0, 1))(values, chunk)


def build_learner_likelihood(
    learner: Learner, parameters: Parameters, table: TrialTable, rows: np.ndarray | None = None
) -> BatchedLikelihood:
    """Return the likelihood of the scored trials among `rows`, or of all if that is None."""
    build_custom = getattr(learner, "likelihood", None)
    if build_custom and (custom := build_custom(parameters, table, rows)):
        return custom  # for a learner whose exact derivatives are uninformative
    layout = pack_blocks(table)
    chunks = layout.trials(table, rows)
    step = CohortStep(eqx.Partial(build_cohort, learner, parameters), len(parameters.names))
    return _compile_likelihood(step, layout, chunks) or BatchedLikelihood(
        partial(_compute_chunk_loss, learner, parameters),
        partial(_approximate_chunk, learner, parameters),
        layout.participant,
        chunks,
    )


def build_cohort(learner: Learner, parameters: Parameters, values: np.ndarray) -> Cohort:
    """Return the learners with `[participants, J]` unconstrained values."""
    return Cohort(learner, parameters.constrain(values))


def _compile_likelihood(
    step: CohortStep, layout: BatchLayout, chunks: list[TrialBatch]
) -> BatchedLikelihood | None:
    """Return the likelihood from `kernels`, with all lanes as one chunk; None if it needs XLA."""
    inputs = [(chunk, np.zeros((*chunk.start.shape, 0), np.float32)) for chunk in chunks]
    total = compile_sum(step, layout, inputs)
    if total is None or total.size * step.value_count > _MAX_KERNEL_SIZE:
        return None
    if (expansion := compile_sum(step, layout, inputs, derivatives=True)) is None:
        return None
    count, lanes = step.value_count, np.arange(layout.participant.size)
    rows, columns = np.tril_indices(count)
    positions = np.zeros((count, count), int)
    positions[rows, columns] = positions[columns, rows] = 1 + count + np.arange(len(rows))

    def compute_loss(values: np.ndarray, _: None) -> np.ndarray:
        return -total.compute_sums(values.T[:, None], lanes)[0, 0]

    def approximate(values: np.ndarray, _: None) -> tuple[np.ndarray, ...]:
        sums = expansion.compute_sums(values.T[:, None], lanes)[:, 0].T
        return -sums[:, 0], -sums[:, 1 : 1 + count], sums[:, positions]

    return BatchedLikelihood(compute_loss, approximate, layout.participant.reshape(1, -1), [None])
