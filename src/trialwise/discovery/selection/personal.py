"""Each participant's coefficients, for a fixed set of terms."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from trialwise.discovery.equations.library import Library
from trialwise.discovery.selection.search import TOLERANCE, CandidateModel, TermSearch
from trialwise.discovery.selection.validation import compare_scores
from trialwise.inference.decays import DecayPosteriors, classify_decays, infer_decays, insert_decay
from trialwise.inference.inclusion import InclusionPosterior, infer_inclusion
from trialwise.inference.intervals import CREDIBLE_LEVEL
from trialwise.inference.laplace import Hyperprior, LaplacePosterior, Likelihood, fit_hierarchy
from trialwise.inference.restrictions import MaskedLikelihood, restrict_prior
from trialwise.inference.term_likelihood import GRID_DECAYS, UNIVERSAL_THRESHOLD

MAX_RELATIVE_SPREAD = 0.2
INCLUSION_THRESHOLDS = (0.5, 0.1)


class PersonalFit(NamedTuple):
    """A fit in which a participant's value counts only where `present`."""

    fit: LaplacePosterior
    present: np.ndarray
    inclusion: InclusionPosterior

    @property
    def values(self) -> np.ndarray:
        """`[participants, terms]`, with 0 where a participant lacks a term."""
        return np.where(self.present, self.fit.values, 0.0)

    def prune_inactive_states(self, library: Library) -> "PersonalFit":
        """Remove the terms of a state that stays at 0 in a participant, for lack of input.

        No prediction changes. Such a term's value would only equal the population mean.
        """
        architecture = library.dynamics.architecture
        present, (probability, lower, upper) = self.present.copy(), map(np.copy, self.inclusion[:3])
        term_states = [None if m < 0 else architecture.wiring[m].state for m, _ in library.terms]
        has_state_factor = np.array([0 in term.factors for term in library.terms], bool)
        for name, state in architecture.states.items():
            updates_state = np.array([owner == name for owner in term_states], bool)
            is_input, is_recurrent = (
                updates_state & ~has_state_factor,
                updates_state & has_state_factor,
            )
            inactive = np.outer(
                ~present[:, is_input].any(axis=1) & (state.initial == 0), is_recurrent
            )
            max_probability = probability[:, is_input].max(axis=1, initial=0)[:, None]
            present[inactive], lower[inactive], upper[inactive] = (
                False,
                lower[inactive].clip(max=0),
                upper[inactive].clip(0),
            )
            probability = np.where(inactive, np.minimum(probability, max_probability), probability)
        return PersonalFit(self.fit, present, InclusionPosterior(probability, lower, upper))


