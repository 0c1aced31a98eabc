"""The fitted equations of all participants: the model, its tables and its file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import numpy as np
import pandas as pd

from trialwise._utils.display import ReprMixin
from trialwise._utils.errors import InputError, format_unknown_name_error
from trialwise.data.reward_scale import RewardUnit
from trialwise.data.saved_schema import read_schema
from trialwise.data.scale_check import validate_reward_scale
from trialwise.data.table import TrialTable
from trialwise.discovery.architecture.columns import read_declared_columns
from trialwise.discovery.architecture.definition import Architecture
from trialwise.discovery.architecture.dynamics import Dynamics
from trialwise.discovery.architecture.files import replace_functions, to_dict
from trialwise.discovery.architecture.packing import pack_table
from trialwise.discovery.equations import printing
from trialwise.discovery.equations.continuous_responses import predict_moments
from trialwise.discovery.equations.definitions import list_used_states
from trialwise.discovery.equations.learner import Equations
from trialwise.discovery.equations.library import (
    Library,
    enumerate_parameters,
)
from trialwise.discovery.equations.likelihood import build_likelihood
from trialwise.discovery.equations.problem import build_equation_problem
from trialwise.discovery.equations.serialization import deserialize_library, serialize_library
from trialwise.discovery.selection.personal import PersonalFit
from trialwise.discovery.settings import Settings
from trialwise.inference.fitting import select_personal_or_population
from trialwise.inference.intervals import CREDIBLE_LEVEL, compute_normal_interval
from trialwise.inference.laplace import Hyperprior, fit_hierarchy, initialize_posterior
from trialwise.inference.likelihood import BatchedLikelihood
from trialwise.inference.problem import HierarchicalProblem, PosteriorSummary
from trialwise.io.model_file import ModelFile, open_model_file
from trialwise.io.output import PathLike
from trialwise.learners.estimator import FittedModel
from trialwise.learners.protocol import Cohort
from trialwise.learners.replay import Replay, replay

if TYPE_CHECKING:
    from trialwise.discovery.mechanisms.estimates import ParameterEstimates

PRESENCE_THRESHOLD = 0.9
_PARTICIPANT_ARRAYS = ("values", "inclusion", "lower", "upper")
_POPULATION_ARRAYS = ("population", "population_error", "mean", "spread")


@dataclass(frozen=True, eq=False, repr=False)
class EquationModel(ReprMixin, FittedModel):
    """A few equations for each participant. Coefficients are rounded to what is printed.

    For a named parameter with a restricted range, `population_error`, `mean` and `spread` are on
    the logit or log scale.

    Attributes:
        values: `[participants, terms]`, the coefficients; 0 where a participant lacks a term.
        inclusion: The probability that the participant has the term.
        lower: With `upper`, a 90% interval for the coefficient.
        population: `[terms]`, the equations of anyone who was not fitted: the mean of `values` or,
            for a named parameter, its median among those who have it times their share.
        population_error: Its standard error.
        mean: The population's mean among those who have the term.
        spread: Their standard deviation.
        columns: The keywords that read the table.
        fitted_to: A description of the training trials.
    """

    kind: ClassVar[str] = "equations"

    library: Library
    participants: tuple[str, ...]
    options: tuple[str, ...]
    columns: Mapping[str, Any]
    fitted_to: str
    values: np.ndarray
    inclusion: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    population: np.ndarray
    population_error: np.ndarray
    mean: np.ndarray
    spread: np.ndarray

    settings_class = Settings

    @classmethod
    def of(cls, library: Library, table: TrialTable, personal: PersonalFit, fitted_to: str) -> Self:
        """Build the model from the participants with training trials and the terms that any has."""
        personal = personal.prune_inactive_states(library)
        participants = np.flatnonzero(table.per_participant(table.scored) > 0)
        terms = np.flatnonzero(personal.present[participants].any(axis=0))
        selected = np.ix_(participants, terms)
        fit, share = personal.fit, personal.present[selected].mean(axis=0)
        mean = fit.weights[0, terms]
        variance = share**2 * np.diag(fit.weight_covariance)[terms]
        variance += mean**2 * share * (1 - share) / len(participants)
        library = library.subset(terms)

        def constrain(values: np.ndarray) -> np.ndarray:
            return printing.round_coefficients(library.constrain(values + library.origin))

        return cls(
            library,
            tuple(table.participants[index] for index in participants),
            table.options,
            table.columns,
            fitted_to,
            constrain(personal.values[selected]),
            personal.inclusion.probability[selected],
            constrain(personal.inclusion.lower[selected]),
            constrain(personal.inclusion.upper[selected]),
            constrain(personal.values[selected].mean(axis=0)),
            np.sqrt(variance),
            mean + library.origin,
            np.sqrt(np.diag(fit.covariance))[terms],
        )

    @classmethod
    def from_parameters(
        cls,
        architecture: Architecture,
        table: TrialTable,
        estimates: ParameterEstimates,
        fitted_to: str,
    ) -> Self:
        """Build the model of an architecture whose only fitted values are its named parameters."""
        participants = np.flatnonzero(table.per_participant(table.scored) > 0)
        return cls(
            enumerate_parameters(replace(Dynamics.from_table(architecture, table), lapse=0.0)),
            tuple(table.participants[index] for index in participants),
            table.options,
            table.columns,
            fitted_to,
            printing.round_coefficients(estimates.values[participants]),
            estimates.inclusion[participants],
            estimates.lower[participants],
            estimates.upper[participants],
            printing.round_coefficients(estimates.population),
            estimates.population_error,
            estimates.mean,
            estimates.spread,
        )

    def __repr__(self) -> str:
        return f"The population's equations (n = {len(self.participants)}):\n{self.equations()}"

    def _get_repr_parts(self) -> list[object]:
        return [repr(self), self.population_coefficients()]

    @property
    def architecture(self) -> Architecture:
        """The architecture whose terms the equations use."""
        return self.library.dynamics.architecture

    @property
    def rewards(self) -> RewardUnit | None:  # type: ignore[override]
        """The unit of the training rewards, or None if the equations read no reward."""
        return self.library.dynamics.unit if self.architecture.reads_rewards else None

    @property
    def parameters_per_participant(self) -> float:
        """The mean count of coefficients that are not 0, biases included."""
        return float(np.count_nonzero(self.values) / len(self.values))

    @property
    def is_guessing(self) -> bool:
        """Whether the equations have no term, other than a lapse rate."""
        lapse = self.architecture.readout.lapse
        return all(
            self.library.parameter_names.get(j, "") == lapse for j in range(len(self.library))
        )

    @property
    def term_names(self) -> pd.DataFrame:
        """Each term's module and text."""
        names = [printing.format_term_name(self.library, term) for term in self.library.terms]
        return pd.DataFrame(names, columns=["module", "term"], dtype=str)

    def prepare(self, table: TrialTable) -> TrialTable:
        """Return the table with the columns that the architecture declares."""
        return read_declared_columns(self.architecture, table)

    def cohort(self, participants: Sequence[str] | None = None) -> Cohort:
        """Return these participants' learners. Unknown participants get the population's."""
        values = select_personal_or_population(
            self.values, self.population, self.participants, participants
        )
        return Cohort(Equations(self.library, self.population), {"coefficients": values})

    def likelihood(self, table: TrialTable) -> BatchedLikelihood:
        """Return the table's likelihood of `[participants, terms]` unconstrained coefficients."""
        library = self.library.resize_for(table)
        packed = pack_table(library.dynamics, self.prepare(table))
        return build_likelihood(library, packed, centred=False)

    def build_problem(self, table: TrialTable) -> HierarchicalProblem:
        """Return the problem of estimating these terms' coefficients from `table`."""
        return build_equation_problem(self, self.prepare(table))

    def with_posterior(self, summary: PosteriorSummary) -> Self:
        """Return the model with the participants, estimates and intervals of `summary`."""
        fit, constrain = summary.gaussian, self.library.constrain
        share = summary.inclusion.mean(axis=0)
        return replace(
            self,
            participants=summary.participants,
            fitted_to="the trials of a sampled posterior",
            values=printing.round_coefficients(constrain(fit.values)),
            inclusion=summary.inclusion,
            lower=constrain(summary.interval.low),
            upper=constrain(summary.interval.high),
            population=printing.round_coefficients(constrain(share * fit.weights[0])),
            population_error=np.sqrt(
                share**2 * np.diag(fit.weight_covariance)
                + fit.weights[0] ** 2 * share * (1 - share) / len(fit.values)
            ),
            mean=fit.weights[0],
            spread=np.sqrt(np.diag(fit.covariance)),
        )

    def adapt(self, table: TrialTable, *, check_scale: bool = True) -> Self:
        """Fit the table's participants, with every term, under this model's population.

        Rewards on another scale than the model's are refused, unless `check_scale` is false.
        """
        if check_scale:
            validate_reward_scale(self.rewards, table)
        library, share = self.library, self.inclusion.mean(axis=0)
        # On the logit or log scale, 0 is taken to lie 3 below the mean of the others.
        distance = np.where(np.array(library.ranges) == "real", self.mean, 3)
        spread = np.sqrt(share * (self.spread**2 + (1 - share) * distance**2) + 1e-12)
        prior = Hyperprior(
            library.unconstrain(self.population), self.population_error + 1e-9, spread
        )
        start = initialize_posterior(prior, len(table.participants))
        fit = fit_hierarchy(
            self.likelihood(table), prior, start, learn_weights=False, learn_covariance=False
        )
        interval = fit.compute_interval()
        return replace(
            self,
            participants=table.participants,
            fitted_to="new participants, under a saved population",
            values=printing.round_coefficients(library.constrain(fit.values)),
            inclusion=np.tile(self.inclusion.mean(axis=0), (len(fit.values), 1)),
            lower=library.constrain(interval.low),
            upper=library.constrain(interval.high),
        )

    def refit(
        self, table: TrialTable, *, seed: int, by_block: bool, **settings: Any
    ) -> EquationModel:
        """Repeat the fit of the same architecture. The keywords are those of `Settings`."""
        from trialwise.discovery.stages import fit_equations  # which imports this module

        return fit_equations(table, self.architecture, seed=seed, by_block=by_block, **settings)

    def estimates(self) -> pd.DataFrame:
        """Return `coefficients`, with each term's module and spelling as its `parameter`."""
        table = self.coefficients()
        table.insert(1, "parameter", table.pop("module") + ": " + table.pop("term"))
        return table

    def describe_method(self) -> str:
        """Return how the equations were found."""
        names = "; ".join(mechanism.name for mechanism in self.architecture.mechanisms.values())
        structure = (
            f"built from named mechanisms ({names})" if names else "selected from polynomial terms"
        )
        return (
            f"{structure} and fitted hierarchically, with {self.parameters_per_participant:.3g} "
            "non-zero coefficients per participant"
        )

    def list_references(self) -> list[str]:
        """Return the sources of the named mechanisms."""
        return [mechanism.citation for mechanism in self.architecture.mechanisms.values()]

    def format_equations(self) -> str:
        """Return the population's equations."""
        return self.equations()

    def replay_table(self, table: TrialTable, seed: int = 0) -> Replay:
        """Replay in double precision, recording the states."""
        with jax.enable_x64(True):
            return replay(self.cohort(table.participants), table, states=True, seed=seed)

    def compute_prediction_columns(
        self, table: TrialTable, result: Replay
    ) -> dict[str, np.ndarray]:
        """Return the states before each choice, after the moments of a continuous response."""
        columns = {} if table.options else predict_moments(self, table)
        for name, state in list_used_states(self.library).items():
            suffixes = (
                [""] if state.shared or not table.options else [f"_{x}" for x in table.options]
            )
            names = (f"state_{name}{suffix}" for suffix in suffixes)
            columns |= zip(names, result.states[name].T, strict=True)
        return columns

    def equations(self, participant: object = None, *, latex: bool = False) -> str:
        """Format the equations of `participant`, by default the population's, as text or LaTeX."""
        values = self.population
        if participant is not None:
            if str(participant) not in self.participants:
                raise InputError(
                    format_unknown_name_error("participant", participant, self.participants)
                )
            values = self.values[self.participants.index(str(participant))]
        return (printing.format_latex if latex else printing.format_text)(self.library, values)

    def coefficients(self) -> pd.DataFrame:
        """Return one row per participant and term, with its interval and inclusion probability."""
        names = self.term_names
        table = names.iloc[np.tile(np.arange(len(names)), len(self.values))].reset_index(drop=True)
        table.insert(0, "participant", np.repeat(self.participants, len(names)))
        probability = self.inclusion.ravel()
        status_masks = [probability >= PRESENCE_THRESHOLD, probability <= 1 - PRESENCE_THRESHOLD]
        return table.assign(
            estimate=self.values.ravel(),
            low=printing.round_coefficients(self.lower).ravel(),
            high=printing.round_coefficients(self.upper).ravel(),
            level=CREDIBLE_LEVEL,
            inclusion_probability=probability.round(4),
            status=np.select(status_masks, ["present", "absent"], "undetermined"),
        )

    def population_coefficients(self) -> pd.DataFrame:
        """Return one row per term: its mean with a 90% interval, and counts by status."""
        library = self.library
        interval = compute_normal_interval(
            library.unconstrain(self.population), self.population_error
        )
        present, absent = (
            self.inclusion >= PRESENCE_THRESHOLD,
            self.inclusion <= 1 - PRESENCE_THRESHOLD,
        )
        return self.term_names.assign(
            estimate=self.population,
            low=printing.round_coefficients(library.constrain(interval.low)),
            high=printing.round_coefficients(library.constrain(interval.high)),
            level=interval.level,
            spread=printing.round_coefficients(self.spread),
            present=present.sum(axis=0),
            absent=absent.sum(axis=0),
            undetermined=(~present & ~absent).sum(axis=0),
        )

    def to_model_file(self) -> ModelFile:
        """Return the settings and arrays of the model file."""
        settings = {
            **serialize_library(self.library),
            "participants": self.participants,
            "options": self.options,
            "columns": dict(self.columns),
            "fitted_to": self.fitted_to,
        }
        arrays = {name: getattr(self, name) for name in (*_PARTICIPANT_ARRAYS, *_POPULATION_ARRAYS)}
        return ModelFile(self.kind, settings, arrays)

    @classmethod
    def load(cls, path: PathLike, architecture: Architecture | None = None) -> Self:  # type: ignore[override]
        """Read a model file. An architecture that holds Python functions must be passed again."""
        with open_model_file(path, cls.kind) as file:
            saved_architecture = file.settings["architecture"]
            if architecture is None and "<Python function>" in str(saved_architecture):
                raise InputError(
                    f"{path} was fitted with Python functions, which a file cannot hold. Load it "
                    "with EquationModel.load(path, architecture), passing that architecture again."
                )
            if (
                architecture is not None
                and replace_functions(to_dict(architecture)) != saved_architecture
            ):
                raise InputError(f"{path} was fitted with another architecture. Pass that one.")
            return cls.from_model_file(file, architecture)

    @classmethod
    def from_model_file(cls, file: ModelFile, architecture: Architecture | None = None) -> Self:
        """Rebuild the model, with `architecture` in place of the stored one if it is given."""
        participants, options, columns = read_schema(file)
        library = deserialize_library(file, options, architecture)
        shapes = dict.fromkeys(_PARTICIPANT_ARRAYS, (len(participants),))
        arrays = {
            name: file.get_array(name, *shapes.get(name, ()), len(library)).astype(float)
            for name in (*_PARTICIPANT_ARRAYS, *_POPULATION_ARRAYS)
        }
        fitted_to = str(file.settings["fitted_to"])
        return cls(library, participants, options, columns, fitted_to, **arrays)
