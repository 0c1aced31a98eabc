"""The report of a sampled posterior."""

import numpy as np
import pandas as pd

from trialwise.report.checks import add_check_summary, add_checks
from trialwise.report.directory import FileContent, Report
from trialwise.report.methods import add_methods
from trialwise.report.page import Page
from trialwise.report.plots import BLUE, GREY, Plot, apply_style, create_panels, shorten_label
from trialwise.report.sample import add_reward_units, add_sample_description
from trialwise.studies.posterior_fit import PosteriorFit

_MAX_PANELS = 12
_MAX_TRACE_POINTS = 250


def build_posterior_report(result: PosteriorFit) -> Report:
    """Return the page, the model file and the draws of `result`."""
    page = Page(f"Posterior of {result.settings['model']}")
    page.add_text(result.format_diagnostics(), warning=not result.diagnostics["converged"])
    add_sample_description(page, result.table, result.excluded, result.split)
    add_check_summary(page, result.checks)
    add_reward_units(page, {"this model": result.model})
    if equations := result.model.format_equations():
        page.add_code(
            equations, collapsed_label="The model, in LaTeX" if "$" in equations else None
        )
        page.add_text("The intervals take these terms as given.")
    _add_section(
        page,
        "Population",
        "Posterior means with 90% intervals. 'typical' is the population mean on the fitted scale, "
        "mapped into the parameter's range; 'sd' is the standard deviation over participants.",
        result.population,
    )
    _add_section(
        page,
        "Effects",
        "Coefficients on the fitted scale, per unit of each column. With an interaction, a main "
        "effect holds where the other factor is 0 or at its first level. The 90% intervals are not "
        "adjusted for their number.",
        result.effects,
    )
    _add_section(
        page,
        "Test-retest reliability",
        "The correlation and ICC(3,1) of participants' true values between sessions, with 90% "
        "intervals. They are free of measurement error, so they exceed those of point estimates.",
        result.reliability,
    )
    page.add_heading("Participants")
    page.add_figure(
        _plot_estimates(result.estimates),
        "Each participant's posterior mean and 90% interval, in ascending order. Where the "
        "intervals overlap throughout, the data say little about individuals.",
    )
    page.add_table(result.estimates.drop(columns="level"), collapsed_label="All estimates")
    page.add_heading("Predictive accuracy")
    page.add_text(result.format_criteria(), warning=bool(result.criteria["high_pareto_k_count"]))
    add_checks(page, result.checks, "their posterior")
    page.add_heading("Chains")
    page.add_figure(
        _plot_traces(result),
        "The four chains of the population's quantities with the smallest effective sample sizes. "
        "They should overlap and show no trend.",
    )
    page.add_heading("Priors")
    page.add_text(
        "On the fitted scale, participants are normal around the population mean. That mean is "
        "normal around 'centre' with standard deviation 'mean_sd'. Standard deviations over "
        "participants are half-t with 3 degrees of freedom and scale 'spread'. An effect across "
        "one standard deviation of its column is normal around 0 with standard deviation 'spread'."
    )
    page.add_table(result.priors)
    methods = _add_posterior_methods(page, result)
    page.add_settings(result.settings)
    files: dict[str, FileContent] = {"model.trialwise": result.model.save, "methods.txt": methods}
    return Report(page, files | {"draws.npz": result.save_draws}, [result.checks.describe()])


def _add_posterior_methods(page: Page, result: PosteriorFit) -> str:
    sentences = [
        f"The model {result.settings['model']} was first {result.model.describe_method()}.",
        "From there, four Markov chains sampled the full hierarchical posterior, with the priors "
        "listed in the report.",
        *(f"The population followed {formula}." for formula in result.settings["formula"]),
    ]
    if group := result.settings["group"]:
        sentences.append(f"Every parameter's mean depended on {group}.")
    if retest := result.settings["retest"]:
        sentences.append(
            f"Each participant had correlated values in each {retest}, and test-retest reliability "
            "was computed from their population covariance."
        )
    if result.settings["correlated"]:
        sentences.append("All parameters could be correlated over participants.")
    sentences.append(result.format_diagnostics())
    sentences.append("Predictive accuracy was estimated by PSIS-LOO (Vehtari et al., 2017).")
    if result.split is not None:
        sentences.append(f"The fit did not see {result.split.description}.")
    references = result.model.list_references()
    references.append("Vehtari, Gelman & Gabry (2017), Statistics and Computing 27, 1413-1432.")
    return add_methods(page, result.table, result.excluded, sentences, references, result.checks)


def _add_section(page: Page, title: str, text: str, table: pd.DataFrame) -> None:
    if len(table):
        page.add_heading(title)
        page.add_text(text)
        page.add_table(table.drop(columns="level").assign(ess=table["ess"].astype(int)))


@apply_style
def _plot_estimates(estimates: pd.DataFrame) -> Plot:
    parameters = list(estimates.groupby("parameter", sort=False))[:_MAX_PANELS]
    figure, axes = create_panels(len(parameters), height=2.4)
    for axis, (name, rows) in zip(axes, parameters, strict=True):
        rows, ranks = rows.sort_values("estimate"), np.arange(1, len(rows) + 1)
        axis.vlines(ranks, rows["low"], rows["high"], color=GREY, linewidth=0.8)
        axis.plot(ranks, rows["estimate"], ".", color=BLUE, markersize=4)
        axis.set(title=shorten_label(name, 30), xlabel="Participant, by rank")
    return figure


@apply_style
def _plot_traces(result: PosteriorFit) -> Plot:
    slowest = np.argsort(result.population["ess"].to_numpy())[:6]
    figure, axes = create_panels(len(slowest), height=2.2)
    draws = result.draws["population"]
    positions = np.arange(draws.shape[1])[:: -(-draws.shape[1] // _MAX_TRACE_POINTS)]
    for axis, index in zip(axes, slowest, strict=True):
        axis.plot(positions, draws[:, positions, index].T, linewidth=0.5, alpha=0.8)
        axis.set(title=shorten_label(result.draws["population_quantity"][index], 30), xlabel="Draw")
    return figure
