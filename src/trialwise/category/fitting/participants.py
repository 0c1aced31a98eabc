"""Fitting a category model to each participant's own responses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import jax
import numpy as np
import pandas as pd

from trialwise._utils.display import ReprMixin
from trialwise._utils.errors import InputError
from trialwise._utils.jax_runtime import run_on_cpu
from trialwise._utils.progress import SILENT, Progress
from trialwise._utils.validation import validate_seed
from trialwise.category.fitting.fitted_model import CategoryModel
from trialwise.category.models.base import CategoryLearner, Trial
from trialwise.category.models.sustain import Sustain
from trialwise.category.registry import (
    MODELS,
    build_learner,
    expand_cluster_capacity,
    get_response_settings,
    resolve_model_name,
    validate_model_settings,
)
from trialwise.category.simulation.runner import run_trials
from trialwise.category.stimulus_columns import (
    add_stimuli,
    collect_table_stimuli,
    find_stimulus_columns,
)
from trialwise.data.columns import Columns
from trialwise.data.readers.cells import Data
from trialwise.data.readers.trials import read_trials
from trialwise.data.splits import Split, describe_split, make_test_split
from trialwise.data.table import TrialTable
from trialwise.inference.fitting import Fit, fit
from trialwise.io.result import Result
from trialwise.learners.protocol import replace_fields
from trialwise.learners.replay import Replay, replay
from trialwise.learners.scoring import compute_accuracy, compute_trial_likelihood


@run_on_cpu
def fit_people(
    table: Data,
    model: str,
    *,
    features: str | Sequence[str] | None = None,
    label: str | None = None,
    seed: int = 0,
    progress: Progress = SILENT,
    **settings: object,
) -> CategoryModel:
    """Fit each participant's parameters to all of a table, shrunk towards the population.

    Each participant also gets a `lapse` rate. DIVA's probabilities are averaged over 16 random
    `networks` and COVIS's over 16 `runs`, since a participant's random draws are unknown.

    Args:
        table: A path, a data frame, or the result of `trialwise.read_trials`.
        model: The model's name; see `train`.
        features: The feature columns (default `x1`, `x2`, ...).
        label: The true category (default `category`); empty where no feedback was given.
        seed: Random seed for those draws.
        progress: Progress callback.
        **settings: Parameters and options to hold at these values, and the columns' roles.

    Returns:
        The fitted model.
    """
    validate_seed(seed)
    name, table = resolve_model_name(model), _read_response_table(table, settings)
    coding, label = find_stimulus_columns(table, features, label)
    table = add_stimuli(table, coding, label)
    stimuli = collect_table_stimuli(table)
    fixed_settings = validate_model_settings(name, settings, stimuli)
    settings = {**get_response_settings(name, seed), **fixed_settings}
    learner = build_learner(name, stimuli, settings)
    fitted = fit(learner, table, fixed=[*fixed_settings], progress=progress)
    while (
        isinstance(learner, Sustain)
        and (cluster_count := _count_max_clusters(fitted, table)) > learner.slots
    ):
        learner = replace(learner, slots=2 * cluster_count)
        fitted = fit(learner, table, fixed=[*fixed_settings], progress=progress)
    return CategoryModel(
        **vars(replace(fitted, learner=expand_cluster_capacity(learner, stimuli))),
        model=name,
        stimuli=stimuli,
        coding=coding,
        label=label,
        settings=settings,
        held=tuple(fixed_settings),
    )


def _read_response_table(data: Data, options: dict[str, Any]) -> TrialTable:
    """Read a table of trials, removing the columns' roles from `options`."""
    columns = {key: options.pop(key) for key in Columns.__annotations__ if key in options}
    columns.setdefault("reward", "none")
    table = read_trials(data, **columns)
    has_several_blocks = table.per_participant(table.start).max() > 1
    if has_several_blocks and not (
        {"block", "block_start"} & set(columns) or isinstance(data, TrialTable)
    ):
        raise InputError(
            f"The table has a column {table.columns['block']!r}. If learning continues across it, "
            "pass `block='none'` (and `trial='none'` if the trial numbers restart). If each block "
            f"is a new problem, pass `block={table.columns['block']!r}`."
        )
    return table


def _count_max_clusters(fitted: Fit, table: TrialTable) -> int:
    """Return the most clusters that any participant's SUSTAIN recruits at unlimited capacity."""
    shared = cast(CategoryLearner, fitted.learner)
    values = np.column_stack([table.stimuli[f"x{n + 1}"] for n in range(shared.n_features)])
    trials = shared.encode_rows(np.nan_to_num(values), np.nan_to_num(table.outcomes["category"]))
    personal, cluster_count = jax.tree.map(np.asarray, fitted.cohort().personal), 0
    participants, first_rows, counts = np.unique(
        table.participant, return_index=True, return_counts=True
    )
    for participant, rows in zip(
        participants, map(slice, first_rows, first_rows + counts, strict=False), strict=True
    ):
        learner = replace_fields(
            shared, {name: array[participant] for name, array in personal.items()}
        )
        participant_trials = Trial(*(leaf[rows] for leaf in trials))
        run = run_trials(
            learner, participant_trials, table.start[rows], trace_names=["clusters"], seed=0
        )
        cluster_count = max(cluster_count, int(run.trace["clusters"].max()))
    return cluster_count


