"""Closed-loop simulation of a learner on a task."""

import math
from functools import partial
from typing import Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, PRNGKeyArray, PyTree

from trialwise._utils.errors import InputError
from trialwise._utils.jax_runtime import jit_by_size, run_on_cpu
from trialwise._utils.progress import SILENT, Progress
from trialwise._utils.validation import validate_count, validate_seed
from trialwise.learners.distributions import Categorical, Distribution
from trialwise.learners.protocol import (
    Cohort,
    Field,
    Fields,
    Learner,
    as_cohort,
    format_undefined_probability_error,
    get_option_count,
)
from trialwise.learners.responses import SECOND_CHOICE, get_responders
from trialwise.learners.roles import RoleAdapter, Roles

MAX_TRIALS = 100_000_000
DEFAULT_GENERATOR, FAST_GENERATOR = "threefry2x32", "philox4x32"
"""With the second, a simulation compiles in half the time."""
FORCED_CHOICE = "_forced_choice"
"""A stimulus field that, where it is observed, replaces the learner's choice."""
SOURCE_ROW = "_source_row"
"""A stimulus field with the row of the real table that a trial replays."""

type Shape = tuple[int, int, int]
"""The numbers of participants, of blocks for each, and of trials in each block."""
type BlockIndices = tuple[PyTree, ...]
"""The participant of each block, and its index among their blocks."""


class Task(Protocol):
    """An experiment as pure step functions; an `equinox.Module`.

    Two further methods are optional. `running(state)` is false once a block has ended early.
    `midway(state, response, key)` returns the state and the fields shown before a second choice,
    which a learner makes in `respond_again(state, seen)` and `step` gets as `response["choice2"]`.
    An optional attribute `roles` declares that the stimuli `cue` and `offered` are `Roles`.
    """

    @property
    def n_options(self) -> int:
        """The number of options; 0 for a continuous response."""

    def reset(self, key: PRNGKeyArray, participant: Array, block: Array) -> PyTree:
        """Return the task's state at the start of a block."""

    def stimulus(self, state: PyTree) -> Fields:
        """Return the fields shown before the choice."""

    def step(self, state: PyTree, response: Fields, key: PRNGKeyArray) -> tuple[PyTree, Fields]:
        """Return the next state and the outcome."""


def _count_trial_keys(task: Task) -> int:
    return 4 if hasattr(task, "midway") else 2


def _split_block_keys(
    key: PRNGKeyArray, trial_count: int, key_count: int, participant: ArrayLike, block: ArrayLike
) -> PRNGKeyArray:
    """Return one row of keys for the block's start, and one for each trial."""
    block_key = jax.random.fold_in(jax.random.fold_in(key, participant), block)
    return jax.random.split(block_key, (trial_count + 1, key_count))


# Compiled separately for the eager driver, in which each JAX operation has a dispatch cost.
_sample_categorical = jax.jit(Categorical.sample)


@eqx.filter_jit
def _step_task(
    task: Task, state: PyTree, response: Fields, key: PRNGKeyArray
) -> tuple[PyTree, Fields]:
    return task.step(state, response, key)


def _sample_field(distribution: Distribution, key: PRNGKeyArray) -> Field:
    """Draw a response. An eagerly stepped learner may return `Field(0, False)`, an omission."""
    if isinstance(distribution, Categorical):
        return Field(_sample_categorical(distribution, key))
    response = distribution.sample(key)
    return response if isinstance(response, Field) else Field(response)


