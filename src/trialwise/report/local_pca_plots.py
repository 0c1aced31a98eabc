"""Plots of mixtures of local PCA."""

from collections.abc import Mapping, Sequence
from itertools import combinations, compress, islice
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from trialwise.report.plots import (
    BLUE,
    GREY,
    Plot,
    add_legend_above,
    apply_style,
    create_panels,
    get_marker_style,
    set_decimal_ticks,
    set_integer_ticks,
    shorten_label,
)

if TYPE_CHECKING:
    from trialwise.local_pca.dimensionality import Dimensionality
    from trialwise.local_pca.estimator import LocalPCA

MAX_POINTS, MAX_OUTLINES = 3000, 100


@apply_style
def plot_ratios(curves: Sequence["Dimensionality"], title: str = "") -> Plot:
    """Plot the ratios of successive mean eigenvalues, with one line for each neighbourhood size."""
    figure, (axes,) = create_panels(height=3.7)
    for index, curve in enumerate(curves):
        label = f"{curve.k} neighbours: {curve.estimate}"
        axes.plot(
            np.arange(len(curve.ratios)) + 1, curve.ratios, label=label, **get_marker_style(index)
        )
    axes.set(xlabel="Directions, l", ylabel="eigenvalue l / eigenvalue l + 1", title=title)
    axes.set_ylim(bottom=0)
    set_integer_ticks(axes.xaxis)
    add_legend_above(axes, title="Estimate with")
    return figure


@apply_style
def plot_units(model: "LocalPCA", rows: ArrayLike) -> Plot:
    """Plot the rows and the units' 2-SD outlines in the first three columns."""
    values = np.asarray(rows, dtype=float)
    values = values[:: -(-len(values) // MAX_POINTS)]
    pairs = list(combinations(np.flatnonzero(model.scaler_.varies)[:3], 2))
    figure, all_axes = create_panels(max(len(pairs), 1), height=2.8 if len(pairs) > 1 else 4.5)
    angle = np.linspace(0, 2 * np.pi, 60)
    circle = 2 * np.stack([np.cos(angle), np.sin(angle)])
    style = {"color": BLUE, "linewidth": 0.8, "alpha": 1 if len(model.weights_) <= 20 else 0.35}
    for axes, pair in zip(all_axes, map(list, pairs), strict=False):
        axes.plot(*values[:, pair].T, ".", markersize=2, color="0.35", zorder=3)
        for centre, directions, variances, residual, _ in islice(
            zip(*model.units_.drop_unused(), strict=True), MAX_OUTLINES
        ):
            projected = directions[:, pair]
            covariance = projected.T * (variances - residual) @ projected + residual * np.eye(2)
            outline = np.tile(centre, (len(angle), 1))
            outline[:, pair] += (np.linalg.cholesky(covariance) @ circle).T
            axes.plot(*model.scaler_.inverse_transform(outline)[:, pair].T, **style)
        axes.set(
            xlabel=shorten_label(model.columns_[pair[0]]),
            ylabel=shorten_label(model.columns_[pair[1]]),
        )
        is_log = model.scaler_.constraints.is_log[pair]
        axes.set(xscale="log" if is_log[0] else "linear", yscale="log" if is_log[1] else "linear")
        for axis in compress((axes.xaxis, axes.yaxis), is_log):
            axis.get_major_locator().set_params(numticks=4)
            set_decimal_ticks(axis)
    return figure


@apply_style
def plot_chains(chains: Mapping[str, np.ndarray]) -> Plot:
    """Plot each model's squared error after each link of a chain."""
    figure, (axes,) = create_panels(height=3.7)
    for index, (name, errors) in enumerate(chains.items()):
        axes.plot(np.arange(len(errors)) + 1, errors, label=name, **get_marker_style(index))
    axes.set(xlabel="link", ylabel="mean squared error")
    if min(map(np.min, chains.values())) > 0 and np.ptp(np.log10(list(chains.values()))) > 1.5:
        axes.set_yscale("log")
        set_decimal_ticks(axes.yaxis)
    set_integer_ticks(axes.xaxis)
    add_legend_above(axes, columnspacing=1)
    return figure


@apply_style
def plot_ring(points: pd.DataFrame, models: Sequence[str]) -> Plot:
    """Plot some models' completions of y from x, over the true circle."""
    figure, all_axes = create_panels(len(models), height=2.8, sharey=True)
    angle = np.linspace(0, 2 * np.pi, 200)
    for axes, name in zip(all_axes, models, strict=True):
        axes.plot(np.cos(angle), np.sin(angle), color=GREY, linewidth=0.8)
        axes.plot(points["x"], points[name], ".", markersize=3)
        axes.set(title=name, xlabel="x (given)", ylabel="y (completed)", aspect="equal")
    return figure