@dataclass(frozen=True, eq=False, repr=False)
class PeopleFit(ReprMixin, Result):
    """A model fitted to the training trials, and its predictions for every trial.

    Attributes:
        model: The fit to the training trials.
        table: All trials.
        split: The training and the held-out rows.
        expected: The response probabilities on every row of `table`.
    """

    model: CategoryModel
    table: TrialTable
    split: Split
    expected: Replay

    def __repr__(self) -> str:
        scores = self.scores
        return (
            f"{self.model!r}\nTrial likelihood: {scores['test_likelihood']:.4f} held out, "
            f"{scores['train_likelihood']:.4f} in training; chance is {scores['chance']:.4f}."
        )

    def _get_repr_parts(self) -> list[str | pd.DataFrame]:
        return [repr(self), self.model.estimates()]

    @property
    def scores(self) -> dict[str, float]:
        """Trial likelihoods, which are exp(mean log probability), and held-out accuracy."""
        test, train = (self.table.scored & rows for rows in (self.split.test, self.split.train))
        return {
            "test_likelihood": compute_trial_likelihood(self.expected.log_probability, test),
            "train_likelihood": compute_trial_likelihood(self.expected.log_probability, train),
            "test_accuracy": compute_accuracy(self._probabilities, self.table.choice, test),
            "chance": 1 / len(self.table.options),
        }

    @property
    def _probabilities(self) -> np.ndarray:
        return np.asarray(self.expected.probabilities, float)

    def predictions(self) -> pd.DataFrame:
        """Return a row for each input row; `p_correct` is the probability of the true category."""
        category = self.table.outcomes["category"]
        has_feedback, index = ~np.isnan(category), np.nan_to_num(category, nan=1).astype(int) - 1
        is_correct = np.where(
            has_feedback & self.table.answered, self.table.choice == index, np.nan
        )
        return self.table.in_input_order(
            {
                "split": np.where(self.split.test, "test", "train"),
                "scored": self.table.scored,
                "p_choice": np.exp(self.expected.log_probability),
                "correct": is_correct,
                "p_correct": np.where(
                    has_feedback, self._probabilities[np.arange(len(index)), index], np.nan
                ),
            }
        )

    def summary(self) -> dict[str, object]:
        """Return the content of `summary.json`."""
        model = self.model
        return {
            "model": model.model,
            **self.scores,
            "parameters_per_participant": model.parameters_per_participant,
            "converged": bool(model.converged),
            "settings": model.fixed_settings,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that are written as CSV files."""
        return {"estimates": self.model.estimates(), "predictions": self.predictions()}


@run_on_cpu
def fit_responses(
    model: str,
    data: Data,
    *,
    features: str | Sequence[str] | None = None,
    label: str | None = None,
    test_blocks: int | str | Sequence[int | str] | None = None,
    test_last: float | None = None,
    seed: int = 0,
    progress: Progress = SILENT,
    **options: Any,
) -> PeopleFit:
    """Read a table of trials, hold some out, call `fit_people` on the rest and score both.

    Args:
        model: The model's name; see `train`.
        data: A path or a data frame.
        features, label, seed, progress: As for `fit_people`.
        test_blocks: The blocks to hold out.
        test_last: The fraction of each block to hold out, at its end.
        **options: The columns' roles (see `trialwise.read_trials`), and the model's settings.

    Returns:
        The fitted model, its predictions and its scores.
    """
    validate_seed(seed)
    name = resolve_model_name(model)
    table = _read_response_table(data, options)
    split = make_test_split(table, test_blocks, test_last)
    progress.log(f"{table.describe()}\n{describe_split(table, split)}")
    fitted = fit_people(
        table.select(split.train),
        name,
        features=features,
        label=label,
        seed=seed,
        progress=progress,
        **options,
    )
    table = fitted.prepare(table)
    expected = replay(fitted.cohort(), table)
    if (has_diverged := table.answered & np.isnan(expected.log_probability)).any():
        participant = table.participants[table.participant[has_diverged.argmax()]]
        raise InputError(
            f"{MODELS[name].title} diverged for participant {participant!r}. Hold learning_rate "
            "at a "
            "lower value."
        )
    return PeopleFit(fitted, table, split, expected)
