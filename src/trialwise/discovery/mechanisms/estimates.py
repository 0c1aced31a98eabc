"""Estimates on the natural scale, and which participants have each mechanism."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from trialwise.discovery.mechanisms.fitting import PopulationFit
from trialwise.discovery.mechanisms.posterior import MechanismPosterior
from trialwise.inference.calibration import Calibration
from trialwise.inference.intervals import (
    CREDIBLE_LEVEL,
    compute_normal_interval,
    compute_quantile_interval,
)
from trialwise.inference.problem import constrain_parameters, unconstrain_parameters
from trialwise.inference.sampling.spikes import ABSENT_LOGIT

ABSENCE_THRESHOLD = 0.1
"""The probability of having a mechanism below which a participant's equations omit it."""
_DECILES, _SCORE_COUNT = (0.1, 0.9), 40


class ParameterEstimates(NamedTuple):
    """Estimates with one column for each of an architecture's parameters.

    Attributes:
        values: `[participants, parameters]`, on the natural scale.
        lower: With `upper`, a 90% interval for each of `values`.
        inclusion: The probability that the participant has the parameter's mechanism.
        population: The typical value, with those who lack the mechanism counted as 0.
        population_error: Its standard error, on the unconstrained scale.
        mean: The mean on the unconstrained scale, among those who have the mechanism.
        mean_lower: With `mean_upper`, its 90% interval.
        spread: Their standard deviation on that scale.
        low_decile: With `high_decile`, the range of the middle 80% of the true values. Those of
            the estimates are narrower, since they are shrunk.
        reliability: The share of the variance over participants that their own trials resolve.
        ess: The effective number of draws behind the participants' intervals; 0 if approximate.
    """

    values: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    inclusion: np.ndarray
    population: np.ndarray
    population_error: np.ndarray
    mean: np.ndarray
    mean_lower: np.ndarray
    mean_upper: np.ndarray
    spread: np.ndarray
    low_decile: np.ndarray
    high_decile: np.ndarray
    reliability: np.ndarray
    ess: np.ndarray


def summarize_fit(fit: PopulationFit, calibration: Calibration) -> ParameterEstimates:
    """Convert a fit's Laplace approximation, in which everybody has every mechanism."""
    posterior, constrain = fit.posterior, fit.form.constrain
    mean = posterior.weights[0]
    mean_error = np.sqrt(np.diag(posterior.weight_covariance) + calibration.mean_variance)
    errors = posterior.compute_standard_errors() * calibration.factor
    errors = np.where(fit.may_be_personal, errors, mean_error)
    interval = compute_normal_interval(posterior.values, errors)
    mean_interval = compute_normal_interval(mean, mean_error)
    between = posterior.values.var(axis=0)
    within = np.diag(posterior.personal_covariance.mean(axis=0))
    scores = ndtri((np.arange(_SCORE_COUNT) + 0.5) / _SCORE_COUNT)[:, None, None]
    sds = np.sqrt(np.einsum("pjj->pj", posterior.personal_covariance))
    deciles = constrain(np.quantile(posterior.values + scores * sds, _DECILES, axis=(0, 1)))
    return ParameterEstimates(
        values=constrain(np.where(fit.is_personal, posterior.values, mean)),
        lower=constrain(interval.low),
        upper=constrain(interval.high),
        inclusion=np.ones_like(posterior.values),
        population=constrain(mean),
        population_error=mean_error,
        mean=mean.copy(),
        mean_lower=mean_interval.low,
        mean_upper=mean_interval.high,
        spread=np.sqrt(np.diag(posterior.covariance)),
        low_decile=deciles[0],
        high_decile=deciles[1],
        reliability=between / (between + within),
        ess=np.zeros(len(mean)),
    )


def summarize_draws(
    fit: PopulationFit,
    calibration: Calibration,
    posterior: MechanismPosterior,
    participants: np.ndarray,
) -> ParameterEstimates:
    """Summarize the sampled parameters by their draws, and the shared ones by `fit`.

    A participant's estimate is the posterior mean, or 0 if they clearly lack the mechanism. If the
    draws are not exact, they give only the inclusion probabilities.
    """
    estimates = summarize_fit(fit, calibration)
    draws, indices, regression, _, is_exact = posterior
    spikes = regression.spikes
    inclusion = draws.has_term.mean(axis=(0, 1)) @ spikes.masks
    inclusion = np.where(spikes.masks.any(axis=0), inclusion, 1)
    if not is_exact:
        estimates.inclusion[:, indices] = inclusion
        return estimates
    ranges = [list(fit.form.parameters.values())[index].within for index in indices]
    natural = constrain_parameters(draws.parameter_draws, ranges).round(12)
    means, has_zero = natural.mean(axis=0), ~np.isnan(spikes.constants)
    coefficients = np.concatenate(draws.coefficients)
    slab_means = coefficients[:, : len(indices)]
    group_shares = regression.population.membership.mean(axis=1)
    variances = np.concatenate(np.einsum("cngjj,g->cnj", draws.covariance, group_shares))
    variances += regression.population.compute_expected(coefficients).var(axis=2).T
    # The sample's share, resampled: unlike the prior's, it is exactly 1 if everybody has the term.
    shares = np.concatenate(draws.has_term)[:, participants].mean(axis=1)
    counts = np.random.default_rng(0).binomial(len(participants), shares)
    prevalence = counts / len(participants) @ spikes.masks
    typical = constrain_parameters(slab_means, ranges) * np.where(has_zero, prevalence, 1)
    absent_values = np.where(has_zero, 0, means[:, spikes.sources])
    values = np.where(inclusion <= ABSENCE_THRESHOLD, absent_values, means)
    values = np.where(fit.is_personal[indices], values, values[participants].mean(axis=0))
    low, high = constrain_parameters(np.array(draws.summarize_interval()[:2]), ranges).round(12)
    between, within = (x[participants] for x in (means, natural.var(axis=0)))
    mean_interval = compute_quantile_interval(slab_means)
    deciles = np.quantile(natural[:, participants], _DECILES, axis=(0, 1))
    sampled = ParameterEstimates(
        values,
        low,
        high,
        inclusion,
        np.median(typical, axis=0),
        unconstrain_parameters(typical, ranges).clip(ABSENT_LOGIT).std(axis=0),
        slab_means.mean(axis=0),
        mean_interval.low,
        mean_interval.high,
        np.median(np.sqrt(variances), axis=0),
        deciles[0],
        deciles[1],
        between.var(axis=0) / (between.var(axis=0) + within.mean(axis=0) + 1e-30),
        draws.estimate_mean_ess(),
    )
    for target, source in zip(estimates, sampled, strict=True):
        target[..., indices] = source
    return estimates


def tabulate_parameters(fit: PopulationFit, estimates: ParameterEstimates) -> pd.DataFrame:
    """Return one row for each parameter, with its distribution over participants.

    `estimate`, `low` and `high` describe the typical value among those who have the mechanism.
    """
    owners = {name: m.key for m in fit.mechanisms for name in m.parameters}
    return pd.DataFrame(
        {
            "parameter": list(fit.form.parameters),
            "mechanism": [owners.get(name, "readout") for name in fit.form.parameters],
            "estimate": fit.form.constrain(estimates.mean),
            "low": fit.form.constrain(estimates.mean_lower),
            "high": fit.form.constrain(estimates.mean_upper),
            "level": CREDIBLE_LEVEL,
            "q10": estimates.low_decile,
            "q90": estimates.high_decile,
            "personal": fit.is_personal,
            "reliability": np.where(fit.is_personal, estimates.reliability, 0.0),
            "ess": estimates.ess.round(),
        }
    )
