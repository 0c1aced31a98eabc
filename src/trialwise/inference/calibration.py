"""A parametric bootstrap that calibrates the standard errors of a Laplace fit.

Participants are drawn from the fitted population, their choices are simulated given the observed
history of each trial, and the fit is repeated. Its errors then show how far the standard errors are
too small.

References:
    Laird & Louis (1987), *Journal of the American Statistical Association* 82, 739-750.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trialwise.inference.intervals import CREDIBLE_LEVEL, compute_z_score
from trialwise.inference.laplace import LaplacePosterior

MIN_REPLICATES, MAX_REPLICATES = 2, 12
REFIT_STEPS = 8

type Refit = Callable[[np.ndarray, LaplacePosterior, np.random.Generator], LaplacePosterior]
"""Simulates participants with `[P, J]` values, and fits them from the given start."""


class Calibration(NamedTuple):
    """Corrections to a Laplace fit's standard errors, by default none.

    Attributes:
        factor: For each parameter, a factor on its participants' standard errors.
        mean_variance: For each parameter, a variance that is added to that of its population mean.
    """

    factor: np.ndarray | float = 1.0
    mean_variance: np.ndarray | float = 0.0


def calibrate_errors(
    fit: LaplacePosterior, refit: Refit, total_count: int, added_sd: np.ndarray | float = 0.0
) -> Calibration:
    """Return the calibration of `fit`.

    Args:
        fit: A population without covariates.
        refit: The simulation and the fit.
        total_count: The number of participants that the replicates should hold together.
        added_sd: `[J]`, variation over participants that `fit` leaves out.
    """
    rng, (count, _), mean = np.random.default_rng(0), fit.values.shape, fit.weights[0]
    reliability = 1 - np.einsum("pjj->pj", fit.personal_covariance) / np.diag(fit.covariance)
    # From the Fisher information on a log SD, and a prior with an SD of 0.5.
    log_sd_error = (2 * (reliability**2).sum(axis=0) + 4) ** -0.5
    scores, mean_errors = [], []
    for _ in range(np.clip(total_count // count, MIN_REPLICATES, MAX_REPLICATES)):
        noise = rng.standard_normal((2, *fit.values.shape))
        deviations = noise[0] @ np.linalg.cholesky(fit.covariance).T + noise[1] * added_sd
        truth = mean + deviations * rng.lognormal(0, log_sd_error)
        estimate = refit(truth, replace(fit, values=np.tile(mean, (count, 1))), rng)
        scores.append(np.abs(estimate.values - truth) / estimate.compute_standard_errors())
        mean_errors.append(estimate.weights[0] - truth.mean(axis=0))
    factor = np.quantile(scores, CREDIBLE_LEVEL, axis=(0, 1)) / compute_z_score(CREDIBLE_LEVEL)
    return Calibration(np.maximum(factor, 1), np.square(mean_errors).mean(axis=0))


def draw_indices(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw one index for each column of `[options, rows]` probabilities."""
    return (probabilities.cumsum(axis=0)[:-1] < rng.random(probabilities.shape[1])).sum(axis=0)
