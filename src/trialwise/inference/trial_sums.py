"""A cohort's likelihood, and its derivatives, as the sum of one compiled step over trials."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from trialwise.inference.kernels.loops import Step, StepSum
from trialwise.inference.kernels.vectors import UnsupportedStepError
from trialwise.learners.batching import BatchLayout, TrialBatch
from trialwise.learners.distributions import Categorical, Distribution
from trialwise.learners.protocol import Cohort, Learner, replace_fields
from trialwise.learners.replay import init_state, step_trial
from trialwise.learners.responses import linearize_fields

type Inputs = tuple[TrialBatch, PyTree]
"""A trial, and the covariate of each slope on it."""


class CohortStep(eqx.Module):
    """One trial of a participant whose vector has `J` parameters and then `S` slopes.

    Attributes:
        build_cohort: Maps `[participants, J]` unconstrained values to learners, traceably by JAX.
        parameter_count: `J`.
        slope_parameters: The index of the parameter to which each slope adds.
    """

    build_cohort: Callable[[Any], Cohort]
    parameter_count: int
    slope_parameters: tuple[int, ...] = ()

    @property
    def value_count(self) -> int:
        """`J + S`."""
        return self.parameter_count + len(self.slope_parameters)

    def build_fields(self, vector: Array, covariates: Array) -> dict[str, PyTree]:
        """Return the learner's personal fields on a trial with these covariates."""
        elements = list(vector[: self.parameter_count])
        for slope, index in enumerate(self.slope_parameters):
            elements[index] += vector[self.parameter_count + slope] * covariates[slope]
        return jax.tree.map(lambda x: x[0], self.build_cohort(jnp.stack(elements)[None]).personal)

    def build_learner(self, fields: dict[str, PyTree]) -> Learner:
        """Return the learner with these personal fields."""
        template = self.build_cohort(jnp.zeros((1, self.parameter_count))).learner
        return replace_fields(template, fields)

    def describe_state(self, inputs: Inputs) -> PyTree:
        """Return the shapes and data types of the learner's state."""
        vector = jax.ShapeDtypeStruct((self.value_count,), jnp.float32)
        return jax.eval_shape(lambda *x: self._start_trial(*x)[1], vector, inputs)

    def add_log_likelihood(self, vector: Array, state: PyTree, inputs: Inputs) -> PyTree:
        """A `Step` whose output is the trial's log likelihood."""
        state, distributions = self._advance(vector, state, inputs)
        term, divisor = _split_log_likelihood(distributions, inputs[0])
        return state, term[None], divisor

    def add_derivatives(self, vector: Array, states: PyTree, inputs: Inputs) -> PyTree:
        """A `Step` for the log likelihood, its gradient, and the lower triangle of its information.

        `states` holds the state, and then its derivative in each value.
        """
        state, *tangents = states
        floats, others = eqx.partition(state, eqx.is_inexact_array)

        def linearize(vector: Array, floats: PyTree) -> tuple[PyTree, PyTree]:
            updated, distributions = self._advance(vector, eqx.combine(floats, others), inputs)
            rows, residuals = linearize_fields(distributions, inputs[0])
            outputs = updated, residuals, _split_log_likelihood(distributions, inputs[0])
            return (eqx.filter(updated, eqx.is_inexact_array), rows), outputs

        @jax.jit  # so that it is traced once
        def differentiate(*direction: PyTree) -> PyTree:
            return jax.jvp(linearize, (vector, floats), direction, has_aux=True)[1:]

        units = np.eye(self.value_count, dtype=vector.dtype)
        derivatives, outputs = zip(*map(differentiate, units, tangents, strict=True), strict=True)
        tangents, columns = zip(*derivatives, strict=True)
        state, residuals, (term, divisor) = outputs[0]
        jacobian = jnp.stack(columns)
        information = [jacobian[: j + 1] @ column for j, column in enumerate(columns)]
        terms = jnp.concatenate([term[None], jacobian @ residuals, *information])
        return (state, *tangents), terms, divisor

    def _start_trial(self, vector: Array, inputs: Inputs) -> tuple[Learner, PyTree]:
        learner = self.build_learner(self.build_fields(vector, inputs[1]))
        return learner, init_state(learner, inputs[0], jax.random.key(0))

    def _advance(self, vector: Array, state: PyTree, inputs: Inputs) -> PyTree:
        learner, initial_state = self._start_trial(vector, inputs)
        return step_trial(learner, state, initial_state, inputs[0])


def compile_sum(
    step: CohortStep, layout: BatchLayout, chunks: list[Inputs], *, derivatives: bool = False
) -> StepSum | None:
    """Return the kernel for the lanes of all `chunks`, or None if the learner needs XLA."""
    inputs = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *chunks)
    state = step.describe_state(jax.tree.map(lambda array: array[0, 0], inputs))
    function: Step = step.add_log_likelihood
    if derivatives:
        tangent = eqx.filter(state, lambda leaf: jnp.issubdtype(leaf.dtype, jnp.inexact))
        function, state = step.add_derivatives, (state, *[tangent] * step.value_count)
    lengths = np.concatenate(layout.rows >= 0, axis=1).sum(axis=0)
    try:
        return StepSum(function, step.value_count, state, inputs, lengths)
    except UnsupportedStepError:
        return None


def _split_log_likelihood(
    distributions: dict[str, Distribution], trial: TrialBatch
) -> tuple[Array, Array]:
    """Return `term` and `divisor` such that the trial's log likelihood is `term - log(divisor)`."""
    term, divisor = jnp.zeros(()), jnp.ones(())
    for name, distribution in distributions.items():
        value, observed = trial.response[name]
        parts = _split_log_probability(distribution, value)
        term += jnp.where(trial.scored & observed, parts[0], 0)
        divisor *= jnp.where(trial.scored & observed, parts[1], 1)
    return term, divisor


def _split_log_probability(distribution: Distribution, value: Array) -> tuple[ArrayLike, ArrayLike]:
    if not isinstance(distribution, Categorical):
        return distribution.log_prob(value), 1.0
    logits = distribution.logits
    if len(logits) == 2:  # one exponential instead of two
        difference = logits[1] - logits[0]
        term = jnp.minimum(jnp.where(value == 1, difference, -difference), 0)
        return term, 1 + jnp.exp(-jnp.abs(difference))
    logits -= logits.max()
    return jax.lax.select_n(value.astype(int), *logits), jnp.exp(logits).sum()
