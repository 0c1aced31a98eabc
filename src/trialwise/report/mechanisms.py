"""The sections of the `discover` report that describe named mechanisms."""

import pandas as pd

from trialwise.discovery.equations.documents import format_mechanism
from trialwise.inference.sampling.draws import MIN_REPORTED_ESS
from trialwise.report import mechanism_plots as plots
from trialwise.report.page import Page, format_intervals
from trialwise.studies.discover import Discovery
from trialwise.studies.held_out import FREE_NETWORK
from trialwise.studies.mechanism_results import MechanismResults

MIN_RELIABILITY, MIN_RUNNER_UP_FREQUENCY = 0.2, 0.2
MAX_ESTIMATE_PLOTS = 3
SIGNATURE_CAPTION = (
    "The signature: how often an option was chosen, in all trials, by this mechanism's signal "
    "relative to the other options (with standard errors), beside the model's prediction with and "
    "without the mechanism. The rates reflect all mechanisms, so they can slope against this one's "
    "weight; its own effect is the gap between the two lines. "
    "Then each participant's estimate, with a 90% interval."
)


def add_ladder(page: Page, result: Discovery, results: MechanismResults) -> None:
    """Add the mechanisms in order of importance, with their held-out gains."""
    mechanisms, count = results.mechanisms, results.summary()["sufficient_mechanism_count"]
    page.add_heading("Mechanisms")
    page.add_text(
        f"Mechanisms in the model: {len(mechanisms)}; established: "
        f"{int(mechanisms['established'].sum())}."
        + (
            " The smallest model that gets 95% of the held-out gain over guessing is: "
            f"{'; '.join(mechanisms['name'].iloc[:count])}."
        )
        * bool(count)
    )
    columns = {
        "Mechanism": mechanisms["name"],
        "Weight": mechanisms["weight"].map("{:.3g}".format, na_action="ignore"),
        "Held-out likelihood": mechanisms["test_likelihood"],
        "Gain, nats a trial (95% interval)": format_intervals(
            mechanisms[["gain_nats", "gain_low", "gain_high"]]
        ),
        "Share of the gain so far": mechanisms["cumulative_share"].map(
            "{:.0%}".format, na_action="ignore"
        ),
        "Selection frequency": mechanisms["selection_frequency"].map(
            "{:.2f}".format, na_action="ignore"
        ),
        "Established": mechanisms["established"].map({True: "yes", False: "no"}),
    }
    page.add_table(pd.DataFrame(columns), digits=4)

    page.add_figure(
        plots.plot_ladder(results, result.baseline_likelihoods),
        "Each rung adds one mechanism to those above it. The order comes from the training trials, "
        "and the scores from held-out trials. Every rung gives each participant all of its "
        "mechanisms, so the last can differ a little from the final equations. The selection "
        "frequency is the share of random halves of the participants in which the search selects "
        "the mechanism or another of its family. From 0.8 a mechanism is called established.",
    )
    families = results.families
    others = families[
        ~families["selected"].astype(bool)
        & (families["selection_frequency"] >= MIN_RUNNER_UP_FREQUENCY)
    ]
    if len(others):
        listed = (f"{row.family} ({row.selection_frequency:.2f})" for row in others.itertuples())
        page.add_text(f"Not in the model, but selected in some resamples: {'; '.join(listed)}.")


def add_mechanisms(page: Page, result: Discovery, results: MechanismResults) -> None:
    """Add a section for each mechanism."""
    coefficients = result.model.coefficients()
    ess = results.parameters.query("personal")["ess"]
    advice = "For the full posterior, run: trialwise fit DATA --model model.trialwise"
    if len(ess) and not ess.any():
        page.add_text(
            "The intervals below are a normal approximation, widened to the errors of refits to "
            f"simulated choices. The presence probabilities are approximate. {advice}"
        )
    elif (ess < MIN_REPORTED_ESS).any():
        page.add_text(
            "The intervals and presence probabilities below rest on few posterior draws, and may "
            f"be too confident. {advice}",
            warning=True,
        )
    for rank, mechanism in enumerate(results.mechanisms.to_dict("records"), 1):
        key = mechanism["key"]
        page.add_heading(f"{rank}. {mechanism['name'][0].upper()}{mechanism['name'][1:]}")
        citation = f" See {mechanism['citation']}." if mechanism["citation"] else ""
        page.add_text(f"{mechanism['sentence']}{citation}")
        if mechanism["weight"] < 0:
            page.add_text(_describe_negative_weight(mechanism["family"], results.mechanisms))
        page.add_code(format_mechanism(result.model.architecture, key))
        substitutes = "; ".join(mechanism["substitutes"])
        page.add_text(
            f"Participants who have it: {mechanism['present']:.0f}; who lack it: "
            f"{mechanism['absent']:.0f}; undetermined: {mechanism['undetermined']:.0f}."
            + f" Some resamples select instead: {substitutes}. Interpret it as the family "
            f"“{mechanism['family']}”." * bool(substitutes)
        )
        parameters = results.parameters[results.parameters["mechanism"] == key]
        if not len(parameters):
            continue
        _add_parameters(page, parameters)
        plotted = parameters.sort_values("personal", ascending=False, kind="stable")[
            "parameter"
        ].iloc[0]
        page.add_figure(
            plots.plot_mechanism(
                results.signatures[results.signatures["key"] == key],
                coefficients[coefficients["term"] == plotted]
                if rank <= MAX_ESTIMATE_PLOTS
                else None,
            ),
            SIGNATURE_CAPTION
            if rank == 1
            else "The signature"
            + ", and each participant's estimate" * (rank <= MAX_ESTIMATE_PLOTS)
            + ".",
        )


