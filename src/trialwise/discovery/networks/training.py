r"""Stage 1: an ensemble of modular networks with participant embeddings.

Each member minimises, on its own Bayesian bootstrap of the blocks,

$$ \text{cross-entropy} + \text{sindy\_weight} \cdot \Big(
   \overline{(\text{network} - \text{equation})^2} + 0.01 \sum_j \text{degree}_j |c_j| \Big) $$

by Adam on minibatches of lanes, and stops when the validation trials no longer improve.

References:
    Weinhardt and colleagues, SPICE, https://github.com/whyhardt/SPICE.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree
from scipy.special import logsumexp

from trialwise._utils.jax_runtime import FAST_COMPILATION
from trialwise._utils.progress import SILENT, Progress
from trialwise._utils.threads import map_in_threads
from trialwise.discovery.architecture.dynamics import ModuleFunction
from trialwise.discovery.architecture.packing import (
    BatchRun,
    PackedTable,
    SignalBatch,
    compute_choice_log_probability,
    run_batch,
    scan_batch,
)
from trialwise.discovery.equations.library import Library
from trialwise.discovery.networks import cells
from trialwise.discovery.selection.validation import ValidationSet

LEARNING_RATE, L1_PENALTY, EMBEDDING_NOISE, VALIDATION_ROUNDS, EARLY_STOPPING_ROUNDS = (
    0.02,
    0.01,
    0.2,
    8,
    2,
)
MIN_STEPS, EPOCHS = 240, 12
# Flattened, since XLA otherwise compiles six kernels for each array of weights.
OPTIMIZER = optax.flatten(
    optax.chain(optax.zero_nans(), optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99))
)


class Member(NamedTuple):
    """One network's weights. The last three fields are affine maps of the embedding."""

    embedding: PyTree
    layers: list[cells.Layer]
    log_gain: PyTree
    bias: PyTree
    coefficients: PyTree


def _append_intercept(embedding: Array) -> Array:
    return jnp.concatenate([embedding, jnp.ones_like(embedding[:1])])


def compute_gains(library: Library, member: Member, embedding: Array) -> dict[str, Array]:
    """Return each state's GRU gain per lane."""
    states = library.dynamics.architecture.states
    return dict(
        zip(states, 3 * jnp.exp(member.log_gain @ _append_intercept(embedding)), strict=True)
    )


def bind_member(
    library: Library, cell: str, member: Member, embedding: Array
) -> tuple[ModuleFunction, Array]:
    """Return the module function and biases for an `[embedding, lanes]` embedding."""
    architecture = library.dynamics.architecture
    gain = compute_gains(library, member, embedding)
    modules = [
        cells.bind_gru(layer, embedding, gain[module.state])
        if module.state and cell == "gru"
        else cells.bind_residual(layer, embedding, 0.2 if module.state else 0.0)
        for module, layer in zip(architecture.wiring, member.layers, strict=True)
    ]
    bias = member.bias @ _append_intercept(embedding) * architecture.readout.bias
    return lambda index, variables: modules[index](variables), bias


def init_member(
    library: Library, cell: str, n_participants: int, rng: np.random.Generator
) -> Member:
    """Draw small random initial weights."""
    dynamics = library.dynamics
    sizes = len(dynamics.architecture.states), dynamics.output_count, len(library)
    return Member(
        rng.normal(0, 0.05, (n_participants, cells.EMBEDDING_SIZE)).astype(np.float32),
        [
            cells.init_layer(rng, len(module.variables), cell if module.state else "residual")
            for module in dynamics.architecture.wiring
        ],
        *(np.zeros((size, cells.EMBEDDING_SIZE + 1), np.float32) for size in sizes),
    )


class TrainingBatch(NamedTuple):
    """One training step's data and settings. `trials` is the mean scored count per step."""

    chunk: SignalBatch
    participant: PyTree
    noise: PyTree
    rate: float
    sindy_weight: float | None
    trials: float


def _compute_loss(member: Member, library: Library, cell: str, batch: TrainingBatch) -> Array:
    embedding = member.embedding[batch.participant].T
    networks, bias = bind_member(library, cell, member, embedding + batch.noise)
    distributions, calls = scan_batch(
        library.dynamics,
        networks,
        bias,
        batch.chunk,
        lambda step, _: (step.distribution, step.calls),
    )
    weight = batch.chunk.weight / batch.trials
    loss = -(weight * compute_choice_log_probability(distributions, batch.chunk)).sum()
    loss += 1e-3 * (embedding**2).mean()
    if batch.sindy_weight is None:
        return loss
    coefficients = member.coefficients @ _append_intercept(
        jax.lax.stop_gradient(embedding + batch.noise)
    )
    degrees = np.array([len(term.factors) for term in library.terms])
    penalty = L1_PENALTY * (degrees @ jnp.abs(coefficients)).mean()
    stride = 5 if len(weight) >= 50 else 1  # a sample of the trials estimates the gap well enough
    for module, terms in library.by_module.items():
        if module >= 0:
            variables, mask, increment = jax.tree.map(lambda x: x[::stride], calls[module])
            features = library.compute_features(
                module, jax.lax.stop_gradient(variables), mask.shape
            )
            equation = (features * coefficients[np.array(terms), None, None]).sum(axis=0)
            squared_error = weight[::stride, None] * mask * (increment - equation) ** 2
            penalty += stride * squared_error.sum() / len(calls)
    return loss + batch.sindy_weight * penalty


