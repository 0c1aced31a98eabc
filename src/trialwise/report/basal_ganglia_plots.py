"""Plots of the basal ganglia: learning curves, rasters with rates, and weights."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch, Rectangle
from matplotlib.path import Path

from trialwise.basal_ganglia.circuit import Circuit
from trialwise.basal_ganglia.recording import Recording
from trialwise.report.plots import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    Plot,
    apply_style,
    create_panels,
    get_marker_style,
    set_integer_ticks,
    shorten_label,
)
from trialwise.studies.basal_ganglia import Learning, Sweep

RATE_WINDOW_MS = 15
_STEP_GRID = {"left": 0.24, "right": 0.93, "bottom": 0.2, "top": 0.88, "height_ratios": [3, 2]}


def _average_over_runs(result: Learning, name: str) -> np.ndarray:
    """Average an attribute over runs by epoch; a stopped run repeats its last value."""
    epochs = np.arange(max(run.epochs for run in result.runs))
    padded = [getattr(run, name)[np.minimum(epochs, run.epochs - 1)] for run in result.runs]
    return np.mean(padded, axis=0)


@apply_style
def plot_learning(result: Learning) -> Plot:
    """Each run's reward by epoch, and the mean share correct at each step."""
    figure, (left, right) = create_panels(2, sharex=True)
    for run in result.runs:
        style = {"color": BLUE if run.learned else ORANGE, "alpha": 0.6, "linewidth": 1}
        left.plot(np.arange(run.epochs) + 1, run.rewards, marker=".", markevery=[-1], **style)
    left.axhline(result.training.criterion, color=GREY, linestyle="--", linewidth=1)
    left.axhline(result.training.task.chance, color=GREY, linestyle=":", linewidth=1)
    accuracy = _average_over_runs(result, "accuracy")
    for step, step_accuracy in enumerate(accuracy.T, 1):
        right.plot(
            np.arange(len(step_accuracy)) + 1,
            step_accuracy,
            label=f"Step {step}",
            **get_marker_style(step - 1),
        )
    right.axhline(1 / result.training.task.actions, color=GREY, linestyle=":", linewidth=1)
    if result.training.task.length <= len(COLOURS):
        right.legend(loc="upper left", bbox_to_anchor=(1, 1))
    for axes, label in ((left, "Mean reward"), (right, "Share of correct actions")):
        axes.set(xlabel="Epoch", ylabel=label, ylim=(0, 1.03))
        set_integer_ticks(axes.xaxis)
    return figure


def _draw_spikes(axes: Axes, cycles: np.ndarray, neurons: np.ndarray, colour: str) -> None:
    """Draw each spike as a 1 ms segment of one path, which exports much faster than markers."""
    vertices = np.column_stack([cycles, neurons, cycles + 1, neurons]).reshape(-1, 2)
    path = Path(vertices, np.tile([Path.MOVETO, Path.LINETO], len(cycles)))
    style = {"fill": False, "snap": False, "linewidth": 1, "capstyle": "projecting"}
    axes.add_artist(PathPatch(path, color=colour, **style))


