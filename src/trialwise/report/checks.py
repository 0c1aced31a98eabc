"""The section of a report on posterior predictive checks."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from trialwise.report.page import Page
from trialwise.report.plots import (
    BLUE,
    ORANGE,
    Plot,
    add_legend_above,
    apply_style,
    create_panels,
    shorten_label,
)
from trialwise.studies.checks import BIN_TITLES, POOLED, PredictiveChecks

_MAX_PANELS = 12


def add_check_summary(page: Page, checks: PredictiveChecks, subject: str = "") -> None:
    """Add the sentence that names the worst misfit, as a warning if any check fails."""
    page.add_text(
        f"{subject}: " * bool(subject) + checks.describe(), warning=checks.flagged_count > 0
    )


def add_checks(page: Page, checks: PredictiveChecks, subject: str = "the model") -> None:
    """Add a section with the pooled statistics, the worst stratified one, and the table."""
    if (worst := checks.worst) is None:
        return
    table = checks.table
    page.add_heading("Predictive checks")
    caption = (
        f"Means over participants. Each was simulated {checks.replications} times from {subject} "
        "on their own design. Bars are 90% predictive intervals, and crosses mark failed checks."
    )
    page.add_figure(_plot_checks(table[table["by"] == POOLED], "statistic"), caption)
    if worst["by"] != POOLED:
        rows = table[(table["by"] == worst["by"]) & (table["statistic"] == worst["statistic"])]
        caption = f"The statistic with the largest score, {worst['statistic']}, by {worst['by']}."
        page.add_figure(_plot_checks(rows, "stratum"), caption)
    ranked = table.iloc[np.argsort(-table["z"].abs(), kind="stable")].drop(columns="level")
    page.add_table(ranked, collapsed_label="Every check, worst first")


def add_time_quantiles(page: Page, checks: Mapping[str, PredictiveChecks]) -> None:
    """Add a figure of real and simulated response times, with a panel for each named model."""
    tables = {name: item.table for name, item in checks.items() if not item.skipped}
    if not tables:
        return
    table = pd.concat(tables, names=["model"]).reset_index("model")
    rows = table[(table["by"] == POOLED) & (table["statistic"] == "response time")]
    if len(rows):
        page.add_figure(
            _plot_checks(rows, "model"),
            "Quantiles of the response times, in seconds, as means over participants. Bars are "
            "90% predictive intervals, and crosses mark failed checks.",
        )


@apply_style
def _plot_checks(table: pd.DataFrame, panel_column: str) -> Plot:
    groups = list(table.groupby(panel_column, sort=False))[:_MAX_PANELS]
    figure, axes = create_panels(len(groups), height=2.6, sharey=panel_column != "statistic")
    for axis, (name, rows) in zip(axes, groups, strict=True):
        positions, flagged = np.arange(len(rows)), rows["flagged"].to_numpy()
        margin, statistic = rows["high"] - rows["simulated"], rows["statistic"].iloc[0]
        axis.errorbar(positions, rows["simulated"], margin, color=BLUE, label="Simulated")
        axis.plot(positions, rows["observed"], "o", color="black", ms=4, label="Data")
        axis.plot(positions[flagged], rows["observed"][flagged], "x", color=ORANGE, ms=10, mew=2)
        axis.set_xticks(positions, [label.replace(", ", "\n") for label in rows["bin"]], fontsize=8)
        title = f"{rows['by'].iloc[0]} {name}" if panel_column == "stratum" else name
        axis.set(title=shorten_label(title), xlim=(-0.4, len(rows) - 0.6))
        axis.set_ylabel(shorten_label(statistic) if panel_column == "stratum" else "")
        axis.set_xlabel(BIN_TITLES.get(statistic, "Trial (of its cue) in block"))
    add_legend_above(axes[0], fontsize=8)
    return figure
