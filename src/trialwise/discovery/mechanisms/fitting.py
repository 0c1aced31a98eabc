"""Hierarchical fitting of a set of mechanisms, with one likelihood evaluation per iteration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from trialwise.discovery.mechanisms.candidates import Candidate
from trialwise.discovery.mechanisms.closed_form import ClosedForm
from trialwise.discovery.mechanisms.likelihood import ClosedFormLikelihood
from trialwise.discovery.mechanisms.shards import Shard
from trialwise.inference.laplace import (
    Hyperprior,
    LaplacePosterior,
    QuadraticApproximation,
    initialize_posterior,
    solve_quadratic,
    update_covariance,
)

WEIGHT_PRIOR_SD = 5.0
"""The prior standard deviation of a weight's population mean."""
PARAMETER_PRIOR_SD = 1.5
"""That of any other parameter's population mean, in units of its `spread`."""
SPREAD_GUESS = 0.5
"""The prior guess at the standard deviation over participants, in units of `spread`."""
TIED_SD_RATIO = 1e-3
"""The standard deviation, relative to that guess, of a parameter that everybody shares."""
MAX_SD_RATIO = 5.0
"""The limit on that ratio for a parameter other than a weight."""
MAX_STEP = 1.5
"""The largest step of a parameter other than a weight, on the unconstrained scale."""
MAX_MEAN_STEP = 0.7
"""The approximate limit on a step of such a parameter's population mean."""


class InitialValue(NamedTuple):
    """A parameter's unconstrained values by participant, and their mean and variance."""

    values: np.ndarray | float
    mean: float
    variance: float


@dataclass(frozen=True, eq=False)
class PopulationFit:
    """A set of mechanisms with a posterior over its parameters.

    Attributes:
        is_personal: Marks the parameters that may differ between participants.
    """

    mechanisms: tuple[Candidate, ...]
    form: ClosedForm
    prior: Hyperprior
    posterior: LaplacePosterior
    is_personal: np.ndarray

    @classmethod
    def initialize(
        cls,
        mechanisms: Sequence[Candidate],
        form: ClosedForm,
        participant_count: int,
        initial_values: Mapping[str, InitialValue],
    ) -> Self:
        """Start from `initial_values`, and from the prior for the parameters that they lack."""
        spread = np.array([parameter.spread for parameter in form.parameters.values()])
        mean_prior_sd = spread * np.where(form.is_weight, WEIGHT_PRIOR_SD, PARAMETER_PRIOR_SD)
        centre = np.array([form.unconstrain(n, p.initial) for n, p in form.parameters.items()])
        prior = Hyperprior(centre, mean_prior_sd, SPREAD_GUESS * spread)
        posterior = initialize_posterior(prior, participant_count)
        for name in form.indices.keys() & initial_values.keys():
            index, (values, mean, variance) = form.indices[name], initial_values[name]
            posterior.values[:, index], posterior.weights[0, index] = values, mean
            posterior.covariance[index, index] = variance or posterior.covariance[index, index]
        fit = cls(tuple(mechanisms), form, prior, posterior, np.ones(len(spread), bool))
        return fit.tie(~fit.may_be_personal)

    @property
    def may_be_personal(self) -> np.ndarray:
        """Marks the parameters that the architecture does not declare as shared."""
        return np.array([parameter.personal for parameter in self.form.parameters.values()], bool)

    def get_initial_values(self) -> dict[str, InitialValue]:
        """Return the estimates by parameter name, as the start of another fit."""
        posterior = self.posterior
        return {
            name: InitialValue(
                posterior.values[:, index],
                posterior.weights[0, index],
                posterior.covariance[index, index],
            )
            for name, index in self.form.indices.items()
        }

    def transfer(
        self,
        mechanisms: Sequence[Candidate],
        form: ClosedForm,
        initial_values: Mapping[str, InitialValue] = {},
    ) -> Self:
        """Return the start of a fit of other mechanisms, which inherits all common estimates."""
        initial_values = self.get_initial_values() | dict(initial_values)
        fit = self.initialize(mechanisms, form, len(self.posterior.values), initial_values)
        common = [name for name in form.parameters if name in self.form.parameters]
        new, old = ([f.indices[name] for name in common] for f in (form, self.form))
        fit.posterior.covariance[np.ix_(new, new)] = self.posterior.covariance[np.ix_(old, old)]
        tied = np.zeros(len(form.parameters), bool)
        tied[new] = ~self.is_personal[old]
        return fit.tie(tied)

    def tie(self, tied: np.ndarray) -> Self:
        """Return the fit with the marked parameters at one value for all participants."""
        posterior, is_personal = self.posterior, self.is_personal & ~tied
        covariance = posterior.covariance * np.outer(is_personal, is_personal)
        covariance += np.diag(~is_personal * (TIED_SD_RATIO * self.prior.spread) ** 2)
        values = np.where(is_personal, posterior.values, posterior.weights)
        posterior = replace(posterior, values=values, covariance=covariance)
        return replace(self, posterior=posterior, is_personal=is_personal)