def _simulate_trial(
    adapter: RoleAdapter, task: Task, states: tuple[PyTree, PyTree], keys: PRNGKeyArray
) -> tuple[PyTree, PyTree]:
    cue_states, task_state = states
    stimulus = dict(task.stimulus(task_state))
    forced = stimulus.pop(FORCED_CHOICE, None)
    learner_state = adapter.get_cue_state(cue_states, stimulus)
    distribution = adapter.respond(learner_state, stimulus)
    response = {"choice": _sample_field(distribution, keys[0])}
    is_defined = jnp.isfinite(jnp.max(getattr(distribution, "logits", response["choice"].value)))
    if forced is not None:
        choice, observed = response["choice"]
        choice = jnp.where(forced.observed, forced.value.astype(int), choice)
        response["choice"] = Field(choice, observed)
    is_running = task.running(task_state) if hasattr(task, "running") else None
    responders, intermediate = get_responders(adapter.learner), {}
    if hasattr(task, "midway"):
        task_state, intermediate = task.midway(task_state, response, keys[2])
    else:
        responders.pop(SECOND_CHOICE, None)
    for index, (name, respond) in enumerate(responders.items()):
        key = keys[3] if name == SECOND_CHOICE else jax.random.fold_in(keys[0], index)
        seen = {**stimulus, **intermediate, **response}
        response[name] = _sample_field(respond(learner_state, seen), key)
    step = partial(_step_task, task) if isinstance(task, eqx.Module) else task.step
    task_state, outcome = step(task_state, response, keys[1])
    if response["choice"].observed is False:  # an omission has no outcome
        outcome = {
            name: Field(value * 0, np.zeros_like(observed))
            for name, (value, observed) in outcome.items()
        }
    learner_state = adapter.learn(learner_state, stimulus, response, outcome)
    cue_states = adapter.set_cue_state(cue_states, stimulus, learner_state)
    return (cue_states, task_state), ({**stimulus, **response, **outcome}, is_running, is_defined)


@jit_by_size
def _split_all_keys(
    key: PRNGKeyArray, trial_count: int, key_count: int, indices: BlockIndices
) -> PRNGKeyArray:
    """Return `[trials + 1, blocks, keys]` keys. All models share this compiled program."""
    return jax.vmap(partial(_split_block_keys, key, trial_count, key_count), out_axes=1)(*indices)


@jit_by_size
def _scan_blocks(cohort: Cohort, task: Task, keys: PRNGKeyArray, indices: BlockIndices) -> PyTree:
    def simulate_block(keys: PRNGKeyArray, participant: Array, block: Array) -> PyTree:
        adapter = RoleAdapter(cohort.member(participant), getattr(task, "roles", Roles()))
        states = adapter.init(keys[0, 0]), task.reset(keys[0, 1], participant, block)
        return jax.lax.scan(partial(_simulate_trial, adapter, task), states, keys[1:])[1]

    return jax.vmap(simulate_block, (1, 0, 0), out_axes=1)(keys, *indices)


def _simulate_compiled(cohort: Cohort, task: Task, key: PRNGKeyArray, shape: Shape) -> PyTree:
    """Indices and transposes are left to NumPy, since XLA would compile a kernel for each."""
    indices, size = tuple(np.indices(shape[:2], np.int32).reshape(2, -1)), math.prod(shape)
    keys = _split_all_keys(size)(key, shape[2], _count_trial_keys(task), indices)
    outputs = _scan_blocks(size)(cohort, task, keys, indices)
    return jax.tree.map(lambda array: np.asarray(array).swapaxes(0, 1), outputs)


def _simulate_eagerly(
    learner: Learner, task: Task, key: PRNGKeyArray, shape: Shape, progress: Progress
) -> PyTree:
    """Step a learner that JAX cannot trace. Its optional `new_block` replaces `init` after one."""
    participant_count, block_count, trial_count = shape
    # Its state is not an array to be copied for each cue, so it reads `cue` itself.
    adapter = RoleAdapter(learner, Roles(offers=getattr(task, "roles", Roles()).offers))
    records = []
    for index, (participant, block) in enumerate(np.ndindex(participant_count, block_count)):
        progress("Blocks", index, participant_count * block_count)
        keys = _split_block_keys(key, trial_count, _count_trial_keys(task), participant, block)
        if block == 0 or not hasattr(learner, "new_block"):
            learner_state = learner.init(keys[0, 0])
        else:
            learner_state = learner.new_block(learner_state)
        task_state = task.reset(keys[0, 1], jnp.asarray(participant), jnp.asarray(block))
        for trial_keys in keys[1:]:
            states, record = _simulate_trial(adapter, task, (learner_state, task_state), trial_keys)
            learner_state, task_state = states
            records.append(jax.device_get(record))
    return jax.tree.map(
        lambda *values: np.reshape(values, (-1, trial_count, *np.shape(values[0]))), *records
    )