@dataclass(frozen=True, eq=False)
class PoolingConfig:
    """How coefficients are pooled over participants.

    Attributes:
        max_sd_ratio: Each term's largest SD over participants, in units of its prior spread.
        correlated: Marks the universal terms whose coefficients may be correlated.
        threshold: The inclusion probability from which a participant's equations have a term.
        decays: The indices of the decays that some participants may lack.
        universal: The indices of the decays that profiling found in all participants.
    """

    max_sd_ratio: np.ndarray
    correlated: np.ndarray
    threshold: float = 0.0
    decays: tuple[int, ...] = ()
    universal: tuple[int, ...] = ()

    def fit(
        self, likelihood: Likelihood, prior: Hyperprior, start: LaplacePosterior, **overrides: int
    ) -> LaplacePosterior:
        """Fit all participants, with SDs estimated from the evidence and not capped."""
        settings: dict[str, Any] = {
            "correlated": self.correlated,
            "steps": 8,
            "tolerance": TOLERANCE / 4,
            **overrides,
        }
        return fit_hierarchy(likelihood, prior, start, **settings)

    def fit_without(
        self,
        absent: np.ndarray,
        decays: DecayPosteriors,
        likelihood: Likelihood,
        prior: Hyperprior,
        fit: LaplacePosterior,
    ) -> LaplacePosterior:
        """Refit with `absent` terms at 0 and `decays` at their means; then apply `max_sd_ratio`.

        The cap only improves prediction, so it shrinks the values and leaves the population SDs and
        the standard errors unchanged.
        """
        fixed, fixed_values = absent.copy(), np.zeros(absent.shape)
        for index, decay in decays.items():
            means = (decay.slab if self.threshold >= 0.5 else decay.probabilities) @ GRID_DECAYS
            fixed[:, index], fixed_values[:, index] = True, means * ~absent[:, index]
        masked = MaskedLikelihood(likelihood, ~fixed, fixed_values)
        if fixed.any():
            fit = self.fit(masked, prior, _condition_on_fixed(masked, fit))
        if (np.diag(fit.covariance) > (self.max_sd_ratio * prior.spread) ** 2).any():
            spread = np.sqrt(np.diag(fit.covariance))
            factor = np.minimum(self.max_sd_ratio * prior.spread / spread, 1)
            shrunk = replace(fit, covariance=fit.covariance * np.outer(factor, factor))
            fit = replace(
                fit, values=self.fit(masked, prior, shrunk, learn_covariance=False).values
            )
        for index, decay in decays.items():
            fit = insert_decay(fit, index, decay, fixed_values[:, index])
        return fit

    def sample_inclusion(
        self,
        decays: DecayPosteriors,
        likelihood: Likelihood,
        prior: Hyperprior,
        fit: LaplacePosterior,
        seed: int,
        *,
        quick: bool = False,
    ) -> InclusionPosterior:
        """Sample the terms' inclusion, with `decays` fixed at several posterior draws."""
        rng = np.random.default_rng(seed)
        if not decays:
            rounds = [(likelihood, sweeps) for sweeps in ([35] if quick else [30, 70])]
            return infer_inclusion(rounds, prior, fit, rng, self.universal)
        round_count, shape = 4 if quick else 7, fit.values.shape
        is_free, fixed_values = np.ones(shape, bool), np.zeros((round_count, *shape))
        for index, decay in decays.items():
            # Stratified sampling from each participant's posterior.
            strata = rng.permuted(np.tile(np.arange(round_count - 1), (shape[0], 1)), axis=1).T
            levels = (strata + rng.random(strata.shape)) / (round_count - 1)
            fixed_values[:, :, index] = [
                decay.probabilities @ GRID_DECAYS,
                *map(decay.compute_quantile, levels),
            ]
            is_free[:, index] = False
        masked = [MaskedLikelihood(likelihood, is_free, values) for values in fixed_values]
        fit = self.fit(masked[0], prior, _condition_on_fixed(masked[0], fit), steps=3)
        rounds = [(round_likelihood, 22) for round_likelihood in masked]
        inclusion = infer_inclusion(rounds, prior, fit, rng, (*self.universal, *decays))
        for index, decay in decays.items():
            inclusion.probability[:, index] = decay.inclusion
            inclusion.lower[:, index] = decay.compute_quantile((1 - CREDIBLE_LEVEL) / 2)
            inclusion.upper[:, index] = decay.compute_quantile((1 + CREDIBLE_LEVEL) / 2)
        return inclusion

    def fit_participants(
        self, likelihood: Likelihood, prior: Hyperprior, start: LaplacePosterior, seed: int
    ) -> PersonalFit:
        """Fit all terms, infer each participant's subset, and refit with that subset."""
        fit = self.fit(likelihood, prior, start)
        decays = infer_decays(self.decays, likelihood, prior, fit)
        inclusion = self.sample_inclusion(decays, likelihood, prior, fit, seed)
        absent = inclusion.probability < self.threshold
        fit = self.fit_without(absent, decays, likelihood, prior, fit)
        # Limited translation (Efron & Morris, 1972): shrinkage stops at the ends of the interval.
        values = np.where(absent, fit.values, fit.values.clip(inclusion.lower, inclusion.upper))
        return PersonalFit(replace(fit, values=values), ~absent, inclusion)


def _condition_on_fixed(masked: MaskedLikelihood, fit: LaplacePosterior) -> LaplacePosterior:
    """Move each participant's free terms to their conditional mean, given the fixed ones."""
    covariance, fixed = fit.personal_covariance, ~masked.present
    block = np.where(fixed[:, :, None] & fixed[:, None], covariance, np.eye(fixed.shape[1]))
    shift = covariance @ np.linalg.solve(
        block, ((fit.values - masked.fixed_values) * fixed)[:, :, None]
    )
    conditional_mean = fit.values - shift[:, :, 0]
    values = np.where(
        (masked.compute_loss(conditional_mean) < masked.compute_loss(fit.values))[:, None],
        conditional_mean,
        fit.values,
    )
    return replace(fit, values=np.where(fixed, fit.weights[0], values))


