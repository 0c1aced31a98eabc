"""Linear maps between layers and within them."""

import math
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from trialwise._utils.errors import InputError
from trialwise.spiking.networks.sparse_products import is_sparse_faster, multiply_sparse


class Projection(eqx.Module):
    """A linear map, `gain * (weight @ (scale * (x - centre))) + bias`, with fixed normalization.

    Only `weight` and `bias` get gradients. The other fields are calibrated once on data, so that
    one learning rate suits all time constants. A map without a `bias` is not centered.
    """

    weight: Float[Array, "outputs inputs"]
    bias: Float[Array, " outputs"] | None
    centre: Float[Array, " inputs"]
    scale: Float[Array, " inputs"]
    gain: Float[Array, " outputs"]

    @classmethod
    def from_weight(cls, weight: np.ndarray, **overrides: np.ndarray | None) -> Self:
        """Build a projection from NumPy arrays. `scale` defaults to `1 / sqrt(inputs)`."""
        n, inputs = weight.shape
        defaults = {"bias": np.zeros(n), "centre": np.zeros(inputs), "gain": np.ones(n)}
        fields = {"weight": weight, "scale": np.full(inputs, inputs**-0.5), **defaults, **overrides}
        return cls(**jax.tree.map(lambda array: jax.device_put(np.float32(array)), fields))

    def to_affine(self) -> tuple[Array, Array | None]:
        """Return the equivalent weight matrix and bias."""
        centre, scale, gain = jax.lax.stop_gradient((self.centre, self.scale, self.gain))
        weight = gain[:, None] * self.weight * scale
        return weight, None if self.bias is None else self.bias - weight @ centre

    def __call__(self, x: Array) -> Array:
        """Apply the map to the last axis of `x`."""
        return apply_linear(x, *self.to_affine())


def apply_linear(
    x: Array, weight: Array, bias: Array | None, *, may_be_sparse: bool = False
) -> Array:
    """Return `x @ weight.T + bias`, over any leading axes; `may_be_sparse` skips zeros."""
    if x.shape[-1] != weight.shape[1]:
        raise InputError(
            f"A linear map that takes {weight.shape[1]} features was given {x.shape[-1]}. "
            "Make the widths agree."
        )
    x = x.astype(jnp.result_type(x, weight))
    if weight.shape[1] == 1:
        y = x * weight[:, 0]  # a product fuses; a dot cannot
    elif may_be_sparse and is_sparse_faster(math.prod(x.shape[:-1]), weight):
        y = multiply_sparse(x, weight.T.astype(x.dtype))
    else:
        y = x @ weight.T
    return y if bias is None else y + bias
