"""Response times for a model with its own fitter, such as discovered equations or the GRU."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, PRNGKeyArray

from trialwise.data.reward_scale import RewardUnit
from trialwise.data.table import TrialTable
from trialwise.inference.fitting import Fit, fit
from trialwise.inference.problem import HierarchicalProblem, PosteriorSummary
from trialwise.io.model_file import ModelFile, require
from trialwise.learners.distributions import Categorical
from trialwise.learners.estimator import FittedModel
from trialwise.learners.protocol import Cohort, Fields
from trialwise.learners.replay import replay
from trialwise.learners.response_times import TimedLearner
from trialwise.studies.registry import FITTED_MODEL_KINDS, import_reference

_LOGITS = "_choice_logits"


class RecordedLogits(eqx.Module):
    """A learner that responds with precomputed logits, which it reads as a stimulus."""

    def init(self, key: PRNGKeyArray) -> Array:
        """Return an unused state."""
        return jnp.zeros(())

    def respond(self, state: Array, stimulus: Fields) -> Categorical:
        """Return a softmax of the recorded logits."""
        return Categorical(stimulus[_LOGITS].value)

    def learn(self, state: Array, stimulus: Fields, response: Fields, outcome: Fields) -> Array:
        """Return the state unchanged."""
        return state


def _add_logits(model: FittedModel, table: TrialTable) -> TrialTable:
    table = model.prepare(table)
    probabilities: Any = replay(model.cohort(table.participants), table).probabilities
    logits = np.log(np.maximum(probabilities, 1e-12))
    return replace(table, stimuli={**table.stimuli, _LOGITS: logits})


@dataclass(frozen=True, eq=False, repr=False)
class TimedModel(FittedModel):
    """`choice_model`, fitted to the choices alone, and a decision process fitted to its logits."""

    choice_model: FittedModel
    timing: Fit
    participants: tuple[str, ...]
    options: tuple[str, ...]
    columns: Mapping[str, Any]
    rewards: RewardUnit | None

    kind = "timed"

    @classmethod
    def from_parts(cls, choice_model: FittedModel, timing: Fit) -> Self:
        """Combine the two fits, with the choice model's schema."""
        schema = choice_model.participants, choice_model.options, timing.columns
        return cls(choice_model, timing, *schema, choice_model.rewards)

    @classmethod
    def fit_timing(cls, choice_model: FittedModel, timed: TimedLearner, table: TrialTable) -> Self:
        """Fit the parameters of `timed`, whose own learner is ignored, to the model's logits."""
        learner = replace(timed, learner=RecordedLogits(), drift_scale=1.0)
        # Recorded logits are normalized, so they carry no magnitude of value.
        timing = fit(learner, _add_logits(choice_model, table), fixed=["magnitude_weight"])
        return cls.from_parts(choice_model, timing)

    def __repr__(self) -> str:
        return f"{self.choice_model!r}\n{self.timing!r}"

    @property
    def parameters_per_participant(self) -> float:
        """The choice model's and the process's."""
        return self.choice_model.parameters_per_participant + self.timing.parameters_per_participant

    @property
    def converged(self) -> bool:
        """Whether both fits converged."""
        return self.choice_model.converged and self.timing.converged

    def prepare(self, table: TrialTable) -> TrialTable:
        """Return `table` with the choice model's columns, and its logits for `timing`."""
        return _add_logits(self.choice_model, self.timing.prepare(table))

    def cohort(self, participants: Sequence[str] | None = None) -> Cohort:
        """Return these participants' choice learners inside their decision processes."""
        ids = self.participants if participants is None else participants
        choices, timing = self.choice_model.cohort(ids), self.timing.cohort(ids)
        timed: Any = timing.learner
        return Cohort(replace(timed, learner=choices.learner), choices.personal | timing.personal)

    def adapt(self, table: TrialTable, *, check_scale: bool = True) -> Self:
        """Adapt the choice model, and then the process."""
        adapted = self.choice_model.adapt(table, check_scale=check_scale)
        timing = self.timing.adapt(_add_logits(adapted, table), check_scale=False)
        return self.from_parts(adapted, timing)

    def refit(self, table: TrialTable, *, seed: int, by_block: bool) -> FittedModel:
        """Refit the choice model, and then the process."""
        timed: Any = self.timing.learner
        return self.fit_timing(
            self.choice_model.refit(table, seed=seed, by_block=by_block), timed, table
        )

    def build_problem(self, table: TrialTable) -> HierarchicalProblem:
        """Return the problem of estimating the process's parameters, given the choice model."""
        return self.timing.build_problem(_add_logits(self.choice_model, table))

    def with_posterior(self, summary: PosteriorSummary) -> Self:
        """Return the model with a sampled posterior of the process's parameters."""
        return self.from_parts(self.choice_model, self.timing.with_posterior(summary))

    def estimates(self) -> pd.DataFrame:
        """Return the estimates of the process. `choice_model` has its own."""
        return self.timing.estimates()

    def drop_training(self) -> Self:
        """Return the model without the trials from which the process samples its intervals."""
        return self.from_parts(self.choice_model, self.timing.drop_training())

    def restore_training(self, table: TrialTable, *, is_adapted: bool) -> Self:
        """Return the model with those trials, and the choice model's logits on them."""
        table = _add_logits(self.choice_model, table)
        timing = self.timing.restore_training(table, is_adapted=is_adapted)
        return self.from_parts(self.choice_model, timing)

    def describe_method(self) -> str:
        """Return how both parts were fitted."""
        return (
            f"{self.choice_model.describe_method()}, on the choices alone; its decision "
            f"process was then {self.timing.describe_method()}"
        )

    def list_references(self) -> list[str]:
        """Return the references of both parts."""
        return [*self.choice_model.list_references(), *self.timing.list_references()]

    def format_equations(self) -> str:
        """Return the equations of both fits."""
        return "\n".join(
            filter(None, (self.choice_model.format_equations(), self.timing.format_equations()))
        )

    def to_model_file(self) -> ModelFile:
        """Return the files of both fits, nested under their names."""
        parts = {"choice": self.choice_model.to_model_file(), "timing": self.timing.to_model_file()}
        settings = {name: [part.kind, part.settings] for name, part in parts.items()}
        arrays = {
            f"{name}.{key}": x for name, part in parts.items() for key, x in part.arrays.items()
        }
        return ModelFile(self.kind, settings, arrays)

    @classmethod
    def from_model_file(cls, file: ModelFile) -> Self:
        """Rebuild both fits."""

        def extract_part(name: str) -> ModelFile:
            prefix = f"{name}."
            arrays = {
                k.removeprefix(prefix): x for k, x in file.arrays.items() if k.startswith(prefix)
            }
            kind, settings = file.settings[name]
            return ModelFile(kind, dict(settings), arrays, file.format_version)

        choice_file = extract_part("choice")
        require(choice_file.kind not in (cls.kind, "learner"), "the choice model's kind is invalid")
        choice_model = import_reference(FITTED_MODEL_KINDS[choice_file.kind]).from_model_file(
            choice_file
        )
        timing = Fit.from_model_file(extract_part("timing"), RecordedLogits)
        require(isinstance(timing.learner, TimedLearner), "the decision process is missing")
        return cls.from_parts(choice_model, timing)
