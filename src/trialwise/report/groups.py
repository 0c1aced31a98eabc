"""Effects of groups and covariates, as a report or a section of one."""

import numpy as np
import pandas as pd

from trialwise.data.columns import parse_list
from trialwise.data.table import TrialTable
from trialwise.inference.effects import FALSE_DISCOVERY_RATE
from trialwise.inference.reliability import split_trials
from trialwise.report.directory import Report
from trialwise.report.methods import add_methods
from trialwise.report.page import Page
from trialwise.report.plots import (
    BLUE,
    GREY,
    HALF_WIDTH,
    ORANGE,
    Plot,
    apply_style,
    compute_rows_height,
    create_panels,
    set_row_labels,
    shorten_label,
)
from trialwise.report.sample import add_reward_units, add_sample_description
from trialwise.studies.group_study import Groups

_MAX_PANELS = 12
_KIND_DESCRIPTIONS = {
    "sensitivity": (
        "Choice sensitivity",
        "The factor by which all weights of the logits differ together, as a share of their mean. "
        "A negative effect means noisier choices. A very wide interval means that the weights "
        "differ by no common factor.",
    ),
    "dynamics": (
        "Dynamics",
        "Rates and other quantities that choice noise leaves unchanged.",
    ),
    "weight": (
        "Weights",
        "These scale with choice sensitivity. One is a finding only if it differs both as it "
        "stands (q) and beyond what sensitivity and its state's decay explain (p beyond).",
    ),
    "presence": (
        "Presence of terms",
        "The share of participants who have each term; effects are log odds ratios.",
    ),
}


def build_groups_report(result: Groups) -> Report:
    """Return the page, the summary and the tables of `result`."""
    page = Page("Differences between participants")
    add_sample_description(page, result.table, result.excluded)
    add_reward_units(page, {"this model": result.model})
    add_effects(page, result)
    add_reliability(page, result.reliability, result.table)
    sentences, references = describe_group_tests(result)
    name, method = result.settings["model"], result.model.describe_method()
    sentences.insert(0, f"The model {name} was first {method}.")
    references += result.model.list_references()
    methods = add_methods(page, result.table, result.excluded, sentences, references)
    page.add_settings(result.settings)
    return Report(page, {"methods.txt": methods})


def describe_group_tests(result: Groups) -> tuple[list[str], list[str]]:
    """Return the sentences of a methods paragraph on the tests, and their references."""
    tested = " and ".join(result.effects["column"].unique())
    held = " and ".join(parse_list(result.settings.get("adjust")))  # type: ignore[arg-type]
    sentences = [
        f"The effects of {tested} on each parameter's population mean were estimated from all "
        "trials, by sampling the hierarchical posterior with four Markov chains"
        + (f", with {held} held constant." if held else "."),
        "Each was tested with the t distribution that has the mean and variance of its draws.",
        f"The {len(result.effects)} tests were controlled at a false discovery rate of "
        f"{FALSE_DISCOVERY_RATE:.0%} by the weighted Benjamini-Hochberg procedure (Genovese et "
        "al., 2006).",
    ]
    if (result.effects["kind"] == "weight").any():
        sentences.append(
            "A difference in a weight counted only if choice sensitivity did not explain it."
        )
    return sentences, ["Genovese, Roeder & Wasserman (2006), Biometrika 93, 509-524."]


