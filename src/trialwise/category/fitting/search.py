"""Least-squares search for the parameters under which simulated learners match aggregate data."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Protocol

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from scipy.stats import qmc

from trialwise._utils.errors import InputError
from trialwise._utils.progress import Progress
from trialwise.category.default_fields import Settings
from trialwise.category.fitting.aggregate_fit import AggregateFit
from trialwise.category.registry import MODELS, build_learner, validate_model_settings
from trialwise.category.simulation.schedule import TrialSchedule, collect_stimuli
from trialwise.learners.protocol import list_fields, replace_fields
from trialwise.tasks.categories import Design

# Learners over all conditions of all designs, in the three stages of a search.
_SAMPLING_LEARNERS, _DESCENT_LEARNERS, _FINAL_LEARNERS = 64, 128, 1280
_MAX_JACOBIAN_LEARNERS = 256
_MAX_ATTENTION_WEIGHTS = 8
_SAMPLE_SIZE, _START_COUNT = 128, 3
_SEED_OFFSET = 2**52  # above every valid seed, so the search and the score share no learner
_MAX_EXPONENT = 3.0  # a parameter stays within its search factor to this power
_DIFFERENCE_STEP = 0.05  # wide enough to span the discontinuities of cluster recruitment


class Target(Protocol):
    """Aggregate data from one design. `identifies_attention` if they distinguish stimuli."""

    identifies_attention: bool

    @property
    def design(self) -> Design:
        """The experiment."""

    def compute_residuals(self, schedule: TrialSchedule, probabilities: np.ndarray) -> np.ndarray:
        """Return predicted minus observed values, given each trial's response probabilities."""


