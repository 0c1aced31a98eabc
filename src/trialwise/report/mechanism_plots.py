"""Plots of discovered mechanisms."""

import numpy as np
import pandas as pd

from trialwise.report.plots import (
    BLUE,
    GREEN,
    GREY,
    HALF_WIDTH,
    ORANGE,
    Plot,
    add_legend_above,
    apply_style,
    compute_rows_height,
    create_panels,
    set_integer_ticks,
    set_row_labels,
    shorten_label,
)
from trialwise.studies.mechanism_results import MechanismResults


@apply_style
def plot_ladder(results: MechanismResults, baseline: pd.Series) -> Plot:
    """Plot the held-out likelihood as mechanisms are added, and their selection frequencies."""
    ladder, mechanisms = results.ladder, results.mechanisms
    names = [f"guessing ({ladder['test_likelihood'].iloc[0]:.3f})", *("+ " + mechanisms["name"])]
    figure, (score_axes, frequency_axes) = create_panels(2, height=0.4 + compute_rows_height(names))
    rungs, scores = np.arange(len(ladder)), ladder["test_likelihood"].to_numpy()
    score_axes.plot(scores, rungs, "o-", color=BLUE, ms=4)
    sufficient = ladder["sufficient"].to_numpy(bool)
    score_axes.plot(
        scores[sufficient], rungs[sufficient], "*", color=ORANGE, ms=13, label="95% of the gain"
    )
    for level in baseline:
        score_axes.axvline(level, color=GREEN, ls="--", label="baseline")
    score_axes.set_xlabel("Held-out trial likelihood")
    if len(mechanisms) > 2:  # the step from guessing would compress all others
        levels = np.r_[scores[1:], baseline]
        margin = 0.1 * np.ptp(levels) + 1e-4
        score_axes.set_xlim(levels.min() - 2 * margin, levels.max() + margin)
        score_axes.locator_params("x", nbins=4)
        names[0] = names[0].replace(")", ", off scale)")
    add_legend_above(score_axes)
    colours = np.where(mechanisms["established"].astype(bool), BLUE, GREY)
    frequency_axes.barh(rungs[1:], mechanisms["selection_frequency"].fillna(0), 0.6, color=colours)
    frequency_axes.axvline(0.8, color="black", lw=1, ls=":", label="established from here")
    frequency_axes.set(xlabel="Selection frequency", xlim=(0, 1))
    add_legend_above(frequency_axes)
    set_row_labels(score_axes, names)
    set_row_labels(frequency_axes, ["", *mechanisms["name"]])
    return figure


@apply_style
def plot_mechanism(signature: pd.DataFrame, estimates: pd.DataFrame | None) -> Plot:
    """Plot a mechanism's signature, and any `estimates` of a parameter with their intervals."""
    figure, axes = create_panels(1 if estimates is None else 2, height=2.7, width=HALF_WIDTH)
    signature_axes, spread_axes = axes[0], axes[-1]
    if len(signature):
        signal = signature["feature"]
        signature_axes.errorbar(
            signal,
            signature["observed"],
            signature["observed_error"],
            fmt="o",
            color="black",
            ms=4,
            label="observed",
        )
        signature_axes.plot(signal, signature["predicted"], color=BLUE, label="model")
        signature_axes.plot(
            signal, signature["predicted_without"], "--", color=ORANGE, label="without it"
        )
        add_legend_above(signature_axes, columns=3, columnspacing=1)
    signature_axes.set(xlabel="The mechanism's signal for an option", ylabel="Choice rate")
    if estimates is None:
        return figure
    ordered = estimates.sort_values("estimate")
    ranks = np.arange(1, len(ordered) + 1)
    spread_axes.fill_between(
        ranks, ordered["low"], ordered["high"], step="mid", color=BLUE, alpha=0.2, lw=0
    )
    spread_axes.plot(ranks, ordered["estimate"], ".", color=BLUE, ms=4)
    spread_axes.axhline(0, color=GREY, lw=0.8)
    spread_axes.set(
        xlabel="Participants, sorted",
        ylabel=shorten_label(ordered["term"].iloc[0].replace("_", " ")),
    )
    set_integer_ticks(spread_axes.xaxis)
    return figure


@apply_style
def plot_presence(results: MechanismResults) -> Plot:
    """Plot the probability that each participant has each mechanism, sorted by subgroup."""
    names, presence = results.mechanisms["name"], results.presence[results.mechanisms["key"]]
    figure, (axes,) = create_panels(height=0.5 + compute_rows_height(names))
    subgroups = pd.factorize(results.subgroups.reindex(presence.index), sort=True)[0]
    order = np.lexsort([*presence.to_numpy().round().T[::-1], subgroups])
    image = axes.imshow(
        presence.to_numpy()[order].T,
        aspect="auto",
        cmap="cividis",
        vmin=0,
        vmax=1,
        interpolation="none",
    )
    for boundary in np.flatnonzero(np.diff(subgroups[order])):
        axes.axvline(boundary + 0.5, color="white", lw=2)
    set_row_labels(axes, names)
    axes.set(xticks=[], xlabel=f"{len(order)} participants")
    axes.figure.colorbar(
        image, label="Probability of having it", location="top", pad=0.01, ticks=[0, 0.5, 1]
    )
    return figure
