"""Which parameters are personal, and how strongly individual values are shrunk."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trialwise.discovery.mechanisms.fitting import PopulationFit, optimize_fit
from trialwise.discovery.mechanisms.likelihood import ClosedFormLikelihood
from trialwise.discovery.mechanisms.pool import Pool
from trialwise.discovery.mechanisms.shards import Shard
from trialwise.inference.laplace import fit_hierarchy, initialize_posterior
from trialwise.inference.restrictions import MaskedLikelihood

MIN_PERSONAL_EVIDENCE = 1.0
"""The gain in log evidence that makes a parameter other than a weight personal."""
TEMPERINGS = (0.1, 0.2, 0.35, 0.6, 1.0)
"""The factors on the log likelihood among which validation trials choose."""
TIE_NATS = 2.0
"""A factor nearer to 1 is preferred unless it validates worse by more than this."""


class Tempering(NamedTuple):
    """The chosen factor, and the validation trials' summed log likelihood under it."""

    factor: float
    log_likelihood: float


def tie_parameters(pool: Pool) -> PopulationFit:
    """Return the pool's fit with one value for all where individual ones have no support."""
    fit, selection = pool.fit, pool.selection
    variances, evidence = selection.variances, selection.posterior.log_evidence
    tied = np.zeros(len(fit.is_personal), bool)
    for index in np.flatnonzero(fit.is_personal & ~fit.form.is_weight):
        reduced = np.where(np.arange(len(variances)) == index, 0, variances)
        reduced_evidence = pool.problem.select(fit.mechanisms, reduced).posterior.log_evidence
        if evidence - reduced_evidence < MIN_PERSONAL_EVIDENCE:
            tied[index], variances, evidence = True, reduced, reduced_evidence
    return fit.tie(tied)


def select_tempering(
    fit: PopulationFit, shards: Sequence[Shard], validation_rows: np.ndarray
) -> Tempering:
    """Fit without the validation rows, and find the tempering that predicts them best.

    Participants drift, and their trials are not independent, so their own trials say less about
    their later ones than the likelihood claims.
    """
    fitting = [shard.restrict(~validation_rows) for shard in shards]
    validation = ClosedFormLikelihood(fit.form, shards).restrict(validation_rows)
    # The individual values have seen the validation rows, so the path starts at the mean.
    means = np.tile(fit.posterior.weights, (len(fit.posterior.values), 1))
    fit = replace(fit, posterior=replace(fit.posterior, values=means))
    best = Tempering(1.0, -np.inf)
    for factor in TEMPERINGS:
        fit = optimize_fit(fit, fitting, 5, tempering=factor, tolerance=0.05)
        log_likelihood = -validation.compute_loss(fit.posterior.values).sum()
        if factor != TEMPERINGS[0] and log_likelihood < best.log_likelihood - TIE_NATS:
            break
        best = Tempering(factor, float(log_likelihood))
    return best


def shrink_to_groups(
    fit: PopulationFit, likelihood: ClosedFormLikelihood, matrix: np.ndarray
) -> PopulationFit:
    """Return `fit` with personal values that are shrunk to a regression on the design `matrix`."""
    posterior, is_personal = fit.posterior, fit.is_personal
    start = initialize_posterior(fit.prior, len(matrix), matrix)
    start.weights[0] = posterior.weights[0]
    start = replace(start, values=posterior.values, covariance=posterior.covariance)
    present = np.broadcast_to(is_personal, posterior.values.shape)
    masked = MaskedLikelihood(likelihood, present, posterior.values)
    grouped = fit_hierarchy(masked, fit.prior, start, learn_covariance=False, steps=4)
    values = np.where(is_personal, grouped.values, posterior.values)
    return replace(fit, posterior=replace(posterior, values=values))


def temper_fit(
    fit: PopulationFit, shards: Sequence[Shard], factor: float, steps: int
) -> PopulationFit:
    """Return the fit under the tempered likelihood, with the same covariance over participants."""
    return fit if factor == 1 else optimize_fit(fit, shards, steps, tempering=factor)
