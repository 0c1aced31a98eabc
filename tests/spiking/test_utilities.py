import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from trialwise import InputError, spiking
from trialwise.report.spiking_plots import membrane, raster, time_scales


@given(st.lists(st.floats(0.01, 0.999), min_size=1, max_size=4))
def test_time_scale_conversions_match_definitions(decays):
    decays = np.array(decays)
    np.testing.assert_allclose(decays ** spiking.half_life(decays), 0.5)
    np.testing.assert_allclose(decays ** spiking.time_constant(decays), 1 / np.e)
    series = decays ** np.arange(30_000)[:, None]
    np.testing.assert_allclose(spiking.horizon(decays), series.sum(axis=0))
    np.testing.assert_allclose(spiking.decay_for_horizon(spiking.horizon(decays)), decays)
    np.testing.assert_allclose(spiking.decay_for_half_life(spiking.half_life(decays)), decays)


def test_initializers_match_their_distributions():
    initial_values = spiking.initial_values("DSRLITS", 5000, "uniform")
    distributions = {"scale": stats.norm(1, 0.5), "rec_weight": stats.norm(0, 0.1)}
    assert len({values[0] for values in initial_values.values()}) == 12
    for name, values in initial_values.items():
        assert stats.kstest(values, distributions.get(name[4:], stats.uniform).cdf).pvalue > 1e-3
    horizons = spiking.horizon(spiking.initial_values("LI", 5000, "log-uniform", steps=784)["beta"])
    assert stats.kstest(horizons, stats.loguniform(1, 784).cdf).pvalue > 1e-3
    shared = spiking.layer("LI", 3, **spiking.initial_values("LI", 3, "sequence-length", steps=784))
    assert shared.beta.tolist() == pytest.approx(0.998724489796)


def test_rate_code_fires_independently_at_its_rates():
    spikes = spiking.rate_code([0, 0.5, 1], 200_000, low=0.01, high=0.05)
    np.testing.assert_allclose(spikes.mean(axis=0), [0.01, 0.03, 0.05], atol=0.002)  # 4 errors
    assert np.abs(np.corrcoef(spikes.T) - np.eye(3)).max() < 0.01
    assert spiking.rate_code([0, 1], 300_000).mean(axis=0).tolist() == [0, 1]
    with pytest.raises(InputError, match="contains 255"):
        spiking.rate_code([0, 255], 3)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8), st.integers(2, 200))
def test_latency_code_is_invertible(values, steps):
    spikes, values = spiking.latency_code(values, steps), np.array(values)
    assert spikes.sum(axis=0).tolist() == (values > 0).tolist()
    decoded = 1 - spikes.argmax(axis=0) / (steps - 1)
    assert (np.abs(decoded - values)[values > 0] <= 0.5 / (steps - 1) + 1e-9).all()


@given(st.lists(st.floats(-0.1, 0.1), min_size=1, max_size=50))
def test_delta_code_follows_a_slow_signal_to_within_its_threshold(changes):
    signal = np.cumsum(changes)
    reconstruction = signal[0] + 0.1 * spiking.delta_code(signal, 0.1).cumsum()
    assert np.abs(reconstruction - signal).max() <= 0.1 + 1e-9


def test_plots_contain_spikes_potentials_and_horizons():
    cell, x = spiking.layer("LIT", 2, beta=[0.5, 0.9]), np.array([[0.4, -2], [1, 0], [0, 0]])
    positive, negative = raster(cell.run(x)[0]).axes[0].collections
    assert [tuple(line.mean(axis=0)) for line in positive.get_segments()] == [(1, 0)]
    assert [tuple(line.mean(axis=0)) for line in negative.get_segments()] == [(0, 1)]
    trace = membrane(cell, x).axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(trace, [0.4, 1.2, 0.1], atol=1e-6)
    np.testing.assert_allclose(time_scales(cell).axes[0].lines[0].get_xdata(), [2, 10], rtol=1e-5)
