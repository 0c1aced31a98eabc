"""Fit any differentiable learner to every participant at once."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import equinox as eqx
import numpy as np
import pandas as pd

from trialwise._utils.display import ReprMixin
from trialwise._utils.errors import InputError
from trialwise._utils.jax_runtime import run_on_cpu
from trialwise._utils.progress import SILENT, Progress
from trialwise.data.reward_scale import RewardUnit, infer_reward_unit
from trialwise.data.saved_schema import parse_reward_unit, read_schema
from trialwise.data.scale_check import validate_reward_scale
from trialwise.data.table import TrialTable
from trialwise.inference.design_matrix import MIN_GROUP_SIZE
from trialwise.inference.formulas import build_regression, split_columns
from trialwise.inference.intervals import CREDIBLE_LEVEL, SampledInterval
from trialwise.inference.laplace import (
    LaplacePosterior,
    fit_hierarchy,
    initialize_posterior,
)
from trialwise.inference.likelihood import build_cohort, build_learner_likelihood
from trialwise.inference.parameters import Parameters
from trialwise.inference.problem import HierarchicalProblem, PosteriorSummary
from trialwise.inference.restarts import restart_with_flipped_signs
from trialwise.inference.sampling.chains import FIXED_POPULATION, FOR_INTERVALS
from trialwise.inference.sampling.draws import SampledPosterior
from trialwise.inference.sampling.sampler import sample_hierarchy
from trialwise.inference.skewness import correct_for_skewness
from trialwise.io.model_file import ModelFile, require
from trialwise.io.output import PathLike
from trialwise.learners.documentation import extract_equations
from trialwise.learners.estimator import FittedModel
from trialwise.learners.protocol import (
    Cohort,
    Learner,
    format_undefined_probability_error,
    get_option_count,
    list_fields,
)
from trialwise.learners.responses import add_learner_fields
from trialwise.learners.serialization import deserialize_learner, serialize_learner

MAX_INTERVAL_WORK = 5e10
"""The limit on sampling the intervals of `Fit.estimates`: about five seconds of one core."""
_INTERVAL_ARRAY = "interval.bounds"


def read_interval(
    file: ModelFile, participant_count: int, parameter_count: int
) -> SampledInterval | None:
    """Read the sampled credible intervals, if the file has them."""
    if _INTERVAL_ARRAY not in file.arrays:
        return None
    bounds = file.get_array(_INTERVAL_ARRAY, None, participant_count, parameter_count)
    require(len(bounds) in (2, 3), "an interval needs two bounds")
    return SampledInterval(bounds[0], bounds[1], bounds[-1] * (len(bounds) == 3))


def read_posterior(
    file: ModelFile, participant_count: int, parameter_count: int, prefix: str = ""
) -> LaplacePosterior:
    """Read the posterior whose arrays are named `prefix` followed by a field's name."""
    column_count = file.get_array(f"{prefix}design", participant_count, None).shape[1]
    shapes = {
        "values": (participant_count, parameter_count),
        "design": (participant_count, column_count),
        "weights": (column_count, parameter_count),
        "covariance": (parameter_count, parameter_count),
        "personal_covariance": (participant_count, parameter_count, parameter_count),
        "weight_covariance": (column_count * parameter_count, column_count * parameter_count),
    }
    arrays = {n: file.get_array(prefix + n, *shape).astype(float) for n, shape in shapes.items()}
    require(
        np.linalg.eigvalsh(arrays["covariance"]).min() > 0, "the population covariance is singular"
    )
    evidence, converged = (file.arrays[prefix + name] for name in ("log_evidence", "converged"))
    return LaplacePosterior(
        **arrays, log_evidence=float(evidence.item()), converged=bool(converged)
    )


