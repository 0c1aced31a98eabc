"""The likelihood of a hierarchical model, compiled for several draws at once.

Totals come from `kernels` where it supports the learner, and otherwise from XLA, as do per-trial
outputs. Parameters may vary from trial to trial.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from scipy import sparse

from trialwise._utils.threads import map_in_threads
from trialwise.data.table import TrialTable
from trialwise.inference.kernels.loops import StepSum
from trialwise.inference.trial_sums import CohortStep, compile_sum
from trialwise.learners.batching import TrialBatch, pack_blocks
from trialwise.learners.protocol import Cohort, Learner
from trialwise.learners.replay import init_state, step_trial

DRAW_BATCH_SIZE = 20
_LANE_COUNT = 128
_XLA_TRIAL_WORK, _XLA_STATE_WORK = 5000, 300
"""Rough operation counts for one trial under XLA: the minimum, and per element of the state."""

type Recorder = Callable[[Learner, PyTree, PyTree, TrialBatch], tuple[PyTree, PyTree]]
"""Takes the arguments of `step_trial`, and returns the next state and an output."""


def record_log_likelihood(
    learner: Learner, state: PyTree, initial_state: PyTree, trial: TrialBatch
) -> tuple[PyTree, Array]:
    """Return the next state, and the log probability of all response fields of a scored trial."""
    state, distributions = step_trial(learner, state, initial_state, trial)
    log_likelihood = jnp.zeros(())
    for name, distribution in distributions.items():
        value, observed = trial.response[name]
        log_likelihood += jnp.where(trial.scored & observed, distribution.log_prob(value), 0)
    return state, log_likelihood


def record_choice_log_likelihood(
    learner: Learner, state: PyTree, initial_state: PyTree, trial: TrialBatch
) -> tuple[PyTree, Array]:
    """Return the next state, and the log probability of the choice alone."""
    state, distributions = step_trial(learner, state, initial_state, trial)
    return state, distributions["choice"].log_prob(trial.response["choice"].value)


class LossModel(Protocol):
    """What the sampler needs of a likelihood."""

    @property
    def work(self) -> float:
        """The rough number of operations for one draw, of which a core runs about 1e10 a second."""

    def compute_losses(self, values: np.ndarray) -> np.ndarray:
        """Map `[D, draws, P]` values to `[draws, P]` negative log likelihoods."""


class DrawLikelihood:
    """The likelihood of each participant's `D = J + S` values: `J` parameters, then `S` slopes.

    Args:
        build_cohort: Maps `[participants, J]` unconstrained values to learners, traceably by JAX.
        table: The trials.
        row_design: `[rows, S]`, the covariate of each slope on each trial.
        parameter_indices: `[J + S]`, the index of the parameter to which each value adds.
    """

    def __init__(
        self,
        build_cohort: Callable[[np.ndarray], Cohort],
        table: TrialTable,
        row_design: np.ndarray,
        parameter_indices: np.ndarray,
    ) -> None:
        self.layout = pack_blocks(table, _LANE_COUNT)
        count = len(parameter_indices) - row_design.shape[1]
        self.step = CohortStep(build_cohort, count, tuple(parameter_indices[count:].tolist()))
        self.chunks = self.layout.trials(table)
        self.covariates = self.layout.gather(row_design.astype(np.float32))
        owners = self.layout.participant.ravel()
        entries = np.ones(len(owners)), (owners, np.arange(len(owners)))
        self.lane_sums = sparse.csr_array(entries, (len(table.participants), len(owners)))

    @cached_property
    def kernel(self) -> StepSum | None:
        """The sum of the log likelihoods as one SIMD loop, or None if the learner needs XLA."""
        return compile_sum(
            self.step, self.layout, list(zip(self.chunks, self.covariates, strict=True))
        )

    @property
    def work(self) -> float:
        """The rough number of operations for one draw."""
        if self.kernel:
            return self.kernel.work
        first = jax.tree.map(lambda x: np.asarray(x)[0, 0], (self.chunks[0], self.covariates[0]))
        state_size = sum(leaf.size for leaf in jax.tree.leaves(self.step.describe_state(first)))
        return max(_XLA_TRIAL_WORK, _XLA_STATE_WORK * state_size) * self.layout.rows.size

    def compute_losses(self, values: np.ndarray) -> np.ndarray:
        """Map `[D, draws, P]` values to `[draws, P]` negative log likelihoods."""
        if self.kernel is None:
            draws = np.moveaxis(values, 0, 2)
            scan_chunk = partial(self._scan_chunk, draws, record=None)
            totals = np.hstack(map_in_threads(scan_chunk, range(len(self.chunks))))
        else:
            totals = self.kernel.compute_sums(values, self.layout.participant.ravel())[0]
        return -(self.lane_sums @ totals.T).T

    def iterate_records(
        self, values: np.ndarray, record: Recorder
    ) -> Iterator[tuple[np.ndarray, PyTree]]:
        """Yield the indices of some rows, and their outputs as `[rows, ..., draws]` arrays.

        `values` is `[draws, P, D]`. The number of draws must be a multiple of `DRAW_BATCH_SIZE`.
        """
        for index, rows in enumerate(self.layout.rows):

            def record_batch(batch: np.ndarray, index: int = index) -> PyTree:
                is_trial = self.layout.rows[index] >= 0
                outputs = self._scan_chunk(batch, index, record)
                return jax.tree.map(lambda x: np.moveaxis(np.asarray(x), -1, 1)[is_trial], outputs)

            batches = map_in_threads(record_batch, np.split(values, len(values) // DRAW_BATCH_SIZE))
            yield rows[rows >= 0], jax.tree.map(lambda *parts: np.concatenate(parts, -1), *batches)

    def _scan_chunk(self, values: np.ndarray, index: int, record: Recorder | None) -> PyTree:
        lanes = values[:, self.layout.participant[index]].transpose(2, 0, 1).astype(np.float32)
        chunk = self.chunks[index], self.covariates[index].mT
        return _scan_trials(self.step, record, lanes, *chunk)


@eqx.filter_jit
def _scan_trials(
    model: CohortStep,
    record: Recorder | None,
    values: PyTree,
    trials: TrialBatch,
    covariates: Array,
) -> PyTree:
    """Return `[time, ..., draws, lanes]` outputs or, without `record`, total log likelihoods."""

    def vectorize(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """Map `function(per_draw, per_lane)` over the last axes."""
        return jax.vmap(jax.vmap(function, -1, -1), (-2, None), -2)

    def initialize_state(fields: dict[str, PyTree], trial: TrialBatch) -> PyTree:
        return init_state(model.build_learner(fields), trial, jax.random.key(0))

    def step_lane(inputs: PyTree, trial: TrialBatch) -> tuple[PyTree, PyTree]:
        fields, state, initial_state = inputs
        learner = model.build_learner(fields)
        return (record or record_log_likelihood)(learner, state, initial_state, trial)

    def prepare_trial(trial: TrialBatch, row: Array) -> tuple[PyTree, PyTree]:
        fields = vectorize(model.build_fields)(values, row)
        return fields, vectorize(initialize_state)(fields, trial)

    # Lanes are the second axis of `trials`, before any axis of options.
    trials = jax.tree.map(lambda array: jnp.moveaxis(array, 1, -1), trials)
    first = prepare_trial(jax.tree.map(lambda array: array[0], trials), covariates[0])

    def step(carry: PyTree, inputs: tuple[TrialBatch, Array]) -> tuple[PyTree, PyTree]:
        fields, initial_state = prepare_trial(*inputs) if model.slope_parameters else first
        state, output = vectorize(step_lane)((fields, carry[0], initial_state), inputs[0])
        return ((state, carry[1]), output) if record else ((state, carry[1] + output), None)

    start = first[1], jnp.zeros(values.shape[1:])
    (_, totals), outputs = jax.lax.scan(step, start, (trials, covariates))
    return outputs if record else totals
