r"""The population of a sampled hierarchy: its prior, its Gibbs update and its parameterization.

$$ \theta_p \sim N(A_p \beta, \Sigma_{g(p)}), \qquad \beta_k \sim N(m_k, s_k^2) $$

Each variance in $\Sigma$ has a scaled F prior, by default that of a half-t on its root. Shapes use
`C` chains, `P` participants, `D` values per participant, `K` coefficients and `G` variance groups.

References:
    Adler (1981), *Physical Review D* 23, 2901-2904.
    Huang & Wand (2013), *Bayesian Analysis* 8, 439-452.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trialwise.inference.sampling.proposals import multiply_vectors

HALF_T_DEGREES = 3


class Population(NamedTuple):
    """`[C, K]` coefficients, and the `[C, G, D, D]` Cholesky factors of the covariances."""

    coefficients: np.ndarray
    cholesky: np.ndarray

    def compute_precision(self) -> np.ndarray:
        """Return the `[C, G, D, D]` inverses of the covariances."""
        inverse = np.linalg.inv(self.cholesky)
        return inverse.mT @ inverse


@dataclass(frozen=True, eq=False)
class PopulationModel:
    """The structure and prior of a population.

    Attributes:
        design: `[P, D, K]`, maps the coefficients to each participant's expected values.
        prior_mean: `[K]`, of the coefficients.
        prior_sd: `[K]`, of the coefficients.
        sd_scale: `[D]`, the scale of the half-t prior on each standard deviation.
        block: `[D]`, values with the same block label may be correlated.
        group: `[P]`, each participant's variance group.
        sd_degrees: The F prior's numerator degrees of freedom. 1 gives the half-t, whose density is
            highest at 0; with 2 the density of a standard deviation is 0 there.
    """

    design: np.ndarray
    prior_mean: np.ndarray
    prior_sd: np.ndarray
    sd_scale: np.ndarray
    block: np.ndarray
    group: np.ndarray
    sd_degrees: int = 1

    @cached_property
    def membership(self) -> np.ndarray:
        """`[G, P]` indicators of the variance groups."""
        return np.eye(self.group.max() + 1)[:, self.group]

    @cached_property
    def _loadings(self) -> np.ndarray:
        return self.design.transpose(1, 2, 0).copy()

    @cached_property
    def _same_block(self) -> np.ndarray:
        return self.block[:, None] == self.block

    @cached_property
    def _design_products(self) -> np.ndarray:
        """`[G * D * D, K * K]`, the sums of `design[p, i, k] * design[p, j, l]` in each group."""
        flat = self.design.reshape(len(self.design), -1)
        products = ((flat.T * self.membership[:, None]) @ flat).reshape(
            -1, *self.design.shape[1:] * 2
        )
        return products.transpose(0, 1, 3, 2, 4).reshape(-1, len(self.prior_mean) ** 2)

    def compute_expected(self, coefficients: np.ndarray) -> np.ndarray:
        """Map `[C, K]` coefficients to each participant's expected values, `[D, C, P]`."""
        return coefficients @ self._loadings

    def expand_groups(self, matrices: np.ndarray) -> np.ndarray:
        """Map `[C, G, D, D]` matrices to `[D, D, C, P]`, or to `[D, D, C, 1]` for one group."""
        matrices = matrices.transpose(2, 3, 0, 1)
        return matrices.take(self.group, axis=3) if matrices.shape[3] > 1 else matrices.copy()

    def sample_conditional(
        self,
        population: Population,
        values: np.ndarray,
        relaxation: float,
        rng: np.random.Generator,
    ) -> Population:
        """Draw the coefficients and then the covariances, given `[D, C, P]` values.

        The new coefficients have the correlation `-relaxation` with the old (Adler, 1981).
        """
        precision, chain_count = population.compute_precision(), values.shape[1]
        information = (precision.reshape(chain_count, -1) @ self._design_products).reshape(
            chain_count, len(self.prior_sd), -1
        ) + np.diag(self.prior_sd**-2.0)
        weighted = multiply_vectors(self.expand_groups(precision), values)
        score = (weighted @ self._loadings.mT).sum(axis=0) + self.prior_mean / self.prior_sd**2
        noise = np.matvec(np.linalg.cholesky(information), rng.standard_normal(score.shape))
        score = (1 + relaxation) * score + np.sqrt(1 - relaxation**2) * noise
        coefficients = np.linalg.solve(information, score[..., None])[..., 0]
        coefficients -= relaxation * population.coefficients

        # The prior is an inverse Wishart whose diagonal scale has a gamma prior.
        size, identity = self._same_block.sum(axis=1), np.eye(len(self.block))
        shape, rate = self._compute_auxiliary_posterior(precision)
        auxiliary = rng.gamma(shape, 1 / rate)
        deviations = (values - self.compute_expected(coefficients)).swapaxes(0, 1)[:, None]
        scatter = (deviations * self.membership[:, None]) @ deviations.mT * self._same_block
        scatter += 2 * HALF_T_DEGREES * auxiliary[..., None] * identity
        # Bartlett's decomposition with an upper factor, so that the result is lower triangular.
        degrees = HALF_T_DEGREES + size - 1 + self.membership.sum(axis=1)[:, None]
        degrees = degrees - np.triu(self._same_block, 1).sum(axis=1)
        bartlett = rng.standard_normal(scatter.shape) * np.triu(self._same_block, 1)
        bartlett += np.sqrt(rng.chisquare(degrees, auxiliary.shape))[..., None] * identity
        return Population(coefficients, np.linalg.cholesky(scatter) @ np.linalg.inv(bartlett).mT)

    def _compute_auxiliary_posterior(self, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the shape and rate of the inverse Wishart's diagonal scale, given `precision`."""
        shape = (HALF_T_DEGREES + self._same_block.sum(axis=1) - 1 + self.sd_degrees) / 2
        prior_rate = self.sd_degrees * self.sd_scale**-2.0
        return shape, HALF_T_DEGREES * np.einsum("cgjj->cgj", precision) + prior_rate

    @cached_property
    def _free_entries(self) -> tuple[np.ndarray, ...]:
        return np.nonzero(np.tril(self._same_block))

    def flatten(self, population: Population) -> np.ndarray:
        """Return the coefficients and the Cholesky entries as one vector per chain.

        Diagonal entries are square-rooted: unlike a logarithm, that leaves no long tail where a
        standard deviation may be 0.
        """
        rows, columns = self._free_entries
        entries = population.cholesky[..., rows, columns]
        entries = np.where(rows == columns, np.sqrt(np.abs(entries)), entries)
        return np.hstack([population.coefficients, entries.reshape(len(entries), -1)])

    def unflatten(self, vectors: np.ndarray) -> tuple[Population, np.ndarray]:
        """Invert `flatten`, and return the log density of each vector.

        That is its prior times the normalizers of the participants' normal densities.
        """
        (rows, columns), size = self._free_entries, self._same_block.sum(axis=1)
        coefficients, entries = np.split(vectors, [len(self.prior_mean)], axis=1)
        entries = entries.reshape(len(vectors), len(self.membership), -1)
        roots = entries[..., rows == columns]
        cholesky = np.zeros((*entries.shape[:2], len(size), len(size)))
        cholesky[..., rows, columns] = np.where(rows == columns, entries**2, entries)
        population = Population(coefficients, cholesky)
        shape, rate = self._compute_auxiliary_posterior(population.compute_precision())
        # The powers of `roots` are those of the determinant, the factorization and the square.
        powers = -2 * (HALF_T_DEGREES + 2 * size) + 2 * np.tril(self._same_block).sum(axis=0) + 1
        log_density = (powers - 2 * self.membership.sum(axis=1)[:, None]) * np.log(np.abs(roots))
        log_density -= shape * np.log(rate)
        penalty = (((coefficients - self.prior_mean) / self.prior_sd) ** 2).sum(axis=1) / 2
        log_density = np.where(roots > 0, log_density, -np.inf).sum(axis=(1, 2))
        return population, log_density - penalty