@dataclass(frozen=True, eq=False, repr=False)
class Fit(ReprMixin, FittedModel):
    """A learner fitted to each of `participants`, with the table's `options` and `columns`.

    `rewards` is the scale of the table's rewards, whatever unit the learner sees them in.
    `interval` holds sampled credible intervals, on the unconstrained scale. Without it, they are
    sampled from the `training` trials when first needed, under a fixed population if `is_adapted`.
    """

    learner: Learner
    parameters: Parameters
    hierarchy: LaplacePosterior
    participants: tuple[str, ...]
    options: tuple[str, ...] = ()
    columns: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    rewards: RewardUnit | None = dataclasses.field(default=None, kw_only=True)
    interval: SampledInterval | None = dataclasses.field(default=None, kw_only=True)
    training: TrialTable | None = dataclasses.field(default=None, kw_only=True)
    is_adapted: bool = dataclasses.field(default=False, kw_only=True)

    kind = "learner"

    def __repr__(self) -> str:
        means = self.parameters.constrain_array(self.hierarchy.weights[0])
        values = (f"{n} {x:.3g}" for n, x in zip(self.parameters.names, means, strict=True))
        return (
            f"{type(self.learner).__name__} fitted to {len(self.participants)} participants. "
            f"A typical one has {', '.join(values)}."
        )

    def _get_repr_parts(self) -> list[str | pd.DataFrame]:
        return [repr(self), self.estimates()]

    @property
    def parameters_per_participant(self) -> float:
        """The number of fitted parameters per participant."""
        return float(len(self.parameters.names))

    @property
    def converged(self) -> bool:
        """Whether the optimizer met its convergence criterion."""
        return self.hierarchy.converged

    def prepare(self, table: TrialTable) -> TrialTable:
        """Return the table with the further stimuli and outcomes that the learner reads."""
        return add_learner_fields(self.learner, table)

    @cached_property
    @run_on_cpu
    def _sampled_interval(self) -> SampledInterval | None:
        """The stored intervals or else newly sampled ones; None without the training trials."""
        if self.interval is not None or self.training is None:
            return self.interval
        return self._estimate_interval(self.build_problem(self.training))

    def _estimate_interval(self, problem: HierarchicalProblem) -> SampledInterval:
        design = self.hierarchy.design[:, 1:]
        predictors, cells = {}, np.unique(design, axis=0, return_inverse=True)[1]
        if design.size and not self.is_adapted:
            labels = [str(column) for column in range(design.shape[1])]
            columns = split_columns(problem.table, labels, design[problem.table.participant])
            predictors = dict.fromkeys(range(len(problem.names)), columns)
        has_groups = np.bincount(cells).min() >= MIN_GROUP_SIZE
        posterior = sample_hierarchy(
            problem,
            build_regression(problem, predictors, cells * has_groups),
            SampledPosterior.has_precise_intervals,
            start=self.hierarchy,
            max_work=MAX_INTERVAL_WORK,
            schedule=FIXED_POPULATION if self.is_adapted else FOR_INTERVALS,
        )
        return posterior.summarize_interval()

    def drop_training(self) -> Self:
        """Return the fit without its trials, so that saving it samples no intervals."""
        return replace(self, training=None)

    def restore_training(self, table: TrialTable, *, is_adapted: bool) -> Self:
        """Return the fit with the trials from which it samples intervals when first needed."""
        return replace(self, training=table, is_adapted=is_adapted)

    def get_interval_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays of a model file that `read_interval` reads."""
        interval = self._sampled_interval
        return {} if interval is None else {_INTERVAL_ARRAY: np.array(interval)}

    def estimates(self) -> pd.DataFrame:
        """Return each participant's estimate of each parameter, with its 90% interval.

        `ess` is the effective number of draws behind the interval; 0 for a normal approximation.
        """
        values = self.hierarchy.values
        interval = self._sampled_interval or SampledInterval(
            *self.hierarchy.compute_interval()[:2], np.zeros(values.shape)
        )
        return pd.DataFrame(
            {
                "participant": np.repeat(self.participants, values.shape[1]),
                "parameter": np.tile(self.parameters.names, len(values)),
                "estimate": self.parameters.constrain_array(values).ravel(),
                "low": self.parameters.constrain_array(interval.low).ravel(),
                "high": self.parameters.constrain_array(interval.high).ravel(),
                "level": CREDIBLE_LEVEL,
                "ess": interval.ess.ravel().round(),
            }
        )

    def adapt(self, table: TrialTable, *, check_scale: bool = True) -> Self:
        """Fit the table's participants under this fit's population, which stays fixed.

        Rewards on another scale than the model's are refused, unless `check_scale` is false.
        """
        if check_scale:
            validate_reward_scale(self.rewards, table)
        population, prior = self.hierarchy, self.parameters.build_hyperprior(self.learner)
        design = np.tile(population.design.mean(axis=0), (len(table.participants), 1))
        start = replace(population, design=design, values=design @ population.weights)
        likelihood = build_learner_likelihood(self.learner, self.parameters, self.prepare(table))
        hierarchy = fit_hierarchy(
            likelihood, prior, start, learn_weights=False, learn_covariance=False
        )
        hierarchy = (
            restart_with_flipped_signs(likelihood, prior, hierarchy, self.parameters.ranges)
            or hierarchy
        )
        adapted = replace(self, hierarchy=hierarchy, participants=table.participants, interval=None)
        return adapted.restore_training(table, is_adapted=True)

    def build_problem(self, table: TrialTable) -> HierarchicalProblem:
        """Return the problem of estimating the learner's parameters from `table`."""
        learner, parameters, fit = self.learner, self.parameters, self.hierarchy
        table, mean = self.prepare(table), fit.design.mean(axis=0) @ fit.weights
        values = select_personal_or_population(
            fit.values, mean, self.participants, table.participants
        )
        return HierarchicalProblem(
            parameters.names,
            parameters.ranges,
            parameters.build_hyperprior(learner),
            replace(fit, values=values, design=np.ones((len(values), 1)), weights=mean[None]),
            partial(build_learner_likelihood, learner, parameters, table),
            eqx.Partial(build_cohort, learner, parameters),  # a pytree, so compiled code is reused
            np.zeros(len(parameters.names), bool),
            table,
        )

    def with_posterior(self, summary: PosteriorSummary) -> Self:
        """Return the fit with the participants, estimates and intervals of `summary`."""
        participants, hierarchy, interval, _ = summary
        return replace(self, participants=participants, hierarchy=hierarchy, interval=interval)

    def cohort(self, participants: Sequence[str] | None = None) -> Cohort:
        """Return these participants' learners. An unknown id gets the population's values."""
        values = select_personal_or_population(
            self.hierarchy.values, self.hierarchy.weights[0], self.participants, participants
        )
        return Cohort(self.learner, self.parameters.constrain(values))

    def refit(self, table: TrialTable, *, seed: int, by_block: bool) -> FittedModel:
        """Fit the same learner, with the same reward unit and fixed parameters, to `table`."""
        fixed = _list_fixed_fields(self.learner, [name for name, *_ in self.parameters.fields])
        return fit(self.learner, table, fixed=fixed)

    def draw_participants(
        self, count: int, rng: np.random.Generator
    ) -> tuple[Cohort, pd.DataFrame]:
        """Draw from the participants' posteriors, whose modes vary less than the true values."""
        indices, parameters = np.arange(count) % len(self.participants), self.parameters
        factors = np.linalg.cholesky(self.hierarchy.personal_covariance[indices])
        noise = np.einsum("pij,pj->pi", factors, rng.standard_normal(factors.shape[:2]))
        values = self.hierarchy.values[indices] + noise
        truth = pd.DataFrame(parameters.constrain_array(values), columns=parameters.names)
        return Cohort(self.learner, parameters.constrain(values)), truth

    def describe_method(self) -> str:
        """Return how the model was fitted."""
        return (
            "fitted hierarchically, with a normal population of the transformed parameters and a "
            "Laplace approximation for each participant (Huys et al., 2011)"
        )

    def list_references(self) -> list[str]:
        """Return the papers that define the learner and the hierarchical fit."""
        return [*super().list_references(), "Huys et al. (2011), PLoS Comput Biol 7, e1002028."]

    def format_equations(self) -> str:
        """Return the LaTeX equations of the learner's docstring, and the population's values."""
        return "\n".join([*extract_equations(self.learner), repr(self)])

    def to_model_file(self) -> ModelFile:
        """Return the learner's fields and the posterior."""
        settings, arrays = serialize_learner(self.learner)
        settings |= {
            "parameters": self.parameters.names,
            "fitted": [name for name, *_ in self.parameters.fields],
            "participants": self.participants,
            "options": self.options,
            "columns": dict(self.columns),
            "rewards": self.rewards,
        }
        posterior = {f"hierarchy.{name}": value for name, value in vars(self.hierarchy).items()}
        return ModelFile(self.kind, settings, posterior | self.get_interval_arrays() | arrays)

    @classmethod
    def from_model_file(cls, file: ModelFile, template: object = None, path: PathLike = "") -> Self:
        """Rebuild the fit of the learner class or instance `template`, which `load_model` finds."""
        participants, options, columns = read_schema(file)
        learner = deserialize_learner(file, template, path)
        require(get_option_count(learner) in (None, len(options)), "the option count differs")
        fixed = _list_fixed_fields(learner, file.settings["fitted"])
        parameters = Parameters.from_learner(learner, fixed)
        if parameters.names != file.settings["parameters"]:
            name = type(learner).__name__
            raise InputError(
                f"{name} has other parameters than when {path} was fitted. Fit it again."
            )
        posterior = read_posterior(file, len(participants), len(parameters.names), "hierarchy.")
        unit = file.settings["rewards"]
        rewards = None if unit is None else parse_reward_unit(unit)
        interval = read_interval(file, *posterior.values.shape)
        schema = participants, options, columns
        return cls(learner, parameters, posterior, *schema, rewards=rewards, interval=interval)