def _describe_negative_weight(family: str, mechanisms: pd.DataFrame) -> str:
    opposed = mechanisms["name"][(mechanisms["family"] == family) & (mechanisms["weight"] > 0)]
    text = "The population's weight is negative, so the effect is the reverse of a preference."
    if len(opposed):
        text += f" It partly offsets these, so interpret them together: {'; '.join(opposed)}."
    return text


def _add_parameters(page: Page, parameters: pd.DataFrame) -> None:
    subject = "Among those who have it" if parameters["ess"].any() else "Population"
    columns: dict[str, list[str]] = {
        "Parameter": [],
        f"{subject} (90% interval)": [],
        "Middle 80% of participants": [],
        "Individual values": [],
    }
    for row in parameters.to_dict("records"):
        if not row["personal"]:
            remark = "too uncertain: all get one estimate"
        elif row["reliability"] < MIN_RELIABILITY:
            remark = "essentially the population's: do not interpret differences"
        else:
            remark = f"own trials resolve {row['reliability']:.0%} of the variance"
        cells = (
            row["parameter"],
            f"{row['estimate']:.3g} ({row['low']:.3g} to {row['high']:.3g})",
            f"{row['q10']:.3g} to {row['q90']:.3g}" if row["personal"] else "",
            remark,
        )
        for column, cell in zip(columns.values(), cells, strict=True):
            column.append(cell)
    page.add_table(pd.DataFrame(columns))


def add_subgroups(page: Page, results: MechanismResults) -> None:
    """Add who has which mechanism, and the subgroups that differ in structure."""
    page.add_heading("Who has which mechanism")
    if len(results.subgroups):
        page.add_text(
            "Some participants clearly have a mechanism that others clearly lack or reverse. Each "
            "is counted under their most probable structure (participants.csv has the assignments)."
        )
        counts = results.subgroups.value_counts()
        page.add_table(counts.rename_axis("Subgroup").reset_index(name="Participants"))
    else:
        page.add_text(
            "The data show no subgroups: no mechanism is clearly present in a tenth of the "
            "participants and clearly absent or reversed in another tenth."
        )
    page.add_figure(
        plots.plot_presence(results),
        "From a probability of 0.9 a mechanism counts as present, up to 0.1 as absent, and in "
        "between as undetermined. White lines separate subgroups.",
    )


def add_network_tests(page: Page, result: Discovery, results: MechanismResults) -> None:
    """Add what the networks predict beyond the equations."""
    scores = result.scores.set_index("model")
    if FREE_NETWORK not in scores.index:
        return
    page.add_heading("What the equations miss")
    leads = scores.loc[FREE_NETWORK, ["lead_nats", "lead_low", "lead_high"]].astype(float)
    gain, high, low = 0.0 - leads.round(4)
    interval = f" (95% interval {low:+.4f} to {high:+.4f})" if pd.notna(low) else ""
    page.add_text(
        "A free network that sees the equations' predictions and "
        f"the history of choices and rewards changes the held-out score by {gain:+.4f} nats a "
        f"trial{interval}, to a trial likelihood of {scores['test_likelihood'][FREE_NETWORK]:.4f}. "
        + (
            "So the choices have structure that the equations miss."
            if low > 0
            else "So this network finds nothing further."
        )
    )
    if len(results.adequacy):
        page.add_text(
            "A small network was also added to each module in turn, and distilled into one term. "
            "Gains are in nats over all training trials, each participant scored by a fit to "
            "others. A module has missing structure if any of its three gains is reliable."
        )
        headers = [
            "Module",
            "Network's gain",
            "Its standard error",
            "Polynomial's gain",
            "Distilled term",
            "Term's gain",
            "Verdict",
        ]
        page.add_table(results.adequacy.set_axis(headers, axis=1), digits=1)
