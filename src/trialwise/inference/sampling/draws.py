"""The draws of a sampled posterior, and their diagnostics."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from trialwise.inference.criteria import PointwiseCriteria, compute_pointwise_criteria
from trialwise.inference.intervals import (
    CREDIBLE_LEVEL,
    Interval,
    SampledInterval,
    compute_quantile_interval,
)
from trialwise.inference.sampling.likelihood import (
    DRAW_BATCH_SIZE,
    DrawLikelihood,
    Recorder,
    record_log_likelihood,
)
from trialwise.inference.sampling.spikes import compute_slab_interval

MAX_RHAT = 1.01
MIN_INTERVAL_ESS = 200
"""At this effective sample size, a 90% limit's Monte Carlo error is 0.15 posterior SDs."""
MIN_REPORTED_ESS = 50
"""Below this effective sample size, a report says that its intervals are rough."""
_SCREENED_COUNT = 20
_CRITERIA_DRAW_COUNT = 600


class Diagnostics(NamedTuple):
    """The rank-normalized split R-hat and the bulk effective sample size of each quantity."""

    rhat: np.ndarray
    ess: np.ndarray

    def is_adequate(self, min_ess: float) -> bool:
        """Return whether every R-hat is under `MAX_RHAT` and no sample size under `min_ess`."""
        return bool((self.rhat < MAX_RHAT).all() and (self.ess >= min_ess).all())


def compute_diagnostics(draws: np.ndarray) -> Diagnostics:
    """Diagnose `[chains, draws, quantities]` draws. A constant quantity counts as converged."""
    from arviz_stats.base import array_stats  # slow to import

    rhat, ess = np.ones(draws.shape[2]), np.full(draws.shape[2], float(draws[..., 0].size))
    if (varies := np.ptp(draws, axis=(0, 1)) > 0).any():
        varying = np.moveaxis(draws[..., varies], 2, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            rhat[varies], ess[varies] = array_stats.rhat(varying), array_stats.ess(varying)
    return Diagnostics(np.nan_to_num(rhat, nan=1.0, posinf=np.inf), ess)


def estimate_relative_variance(draws: np.ndarray) -> np.ndarray:
    """Return 1 / ESS for `[chains, draws, ...]`, from the scatter of the half-chains' means.

    For one quantity this is rough, but it costs a thousandth of `compute_diagnostics`.
    """
    length = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :length], draws[:, -length:]])
    between = halves.mean(axis=1, dtype=float).var(axis=0, ddof=1)
    return between / len(halves) / (halves.var(axis=1).mean(axis=0) + between + 1e-30)