def add_effects(page: Page, result: Groups) -> None:
    """Add the findings, a plot and every test."""
    page.add_heading("Groups and covariates")
    for line in result.findings():
        page.add_text(line, warning="converge" in line)
    if group := result.settings.get("group"):
        counts = result.people.iloc[:, 1].value_counts(sort=False)
        page.add_text(
            f"Participants by {group}: {', '.join(f'{k} {n}' for k, n in counts.items())}."
        )
    if result.effects["effect_size"].notna().any():
        page.add_figure(
            _plot_effects(result.effects),
            "Effects in SDs over participants, with unadjusted 95% intervals. Orange ones "
            "differ; findings are also filled. A wide interval around 0 is no evidence that "
            f"there is no effect. At most {_MAX_PANELS} contrasts are drawn.",
        )
    names = {"p_beyond_sensitivity": "p beyond", "effect_size": "effect size"}
    for kind, (title, text) in _KIND_DESCRIPTIONS.items():
        rows = result.effects[result.effects["kind"] == kind]
        if len(rows):
            page.add_heading(title)
            page.add_text(text)
            for quantity, (name, sign) in result.meanings().items():
                if kind != "presence" and quantity in set(rows["quantity"]):
                    page.add_text(
                        f"{name[0].upper()}{name[1:]} is {'minus ' * (sign < 0)}{quantity}."
                    )
            rows = rows.assign(
                contrast=rows["column"] + ": " + rows["contrast"],
                finding=np.select([rows["finding"], rows["differs"]], ["yes", "as it stands"], ""),
            )
            rows = rows.drop(
                columns=["column", "kind", "size_low", "size_high", "differs", "level", "converged"]
                + ["rhat", "ess"] * result.converged
                + ["scale"] * (kind != "dynamics")
            )
            rows = rows.dropna(axis=1, how="all")
            for name in rows.columns.intersection(["p", "p_beyond_sensitivity", "q"]):
                rows[name] = [f"{p:.3f}" if not p < 0.001 else "<0.001" for p in rows[name]]
            page.add_table(
                rows.rename(columns=names),
                collapsed_label=f"All {len(rows)} tests" if len(rows) > 15 else None,
            )


def add_reliability(page: Page, reliability: pd.DataFrame, table: TrialTable) -> None:
    """Add the split-half correlations."""
    page.add_heading("Reliability")
    page.add_text(
        f"Correlations over participants between fits to {split_trials(table)[1]}, with 95% "
        "intervals, and the Spearman-Brown prediction for all trials. Below about 0.7 at full "
        "length, a quantity says little about any one participant."
    )
    rows = reliability.drop(columns="level").rename(columns={"full_length": "full length"})
    page.add_table(rows, digits=2)


def add_bootstrap(page: Page, bootstrap: pd.DataFrame) -> None:
    """Add how often each term is selected."""
    page.add_heading("Stability of the terms")
    page.add_text(
        "The search was repeated, without the networks, on participants drawn with replacement. "
        "'Selected' is the share of those samples whose equations have the term. The 90% interval "
        "of the population's coefficient counts 0 for the others, so it allows for the selection."
    )
    page.add_table(bootstrap.drop(columns="level"))


@apply_style
def _plot_effects(effects: pd.DataFrame) -> Plot:
    standardized = effects.dropna(subset="effect_size")
    contrasts = list(standardized.groupby(["column", "contrast"], sort=False))[:_MAX_PANELS]
    height = 0.4 + compute_rows_height(contrasts[0][1]["quantity"])
    figure, axes = create_panels(len(contrasts), width=HALF_WIDTH, height=height, sharex=True)
    for axis, ((column, label), rows) in zip(axes, contrasts, strict=False):
        for index, row in enumerate(rows.to_dict("records")):
            colour = ORANGE if row["differs"] else BLUE
            axis.plot([row["size_low"], row["size_high"]], [index, index], color=colour)
            axis.plot(
                row["effect_size"],
                index,
                "o",
                color=colour,
                mfc=colour if row["finding"] else "white",
            )
        axis.axvline(0, color=GREY, linestyle=":")
        set_row_labels(axis, rows["quantity"])
        axis.set_xlabel("Effect size")
        axis.figure.suptitle(shorten_label(f"{column}: {label}", 45), fontsize=11)
    low, high = axes[0].get_xlim()
    bounds = standardized.loc[standardized["differs"], ["size_low", "size_high"]]
    axis_limit = bounds.abs().to_numpy(float).max(initial=2.8) + 0.2
    axes[0].set_xlim(max(low, -axis_limit), min(high, axis_limit))
    return figure
