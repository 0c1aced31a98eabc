"""A category model fitted to each participant, and its file."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any, Self, cast

import numpy as np

from trialwise._utils.errors import InputError
from trialwise.category.default_fields import Settings
from trialwise.category.models.sustain import Sustain
from trialwise.category.registry import build_learner, expand_cluster_capacity
from trialwise.category.stimuli import StimulusSet
from trialwise.category.stimulus_columns import add_stimuli, prepare_table
from trialwise.data.readers.cells import format_row_location, normalize_column_name
from trialwise.data.saved_schema import read_schema
from trialwise.data.table import TrialTable
from trialwise.inference.calibration import REFIT_STEPS, calibrate_errors, draw_indices
from trialwise.inference.fitting import Fit, read_interval, read_posterior
from trialwise.inference.intervals import SampledInterval, compute_normal_interval
from trialwise.inference.laplace import LaplacePosterior, fit_hierarchy
from trialwise.inference.likelihood import build_cohort, build_learner_likelihood
from trialwise.inference.parameters import Parameters
from trialwise.inference.problem import HierarchicalProblem
from trialwise.io.model_file import (
    ModelFile,
    require,
    validate_labels,
)
from trialwise.io.output import PathLike
from trialwise.learners.replay import replay
from trialwise.tasks.category_features import FeatureCoding, find_numbered_features

_SIMULATED_PARTICIPANTS = 64


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CategoryModel(Fit):
    """A `Fit` with the columns that hold the stimuli and their labels.

    Attributes:
        model: The model's name.
        stimuli: The distinct stimuli of the fitted trials.
        coding: The feature columns and their numeric coding.
        label: The column of true categories.
        settings: The settings from which the learner was built.
        held: The parameters that were not fitted.
    """

    model: str
    stimuli: StimulusSet
    coding: FeatureCoding
    label: str
    settings: Settings = field(default_factory=dict)
    held: tuple[str, ...] = ()

    kind = "category"

    def refit(self, table: TrialTable, *, seed: int, by_block: bool) -> CategoryModel:
        """Fit the same model to a table with the default feature and label columns."""
        from trialwise.category.fitting.participants import fit_people  # which imports this module

        return fit_people(table, self.model, seed=seed)

    def _estimate_interval(self, problem: HierarchicalProblem) -> SampledInterval:
        """Calibrate the normal approximation of a rough likelihood, in whose noise chains stick."""
        # This learner lacks the spare clusters of `self.learner`, which would slow the refits.
        learner, table = build_learner(self.model, self.stimuli, self.settings), problem.table
        if not learner.has_rough_likelihood:
            return super()._estimate_interval(problem)
        # A participant is one random network or run, while the fit averages several.
        single = {learner.ensemble_field: 1} if learner.ensemble_field else {}
        individual = dataclasses.replace(learner, **cast(dict[str, Any], single))

        def refit(
            truth: np.ndarray, start: LaplacePosterior, rng: np.random.Generator
        ) -> LaplacePosterior:
            cohort = build_cohort(individual, self.parameters, truth)
            probabilities = replay(cohort, table, seed=int(rng.integers(2**31))).probabilities
            choice = draw_indices(np.asarray(probabilities).T, rng).astype(table.choice.dtype)
            simulated = dataclasses.replace(table, choice=choice)
            likelihood = build_learner_likelihood(learner, self.parameters, simulated)
            learns = not self.is_adapted
            return fit_hierarchy(
                likelihood,
                problem.prior,
                start,
                learn_weights=learns,
                learn_covariance=learns,
                steps=REFIT_STEPS,
            )

        factor = calibrate_errors(self.hierarchy, refit, _SIMULATED_PARTICIPANTS).factor
        errors = factor * self.hierarchy.compute_standard_errors()
        low, high, _ = compute_normal_interval(self.hierarchy.values, errors)
        return SampledInterval(low, high, np.zeros(low.shape))

    @property
    def fixed_settings(self) -> dict[str, object]:
        """The `settings` that were not fitted."""
        fitted = self.parameters.names
        return {name: value for name, value in self.settings.items() if name not in fitted}

    def prepare(self, table: TrialTable) -> TrialTable:
        """Return the table with the features and true categories, coded as they were in the fit."""
        columns = set(map(normalize_column_name, table.cells.columns))
        has_features = columns >= set(map(normalize_column_name, self.coding.names))
        if not has_features and find_numbered_features(list(table.cells.columns)):
            table = prepare_table(table)  # the layout that `simulate` writes
        else:
            label = self.label if normalize_column_name(self.label) in columns else "category"
            table = add_stimuli(table, self.coding, label)
        is_used = table.answered | ~np.isnan(table.outcomes["category"])
        nominal_levels = {}
        if isinstance(learner := self.learner, Sustain):
            nominal_levels = {i: x for i, x in enumerate(learner.levels) if not learner.scaled[i]}
        for index, levels in nominal_levels.items():
            values = table.stimuli[f"x{index + 1}"]
            if (is_new := is_used & ~np.isin(values, levels)).any():
                row = int(is_new.argmax())
                raise InputError(
                    f"Feature {self.coding.names[index]!r} is {values[row]:g} in "
                    f"{format_row_location(table.cells, row)}, a value that SUSTAIN was not fitted "
                    "to. Correct the cell, or include such trials in the fit."
                )
        return table

    def to_model_file(self) -> ModelFile:
        """Return the settings, the stimuli and the posterior."""
        names = ("model", "label", "held", "participants", "options")
        settings = {name: getattr(self, name) for name in names} | {
            "settings": dict(self.settings),
            "columns": dict(self.columns),
            "coding": dataclasses.asdict(self.coding),
        }
        stimuli = {"stimuli": self.stimuli.values, "trained": self.stimuli.trained}
        posterior = dataclasses.asdict(self.hierarchy) | self.get_interval_arrays()
        return ModelFile(self.kind, settings, posterior | stimuli)

    @classmethod
    def from_model_file(cls, file: ModelFile, template: object = None, path: PathLike = "") -> Self:
        """Rebuild the fit. `template` and `path` are unused, since the file names its model."""
        saved, (participants, options, columns) = file.settings, read_schema(file)
        coding = FeatureCoding(
            validate_labels(saved["coding"]["names"]),
            (*map(validate_labels, saved["coding"]["poles"]),),
        )
        require(len(coding.poles) == len(coding.names), "a feature has no coding")
        require({*map(len, coding.poles)} <= {0, 2} and len(options) > 1, "a label is missing")
        values = file.get_array("stimuli", None, len(coding.names), allow_nan=True).astype(float)
        trained = file.get_array("trained", len(values)).astype(bool)
        stimuli = StimulusSet(values, trained, len(options))
        learner = build_learner(saved["model"], stimuli, saved["settings"])
        parameters = Parameters.from_learner(learner, validate_labels(saved["held"]))
        return cls(
            expand_cluster_capacity(learner, stimuli),
            parameters,
            read_posterior(file, len(participants), len(parameters.names)),
            participants,
            options,
            columns,
            interval=read_interval(file, len(participants), len(parameters.names)),
            model=saved["model"],
            stimuli=stimuli,
            coding=coding,
            label=str(saved["label"]),
            settings=saved["settings"],
            held=tuple(saved["held"]),
        )
