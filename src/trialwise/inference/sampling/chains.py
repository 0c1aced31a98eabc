"""The transitions of the sampler, applied to all chains and participants at once.

A quadratic surrogate of each participant's likelihood gives a Gaussian approximation to their
conditional posterior. The population moves with the residuals of that approximation held fixed, so
participants follow it as far as their data allow. This interpolates between the centred and the
non-centred parameterization, for each participant and parameter. Every move is accepted or
rejected with the exact likelihood, and none needs a derivative.

References:
    Papaspiliopoulos, Roberts & Sköld (2007), *Statistical Science* 22, 59-73.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from trialwise.inference.sampling.mixtures import StudentMixture, redraw_coordinates
from trialwise.inference.sampling.population import Population, PopulationModel
from trialwise.inference.sampling.proposals import (
    Conditional,
    StudentProposal,
    Surrogate,
    estimate_covariance,
    multiply_vectors,
    sum_products,
)
from trialwise.inference.sampling.spikes import Spikes

MAX_FLIPS = 2
"""The number of optional terms that one iteration proposes to add or remove."""
MIXTURE_START = 250
"""A run that needs more iterations than this probably has participants with several modes."""

type LossFunction = Callable[[np.ndarray], np.ndarray]
"""Maps `[D, C, P]` values to `[C, P]` negative log likelihoods."""


class Schedule(NamedTuple):
    """How the moves are combined.

    Attributes:
        relaxation: From 0 to 1, how antithetic successive draws are. This speeds up the mixing of
            the population's means several times, and slows that of variances and tails.
        population_period: The number of iterations per Metropolis move of the population. With 0,
            the population is not updated at all.
        min_chain_count: Fewer than four chains, which need less warm-up, are run on large data.
        try_count: The proposals in each move between modes, after `MIXTURE_START` iterations.
    """

    relaxation: float = 0.0
    population_period: int = 1
    min_chain_count: int = 4
    try_count: int = 4


FOR_ALL_QUANTITIES, FOR_MEANS = Schedule(), Schedule(0.85, 2)
FOR_INTERVALS, FIXED_POPULATION = Schedule(0.0, 2, 1, 0), Schedule(0.0, 0, 1, 0)


class ChainState(NamedTuple):
    """The state of every chain.

    Attributes:
        population: The coefficients and covariances.
        values: `[D, C, P]`. An absent term keeps a latent value, which the likelihood ignores.
        has_term: `[O, C, P]`, the indicators of the optional terms.
        log_odds: `[O, C, Q]`, the coefficients of their prevalence.
        loss: `[C, P]`, the negative log likelihood.
    """

    population: Population
    values: np.ndarray
    has_term: np.ndarray
    log_odds: np.ndarray
    loss: np.ndarray


class _Prior(NamedTuple):
    """Each participant's prior under one population, and the resulting conditional."""

    expected: np.ndarray
    precision: np.ndarray
    conditional: Conditional

    def compute_penalty(self, values: np.ndarray) -> np.ndarray:
        """Return the `[C, P]` negative log prior densities, without their normalizers."""
        deviations = values - self.expected
        return sum_products(deviations, multiply_vectors(self.precision, deviations)) / 2


