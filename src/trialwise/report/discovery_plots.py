"""Plots of discovered equations."""

import numpy as np

from trialwise.data.behaviour import compute_history_kernels
from trialwise.discovery.equations.continuous_responses import (
    predict_moments,
    tabulate_learning_rates,
)
from trialwise.discovery.equations.model import EquationModel
from trialwise.report.plots import (
    BLUE,
    COLOURS,
    GREEN,
    GREY,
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
from trialwise.studies.discover import Discovery
from trialwise.studies.held_out import FINAL

MAX_LINES, MAX_TRIALS, MAX_STATES, MAX_OPTIONS = 150, 200, 2, 6


@apply_style
def plot_path(result: Discovery) -> Plot:
    """Trial likelihood against the number of terms."""
    figure, (axes,) = create_panels(height=3.6)
    path, scores = result.path, result.scores.set_index("model")
    chosen = path[path["chosen"]]
    axes.plot(path["terms"], path["validation_likelihood"], "o-", ms=4, label="validation")
    axes.plot(path["terms"], path["test_likelihood"], "s-", ms=4, label="held out")
    axes.axvline(chosen["terms"].item(), color=GREY, lw=1, label="chosen")
    final = scores.loc[FINAL]
    axes.plot(final.iloc[1], final.iloc[0], "*", ms=13, color="black", label="final, held out")
    for level in result.baseline_likelihoods:
        axes.axhline(level, color=GREEN, ls="--", label="baseline, held out")
    levels = np.r_[chosen.iloc[0, 1:3].to_numpy(float), scores["test_likelihood"].iloc[[0, -1]]]
    floor = levels.min() - max(np.ptp(levels) / 2, min(0.02, levels.min() / 10))
    if axes.get_ylim()[0] < floor:  # the smallest models would flatten everything else
        top = max(path.iloc[:, 1:3].to_numpy().max(), levels.max())
        axes.set_ylim(floor, top + 0.08 * (top - floor))
    axes.set(xlabel="Terms", ylabel="Trial likelihood")
    set_integer_ticks(axes.xaxis)
    add_legend_above(axes, columns=3, columnspacing=1)
    return figure


@apply_style
def plot_terms(model: EquationModel) -> Plot:
    """The probability that each participant has each term."""
    names = model.term_names["module"] + ": " + model.term_names["term"]
    figure, (axes,) = create_panels(height=0.5 + compute_rows_height(names))
    order = np.lexsort(model.inclusion[:, np.argsort(model.inclusion.std(axis=0))].round().T)
    image = axes.imshow(
        model.inclusion[order].T,
        aspect="auto",
        cmap="cividis",
        vmin=0,
        vmax=1,
        interpolation="none",
    )
    set_row_labels(axes, names)
    axes.set(xticks=[], xlabel=f"{len(order)} people, sorted by terms")
    axes.figure.colorbar(
        image, label="Inclusion probability", location="top", pad=0.01, ticks=[0, 0.5, 1]
    )
    return figure


@apply_style
def plot_kernels(result: Discovery) -> Plot:
    """How past rewards and choices move each participant's logits, under their equations."""
    figure, axes = create_panels(2)
    assert result.replayed.probabilities is not None
    logits = np.log(np.maximum(result.replayed.probabilities, 1e-12))
    kernels = compute_history_kernels(result.table, result.model.library.dynamics.unit, logits)
    for panel, kernel, title in zip(axes, kernels, ("Reward kernel", "Choice kernel"), strict=True):
        kernel = kernel[np.isfinite(kernel).all(axis=1)]
        lags = np.arange(1, kernel.shape[1] + 1)
        panel.axhline(0, color=GREY, lw=0.8)
        if len(kernel):
            panel.plot(
                lags,
                kernel[:: 1 + len(kernel) // MAX_LINES].T,
                color=BLUE,
                alpha=0.2,
                lw=0.8,
            )
            panel.plot(lags, np.median(kernel, axis=0), "o-", color=ORANGE, lw=2, ms=4)
        panel.set(
            title=title, xlabel="Trials ago", xticks=lags, ylabel="Change in the option's logit"
        )
    return figure


@apply_style
def plot_moves(result: Discovery) -> Plot:
    """The learning rate among moves, and the chance of staying put, against the last error."""
    figure, axes = create_panels(2)
    rates = tabulate_learning_rates(result.model, result.table, result.split.test)
    for panel, name, label in zip(
        axes, ("rate", "stay"), ("Rate among moves", "Stayed put"), strict=True
    ):
        panel.plot(rates["error"], rates[name], "o", label="people")
        if f"model_{name}" in rates:
            panel.plot(rates["error"], rates[f"model_{name}"], label="equations")
        panel.set(xlabel="Size of the last error", ylabel=label)
        panel.set_ylim(min(panel.get_ylim()[0], 0), max(panel.get_ylim()[1], 1))
    axes[0].legend()
    return figure


@apply_style
def plot_participant(result: Discovery, participant: object) -> Plot:
    """One participant's choices, predictions and states over their first trials."""
    table, memory = result.table, result.replayed.states
    states = [name for name in result.model.architecture.states if np.ptp(memory[name])]
    states = states if result.mechanism_results is None else states[:MAX_STATES]
    rows = np.flatnonzero(table.participant == table.participants.index(str(participant)))
    rows = rows[:MAX_TRIALS]
    figure, axes = create_panels(stack=1 + len(states), height=1.6 if states else 2.6)
    time, option_count = np.arange(1, len(rows) + 1), len(table.options)
    if result.replayed.probabilities is not None:
        counts = np.bincount(table.choice[rows][table.answered[rows]], minlength=option_count)
        options = np.sort(np.argsort(-counts, kind="stable")[:MAX_OPTIONS])
        labels = [shorten_label(table.options[option], 20) for option in options]
        for option, label, colour in zip(options, labels, COLOURS, strict=False):
            was_chosen = table.answered & (table.choice == option)
            if option_count > 2 or option == 0:  # the second line would mirror the first
                axes[0].plot(time, result.replayed.probabilities[rows, option], color=colour, lw=1)
            times = time[was_chosen[rows]]
            height = -0.1 if option_count == 2 and option == 1 else 1.1
            axes[0].plot(times, np.full(len(times), height), "|", color=colour, label=f" {label}")
        title = "Option" if option_count <= MAX_OPTIONS else "The most chosen options"
        add_legend_above(axes[0], columns=2 if max(map(len, labels)) > 6 else 3, title=title)
        axes[0].set(
            ylabel=f"P({shorten_label(labels[0], 10)})" if option_count == 2 else "Probability",
            yticks=[0, 0.5, 1],
        )
    else:
        axes[0].plot(
            time, predict_moments(result.model, table)["mean"][rows], lw=1, label="mean of a move"
        )
        responses = np.where(table.answered, table.choice, np.nan)[rows]
        axes[0].plot(time, responses, ".", ms=3, label="response")
        axes[0].set_ylabel("Response")
        add_legend_above(axes[0])
    for panel, name in zip(axes[1:], states, strict=True):
        values = memory[name][rows]
        is_by_option = values.shape[1:] == (option_count,)
        panel.plot(time, values[:, options] if is_by_option else values, lw=1)
        panel.set_ylabel(shorten_label(name, 16))
    for panel in axes:
        for start in time[table.start[rows]][1:]:
            panel.axvline(start - 0.5, color=GREY, lw=0.6)
        test_rows = result.split.test[rows]
        panel.fill_between(
            time, 0, 1, test_rows, color="0.92", lw=0, transform=panel.get_xaxis_transform()
        )
    axes[-1].set_xlabel("Trial")
    return figure


@apply_style
def plot_participant_statistics(result: Discovery) -> Plot:
    """Misses, side bias and stay rate over participants."""
    figure, axes = create_panels(3, height=2.2)
    participants = result.people()
    statistics = {
        "Share of trials missed": participants["missed"] / participants["trials"],
        "Share of favourite response": participants["favourite_share"],
        "Stay rate": participants["stay_rate"],
    }
    for panel, (label, values) in zip(axes, statistics.items(), strict=True):
        panel.hist(values.dropna(), np.linspace(0, 1, 26))
        panel.set(xlabel=label, ylabel="Participants")
        set_integer_ticks(panel.yaxis)
    return figure
