"""A methods paragraph, generated from what was run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import pandas as pd

from trialwise.data.table import TrialTable
from trialwise.learners.estimator import FittedModel
from trialwise.report.page import Page, get_versions
from trialwise.studies.checks import FALSE_ALARM_RATE, MIN_MISFIT, PredictiveChecks

_ROLE_SENTENCES = {
    "cue": "Values were learned separately for each cue.",
    "offers": "Choice probabilities covered only the options on offer.",
    "forced": "Forced trials were learned from and not scored.",
    "feedback": "The outcomes of unchosen options were shown to the models.",
    "no_response": "Not responding was treated as a choice.",
}


def format_model_methods(models: Mapping[str, FittedModel]) -> list[str]:
    """Return one sentence for each fitting method, with the names of the models that used it."""
    names_by_method = defaultdict(list)
    for name, model in models.items():
        names_by_method[model.describe_method()].append(name)
    return [
        f"The models {', '.join(names[:-1])} and {names[-1]} were {method}."
        if len(names) > 1
        else f"The model {names[0]} was {method}."
        for method, names in names_by_method.items()
    ]


def add_methods(
    page: Page,
    table: TrialTable,
    excluded: pd.DataFrame,
    sentences: Sequence[str],
    references: Sequence[str],
    checks: PredictiveChecks | None = None,
) -> str:
    """Add a methods section to `page`, and return it as the text of `methods.txt`.

    Args:
        page: The report.
        table: The analysed trials.
        excluded: The log of excluded participants.
        sentences: What the command did, between the sample and the checks.
        references: The papers that the models and `sentences` cite.
        checks: The predictive checks of the reported model.
    """
    versions, references = get_versions(), list(references)
    parts = [
        f"We analysed {len(table):,} trials of {len(table.participants):,} participants with "
        f"trialwise {versions['trialwise']} (JAX {versions['jax']})."
    ]
    if len(excluded):
        count = excluded["participant"].nunique()
        parts.append(f"Participants excluded beforehand: {count}.")
    parts.append("Learning restarted in each block, and a block's first trial was not scored.")
    if missed_count := (~table.answered).sum():
        parts.append(f"Missed trials ({missed_count:,}) were not scored.")
    parts += [sentence for role, sentence in _ROLE_SENTENCES.items() if role in table.columns]
    parts += [sentence.replace("Held out: ", "We held out ") for sentence in sentences]
    if checks is not None and not checks.skipped:
        parts.append(
            f"For predictive checks, each participant was simulated {checks.replications} times in "
            f"closed loop on their own design (Palminteri et al., 2017). Of {len(checks.table)} "
            "statistics, one counted as a misfit if its paired difference from the data was "
            f"significant at {FALSE_ALARM_RATE:.0%} after Bonferroni's correction and at least "
            f"{MIN_MISFIT} on the scale of a probability."
        )
        references.append("Palminteri, Wyart & Koechlin (2017), Trends Cogn Sci 21, 425-433.")
    paragraph, reference_list = " ".join(parts), "\n".join(sorted(set(filter(None, references))))
    page.add_heading("Methods")
    page.add_text(paragraph)
    page.add_code(reference_list, collapsed_label="References")
    return f"{paragraph}\n\nReferences\n{reference_list}\n"