@partial(jax.jit, static_argnums=(0, 1), compiler_options=FAST_COMPILATION)
def train_step(
    library: Library,
    cell: str,
    member: Member,
    optimizer_state: optax.OptState,
    batch: TrainingBatch,
) -> tuple[Member, optax.OptState]:
    """One step of Adam. Returns the new member and the optimiser's state."""
    gradient = jax.grad(_compute_loss)(member, library, cell, batch)
    steps, optimizer_state = OPTIMIZER.update(gradient, optimizer_state)
    steps = steps._replace(embedding=3 * steps.embedding, bias=steps.bias / 3)  # type: ignore[union-attr]
    return jax.tree.map(lambda old, step: old - batch.rate * step, member, steps), optimizer_state


def run_member(
    library: Library,
    cell: str,
    member: Member,
    data: PackedTable,
    held_values: Sequence[np.ndarray] | None = None,
) -> Iterator[BatchRun]:
    """Yield each batch's run. All uses share one compiled program.

    `held_values` has each module's `[variables]`. One that is not NaN replaces its variable.
    """
    wiring = library.dynamics.architecture.wiring
    held_values = held_values or [np.full(len(module.variables), np.nan) for module in wiring]
    for participants, chunk in zip(data.lanes.participant, data.chunks, strict=True):
        yield _run_batch(library, cell, member, participants, chunk, held_values)


@partial(jax.jit, static_argnums=(0, 1), compiler_options=FAST_COMPILATION)
def _run_batch(
    library: Library,
    cell: str,
    member: Member,
    participants: Array,
    chunk: SignalBatch,
    held_values: Sequence[Array],
) -> BatchRun:
    networks, bias = bind_member(library, cell, member, member.embedding[participants].T)

    def apply_module(module: int, variables: Sequence[Array]) -> Array:
        pairs = zip(held_values[module], variables, strict=True)
        return networks(module, [jnp.where(jnp.isnan(held), value, held) for held, value in pairs])

    return run_batch(library.dynamics, apply_module, bias, chunk)


def compute_member_log_probabilities(
    library: Library,
    cell: str,
    member: Member,
    data: PackedTable,
    held_values: Sequence[np.ndarray] | None = None,
) -> np.ndarray:
    """Return each row's log probability under one member; see `run_member`."""
    runs = run_member(library, cell, member, data, held_values)
    return data.lanes.scatter([run.log_probability for run in runs])


@dataclass(frozen=True, eq=False)
class Networks:
    """A trained ensemble. `passes` holds each member's number of epochs."""

    library: Library
    cell: str
    members: list[Member]
    passes: list[float]

    def __repr__(self) -> str:
        return f"Networks({len(self.members)} with the {self.cell} cell)"

    def compute_log_probabilities(self, data: PackedTable) -> np.ndarray:
        """Return the log of the ensemble's mean probability of each row's response."""
        member_scores = map_in_threads(
            partial(compute_member_log_probabilities, self.library, self.cell, data=data),
            self.members,
        )
        return logsumexp(np.array(member_scores, float), axis=0) - np.log(len(member_scores))


def train_networks(
    library: Library,
    training: PackedTable,
    validation: ValidationSet,
    *,
    cell: str = "residual",
    members: int = 4,
    sindy_weight: float = 0.01,
    steps: int | None = None,
    seed: int = 0,
    progress: Progress = SILENT,
) -> Networks:
    """Train the members in parallel threads, with the batches of `training` as minibatches."""
    n_chunks, table = len(training.chunks), training.table
    steps_per_round = -(-(steps or max(MIN_STEPS, EPOCHS * n_chunks)) // VALIDATION_ROUNDS)
    step_count, round_counter = steps_per_round * VALIDATION_ROUNDS, count(1)

    def train_member(index: int) -> tuple[Member, float]:
        rng = np.random.default_rng([seed, index])
        member = best_member = init_member(library, cell, len(table.participants), rng)
        optimizer_state, best_score, best_round = OPTIMIZER.init(member), -np.inf, 0
        # Exponential weights never drop a participant, as resampling their only block would.
        bootstrap = rng.exponential(size=table.sequence[-1] + 1) if members > 1 else None
        data = training if bootstrap is None else training.with_weights(bootstrap[table.sequence])
        order = np.concatenate(
            [rng.permutation(n_chunks) for _ in range(step_count // n_chunks + 1)]
        )
        for round_index in range(VALIDATION_ROUNDS):
            progress("Stage 1: networks", next(round_counter), members * VALIDATION_ROUNDS)
            if round_index - best_round > EARLY_STOPPING_ROUNDS:
                continue
            for step in range(round_index * steps_per_round, (round_index + 1) * steps_per_round):
                participants = data.lanes.participant[order[step]]
                noise = rng.normal(0, EMBEDDING_NOISE, (cells.EMBEDDING_SIZE, len(participants)))
                batch = TrainingBatch(
                    data.chunks[order[step]],
                    participants,
                    noise,
                    LEARNING_RATE * min((step + 1) / 10, 1, 0.05 + 2 * (1 - step / step_count)),
                    sindy_weight * min(1, (step + 1) / steps_per_round) if sindy_weight else None,
                    float(table.scored.sum() / n_chunks),
                )
                member, optimizer_state = jax.block_until_ready(
                    train_step(library, cell, member, optimizer_state, batch)
                )
            rows = compute_member_log_probabilities(library, cell, member, validation.data)
            if (score := validation.sum_segments(rows).sum()) > best_score:
                best_member, best_score, best_round = member, score, round_index
        return best_member, (best_round + 1) * steps_per_round / n_chunks

    trained = map_in_threads(train_member, range(members))
    return Networks(
        library, cell, [result[0] for result in trained], [result[1] for result in trained]
    )
