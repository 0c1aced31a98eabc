"""A recurrent network that estimates the ceiling of choice prediction."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from trialwise._utils.errors import InputError
from trialwise._utils.jax_runtime import run_on_cpu
from trialwise._utils.progress import SILENT, Progress
from trialwise._utils.validation import validate_as, validate_count, validate_seed
from trialwise.classic.gru_cell import GRU, StimulusInput, Weights
from trialwise.data.reward_scale import RewardUnit, infer_reward_unit
from trialwise.data.saved_schema import parse_reward_unit, read_schema
from trialwise.data.scale_check import validate_reward_scale
from trialwise.data.second_stage import SECOND_STAGE, with_second_stage
from trialwise.data.splits import make_validation_split
from trialwise.data.table import TrialTable
from trialwise.inference.fitting import select_personal_or_population
from trialwise.io.model_file import ModelFile, require
from trialwise.learners.batching import TrialBatch, pack_blocks
from trialwise.learners.distributions import Categorical
from trialwise.learners.estimator import FittedModel
from trialwise.learners.protocol import Cohort, Field, Fields, replace_fields
from trialwise.learners.replay import replay_lane
from trialwise.learners.responses import JointDistribution
from trialwise.learners.roles import RoleAdapter

STEPS_PER_ROUND = 25
MAX_ROUNDS = 60
EARLY_STOPPING_ROUNDS = 6
WEIGHT_PRECISION = 4.0
_OPTIMIZER = optax.flatten(optax.chain(optax.clip_by_global_norm(1.0), optax.adam(0.015, b2=0.99)))


@dataclass(frozen=True, eq=False, repr=False)
class FittedGRU(FittedModel):
    """A network, and the embedding of each of `participants`, after `steps` of training."""

    learner: GRU
    embeddings: np.ndarray
    steps: int
    participants: tuple[str, ...]
    options: tuple[str, ...]
    columns: Mapping[str, Any]

    kind = "gru"

    def __repr__(self) -> str:
        return f"GRU fitted to {len(self.participants)} participants in {self.steps} steps."

    @property
    def parameters_per_participant(self) -> float:
        """The shared weights and one embedding."""
        return float(sum(array.size for array in self.learner.weights) + self.embeddings.shape[1])

    def prepare(self, table: TrialTable) -> TrialTable:
        """Add the second stage, if the network was fitted to one."""
        return with_second_stage(table) if self.learner.two_step else table

    def cohort(self, participants: Sequence[str] | None = None) -> Cohort:
        """These participants' networks. An unknown id gets the mean embedding."""
        mean = self.embeddings.mean(axis=0)
        embeddings = select_personal_or_population(
            self.embeddings, mean, self.participants, participants
        )
        return Cohort(self.learner, {"embedding": embeddings})

    @property
    def rewards(self) -> RewardUnit:  # type: ignore[override]
        """The scale of the rewards that it was fitted to."""
        return self.learner.unit

    def adapt(self, table: TrialTable, *, check_scale: bool = True) -> Self:
        """Fit embeddings to the table's participants, with the weights held.

        Rewards on another scale than the model's are refused, unless `check_scale` is false.
        """
        if check_scale:
            validate_reward_scale(self.rewards, table)
        batches = _make_batches(self.prepare(table), np.ones(len(table), bool), 0)
        rounds = _iterate_training(
            self.learner, batches, len(table.participants), 0, learn_weights=False
        )
        *_, trained = islice(rounds, -(-max(150, 30 * len(batches)) // STEPS_PER_ROUND))
        return replace(self, embeddings=np.asarray(trained.means), participants=table.participants)

    def describe_method(self) -> str:
        """Return how the network was trained."""
        return (
            f"trained by Adam for {self.steps} steps, a number chosen on validation trials, with "
            f"{self.learner.weights.recurrent.shape[1]} units and an embedding of "
            f"{self.embeddings.shape[1]} numbers for each participant"
        )

    def refit(self, table: TrialTable, *, seed: int, by_block: bool) -> FittedGRU:
        """Train a new network of the same size on `table`."""
        sizes = {
            "hidden": self.learner.weights.recurrent.shape[1],
            "embedding": self.embeddings.shape[1],
        }
        return fit_gru(table, seed=seed, by_block=by_block, **sizes)

    def to_model_file(self) -> ModelFile:
        """Return the network's settings and weights."""
        names = ("steps", "participants", "options", "columns")
        settings = {name: getattr(self, name) for name in names}
        settings |= {
            name: getattr(self.learner, name)
            for name in ("unit", "two_step", "feedback", "stimuli")
        }
        arrays = {"embeddings": self.embeddings, **self.learner.weights._asdict()}
        return ModelFile(self.kind, settings, arrays)

    @classmethod
    def from_model_file(cls, file: ModelFile) -> Self:
        """Rebuild the network, checking the shape of every array."""
        participants, options, columns = read_schema(file)
        embeddings = file.get_array("embeddings", len(participants), None)
        gate_count, hidden_size = file.get_array("recurrent", None, None).shape
        embedding_size, two_step = embeddings.shape[1], file.settings["two_step"]
        require(gate_count == 3 * hidden_size and isinstance(two_step, bool), "it is not a GRU")
        if file.format_version == 1:  # which had neither stimuli nor counterfactual feedback
            no_weights = {"stimulus_readout": np.zeros((len(options), 0, hidden_size + 1))}
            settings = {**file.settings, "feedback": False, "stimuli": []}
            file = file._replace(settings=settings, arrays={**file.arrays, **no_weights})
        feedback = validate_as(bool, file.settings["feedback"], "feedback")
        stimuli = validate_as(tuple[StimulusInput, ...], file.settings["stimuli"], "stimuli")
        require(all(item.deviation > 0 for item in stimuli), "a stimulus has no variance")
        shapes = {
            "inputs": (gate_count, _count_inputs(len(options), two_step, feedback, len(stimuli))),
            "recurrent": (gate_count, hidden_size),
            "personal": (gate_count, embedding_size + 1),
            "readout": (len(options), hidden_size + embedding_size + 1),
            "stimulus_readout": (len(options), len(stimuli), hidden_size + 1),
        }
        arrays = (file.get_array(name, *shape) for name, shape in shapes.items())
        weights = Weights(*(jnp.asarray(array, float) for array in arrays))
        unit = parse_reward_unit(file.settings["unit"])
        learner = GRU(weights, jnp.zeros(embedding_size), unit, two_step, feedback, stimuli)
        return cls(learner, embeddings, int(file.settings["steps"]), participants, options, columns)


@run_on_cpu
def fit_gru(
    training: TrialTable,
    *,
    hidden: int = 24,
    embedding: int = 8,
    seed: int = 0,
    by_block: bool = True,
    progress: Progress = SILENT,
) -> FittedGRU:
    """Train until validation trials stop improving, then a quarter as long on all training trials.

    Embeddings are variational under a standard normal prior, so one fitted to few trials stays near
    the population. Weights have a normal prior and are averaged over recent steps.

    Args:
        training: The training trials.
        hidden: The number of recurrent units.
        embedding: The size of each participant's embedding.
        seed: Random seed for the initial weights and the minibatches.
        by_block: Validate on whole blocks instead of the end of each block.
        progress: Called after each round of steps.

    Returns:
        The trained network with every participant's embedding.
    """
    validate_seed(seed)
    if not training.options:
        raise InputError("The GRU needs choices among options, not responses on a scale.")
    validate_count("hidden", hidden, 1, 1024)
    validate_count("embedding", embedding, 1, 1024)
    learner = _initialize_network(training, hidden, embedding, seed)
    participant_count = len(training.participants)
    split = make_validation_split(training, by_block=by_block)
    validation = _make_batches(training, split.test, seed)
    rounds = _iterate_training(
        learner, _make_batches(training, split.train, seed), participant_count, seed
    )
    losses: list[float] = []
    for trained in islice(rounds, MAX_ROUNDS):
        losses.append(
            sum(float(_compute_validation_loss(learner, trained, batch)) for batch in validation)
        )
        if np.nanargmin(losses) == len(losses) - 1:
            best = trained
        progress("Stopping the GRU", len(losses), MAX_ROUNDS)
        if len(losses) - 1 - np.nanargmin(losses) >= EARLY_STOPPING_ROUNDS:
            break
    best_round = int(np.nanargmin(losses)) + 1
    n_rounds = -(-best_round // 4)
    batches = _make_batches(training, np.ones(len(training), bool), seed)
    rounds = _iterate_training(learner, batches, participant_count, seed, start=best)
    for round_index in range(n_rounds):
        progress("Training the GRU", round_index, n_rounds)
        trained = next(rounds)
    return FittedGRU(
        replace_fields(learner, {"weights": trained.weights}),
        np.asarray(trained.means),
        (best_round + n_rounds) * STEPS_PER_ROUND,
        training.participants,
        training.options,
        training.columns,
    )


class _Trainables(NamedTuple):
    weights: Weights
    means: Float[Array, "participants embedding"]
    log_deviations: Float[Array, "participants embedding"]


_Batch = tuple[np.ndarray, TrialBatch]


def _count_inputs(n_options: int, two_step: bool, feedback: bool, stimulus_count: int) -> int:
    return 2 * n_options * (1 + feedback) + 1 + 8 * two_step + stimulus_count * (n_options + 1)


def _initialize_network(table: TrialTable, hidden: int, embedding: int, seed: int) -> GRU:
    rng, n_options = np.random.default_rng(seed), len(table.options)
    two_step = set(SECOND_STAGE) <= set(table.outcomes)
    feedback = table.feedback is not None
    stimuli = tuple(
        StimulusInput(name, float(np.nanmean(values)), float(np.nanstd(values)))
        for name, values in table.stimulus_fields.items()
        if name in (*table.role_columns.get("stimuli", ()), "set_size") and np.nanstd(values) > 0
    )
    inputs = rng.normal(
        0, 0.5, (3 * hidden, _count_inputs(n_options, two_step, feedback, len(stimuli)))
    )
    recurrent = rng.normal(0, 0.5 / np.sqrt(hidden), (3 * hidden, hidden))
    personal = rng.normal(0, 0.1, (3 * hidden, embedding + 1))
    personal[hidden : 2 * hidden, -1] = np.linspace(-2, 2, hidden)  # short and long memories
    readout = rng.normal(0, 0.05, (n_options, hidden + embedding + 1))
    stimulus_readout = np.zeros((n_options, len(stimuli), hidden + 1))
    weights = Weights(*map(jnp.asarray, (inputs, recurrent, personal, readout, stimulus_readout)))
    return GRU(
        weights, jnp.zeros(embedding), infer_reward_unit(table.reward), two_step, feedback, stimuli
    )


def _make_batches(table: TrialTable, rows: np.ndarray, seed: int) -> list[_Batch]:
    layout = pack_blocks(table, 32, shuffle=seed)
    return list(zip(layout.participant, layout.trials(table, rows), strict=True))


def _iterate_training(
    learner: GRU,
    batches: list[_Batch],
    participant_count: int,
    seed: int,
    *,
    start: _Trainables | None = None,
    learn_weights: bool = True,
) -> Iterator[_Trainables]:
    """Yield the running average of everything trained, after each round of steps."""
    means = jnp.zeros((participant_count, len(learner.embedding)))
    average = trained = start or _Trainables(learner.weights, means, means - 1)
    state, rng = _OPTIMIZER.init(trained), np.random.default_rng(seed)
    n_trials = max(sum(int(np.sum(trials.scored)) for _, trials in batches), 1)
    scales = np.array([len(batches), 1]) / n_trials
    order = (index for _ in count() for index in rng.permutation(len(batches)))
    for step, index in enumerate(order, 1):
        noise = rng.standard_normal((len(batches[index][0]), means.shape[1]))
        rate = np.array(max(0.02, 3 / (step + 2)))
        trained, average, state = _take_training_step(
            learner, trained, average, state, batches[index], noise, scales, rate, learn_weights
        )
        if step % STEPS_PER_ROUND == 0:
            yield average


class _Recurrence(eqx.Module):
    """The part of `network` that must run in sequence. Its input drives are precomputed."""

    network: GRU

    def init(self, key: Array) -> Array:
        return self.network.init(key)

    def respond(self, state: Array, stimulus: Fields) -> Categorical:
        return self.network.respond(state, stimulus)

    def learn(self, state: Array, stimulus: Fields, response: Fields, outcome: Fields) -> Array:
        return self.network.advance(state, outcome["drive"].value)


def _compute_loss(learner: GRU, weights: Weights, embeddings: Array, trials: TrialBatch) -> Array:
    def compute_lane_loss(embedding: Array, lane_trials: TrialBatch) -> Array:
        network = replace_fields(learner, {"weights": weights, "embedding": embedding})
        stimulus, response = lane_trials.stimulus, lane_trials.response
        drives = jax.vmap(network.compute_input_drive)(stimulus, response, lane_trials.outcome)
        driven_trials = lane_trials._replace(outcome={"drive": Field(drives, None)})
        states = replay_lane(_Recurrence(network), driven_trials, jax.random.key(0))[1]
        choices = jax.vmap(RoleAdapter(network, lane_trials.roles).respond)(states, stimulus)
        return JointDistribution({"choice": choices}).compute_loss(lane_trials)

    return jax.vmap(compute_lane_loss, in_axes=(0, 1))(embeddings, trials).sum()


@eqx.filter_jit
def _compute_validation_loss(learner: GRU, trained: _Trainables, batch: _Batch) -> Array:
    return _compute_loss(learner, trained.weights, trained.means[batch[0]], batch[1])


@eqx.filter_jit
def _take_training_step(
    learner: GRU,
    trained: _Trainables,
    average: _Trainables,
    state: optax.OptState,
    batch: _Batch,
    noise: np.ndarray,
    scales: np.ndarray,
    rate: np.ndarray,
    learn_weights: bool,
) -> tuple[_Trainables, _Trainables, optax.OptState]:
    def compute_objective(trained: _Trainables) -> Array:
        weights, means, log_deviations = trained
        weights = weights if learn_weights else learner.weights
        embeddings = means[batch[0]] + jnp.exp(log_deviations[batch[0]]) * noise
        divergence = ((means**2 + jnp.exp(2 * log_deviations)) / 2 - log_deviations).sum()
        penalty = WEIGHT_PRECISION / 2 * sum((array**2).sum() for array in weights)
        loss = _compute_loss(learner, weights, embeddings, batch[1])
        return scales[0] * loss + scales[1] * (divergence + penalty)

    updates, state = _OPTIMIZER.update(jax.grad(compute_objective)(trained), state)
    trained = optax.apply_updates(trained, updates)
    return trained, optax.incremental_update(trained, average, rate), state
