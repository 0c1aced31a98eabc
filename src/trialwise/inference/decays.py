"""The posterior of a decay that only some participants have, such as forgetting.

Its log likelihood is far from quadratic: the data determine a decay near 0 precisely and a large
one only roughly. A normal population is then biased towards 0, especially with few trials. Here
each participant's likelihood is profiled along the decay instead.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy  # its submodules are slow to import, and load on first use
from scipy.special import softmax

from trialwise.inference.laplace import (
    Hyperprior,
    LaplacePosterior,
    Likelihood,
    compute_deviation_penalty,
    fit_hierarchy,
)
from trialwise.inference.restrictions import MaskedLikelihood
from trialwise.inference.term_likelihood import (
    DECAY_UNIT,
    GRID_COORDINATES,
    GRID_DECAYS,
    LOG_PREVALENCE_PRIOR,
    PREVALENCES,
    UNIVERSAL_THRESHOLD,
)

_NODES = np.arange(-8, 3) * 0.7
"""The grid coordinates at which the likelihood is evaluated; the rest is interpolated."""
_IS_ZERO = GRID_COORDINATES == 0


class DecayPosterior(NamedTuple):
    """The posterior of one decay.

    Attributes:
        inclusion: `[P]`, the probability that a participant has it.
        slab: `[P, grid]`, the probability of each of `GRID_DECAYS` if they do.
        standard_error: Of its mean over all participants.
    """

    inclusion: np.ndarray
    slab: np.ndarray
    standard_error: float = np.nan

    @property
    def probabilities(self) -> np.ndarray:
        """`[P, grid]`, the unconditional probability of each of `GRID_DECAYS`."""
        return self.inclusion[:, None] * self.slab + (1 - self.inclusion[:, None]) * _IS_ZERO

    def compute_quantile(self, level: np.ndarray | float) -> np.ndarray:
        """Return each participant's quantile at one level, or at `[P]` levels."""
        return GRID_DECAYS[(level > self.probabilities.cumsum(axis=1)[:, :-1].T).sum(axis=0)]


type DecayPosteriors = Mapping[int, DecayPosterior]


def is_within_grid(values: np.ndarray) -> bool:
    """Return whether fitted decays lie on the grid. Product terms can offset a positive one."""
    low, high = np.quantile(values, [0.02, 0.98])
    return bool(low > -0.9 and high < GRID_DECAYS[-1])


def profile_decay(
    likelihood: Likelihood, prior: Hyperprior, fit: LaplacePosterior, index: int
) -> np.ndarray:
    """Return the `[P, grid]` log likelihood ratios of parameter `index` against a value of 0.

    It is fixed at each node, and the other parameters are integrated out by Laplace's method.
    """
    precision, is_free = np.linalg.inv(fit.covariance), np.ones(fit.values.shape, bool)
    is_free[:, index] = False
    fit = replace(fit, values=np.where(is_free, fit.values, fit.design @ fit.weights))
    log_evidence = []
    for node in _NODES:
        masked = MaskedLikelihood(likelihood, is_free, DECAY_UNIT * np.sinh(node))
        steps = 6 if node == _NODES[0] else 2
        fit = fit_hierarchy(
            masked, prior, fit, learn_weights=False, learn_covariance=False, steps=steps
        )
        penalty = compute_deviation_penalty(fit.deviations, precision)
        log_volume = np.linalg.slogdet(fit.personal_covariance)[1] / 2
        log_evidence.append(np.fmax(log_volume - penalty - masked.compute_loss(fit.values), -1e9))
    relative = np.maximum(np.array(log_evidence) - np.max(log_evidence, axis=0), -1e4)
    spline = scipy.interpolate.Akima1DInterpolator(_NODES, relative, method="makima")
    curve = spline(GRID_COORDINATES, extrapolate=True).T
    return curve - curve[:, _IS_ZERO]


def infer_decay(log_ratio: np.ndarray) -> DecayPosterior:
    """Sum over a grid of prevalences and slabs. A slab is normal in the grid's coordinate."""
    grid = GRID_COORDINATES
    centres, widths = np.meshgrid(grid[grid <= -0.5][::2], np.geomspace(0.2, 1, 6))
    slabs = softmax(-(((grid - centres.reshape(-1, 1)) / widths.reshape(-1, 1)) ** 2) / 2, axis=1)
    ratio = np.exp(np.maximum(log_ratio - log_ratio.max(axis=1, keepdims=True), -200))
    present, absent = ratio @ slabs.T, ratio[:, _IS_ZERO]
    evidence = [np.log(share * present + (1 - share) * absent).sum(axis=0) for share in PREVALENCES]
    weights = softmax(np.array(evidence) + LOG_PREVALENCE_PRIOR[:, None])
    slab_weights = sum(
        weight * share / (share * present + (1 - share) * absent)
        for share, weight in zip(PREVALENCES, weights, strict=True)
    )
    mass = ratio * (slab_weights @ slabs)
    means = np.outer(PREVALENCES, slabs @ GRID_DECAYS)
    variance = (weights * (means - (weights * means).sum()) ** 2).sum()
    inclusion = mass.sum(axis=1)
    return DecayPosterior(inclusion.clip(0, 1), mass / inclusion[:, None], float(np.sqrt(variance)))


def infer_decays(
    indices: Sequence[int], likelihood: Likelihood, prior: Hyperprior, fit: LaplacePosterior
) -> DecayPosteriors:
    """Return the posterior of each decay, with the other parameters under a normal population."""
    return {index: infer_decay(profile_decay(likelihood, prior, fit, index)) for index in indices}


def classify_decays(
    is_decay: np.ndarray, likelihood: Likelihood, prior: Hyperprior, fit: LaplacePosterior
) -> tuple[DecayPosteriors, tuple[int, ...]]:
    """Of the decays that may be near 0, return those that some lack and those that all have."""
    near_zero = (fit.values + 3 * fit.compute_standard_errors() > -0.05).mean(axis=0) > 0.1
    indices = np.flatnonzero(is_decay & near_zero).tolist()
    indices = [index for index in indices if is_within_grid(fit.values[:, index])]
    decays = infer_decays(indices, likelihood, prior, fit)
    universal = tuple(j for j in decays if decays[j].inclusion.mean() > UNIVERSAL_THRESHOLD)
    return {j: decay for j, decay in decays.items() if j not in universal}, universal


def insert_decay(
    fit: LaplacePosterior, index: int, decay: DecayPosterior, values: np.ndarray
) -> LaplacePosterior:
    """Return `fit` with a decay's values, and its mean and variance among those who have it."""
    slab = decay.inclusion @ decay.slab / decay.inclusion.sum()
    mean, prevalence = slab @ GRID_DECAYS, max(np.mean(values != 0), 1 / len(values))
    # Thresholding the inclusion probabilities shifts the overall mean, which counts as error.
    rounding_error = values.mean() - mean * decay.inclusion.mean()
    fit = deepcopy(fit)
    fit.values[:, index], fit.weights[0, index] = values, mean
    fit.covariance[index, index] = slab @ (GRID_DECAYS - mean) ** 2 + 1e-12
    standard_error = np.hypot(decay.standard_error, rounding_error) / prevalence
    fit.weight_covariance[index, index] = standard_error**2
    return fit
