import jax
import numpy as np
import pytest

from trialwise import spiking


@pytest.fixture(scope="module", autouse=True)
def skip_compiler_optimizations():
    """These arrays are small, so compilation takes most of the time. `trained` is optimized."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(scope="session")
def pulses():
    """An early or a late pulse of the same size, in large units, beside a constant feature."""
    y = np.arange(300) % 2
    x = np.random.default_rng(0).normal(size=(300, 12, 2))
    x[np.arange(300), 1 + 8 * y, 0] += 10
    return x * [500, 0] + [3000, 0.1], np.array(["early", "late"])[y]


@pytest.fixture(scope="session")
def trained(pulses):
    return spiking.train_classifier(pulses, hidden=[16], epochs=15)
