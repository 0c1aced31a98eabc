"""Joint distributions of a choice and its time, and the response time given the choice."""

import math
from collections.abc import Callable
from typing import override

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from trialwise.learners.first_passage import (
    compute_wald_density_and_survival,
    compute_wiener_density,
    compute_wiener_probability,
)
from trialwise.learners.protocol import Parameter

CONTAMINANT_LOG_SD = 1.5
MIN_DENSITY = 1e-18
"""Added before a logarithm or a division. Its square is still a normal single-precision number."""
_MIN_TIME = 1e-3
_NONDECISION_QUADRATURE = np.polynomial.legendre.leggauss(5)
_SAMPLING_GRID = np.linspace(np.log(0.01), np.log(40), 72)  # log multiples of the typical time
_QUADRATURE_GRID = np.linspace(-3.0, 3.3, 10)  # standard deviations of log time from its mode


class DecisionProcess(eqx.Module):
    """The joint distribution of the choice and the decision time on one trial."""

    def compute_probabilities(self) -> Float[Array, " options"]:
        """Return each option's marginal probability."""
        raise NotImplementedError

    def compute_density(self, choice: Array, time: Array) -> Array:
        """Return the joint density of the option `choice` and a positive decision time."""
        raise NotImplementedError


class WienerProcess(DecisionProcess):
    """For each option as the upper boundary: its `log_odds` against the other, and its `start`.

    A `start` of None is halfway between the boundaries.
    """

    log_odds: Float[Array, " options"]
    start: Float[Array, " options"] | None
    boundary: Array

    @override
    def compute_probabilities(self) -> Array:
        if self.start is None:
            return 1 / (1 + jnp.exp(-self.log_odds))
        return compute_wiener_probability(self.log_odds, self.start)

    @override
    def compute_density(self, choice: Array, time: Array) -> Array:
        drift = take_option(self.log_odds, choice) / self.boundary
        start = 0.5 if self.start is None else take_option(self.start, choice)
        return compute_wiener_density(time, drift, self.boundary, start)


class RaceProcess(DecisionProcess):
    """Independent single-threshold diffusions. The marginal is a quadrature over log time."""

    drifts: Float[Array, " options"]
    offered: Bool[Array, " options"]
    threshold: Array

    @override
    def compute_probabilities(self) -> Array:
        # The grid follows the mode and curvature of the fastest accumulator's log time.
        drift, threshold = jax.lax.stop_gradient(
            ((self.offered * self.drifts).max(), self.threshold)
        )
        root = jnp.sqrt(1 + (2 * drift * threshold) ** 2)

        def compute_masses(z_score: Array) -> Array:
            time = 2 * threshold**2 / (1 + root) * jnp.exp(jnp.sqrt(2 / root) * z_score)
            return self._compute_densities(time) * time

        masses = _sum_over_nodes(compute_masses, _QUADRATURE_GRID)
        return masses / masses.sum()

    @override
    def compute_density(self, choice: Array, time: Array) -> Array:
        return take_option(self._compute_densities(time), choice)

    def _compute_densities(self, time: Array) -> Float[Array, " options"]:
        density, survival = compute_wald_density_and_survival(time, self.drifts, self.threshold)
        survival = jnp.where(self.offered, survival + MIN_DENSITY, 1)
        return self.offered * density / survival * math.prod(survival)


class IndependentProcess(DecisionProcess):
    """A softmax choice with an independent lognormal decision time."""

    logits: Float[Array, " options"]
    median: Array
    log_sd: Array

    @override
    def compute_probabilities(self) -> Array:
        return jax.nn.softmax(self.logits)

    @override
    def compute_density(self, choice: Array, time: Array) -> Array:
        density = _compute_lognormal_density(time, self.median, self.log_sd)
        return take_option(self.compute_probabilities(), choice) * density


class ResponseTime(eqx.Module):
    """The distribution of the response time given `choice`: the process or else a contaminant.

    Attributes:
        nondecision_half_range: The non-decision time is uniform within this distance of its mean.
        process_share: The probability that a trial is no contaminant.
        guess_probability: The probability of a contaminant with this choice.
        choice_probability: The probability of this choice from either source.
    """

    process: DecisionProcess
    choice: Array
    nondecision_time: Array
    nondecision_half_range: Array
    process_share: Array
    guess_probability: Array
    choice_probability: Array
    typical_time: float = eqx.field(static=True)

    def log_prob(self, time: Array) -> Array:
        """Return the log density, per second."""
        time = jnp.maximum(time, _MIN_TIME)

        def compute_weighted_density(node: Array, weight: Array) -> Array:
            decision_time = time - self.nondecision_time - self.nondecision_half_range * node
            density = self.process.compute_density(
                self.choice, jnp.maximum(decision_time, _MIN_TIME)
            )
            return jnp.where(decision_time > _MIN_TIME, density * weight / 2, 0)

        decided = _sum_over_nodes(compute_weighted_density, *_NONDECISION_QUADRATURE)
        guessed = _compute_lognormal_density(time, self.typical_time, CONTAMINANT_LOG_SD)
        density = self.process_share * decided + self.guess_probability * guessed
        return jnp.log((density + MIN_DENSITY) / self.choice_probability)

    def sample(self, key: PRNGKeyArray) -> Array:
        """Draw a time, by inverting the distribution function on a logarithmic grid."""
        source_draw, cell_draw, offset, delay_draw = jax.random.uniform(key, (4,), minval=1e-7)
        times = jnp.asarray(self.typical_time * np.exp(_SAMPLING_GRID))
        densities = jax.vmap(self.process.compute_density, (None, 0))(self.choice, times)
        cumulative = jnp.cumsum(densities * times)
        cell = (cell_draw * cumulative[-1] >= cumulative[:-1]).sum()
        decided = times[0] * jnp.exp((cell + offset - 0.5) * np.diff(_SAMPLING_GRID)[0])
        guessed = self.typical_time * jnp.exp(CONTAMINANT_LOG_SD * ndtri(offset))
        is_guess = source_draw * self.choice_probability < self.guess_probability
        delay = self.nondecision_time + self.nondecision_half_range * (2 * delay_draw - 1)
        return jnp.where(is_guess, guessed, delay + decided)

    def linearised(self, time: Array) -> tuple[Array, Array]:
        """Return the score itself, whose outer product estimates the information."""
        return self.log_prob(time)[None], jnp.ones(1)


def _sum_over_nodes(function: Callable[..., Array], *nodes: np.ndarray) -> Array:
    """Sum `function` over the arrays' elements. XLA vectorizes a loop, but not a fused sum."""
    zeros = jnp.zeros_like(jax.eval_shape(function, *(array[0] for array in nodes)))
    return jax.lax.scan(lambda total, node: (total + function(*node), None), zeros, nodes)[0]


def take_option(values: Float[Array, " options"], choice: Array) -> Array:
    """Return `values[choice]`, by a mask, which batches faster than a gather."""
    return jnp.where(jnp.arange(len(values)) == choice, values, 0).sum()


def _compute_lognormal_density(time: Array, median: Parameter, log_sd: Parameter) -> Array:
    z_score = jnp.log(time / median) / log_sd
    return jnp.exp(-(z_score**2) / 2) / (np.sqrt(2 * np.pi) * log_sd * time)
