"""The report of `compare`."""

import re

import numpy as np
import pandas as pd

from trialwise.report.checks import add_check_summary, add_checks, add_time_quantiles
from trialwise.report.directory import FileContent, Report
from trialwise.report.methods import add_methods, format_model_methods
from trialwise.report.page import Page
from trialwise.report.plots import (
    BLUE,
    GREY,
    Plot,
    apply_style,
    compute_rows_height,
    create_panels,
    set_row_labels,
    shorten_label,
)
from trialwise.report.sample import add_reward_units, add_sample_description
from trialwise.studies.comparison import Comparison


def build_comparison_report(result: Comparison) -> Report:
    """Return the page, the summary, the tables, and each fitted model with its parameters."""
    files: dict[str, FileContent] = {}
    stems: set[str] = set()
    for name, model in result.models.items():
        stem = "model-" + re.sub(r"[^\w.-]", "_", name)[:100]
        while stem.casefold() in stems:  # such as "a+b" and "a*b"
            stem += "_"
        stems.add(stem.casefold())
        files |= {f"{stem}.trialwise": model.save}
        estimates = model.estimates()
        files[f"{stem}.csv"] = estimates if len(estimates) else None
    page = _build_page(result)
    equations = {name: model.format_equations() for name, model in result.models.items()}
    files["equations.txt"] = (
        "\n".join(f"# {name}\n{text}\n" for name, text in equations.items() if text) or None
    )
    files["methods.txt"] = _add_comparison_methods(page, result)
    page.add_settings(result.settings)
    verdict = f"{result.best}: {result.checks[result.best].describe()}"
    return Report(page, files, [*_describe_joint_winner(result), verdict])


def _describe_joint_winner(result: Comparison) -> list[str]:
    """Return a sentence on the best model of choices and times, if several were compared."""
    return [
        f"Models are ranked by the choices alone. With the response times, {row.model} is best: "
        f"{row.difference:.4f} nats a trial ahead of {row.against} (95% interval {row.low:.4f} to "
        f"{row.high:.4f})."
        for row in result.joint_differences.head(1).itertuples()
    ]


def _add_comparison_methods(page: Page, result: Comparison) -> str:
    models = result.first_fold_models
    names = [f"{row.model} ({row.description})" for row in result.scores.itertuples()]
    sentences = [
        f"We compared {'; '.join(names)}.",
        *format_model_methods(models),
        result.held_out,
        "The score was the geometric mean probability of the held-out choices.",
    ]
    references = [line for model in models.values() for line in model.list_references()]
    if "test_log_probability_rt" in result.scores:
        sentences.append(
            "Models of response times included a uniform non-decision time and a share of "
            "contaminant trials, and were also scored by the joint density of choice and time."
        )
    if len(names) > 1:
        sentences.append(
            "Models were compared by paired t tests over participants, with p-values adjusted as "
            "by Holm (1979), and by random-effects selection (Rigoux et al., 2014)."
        )
        references.append("Holm (1979), Scandinavian Journal of Statistics 6, 65-70.")
        references.append("Rigoux, Stephan, Friston & Daunizeau (2014), NeuroImage 84, 971-985.")
    if len(result.criteria):
        sentences.append(
            "PSIS-LOO and WAIC were computed from posterior samples given all trials (Vehtari et "
            "al., 2017)."
        )
        references.append("Vehtari, Gelman & Gabry (2017), Statistics and Computing 27, 1413-1432.")
    checks = result.checks[result.best]
    return add_methods(page, result.table, result.excluded, sentences, references, checks)


