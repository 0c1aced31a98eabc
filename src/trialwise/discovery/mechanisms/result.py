"""The entry point of the mechanism search, and its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from trialwise._utils.errors import InputError
from trialwise._utils.progress import SILENT, Progress
from trialwise.data.reward_scale import RewardUnit, infer_reward_unit
from trialwise.data.splits import make_validation_split
from trialwise.data.table import TrialTable
from trialwise.discovery.architecture.definition import Architecture
from trialwise.discovery.equations.learner import Equations
from trialwise.discovery.equations.model import PRESENCE_THRESHOLD, EquationModel
from trialwise.discovery.mechanisms.calibration import calibrate_fit
from trialwise.discovery.mechanisms.candidates import SearchSpace
from trialwise.discovery.mechanisms.closed_form import is_closed_form
from trialwise.discovery.mechanisms.decomposition import decompose_architecture
from trialwise.discovery.mechanisms.estimates import (
    ParameterEstimates,
    summarize_draws,
    summarize_fit,
    tabulate_parameters,
)
from trialwise.discovery.mechanisms.fitting import PopulationFit, optimize_fit
from trialwise.discovery.mechanisms.ladder import Rung, build_ladder, score_ladder
from trialwise.discovery.mechanisms.likelihood import ClosedFormLikelihood
from trialwise.discovery.mechanisms.pool import Pool, build_pool
from trialwise.discovery.mechanisms.pooling import (
    Tempering,
    select_tempering,
    shrink_to_groups,
    temper_fit,
    tie_parameters,
)
from trialwise.discovery.mechanisms.posterior import MechanismPosterior, sample_mechanisms
from trialwise.discovery.mechanisms.search import search_mechanisms
from trialwise.discovery.mechanisms.shards import Shard, build_shards
from trialwise.discovery.mechanisms.signatures import compute_signatures
from trialwise.discovery.mechanisms.stability import (
    ESTABLISHED_FREQUENCY,
    Stability,
    resample_selection,
)
from trialwise.discovery.mechanisms.stepwise import MAX_MECHANISMS, Criterion
from trialwise.discovery.mechanisms.table_space import build_table_space
from trialwise.discovery.settings import Settings
from trialwise.inference.calibration import Calibration
from trialwise.inference.design_matrix import Design
from trialwise.io.output import PathLike

FINAL_STEPS = 8
FINAL_TOLERANCE = 0.005


@dataclass(frozen=True, eq=False)
class MechanismFit:
    """Named mechanisms, fitted to the training trials.

    Attributes:
        training: The table that was fitted.
        pool: The quadratic approximation about the fit without tempering.
        population_fit: The fit with tempering, whose values are posterior modes.
        stability: The selections in halves of the participants.
        given_frequencies: By key, the selection frequencies that were passed to `extend`.
        groups: If given, each participant's estimates are shrunk towards their own group.
    """

    training: TrialTable
    unit: RewardUnit
    space: SearchSpace
    shards: Sequence[Shard]
    pool: Pool
    population_fit: PopulationFit
    tempering: Tempering
    validation_rows: np.ndarray
    stability: Stability
    progress: Progress = SILENT
    given_frequencies: Mapping[str, float] = field(default_factory=dict)
    groups: Design | None = None

    def __repr__(self) -> str:
        return f"MechanismFit({'; '.join(m.name for m in self.population_fit.mechanisms)})"

    @cached_property
    def architecture(self) -> Architecture:
        """The mechanisms as an architecture, with fitted rates as its initial values."""
        fit = self.population_fit
        architecture = self.space.build_architecture(fit.mechanisms)
        population, parameters = fit.form.constrain(fit.posterior.weights[0]), {}
        for index, (name, parameter) in enumerate(architecture.parameters.items()):
            parameters[name] = replace(parameter, personal=bool(fit.is_personal[index]))
            if parameter.within == "unit" and name != fit.form.lapse:
                initial = round(float(np.clip(population[index], 0.005, 0.995)), 3)
                parameters[name] = replace(parameters[name], initial=initial)
        return replace(architecture, parameters=parameters)

    @cached_property
    def estimates(self) -> ParameterEstimates:
        """The estimates of the architecture's parameters."""
        fit, posterior, calibration = self.population_fit, self._posterior, Calibration()
        is_approximate = ~(fit.may_be_personal & bool(posterior and posterior.is_exact))
        with threadpool_limits(1):
            if set(np.array(list(fit.form.parameters))[is_approximate]) - {fit.form.lapse}:
                calibration = calibrate_fit(self.pool.fit, self.shards)
            if posterior is None:
                return summarize_fit(fit, calibration)
            if self.groups is not None and not posterior.is_exact:
                fit = shrink_to_groups(fit, self._tempered_likelihood, self.groups.matrix)
        return summarize_draws(fit, calibration, posterior, _find_fitted(self.training))

    @cached_property
    def model(self) -> EquationModel:
        """The fitted equations."""
        return self._build_model(self.estimates, "the training trials")

    @cached_property
    def rungs(self) -> list[Rung]:
        """The nested models of the ladder, from the smallest up, all at their posterior modes."""
        with threadpool_limits(1):
            fit, factor = self.population_fit, self.tempering.factor
            return build_ladder(self.space, self.shards, self.pool, fit, factor, self.progress)

    @cached_property
    def mechanisms(self) -> pd.DataFrame:
        """One row for each mechanism, in order of importance."""
        names, records = self.population_fit.form.parameters, []
        estimates = dict(zip(names, self.estimates.population, strict=True))
        for _, mechanism, evidence_gain in self.rungs:
            frequency = self.stability.compute_frequency(mechanism, self.population_fit.mechanisms)
            frequency = self.given_frequencies.get(mechanism.key, frequency)
            exact_frequency = self.stability.compute_exact_frequency(mechanism)
            probability = self.presence[mechanism.key]
            present = int((probability >= PRESENCE_THRESHOLD).sum())
            absent = int((probability <= 1 - PRESENCE_THRESHOLD).sum())
            records.append(
                (
                    *(mechanism.key, mechanism.name, mechanism.family, mechanism.sentence),
                    *(mechanism.citation, mechanism.parameters),
                    *(estimates.get(mechanism.weight or "", np.nan), frequency),
                    self.given_frequencies.get(mechanism.key, exact_frequency),
                    frequency >= ESTABLISHED_FREQUENCY,
                    self.stability.list_substitutes(mechanism, self.population_fit.mechanisms),
                    *(evidence_gain, probability.mean(), present, absent),
                    len(probability) - present - absent,
                )
            )
        columns = [
            *("key", "name", "family", "sentence", "citation", "parameters", "weight"),
            *("selection_frequency", "exact_frequency", "established", "substitutes"),
            *("evidence_gain", "prevalence", "present", "absent", "undetermined"),
        ]
        return pd.DataFrame(records, columns=columns)

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """One row for each parameter, with its distribution over participants."""
        return tabulate_parameters(self.population_fit, self.estimates)

    @cached_property
    def presence(self) -> pd.DataFrame:
        """Each fitted participant's probability of having each mechanism, by key."""
        index = pd.Index(self.training.participants, name="participant")
        presence = pd.DataFrame(1.0, index, [m.key for m in self.population_fit.mechanisms])
        if self._posterior is not None:
            has_term = self._posterior.draws.has_term
            presence[self._posterior.optional_keys] = has_term.mean(axis=(0, 1))
        return presence.iloc[_find_fitted(self.training)]

    @cached_property
    def families(self) -> pd.DataFrame:
        """The share of halves that selected each family, whether or not the fit contains it."""
        selected = {mechanism.family for mechanism in self.population_fit.mechanisms}
        names = selected | {m.family for selection in self.stability.selections for m in selection}
        records = [
            (name, self.stability.compute_family_frequency(name), name in selected)
            for name in sorted(names)
        ]
        families = pd.DataFrame(records, columns=["family", "selection_frequency", "selected"])
        return families.sort_values(
            "selection_frequency", ascending=False, kind="stable", ignore_index=True
        )

    @property
    def settings(self) -> dict[str, float | str]:
        """What was chosen on the training trials."""
        return {
            "tempering": self.tempering.factor,
            "validation_likelihood": float(
                np.exp(self.tempering.log_likelihood / self.validation_rows.sum())
            ),
            "penalty_nats": self.pool.problem.criterion.penalty,
            "resample_count": len(self.stability.selections),
            **({"shrunk_within": self.groups.contrasts[0].column} if self.groups else {}),
        }

    def score_ladder(self, table: TrialTable, rows: np.ndarray) -> pd.DataFrame:
        """Score the ladder on the marked rows of a table with the training table's participants."""
        with threadpool_limits(1):
            return score_ladder(self.rungs, self._build_shards(table, rows))

    def compute_signatures(self, table: TrialTable, rows: np.ndarray) -> pd.DataFrame:
        """Return each mechanism's signature in the marked rows, beside the model's."""
        return compute_signatures(self.space, self.population_fit, self._build_shards(table, rows))

    @property
    def likelihood(self) -> ClosedFormLikelihood:
        """The likelihood of the training trials."""
        return ClosedFormLikelihood(self.population_fit.form, self.shards)

    def fit_without_validation(self) -> np.ndarray:
        """Return the unconstrained values that the training trials give without validation rows."""
        shards = [shard.restrict(~self.validation_rows) for shard in self.shards]
        fit = optimize_fit(self.population_fit, shards, 3, tempering=self.tempering.factor)
        return fit.posterior.values

    def build_likelihood(self, table: TrialTable) -> ClosedFormLikelihood:
        """Return the likelihood of a table with the training table's participants."""
        return replace(self.likelihood, shards=self._build_shards(table, table.scored))

    def _build_shards(self, table: TrialTable, rows: np.ndarray) -> list[Shard]:
        """Return the shards of `table` in which only the marked rows are scored."""
        shards = build_shards(self.space.build_input_architecture(), table, self.unit)
        return [shard.restrict(rows) for shard in shards]

    def refit(self, table: TrialTable, fitted_to: str) -> EquationModel:
        """Fit the same mechanisms to all trials of a table with the same participants."""
        shards = self._build_shards(table, table.scored)
        with threadpool_limits(1):
            pool, fit = _finish_fit(self.space, shards, self.pool, self.pool.fit, self.tempering)
        refitted = replace(self, training=table, shards=shards, pool=pool, population_fit=fit)
        return refitted._build_model(refitted.estimates, fitted_to)

    def extend(self, architecture: Architecture, frequencies: Mapping[str, float] = {}) -> Self:
        """Return the fit of a closed-form `architecture` that adds mechanisms to this one.

        Mechanisms that no longer gain their penalty are removed. `frequencies` gives the added
        mechanisms' selection frequencies by key.
        """
        _require_closed_form(architecture)
        space = decompose_architecture(architecture, self.population_fit.mechanisms)
        shards = build_shards(space.build_input_architecture(), self.training, self.unit)
        start = self.pool.fit.transfer(space.candidates, space.build_form(space.candidates))
        criterion = self.pool.problem.criterion
        with threadpool_limits(1):
            pool = build_pool(space, shards, optimize_fit(start, shards, FINAL_STEPS), criterion)
            start = pool.initialize_fit(
                space, pool.problem.optimize(pool.selection, MAX_MECHANISMS, space.candidates)
            )
            pool, fit = _finish_fit(space, shards, pool, start, self.tempering)
        given = {**self.given_frequencies, **frequencies}
        return replace(
            self, space=space, shards=shards, pool=pool, population_fit=fit, given_frequencies=given
        )

    @property
    def _tempered_likelihood(self) -> ClosedFormLikelihood:
        return replace(self.likelihood, weight=self.tempering.factor)

    @cached_property
    def _posterior(self) -> MechanismPosterior | None:
        fit = self.population_fit
        model = self._build_model(summarize_fit(fit, Calibration()), "")
        learner = Equations(model.library, model.population)
        table, likelihood = model.prepare(self.training), self._tempered_likelihood
        return sample_mechanisms(self.space, fit, likelihood, learner, table, self.groups)

    def _build_model(self, estimates: ParameterEstimates, fitted_to: str) -> EquationModel:
        model = EquationModel.from_parameters(
            self.architecture, self.training, estimates, fitted_to
        )
        dynamics = replace(model.library.dynamics, unit=self.unit)
        return replace(model, library=replace(model.library, dynamics=dynamics))


