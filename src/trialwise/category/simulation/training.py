"""Training many simulated learners on a design."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from trialwise._utils.display import ReprMixin
from trialwise._utils.errors import InputError
from trialwise._utils.jax_runtime import run_on_cpu
from trialwise._utils.validation import validate_as, validate_seed
from trialwise.category.default_fields import Settings
from trialwise.category.fitting.curves import summarize_curves
from trialwise.category.registry import MODELS, build_learner, get_settings, resolve_model_name
from trialwise.category.settings import LearnerCount
from trialwise.category.simulation.runner import check_stability
from trialwise.category.simulation.schedule import TrialSchedule, collect_stimuli, configure_design
from trialwise.io.result import Result, drop_empty_tables
from trialwise.tasks.categories import Design, DesignSource
from trialwise.tasks.categories import design as resolve_design


@dataclass(frozen=True, eq=False, repr=False)
class Training(ReprMixin, Result):
    """The responses of simulated learners on a design.

    Attributes:
        model: The model's name.
        settings: Every parameter and option of the model.
        course: The learners' trials.
        trace: `probabilities`, and `attention` if the model has any, for each trial of `course`.
    """

    model: str
    settings: Settings
    course: TrialSchedule
    trace: Mapping[str, np.ndarray]

    def __repr__(self) -> str:
        means = ", ".join(f"{name} {error:.3f}" for name, error in self.mean_errors.items())
        return (
            f"{MODELS[self.model].title}, {self.course.learners:,} learners in each condition of "
            f"{self.design.name}. Mean error: {means}."
        )

    def _get_repr_parts(self) -> list[str | pd.DataFrame]:
        return [repr(self), self.transfer]

    @property
    def design(self) -> Design:
        """The experiment."""
        return self.course.design

    @property
    def run_options(self) -> dict[str, object]:
        """The arguments of `train` other than the model's settings."""
        design, course = self.design, self.course
        options = {"design": design.name, "blocks": design.blocks, "shuffle": design.shuffle}
        return options | {"learners": course.learners, "seed": course.seed}

    @cached_property
    def curves(self) -> pd.DataFrame:
        """`condition`, `block`, mean `error`, and its `standard_error` over learners."""
        errors = self.course.compute_errors(self.trace["probabilities"])
        count = self.course.learners
        sd = errors.std(axis=1, ddof=1) if count > 1 else np.full_like(errors[:, 0], np.nan)
        return self._build_index(block=range(1, self.design.blocks + 1)).assign(
            error=errors.mean(axis=1).ravel(), standard_error=sd.ravel() / np.sqrt(count)
        )

    @property
    def mean_errors(self) -> pd.Series:
        """Each condition's mean error over all blocks."""
        return self.curves.groupby("condition", sort=False)["error"].mean()

    @cached_property
    def attention(self) -> pd.DataFrame | None:
        """`condition`, `block`, `feature` and the mean `attention` to it, if the model has any.

        This is DIVA's focusing weight, ALCOVE's or EXIT's attention, SUSTAIN's tuning, the GCM's
        weight, or the proportion of COVIS's learners whose rule uses the feature. EXIT's is the
        mean over the trials that show the cue, so that it does not reflect the cue's frequency.
        """
        if "attention" not in self.trace:
            return None
        means = []
        for training, _ in self.course.split_phases(self.trace["attention"]):
            is_counted = (training > 0) | (self.model != "exit")
            means.append(training.sum(axis=(0, 2)) / np.maximum(is_counted.sum(axis=(0, 2)), 1))
        blocks = range(1, self.design.blocks + 1)
        frame = self._build_index(block=blocks, feature=self.design.features)
        return frame.assign(attention=np.ravel(means))

    @cached_property
    def transfer(self) -> pd.DataFrame:
        """Each stimulus after training: its `category`, and `p_NAME` for each response."""
        phases = self.course.split_phases(self.trace["probabilities"])
        means = np.vstack([transfer.mean(axis=0) for _, transfer in phases])
        return self._tabulate_stimuli().assign(**self._name_probabilities(means))

    def trials(self) -> pd.DataFrame:
        """Return one row for each trial of each learner. `block` is empty after training."""
        course, design = self.course, self.design
        learner = np.cumsum(course.reset)
        position = np.arange(len(learner)) - np.flatnonzero(course.reset)[learner - 1]
        block = pd.array(course.block_index + 1, dtype="Int64")
        block[~course.trials.learns] = pd.NA
        frame = pd.DataFrame({"learner": learner, "block": block, "trial": position + 1})
        stimuli = self._tabulate_stimuli().iloc[course.stimulus_index].reset_index(drop=True)
        attention = zip(design.features, self.trace.get("attention", np.empty(0)).T, strict=False)
        return frame.join(stimuli).assign(
            **self._name_probabilities(self.trace["probabilities"]),
            **{f"attention_{name}": values for name, values in attention},
        )

    def summary(self) -> dict[str, object]:
        """Return the content of `summary.json`."""
        scores = summarize_curves(self.curves)
        return {"model": self.model, **scores, **self.run_options, "settings": self.settings}

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that are written as CSV files."""
        return drop_empty_tables(
            curves=self.curves, attention=self.attention, transfer=self.transfer
        )

    def _tabulate_stimuli(self) -> pd.DataFrame:
        names = [None, *self.design.categories]
        rows = [
            (condition.name, stimulus, names[category])
            for condition in self.design.conditions
            for stimulus, category in zip(condition.stimuli, condition.category, strict=True)
        ]
        return pd.DataFrame(rows, columns=["condition", "stimulus", "category"])

    def _name_probabilities(self, probabilities: np.ndarray) -> dict[str, np.ndarray]:
        return {f"p_{name}": probabilities[:, k] for k, name in enumerate(self.design.categories)}

    def _build_index(self, **axes: Iterable[object]) -> pd.DataFrame:
        """Return the Cartesian product of the conditions and `axes`, with a column for each."""
        axes = {"condition": [condition.name for condition in self.design.conditions], **axes}
        return pd.MultiIndex.from_product([*axes.values()], names=[*axes]).to_frame(index=False)


@run_on_cpu
def train(
    model: str,
    design: DesignSource,
    *,
    learners: int = 100,
    blocks: int | None = None,
    shuffle: str | None = None,
    features: str | Sequence[str] | None = None,
    label: str | None = None,
    seed: int = 0,
    **settings: object,
) -> Training:
    """Train simulated learners, each with its own trial order and its own initial weights.

    Args:
        model: `diva`, `alcove`, `sustain`, `gcm`, `cue-rw`, `exit` or `covis`.
        design: A design's name, or a table of stimuli (a path or a data frame; see `read_design`).
        learners: The number of learners in each condition.
        blocks: The number of training blocks (default: as in the experiment; 16 for a table).
        shuffle: The unit within which trials are shuffled; see `Design`.
        features: The table's feature columns.
        label: The table's column of true categories.
        seed: Random seed for trial orders and initial weights.
        **settings: The model's parameters and options; see its class.

    Returns:
        The learning curves, attention and transfer probabilities.
    """
    name = resolve_model_name(model)
    design = resolve_design(design, features=features, label=label)
    design = configure_design(design, blocks, shuffle)
    learner = build_learner(name, collect_stimuli(design), settings)
    if (field := learner.ensemble_field) and getattr(learner, field) != 1:
        raise InputError(f"Each learner here is a single run. Set `learners` instead of {field}.")
    learners = validate_as(LearnerCount, learners, "learners")
    schedule = TrialSchedule.build(design, learner, learners, validate_seed(seed))
    result = schedule.run(learner, ["attention"] if learner.has_attention else [])

    def format_location(row: int) -> str:
        number = np.searchsorted(result.first_rows, row, "right")
        return f"trial {row - result.first_rows[number - 1] + 1} of learner {number}"

    check_stability(learner, schedule.trials, result, format_location, "learning_rate")
    return Training(name, get_settings(learner), schedule, result.trace)