class _Objective:
    """The residuals of one variant of a model.

    A point has one exponent for each parameter, whose value is `centre * factor ** exponent`.
    `max_exponents` keeps the parameters that are declared in the unit interval at or below 1.
    """

    def __init__(
        self, model: str, targets: Sequence[Target], settings: Settings, seed: int
    ) -> None:
        self.targets, self.settings, self.seed = targets, settings, seed
        self.learners = [
            build_learner(model, collect_stimuli(target.design), settings) for target in targets
        ]
        self.factors = {
            name: factor
            for name, factor in MODELS[model].search_factors.items()
            if name not in settings and getattr(self.learners[0], name) is not None
        }
        self.centres = {name: getattr(self.learners[0], name) for name in self.factors}
        self.centres |= MODELS[model].search_centres
        # The GCM's attention is a parameter: each feature's weight relative to the first.
        self.attention_names = []
        if model == "gcm" and "attention" not in settings and targets[0].identifies_attention:
            features = {target.design.features for target in targets}
            if len(features) == 1 and len(names := features.pop()) <= _MAX_ATTENTION_WEIGHTS:
                self.attention_names = [f"attention_{name}/{names[0]}" for name in names[1:]]
        self.factors |= dict.fromkeys(self.attention_names, 4)
        self.centres |= dict.fromkeys(self.attention_names, 1.0)
        if not self.factors:
            raise InputError("Every parameter is set, so nothing is left to fit. Leave one out.")
        ranges = {
            field.name: field.metadata.get("within") for field in list_fields(self.learners[0])
        }
        limits = [
            -math.log(self.centres[name], factor) if ranges.get(name) == "unit" else math.inf
            for name, factor in self.factors.items()
        ]
        self.max_exponents = np.minimum(np.array(limits) - 1e-9, _MAX_EXPONENT)
        self.schedules: dict[tuple[int, int], TrialSchedule] = {}
        self.residuals: dict[tuple[float, ...], np.ndarray] = {}

    def get_parameters(self, point: np.ndarray) -> dict[str, float]:
        return {
            name: float(self.centres[name] * factor**exponent)
            for (name, factor), exponent in zip(self.factors.items(), point, strict=True)
        }

    def get_fields(self, point: np.ndarray) -> Settings:
        fields: dict[str, object] = dict(self.get_parameters(point))
        if self.attention_names:
            weights = np.array([1, *map(fields.pop, self.attention_names)])
            fields["attention"] = weights / weights.sum()
        return fields

    def compute_residuals(self, point: np.ndarray, learner_count: int) -> np.ndarray:
        """Every point uses the same trial orders and initial weights (common random numbers)."""
        if (key := (*point, learner_count)) not in self.residuals:
            self.residuals[key] = self._simulate_residuals(point, learner_count)
        return self.residuals[key].copy()

    def _simulate_residuals(self, point: np.ndarray, learner_count: int) -> np.ndarray:
        parts = []
        for index, (target, learner) in enumerate(zip(self.targets, self.learners, strict=True)):
            if (key := (index, learner_count)) not in self.schedules:
                count = max(learner_count // len(self.targets) // len(target.design.conditions), 8)
                self.schedules[key] = TrialSchedule.build(target.design, learner, count, self.seed)
            schedule = self.schedules[key]
            run = schedule.run(replace_fields(learner, self.get_fields(point)))
            residuals = target.compute_residuals(schedule, run.trace["probabilities"])
            is_valid = run.find_stable(schedule.trials).all() and np.isfinite(residuals).all()
            parts.append(residuals if is_valid else np.ones(len(residuals)))
        return np.concatenate(parts)

    def select_starts(self, sample_size: int) -> np.ndarray:
        """Return the best points of a Sobol sample that includes the centre."""
        widths = 1 + np.minimum(self.max_exponents, 1)
        points = widths * qmc.Sobol(len(widths), seed=self.seed).random(sample_size) - 1
        points[0] = 0
        costs = [(self.compute_residuals(point, _SAMPLING_LEARNERS) ** 2).sum() for point in points]
        return points[np.argsort(costs)[:_START_COUNT]]

    def compute_jacobian(self, point: np.ndarray, learner_count: int) -> np.ndarray:
        learner_count = min(learner_count, _MAX_JACOBIAN_LEARNERS)
        residuals = self.compute_residuals(point, learner_count)
        steps = np.where(point + _DIFFERENCE_STEP > self.max_exponents, -1, 1) * _DIFFERENCE_STEP
        differences = [
            self.compute_residuals(point + step, learner_count) - residuals
            for step in np.diag(steps)
        ]
        return np.transpose(differences) / steps

    def minimize(
        self, start: np.ndarray, learner_count: int, max_steps: int
    ) -> tuple[float, np.ndarray]:
        """Run bounded least squares from `start`; return the SSE and the point."""
        solution = least_squares(
            self.compute_residuals,
            start,
            self.compute_jacobian,
            (-_MAX_EXPONENT, self.max_exponents),
            ftol=2e-3,
            max_nfev=max_steps,
            args=[learner_count],
        )
        return 2 * solution.cost, solution.x


def search_parameters(
    model: str, targets: Sequence[Target], settings: Settings, seed: int, progress: Progress
) -> AggregateFit:
    """Minimise the squared residuals of all `targets` with one set of parameters.

    Each variant of the model is sampled, then optimised from its best points. The best result is
    optimised again with more learners. `settings` are held fixed.
    """
    settings = validate_model_settings(model, settings, collect_stimuli(targets[0].design))
    variants, candidates = _list_variants(model, targets[0].design, settings), []
    sample_size = _SAMPLE_SIZE if len(variants) < 4 else _SAMPLE_SIZE // 4
    step_count = len(variants) * (_START_COUNT + 1)
    for index, variant in enumerate(variants):
        objective = _Objective(model, targets, {**variant, **settings}, seed + _SEED_OFFSET)
        solutions: list[tuple[float, np.ndarray]] = []
        progress("Searching", index * (_START_COUNT + 1), step_count)
        for start in objective.select_starts(sample_size):
            progress("Searching", index * (_START_COUNT + 1) + len(solutions) + 1, step_count)
            solutions.append(objective.minimize(start, _DESCENT_LEARNERS, 5))
        best_point = min(solutions, key=lambda pair: pair[0])[1]
        description = ", ".join(f"{name} {value}" for name, value in variant.items())
        candidates.append(
            (*objective.minimize(best_point, _DESCENT_LEARNERS, 10), objective, description)
        )
    candidates.sort(key=lambda candidate: candidate[0])
    _, point, objective, _ = candidates[0]
    progress("Refining", 0, 1)
    point = objective.minimize(point, _FINAL_LEARNERS, 5)[1]
    progress("Refining", 1, 1)

    parameters = objective.get_parameters(point)
    is_at_bound = (
        np.minimum(objective.max_exponents - point, point + _MAX_EXPONENT) < _DIFFERENCE_STEP
    )
    return AggregateFit(
        model,
        parameters,
        {**objective.settings, **objective.get_fields(point)},
        pd.DataFrame([(form, sse) for sse, _, _, form in candidates], columns=["form", "sse"]),
        tuple(np.array([*parameters])[is_at_bound].tolist()),
    )


def _list_variants(model: str, design: Design, settings: Settings) -> list[Settings]:
    """Return the distinct variants that are compatible with the user's `settings`."""
    variants: list[Settings] = []
    last_error, entry, stimuli = None, MODELS[model], collect_stimuli(design)
    metrics = [{"metric": 1}, {"metric": 2}] if entry.has_metric and not stimuli.is_binary else [{}]
    for published, metric in product(entry.variants, metrics):
        items = {**published, **metric}.items()
        variant = {name: value for name, value in items if name not in settings}
        try:
            build_learner(model, stimuli, {**variant, **settings})
        except InputError as error:
            last_error = error
        else:
            variants += [variant] * (variant not in variants)
    if not variants and last_error:
        raise last_error
    return variants
