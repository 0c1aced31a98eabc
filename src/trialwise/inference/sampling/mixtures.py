"""Proposals for posteriors that are curved or have several modes.

Shapes use `C` chains, `P` participants, `K` components, `D` values per participant and `N` points.
A set of proposals is `[D, 1 + tries, C, P]`, with the current values first.
"""

from typing import NamedTuple, Self

import numpy as np

from trialwise.inference.sampling.proposals import multiply_vectors

_COMPONENT_COUNT = 6
_DEGREES = 6
_EM_ITERATIONS = 8
_BATCH_SIZE = 32
_MIN_VARIANCE_SHARE = 0.1
"""Each component's covariance gets one pseudo-observation of this share of the total covariance."""


def redraw_coordinates(
    values: np.ndarray,
    scores: np.ndarray,
    cholesky: np.ndarray,
    try_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return proposals in which about two whitened coordinates are redrawn from the population.

    A narrow mode usually shares the other coordinates with the current one. `scores` is the
    population's precision times the deviation of `values`, and `cholesky` its covariance's factor.
    """
    residuals = multiply_vectors(cholesky.swapaxes(0, 1), scores)[:, None]
    is_redrawn = rng.random(residuals.shape) < min(2 / len(values), 0.7)
    noise = rng.standard_normal((len(values), try_count, *values.shape[1:]))
    steps = multiply_vectors(cholesky, is_redrawn * (noise - residuals))
    return np.concatenate([values[:, None], values[:, None] + steps], axis=1)


class StudentMixture(NamedTuple):
    """A mixture of multivariate t distributions for each participant.

    Attributes:
        weights: `[P, K]`.
        means: `[P, K, D, 1]`.
        roots: `[P, K, D, D]`, the Cholesky factors of the scale matrices.
        whitening: Their inverses.
    """

    weights: np.ndarray
    means: np.ndarray
    roots: np.ndarray
    whitening: np.ndarray

    @classmethod
    def fit(cls, draws: np.ndarray, covariance: np.ndarray, rng: np.random.Generator) -> Self:
        """Fit `[P, D, N]` draws of about this `[P, D, D]` covariance, by EM."""
        batches = [slice(first, first + _BATCH_SIZE) for first in range(0, len(draws), _BATCH_SIZE)]
        parts = [cls._fit_batch(draws[batch], covariance[batch], rng) for batch in batches]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def _fit_batch(
        cls, draws: np.ndarray, covariance: np.ndarray, rng: np.random.Generator
    ) -> Self:
        points, count = draws[:, None], draws.shape[2]
        floor = _MIN_VARIANCE_SHARE * covariance[:, None]
        means = draws[..., rng.choice(count, _COMPONENT_COUNT)].mT[..., None]
        mixture = cls._build(np.ones(means.shape[:2]), means, floor.repeat(_COMPONENT_COUNT, 1))
        for _ in range(_EM_ITERATIONS):
            shares = mixture._compute_components(draws)
            shares = np.exp(shares - shares.max(axis=1, keepdims=True))[:, :, None]
            shares = shares / shares.sum(axis=1, keepdims=True) + 1e-6
            counts = shares.sum(axis=3, keepdims=True)
            means = points @ shares.mT / counts
            deviations = points - means
            scales = ((deviations * shares) @ deviations.mT + floor) / (counts + 1)
            # The root favours the regions that the chains have seldom visited.
            mixture = cls._build(np.sqrt(counts[..., 0, 0]), means, scales)
        return mixture

    @classmethod
    def _build(cls, weights: np.ndarray, means: np.ndarray, scales: np.ndarray) -> Self:
        roots = np.linalg.cholesky(scales)
        return cls(weights / weights.sum(axis=1, keepdims=True), means, roots, np.linalg.inv(roots))

    def propose(
        self, values: np.ndarray, try_count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return independent proposals for `[D, C, P]` values, and unnormalized log densities."""
        size, chain_count, count = values.shape
        draws = self._sample(try_count * chain_count, rng)
        points = np.concatenate([values.transpose(2, 0, 1), draws], axis=2)
        components = self._compute_components(points)
        largest = components.max(axis=1)
        log_density = largest + np.log(np.exp(components - largest[:, None]).sum(axis=1))
        shape = -1, chain_count, count
        return points.transpose(1, 2, 0).reshape(size, *shape), log_density.T.reshape(shape)

    def _sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `[P, D, count]` independent draws."""
        participant_count, _, size, _ = self.roots.shape
        noise = rng.standard_normal((participant_count, 1, size, count))
        noise *= np.sqrt(_DEGREES / rng.chisquare(_DEGREES, (participant_count, 1, 1, count)))
        uniform = rng.random((participant_count, 1, count))
        components = (uniform > self.weights.cumsum(axis=1)[:, :-1, None]).sum(axis=1)
        points = self.means + self.roots @ noise
        return np.take_along_axis(points, components[:, None, None], axis=1)[:, 0]

    def _compute_components(self, points: np.ndarray) -> np.ndarray:
        """Return each component's `[P, K, N]` weighted log density, up to a constant."""
        size = points.shape[1]
        residuals = self.whitening @ (points[:, None] - self.means)
        distances = np.einsum("pkdn,pkdn->pkn", residuals, residuals)
        factors = np.log(self.weights) - np.log(np.einsum("pkjj->pkj", self.roots)).sum(axis=2)
        return factors[..., None] - (_DEGREES + size) / 2 * np.log1p(distances / _DEGREES)
