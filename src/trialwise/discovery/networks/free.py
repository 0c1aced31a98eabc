"""An unconstrained network that predicts what a closed-form model's logits leave unexplained.

Each option's correction is a two-layer perceptron of that option's recent choices and rewards,
their traces at several rates, the stimuli and the model's own
probability. It starts at 0, and training stops at the best score on held-out training trials.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from trialwise._utils.jax_runtime import FAST_COMPILATION
from trialwise.discovery.architecture.expression import parse_expression
from trialwise.discovery.mechanisms.evaluation import solve_recurrence
from trialwise.discovery.mechanisms.likelihood import ClosedFormLikelihood, ShardModel

HIDDEN_SIZE, BATCH_SIZE, STEPS_PER_ROUND, MAX_ROUNDS, EARLY_STOPPING_ROUNDS = 32, 512, 50, 16, 3
MAX_TRAINING_ROWS, MAX_LAG = 100_000, 4
TRACE_RATES = (0.03, 0.15, 0.5)
OPTIMIZER = optax.flatten(optax.adamw(5e-3, weight_decay=0.1))

type Weights = list[Array]
type Examples = tuple[np.ndarray, np.ndarray]
"""`[rows, offers, inputs]` inputs and `[rows, offers]` log probabilities, the chosen one first."""


@dataclass(frozen=True, eq=False)
class FreeNetwork:
    """Trained weights, and the names of the stimuli that they read."""

    weights: list[np.ndarray]
    stimuli: tuple[str, ...]

    def compute_gains(
        self, likelihood: ClosedFormLikelihood, values: np.ndarray, row_count: int
    ) -> np.ndarray:
        """Return, for each table row, the network's log probability minus the model's."""
        gains = np.zeros(row_count)

        def score_shard(model: ShardModel) -> None:
            rows = model.shard.table_rows[model.shard.scored_rows]
            gains[rows] = _compute_gains(self.weights, *_build_examples(model, self.stimuli))

        likelihood.map_shards(score_shard, values)
        return gains


def train_free_network(
    likelihood: ClosedFormLikelihood,
    values: np.ndarray,
    validation_rows: np.ndarray,
    stimuli: Sequence[str],
    seed: int,
) -> FreeNetwork:
    """Train on the scored rows outside the mask `validation_rows`, and stop on those inside it."""
    rng, stimuli = np.random.default_rng(seed), tuple(stimuli)
    is_sampled = rng.random(len(validation_rows)) < MAX_TRAINING_ROWS / len(validation_rows)
    width = 1 + max(len(shard.alternatives) for shard in likelihood.shards)

    def sample_shard(model: ShardModel) -> tuple[np.ndarray, ...]:
        rows = model.shard.table_rows[model.shard.scored_rows]
        inputs, log_probabilities = _build_examples(model, stimuli)
        padding, keep = (0, width - inputs.shape[1]), is_sampled[rows]
        return (
            np.pad(inputs[keep], ((0, 0), padding, (0, 0))),
            np.pad(log_probabilities[keep], ((0, 0), padding), constant_values=-60),
            validation_rows[rows[keep]],
        )

    parts = zip(*likelihood.map_shards(sample_shard, values), strict=True)
    inputs, log_probabilities, is_validation = map(np.concatenate, parts)
    training = np.flatnonzero(~is_validation)
    validation = inputs[is_validation], log_probabilities[is_validation]
    sizes = (inputs.shape[2], HIDDEN_SIZE), (HIDDEN_SIZE, HIDDEN_SIZE)
    best = [rng.normal(0, size[0] ** -0.5, size).astype(np.float32) for size in sizes]
    best += [np.zeros(HIDDEN_SIZE, np.float32)] * 2
    weights, state, best_score, best_round = best, OPTIMIZER.init(best), 0.0, 0
    for round_index in range(MAX_ROUNDS if len(training) else 0):
        batches = rng.choice(training, (STEPS_PER_ROUND, BATCH_SIZE))

        weights, state, averaged = jax.device_get(
            _train_round(weights, state, inputs[batches], log_probabilities[batches])
        )
        if (score := _compute_gains(averaged, *validation).sum()) > best_score:
            best, best_score, best_round = averaged, score, round_index
        if round_index - best_round >= EARLY_STOPPING_ROUNDS:
            break
    return FreeNetwork(best, stimuli)


def _build_examples(model: ShardModel, stimuli: Sequence[str]) -> Examples:
    shard, rows = model.shard, model.shard.scored_rows

    def evaluate(text: str) -> np.ndarray:
        return model.evaluator.compute_values(parse_expression(text))

    columns = [
        evaluate("exp(-trial / 20)"),
        *(np.tanh(shard.cache[name].value) for name in stimuli if name in shard.cache),
    ]
    columns += [evaluate(f"option == {index + 1}") for index in range(min(len(shard.offered), 8))]
    events = [evaluate(text) for text in ("chosen", "chosen * tanh(reward)", "tanh(reward)")]
    for event in events:
        for rate in TRACE_RATES:
            retention = np.full((1, 1), 1 - rate)
            columns.append(solve_recurrence(shard.previous_with_cue, retention, rate * event))
        for _ in range(MAX_LAG):
            columns.append(event := solve_recurrence(shard.previous, np.zeros((1, 1)), event))
    offers = np.vstack([shard.choice[rows], shard.alternatives]).T
    inputs = np.empty((*offers.shape, len(columns) + 2), np.float32)
    for index, column in enumerate(columns):
        inputs[..., index] = np.broadcast_to(column, shard.offered.shape)[offers, rows[:, None]]
    log_probabilities = np.log(model.probabilities.T + 1e-26)
    inputs[..., -2], inputs[..., -1] = np.maximum(log_probabilities, -8) / 2, 1
    return inputs, log_probabilities


def _compute_gains[Values: (np.ndarray, Array)](
    weights: Sequence[Values], inputs: Values, log_probabilities: Values
) -> Values:
    """Return the change in the chosen offer's log probability, in NumPy or in JAX."""
    xp = inputs.__array_namespace__()
    first, second, bias, output = weights
    hidden = xp.maximum(inputs.reshape(-1, len(first)) @ first, 0)
    hidden = hidden + xp.maximum(hidden @ second + bias, 0)
    correction = 4 * xp.tanh(hidden @ output / 4).reshape(log_probabilities.shape)
    return correction[:, 0] - xp.log(xp.exp(log_probabilities + correction).sum(axis=1))


@partial(jax.jit, compiler_options=FAST_COMPILATION)
def _train_round(
    weights: Weights, state: optax.OptState, inputs: Array, log_probabilities: Array
) -> tuple[Weights, optax.OptState, Weights]:
    """Return the last weights, the optimizer's state, and the less noisy mean of all iterates."""

    def take_step(
        carry: tuple[Weights, optax.OptState], batch: tuple[Array, Array]
    ) -> tuple[tuple[optax.Params, optax.OptState], Weights]:
        weights, state = carry
        gradient = jax.grad(lambda weights: -jnp.mean(_compute_gains(weights, *batch)))(weights)
        updates, state = OPTIMIZER.update(gradient, state, weights)
        return (optax.apply_updates(weights, updates), state), weights

    (weights, state), iterates = jax.lax.scan(
        take_step, (weights, state), (inputs, log_probabilities)
    )
    return weights, state, [array.mean(axis=0) for array in iterates]
