"""Effects of groups and covariates, from the sampled posterior of the hierarchy."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from trialwise._utils.progress import SILENT, Progress
from trialwise.inference.contrasts import (
    compute_degrees_of_freedom,
    compute_draw_test,
    estimate_sensitivity,
    standardize_effect,
)
from trialwise.inference.design_matrix import Contrast, Design
from trialwise.inference.formulas import Regression, build_regression, split_columns
from trialwise.inference.problem import SCALE_NAMES, HierarchicalProblem
from trialwise.inference.sampling.chains import FOR_MEANS
from trialwise.inference.sampling.draws import SampledPosterior, compute_diagnostics
from trialwise.inference.sampling.sampler import sample_hierarchy

FALSE_DISCOVERY_RATE = 0.05
SENSITIVITY = "choice sensitivity"
TARGET_ESS, TARGET_ITERATIONS = 400, 1000
"""Sampling stops when every effect has this ESS or, after this many iterations, has converged."""
MIN_ESS, MAX_RHAT = 100, 1.05
"""The diagnostics with which an effect has converged."""
MAX_WORK = 5e11
_SLAB_EFFECT_SD = 0.35
"""The prior SD of an effect on an optional term's size, relative to that size. Without a limit, a
group that lacks the term could as well have it with a size of 0."""
_KIND_WEIGHTS = {"dynamics": 3.0, "sensitivity": 1.0, "weight": 1.0, "presence": 1.0}
_COLUMNS = ["column", "contrast", "kind", "quantity", "first", "second", "effect", "low", "high"]
_COLUMNS += ["scale", "effect_size", "size_low", "size_high", "p", "p_beyond_sensitivity", "q"]
_COLUMNS += ["differs", "finding", "level", "converged", "rhat", "ess"]


class Effects(NamedTuple):
    """A row for each contrast and quantity (see `Groups`), and `[units, J]` posterior means."""

    table: pd.DataFrame
    values: np.ndarray


def estimate_effects(
    problem: HierarchicalProblem,
    design: Design,
    *,
    max_iterations: int = 5000,
    seed: int = 0,
    progress: Progress = SILENT,
) -> Effects:
    """Sample the hierarchy with `design` on every parameter's mean, and test its contrasts."""
    model = _EffectModel(problem, design)
    posterior = sample_hierarchy(
        problem,
        model.regression,
        model.is_adequate,
        max_iterations=max_iterations,
        max_work=MAX_WORK,
        schedule=FOR_MEANS,
        seed=seed,
        progress=progress,
    )
    draws = model.compute_unit_draws(posterior.thin(400))
    values = problem.constrain_array(draws)
    draws = np.where(problem.optional, values, draws)
    residuals = draws - design.matrix @ (np.linalg.pinv(design.matrix) @ draws)
    sd = np.sqrt((residuals**2).sum(axis=1) / np.subtract(*design.matrix.shape))
    rows = [
        {"column": contrast.column, "contrast": contrast.label, **row}
        for contrast in design.contrasts
        for row in model.build_rows(posterior, contrast, sd)
    ]
    table = pd.DataFrame(rows, columns=_COLUMNS)
    is_shared = table["quantity"].isin(problem.shared_names)  # these have no SD over participants
    table.loc[is_shared, ["effect_size", "size_low", "size_high"]] = np.nan
    table["q"] = compute_q_values(table)
    table["differs"] = table["q"] < FALSE_DISCOVERY_RATE
    table["converged"] = (table["ess"] >= MIN_ESS) & (table["rhat"] < MAX_RHAT)
    is_explained = table["p_beyond_sensitivity"].astype(float) >= FALSE_DISCOVERY_RATE
    table["finding"] = table["differs"] & ~is_explained & table["converged"]
    return Effects(table, values.mean(axis=0))


def build_effect_regression(problem: HierarchicalProblem, design: Design) -> Regression:
    """Return the regression of every parameter, and of every prevalence, on `design`."""
    return _EffectModel(problem, design).regression


