"""The `discover` workflow: fit each participant's equations and score them on held-out trials."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from trialwise._utils.display import ReprMixin
from trialwise._utils.errors import InputError
from trialwise._utils.jax_runtime import run_on_cpu
from trialwise._utils.progress import SILENT, Progress
from trialwise._utils.threads import map_in_threads
from trialwise._utils.validation import validate_count, validate_seed
from trialwise.data.behaviour import summarize_participants
from trialwise.data.columns import Columns
from trialwise.data.readers.cells import Data
from trialwise.data.splits import Split, describe_split, make_test_split
from trialwise.data.table import TrialTable
from trialwise.discovery.architecture.columns import read_declared_columns
from trialwise.discovery.architecture.files import (
    AUTO,
    ArchitectureLike,
    resolve_architecture,
)
from trialwise.discovery.automatic import MechanismStages, is_fitted_in_closed_form
from trialwise.discovery.equations.documents import NO_TERMS
from trialwise.discovery.equations.interpretation import tabulate_mechanisms
from trialwise.discovery.equations.model import EquationModel
from trialwise.discovery.settings import Settings
from trialwise.discovery.stages import Stages
from trialwise.inference.design_matrix import ColumnNames, make_design
from trialwise.inference.problem import build_problem
from trialwise.inference.reliability import compute_split_half_reliability
from trialwise.io.output import PathLike
from trialwise.io.result import Result, drop_empty_tables
from trialwise.jobs.runner import Jobs, to_jobs
from trialwise.learners.replay import Replay
from trialwise.learners.scoring import compute_accuracy, compute_trial_likelihood
from trialwise.studies.bootstrap import MAX_SAMPLES, bootstrap_terms
from trialwise.studies.checks import PredictiveChecks, run_predictive_checks, select_strata
from trialwise.studies.discover_fits import FitJob
from trialwise.studies.group_study import Groups, study_groups
from trialwise.studies.held_out import (
    FINAL,
    mark_baselines,
    score_baseline,
    tabulate_scores,
)
from trialwise.studies.mechanism_results import MechanismResults
from trialwise.studies.predict import tabulate_predictions
from trialwise.studies.study_data import read_study_data


@dataclass(frozen=True, eq=False, repr=False)
class Discovery(ReprMixin, Result):
    """The result of `discover`.

    Attributes:
        scores: Each stage's and the baseline's trial likelihood on the held-out trials.
        path: Validation and held-out likelihood for each number of terms that was tried.
        refitted: With `refit_all`, the same terms fitted to every trial. It has no held-out score.
        exclusions: Who was left out, and by which rule.
        groups: If asked for, effects on the chosen terms, estimated from all trials.
        reliability: Likewise each term's split-half reliability.
        bootstrap: Likewise how often each term is selected among resampled participants.
        mechanism_results: For a closed-form model, the ladder, signatures, subgroups and network
            tests.
    """

    table: TrialTable
    split: Split
    stages: Stages | MechanismStages
    replayed: Replay
    scores: pd.DataFrame
    path: pd.DataFrame
    refitted: EquationModel | None
    exclusions: pd.DataFrame
    settings: dict[str, Any]
    groups: Groups | None = None
    reliability: pd.DataFrame | None = None
    bootstrap: pd.DataFrame | None = None
    mechanism_results: MechanismResults | None = None

    def _get_repr_parts(self) -> list[object]:
        scores = self.scores[["model", "test_likelihood", "terms_per_participant"]]
        group_result = "" if self.groups is None else f"\n{self.groups!r}"
        heading = f"Scores on {self.split.description}:"
        ladder: list[object] = []
        if self.mechanism_results is not None and len(self.mechanism_results.mechanisms):
            names = ["name", "weight", "test_likelihood", "selection_frequency", "established"]
            ladder = [
                "Mechanisms, each added to those above:",
                self.mechanism_results.mechanisms[names],
            ]
        return [heading, scores, *ladder, self.warning, repr(self.model), group_result]

    @property
    def model(self) -> EquationModel:
        """The final equations, fitted to the training trials."""
        return self.stages.model

    @property
    def test_likelihood(self) -> float:
        """exp(mean log p) of the held-out choices under the final equations."""
        return compute_trial_likelihood(
            self.replayed.log_probability, self.table.scored & self.split.test
        )

    @property
    def baseline_likelihoods(self) -> pd.Series:
        """The held-out trial likelihood of the best baseline, by name; empty without one."""
        baselines = self.scores[mark_baselines(self.scores["model"])].set_index("model")
        return baselines["test_likelihood"].nlargest(1)

    @property
    def warning(self) -> str:
        """A warning if no term was found or the baseline scores significantly higher."""
        if self.model.is_guessing:
            return NO_TERMS
        baseline = self.scores[mark_baselines(self.scores["model"])]
        beaten = (baseline["lead_high"].fillna(baseline["lead_nats"]) < 0).any()
        return "The baseline predicts better than these equations." if beaten else ""

    @cached_property
    def checks(self) -> PredictiveChecks:
        """The posterior predictive checks of the final equations, run on first use."""
        by = self.settings.get("check_by") or self.settings.get("group")
        return run_predictive_checks(self.model, self.table, by=by, seed=self.settings["seed"])

    def predictions(self) -> pd.DataFrame:
        """Return each input row's probabilities and states."""
        split = np.where(self.split.test, "test", "train")
        return tabulate_predictions(self.model, self.table, self.replayed, split=split)

    def mechanisms(self) -> pd.DataFrame:
        """Return each participant's named parameters, such as learning and forgetting rates."""
        return tabulate_mechanisms(self.model)

    def people(self) -> pd.DataFrame:
        """Return each participant's behavioural statistics, scores and data-quality flag."""
        table, participants = self.table, summarize_participants(self.table)
        terms = pd.Series(np.count_nonzero(self.model.values, axis=1), self.model.participants)
        participants["terms"] = participants["participant"].map(terms).astype("Int64")
        for name, split_rows in (("train", self.split.train), ("test", self.split.test)):
            rows = table.scored & split_rows
            total = table.per_participant(np.where(rows, self.replayed.log_probability, 0))
            count = table.per_participant(rows)
            participants[f"{name}_likelihood"] = np.exp(total / np.where(count, count, np.nan))
        if self.mechanism_results is not None and len(self.mechanism_results.subgroups):
            participants["subgroup"] = participants["participant"].map(
                self.mechanism_results.subgroups
            )
        flags = {
            "not fitted: no training trials; has the population's equations": participants[
                "terms"
            ].isna(),
            "missed over half of the trials": participants["missed"] > participants["trials"] / 2,
            "always made the same choice": participants["favourite_share"] == 1,
        }
        return participants.assign(flag=np.select(list(flags.values()), list(flags), ""))

    def summary(self) -> dict[str, Any]:
        """Return the content of `summary.json`."""
        table, rows, participants = self.table, self.table.scored & self.split.test, self.people()
        probabilities = self.replayed.probabilities
        effects = None if self.groups is None else self.groups.effects
        requested = {
            "effects": effects,
            "reliability": self.reliability,
            "bootstrap": self.bootstrap,
        }
        return {
            "test_likelihood": self.test_likelihood,
            "terms_per_participant": self.model.parameters_per_participant,
            "test_accuracy": None
            if probabilities is None
            else compute_accuracy(probabilities, table.choice, rows),
            "held_out": self.split.description,
            "test_trials": rows.sum(),
            "training_trials": (table.scored & self.split.train).sum(),
            "missed_trials": (~table.answered).sum(),
            "participants": len(table.participants),
            "options": table.options,
            "flagged": dict(
                participants.loc[participants["flag"] != "", ["participant", "flag"]].to_numpy()
            ),
            "excluded": self.exclusions.to_dict("records"),
            "scores": self.scores.set_index("model").to_dict("index"),
            **{
                name: result_table.to_dict("records")
                for name, result_table in requested.items()
                if result_table is not None
            },
            "warning": self.warning,
            "checks": self.checks.summary(),
            **(
                {
                    "mechanisms": [
                        {"name": name, "selection_frequency": None}
                        for name in self.mechanisms()["mechanism"].unique()
                    ]
                }
                if self.mechanism_results is None
                else self.mechanism_results.summary()
            ),
            "settings": self.settings,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that are written as CSV files."""
        return drop_empty_tables(
            predictions=self.predictions(),
            participants=self.people(),
            effects=None if self.groups is None else self.groups.effects,
            people=None if self.groups is None else self.groups.people,
            reliability=self.reliability,
            bootstrap=self.bootstrap,
            excluded=self.exclusions,
            checks=self.checks.table,
            **({} if self.mechanism_results is None else self.mechanism_results.tables()),
        )


@run_on_cpu
def discover(
    data: Data,
    *,
    architecture: ArchitectureLike = AUTO,
    mechanisms: PathLike | None = None,
    max_terms: int = Settings.max_terms,
    test_blocks: str | Sequence[object] | None = None,
    test_last: float | None = None,
    refit_all: bool = False,
    cell: str = Settings.cell,
    members: int = Settings.members,
    sindy_weight: float = Settings.sindy_weight,
    exclude: ColumnNames = None,
    group: str | None = None,
    covariates: ColumnNames = None,
    adjust: ColumnNames = None,
    reliability: bool = False,
    bootstrap: int = 0,
    check_by: ColumnNames = None,
    jobs: int | Jobs = 1,
    seed: int = 0,
    progress: Progress = SILENT,
    **columns: Unpack[Columns],
) -> Discovery:
    """Find a few equations for each participant, and score them on trials that no fit has seen.

    Args:
        data: A path, several paths or a data frame, with one row for each trial.
        architecture: `"auto"` to search for named mechanisms; or a name in the catalogue, a TOML
            file or an `Architecture`.
        mechanisms: A TOML file of further mechanisms for the search.
        max_terms: The maximum number of coefficients per participant, biases included.
        test_blocks: The blocks to hold out. By default every fourth or, with fewer than four
            blocks per participant, the last quarter of each.
        test_last: In place of that, the fraction to hold out at the end of each block.
        refit_all: Also fit the chosen terms to every trial, for a paper's coefficients.
        cell: The cell of the networks in polynomial modules, `"residual"` or `"gru"`.
        members: The size of the network ensemble; 0 skips the networks.
        sindy_weight: The weight of those networks' deviation from a polynomial in their loss.
        exclude: Rules by which to exclude participants, such as `"missed_rate > 0.2"`.
        group: A column of labels. Every pair of groups is compared; see `groups`.
        covariates: Columns of numbers whose effects are tested.
        adjust: Columns, such as age or site, that those tests hold constant.
        reliability: Report split-half reliability, as `group` and `covariates` also do.
        bootstrap: How many times to repeat the search on resampled participants.
        check_by: Columns within whose levels the predictive checks are also run.
        jobs: For the bootstrap: the number of processes, or a `Jobs`.
        seed: Random seed for network training, inclusion sampling and the bootstrap.
        progress: Receives log messages and progress updates.
        **columns: The columns' roles; see `Columns`.

    Returns:
        The fitted model with its scores and predictions.
    """
    validate_seed(seed)
    settings = Settings(max_terms, cell, members, sindy_weight)
    resolved = resolve_architecture(architecture)
    if mechanisms is not None and resolved is not None:
        raise InputError("`mechanisms` extends the search, so it needs `architecture='auto'`.")
    table, exclusions = read_study_data(
        data,
        exclude,
        progress,
        columns,
        continuous=resolved is not None and resolved.readout.continuous,
        list_model_columns=lambda _: () if resolved is None else resolved.stimulus_columns,
        check_feedback=resolved is None,
    )
    table = table if resolved is None else read_declared_columns(resolved, table)
    design = (
        make_design(table, group, covariates, adjust) if group or covariates or adjust else None
    )
    groups = None if design is None or design.groups is None else make_design(table, group)
    validate_count("bootstrap", bootstrap, 0, MAX_SAMPLES)
    select_strata(table, check_by)  # an invalid column is reported before the fit
    runner = to_jobs(jobs)
    split = make_test_split(table, test_blocks, test_last)
    progress.log(describe_split(table, split))
    training = table.select(split.train)

    job = FitJob(table, split, settings, refit_all, seed, progress)
    tasks: list[Callable[[], Any]] = [
        partial(job.fit_polynomials, resolved)
        if resolved is not None and not is_fitted_in_closed_form(resolved)
        else partial(job.fit_mechanisms, resolved, mechanisms, groups),
        partial(score_baseline, resolved, table, training),
    ]
    with threadpool_limits(1):  # the limit is global, so the threads must not restore it
        fitted, baseline_scores = map_in_threads(lambda task: task(), tasks)
    model, replayed = fitted.stages.model, fitted.replayed
    final = {FINAL: (replayed.log_probability, model.parameters_per_participant)}
    scores = tabulate_scores(table, split, baseline_scores | fitted.predictions | final)

    record = {
        "architecture": "given in Python" if resolved is architecture else str(architecture),
        **asdict(settings),
        "seed": seed,
        "columns": dict(table.columns),
        **fitted.settings,
    }
    requested = {
        "mechanisms": mechanisms and str(mechanisms),
        "exclude": exclude,
        "group": group,
        "covariates": covariates,
        "adjust": adjust,
        "check_by": check_by,
    }
    record |= {name: value for name, value in requested.items() if value}
    extras: dict[str, Any] = {}
    if design is not None:
        group_result = study_groups(
            model, table, design, exclusions, record, seed=seed, progress=progress
        )
        extras = {"groups": group_result, "reliability": group_result.reliability}
    elif reliability:
        extras = {"reliability": compute_split_half_reliability(build_problem(model, table))}
    if bootstrap:
        search = {
            "architecture": resolved or AUTO,
            "mechanisms": mechanisms,
            **asdict(settings),
            "members": 0,
            "by_block": split.by_block,
        }
        extras["bootstrap"] = bootstrap_terms(
            model, training, bootstrap, search, jobs=runner, seed=seed, progress=progress
        )
    return Discovery(
        table,
        split,
        fitted.stages,
        replayed,
        scores,
        fitted.path,
        fitted.refitted,
        exclusions,
        record,
        mechanism_results=fitted.mechanism_results,
        **extras,
    )
