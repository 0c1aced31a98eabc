"""Stage 3 search operations: fit a set of terms, add and remove terms, and tune shrinkage."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from trialwise.discovery.architecture.packing import PackedTable
from trialwise.discovery.equations.library import PARAMETER, Library
from trialwise.discovery.equations.likelihood import build_likelihood, compute_log_probabilities
from trialwise.discovery.selection.growth import insert_term, predict_gains
from trialwise.discovery.selection.pruning import prune_by_curvature
from trialwise.discovery.selection.validation import ValidationSet, compare_scores
from trialwise.inference.laplace import (
    Hyperprior,
    LaplacePosterior,
    Likelihood,
    QuadraticApproximation,
    fit_hierarchy,
    initialize_posterior,
    solve_quadratic,
)
from trialwise.inference.restrictions import (
    SubsetLikelihood,
    restrict_approximation,
    restrict_prior,
)

TOLERANCE = 0.02
STATE_PRODUCT_PENALTY = 3.0  # nats
MIN_TRIALS_TO_RECOMPILE = 20_000  # trials


class CandidateModel(NamedTuple):
    """One fitted set of terms.

    Attributes:
        active: Indices of its terms in the library.
        fit: The hierarchical posterior over those terms.
        max_sd_ratio: For every library term, the maximum population SD as a multiple of the
            prior's.
        scores: Validation log-likelihood per segment.
    """

    active: np.ndarray
    fit: LaplacePosterior
    max_sd_ratio: np.ndarray
    scores: np.ndarray


def build_term_prior(library: Library, sizes: np.ndarray) -> Hyperprior:
    """Return a zero-centred prior, narrower for products and for terms containing states."""
    dynamics = library.dynamics
    wiring = dynamics.architecture.wiring
    states = [
        0 if module < 0 else sum(dynamics.reads_states(wiring[module].variables[f]) for f in fs)
        for module, fs in library.terms
    ]
    products = np.array([len(term.factors) > 1 for term in library.terms])
    scale = np.where(products, 0.5, 1) * 0.3 ** np.array(states) / sizes
    constants = np.array([not term.factors for term in library.terms])
    return Hyperprior(np.zeros(len(library)), np.where(constants, 1, 3) * scale, 0.1 * scale)


def compute_minimal_coefficients(library: Library, prior: Hyperprior) -> np.ndarray:
    """Return the coefficients of the minimal model, from which forward selection starts.

    Every state decays. A state's first module also gets a constant, and its first input if that is
    an outcome. A stateless module gets its first input.
    """
    architecture = library.dynamics.architecture
    values = np.zeros(len(library))
    for index, (module, factors) in enumerate(library.terms):
        if module == PARAMETER:
            values[index] = prior.spread[index] / 2
        if module < 0:
            continue
        parsed_module = architecture.wiring[module]
        first = (
            next(other for other in architecture.wiring if other.state == parsed_module.state)
            is parsed_module
        )
        outcome = factors == (1,) and architecture.traits(parsed_module.variables[1]).after_choice
        if factors == (0,):
            values[index] = -0.3 if parsed_module.state else prior.spread[index] / 2
        elif first and (outcome or not factors):
            values[index] = prior.spread[index] / 2
    return values


def mark_baseline_terms(library: Library) -> np.ndarray:
    """Mark the terms of Rescorla-Wagner with stickiness, as far as the library has them."""
    architecture, is_baseline = library.dynamics.architecture, np.zeros(len(library), bool)
    for index, (module, factors) in enumerate(library.terms):
        if module >= 0 and len(factors) == 1:
            parsed = architecture.wiring[module]
            texts = [
                architecture.definitions.get(node.text, node).text for node in parsed.variables
            ]
            if parsed.state is None:
                is_baseline[index] = texts[factors[0]] == "lag(chosen, 1)"
            elif parsed.when.text == "chosen" and texts[1:2] == ["reward"]:
                is_baseline[index] = factors[0] < 2
    return is_baseline


class CachedLikelihood:
    """Caches the last quadratic approximation, which term scoring and fitting share."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood
        self.cached: tuple[np.ndarray, QuadraticApproximation] | None = None

    def compute_loss(self, values: np.ndarray) -> np.ndarray:
        return self.likelihood.compute_loss(values)

    def approximate(self, values: np.ndarray) -> QuadraticApproximation:
        if self.cached is None or not np.array_equal(self.cached[0], values):
            self.cached = values, self.likelihood.approximate(values)
        return self.cached[1]