def fit_mechanisms(
    training: TrialTable,
    architecture: Architecture | None = None,
    *,
    catalogue: PathLike | None = None,
    max_terms: int = Settings.max_terms,
    by_block: bool = True,
    progress: Progress = SILENT,
) -> MechanismFit:
    """Search the catalogue for the mechanisms that explain the choices, and fit them.

    Args:
        training: The training trials.
        architecture: A closed-form architecture to fit in place of the search.
        catalogue: A TOML file that extends the built-in catalogue.
        max_terms: The most fitted numbers that a participant's equations may have.
        by_block: Whether test trials were held out by block, so that validation does likewise.
        progress: Called as the search advances.

    Returns:
        The mechanisms with their estimates, frequencies and ladder. No random seed is involved.
    """
    unit = infer_reward_unit(training.reward)
    validation_rows = make_validation_split(training, by_block=by_block).test & training.scored
    if not validation_rows.any() or not (training.scored & ~validation_rows).any():
        raise InputError(
            "There are too few training trials to set any aside for validation. Each participant "
            "needs three blocks, or a block of about eight trials. Check `participant` and `block`."
        )
    criterion = Criterion.for_trials(int(training.scored.sum()), max_terms)
    if architecture is None:
        space = build_table_space(training, unit, catalogue)
    else:
        _require_closed_form(architecture)
        space = decompose_architecture(architecture)
    shards = build_shards(space.build_input_architecture(), training, unit)
    with threadpool_limits(1):  # the matrices are small, and shards already run in threads
        if architecture is None:
            pool = search_mechanisms(space, shards, criterion, progress)
        else:
            form = space.build_form(space.candidates)
            if len(form.parameters) > max_terms:
                raise InputError(
                    f"The architecture has {len(form.parameters)} parameters, but `max_terms` is "
                    f"{max_terms}. Raise it, or remove mechanisms."
                )
            fit = PopulationFit.initialize(space.candidates, form, len(training.participants), {})
            _require_finite(fit, shards)
            pool = build_pool(space, shards, optimize_fit(fit, shards, 2 * FINAL_STEPS), criterion)
        progress("Resampling and refitting", 0, 3)
        stability = resample_selection(pool, _find_fitted(training))
        progress("Resampling and refitting", 1, 3)
        start = optimize_fit(tie_parameters(pool), shards, 3, correlated=True)
        tempering = select_tempering(start, shards, validation_rows)
        progress("Resampling and refitting", 2, 3)
        pool, fit = _finish_fit(space, shards, pool, start, tempering)
        progress("Resampling and refitting", 3, 3)
    return MechanismFit(
        training, unit, space, shards, pool, fit, tempering, validation_rows, stability, progress
    )


def _finish_fit(
    space: SearchSpace,
    shards: Sequence[Shard],
    pool: Pool,
    start: PopulationFit,
    tempering: Tempering,
) -> tuple[Pool, PopulationFit]:
    fit = optimize_fit(start, shards, FINAL_STEPS, correlated=True, tolerance=FINAL_TOLERANCE)
    tempered = temper_fit(fit, shards, tempering.factor, 3)
    return build_pool(space, shards, fit, pool.problem.criterion), tempered


def _find_fitted(table: TrialTable) -> np.ndarray:
    return np.flatnonzero(table.per_participant(table.scored) > 0)


def _require_closed_form(architecture: Architecture) -> None:
    if not is_closed_form(architecture):
        raise InputError(
            "`architecture` must consist of closed-form modules. Fit any other with fit_equations."
        )


def _require_finite(fit: PopulationFit, shards: Sequence[Shard]) -> None:
    with np.errstate(all="ignore"):
        loss = ClosedFormLikelihood(fit.form, shards).compute_loss(fit.posterior.values)
    if not np.isfinite(loss).all():
        raise InputError(
            "A feature of `architecture` is not a finite number on every trial. "
            "Guard its division or logarithm with max() or where()."
        )
