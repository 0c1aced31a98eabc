r"""A spike and slab fitted to one term by empirical Bayes.

$$ \theta_p = z_p (\mu + \tau \epsilon_p), \qquad z_p \sim \text{Bernoulli}(\sigma(\gamma)) $$
"""

import numpy as np
import scipy  # its submodules are slow to import, and load on first use
from scipy import special

from trialwise.inference.term_likelihood import QuadraticLikelihood, SlabIntegral

_PRIOR_MEAN, _PRIOR_SD = np.array([0, 0, -1]), np.array([2.5, 3, 1])


class SpikeAndSlab:
    """The mode of γ, μ and log τ, the last two in units of the term's typical size."""

    def __init__(self, likelihood: QuadraticLikelihood) -> None:
        self.unit = likelihood.estimate_scale()
        results = [
            scipy.optimize.minimize(self._compute_cost, start, (likelihood,), "L-BFGS-B", jac=True)
            for start in ([0, 1.3, -1], [3, 0.5, -0.3])
        ]
        self.optimum = min(results, key=lambda result: result.fun).x

    def compute_inclusion(self, likelihood: QuadraticLikelihood) -> np.ndarray:
        """Return each participant's probability of having the term, given `likelihood`."""
        integral = self._integrate_slab(self.optimum, likelihood)
        return special.expit(self.optimum[0] + integral.log_bayes_factor)

    def _integrate_slab(self, vector: np.ndarray, likelihood: QuadraticLikelihood) -> SlabIntegral:
        variance = self.unit**2 * np.exp(2 * min(vector[2], 20))
        return likelihood.integrate_slab(self.unit * vector[1], variance)

    def _compute_cost(
        self, vector: np.ndarray, likelihood: QuadraticLikelihood
    ) -> tuple[float, np.ndarray]:
        """Return the negative log posterior and its gradient."""
        log_ratio, mean_gradient, log_sd_gradient = self._integrate_slab(vector, likelihood)
        inclusion, offset = special.expit(vector[0] + log_ratio), (vector - _PRIOR_MEAN) / _PRIOR_SD
        gradient = np.r_[
            (inclusion - special.expit(vector[0])).sum(),
            inclusion @ mean_gradient * self.unit,
            inclusion @ log_sd_gradient,
        ]
        log_likelihood = (np.logaddexp(0, vector[0] + log_ratio) - np.logaddexp(0, vector[0])).sum()
        return offset @ offset / 2 - log_likelihood, offset / _PRIOR_SD - gradient
