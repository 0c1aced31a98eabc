"""The network of a classifier: its structure, initial values and data-dependent calibration."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import jax.numpy as jnp
import numpy as np

from trialwise._utils.validation import validate_count
from trialwise.spiking.cell import LayerKind, get_layer_kind
from trialwise.spiking.datasets.sequences import Batch, compute_feature_scale
from trialwise.spiking.networks.initializers import initial_values
from trialwise.spiking.networks.layers import Layer, layer
from trialwise.spiking.networks.linear import Projection
from trialwise.spiking.networks.network import Network, Stage

MAX_WIDTH, MAX_DEPTH, MAX_WEIGHTS = 4096, 32, 30_000_000
STEP_READOUT_HORIZONS = (2, 20)
ADAPTIVE_RANGES = {"beta": (5, 100), "rho": (30, 300), "period": (15, 400)}
"""Initial horizons and resonance periods, in steps, of neurons with an adaptation current."""
ADAPTIVE_POTENTIAL_SD = 2.0
RECURRENT_GAIN = 0.3


def validate_network_size(widths: list[int], *, recurrent: bool = False) -> None:
    """Validate the widths, from input to output, against the limits of training."""
    validate_count("The number of hidden layers", len(widths) - 2, 1, MAX_DEPTH)
    hidden = [validate_count("A layer's width", width, 1, MAX_WIDTH) for width in widths[1:-1]]
    weight_count = np.dot(widths[:-1], widths[1:]) + recurrent * np.dot(hidden, hidden)
    validate_count("The number of weights", int(weight_count), 1, MAX_WEIGHTS)


def build_classifier_network(settings: Mapping[str, Any], n_classes: int) -> Network:
    """Build a projection and a layer per hidden width, a moving average and a readout."""
    name, steps, rng = settings["layer"], settings["steps"], np.random.default_rng(settings["seed"])
    widths = [settings["features"], *settings["hidden"]]
    validate_network_size([*widths, n_classes], recurrent=settings["recurrent"])
    options = {"reset": settings["reset"], "adaptation": settings["adaptation"]}
    stages: list[Stage] = []
    for inputs, n in pairwise(widths):
        values = initial_values(name, n, settings["init"], steps=steps, seed=rng)
        if settings["adaptation"] == "current":
            values |= _sample_resonator_values(get_layer_kind(name), n, rng)
        if settings["recurrent"]:
            values["recurrent_weights"] = rng.normal(size=(n, n))
        projection = Projection.from_weight(rng.normal(size=(n, inputs)))
        stages += [projection, layer(name, n, **options, **values)]
    if settings["step_labels"]:
        bounds = STEP_READOUT_HORIZONS
    else:  # any part of an image may be informative; other sequences get shorter horizons too
        bounds = (2 * steps if settings["task"] else max(steps // 12, 2), 2 * steps)
    average = layer("LIEMA", widths[-1], beta=1 - 1 / _sample_log_uniform(bounds, widths[-1], rng))
    return Network([*stages, average, Projection.from_weight(np.zeros((n_classes, widths[-1])))])


def calibrate_network(
    network: Network, sample: Batch, input_gain: float, rng: np.random.Generator
) -> Network:
    """Center and scale each projection on `sample`, so that fast and slow neurons all fire.

    Otherwise a comparison of time scales would mostly compare gains: a horizon of 1,000 steps gives
    500 times the steady-state potential of a horizon of 2. `input_gain` multiplies the result.
    """
    *stages, average, readout = network.stages
    x = np.asarray(sample.x, np.float32).swapaxes(0, 1)
    mask = None if sample.mask is None else sample.mask.T
    is_real = np.ones(x.shape[:2], bool) if mask is None else mask
    deviation = compute_feature_scale(x[is_real])
    for index in range(0, len(stages), 2):
        weight, cell = np.asarray(stages[index].weight), stages[index + 1]
        centre = x[is_real].mean(axis=0, dtype=float)
        scale = _invert_scale(deviation) / np.sqrt(len(deviation))
        current = ((x - centre) * scale).astype(np.float32) @ weight.T
        potential_sd, bias_mean, current_unit = _compute_operating_point(cell)
        response_sd = _compute_subthreshold_potential(cell, current, mask)[is_real].std(axis=0)
        gain = input_gain * potential_sd * _invert_scale(response_sd)
        bias = bias_mean + 0.6 * current_unit * rng.normal(size=cell.n)
        stages[index] = Projection.from_weight(
            weight, bias=bias, centre=centre, scale=scale, gain=gain
        )
        if cell.recurrence is not None:
            recurrence = Projection.from_weight(
                np.asarray(cell.recurrence.weight), bias=None, gain=RECURRENT_GAIN * current_unit
            )
            stages[index + 1] = cell = replace(cell, recurrence=recurrence)
        x = np.asarray(cell.run((gain * current + bias).astype(np.float32), mask=mask)[0])
        deviation = np.full(cell.n, x[is_real].std())
    averages, state = average.run(x, mask=mask)
    rates = np.asarray(averages)[is_real] if sample.labels.ndim == 2 else np.asarray(state["mem"])
    deviation = rates.std(axis=0) + 0.3 * rates.std(axis=0).mean()
    scale = 2 * _invert_scale(deviation) / np.sqrt(len(deviation))
    readout = Projection.from_weight(
        np.asarray(readout.weight), centre=rates.mean(axis=0), scale=scale
    )
    return Network([*stages, average, readout])


def _sample_log_uniform(bounds: tuple[int, int], n: int, rng: np.random.Generator) -> np.ndarray:
    return np.exp(rng.uniform(np.log(bounds[0]), np.log(bounds[1]), n))


def _sample_resonator_values(kind: LayerKind, n: int, rng: np.random.Generator) -> dict[str, Any]:
    """Sample the parameters that make neurons with an adaptation current a bank of resonators."""
    beta_horizon, rho_horizon, period = (
        _sample_log_uniform(bounds, n, rng) for bounds in ADAPTIVE_RANGES.values()
    )
    values: dict[str, Any] = {channel + "beta": 1 - 1 / beta_horizon for channel in kind.channels}
    values |= {name: 1.0 for name in kind.parameters if name.endswith("threshold")}
    coupling = np.minimum((2 * np.pi / period) ** 2, 0.9)
    return values | {"rho": 1 - 1 / rho_horizon, "coupling": coupling, "adapt_weight": 3.0}


def _compute_operating_point(cell: Layer) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each neuron's target potential SD, its mean bias, and its unit of current."""
    values = {name: np.asarray(value) for name, value in cell.values.items()}
    betas = [values[channel + "beta"] for channel in cell.kind.channels]
    leak = np.broadcast_to(1 - np.mean(betas, axis=0), cell.n)
    if cell.kind.adaptation == "current":
        # The currents that raise the potential by 1 in the steady state, and at its first peak.
        steady_unit = leak + values["coupling"] / (1 - values["rho"])
        unit = np.minimum(steady_unit, np.sqrt(leak + values["coupling"]))
        return np.full(cell.n, ADAPTIVE_POTENTIAL_SD), np.zeros(cell.n), unit
    unit = leak ** {"": 1.0, "EMA": 0.0}.get(cell.kind.output, 0.5)
    return unit if cell.kind.output == "EMA" else unit / leak, leak / 2, unit


def _compute_subthreshold_potential(
    cell: Layer, current: np.ndarray, mask: np.ndarray | None
) -> np.ndarray:
    """Return the membrane potential at every step, with spikes disabled."""
    silent = replace(cell, spike_fn="own", own_spike=jnp.zeros_like, recurrence=None)
    record = silent.record(current, mask=mask)
    return np.sum([record[channel + "mem"] for channel in cell.kind.channels], axis=0)


def _invert_scale(deviation: np.ndarray) -> np.ndarray:
    """Return `1 / deviation`, and 1 where `deviation` is 0."""
    return 1 / np.where(deviation > 1e-30, deviation, 1)
