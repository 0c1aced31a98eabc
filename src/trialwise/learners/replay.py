"""Score recorded responses under a learner."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from trialwise._utils.errors import InputError
from trialwise._utils.jax_runtime import jit_by_size, run_on_cpu
from trialwise._utils.threads import map_in_threads
from trialwise._utils.validation import validate_seed
from trialwise.data.table import TrialTable
from trialwise.learners.batching import TrialBatch, pack_blocks
from trialwise.learners.distributions import Distribution
from trialwise.learners.protocol import Cohort, Learner, as_cohort, select_tree
from trialwise.learners.responses import INTERMEDIATE_OUTCOMES, JointDistribution, get_responders
from trialwise.learners.roles import RoleAdapter


class Replay(NamedTuple):
    """One entry for each row of the table, in the table's order.

    Attributes:
        log_probability: Of the observed choice; NaN on a missed trial.
        probabilities: `[rows, options]`, or None for continuous responses.
        states: The learner's state before each choice, if requested.
        field_log_probabilities: Of each further response field given the choice; NaN if unobserved.
    """

    log_probability: np.ndarray
    probabilities: np.ndarray | None
    states: PyTree
    field_log_probabilities: dict[str, np.ndarray]

    def __repr__(self) -> str:
        names = [name for name in self._fields[:3] if getattr(self, name) is not None]
        return f"Replay({len(self.log_probability):,} trials: {', '.join(names)})"


def init_state(learner: Learner, trial: TrialBatch, key: PRNGKeyArray) -> PyTree:
    """Return the state of every cue at the start of a block, under the roles of `trial`."""
    return RoleAdapter(learner, trial.roles).init(key)


def step_trial(
    learner: Learner, state: PyTree, initial_state: PyTree, trial: TrialBatch
) -> tuple[PyTree, dict[str, Distribution]]:
    """Return the state after one trial, and the distribution of each of its response fields."""
    adapter = RoleAdapter(learner, trial.roles)
    state = select_tree(trial.start, initial_state, state)
    cue_state = adapter.get_cue_state(state, trial.stimulus)
    distributions = {"choice": adapter.respond(cue_state, trial.stimulus)}
    seen = {name: trial.outcome[name] for name in INTERMEDIATE_OUTCOMES if name in trial.outcome}
    seen |= {**trial.stimulus, "choice": trial.response["choice"]}
    for name, respond in get_responders(learner).items():
        if name in trial.response:
            distributions[name] = respond(cue_state, seen)
            seen[name] = trial.response[name]
    updated = adapter.learn(cue_state, trial.stimulus, trial.response, trial.outcome)
    learns = trial.response["choice"].observed | getattr(learner, "learns_on_missed_trials", False)
    updated = select_tree(learns, updated, cue_state)
    return adapter.set_cue_state(state, trial.stimulus, updated), distributions


def replay_lane(
    learner: Learner, trials: TrialBatch, key: PRNGKeyArray
) -> tuple[JointDistribution, PyTree]:
    """Return the distribution and the cue's state before each trial of one lane of `[time]`."""
    initial_state, adapter = init_state(learner, trials, key), RoleAdapter(learner, trials.roles)

    def step(state: PyTree, trial: TrialBatch) -> tuple[PyTree, PyTree]:
        updated, distributions = step_trial(learner, state, initial_state, trial)
        previous = select_tree(trial.start, initial_state, state)
        return updated, (distributions, adapter.get_cue_state(previous, trial.stimulus))

    distributions, states = jax.lax.scan(step, initial_state, trials)[1]
    return JointDistribution(distributions), states


@jit_by_size
def _replay_chunk(
    cohort: Cohort, participants: Array, chunk: TrialBatch, key: PRNGKeyArray, keep_states: bool
) -> PyTree:
    def replay_participant(participant: Array, trials: TrialBatch) -> PyTree:
        lane_key = jax.random.fold_in(key, participant)
        joint, states = replay_lane(cohort.member(participant), trials, lane_key)
        logits = getattr(joint.fields["choice"], "logits", None)
        return (
            joint.compute_log_probabilities(trials),
            None if logits is None else jax.nn.softmax(logits),
            states if keep_states else None,
        )

    return jax.vmap(replay_participant, in_axes=(0, 1), out_axes=1)(participants, chunk)


@run_on_cpu
def replay(
    learners: Learner | Cohort, table: TrialTable, *, seed: int = 0, states: bool = False
) -> Replay:
    """Run each participant's trials through their learner, and record its predictions.

    Args:
        learners: One learner for all participants, or a `Cohort` with a member for each.
        table: The trials.
        seed: Random seed for learners with a random initial state.
        states: Also record the state before each choice.

    Returns:
        For each row, the `log_probability` of the choice and the options' `probabilities`.
    """
    validate_seed(seed)
    cohort = as_cohort(learners, len(table.participants))
    layout, key = pack_blocks(table), jax.random.key(seed)
    chunks = map_in_threads(
        lambda chunk: _replay_chunk(len(table))(cohort, chunk[0], chunk[1], key, states),
        zip(layout.participant, layout.trials(table), strict=True),
    )
    log_probabilities, probabilities, recorded_states = layout.scatter(chunks)
    if probabilities is not None and probabilities.shape[1] != len(table.options):
        raise InputError(
            f"The learner has {probabilities.shape[1]} options and the table "
            f"{len(table.options)}. Build the learner with the table's number of options."
        )
    for name, values in log_probabilities.items():
        is_observed = table.answered & ~np.isnan(table.responses.get(name, 0.0))
        log_probabilities[name] = np.where(is_observed, values.astype(float), np.nan)
    return Replay(
        log_probabilities.pop("choice"), probabilities, recorded_states, log_probabilities
    )