def optimize_fit(
    fit: PopulationFit,
    shards: Sequence[Shard],
    steps: int,
    *,
    correlated: bool = False,
    tempering: float | None = None,
    tolerance: float = 0.02,
) -> PopulationFit:
    """Run Fisher scoring on the participants' values and the population.

    A step is checked by the expansion that the next step needs anyway, so there is no line search.

    Args:
        fit: The initial point.
        shards: The trials.
        steps: The maximum number of steps.
        correlated: Whether to estimate the correlations of parameters over participants.
        tempering: If given, the covariance over participants is fixed, and the log likelihood is
            multiplied by this factor, which shrinks individual values if it is below 1.
        tolerance: The predicted gain in nats per participant at which the fit stops.
    """
    prior, posterior, is_weight = fit.prior, fit.posterior, fit.form.is_weight
    likelihood = ClosedFormLikelihood(fit.form, shards, tempering or 1.0)
    # Tempering is to shrink participants to the population, and not the population to its prior.
    prior = prior._replace(mean_prior_sd=prior.mean_prior_sd / np.sqrt(likelihood.weight))
    max_sd_ratio = np.where(is_weight, np.inf, MAX_SD_RATIO)
    max_sd_ratio[~fit.is_personal] = TIED_SD_RATIO
    lengths, previous_direction = np.ones(len(posterior.values)), np.zeros(len(is_weight))
    damping, gain = np.full(len(is_weight), 0.75), np.inf
    quadratic = likelihood.approximate(posterior.values)
    for _ in range(steps):
        solution = solve_quadratic(quadratic, prior, posterior)
        for _ in range(0 if tempering else 3 if correlated else 1):
            marked = fit.is_personal & correlated
            covariance = update_covariance(solution, prior, marked, max_sd_ratio)
            posterior = replace(posterior, covariance=covariance)
            solution = solve_quadratic(quadratic, prior, posterior)
        # The Fisher information understates the curvature in a rate's population mean, which then
        # oscillates. A reversal of direction raises that mean's damping.
        direction = solution.weights[0] - posterior.weights[0]
        is_reversed, previous_direction = direction * previous_direction < 0, direction
        damping = np.where(is_reversed, 2 * damping + 0.5, damping / 1.5)
        stiffness = np.maximum(damping, np.abs(direction) / MAX_MEAN_STEP - 1) * ~is_weight
        stiffness /= np.diag(solution.weight_covariance)
        anchored_prior = _anchor_prior(prior, posterior.weights[0], stiffness)
        target = solve_quadratic(quadratic, anchored_prior, posterior)
        posterior, quadratic, lengths, gain = _take_step(
            likelihood, replace(fit, posterior=posterior), quadratic, target, lengths
        )
        if gain < tolerance:
            break
    posterior = replace(
        solve_quadratic(quadratic, prior, posterior),
        values=posterior.values,
        weights=posterior.weights,
        converged=bool(gain < tolerance),
    )
    return replace(fit, posterior=posterior)


def _take_step(
    likelihood: ClosedFormLikelihood,
    fit: PopulationFit,
    quadratic: QuadraticApproximation,
    target: LaplacePosterior,
    lengths: np.ndarray,
) -> tuple[LaplacePosterior, QuadraticApproximation, np.ndarray, float]:
    """Move each participant by the fraction `lengths` of the way to `target`, unless it does harm.

    Returns the new posterior, its expansion, the next lengths and the mean predicted gain.
    """
    posterior, curvature = fit.posterior, quadratic.curvature
    precision = np.linalg.inv(posterior.covariance)
    mean_step = np.median(lengths) * (target.weights - posterior.weights)
    full_step = target.deviations - posterior.deviations
    largest = np.abs(full_step[:, ~fit.form.is_weight]).max(axis=1, initial=MAX_STEP)
    # No step can gain more than the loss that is left.
    feasible = (quadratic.loss / 2 + 1) / (_compute_gain(curvature + precision, full_step) + 1e-9)
    length = np.minimum(lengths, np.minimum(MAX_STEP / largest, np.sqrt(feasible)))
    personal_step = full_step * length[:, None]
    step = personal_step + mean_step
    gain = _compute_gain(curvature, step) + _compute_gain(precision, personal_step)

    values = posterior.values + step
    proposed = likelihood.approximate(values)
    error = np.nan_to_num(proposed.loss - _shift_approximation(quadratic, step).loss, nan=np.inf)
    error /= gain * (2 / length - 1) + 0.1
    is_rejected = error > 1
    lengths = np.select(
        [is_rejected, error > 0.5], [length / 3, 0.7 * length], np.minimum(1.5 * lengths, 1)
    )
    if is_rejected.mean() > 0.5:
        return posterior, quadratic, lengths, np.inf
    tied_step = np.broadcast_to(mean_step * ~fit.is_personal, values.shape)
    values[is_rejected] = (posterior.values + tied_step)[is_rejected]
    for new, old in zip(proposed, _shift_approximation(quadratic, tied_step), strict=True):
        new[is_rejected] = old[is_rejected]
    posterior = replace(posterior, values=values, weights=posterior.weights + mean_step)
    return posterior, proposed, lengths, float(gain.mean())


def _compute_gain(hessian: np.ndarray, step: np.ndarray) -> np.ndarray:
    return np.vecdot(step, np.matvec(hessian, step)) / 2


def _anchor_prior(prior: Hyperprior, centre: np.ndarray, precision: np.ndarray) -> Hyperprior:
    """Return the product of `prior` and a normal density that holds the means near `centre`."""
    total = prior.mean_prior_sd**-2.0 + precision
    return prior._replace(
        centre=prior.centre + (centre - prior.centre) * precision / total, mean_prior_sd=total**-0.5
    )


def _shift_approximation(
    quadratic: QuadraticApproximation, step: np.ndarray
) -> QuadraticApproximation:
    """Return the same quadratic function, expanded about the point after `step`."""
    gradient = quadratic.gradient + np.matvec(quadratic.curvature, step)
    loss = quadratic.loss + np.vecdot(step, quadratic.gradient + gradient) / 2
    return QuadraticApproximation(loss, gradient, quadratic.curvature)
