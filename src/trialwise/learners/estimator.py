"""The interfaces between the studies and the model families."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd

from trialwise._utils.errors import InputError
from trialwise._utils.progress import SILENT, Progress
from trialwise.data.reward_scale import RewardUnit
from trialwise.data.scale_check import validate_reward_scale
from trialwise.data.table import TrialTable
from trialwise.io.model_file import Saveable
from trialwise.learners.documentation import extract_references
from trialwise.learners.protocol import Cohort, Learner
from trialwise.learners.replay import Replay, replay


class FittedModel(Saveable):
    """A model fitted to participants' responses.

    Attributes:
        participants: The ids of the fitted participants.
        options: The option labels; empty for a continuous response.
        columns: The `read_trials` keywords of the fitted table.
        rewards: The scale of the fitted table's rewards, or None if the model reads none.
        settings_class: The class whose keywords `refit` accepts, if it accepts any.
    """

    participants: tuple[str, ...]
    options: tuple[str, ...]
    columns: Mapping[str, Any]
    rewards: RewardUnit | None
    settings_class: ClassVar[type | None] = None

    @property
    def parameters_per_participant(self) -> float:
        """The mean number of fitted values that one participant's predictions use."""
        raise NotImplementedError

    def prepare(self, table: TrialTable) -> TrialTable:
        """Return `table` with the further stimuli, responses and outcomes that the model reads."""
        raise NotImplementedError

    def cohort(self, participants: Sequence[str] | None = None) -> Cohort:
        """Return these participants' learners. An unknown id gets the population's values."""
        raise NotImplementedError

    def adapt(self, table: TrialTable, *, check_scale: bool = True) -> Self:
        """Fit the participants of `table` with the population held fixed."""
        raise NotImplementedError

    def refit(self, table: TrialTable, *, seed: int, by_block: bool) -> FittedModel:
        """Fit the same model specification to `table` from scratch."""
        raise NotImplementedError

    @property
    def converged(self) -> bool:
        """Whether the optimizer met its convergence criterion."""
        return True

    @property
    def reward_unit(self) -> RewardUnit | None:
        """The unit to which the learners convert rewards, if they have one."""
        unit = getattr(self.cohort().learner, "unit", None)
        return unit if isinstance(unit, RewardUnit) else None

    def estimates(self) -> pd.DataFrame:
        """Return each `participant`'s `estimate` of each `parameter`, from `low` to `high`."""
        return pd.DataFrame(columns=["participant", "parameter", "estimate", "low", "high"])

    def drop_training(self) -> Self:
        """Return the model without the trials from which it would sample its intervals."""
        return self

    def restore_training(self, table: TrialTable, *, is_adapted: bool) -> Self:
        """Undo `drop_training`, given the table that the model was fitted or adapted to."""
        return self

    def describe_method(self) -> str:
        """Return how the model was fitted, as a clause that completes "The model was"."""
        return "fitted to each participant"

    def list_references(self) -> list[str]:
        """Return the papers that define the model and its fitting method."""
        return extract_references(self.cohort().learner)

    def format_equations(self) -> str | None:
        """Return the model's equations as text, if it has a closed form."""
        return None

    def replay_table(self, table: TrialTable, seed: int = 0) -> Replay:
        """Replay a prepared table at the precision used for reported predictions."""
        return replay(self.cohort(table.participants), table, seed=seed)

    def compute_prediction_columns(
        self, table: TrialTable, result: Replay
    ) -> dict[str, np.ndarray]:
        """Return the model's own columns of `predictions.csv`, given `replay_table`'s result."""
        return {}

    def draw_participants(
        self, count: int, rng: np.random.Generator
    ) -> tuple[Cohort, pd.DataFrame]:
        """Return `count` learners like the fitted ones, and their values with a column for each."""
        ids, estimates = np.resize(self.participants, count).tolist(), self.estimates()
        values = estimates.pivot(index="participant", columns="parameter", values="estimate")
        values = values.reindex(ids, columns=estimates["parameter"].unique())
        return self.cohort(ids), values.reset_index(drop=True)

    def validate_table(self, table: TrialTable) -> None:
        """Reject a table whose options or reward scale differ from those of the fit."""
        if self.options and self.options != table.options:
            raise InputError(
                f"The model was fitted to the options {', '.join(self.options)}, but the table has "
                f"{', '.join(table.options)}. Label them alike, or pass "
                f"`options={','.join(self.options)!r}`."
            )
        validate_reward_scale(self.rewards, table)


class Estimator(Protocol):
    """A model specification that can be fitted to a table."""

    @property
    def description(self) -> str:
        """One line for reports."""

    @property
    def learner(self) -> Learner | Callable[..., Learner] | None:
        """The learner or class, if any, that loading a file of the fit requires."""

    @property
    def continuous(self) -> bool:
        """Whether the response is a number instead of an option."""

    @property
    def fitted_model(self) -> FittedModel | None:
        """The earlier fit that the estimator starts from, if any."""

    def list_stimulus_columns(self, table: TrialTable) -> list[str]:
        """Return the stimuli that the model reads from `table` itself, without a declared role."""

    def check(self, table: TrialTable) -> None:
        """Raise `InputError`, without fitting, if the model cannot be fitted to `table`."""

    def fit(
        self,
        training: TrialTable,
        *,
        seed: int = 0,
        by_block: bool = True,
        progress: Progress = SILENT,
    ) -> FittedModel:
        """Fit every participant. Validation holds out whole blocks if `by_block`."""
