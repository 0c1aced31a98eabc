"""A task together with its numbers of participants, blocks and trials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import equinox as eqx
import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray, PyTree

from trialwise._utils.errors import InputError, format_unknown_name_error
from trialwise._utils.progress import SILENT, Progress
from trialwise.data.columns import Columns
from trialwise.data.reward_scale import RewardUnit
from trialwise.data.second_stage import has_second_stage
from trialwise.data.table import TrialTable
from trialwise.learners.protocol import Cohort, Field, Fields, Learner
from trialwise.learners.settings import filter_keywords, validate_settings
from trialwise.learners.simulation import (
    DEFAULT_GENERATOR,
    FAST_GENERATOR,
    Task,
    simulate,
    validate_simulation_size,
)
from trialwise.studies.candidates import translate_tracing_errors
from trialwise.studies.registry import TASKS, import_reference
from trialwise.studies.simulated_tables import build_simulated_table, copy_design_columns
from trialwise.studies.study_data import read_study_data
from trialwise.tasks.own_schedule import Schedule, schedule

OWN_SCHEDULE = "own"


@dataclass(frozen=True, eq=False)
class Experiment:
    """`participants` participants each do `blocks` blocks of at most `trials` trials of `task`.

    `table` is the real table whose schedule `task` is, if any.
    """

    name: str
    task: Task
    participants: int
    blocks: int
    trials: int
    table: TrialTable | None = None

    def __post_init__(self) -> None:
        validate_simulation_size(self.participants, self.blocks, self.trials)

    def resize(self, participants: int | None, blocks: int | None, trials: int | None) -> Self:
        """Return a copy with the sizes that are not None."""
        task = self.task
        if isinstance(task, Schedule):
            task = replace(task, ragged_blocks=blocks is None, ragged_trials=trials is None)
        sizes = {"participants": participants, "blocks": blocks, "trials": trials}
        changes: dict[str, Any] = {name: size for name, size in sizes.items() if size is not None}
        return replace(self, task=task, **changes)

    @property
    def learner_settings(self) -> dict[str, object]:
        """The keywords with which a named learner is built for the task."""
        settings = getattr(self.task, "learner_settings", {})
        return {"n_options": self.task.n_options, "task": self.task, **settings}

    def simulate(
        self, learners: Learner | Cohort, seed: int, progress: Progress = SILENT
    ) -> pd.DataFrame:
        """Return the trials that `learners` produce."""
        frame = self._run(learners, seed, progress, DEFAULT_GENERATOR)
        return frame if self.table is None else copy_design_columns(self.table, frame)

    def simulate_table(self, learners: Learner | Cohort, seed: int) -> TrialTable:
        """Return the trials that `learners` produce, with the task's roles."""
        frame, option_count = self._run(learners, seed, SILENT, FAST_GENERATOR), self.task.n_options
        if self.table is not None:
            return build_simulated_table(self.table, frame)
        has_rewards = "reward" in frame and frame["reward"].notna().any()
        columns: Columns = {"reward": "reward" if has_rewards else "none", "ignore": "all"}
        columns |= cast(Columns, getattr(self.task, "columns", {}))
        if "rt" in frame:
            columns |= {"rt": "rt", "rt_unit": "s"}
        if option_count:
            columns["options"] = [str(option + 1) for option in range(option_count)]
        return read_study_data(frame, None, SILENT, columns, continuous=not option_count)[0]

    def _run(
        self, learners: Learner | Cohort, seed: int, progress: Progress, generator: str
    ) -> pd.DataFrame:
        with translate_tracing_errors():
            return simulate(
                learners,
                self.task,
                participants=self.participants,
                blocks=self.blocks,
                trials=self.trials,
                seed=seed,
                progress=progress,
                source_rows=self.table is not None,
                generator=generator,
            )


def build_experiment(
    task: Task | str | None,
    table: TrialTable | None,
    *,
    settings: Mapping[str, object] | None = None,
    payoffs: Sequence[str] = (),
    n_options: int | None = None,
    unit: RewardUnit | None = None,
    seed: int = 0,
    default_task: str | None = None,
) -> Experiment:
    """Set up a task, by name or as an object, at the size of `table` or else at its default size.

    The default task is the table's own schedule or, without a table, `default_task` or a drifting
    bandit. A named task gets `n_options` unless its settings say otherwise, and pays in a fitted
    model's `unit`.
    """
    is_two_step = table is not None and has_second_stage(table)
    if task is None and table is not None:
        task = "two-step" if is_two_step else OWN_SCHEDULE
    elif task is None:
        task = default_task or ("changepoint" if n_options == 0 else "drifting")
    name, sizes = type(task).__name__, (4, 100)
    if isinstance(task, str):
        name = task.strip().lower().replace("_", "-").removesuffix("-bandit")
        if name != OWN_SCHEDULE and name not in TASKS:
            raise InputError(format_unknown_name_error("task", task, [*TASKS, OWN_SCHEDULE]))
    if name != OWN_SCHEDULE and payoffs:
        raise InputError("`payoffs` is for `task='own'`. Drop one of the two.")
    if name == OWN_SCHEDULE:
        if table is None or settings or is_two_step:
            raise InputError(
                "`task='own'` takes its rewards from a one-step table and has no settings. "
                "Give that table as the data, or name another task."
            )
        task = schedule(table, payoffs, seed=seed)
    elif isinstance(task, str):
        task = _build_named_task(name, settings or {}, n_options, unit)
        sizes = TASKS[name].blocks, TASKS[name].trials
    elif settings:
        raise InputError("Task settings are for a named task. Build your own task with its values.")
    if table is None:
        return Experiment(name, task, 100, *sizes)
    block_counts, lengths = table.per_participant(table.start), np.bincount(table.sequence)
    if name == OWN_SCHEDULE:
        return Experiment(
            name, task, len(block_counts), int(block_counts.max()), int(lengths.max()), table
        )
    return Experiment(
        name, task, len(block_counts), int(np.median(block_counts)), int(np.median(lengths))
    )


def _build_named_task(
    name: str, settings: Mapping[str, object], n_options: int | None, unit: RewardUnit | None
) -> Task:
    factory, keywords = import_reference(TASKS[name].task), {}
    if n_options and n_options != 2:
        probabilities = tuple(np.linspace(0.8, 0.2, n_options).tolist())
        keywords = filter_keywords(
            factory, {"n_options": n_options, "probabilities": probabilities}
        )
    task = factory(
        **{**keywords, **TASKS[name].settings, **validate_settings(factory, settings, name)}
    )
    has_own_unit = "unit" in getattr(task, "learner_settings", {})
    if unit is None or unit == RewardUnit() or has_own_unit:
        return task
    return cast(Task, _RescaledTask(task, unit))


class _RescaledTask(eqx.Module):
    """A task whose rewards 0 and 1 become a typical loss and win in a fitted model's unit."""

    task: Task
    unit: RewardUnit

    def __getattr__(self, name: str) -> object:
        if name == "task" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.task, name)

    def step(self, state: PyTree, response: Fields, key: PRNGKeyArray) -> tuple[PyTree, Fields]:
        state, outcome = self.task.step(state, response, key)
        reward, observed = outcome["reward"]
        rescaled = self.unit.origin + self.unit.size * (reward - 0.5 * self.unit.centred)
        return state, {**outcome, "reward": Field(rescaled, observed)}