def validate_simulation_size(participants: int, blocks: int, trials: int) -> None:
    """Reject a simulation that is empty or exceeds `MAX_TRIALS`."""
    for name, count in {"participants": participants, "blocks": blocks, "trials": trials}.items():
        validate_count(name, count, 1, MAX_TRIALS)
    if participants * blocks * trials > MAX_TRIALS:
        raise InputError(
            f"Cannot simulate {participants} participants with {blocks} blocks of {trials} trials. "
            f"Their product must be at most {MAX_TRIALS:,}."
        )


@run_on_cpu
def simulate(
    learners: Learner | Cohort,
    task: Task,
    *,
    participants: int,
    blocks: int = 1,
    trials: int = 100,
    seed: int = 0,
    progress: Progress = SILENT,
    source_rows: bool = False,
    generator: str = DEFAULT_GENERATOR,
) -> pd.DataFrame:
    """Run learners on a task, and return their trials as a data frame.

    Participants, blocks, trials and choices are numbered from 1. An `equinox.Module` is compiled;
    any other learner is stepped from Python. A vector field becomes the columns `name_1`, `name_2`
    and so on, and an unobserved field an empty cell. A field whose name starts with `_` is left
    out, except `SOURCE_ROW` if `source_rows` is true. `generator` names a JAX random generator.
    """
    validate_seed(seed)
    validate_simulation_size(participants, blocks, trials)
    cohort = as_cohort(learners, participants)
    option_count = get_option_count(cohort.learner)
    if option_count not in (None, task.n_options):
        kinds = [
            f"{n} options" if n else "a continuous response" for n in (option_count, task.n_options)
        ]
        raise InputError(
            f"The model has {kinds[0]}, but the task has {kinds[1]}. Use a matching task."
        )
    key, shape = jax.random.key(seed, dtype=generator), (participants, blocks, trials)
    if isinstance(learners, eqx.Module):
        fields, is_running, is_defined = _simulate_compiled(cohort, task, key, shape)
    else:
        fields, is_running, is_defined = _simulate_eagerly(learners, task, key, shape, progress)
    if not np.all(is_defined, where=True if is_running is None else np.asarray(is_running)):
        raise InputError(format_undefined_probability_error(cohort.learner))

    participant, block, trial = np.indices(shape, np.int32) + 1
    columns = {"participant": participant.ravel(), "block": block.ravel(), "trial": trial.ravel()}
    roles = getattr(task, "roles", Roles())
    kept = (SOURCE_ROW,) * source_rows
    fields = {name: x for name, x in fields.items() if name in kept or not name.startswith("_")}
    if roles.offers:
        del fields["offered"]
    for name in sorted(fields, key=lambda name: (name != "choice", name != "reward")):
        value, observed = fields[name]
        values = np.asarray(value).reshape(participant.size, -1)
        if (name == "choice" and task.n_options) or (name == "cue" and roles.cue_count):
            values = values + 1
        if not np.all(observed):
            values = np.where(np.reshape(observed, (participant.size, -1)), values, np.nan)
        for index, column in enumerate(values.T):
            columns[name if np.ndim(value) == 2 else f"{name}_{index + 1}"] = column
    if is_running is not None and not np.all(is_running):
        columns = {name: values[np.ravel(is_running)] for name, values in columns.items()}
    return pd.DataFrame(columns, copy=False)