def rescale_prior(
    prior: Hyperprior, candidate: CandidateModel
) -> tuple[Hyperprior, CandidateModel]:
    """Limit each term's prior SD over participants to a fraction of its fitted magnitude.

    The search's prior suits rates near 0.3. It would spread a rate of 0.02 over both signs. The
    candidate's `max_sd_ratio` is converted to the new unit.
    """
    magnitude = np.sqrt(np.mean(candidate.fit.values**2, axis=0))
    spread = np.clip(MAX_RELATIVE_SPREAD * magnitude, prior.spread / 10, prior.spread)
    max_sd_ratio = candidate.max_sd_ratio.copy()
    max_sd_ratio[candidate.active] *= prior.spread / spread
    return prior._replace(spread=spread), candidate._replace(max_sd_ratio=max_sd_ratio)


def select_pooling(search: TermSearch, candidate: CandidateModel, seed: int) -> PoolingConfig:
    """Enable profiled decays, correlations and absent terms, unless validation scores fall."""
    likelihood, prior = (
        search.compile_likelihood(candidate.active, search.training),
        restrict_prior(search.strict_prior, candidate.active),
    )
    prior, candidate = rescale_prior(prior, candidate)
    pooling = PoolingConfig(
        candidate.max_sd_ratio[candidate.active], np.zeros(len(candidate.active), bool)
    )
    fit, scores = pooling.fit(likelihood, prior, candidate.fit, steps=4), candidate.scores
    decays, universal = classify_decays(
        np.isin(candidate.active, search.library.decays), likelihood, prior, fit
    )

    def score_pooling(
        pooling: PoolingConfig, fit: LaplacePosterior, absent: np.ndarray, decays: DecayPosteriors
    ) -> np.ndarray:
        values = pooling.fit_without(absent, decays, likelihood, prior, fit).values
        return search.score_validation(candidate.active, values * ~absent)

    if decays:
        none_absent = np.zeros(fit.values.shape, bool)
        gain, error = compare_scores(
            *(score_pooling(pooling, fit, none_absent, option) for option in (decays, {}))
        )
        decays = decays if gain > -3 * error - 2 else {}
    pooling = replace(pooling, decays=tuple(decays), universal=universal)
    probability = pooling.sample_inclusion(
        decays, likelihood, prior, fit, seed, quick=True
    ).probability

    def score_thresholded(pooling: PoolingConfig, fit: LaplacePosterior) -> np.ndarray:
        return score_pooling(
            pooling, fit, (probability < pooling.threshold) & ~pooling.correlated, decays
        )

    is_universal = probability.mean(axis=0) > UNIVERSAL_THRESHOLD
    if is_universal.sum() > 1:
        correlated_pooling = replace(pooling, correlated=is_universal)
        correlated_fit = correlated_pooling.fit(likelihood, prior, fit)
        gain, error = compare_scores(
            correlated_scores := score_thresholded(correlated_pooling, correlated_fit), scores
        )
        if gain > -1.5 * error - 2:
            pooling, fit, scores = correlated_pooling, correlated_fit, correlated_scores
    if np.isfinite(pooling.max_sd_ratio).any():
        # The search chose the caps without correlations, which may have made them unnecessary.
        uncapped = replace(pooling, max_sd_ratio=np.full(len(candidate.active), np.inf))
        uncapped_scores = score_thresholded(uncapped, fit)
        gain, error = compare_scores(uncapped_scores, scores)
        if gain > -1.5 * error - 2:
            pooling, scores = uncapped, uncapped_scores
    for threshold in INCLUSION_THRESHOLDS:
        gain, error = compare_scores(
            score_thresholded(replace(pooling, threshold=threshold), fit), scores
        )
        if gain > -error - 2:
            return replace(pooling, threshold=threshold)
    return pooling
