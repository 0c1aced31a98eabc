"""A table packed into batches for repeated passes, with state-independent signals precomputed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from trialwise._utils.errors import InputError
from trialwise._utils.jax_runtime import jit_by_size
from trialwise.data.readers.cells import format_row_location
from trialwise.data.table import TrialTable
from trialwise.discovery.architecture.columns import read_declared_columns as read_declared_columns
from trialwise.discovery.architecture.dynamics import Dynamics, ModuleCall, ModuleFunction
from trialwise.discovery.architecture.evaluation import Evaluator, Memory
from trialwise.learners.batching import BatchLayout, TrialBatch, pack_blocks
from trialwise.learners.continuous import Continuous
from trialwise.learners.distributions import Categorical
from trialwise.learners.protocol import Field, Fields, select_tree


class SignalBatch(NamedTuple):
    """A `TrialBatch` whose stimuli and outcomes are replaced by precomputed signals.

    Attributes:
        trials: The block starts and responses, with shape `[time, lanes]`.
        weight: Each response's weight in the loss.
        signals: `[time, options or 1, lanes]` values by expression text. `observed` is None for a
            signal that is always observed.
    """

    trials: TrialBatch
    weight: Array
    signals: dict[str, Field]

    @property
    def start(self) -> Array:
        """Whether a trial is the first of its block."""
        return self.trials.start

    @property
    def answered(self) -> Array:
        """Whether a trial has a response."""
        return self.trials.response["choice"].observed

    @property
    def choice(self) -> Array:
        """The response."""
        return self.trials.response["choice"].value


@dataclass(frozen=True, eq=False)
class PackedTable:
    """A table, its batch layout, and its batches."""

    table: TrialTable
    lanes: BatchLayout
    chunks: list[SignalBatch]

    def unpack_rows(self, arrays: Iterable[PyTree]) -> PyTree:
        """Convert per-batch pytrees of `[time, options, lanes]` to one of `[rows, options]`."""
        return self.lanes.scatter(jax.tree.map(lambda x: np.swapaxes(x, 1, 2), list(arrays)))

    def get_signal(self, text: str) -> np.ndarray:
        """Return a state-independent expression as `[rows, options or 1]`; NaN if unobserved."""
        fields = [jax.device_get(chunk.signals[text]) for chunk in self.chunks]
        values = self.unpack_rows(
            x if observed is None else np.where(observed, x, np.nan) for x, observed in fields
        )
        return np.where(self.table.answered[:, None], values, np.nan).astype(float)

    def with_weights(self, weights: np.ndarray) -> PackedTable:
        """Return a copy with a loss weight for each table row; 0 leaves a row unscored."""
        packed_weights = self.lanes.gather((weights * self.table.scored).astype(np.float32))
        pairs = zip(self.chunks, packed_weights, strict=True)
        return replace(self, chunks=[c._replace(weight=jnp.asarray(w)) for c, w in pairs])


def pack_table(
    dynamics: Dynamics,
    table: TrialTable,
    width: int = 32,
    *,
    shuffle: int | None = None,
    like: PackedTable | None = None,
) -> PackedTable:
    """Pack a table and evaluate every mask and input that reads no state; see `pack_blocks`."""
    assert table.cue_count <= dynamics.cue_count, "Call Library.resize_for(table) first."
    lanes = pack_blocks(table, width, shuffle=shuffle, like=like.lanes if like else None)
    trials = lanes.trials(table)
    signals = [jax.device_get(_precompute_signals(len(table))(dynamics, chunk)) for chunk in trials]
    for text in signals[0]:
        for rows, chunk in zip(lanes.rows, signals, strict=True):
            is_invalid = ~np.isfinite(chunk[text].value).all(axis=1)
            if is_invalid.any():
                raise InputError(
                    f"{text!r} is not a finite number in "
                    f"{format_row_location(table.cells, rows[is_invalid][0])}. "
                    "Guard its division or logarithm with max() or where()."
                )
        if all(chunk[text].observed.all() for chunk in signals):
            for chunk in signals:
                chunk[text] = Field(chunk[text].value, None)
    chunks = [
        SignalBatch(
            batch._replace(stimulus={}, outcome={}),
            batch.scored.astype(float),
            jax.device_put(fields),
        )
        for batch, fields in zip(trials, signals, strict=True)
    ]
    data, availability = PackedTable(table, lanes, chunks), dynamics.architecture.available
    if availability is not None and not dynamics.reads_states(availability):
        _validate_availability(data, availability.text)
    return data


def _validate_availability(data: PackedTable, availability: str) -> None:
    table = data.table
    offered = np.broadcast_to(data.get_signal(availability), (len(table), len(table.options)))
    is_invalid = table.answered & (np.nan_to_num(offered[np.arange(len(table)), table.choice]) == 0)
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise InputError(
            f"readout.available: {table.options[table.choice[row]]!r} was chosen in "
            f"{format_row_location(table.cells, row)}, where {availability!r} says that it was "
            "not on offer. Options count from 1; to read a column of options' labels, give it "
            "names_option = true."
        )


@jit_by_size
def _precompute_signals(dynamics: Dynamics, trials: TrialBatch) -> dict[str, Field]:
    architecture = dynamics.architecture
    roots, initial_memory = architecture.roots, dynamics.init(trials.start.shape[1:])

    def step(memory: Memory, trial: TrialBatch) -> tuple[Memory, dict[str, Field]]:
        memory = select_tree(trial.start, initial_memory, memory)
        signals = dynamics.collect_fields(
            trial.stimulus, trial.response, trial.outcome, batch_ndim=1
        )
        memory = dynamics.select_cue(memory, signals)
        evaluator = Evaluator(architecture, dynamics.get_shape(signals), memory, signals)
        signals |= {node.text: evaluator(node) for node in roots if not dynamics.reads_states(node)}
        answered = trial.response["choice"].observed
        histories = {node.text: evaluator.update_history(node) for node in architecture.memories}
        cleaned = {
            text: Field(
                jnp.where(answered & observed, value, 0),
                jnp.broadcast_to(~answered | observed, value.shape),
            )
            for text, (value, observed) in signals.items()
        }
        updated = dynamics.store_cue(memory | histories, signals)
        return select_tree(answered, updated, memory), cleaned

    return jax.lax.scan(step, initial_memory, trials)[1]


class StepResult(NamedTuple):
    """The memory after one trial, the response distribution, and the module calls."""

    memory: Memory
    distribution: Categorical | Continuous
    calls: list[ModuleCall]


def step_trial(
    dynamics: Dynamics,
    apply_module: ModuleFunction,
    bias: Array,
    memory: Memory,
    trial: SignalBatch,
    constants: Fields | None = None,
) -> StepResult:
    """Respond and learn on one trial. `constants` are fields that are the same on all trials."""
    memory = select_tree(trial.start, dynamics.init(trial.start.shape), memory)
    signals = {
        text: Field(value, True if observed is None else observed)
        for text, (value, observed) in trial.signals.items()
    } | dict(constants or {})
    distribution, readout_calls = dynamics.respond(apply_module, bias, memory, signals)
    updated_memory, update_calls = dynamics.learn(apply_module, memory, signals)
    calls = [call for _, call in sorted({**readout_calls, **update_calls}.items())]
    calls = [call._replace(mask=call.mask & trial.answered) for call in calls]
    return StepResult(select_tree(trial.answered, updated_memory, memory), distribution, calls)


def scan_batch(
    dynamics: Dynamics,
    apply_module: ModuleFunction,
    bias: Array,
    chunk: SignalBatch,
    collect_outputs: Callable[[StepResult, SignalBatch], PyTree],
    constants: Fields | None = None,
) -> PyTree:
    """Run all trials of a batch, and stack the results of `collect_outputs`."""

    @partial(jax.checkpoint, prevent_cse=False)  # recomputing a step is faster than storing it
    def advance(memory: Memory, trial: SignalBatch) -> tuple[Memory, PyTree]:
        result = step_trial(dynamics, apply_module, bias, memory, trial, constants)
        return result.memory, collect_outputs(result, trial)

    return jax.lax.scan(advance, dynamics.init(chunk.start.shape[1:]), chunk)[1]


class BatchRun(NamedTuple):
    """A batch's `[time, ...]` results. `states` are those after each trial.

    `outputs` are the logits, or the parts of a continuous readout.
    """

    log_probability: Array
    calls: list[ModuleCall]
    states: dict[str, Array]
    outputs: Array


def run_batch(
    dynamics: Dynamics, apply_module: ModuleFunction, bias: Array, chunk: SignalBatch
) -> BatchRun:
    """Run all trials of a batch, and keep every result."""
    memory, distribution, calls = scan_batch(
        dynamics, apply_module, bias, chunk, lambda step, _: step
    )
    return BatchRun(
        compute_choice_log_probability(distribution, chunk),
        calls,
        {name: memory[name] for name in dynamics.architecture.states},
        distribution.logits if dynamics.n_options else distribution.outputs,
    )


def compute_choice_log_probability(distributions: PyTree, chunk: SignalBatch) -> Array:
    """Return `[time, lanes]` log probabilities under the stacked `distributions`."""
    return jax.vmap(lambda distribution, choice: distribution.log_prob(choice))(
        distributions, chunk.choice
    )
