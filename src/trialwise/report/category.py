"""The reports of category learning."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from trialwise._utils.errors import InputError
from trialwise.category.fitting.curves import (
    merge_curves,
    passes_ordinal_test,
    read_curves,
    score_curves,
)
from trialwise.category.registry import MODELS
from trialwise.data.readers.cells import Data
from trialwise.data.splits import describe_split
from trialwise.inference.sampling.draws import MIN_REPORTED_ESS
from trialwise.io.output import write_json
from trialwise.report.category_plots import (
    BAND_LEVEL,
    MAX_LINES,
    MAX_PANELS,
    plot_attention,
    plot_curves,
    plot_people,
    plot_proportions,
)
from trialwise.report.directory import FileContent, Report
from trialwise.report.page import Page

if TYPE_CHECKING:
    from trialwise.category.benchmarks.comparison import BenchmarkComparison
    from trialwise.category.fitting.aggregate_fit import AggregateFit
    from trialwise.category.fitting.curve_fit import CurveFit
    from trialwise.category.fitting.participants import PeopleFit
    from trialwise.category.fitting.proportion_fit import ProportionFit
    from trialwise.category.simulation.training import Training
    from trialwise.category.slp.list_file import ListRun

_DIAGONAL = "Predicted against human proportions; a perfect fit lies on the diagonal."
_ATTENTION_LABELS = {
    "diva": "Focusing weight",
    "alcove": "Attention strength",
    "sustain": "Receptive-field tuning",
    "gcm": "Attention weight",
    "exit": "Attention when present",
    "covis": "Rule use",
}


def build_training_report(
    training: Training, *, human: Data = None, every_trial: bool = False
) -> Report:
    """Build the report of `train`'s result."""
    page = Page(f"{MODELS[training.model].title} on {training.design.name}")
    curves = _merge_human_curves(training.curves, human)
    _add_training(page, training, curves)
    files = {"predictions.csv": training.trials() if every_trial else None}
    return _build_curves_report(page, curves, files, repr(training.design))


def build_curve_fit_report(fit: CurveFit) -> Report:
    """Build the report of `fit_curves`'s result."""
    page = Page(f"{MODELS[fit.model].title} fitted to learning curves")
    _add_search(page, fit)
    _add_training(page, fit.training, fit.curves)
    return Report(page)


def build_proportion_fit_report(fit: ProportionFit) -> Report:
    """Build the report of `fit_proportions`'s result."""
    page, table = Page(f"{MODELS[fit.model].title} fitted to response proportions"), fit.proportions
    page.add_text("\n".join(repr(training.design) for training in fit.trainings))
    _add_search(page, fit)
    page.add_heading("Response proportions")
    page.add_text(f"SSE {fit.sse:.4f} and RMSD {fit.rmsd:.4f} over {len(table)} proportions.")
    panels = table.assign(panel=table["condition"] + ", " + table["phase"])
    page.add_figure(plot_proportions(panels), f"Each point is a row of the table. {_DIAGONAL}")
    page.add_table(
        _drop_constant_labels(table.dropna(axis=1, how="all")),
        collapsed_label="Every proportion" if len(table) > 50 else None,
    )
    tables = fit.tables()
    _add_curves(page, fit.model, tables["curves"], None)
    course = fit.trainings[0].course
    page.add_settings(
        _format_settings(fit.settings) | {"learners": course.learners, "seed": course.seed}
    )
    return Report(page)


