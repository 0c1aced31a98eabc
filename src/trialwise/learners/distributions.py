"""The distribution of one response field, which a learner's `respond` returns."""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray


class Distribution(Protocol):
    """A distribution over one response field of one trial. It is a pytree of arrays."""

    def log_prob(self, choice: Array) -> Array:
        """Return the log probability of the value `choice`; a log density for a time."""

    def sample(self, key: PRNGKeyArray) -> Array:
        """Draw a value."""

    def linearised(self, choice: Array) -> tuple[Array, Array]:
        """Return `rows` and `residuals` for Gauss-Newton fitting.

        With D the Jacobian of `rows`, the gradient of `log_prob` is `residuals @ D` and the
        information is `D.T @ D`. `(log_prob[None], ones)` is valid for any distribution.
        """


class Categorical(NamedTuple):
    """A softmax over options. Options are the first axis; any further axes are a batch."""

    logits: Float[Array, " options *batch"]

    @classmethod
    def from_probabilities(cls, probabilities: Array, lapse: ArrayLike = 0.0) -> Categorical:
        """Return the mixture of `probabilities` with a uniform choice of weight `lapse`."""
        return cls(jnp.log((1 - lapse) * probabilities + lapse / len(probabilities) + 1e-12))

    @property
    def probabilities(self) -> Float[Array, " options *batch"]:
        """Each option's probability."""
        return jax.nn.softmax(self.logits, axis=0)

    def log_prob(self, choice: Array) -> Float[Array, " *batch"]:
        """The log probability of the option with index `choice`."""
        index = jnp.asarray(choice).astype(int)  # a second choice is stored as a float
        is_chosen = jax.nn.one_hot(index, len(self.logits), axis=0, dtype=bool)
        return jnp.where(is_chosen, jax.nn.log_softmax(self.logits, axis=0), 0).sum(axis=0)

    def sample(self, key: PRNGKeyArray) -> Array:
        """Draw an option's index."""
        cumulative = jnp.cumsum(self.probabilities, axis=0)
        return (
            jax.random.uniform(key, cumulative.shape[1:]) * cumulative[-1] >= cumulative[:-1]
        ).sum(axis=0)

    def linearised(self, choice: Array) -> tuple[Array, Array]:
        """Return the exact Fisher information in `options - 1` rows.

        A softmax factorizes into binary decisions between one option and all later options, and
        their scores are uncorrelated.
        """
        probabilities = jax.lax.stop_gradient(self.probabilities)
        rows, residuals = [], []
        remaining_logit = self.logits[-1]
        for option in reversed(range(len(self.logits) - 1)):
            log_odds = self.logits[option] - remaining_logit
            remaining_logit = jnp.logaddexp(remaining_logit, self.logits[option])
            constant_log_odds = jax.lax.stop_gradient(log_odds)
            p_option, p_later = (
                jax.nn.sigmoid(constant_log_odds),
                jax.nn.sigmoid(-constant_log_odds),
            )
            weight = jnp.sqrt(probabilities[option:].sum(axis=0) * p_option * p_later + 1e-12)
            rows.append(weight * log_odds)
            residuals.append(((choice == option) * p_later - (choice > option) * p_option) / weight)
        return jnp.stack(rows), jnp.stack(residuals)
