r"""Terms that some participants lack: what their absence means, and how common they are.

$$ z_{po} \sim \text{Bernoulli}(\sigma(x_p \gamma_o)) $$

for participant $p$ and optional term $o$. The prior on $\gamma_o$ gives each participant one
pseudo-observation with the term and one without, weighted by the leverage of $x_p$. If the design
only has groups, each group's prevalence is thus uniform.

References:
    Bedrick, Christensen & Johnson (1996), *J Am Stat Assoc* 91, 1450-1460.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import betainc, betaincinv, expit, logit, ndtr, ndtri

from trialwise.inference.sampling.proposals import StudentProposal

ABSENT_LOGIT = -30.0
"""The unconstrained value that stands for a rate or a positive parameter of 0."""
_NEWTON_STEPS = 5
_RELAXATION = 0.85
"""Minus the correlation of successive draws. Flips are antithetic too, and the two reinforce."""


def compute_slab_interval(draws: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Return bounds for `[draws, P]` values that hold at `level` among those who have the term.

    Quantiles of all draws would cover less among them, since the spike takes part of the mass. So
    the bounds are quantiles of the draws with the term. If its absence is plausible, they are
    shifted to include that, at the same mass. Without a spike they are equal-tailed.
    """
    tail, is_absent = (1 - level) / 2, (draws == 0) | (draws == ABSENT_LOGIT)
    spike = np.where((draws == ABSENT_LOGIT).any(axis=0), ABSENT_LOGIT, 0.0)
    slab = np.sort(np.where(is_absent, np.inf, draws), axis=0)
    counts = np.maximum((~is_absent).sum(axis=0), 1)
    below, may_lack = (slab < spike).sum(axis=0) / counts, is_absent.mean(axis=0) > tail
    start = np.where(may_lack, np.clip(tail, below - level, below), tail)
    positions = np.stack([start, start + level]) * (counts - 1)
    slab = np.where(np.isinf(slab), spike, slab)
    first, second = (
        np.take_along_axis(slab, rounding(positions).astype(int).clip(0, counts - 1), axis=0)
        for rounding in (np.floor, np.ceil)
    )
    low, high = first + positions % 1 * (second - first)
    return (
        np.where(may_lack, np.minimum(low, spike), low),
        np.where(may_lack, np.maximum(high, spike), high),
    )


@dataclass(frozen=True, eq=False)
class Spikes:
    """The optional terms among `D` values. An absent value is kept as a draw from its prior.

    Attributes:
        masks: `[O, D]`, marks the values that belong to each term.
        constants: `[D]`, the value that the likelihood sees in an absent one's place; NaN if it
            sees the value at `sources`.
        sources: `[D]` indices.
        design: `[P, Q]`, the predictors of the log odds of having a term.
    """

    masks: np.ndarray
    constants: np.ndarray
    sources: np.ndarray
    design: np.ndarray

    def expand_indicators(self, has_term: np.ndarray) -> np.ndarray:
        """Map `[O, ...]` indicators of terms to `[D, ...]` indicators of values."""
        return np.concatenate([has_term, np.ones((1, *has_term.shape[1:]), bool)])[self._owners]

    def fill_absent(self, values: np.ndarray, has_term: np.ndarray) -> np.ndarray:
        """Return `[D, ...]` values as the likelihood sees them."""
        filled = values.copy()
        for index in np.flatnonzero(self.masks.any(axis=0)):
            constant = self.constants[index]
            absent = values[self.sources[index]] if np.isnan(constant) else constant
            filled[index] = np.where(has_term[self._owners[index]], values[index], absent)
        return filled

    def compute_pivots(self, values: np.ndarray) -> np.ndarray:
        """Return the values at which a quadratic about `[P, D]` values best mimics absence.

        A logit has no finite value at which its rate is 0, but most of its effect is gone 2 below.
        """
        pivots = np.where(np.isnan(self.constants), values[:, self.sources], self.constants)
        return np.where(self.constants == ABSENT_LOGIT, values - 2, pivots)

    def sample_log_odds(
        self, current: np.ndarray, has_term: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Update the `[O, C, Q]` coefficients, given `[O, C, P]` indicators."""
        rows, membership, leverage = self._cells
        successes, totals = has_term @ membership + leverage, membership.sum(axis=0) + 2 * leverage
        if len(rows) == rows.shape[1]:  # one coefficient per distinct row: each share is a beta
            shapes = successes, totals - successes
            score = ndtri(betainc(*shapes, expit(current @ rows.T))).clip(-8, 8)
            score = rng.normal(-_RELAXATION * score, np.sqrt(1 - _RELAXATION**2))
            return logit(betaincinv(*shapes, ndtr(score))).clip(-30, 30) @ np.linalg.inv(rows).T

        mode = np.zeros(current.shape)
        for _ in range(_NEWTON_STEPS):
            share = expit(mode @ rows.T)
            information = rows.T * (totals * share * (1 - share))[..., None, :] @ rows
            gradient = (successes - totals * share) @ rows
            mode += np.linalg.solve(information, gradient[..., None])[..., 0]

        def compute_log_density(coefficients: np.ndarray) -> np.ndarray:
            log_odds = coefficients @ rows.T
            return (successes * log_odds - totals * np.logaddexp(0, log_odds)).sum(axis=2)

        # A Metropolis step around the mode, which is a function of the indicators alone.
        whitening = np.linalg.cholesky(information).mT
        proposer = StudentProposal(1, 0, np.arccos(-_RELAXATION))
        whitened, log_ratio = proposer.propose(np.matvec(whitening, current - mode).T, rng, 4.0)
        proposal = mode + np.linalg.solve(whitening, whitened.T[..., None])[..., 0]
        log_ratio = log_ratio.T + compute_log_density(proposal) - compute_log_density(current)
        accepted = -rng.standard_exponential(log_ratio.shape) < log_ratio
        return np.where(accepted[..., None], proposal, current)

    @cached_property
    def _owners(self) -> np.ndarray:
        """`[D]`, the term of each value; `O` if it is not optional."""
        return np.vstack([self.masks, np.ones(len(self.sources), bool)]).argmax(axis=0)

    @cached_property
    def _cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The design's distinct rows, `[P, rows]` indicators of them, and their total leverages."""
        rows, index = np.unique(self.design, axis=0, return_inverse=True)
        membership = 1.0 * (index[:, None] == np.arange(len(rows)))
        return rows, membership, (np.linalg.qr(self.design)[0] ** 2).sum(axis=1) @ membership