def build_benchmark_report(result: BenchmarkComparison) -> Report:
    """Build the report of `run_benchmarks`'s result."""
    from trialwise.category.benchmarks.experiments import EXPERIMENTS

    page = Page("Category models on published experiments")
    page.add_text(
        "Each model is fitted to each experiment separately, and scored on fresh learners. The "
        "table gives the sum of squared errors (SSE); * marks a fit that also passes the "
        "experiment's ordinal test. The human data are not held out, so the SSE does not allow "
        "for a model's flexibility, and a failed test does not rule out other parameter values."
    )
    page.add_table(result.overview)
    for note in result.notes:
        page.add_text(note, warning=True)
    benchmarks = result.scores.groupby("benchmark", sort=False)
    for (name, scores), finding in zip(benchmarks, result.findings, strict=True):
        page.add_heading(EXPERIMENTS[name].title)
        page.add_text(f"Ordinal test: {EXPERIMENTS[name].effect}\n{finding}")
        page.add_table(scores.drop(columns="benchmark").sort_values("sse"), digits=4)
        rows = result.predictions[result.predictions["benchmark"] == name]
        titles = rows["model"].map(lambda model: MODELS[model].title)
        page.add_figure(plot_proportions(rows.assign(panel=titles)), _DIAGONAL)
        parameters = result.parameters[result.parameters["benchmark"] == name]
        values = parameters["value"].map("{:.4g}".format)
        page.add_table(
            parameters.drop(columns="benchmark").assign(value=values),
            collapsed_label="Fitted parameters",
        )
    page.add_settings(result.settings)
    return Report(page)


def build_list_report(run: ListRun, *, human: Data = None) -> Report:
    """Build the report of `run_list`'s result, with the final `st`."""
    page = Page(f"{MODELS[run.model].title} on a list of {len(run.trials):,} trials")
    page.add_text(
        "Blocks are those of the list's block or blk column. Without one, the longest learner's "
        "trials are cut into at most 16 equal parts."
    )
    curves = _merge_human_curves(run.curves, human)
    measure = "Squared prediction error" if run.model == "cue-rw" else "Probability of an error"
    _add_curves(page, run.model, curves, run.attention, measure)
    page.add_settings(_format_settings(run.parameters) | {"seed": run.seed})
    values = ", ".join(f"{name} {value}" for name, value in run.parameters.items())
    files = {"st.json": partial(write_json, dict(run.st))}
    return _build_curves_report(page, curves, files, f"Used {values}.")


def build_participants_report(fit: PeopleFit) -> Report:
    """Build the report of `fit_responses`'s result, with the model file."""
    model, estimates = fit.model, fit.model.estimates()
    page = Page(f"{MODELS[model.model].title} fitted to {len(model.participants):,} participants")
    page.add_text(f"{fit.table.describe()} Features: {model.coding.describe()}.")
    page.add_text(describe_split(fit.table, fit.split))
    page.add_table(pd.DataFrame([fit.scores]).rename(columns=_format_score_name), digits=4)
    page.add_text("A likelihood here is exp(mean log probability of the observed response).")
    if not model.converged:
        page.add_text("The fit reached its step limit before it converged.", warning=True)
    page.add_heading("Learning curves")
    page.add_figure(
        plot_people(fit.predictions()),
        "Errors of the participants who did each trial, and of their fitted models. If training "
        "stopped at a criterion, later trials come from the slower participants.",
    )
    page.add_heading("Parameters")
    quartiles = estimates.groupby("parameter", sort=False)["estimate"].quantile([0.25, 0.5, 0.75])
    quartiles = quartiles.unstack().set_axis(["Lower quartile", "Median", "Upper quartile"], axis=1)
    page.add_table(quartiles.rename_axis("Parameter").reset_index(), digits=4)
    if not estimates["ess"].any():
        page.add_text(
            "The intervals are a normal approximation to a smoothed likelihood, widened to the "
            "errors of refits to simulated responses. They can still be too narrow."
        )
    elif estimates["ess"].min() < MIN_REPORTED_ESS:
        page.add_text("Some intervals rest on few draws (ess), so their limits are rough.")
    page.add_table(estimates, digits=4, collapsed_label="Each participant, with intervals")
    page.add_settings(_format_settings(model.fixed_settings) | {"true category": model.label})
    return Report(page, {"model.trialwise": model.save})


def _add_search(page: Page, fit: AggregateFit) -> None:
    """Add the fitted parameters and the forms of the model that were tried."""
    page.add_text(
        "The predictions and scores below come from fresh learners, whose trial orders and initial "
        "weights were not used in the search. The human data are the ones that were fitted."
    )
    rows = _format_settings(fit.parameters).items()
    page.add_table(pd.DataFrame(rows, columns=["Parameter", "Value"]))
    if fit.at_bounds:
        page.add_text(
            f"At a bound of the search or of its valid range: {', '.join(fit.at_bounds)}. The data "
            "do not identify such a value, so do not interpret it.",
            warning=True,
        )
    if len(fit.forms) > 1:
        page.add_table(fit.forms.set_axis(["Form tried", "SSE in the search"], axis=1), digits=4)