class _EffectModel:
    """The regression of every parameter on a design, and the contrasts of its coefficients."""

    def __init__(self, problem: HierarchicalProblem, design: Design) -> None:
        self.problem, self.design = problem, design
        table, prior, matrix = problem.table, problem.prior, design.matrix
        self.units = table.participant if design.row_units is None else design.row_units
        labels = [str(column) for column in range(1, matrix.shape[1])]
        self.columns = split_columns(table, labels, matrix[self.units, 1:])
        size = np.where(np.array(problem.ranges) == "real", problem.term_sizes, 3.0)
        # Across one SD of a column is half of the way between two groups.
        effect_sd = np.where(problem.optional, _SLAB_EFFECT_SD * size / 2, prior.mean_prior_sd)
        predictors = dict.fromkeys(range(len(problem.names)), self.columns)
        regression = build_regression(problem, predictors, design.groups, effect_sd=effect_sd)
        self.tests_presence = design.clusters is None
        if self.tests_presence:
            regression = replace(regression, spikes=replace(regression.spikes, design=matrix))
        self.regression = regression

    def is_adequate(self, posterior: SampledPosterior) -> bool:
        """Return whether sampling can stop; see `TARGET_ESS`.

        It does not wait for the model's shared parameters, which participants hardly identify.
        """
        differences = [
            np.concatenate(self._compute_side(posterior, contrast.first), axis=2)
            - np.concatenate(self._compute_side(posterior, contrast.second), axis=2)
            for contrast in self.design.contrasts
        ]
        shared = np.flatnonzero(np.isin(self.problem.names, self.problem.shared_names))
        if len(shared) < len(self.problem.names):
            differences = [np.delete(draws, shared, axis=2) for draws in differences]
        rhat, ess = compute_diagnostics(np.concatenate(differences, axis=2))
        min_ess = TARGET_ESS if posterior.iteration_count < TARGET_ITERATIONS else 1.2 * MIN_ESS
        return bool(ess.min() >= min_ess and rhat.max() < MAX_RHAT)

    def compute_unit_draws(self, draws: np.ndarray) -> np.ndarray:
        """Map `[draws, P, D]` values and slopes to each unit's `[draws, units, J]` values."""
        count, rows = len(self.problem.names), np.unique(self.units, return_index=True)[1]
        draws = draws[:, self.problem.table.participant[rows]]
        owners = np.eye(count)[self.regression.parameter_indices[count:]]
        return draws[..., :count] + draws[..., count:] * self.regression.row_design[rows] @ owners

    def build_rows(
        self, posterior: SampledPosterior, contrast: Contrast, sd_draws: np.ndarray
    ) -> list[dict[str, object]]:
        """Return the rows for choice sensitivity, each parameter, and each optional term."""
        problem, degrees = self.problem, compute_degrees_of_freedom(self.design, contrast)
        sides = (self._compute_side(posterior, row) for row in (contrast.first, contrast.second))
        means, log_odds = (np.concatenate(np.stack(x, axis=2)) for x in zip(*sides, strict=True))
        rows: list[dict[str, object]] = []
        draws, p_beyond = [], dict[int, float]()
        if problem.scaling_powers.any():
            factors, test, p_beyond = estimate_sensitivity(
                problem, means[:, 0], means[:, 1], degrees
            )
            row = {"kind": "sensitivity", "quantity": SENSITIVITY, "scale": "share of the mean"}
            rows.append(row | test._asdict())
            draws.append(factors)
        typical = means.mean(axis=0)
        typical = np.where(problem.optional, typical, problem.constrain_array(typical))
        for index, name in enumerate(problem.names):
            draws.append(means[:, 0, index] - means[:, 1, index])
            test = compute_draw_test(draws[-1], degrees)
            rows.append(
                {
                    "kind": "weight" if problem.scaling_powers[index] else "dynamics",
                    "quantity": name,
                    "first": typical[0, index],
                    "second": typical[1, index],
                    "scale": "own"
                    if problem.optional[index]
                    else SCALE_NAMES[problem.ranges[index]],
                    **test._asdict(),
                    **standardize_effect(test, sd_draws[:, index], degrees),
                    "p_beyond_sensitivity": p_beyond.get(index, np.nan),
                }
            )
        shares = expit(log_odds).mean(axis=0)
        for term, index in enumerate(
            np.flatnonzero(problem.optional & self.tests_presence).tolist()
        ):
            draws.append(log_odds[:, 0, term] - log_odds[:, 1, term])
            rows.append(
                {"kind": "presence", "quantity": problem.names[index], "scale": "log odds"}
                | {"first": shares[0, term], "second": shares[1, term]}
                | compute_draw_test(draws[-1], degrees)._asdict()
            )
        by_chain = np.stack(draws, axis=1).reshape(len(posterior.coefficients), -1, len(rows))
        diagnostics = zip(rows, *compute_diagnostics(by_chain), strict=True)
        return [row | {"rhat": rhat, "ess": ess} for row, rhat, ess in diagnostics]

    def _compute_side(
        self, posterior: SampledPosterior, row: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return draws of the `J` means and the optional terms' log odds, at a row of the design.

        An optional term's mean is on its own scale, and counts 0 for those who lack it.
        """
        optional, count = self.problem.optional, len(self.problem.names)
        intercepts, slopes = np.split(posterior.coefficients, [count], axis=2)
        means = intercepts + slopes.reshape(*intercepts.shape, -1) @ (row[1:] - self.columns.centre)
        presence_row = row if self.tests_presence else self.regression.spikes.design.mean(axis=0)
        log_odds = posterior.log_odds @ presence_row
        means[..., optional] = expit(log_odds) * self.problem.constrain_array(means)[..., optional]
        return means, log_odds


def compute_q_values(effects: pd.DataFrame) -> np.ndarray:
    """Return weighted Benjamini-Hochberg adjusted p-values, from the columns `kind` and `p`.

    Each kind has a fixed total weight, so many weights do not reduce the power for a rate.

    References:
        Genovese, Roeder & Wasserman (2006), *Biometrika* 93, 509-524.
    """
    kinds = effects["kind"]
    weights = kinds.map(_KIND_WEIGHTS) / kinds.map(kinds.value_counts())
    p = effects["p"].to_numpy(float)
    weighted = p * weights.mean() / weights.to_numpy()
    order = np.argsort(weighted)
    q = weighted[order] * len(p) / np.arange(1, len(p) + 1)
    q[order] = np.minimum.accumulate(q[::-1])[::-1].copy()
    return np.clip(q, p, 1)