@apply_style
def plot_step(recording: Recording, circuit: Circuit, step: int = 0) -> Plot:
    """A raster and the firing rates of every layer through one step, counted from 0."""
    figure, axes = create_panels(len(circuit.layers), stack=2, height=1.2, gridspec_kw=_STEP_GRID)
    figure.set_layout_engine("none")  # measuring the labels of 30 axes would double the time
    chosen = recording.actions[step] if step < len(recording.actions) else -1
    cycle_count = recording.spikes["Motor"].shape[1]
    times = np.arange(0, cycle_count, RATE_WINDOW_MS) + RATE_WINDOW_MS / 2
    for layer, (raster, rate_axes) in zip(circuit.layers, axes.reshape(-1, 2), strict=True):
        extent, rates = (
            recording.places[layer.name],
            recording.pool_rates(layer.name, RATE_WINDOW_MS)[step],
        )
        is_chosen = (np.arange(extent.pools) == chosen) & (layer.pools == "actions")
        other_colour = GREY if is_chosen.any() else BLUE
        cycle, neuron = np.nonzero(recording.spikes[layer.name][step])
        for mask, colour in ((~is_chosen, other_colour), (is_chosen, ORANGE)):
            if mask.any():
                is_selected = mask[neuron // extent.units]
                _draw_spikes(raster, cycle[is_selected], neuron[is_selected] + 1, colour)
                rate_axes.plot(times, rates[:, mask].mean(axis=1), color=colour)
        raster.set(title=shorten_label(layer.name), ylabel="Neuron")
        raster.set(ylim=(extent.size + 1, 0), yticks=[1, extent.size])
        rate_axes.set(
            xlabel="ms",
            ylabel="Hz",
            xlim=(0, cycle_count),
            ylim=(0, max(rate_axes.get_ylim()[1], 10)),
        )
        rate_axes.locator_params(nbins=3)
        raster.xaxis.set_visible(False)
        for panel in (raster, rate_axes):
            panel.yaxis.set_label_coords(-0.22, 0.5)
            panel.axvline(
                1000 * recording.response_times[step], color="black", linestyle=":", linewidth=0.8
            )
    return figure


@apply_style
def plot_weights(result: Learning) -> Plot:
    """The weights from each step's cue to each action's Go and NoGo pool, averaged over runs."""
    task, means = result.training.task, result.weights.groupby(["step", "action"]).mean()
    go, nogo = (means[name].to_numpy().reshape(task.length, -1) for name in ("Go", "NoGo"))
    figure, axes = create_panels(3, height=min(1.5 + 0.35 * task.length, 6))
    colour_limit = max(np.abs(go - nogo).max(), 0.1)
    absolute = {"cmap": "viridis", "vmin": 0, "vmax": 1}
    maps = (
        ("Go", go, absolute),
        ("NoGo", nogo, absolute),
        ("Go − NoGo", go - nogo, {"cmap": "RdBu_r", "vmin": -colour_limit, "vmax": colour_limit}),
    )
    extent = 0.5, task.actions + 0.5, task.length + 0.5, 0.5
    for panel, (title, values, colours) in zip(axes, maps, strict=True):
        panel.figure.colorbar(panel.imshow(values, extent=extent, aspect="auto", **colours))
        for step, action in enumerate(task.target):
            panel.add_patch(Rectangle((action + 0.5, step + 0.5), 1, 1, fill=False, linewidth=2))
        panel.set(title=title, xlabel="Action", ylabel="Step")
        for axis in (panel.xaxis, panel.yaxis):
            set_integer_ticks(axis)
    return figure


@apply_style
def plot_sweep(result: Sweep) -> Plot:
    """The mean learning curve of each value, and the epochs of each run."""
    figure, (left, right) = create_panels(2)
    for position, (value, learning) in enumerate(result.results.items()):
        colour, rewards, runs = (
            COLOURS[position % len(COLOURS)],
            _average_over_runs(learning, "rewards"),
            learning.table,
        )
        style = {"color": colour, "label": shorten_label(value, 12), **get_marker_style(position)}
        left.plot(np.arange(len(rewards)) + 1, rewards, **style)
        positions = position + np.linspace(-0.3, 0.3, len(runs) + 2)[1:-1]
        for mask, marker in ((runs["learned"], "o"), (~runs["learned"], "x")):
            right.plot(positions[mask], runs["epochs"][mask], marker, color=colour)
    for chance in {learning.training.task.chance for learning in result.results.values()}:
        left.axhline(chance, color=GREY, linestyle=":", linewidth=1)
    if len(result.results) <= len(COLOURS):
        left.legend(title=shorten_label(result.parameter), loc="upper left", bbox_to_anchor=(1, 1))
    left.set(xlabel="Epoch", ylabel="Mean reward", ylim=(0, 1.03))
    right.set(
        xlabel=result.parameter, ylabel="Epochs", ylim=(0, 1.05 * result.table["epochs"].max())
    )
    right.set_xlim(-0.5, len(result.results) - 0.5)
    right.set_xticks(
        range(len(result.results)), [shorten_label(value, 12) for value in result.results]
    )
    right.tick_params("x", rotation=45 * (len("".join(map(str, result.results))) > 24))
    for axis in (left.xaxis, right.yaxis):
        set_integer_ticks(axis)
    return figure