@dataclass(eq=False)
class SampledPosterior:
    """A `Posterior` as draws on the unconstrained scale. Arrays start with `[chains, draws]`.

    Attributes:
        participants: `[..., P, D]`, the `J` parameters and then the slopes, with the value that
            the likelihood sees where a term is absent.
        coefficients: `[..., K]`, see `Regression`.
        covariance: `[..., G, D, D]`, over the participants of each variance group.
        log_odds: `[..., O, Q]`, the coefficients of each optional term's prevalence.
        has_term: `[..., P, O]`, the indicators of the optional terms.
        parameter_count: `J`.
        iteration_count: The number of iterations of each chain after the warm-up.
        converged: Whether the stopping criterion was met.
    """

    participants: np.ndarray
    coefficients: np.ndarray
    covariance: np.ndarray
    log_odds: np.ndarray
    has_term: np.ndarray
    parameter_count: int
    iteration_count: int
    converged: bool = False

    @property
    def parameter_draws(self) -> np.ndarray:
        """`[draws, P, J]`, the parameters with all chains pooled."""
        return np.concatenate(self.participants[..., : self.parameter_count])

    @property
    def values(self) -> np.ndarray:
        """`[P, J]` posterior means."""
        return self.parameter_draws.mean(axis=0, dtype=float)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Of the population's quantities and then of `participants`, flattened."""
        return compute_diagnostics(self._flatten_quantities())

    def draw_values(self, rng: np.random.Generator, draw_count: int) -> np.ndarray:
        """Return `[draw_count, P, J]` posterior draws."""
        return rng.choice(self.parameter_draws, draw_count)

    def compute_interval(self, level: float = CREDIBLE_LEVEL) -> Interval:
        """Return `[P, J]` equal-tailed credible intervals."""
        return compute_quantile_interval(self.parameter_draws, level)

    def summarize_interval(self) -> SampledInterval:
        """Return `[P, J]` credible intervals, each with its parameter's `estimate_mean_ess`.

        They allow for Monte Carlo error, as a normal sample's prediction interval does.
        """
        ess, draws = self.estimate_mean_ess(), self.parameter_draws
        scores = stdtrit(ess, (1 + CREDIBLE_LEVEL) / 2) * np.sqrt(1 + 1 / ess)
        bounds = [
            compute_slab_interval(draws[..., index], 2 * ndtr(score) - 1)
            for index, score in enumerate(scores)
        ]
        low, high = np.array(bounds).transpose(1, 2, 0)
        return SampledInterval(low, high, np.broadcast_to(ess, low.shape))

    def estimate_mean_ess(self) -> np.ndarray:
        """Return each parameter's harmonic mean ESS over participants, at most the draw count."""
        draws = self.participants[..., : self.parameter_count]
        relative_variance = estimate_relative_variance(draws).mean(axis=0)
        return 1 / np.maximum(relative_variance, 1 / draws[..., 0, 0].size)

    def has_precise_intervals(self) -> bool:
        """Return whether `estimate_mean_ess` is adequate for every parameter."""
        return bool(self.estimate_mean_ess().min() >= MIN_INTERVAL_ESS)

    def has_converged(self, min_ess: float = 400) -> bool:
        """Return whether every quantity has this ESS, and an R-hat under `MAX_RHAT`."""
        quantities = self._flatten_quantities()
        slowness = estimate_relative_variance(quantities)
        slowness[: -self.participants[0, 0].size] *= 2
        # Diagnosing all quantities is slow, so those that are likeliest to fail come first.
        slowest = compute_diagnostics(quantities[..., np.argsort(slowness)[-_SCREENED_COUNT:]])
        return slowest.is_adequate(min_ess) and self.diagnostics.is_adequate(min_ess)

    def has_atypical_start(self) -> bool:
        """Return whether the later half alone is more precise, as after a mode was found late."""
        quantities = self._flatten_quantities()
        later = quantities[:, quantities.shape[1] // 2 :]
        return bool(
            estimate_relative_variance(later).max() < estimate_relative_variance(quantities).max()
        )

    def thin(self, max_count: int) -> np.ndarray:
        """Return `[draws, P, D]` evenly spaced draws, a multiple of `DRAW_BATCH_SIZE` in number."""
        draws = self.participants.reshape(-1, *self.participants.shape[2:])
        count = min(max_count, len(draws)) // DRAW_BATCH_SIZE * DRAW_BATCH_SIZE
        return draws[np.linspace(0, len(draws) - 1, count).astype(int)]

    def compute_criteria(
        self, likelihood: DrawLikelihood, rows: np.ndarray, record: Recorder = record_log_likelihood
    ) -> PointwiseCriteria:
        """Return PSIS-LOO and WAIC for the marked rows, which must have been fitted."""
        columns = np.zeros((len(PointwiseCriteria._fields), len(rows)))
        draws = self.thin(_CRITERIA_DRAW_COUNT)
        for indices, log_likelihood in likelihood.iterate_records(draws, record):
            selected = rows[indices]
            columns[:, indices[selected]] = compute_pointwise_criteria(log_likelihood[selected])
        return PointwiseCriteria(*columns[:, rows])

    def summarize_diagnostics(self) -> dict[str, float]:
        """Return the worst diagnostics and the size of the sample."""
        return {
            "max_rhat": float(self.diagnostics.rhat.max()),
            "min_ess": float(self.diagnostics.ess.min()),
            "converged": self.converged,
            "chains": len(self.participants),
            "iterations": self.iteration_count,
        }

    def _flatten_quantities(self) -> np.ndarray:
        """Return `[chains, draws, quantities]`, with the population's quantities first."""
        sd = np.sqrt(np.einsum("...jj->...j", self.covariance))
        rows, columns = np.nonzero(np.tril(self.covariance[0, 0, 0], -1))
        correlation = self.covariance[..., rows, columns] / (sd[..., rows] * sd[..., columns])
        arrays = self.coefficients, sd, correlation, self.log_odds, self.participants
        flat = [array.reshape(*array.shape[:2], -1) for array in arrays]
        return np.concatenate(flat, axis=2, dtype=np.float32)