def _add_training(page: Page, training: Training, curves: pd.DataFrame) -> None:
    """Add the design, `curves`, attention, transfer and the settings."""
    page.add_text(
        f"{training.design!r} Each condition has {training.course.learners:,} simulated learners."
    )
    _add_curves(page, training.model, curves, training.attention)
    page.add_heading("After training")
    page.add_text("The mean probability of each response to each stimulus, without feedback.")
    is_long = len(training.transfer) > 30
    transfer = _drop_constant_labels(training.transfer)
    page.add_table(transfer, collapsed_label="Every stimulus" if is_long else None)
    page.add_settings(_format_settings(training.settings) | training.run_options)


def _build_curves_report(
    page: Page, curves: pd.DataFrame, files: Mapping[str, FileContent], remark: str
) -> Report:
    """Return a report that also has the scores against human curves, if `curves` has any."""
    if "human" not in curves:
        return Report(page, files, [remark])
    scores = score_curves(curves)
    remarks = [remark, f"SSE {scores['sse']:.4f} against the human curves."]
    return Report(page, {**files, "curves.csv": curves}, remarks, scores)


def _merge_human_curves(curves: pd.DataFrame, human: Data) -> pd.DataFrame:
    if human is None:
        return curves
    curves = merge_curves(curves, read_curves(human, list(curves["condition"].unique())))
    if curves["human"].isna().all():
        raise InputError("The human curves share no block with the model's. Number both from 1.")
    return curves


def _add_curves(
    page: Page,
    model: str,
    curves: pd.DataFrame,
    attention: pd.DataFrame | None,
    measure: str = "Probability of an error",
) -> None:
    """Add the learning curves, their scores and the attention plot."""
    panel_note = f" Only the first {MAX_PANELS} conditions are drawn."
    panel_note *= curves["condition"].nunique() > MAX_PANELS
    if len(curves):
        page.add_heading("Learning curves")
        means = curves.groupby("condition", sort=False)["error"].mean()
        table = means.rename("Model's mean error").to_frame()
        if "human" in curves:
            scores = score_curves(curves)
            page.add_text("SSE {sse:.4f} and RMSD {rmsd:.4f} over {cells} points.".format(**scores))
            shared_blocks = curves.dropna(subset="human").groupby("condition", sort=False)
            table = shared_blocks[["error", "human"]].mean()
            table.columns = ["Model's mean error", "People's, in the same blocks"]
        if (passes := passes_ordinal_test(means)) is not None:
            verdict = "passes" if passes else "fails"
            page.add_text(f"The model {verdict} the ordinal test, I < II < III, IV, V < VI.")
        band_note = f" The band is a {BAND_LEVEL:.0%} interval over learners."
        band_note *= "standard_error" in curves
        caption = f"{measure} in each block.{band_note}{panel_note}"
        page.add_figure(plot_curves(curves, measure), caption)
        page.add_table(table.rename_axis("Condition").reset_index(), digits=4)
    if attention is not None:
        page.add_heading("Attention")
        label, line_note = _ATTENTION_LABELS[model], f" The {MAX_LINES} largest are drawn."
        line_note *= attention["feature"].nunique() > MAX_LINES
        caption = f"{label}, for each feature, averaged in each block.{line_note}{panel_note}"
        page.add_figure(plot_attention(attention, label), caption)


def _drop_constant_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Drop `condition` and `phase` if all rows share them, so that the table fits a narrow page."""
    names = table.columns.intersection(["condition", "phase"])
    return table.drop(columns=[name for name in names if table[name].nunique() == 1])


def _format_settings(settings: Mapping[str, object]) -> dict[str, object]:
    return {
        name: ", ".join(f"{x:.6g}" for x in np.ravel(value))
        if isinstance(value, float | np.ndarray)
        else value
        for name, value in settings.items()
    }


def _format_score_name(name: str) -> str:
    return name.replace("test_", "held-out ").replace("train_", "training ").capitalize()
