"""A recurrent matrix product whose weight gradient is computed once, after the loop over time.

Ordinary backpropagation adds an `[n, n]` outer product to that gradient at every step, which costs
more than the rest of the step when the batch is small. Here each step's backward pass only writes
its spikes into the cotangent of a placeholder. One product combines them with the cotangent of the
layer's input. This supports first-order reverse-mode differentiation.
"""

import math
from functools import partial
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from trialwise.spiking.networks.scan import SAVED_NAME
from trialwise.spiking.networks.sparse_products import is_sparse_faster, multiply_sparse

type Inputs = tuple[Array, Array]  # a layer's input and its placeholder


class Feedback(eqx.Module):
    """The constants of the product: the `weights`, their `transpose`, and the choice of kernel."""

    weights: Float[Array, "n n"]
    transpose: Float[Array, "n n"]
    is_sparse: bool = eqx.field(static=True)

    @classmethod
    def prepare(cls, x: Float[Array, "time *batch n"], weights: Array) -> tuple[Self, Inputs]:
        """Return the feedback and the inputs to scan over."""
        is_sparse = is_sparse_faster(math.prod(x.shape[:-1]), weights)
        constants = jax.lax.stop_gradient(weights)
        return cls(constants, constants.T, is_sparse), _attach_placeholder(x, weights, is_sparse)

    def add_to_input(self, inputs: Inputs, spikes: Array) -> Array:
        """Return one step of the layer's input plus `spikes @ weights.T`."""
        step_input, placeholder = inputs
        return checkpoint_name(step_input + _multiply_spikes(self, spikes, placeholder), SAVED_NAME)

    def multiply(self, rows: Array, matrix: Array) -> Array:
        """Return `rows @ matrix`. For so few rows the sparse kernel is faster at any density."""
        return (
            multiply_sparse(rows, matrix, check_density=False) if self.is_sparse else rows @ matrix
        )


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def _attach_placeholder(x: Array, weights: Array, is_sparse: bool) -> Inputs:
    return x, jnp.zeros_like(x)


def _compute_weight_gradient(is_sparse: bool, _: None, cotangents: Inputs) -> tuple[Array, Array]:
    cotangent, spikes = cotangents
    if is_sparse:
        return cotangent, multiply_sparse(spikes, cotangent, transpose=True).T
    return cotangent, jnp.einsum("...i,...j->ij", cotangent, spikes)


@jax.custom_vjp
def _multiply_spikes(feedback: Feedback, spikes: Array, placeholder: Array) -> Array:
    return feedback.multiply(spikes, feedback.transpose)


def _record_spikes(
    residuals: tuple[Feedback, Array], cotangent: Array
) -> tuple[None, Array, Array]:
    feedback, spikes = residuals
    return None, feedback.multiply(cotangent, feedback.weights), spikes


_attach_placeholder.defvjp(
    lambda *inputs: (_attach_placeholder(*inputs), None), _compute_weight_gradient
)
_multiply_spikes.defvjp(lambda *inputs: (_multiply_spikes(*inputs), inputs[:2]), _record_spikes)
