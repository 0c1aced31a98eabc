"""The output directory of `trialwise discover`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from trialwise._utils.threads import map_in_threads
from trialwise.discovery.architecture.files import AUTO, to_toml
from trialwise.discovery.equations.definitions import format_definitions, format_rules
from trialwise.discovery.equations.documents import format_latex_document, format_text_document
from trialwise.discovery.equations.interpretation import describe_mechanisms, tabulate_mechanisms
from trialwise.discovery.equations.model import EquationModel
from trialwise.report import discovery_plots as plots
from trialwise.report import mechanisms
from trialwise.report.checks import add_check_summary, add_checks
from trialwise.report.directory import FileContent, Report
from trialwise.report.groups import (
    add_bootstrap,
    add_effects,
    add_reliability,
    describe_group_tests,
)
from trialwise.report.methods import add_methods
from trialwise.report.page import Page, format_intervals
from trialwise.report.sample import add_sample_description
from trialwise.studies.discover import Discovery
from trialwise.studies.held_out import mark_baselines
from trialwise.studies.mechanism_results import MechanismResults

MAX_LISTED_PARTICIPANTS = 1000


def build_discovery_report(result: Discovery) -> Report:
    """Build the page, the summary, the model file and its tables."""
    files = _collect_model_files(result.model, "")
    files["architecture.toml"] = to_toml(result.model.architecture)
    if result.refitted is not None:
        files |= _collect_model_files(result.refitted, "_all_trials")
    page, flagged_count = _build_page(result), result.people()["flag"].ne("").sum()
    flagged = f"Flagged participants: {flagged_count}; see participants.csv."
    files["methods.txt"] = _add_discovery_methods(page, result)
    page.add_settings(result.settings)
    page.add_code(to_toml(result.model.architecture), collapsed_label="The architecture")
    remarks = [result.checks.describe()] + [flagged] * bool(flagged_count)
    if "rt" in result.table.responses:
        remarks.append("These equations ignore response times. For those, compare equations+ddm.")
    return Report(page, files, remarks)


def _add_discovery_methods(page: Page, result: Discovery) -> str:
    sentences = [
        f"The equations were {result.model.describe_method()}.",
        f"They were scored on {result.split.description}, which no fit had seen, by the geometric "
        "mean probability of the responses.",
    ]
    if (results := result.mechanism_results) is not None:
        sentences[1:1] = _describe_search(result.settings, results)
    if (unit := result.model.rewards) is not None and unit[:2] != (0, 1):
        sentences.append(f"Rewards were rescaled as (reward − {unit.origin:g}) / {unit.size:g}.")
    if "rt" in result.table.responses:
        sentences.append("Response times were not modelled.")
    if baselines := [*result.scores["model"][mark_baselines(result.scores["model"])]]:
        sentences.append(f"They were compared with: {'; '.join(baselines)}.")
    references = result.model.list_references()
    if results is not None and not results.parameters["ess"].any():
        references.append("Laird & Louis (1987), J Am Stat Assoc 82, 739-750.")
    if result.groups is not None:
        group_sentences, group_references = describe_group_tests(result.groups)
        sentences, references = sentences + group_sentences, references + group_references
    return add_methods(page, result.table, result.exclusions, sentences, references, result.checks)


def _describe_search(settings: Mapping[str, Any], results: MechanismResults) -> list[str]:
    sentences = ["The mechanisms were specified beforehand."]
    if settings["architecture"] == AUTO:
        sentences = [
            "The mechanisms were selected from a catalogue by a stepwise search on the training "
            "trials, in which each had to raise the log evidence by a multiple of "
            f"{settings['penalty_nats']:.1f} nats that grows with its rarity in the literature."
        ]
    if count := settings["resample_count"]:
        sentences.append(
            "A mechanism was called established if the search selected it, or another of its "
            f"family, in at least 80% of {count} random halves of the participants."
        )
    fitted = ", ".join(results.parameters["parameter"]).replace("_", " ")
    sentences.append(f"The fitted parameters were: {fitted}.")
    is_sampled = results.parameters["ess"].any()
    source = (
        "Markov chain Monte Carlo"
        if is_sampled
        else "a Laplace approximation, calibrated by a parametric bootstrap (Laird & Louis, 1987)"
    )
    sentences.append(
        f"Estimates and 90% intervals came from {source}, and each participant's probability of "
        "having a mechanism from a spike-and-slab prior."
    )
    if group := settings.get("shrunk_within"):
        sentences.append(f"Participants were shrunk towards the mean of their own {group}.")
    if not is_sampled and settings["tempering"] < 1:
        sentences.append(
            f"Individual values were shrunk by multiplying the log likelihood by "
            f"{settings['tempering']}, a factor chosen on validation trials."
        )
    return sentences


def _collect_model_files(model: EquationModel, suffix: str) -> dict[str, FileContent]:
    return {
        f"model{suffix}.trialwise": model.save,
        f"equations{suffix}.txt": format_text_document(model),
        f"equations{suffix}.tex": format_latex_document(model),
        f"coefficients{suffix}.csv": model.coefficients(),
        f"population{suffix}.csv": model.population_coefficients(),
        f"mechanisms{suffix}.csv": tabulate_mechanisms(model),
    }


def _build_page(result: Discovery) -> Page:
    page = Page("Equations of learning")
    add_sample_description(page, result.table, result.exclusions, result.split)
    # Compiling the checks releases the interpreter lock, so the plots are drawn meanwhile.
    body, participants = Page(page.title), Page(page.title)

    def draw_sections() -> None:
        _add_model(body, result)
        _add_participants(participants, result)

    map_in_threads(lambda task: task(), [lambda: result.checks, draw_sections])
    add_check_summary(page, result.checks)
    page.extend(body)
    add_checks(page, result.checks, "their equations")
    if result.bootstrap is not None:
        add_bootstrap(page, result.bootstrap)
    if result.groups is not None:
        add_effects(page, result.groups)
    if result.reliability is not None:
        add_reliability(page, result.reliability, result.table)
    page.extend(participants)
    return page


def _add_model(page: Page, result: Discovery) -> None:
    results = result.mechanism_results
    has_mechanisms = results is not None and len(results.mechanisms) > 0
    if results is not None and has_mechanisms:
        mechanisms.add_ladder(page, result, results)
    _add_scores(page, result)
    if results is None:
        _add_path(page, result)
    else:
        mechanisms.add_mechanisms(page, result, results)
        if has_mechanisms:
            mechanisms.add_subgroups(page, results)
        mechanisms.add_network_tests(page, result, results)
    _add_equations(page, result)
    _add_terms(page, result)


def _add_scores(page: Page, result: Discovery) -> None:
    page.add_heading("Held-out scores")
    dynamics, chance = result.model.library.dynamics, ""
    if dynamics.scale is not None:
        chance = f", as an exact position among others {dynamics.scale.step:g} apart"
    elif dynamics.architecture.available is None:
        chances = result.table.chance_probability[result.table.scored & result.split.test]
        chance = f", and guessing gives {np.exp(np.log(chances).mean()):.3g}"
    page.add_text(
        f"The final equations reach a trial likelihood of {result.test_likelihood:.4f} with "
        f"{result.model.parameters_per_participant:.1f} terms per participant. Trial likelihood "
        "is the "
        f"geometric mean of the probability given to each held-out choice{chance}. A block's first "
        "trial is not scored."
    )
    if result.warning:
        page.add_text(result.warning, warning=True)
    table = result.scores.iloc[:, :2].set_axis(["Model", "Trial likelihood"], axis=1)
    table["Terms"] = result.scores["terms_per_participant"].map("{:.1f}".format, na_action="ignore")
    leads = result.scores[["lead_nats", "lead_low", "lead_high"]]
    table["Final equations' lead, nats a trial (95% interval)"] = format_intervals(leads)
    page.add_table(table, digits=4)


def _add_path(page: Page, result: Discovery) -> None:
    page.add_figure(
        plots.plot_path(result),
        "Accuracy against the number of terms. The choice was made on validation trials, a fifth "
        "of the training data. The networks, the distilled equations and the models on this path "
        "were fitted without them; the final equations and the baseline with them.",
    )


def _add_equations(page: Page, result: Discovery) -> None:
    model = result.model
    page.add_heading("Equations")
    page.add_text(
        "The population's equations. A coefficient is the mean over participants, and a rate the "
        "median."
    )
    page.add_code(model.equations())
    page.add_code(format_definitions(model.library, model.options, model.columns.get("stimuli")))
    page.add_code(format_rules(model.architecture), collapsed_label="How to evaluate them by hand")
    page.add_code(model.equations(latex=True), collapsed_label="As LaTeX")
    parameters = result.mechanisms()
    if len(parameters) and result.mechanism_results is None:
        spread = parameters.groupby(["mechanism", "formula"], sort=False)["value"].describe()
        spread = spread[["50%", "25%", "75%"]].reset_index()
        page.add_text("These terms amount to known mechanisms (mechanisms.csv has each person's):")
        page.add_table(spread.set_axis(["Mechanism", "Formula", "Median", "25%", "75%"], axis=1))
    if _has_kernels(result) and not parameters["mechanism"].str.startswith("learning rate").any():
        page.add_text(
            "No single number in these equations is a learning rate, so none is named. The kernels "
            "below show how rewards and choices fade."
        )
    sections = [
        f"[{name}]  {describe_mechanisms(model, values)}\n{model.equations(name)}"
        for name, values in zip(
            model.participants[:MAX_LISTED_PARTICIPANTS], model.values, strict=False
        )
    ]
    rest = (
        " (equations.txt has the rest)" if len(model.participants) > MAX_LISTED_PARTICIPANTS else ""
    )
    page.add_code(
        "\n\n".join(sections),
        collapsed_label=f"Each of {len(sections)} participants' equations{rest}",
    )
    if result.refitted is not None:
        page.add_text(
            "The same terms fitted to ALL trials. These equations have no held-out score.",
            warning=True,
        )
        page.add_code(result.refitted.equations())


def _has_kernels(result: Discovery) -> bool:
    """Kernels describe polynomial terms, and compare all options on every trial."""
    table = result.table
    is_plain = table.offered is None and result.model.architecture.available is None
    is_polynomial = result.mechanism_results is None and not result.model.is_guessing
    return bool(table.options) and is_plain and is_polynomial


def _add_terms(page: Page, result: Discovery) -> None:
    model = result.model
    if len(model.library) and result.mechanism_results is None:
        page.add_heading("Who has which term")
        page.add_figure(
            plots.plot_terms(result.model),
            "The probability that a person has a term. From 0.9 it counts as present, up to 0.1 as "
            "absent, and in between as undetermined.",
        )
        page.add_text(
            "Means over people with 90% intervals, the standard deviation among those who have the "
            "term, and counts of people. Intervals take this set of terms as given."
        )
        page.add_table(result.model.population_coefficients())

    if model.architecture.readout.predicts_reward:
        page.add_heading("Learning rate and surprise")
        page.add_figure(
            plots.plot_moves(result),
            "On held-out trials, by the size of the last error: the share of it by which people "
            "moved (a least-squares slope), and how often they stayed put. Counting stays as "
            "moves of 0 would make a fixed rate seem to rise, so the first panel leaves them out.",
        )
    if _has_kernels(result):
        page.add_heading("Kernels")
        page.add_figure(
            plots.plot_kernels(result),
            "How one unit of reward, and a choice by itself, move an option's logit on later "
            "trials under the equations. Thin lines are people; the thick line is their median. "
            "Lags and decaying states can stand in for each other; kernels stay the same.",
        )


def _add_participants(page: Page, result: Discovery) -> None:
    participants = result.people()
    page.add_heading("Participants")
    tested = participants.dropna(subset="test_likelihood").sort_values(
        "test_likelihood", kind="stable"
    )
    median_participant = tested["participant"].iloc[len(tested) // 2]
    page.add_figure(
        plots.plot_participant(result, median_participant),
        f"Participant {median_participant}, who has the median held-out score: responses (marks), "
        "predictions and states. Lines mark new blocks, and held-out trials are shaded.",
    )
    page.add_figure(
        plots.plot_participant_statistics(result),
        "Misses, favourite response and stay rate, by person.",
    )
    flagged = participants.loc[participants["flag"] != "", ["participant", "flag"]]
    if len(flagged):
        page.add_text(
            f"{len(flagged)} of {len(participants)} participants are flagged.", warning=True
        )
        page.add_table(
            flagged, collapsed_label="Flagged participants" if len(flagged) > 10 else None
        )
    page.add_table(participants, collapsed_label="Every participant")