def _build_page(result: Comparison) -> Page:
    page, scores = Page("Model comparison"), result.scores
    add_sample_description(page, result.table, result.excluded)
    page.add_text(result.held_out)
    add_reward_units(page, result.models)
    for note in result.notes:
        page.add_text(note, warning=True)
    for sentence in _describe_joint_winner(result):
        page.add_text(sentence)
    add_check_summary(page, result.checks[result.best], f"{result.best}, the best model")
    page.add_heading("Held-out scores")
    chance = f"; chance is {result.chance_likelihood:.3g}" if result.table.options else ""
    page.add_text(
        f"Trial likelihood is exp(mean log probability) of the observed responses{chance}. "
        "It includes no prior and no penalty. Parameters are "
        "the fitted numbers that one person's predictions use, shared ones included."
    )
    labels = {
        "model": "Model",
        "description": "",
        "test_likelihood": "Held-out likelihood",
        "test_accuracy": "Held-out accuracy",
        "train_likelihood": "Training likelihood",
        "parameters": "Parameters",
        "best_for": "Best for (people)",
        "failed_checks": "Failed checks",
    }
    field_scores = [name for name in scores if "log_probability" in name]
    labels |= {
        name: f"Held-out {name.removeprefix('test_').replace('_', ' ')}" for name in field_scores
    }
    scores = scores.assign(
        failed_checks=[result.checks[name].flagged_count for name in scores["model"]]
    )
    formatted = scores.assign(parameters=scores["parameters"].round(1).map("{:g}".format))
    page.add_table(formatted[list(labels)].rename(columns=labels), digits=4)
    page.add_figure(
        _plot_scores(result),
        "Held-out likelihood of each participant (dots) and of all trials (bar).",
    )
    if len(scores) > 1:
        page.add_heading("Paired differences")
        page.add_figure(
            _plot_differences(result),
            f"How far each model falls behind {scores['model'].iloc[0]}: the mean over "
            "participants, with its 95% interval.",
        )
        page.add_table(result.differences, digits=4, collapsed_label="Every pair, in nats a trial")
        page.add_heading("Random-effects selection")
        page.add_text(
            "If each participant follows one model: its expected frequency, and the probability "
            "that it is the most frequent, from the held-out log likelihoods. The protected "
            "probability allows for all models being equally frequent."
        )
        page.add_table(result.selection)
    if len(result.criteria):
        page.add_heading("PSIS-LOO and WAIC")
        page.add_text(
            "From each model's posterior given all trials. A higher elpd and a lower WAIC are "
            "better. The standard error of a difference is over participants."
        )
        page.add_table(result.criteria, digits=2)
    if "test_log_probability_rt" in scores:
        page.add_heading("Response times")
        if len(result.joint_differences):
            page.add_text("Differences in the held-out joint log density of choice and time.")
            page.add_table(result.joint_differences, digits=4)
        add_time_quantiles(page, result.checks)
    add_checks(page, result.checks[result.best], result.best)
    if len(scores) > 1 and not result.checks[result.best].skipped:
        verdicts = [(name, result.checks[name].describe()) for name in scores["model"]]
        page.add_table(pd.DataFrame(verdicts, columns=["Model", "Predictive checks"]))
    page.add_heading("The best model for each person")
    page.add_text(
        "A lead of under about 3 nats is weak evidence: the order may turn on other trials."
    )
    page.add_table(
        result.people.rename(columns=lambda name: name.removeprefix("likelihood_")),
        collapsed_label="Every participant",
    )
    return page


@apply_style
def _plot_scores(result: Comparison) -> Plot:
    names = list(result.scores["model"])
    figure, (axis,) = create_panels(height=1 + 0.4 * len(names))
    jitter = np.random.default_rng(0).uniform(-0.22, 0.22, len(result.people))
    for row, name in enumerate(names):
        axis.plot(
            result.people[f"likelihood_{name}"],
            row + jitter,
            ".",
            color=BLUE,
            alpha=0.35,
            ms=4,
        )
    axis.plot(
        result.scores["test_likelihood"], range(len(names)), "|", color="black", ms=20, mew=2.5
    )
    if result.chance_likelihood is not None:
        axis.axvline(result.chance_likelihood, color=GREY, linestyle=":")
    set_row_labels(axis, names)
    axis.set_xlabel("Held-out trial likelihood" + "\n(dotted: chance)" * bool(result.table.options))
    return figure


@apply_style
def _plot_differences(result: Comparison) -> Plot:
    best = result.scores["model"].iloc[0]
    rows = result.differences[result.differences["model"] == best]
    figure, (axis,) = create_panels(height=compute_rows_height(rows["against"]))
    axis.errorbar(
        rows["difference"], range(len(rows)), xerr=rows["high"] - rows["difference"], fmt="o"
    )
    axis.axvline(0, color=GREY, linestyle=":")
    set_row_labels(axis, rows["against"])
    axis.set_xlabel(f"Nats a trial behind\n{shorten_label(best)}")
    axis.locator_params("x", nbins=4)
    return figure