@dataclass(eq=False)
class TermSearch:
    """Search operations for one library and one training/validation split."""

    library: Library
    prior: Hyperprior
    training: PackedTable
    validation: ValidationSet

    def __post_init__(self) -> None:
        self.likelihood = CachedLikelihood(build_likelihood(self.library, self.training))
        self.trial_count = int(self.training.table.scored.sum())
        # The minimum gain in log evidence for a term, in nats, grows with the trial count.
        degrees = np.array([len(term.factors) for term in self.library.terms])
        min_gain = max(2.0, 1.5e-4 * self.trial_count)
        self.complexity_penalty = min_gain + degrees / 2 + 0.01 * np.arange(len(degrees))
        # A product of a state and a nearly constant input must not replace the plain decay.
        wiring = self.library.dynamics.architecture.wiring
        for index, (module, factors) in enumerate(self.library.terms):
            if module >= 0 and wiring[module].state and 0 in factors and len(factors) > 1:
                self.complexity_penalty[index] += STATE_PRODUCT_PENALTY
        # A narrower prior penalizes large coefficients that nearly cancel.
        self.strict_prior = self.prior._replace(
            mean_prior_sd=self.prior.mean_prior_sd * np.sqrt(2 / min_gain)
        )

    def restrict_likelihood(self, active: np.ndarray) -> SubsetLikelihood:
        """Return the training likelihood as a function of the `active` terms only."""
        return SubsetLikelihood(self.likelihood, active, len(self.library))

    def compile_likelihood(self, active: np.ndarray, data: PackedTable) -> Likelihood:
        """Return the likelihood of `data` in the `active` terms, compiled for them if large."""
        library = self.library.resize_for(data.table)
        if self.trial_count < MIN_TRIALS_TO_RECOMPILE or not len(active):
            return SubsetLikelihood(build_likelihood(library, data), active, len(library))
        return build_likelihood(library.subset(active), data)

    def score_validation(self, active: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the validation scores of `[participants, active]` coefficients."""
        rows = compute_log_probabilities(
            self.library, self.restrict_likelihood(active).embed(values), self.validation.data
        )
        return self.validation.sum_segments(rows)

    def compute_objective(self, candidate: CandidateModel) -> float:
        """Return log evidence plus validation log-likelihood, minus the complexity penalty."""
        return (
            candidate.fit.log_evidence
            + candidate.scores.sum()
            - self.complexity_penalty[candidate.active].sum()
        )

    def fit_active_terms(
        self, active: np.ndarray, fit: LaplacePosterior, max_sd_ratio: np.ndarray, steps: int
    ) -> CandidateModel:
        """Fit the `active` terms, starting from `fit`, and score them on the validation set."""
        prior = restrict_prior(self.strict_prior, active)
        fit = fit_hierarchy(
            self.restrict_likelihood(active),
            prior,
            fit,
            max_sd_ratio=max_sd_ratio[active],
            steps=steps,
            tolerance=TOLERANCE,
        )
        return CandidateModel(active, fit, max_sd_ratio, self.score_validation(active, fit.values))

    def initialize_model(
        self, values: np.ndarray, steps: int, max_sd_ratio: float = np.inf
    ) -> CandidateModel:
        """Fit the terms that are non-zero in `[participants, terms]` initial `values`."""
        active = np.flatnonzero(values.any(axis=0))
        prior, values = restrict_prior(self.strict_prior, active), values[:, active]
        spread = min(3, max_sd_ratio) * prior.spread
        fit = initialize_posterior(
            prior._replace(centre=values.mean(axis=0), spread=spread), len(values)
        )
        max_sd_ratios = np.full(len(self.library), max_sd_ratio)
        for index, name in self.library.parameter_names.items():
            if not self.library.dynamics.architecture.parameters[name].personal:
                max_sd_ratios[index] = 1e-4
        return self.tune_shrinkage(
            self.prune_terms(
                self.fit_active_terms(active, replace(fit, values=values), max_sd_ratios, steps)
            )
        )

    def add_terms(self, candidate: CandidateModel, count: int) -> CandidateModel:
        """Add up to `count` terms. Returns `candidate` itself if no gain exceeds its penalty."""
        active, fit = candidate.active, candidate.fit
        expansion = self.likelihood.approximate(self.restrict_likelihood(active).embed(fit.values))
        ratio = self.trial_count / self.validation.rows.sum()

        def predict_validation_score(
            active: np.ndarray, fit: LaplacePosterior
        ) -> tuple[LaplacePosterior, float]:
            posterior = solve_quadratic(
                restrict_approximation(expansion, active),
                restrict_prior(self.strict_prior, active),
                fit,
            )
            # Half a Newton step makes three quarters of the gain, and seldom overshoots.
            return posterior, self.score_validation(
                active, (fit.values + posterior.values) / 2
            ).sum() / 0.75

        posterior, score = predict_validation_score(active, fit)
        for _ in range(count):
            gains, spreads = predict_gains(
                expansion, self.strict_prior, active, fit.values, posterior, candidate.max_sd_ratio
            )
            best, best_gain = None, 0.0
            for term in np.argsort(self.complexity_penalty - gains)[:8]:
                if gains[term] - self.complexity_penalty[term] <= best_gain:
                    break
                position = int(np.searchsorted(active, term))
                extended = (
                    np.insert(active, position, term),
                    insert_term(fit, position, spreads[term]),
                )
                trial_result = predict_validation_score(*extended)
                # Cap the gain at the validation gain plus one standard error.
                validated_gain = ratio * (
                    trial_result[1] - score + np.sqrt(2 * gains[term] / ratio)
                )
                if (
                    net := min(gains[term], validated_gain) - self.complexity_penalty[term]
                ) > best_gain:
                    best, best_gain = (extended, trial_result), net
            if best is None:
                break
            (active, fit), (posterior, score) = best
        return (
            candidate
            if len(active) == len(candidate.active)
            else self.fit_active_terms(active, fit, candidate.max_sd_ratio, 4)
        )

    def remove_terms(self, candidate: CandidateModel, count: int, steps: int = 4) -> CandidateModel:
        """Remove the `count` terms with the lowest saliency, and refit."""
        kept_indices, fit, _ = prune_by_curvature(
            candidate.fit, count, self.complexity_penalty[candidate.active]
        )
        likelihood, uncompensated = (
            self.restrict_likelihood(candidate.active[kept_indices]),
            candidate.fit.values[:, kept_indices],
        )
        overshot = ~(likelihood.compute_loss(fit.values) < likelihood.compute_loss(uncompensated))
        fit = replace(fit, values=np.where(overshot[:, None], uncompensated, fit.values))
        return self.fit_active_terms(
            candidate.active[kept_indices], fit, candidate.max_sd_ratio, steps
        )

    def prune_terms(self, candidate: CandidateModel) -> CandidateModel:
        """Remove the terms whose saliency is below their complexity penalty."""
        saliency = prune_by_curvature(
            candidate.fit, len(candidate.active), self.complexity_penalty[candidate.active]
        )[2]
        count = int(np.argmax(np.r_[saliency, 1] > 0))
        return self.remove_terms(candidate, count, 3) if count else candidate

    def tune_shrinkage(self, candidate: CandidateModel) -> CandidateModel:
        """Reduce population SDs, jointly or singly, where validation improves significantly.

        The evidence treats all variation between participants as stable. Only validation detects
        variation that is specific to the training trials.
        """
        active, prior = candidate.active, restrict_prior(self.strict_prior, candidate.active)
        spread = np.sqrt(np.diag(candidate.fit.covariance)) / prior.spread
        expansion = self.restrict_likelihood(active).approximate(candidate.fit.values)

        def evaluate_shrinkage(max_sd_ratio: np.ndarray) -> tuple[LaplacePosterior, np.ndarray]:
            deviation = np.minimum(spread, max_sd_ratio[active]) * prior.spread
            fit = replace(candidate.fit, covariance=np.diag(deviation**2))
            halfway = (fit.values + solve_quadratic(expansion, prior, fit).values) / 2
            return replace(fit, values=halfway), self.score_validation(active, halfway)

        def cap_sd_ratio(terms: np.ndarray, factor: float) -> np.ndarray:
            max_sd_ratio = np.full(len(self.library), np.inf)
            max_sd_ratio[active[terms]] = np.maximum(factor * spread[terms], 0.3)
            return max_sd_ratio

        # Many single terms are tried, so each needs a higher z-score.
        proposals = [
            (cap_sd_ratio(np.arange(len(active)), factor), 1.0) for factor in (0.7, 0.5, 0.35)
        ]
        proposals += [(cap_sd_ratio(term, 1 / 3), 2.5) for term in np.argwhere(spread > 1)]
        max_sd_ratio, (fit, scores) = (
            candidate.max_sd_ratio,
            evaluate_shrinkage(candidate.max_sd_ratio),
        )
        for proposal, min_z_score in proposals:
            trial_result = evaluate_shrinkage(np.minimum(max_sd_ratio, proposal))
            gain, error = compare_scores(trial_result[1], scores)
            if gain > min_z_score * error + 1:
                max_sd_ratio, (fit, scores) = np.minimum(max_sd_ratio, proposal), trial_result
        if max_sd_ratio is candidate.max_sd_ratio:
            return candidate
        shrunk = self.fit_active_terms(active, fit, max_sd_ratio, 3)
        return shrunk if shrunk.scores.sum() > candidate.scores.sum() else candidate
