"""The kernels for sparse products, against dense products."""

from functools import partial

import equinox as eqx
import jax
import numpy as np
import pytest

from trialwise.spiking import Network, layer
from trialwise.spiking.networks.linear import Projection
from trialwise.spiking.networks.sparse_kernels import register_kernel
from trialwise.spiking.networks.sparse_products import is_sparse_faster, multiply_sparse


def sample_integers(*shape, density=1.0):
    """Small integers, whose sums are exact in any order."""
    rng = np.random.default_rng(shape)
    return np.float32(rng.integers(-3, 4, shape) * (rng.random(shape) < density))


def test_xla_accepts_the_kernel():
    """A failure means that `API_MINOR` and the offsets need checking against jaxlib's header."""
    assert register_kernel()


@pytest.mark.parametrize(
    ("row_count", "input_count", "output_count", "density"),
    [(1, 5, 3, 0.4), (7, 75, 70, 0.2), (6, 64, 32, 1.0)],
)
def test_product_and_derivatives_match_numpy(row_count, input_count, output_count, density):
    x = sample_integers(row_count, input_count, density=density)
    weight, tangent = sample_integers(2, input_count, output_count)
    cotangent = sample_integers(row_count, output_count)

    @jax.jit
    def differentiate(x, weight):
        product, pullback = jax.vjp(multiply_sparse, x, weight)
        forward = jax.jvp(partial(multiply_sparse, x), (weight,), (tangent,))[1]
        batched = jax.vmap(multiply_sparse, (0, None))(x[None], weight)[0]
        return product, *pullback(cotangent), forward, batched

    expected = x @ weight, cotangent @ weight.T, x.T @ cotangent, x @ tangent, x @ weight
    for actual_array, expected_array in zip(differentiate(x, weight), expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array)


def test_nan_reaches_its_own_row_only():
    x, weight = sample_integers(6, 40, density=0.2), sample_integers(40, 32)
    x[0, 3] = x[3, 39] = np.nan
    np.testing.assert_array_equal(multiply_sparse(x, weight), x @ weight)


def test_recurrent_network_gradient_matches_dense_float64():
    n, steps, batch_size = 51, 16, 128
    weights = sample_integers(2, n, n) / 16
    x = sample_integers(steps, batch_size, n) / 4 + 1 / 128
    mask = np.arange(steps)[:, None] < 8 + np.arange(batch_size) % 9
    cell = layer("LIB", n, beta=0.5, threshold=0.7, reset="zero", recurrent_weights=weights[1])
    network = Network([cell, Projection.from_weight(weights[0], scale=np.ones(n))])
    assert is_sparse_faster(steps * batch_size, weights[0]) or jax.default_backend() != "cpu"

    @eqx.filter_jit
    @partial(eqx.filter_grad, has_aux=True)
    def compute_gradient(inputs):
        y = inputs[0].run(inputs[1], mask=mask)[0]
        return (y * x).sum(), y

    actual = jax.tree.leaves(compute_gradient((network, x)))
    with jax.enable_x64(True):
        expected = jax.tree.leaves(compute_gradient(jax.tree.map(np.float64, (network, x))))
    for actual_array, expected_array in zip(actual, map(np.asarray, expected), strict=True):
        tolerance = 1e-5 * np.abs(expected_array).max()
        np.testing.assert_allclose(actual_array, expected_array, atol=tolerance)
