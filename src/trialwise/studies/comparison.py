"""Score several models on the same held-out trials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched
from typing import Any, Unpack

import numpy as np
import pandas as pd

from trialwise._utils.display import ReprMixin
from trialwise._utils.errors import InputError
from trialwise._utils.jax_runtime import run_on_cpu
from trialwise._utils.progress import SILENT, Progress
from trialwise._utils.validation import validate_seed
from trialwise.data.columns import Columns
from trialwise.data.exclusions import take_participants
from trialwise.data.readers.cells import Data
from trialwise.data.splits import Fold, make_folds
from trialwise.data.table import TrialTable
from trialwise.inference.criteria import select_random_effects
from trialwise.io.result import Result, drop_empty_tables
from trialwise.jobs.runner import JobResult, Jobs, derive_job_seed, to_jobs
from trialwise.learners.estimator import Estimator, FittedModel
from trialwise.learners.protocol import format_undefined_probability_error
from trialwise.learners.replay import Replay, replay
from trialwise.learners.scoring import (
    compute_accuracy,
    compute_chance_likelihood,
    compute_trial_likelihood,
)
from trialwise.studies.candidates import CandidateLike
from trialwise.studies.checks import PredictiveChecks, check_models, select_strata
from trialwise.studies.comparison_scores import (
    compare_joint_densities,
    compute_paired_differences,
    merge_folds,
    score_model,
    score_participants,
)
from trialwise.studies.default_models import select_default_models
from trialwise.studies.estimators import Models, read_data_for, to_named_estimators
from trialwise.studies.information_criteria import compare_criteria
from trialwise.studies.model_files import deserialize_model, serialize_model, summarize_reward_unit


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(ReprMixin, Result):
    """Held-out scores. Every likelihood is that of the choices alone, without penalty or prior.

    Attributes:
        scores: One row for each model, best first. For each further response field,
            `test_log_probability_FIELD` is its mean log probability given the choice, and
            `test_joint_log_probability` that of all the model's fields together.
        people: Each participant's held-out trial likelihood under each model, and their best model.
        differences: Every pair of models, in nats per trial, as a mean over participants with its
            95% t interval and a p-value adjusted by Holm's method.
        predictions: Each input row's probability under each model.
        models: The fitted models, if there was a single split.
        first_fold_models: The fitted models of the first split, which `checks` simulates.
        excluded: The participants removed before fitting, with the reason.
        failures: The error message of each model that could not be fitted or scored.
        selection: Random-effects selection, from each participant's held-out log likelihoods.
        criteria: With `loo`, PSIS-LOO and WAIC over all trials, and the selection that LOO gives.
        joint_differences: As `differences`, for the joint density of choice and response time.
    """

    scores: pd.DataFrame
    people: pd.DataFrame
    differences: pd.DataFrame
    predictions: pd.DataFrame
    models: Mapping[str, FittedModel]
    excluded: pd.DataFrame
    table: TrialTable
    held_out: str
    notes: tuple[str, ...]
    settings: Mapping[str, Any]
    failures: Mapping[str, str]
    first_fold_models: Mapping[str, FittedModel]
    selection: pd.DataFrame
    criteria: pd.DataFrame
    joint_differences: pd.DataFrame

    def _get_repr_parts(self) -> list[str | pd.DataFrame]:
        shown = ["model", "elpd_loo", "elpd_difference", "difference_se", "waic"]
        scores = self.scores.drop(columns=["description", "test_log_likelihood"])
        return [scores, self.criteria.filter([*shown, "protected_exceedance"]), *self.notes]

    @cached_property
    def checks(self) -> dict[str, PredictiveChecks]:
        """Each model's posterior predictive checks, run on first use."""
        by, seed = self.settings["check_by"], self.settings["seed"]
        models = self.first_fold_models
        checks = check_models(models.values(), self.table, by=by, seed=seed)
        return dict(zip(models, checks, strict=True))

    @property
    def best(self) -> str:
        """The name of the model with the highest held-out likelihood."""
        return self.scores["model"].iloc[0]

    @property
    def chance_likelihood(self) -> float | None:
        """The held-out trial likelihood of guessing among the offers; None without options."""
        is_test = np.zeros(len(self.table), bool)
        is_test[np.argsort(self.table.input_row)] = self.predictions["split"] == "test"
        rows = is_test & self.table.scored
        return compute_chance_likelihood(self.table, rows) if self.table.options else None

    def summary(self) -> dict[str, Any]:
        """Return the content of `summary.json`."""
        scores = self.scores.set_index("model").to_dict("index")
        return {
            "models": {
                name: row
                | summarize_reward_unit(self.models.get(str(name)))
                | {"checks": self.checks[str(name)].summary()}
                for name, row in scores.items()
            },
            "best": self.best,
            "differences": self.differences.to_dict("records"),
            "joint_differences": self.joint_differences.to_dict("records"),
            "selection": self.selection.to_dict("records"),
            "criteria": self.criteria.to_dict("records"),
            "held_out": self.held_out,
            "chance_likelihood": self.chance_likelihood,
            "test_trials": int(self.people["test_trials"].sum()),
            "participants": len(self.table.participants),
            "excluded": self.excluded.to_dict("records"),
            "notes": self.notes,
            "failures": dict(self.failures),
            "settings": dict(self.settings),
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that are written as CSV files."""
        return drop_empty_tables(
            people=self.people,
            differences=self.differences,
            joint_differences=self.joint_differences,
            selection=self.selection,
            criteria=self.criteria,
            predictions=self.predictions,
            excluded=self.excluded,
            checks=pd.concat(
                {name: checks.table for name, checks in self.checks.items()}, names=["model"]
            ).reset_index("model"),
        )


@run_on_cpu
def compare(
    data: Data,
    models: Models | None = None,
    *,
    test_blocks: object = None,
    test_last: float | None = None,
    folds: int | None = None,
    over: str = "blocks",
    loo: bool = False,
    sample_intervals: bool = False,
    exclude: str | Sequence[str] | None = None,
    learner: CandidateLike | None = None,
    features: str | Sequence[str] | None = None,
    label: str | None = None,
    check_by: str | Sequence[str] | None = None,
    jobs: int | Jobs = 1,
    seed: int = 0,
    progress: Progress = SILENT,
    **columns: Unpack[Columns],
) -> Comparison:
    """Fit each model to the same training trials and score it on the rest.

    Args:
        data: A path, several paths, or a data frame.
        models: Names, learners, `FILE.py:Class` or architecture files; a mapping gives them labels.
            A fitted model or its file keeps its population, under which participants are fitted.
        test_blocks: The blocks to hold out.
        test_last: The fraction to hold out at each block's end.
        folds: The number of cross-validation folds.
        over: What the folds divide: `"blocks"` or `"people"`.
        loo: Also sample each hierarchical model's posterior, for PSIS-LOO and WAIC.
        sample_intervals: Sample the estimates' intervals within the parallel jobs, instead of on
            first use. The result is the same, and a report is ready sooner.
        exclude: Rules that remove participants first, such as `"missed_rate > 0.2"`.
        learner: Your own learner, if a model file holds a fit of it.
        features: For category learners, the columns that describe the stimulus.
        label: For category learners, the column with the correct category.
        check_by: Columns within whose levels the predictive checks are also run. By default, those
            named `group` or `condition`.
        jobs: The number of processes, or a `Jobs` with a scheduler or a store.
        seed: Random seed for fold assignment and fitting.
        progress: Called after each finished fit.
        **columns: The columns' roles. By default, those stored in the first fitted model.

    Returns:
        The scores, their paired differences, the predictions and the fitted models.
    """
    validate_seed(seed)
    resolve = partial(to_named_estimators, learner=learner, features=features, label=label)
    estimators = {} if models is None else resolve(models)
    table, excluded = read_data_for(estimators.values(), data, exclude, progress, columns)
    estimators = estimators or resolve(select_default_models(table))
    splits, held_out = make_folds(
        table, folds=folds, over=over, test_blocks=test_blocks, test_last=test_last, seed=seed
    )
    progress.log(held_out)
    select_strata(table, check_by)  # an invalid column is reported before any fit
    for estimator in estimators.values():
        estimator.check(table)
    fit_jobs = [
        (estimator, index, derive_job_seed(seed, index))
        for estimator in estimators.values()
        for index in range(len(splits))
    ]
    run = partial(_fit_and_score, table, splits, sample_intervals and len(splits) == 1)
    finished = to_jobs(jobs).map(
        run,
        fit_jobs,
        progress=progress,
        stage="Fits",
        names=[name for name in estimators for _ in splits],
        tolerate_failures=len(estimators) > 1,
        use_threads=True,
    )
    results = dict(zip(estimators, batched(finished, len(splits), strict=True), strict=True))
    failures = collect_failures(results)
    results = {name: results[name] for name in results if name not in failures}
    notes = [f"{name} failed and is left out: {error}" for name, error in failures.items()]
    notes += _list_overlap_warnings(estimators, table) + [
        f"The fit of {name} did not converge, so its score may be too low."
        for name, fold_results in results.items()
        if not all(result["converged"] for result in fold_results)
    ]

    is_test = np.any([split.test for split in splits], axis=0)
    test_rows = is_test & table.scored
    log_probabilities = {name: merge_folds(results[name], splits, "choice") for name in results}
    people = score_participants(table, log_probabilities, test_rows)
    scores = pd.DataFrame(
        {"model": name, "description": estimators[name].description}
        | score_model(results[name], splits, test_rows)
        | {"best_for": int((people["best"] == name).sum())}
        for name in results
    ).sort_values("test_likelihood", ascending=False, kind="stable", ignore_index=True)
    if not table.options:
        scores["test_accuracy"] = np.nan
    predictions = {"split": np.where(is_test, "test", "train"), "scored": table.scored}
    predictions |= {f"p_{name}": np.exp(values) for name, values in log_probabilities.items()}
    fitted = {
        name: deserialize_model(results[name][0]["model"], estimators[name].learner)
        for name in results
    }
    if len(splits) == 1 and not sample_intervals:  # folds report no estimates
        training = _select_rows(table, splits[0].train)
        fitted = {
            name: model.restore_training(
                training, is_adapted=estimators[name].fitted_model is not None
            )
            for name, model in fitted.items()
        }
    likelihoods = people[[f"likelihood_{name}" for name in scores["model"]]]
    log_scores = np.log(likelihoods.set_axis(scores["model"], axis=1))
    totals = log_scores.mul(people["test_trials"], axis=0).dropna()
    criteria = pd.DataFrame()
    if loo:
        succeeded = {name: estimators[name] for name in results}
        criteria, loo_notes = compare_criteria(succeeded, table, to_jobs(jobs), seed, progress)
        notes += loo_notes
    return Comparison(
        scores,
        people,
        compute_paired_differences(log_scores),
        table.in_input_order(predictions),
        fitted if len(splits) == 1 else {},
        excluded,
        table,
        held_out,
        tuple(notes),
        {"seed": seed, "exclude": exclude, "check_by": check_by, **table.columns},
        failures,
        fitted,
        select_random_effects(totals),
        criteria,
        compare_joint_densities(table, results, splits, test_rows),
    )


def collect_failures(results: Mapping[str, Sequence[JobResult]]) -> dict[str, str]:
    """Return the first error of each model with a failed job. Raise it if every model has one."""
    failures = {
        name: errors[0]
        for name, model_results in results.items()
        if (errors := [result["error"] for result in model_results if "error" in result])
    }
    if len(failures) == len(results):
        raise InputError(" ".join(f"{name} failed: {error}" for name, error in failures.items()))
    return failures


def fit_and_replay(
    estimator: Estimator, table: TrialTable, fold: Fold, seed: int
) -> tuple[FittedModel, Replay]:
    """Fit the fold's training rows, and replay the whole table."""
    model = estimator.fit(_select_rows(table, fold.train), seed=seed, by_block=fold.by_block)
    if fold.adapt is not None:
        model = model.adapt(_select_rows(table, fold.adapt), check_scale=False)
    cohort = model.cohort(table.participants)
    result = replay(cohort, model.prepare(table), seed=seed)
    if not np.isfinite(result.log_probability[table.scored]).all():
        raise InputError(format_undefined_probability_error(cohort.learner))
    return model, result


def _list_overlap_warnings(estimators: Mapping[str, Estimator], table: TrialTable) -> list[str]:
    return [
        f"{name} was fitted to ids that this table also has ({len(shared)} of them). If they are "
        "the same people, its population may have seen the held-out trials."
        for name, estimator in estimators.items()
        if estimator.fitted_model is not None
        and (shared := set(estimator.fitted_model.participants) & set(table.participants))
    ]


def _select_rows(table: TrialTable, rows: np.ndarray) -> TrialTable:
    """Select `rows`, and drop the participants who have none."""
    selected = table.select(rows)
    present = np.unique(selected.participant)
    has_all = len(present) == len(table.participants)
    return selected if has_all else take_participants(selected, present)


def _fit_and_score(
    table: TrialTable,
    folds: Sequence[Fold],
    sample_intervals: bool,
    job: tuple[Estimator, int, int],
) -> JobResult:
    estimator, fold, seed = job[0], folds[job[1]], job[2]
    model, result = fit_and_replay(estimator, table, fold, seed)
    model = model if sample_intervals else model.drop_training()  # or saving it would sample them
    test_rows = fold.test & table.scored
    train_rows = table.scored & (fold.train if fold.adapt is None else fold.adapt)
    correct_count = 0.0
    if result.probabilities is not None:
        accuracy = compute_accuracy(result.probabilities, table.choice, test_rows)
        correct_count = np.nan_to_num(accuracy) * test_rows.sum()
    fields = {"choice": result.log_probability, **result.field_log_probabilities}
    return {
        **{f"log_probability_{name}": values for name, values in fields.items()},
        "correct_count": correct_count,
        "train_likelihood": compute_trial_likelihood(result.log_probability, train_rows),
        "parameters": model.parameters_per_participant,
        "converged": model.converged,
    } | ({"model": serialize_model(model)} if job[1] == 0 else {})
