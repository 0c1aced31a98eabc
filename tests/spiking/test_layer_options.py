"""Recurrent weights, adaptation, the reset to zero, masks and NaN."""

import equinox as eqx
import jax
import numpy as np
import pytest

from trialwise import InputError
from trialwise.spiking import Network, firing_rate_penalty, layer


def sample_noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def test_reset_to_zero_discards_the_excess():
    record = layer("LIB", 1, reset="zero").record([[0.6], [0.6], [0.6], [0.6], [0]])
    np.testing.assert_allclose(record["mem"][:, 0], [0.6, 1.14, 0.6, 1.14, 0], atol=1e-6)
    record = layer("DLIT", 1, reset="zero").record([[-3.0], [0.5]])
    assert (record["pos_mem"] + record["neg_mem"]).ravel().tolist() == [-3, 0.5]


def test_current_adaptation_matches_baronig_equations():
    """The SE-adLIF neuron of arXiv:2408.07517, in its own symbols, with recurrent weights."""
    alpha, beta, a, b = 0.9, 0.98, 60.0, 30.0
    inputs, weights = 20 * sample_noise(200, 3), 10 * sample_noise(3, 3)
    u, w, spikes, expected = 0, 0, np.zeros(3), []
    for x in inputs:
        u = alpha * u + (1 - alpha) * (x + weights @ spikes - w)
        spikes = u > 1
        u = u * (1 - spikes)
        w = beta * w + (1 - beta) * (a * u + b * spikes)
        expected.append(spikes)
    gain = 1 - alpha
    values = {"beta": alpha, "rho": beta, "coupling": gain * (1 - beta) * a}
    values |= {"adapt_weight": gain * b, "recurrent_weights": gain * weights}
    cell = layer("LIB", 3, reset="zero", adaptation="current", **values)
    assert 0.1 < np.mean(expected) < 0.5
    np.testing.assert_array_equal(cell.run(gain * inputs)[0], expected)


def test_threshold_adaptation_follows_a_trace_of_spikes():
    """Yin et al. (2021): the threshold is its baseline plus 1.8 times the trace."""
    trace, potential, spike, expected = 0, 0, 0, []
    for _ in range(60):
        trace = 0.95 * trace + 0.05 * spike
        potential = 0.9 * potential * (1 - spike) + 0.7
        spike = potential >= 1 + 1.8 * trace
        expected.append(spike)
    assert sum(expected[:20]) > sum(expected[-20:])
    for name, sign in (("LIB", 1), ("LIT", -1)):
        cell = layer(name, 1, reset="zero", adaptation="threshold", rho=0.95)
        np.testing.assert_array_equal(
            sign * cell.run(np.full((60, 1), sign * 0.7))[0].T, [expected]
        )


def test_recurrent_gradient_matches_finite_differences():
    x, weights, direction = sample_noise(3, 3, 3)

    def build_layer(weights):
        return layer("SLIB", 3, spike_fn="smooth", adaptation="current", recurrent_weights=weights)

    @eqx.filter_jit
    def compute_loss(cell):
        first, state = cell.run(x)
        second, state = cell(x[0], state)
        return first.sum() + second.sum() + cell.run(x, state)[0].sum()

    with jax.enable_x64(True):
        gradient = eqx.filter_grad(compute_loss)(build_layer(weights)).recurrence.weight
        up, down = (
            float(compute_loss(build_layer(weights + h * direction))) for h in (1e-3, -1e-3)
        )
        # The weights are stored in float32, which limits the difference to about 1e-4.
        assert float((gradient * direction).sum()) == pytest.approx((up - down) / 2e-3, rel=2e-3)


def test_masked_steps_are_skipped():
    cell = layer("SRLITS", 3, adaptation="current", recurrent_weights=sample_noise(3, 3))
    network = Network([eqx.nn.Linear(2, 3, key=jax.random.key(0)), cell])
    x, mask = (
        9 * sample_noise(8, 2, 2),
        np.array([[0, 0, 1, 1, 0, 1, 1, 1], [1] * 5 + [0] * 3]).T > 0,
    )
    y, state = network.run(np.where(mask[..., None], x, np.nan), mask=mask)
    expected, expected_state = network.run(np.stack([x[mask[:, k], k] for k in (0, 1)], axis=1))
    assert expected.any()
    assert not y[~mask].any()
    np.testing.assert_allclose(y.swapaxes(0, 1)[mask.T], np.concatenate(expected.swapaxes(0, 1)))
    np.testing.assert_allclose(state[1]["mem"], expected_state[1]["mem"], atol=1e-5)
    assert firing_rate_penalty(y, mask=mask) == pytest.approx(firing_rate_penalty(expected))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LIB", {}),
        ("DSLI", {}),
        ("DSRLITS", {"spike_fn": "atan"}),
        ("LIT", {"spike_fn": "stochastic"}),
        ("LIB", {"spike_fn": "strict", "reset": "zero"}),
    ],
)
def test_nan_propagates_under_jit(name, options):
    x = np.ones((4, 2))
    x[1, 0] = np.nan
    y = jax.jit(lambda x: layer(name, 2, **options).run(x, key=jax.random.key(0))[0])(x)
    assert np.isnan(y).T.tolist() == [[False, True, True, True], [False] * 4]


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: layer("LIB", 2, reset="zeros"), "Did you mean 'zero'"),
        (lambda: layer("LI", 2, adaptation="current"), "emits no spikes"),
        (lambda: layer("LIB", 2, rho=0.9), "no LIB parameter 'rho'"),
        (lambda: layer("LIB", 2, adaptation="current", coupling=1), "between 0 and 1"),
        (lambda: layer("LIB", 2, recurrent_weights=np.eye(3)), r"shape \(2, 2\)"),
        (lambda: layer("LIB", 2).run(np.ones((4, 3, 2)), mask=np.ones((3, 4), bool)), "`mask`"),
    ],
)
def test_invalid_options_raise_input_error(invalid_call, message):
    with pytest.raises(InputError, match=message):
        invalid_call()