def _list_fixed_fields(learner: Learner, fitted: Sequence[str]) -> list[str]:
    return [field.name for field in list_fields(learner) if field.name not in fitted]


def select_personal_or_population(
    personal: np.ndarray,
    population: np.ndarray,
    fitted_ids: Sequence[str],
    requested: Sequence[str] | None,
) -> np.ndarray:
    """Return the `requested` rows of `personal`, or `population` if not in `fitted_ids`."""
    index = {name: row for row, name in enumerate(fitted_ids)}
    rows = [index.get(name, -1) for name in (fitted_ids if requested is None else requested)]
    return np.concatenate([personal, population[None]])[rows]


@run_on_cpu
def fit(
    learner: Learner,
    table: TrialTable,
    *,
    fixed: Sequence[str] = (),
    design: np.ndarray | None = None,
    progress: Progress = SILENT,
) -> Fit:
    """Fit a learner's declared parameters to each participant, shrunk towards the population.

    Args:
        learner: Its current values are the fit's initial point.
        table: The training trials, such as `table.select(split.train)`.
        fixed: Parameters that keep their current values.
        design: `[participants, covariates]`, with ones first, for effects on the population mean.
        progress: Called after each step.

    Returns:
        The fitted model, whose `estimates()` are each participant's posterior modes with
        sampled intervals.
    """
    parameters = Parameters.from_learner(learner, fixed)
    prior = parameters.build_hyperprior(learner)
    likelihood = build_learner_likelihood(learner, parameters, add_learner_fields(learner, table))
    start = initialize_posterior(prior, len(table.participants), design)
    if not np.isfinite(likelihood.compute_loss(start.values)).all():
        raise InputError(format_undefined_probability_error(learner))
    hierarchy = fit_hierarchy(likelihood, prior, start, progress=progress)
    for _ in range(2):
        if (
            restarted := restart_with_flipped_signs(likelihood, prior, hierarchy, parameters.ranges)
        ) is None:
            break
        hierarchy = fit_hierarchy(likelihood, prior, restarted, progress=progress)
    if getattr(learner, "has_skewed_posterior", False):
        hierarchy = correct_for_skewness(likelihood, prior, hierarchy)
    rewards = infer_reward_unit(table.reward) if np.nan_to_num(table.reward).any() else None
    schema = table.participants, table.options, table.columns
    return Fit(learner, parameters, hierarchy, *schema, rewards=rewards, training=table)