class Chains:
    """Markov chains whose proposals can be adapted between iterations.

    Args:
        compute_losses: The likelihood.
        model: The population's structure and prior.
        spikes: The optional terms.
        surrogate: The initial approximation to the likelihood.
        start: Each chain's initial population.
        modes: `[P, D]` values with a finite loss, used if an initial draw has none.
        schedule: How the moves are combined.
        rng: The random generator.
    """

    def __init__(
        self,
        compute_losses: LossFunction,
        model: PopulationModel,
        spikes: Spikes,
        surrogate: Surrogate,
        start: Population,
        modes: np.ndarray,
        schedule: Schedule,
        rng: np.random.Generator,
    ) -> None:
        self.compute_losses, self.model = compute_losses, model
        self.schedule, self._iteration = schedule, 0
        self.spikes, self.rng, self._pivots = spikes, rng, spikes.compute_pivots(modes).T[:, None]
        chain_count, (count, size) = len(start.coefficients), modes.shape
        self._set_surrogate(surrogate, start)
        has_term = np.ones((len(spikes.masks), chain_count, count), bool)
        values = self._build_prior(start, self._mask_surrogate(has_term)).conditional.unwhiten(
            rng.standard_normal((size, chain_count, count))
        )
        fallback = np.broadcast_to(modes.T[:, None], values.shape)
        loss, fallback_loss = compute_losses(values), compute_losses(fallback)
        is_usable = loss < fallback_loss + 20 + 5 * size  # false for NaN
        values, loss = (
            np.where(is_usable, values, fallback),
            np.where(is_usable, loss, fallback_loss),
        )
        log_odds = np.zeros((*has_term.shape[:2], spikes.design.shape[1]))
        self._mixture: StudentMixture | None = None
        self.state = ChainState(start, values, has_term, log_odds, loss)
        self.participant_proposal = StudentProposal(count, 0.35, np.arccos(-schedule.relaxation))
        self.population_proposal = StudentProposal(1, 0.3)

        vectors = model.flatten(start)
        magnitudes = model.flatten(start._replace(cholesky=start.cholesky @ np.ones((size, size))))
        covariance = np.diag(magnitudes.mean(axis=0) ** 2 / (count + 5))
        coefficients = slice(len(model.prior_mean))
        covariance[coefficients, coefficients] = self._estimate_coefficient_covariance(start)
        self._set_population_moments(vectors.mean(axis=0), covariance)
        self._population_scales = np.ones((len(covariance), 1, 1))

    @property
    def has_mixture(self) -> bool:
        """Whether the moves between modes have started."""
        return self._mixture is not None

    def advance(self) -> ChainState:
        """Run one iteration and return the new state."""
        state, surrogate = self.state, self._mask_surrogate(self.state.has_term)
        (relaxation, period, *_), population = self.schedule, state.population
        if period:
            population = self.model.sample_conditional(
                population, state.values, relaxation, self.rng
            )
        self.state, self._iteration = state._replace(population=population), self._iteration + 1
        prior = self._build_prior(population, surrogate)
        self._move_participants(prior)
        if self._mixture:
            self._cross_modes(prior, self._mixture)
        if period and self._iteration % period == 0:
            prior = self._move_population(prior, surrogate)
        if term_count := len(self.spikes.masks):
            flip_count = min(term_count, MAX_FLIPS)
            for index in range(self._iteration * flip_count, (self._iteration + 1) * flip_count):
                self._flip_term(prior, index % term_count)
            log_odds = self.spikes.sample_log_odds(state.log_odds, self.state.has_term, self.rng)
            self.state = self.state._replace(log_odds=log_odds)
        return self.state

    def adapt_step_sizes(self) -> None:
        """Adapt both proposals to their acceptance rates since the last call."""
        self.participant_proposal.adapt_step_size()
        self.population_proposal.adapt_step_size()

    def adapt_approximations(self, history: Sequence[ChainState]) -> None:
        """Refit the surrogate and the population's proposal to earlier states."""
        has_term = np.concatenate([state.has_term for state in history], axis=1)
        values = np.concatenate([state.values for state in history], axis=1)
        if self._iteration >= MIXTURE_START and self.schedule.try_count:
            covariance = estimate_covariance(values.T, self._covariance, 5 * len(values))
            self._mixture = StudentMixture.fit(values.transpose(2, 0, 1), covariance, self.rng)
        values = np.where(self.spikes.expand_indicators(has_term), values, self._pivots).T.copy()
        losses = np.concatenate([state.loss for state in history]).T
        covariance = estimate_covariance(values, self._covariance, 5 * values.shape[2])
        surrogate = self.surrogate.refit(values, losses, covariance, has_term.T)
        self._set_surrogate(surrogate, self.state.population)
        if not self.schedule.population_period:
            return
        vectors = np.array([self.model.flatten(state.population) for state in history])
        pooled = np.concatenate(vectors)
        prior_covariance = (np.diag(pooled.var(axis=0)) + self._root @ self._root.T) / 2
        covariance = estimate_covariance(pooled, prior_covariance, 3 * pooled.shape[1])
        self._set_population_moments(pooled.mean(axis=0), covariance)
        # The Gibbs update suffices for most coordinates, so steps go to the autocorrelated ones.
        whitened = (vectors - self._centre) @ self._whitening.T
        jumps = (np.diff(whitened, axis=0) ** 2).mean(axis=(0, 1))
        slowness = np.maximum(2 * (whitened**2).mean(axis=(0, 1)) / jumps - 1, 0.05)
        scales = self._population_scales * slowness[:, None, None] ** 0.25
        self._population_scales = np.maximum(scales / scales.max(), 0.05)

    def _set_surrogate(self, surrogate: Surrogate, population: Population) -> None:
        self.surrogate, precision = surrogate, population.compute_precision().mean(axis=0)
        self._covariance = np.linalg.inv(surrogate.information + precision[self.model.group])
        self._score, self._information = (x.T[..., None, :].copy() for x in surrogate)
        # How the other values make up for a term's absence: their regression on its values.
        self._compensation = np.zeros(self._covariance.shape)
        for mask in self.spikes.masks:
            rows = self._covariance[:, mask]
            self._compensation[:, mask] = np.linalg.solve(rows[:, :, mask], rows) * ~mask
        self._compensation = self._compensation.T[:, :, None].copy()

    def _set_population_moments(self, centre: np.ndarray, covariance: np.ndarray) -> None:
        """Whiten by the correlations' symmetric root, under which coordinates keep their roles."""
        sd = np.sqrt(np.diag(covariance))
        eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(sd, sd))
        self._root = sd[:, None] * (eigenvectors * np.sqrt(eigenvalues.clip(1e-9)) @ eigenvectors.T)
        self._centre, self._whitening = centre, np.linalg.inv(self._root)

    def _estimate_coefficient_covariance(self, population: Population) -> np.ndarray:
        precision = population.compute_precision().mean(axis=0)[self.model.group]
        marginal_precision = precision - precision @ self._covariance @ precision
        design = self.model.design
        information = np.tensordot(design, marginal_precision @ design, ((0, 1), (0, 1)))
        return np.linalg.inv(information + np.diag(self.model.prior_sd**-2.0))

    def _mask_surrogate(self, has_term: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the surrogate's score and information, with absent values at their pivots."""
        if not len(has_term):
            return self._score, self._information
        present = self.spikes.expand_indicators(has_term)
        score = self._score - multiply_vectors(self._information, self._pivots * ~present)
        return score * present, self._information * (present & present[:, None])

    def _build_prior(self, population: Population, surrogate: Sequence[np.ndarray]) -> _Prior:
        expected = self.model.compute_expected(population.coefficients)
        precision = self.model.expand_groups(population.compute_precision())
        score = surrogate[0] + multiply_vectors(precision, expected)
        return _Prior(expected, precision, Conditional.factorize(score, surrogate[1] + precision))

    def _evaluate_move(
        self, prior: _Prior, new_prior: _Prior, values: np.ndarray, has_term: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the losses of a proposal and its `[C, P]` unnormalized log density ratios."""
        loss = self.compute_losses(self.spikes.fill_absent(values, has_term))
        current = prior.compute_penalty(self.state.values) + self.state.loss
        return loss, current - new_prior.compute_penalty(values) - loss

    def _accept_move(self, log_ratio: np.ndarray, **proposed: Any) -> np.ndarray:
        """Store the `proposed` fields where a Metropolis test accepts them, and return where."""
        accepted = -self.rng.standard_exponential(log_ratio.shape) < log_ratio  # false for NaN
        for name, new in proposed.items():
            proposed[name] = np.where(accepted, new, getattr(self.state, name))
        self.state = self.state._replace(**proposed)
        return accepted

    def _move_population(self, prior: _Prior, surrogate: Sequence[np.ndarray]) -> _Prior:
        state, model = self.state, self.model
        vectors = model.flatten(state.population)
        whitened = (self._whitening @ (vectors - self._centre).T)[..., None]
        whitened, log_ratio = self.population_proposal.propose(
            whitened, self.rng, self._population_scales
        )
        proposal = self._centre + (self._root @ whitened[..., 0]).T
        # A standard deviation that is numerically 0 would make the precision singular.
        is_valid = (np.abs(proposal) > 1e-3 * np.abs(vectors))[:, len(model.prior_mean) :]
        is_valid = is_valid.all(axis=1, keepdims=True)
        both, log_prior = model.unflatten(
            np.vstack([np.where(is_valid, proposal, vectors), vectors])
        )
        population = Population(*(field[: len(vectors)] for field in both))
        new_prior = self._build_prior(population, surrogate)
        values = new_prior.conditional.unwhiten(prior.conditional.whiten(state.values))
        loss, ratios = self._evaluate_move(prior, new_prior, values, state.has_term)
        new, old = (x.conditional.compute_log_jacobian() for x in (new_prior, prior))
        total = ratios.sum(axis=1) + new - old + np.subtract(*np.split(log_prior, 2))
        log_ratio = np.where(is_valid, log_ratio + total[:, None], -np.inf)
        accepted = self._accept_move(log_ratio, values=values, loss=loss)
        self.population_proposal.record_acceptance(accepted)
        chains, (coefficients, cholesky) = np.flatnonzero(accepted), map(np.copy, state.population)
        for chain in chains:
            coefficients[chain], cholesky[chain] = (field[chain] for field in population)
            for target, source in zip(
                (*prior[:2], *prior.conditional),
                (*new_prior[:2], *new_prior.conditional),
                strict=True,
            ):
                target[..., chain, :] = source[..., chain, :]
        self.state = self.state._replace(population=Population(coefficients, cholesky))
        return prior

    def _move_participants(self, prior: _Prior) -> None:
        residuals = prior.conditional.whiten(self.state.values)
        residuals, correction = self.participant_proposal.propose(residuals, self.rng)
        values = prior.conditional.unwhiten(residuals)
        loss, log_ratio = self._evaluate_move(prior, prior, values, self.state.has_term)
        accepted = self._accept_move(log_ratio + correction, values=values, loss=loss)
        self.participant_proposal.record_acceptance(accepted)

    def _cross_modes(self, prior: _Prior, mixture: StudentMixture) -> None:
        """Draw one of the current values and several proposals, by their importance weights.

        Proposals come in turn from the population, to find modes, and from `mixture`, to cross
        between those that have been found.

        References:
            Andrieu, Doucet & Holenstein (2010), *J R Stat Soc B* 72, 269-342.
        """
        state, try_count = self.state, self.schedule.try_count
        if self._iteration % 2:
            values, log_density = mixture.propose(state.values, try_count, self.rng)
            prior = prior._replace(expected=prior.expected[:, None])
            log_ratios = -prior.compute_penalty(values) - log_density
        else:
            cholesky = self.model.expand_groups(state.population.cholesky)
            scores = multiply_vectors(prior.precision, state.values - prior.expected)
            values = redraw_coordinates(state.values, scores, cholesky, try_count, self.rng)
            log_ratios = np.zeros(values.shape[1:])
        proposals = self.spikes.fill_absent(values[:, 1:], state.has_term[:, None])
        losses = self.compute_losses(proposals.reshape(len(values), -1, values.shape[3]))
        losses = np.concatenate([state.loss, losses]).reshape(log_ratios.shape)
        keys = log_ratios - losses + self.rng.gumbel(size=losses.shape)
        chosen = np.nan_to_num(keys, nan=-np.inf).argmax(axis=0)[None]
        self.state = state._replace(
            values=np.take_along_axis(values, chosen[None], axis=1)[:, 0],
            loss=np.take_along_axis(losses, chosen, axis=0)[0],
        )

    def _flip_term(self, prior: _Prior, term: int) -> None:
        """Propose to add or remove `term` in each participant, and shear their other values."""
        state, mask = self.state, self.spikes.masks[term]
        has_term, sign = state.has_term.copy(), np.where(state.has_term[term], -1.0, 1.0)
        has_term[term] ^= True
        shift = multiply_vectors(
            self._compensation[:, mask], state.values[mask] - self._pivots[mask]
        )
        values = state.values + shift * sign * self.spikes.expand_indicators(has_term)
        loss, log_ratio = self._evaluate_move(prior, prior, values, has_term)
        log_ratio += sign * (state.log_odds[term] @ self.spikes.design.T)
        self._accept_move(log_ratio, values=values, has_term=has_term, loss=loss)
