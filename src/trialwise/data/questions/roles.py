"""The check for unused columns that hold offers, sessions, forced trials, cues or feedback."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from trialwise._utils.errors import InputError, format_names
from trialwise.data.columns import parse_list
from trialwise.data.labels import index_labels
from trialwise.data.questions import feedback, learning, offers
from trialwise.data.questions.question import Question
from trialwise.data.questions.reference_learner import MIN_ROWS, ReferenceLearner
from trialwise.data.questions.sampling import sample_blocks
from trialwise.data.readers.cells import normalize_column_name
from trialwise.data.readers.column_roles import list_unused_columns
from trialwise.data.table import TrialTable


def check_design(
    table: TrialTable, model_columns: Collection[str] = (), *, check_feedback: bool = False
) -> TrialTable:
    """Raise `InputError` if an unused column is evidently a design role.

    Args:
        table: The trials. A role that was given as `"none"` is not looked for.
        model_columns: The stimulus columns that the models read themselves. With any, no cue is
            looked for. If they are the offers, they become the offers of every model.
        check_feedback: Also look for the unchosen option's outcome. Leave this off where a model
            may read further outcome columns itself.

    Returns:
        The table, with those offers and a note that names the remaining columns.
    """
    ignore = table.columns.get("ignore")
    if not table.options or ignore == "all":
        return table
    sample = sample_blocks(table)
    sample = sample.select(np.flatnonzero(sample.answered))
    if sample.scored.sum() < MIN_ROWS:
        return table
    unused = list_unused_columns(table.cells, table.role_columns, ignore)
    used = set(map(normalize_column_name, [*model_columns, *table.stimuli, *table.outcomes]))
    if used and table.offered is None and "offers" not in table.columns:
        names = offers.find_option_columns(sample, unused)
        if names and set(map(normalize_column_name, names)) <= used:
            return _add_offers(table, names)
    codes = {
        name: values
        for name in unused
        if normalize_column_name(name) not in used
        and (values := pd.factorize(sample.cells[name])[0]).any()
    }
    reads_stimuli = {*model_columns, *table.stimuli} - set(table.role_columns.get("stimuli", ()))
    questions = _iterate_questions(sample, codes, bool(reads_stimuli), check_feedback)
    for question in filter(None, questions):
        raise InputError(question.format_message(parse_list(ignore)))
    varying = [name for name, values in codes.items() if np.diff(values)[~sample.start[1:]].any()]
    if not varying:
        return table
    note = f"Columns that vary within blocks and have no role: {format_names(varying)}."
    return replace(table, notes=(*table.notes, note))


def _iterate_questions(
    table: TrialTable, codes: dict[str, np.ndarray], reads_stimuli: bool, check_feedback: bool
) -> Iterator[Question | None]:
    """Run the checks in order: offers can look like cues, and cues like forced trials."""
    learner, columns = ReferenceLearner.from_table(table), table.columns
    if table.offered is None and "offers" not in columns:
        yield offers.check_option_columns(table, list(codes))
        yield offers.check_availability_columns(table, codes)
        yield offers.check_set_labels(table, learner, codes)
        yield offers.check_positions(table, learner, codes)
    if np.isnan(table.reward).all():
        return
    if "none" not in (columns.get("session"), columns.get("block")):
        yield learning.check_sessions(table, learner, codes)
    if columns.get("cue") != "none" and not reads_stimuli:
        yield learning.check_cues(table, learner, codes)
    if "forced" not in columns:
        yield learning.check_forced_trials(table, learner, codes)
    if check_feedback and "feedback" not in columns:
        yield feedback.check_feedback(table, learner, codes)


def _add_offers(table: TrialTable, names: list[str]) -> TrialTable:
    indices = np.column_stack([index_labels(table.cells[name], table.options) for name in names])
    offered = (indices[:, :, None] == np.arange(len(table.options))).any(axis=1)
    if not offered[np.arange(len(table)), table.choice][table.answered].all():
        return table  # the model that reads these columns reports the row
    return replace(
        table.with_offers(offered),
        columns={**table.columns, "offers": ",".join(names)},
        role_columns={**table.role_columns, "offers": names},
        notes=(*table.notes, f"Every model chooses between {format_names(names)}."),
    )
