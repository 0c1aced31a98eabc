"""Reading the trials that a study is about."""

from collections.abc import Callable, Collection, Sequence

import pandas as pd

from trialwise._utils.errors import InputError
from trialwise._utils.progress import Progress
from trialwise.data.columns import Columns
from trialwise.data.exclusions import apply_exclusions
from trialwise.data.questions.roles import check_design
from trialwise.data.readers.cells import Data
from trialwise.data.readers.trials import read_trials
from trialwise.data.second_stage import has_second_stage, with_second_stage
from trialwise.data.table import TrialTable
from trialwise.learners.estimator import FittedModel

_REPLACED_KEYWORDS = {
    "block": ("block_start",),
    "block_start": ("block",),
    "participant": ("participant_pattern",),
    "participant_pattern": ("participant",),
    "gain": ("reward",),
    "rt": ("rt_unit",),
}


def merge_model_columns(model: FittedModel | None, columns: Columns) -> Columns:
    """Return the column keywords that `model` stores, overridden by `columns`."""
    roles = {} if model is None else dict(model.columns)
    for name in columns:
        for replaced in _REPLACED_KEYWORDS.get(name, ()):
            roles.pop(replaced, None)
    return roles | columns  # type: ignore[return-value]


def reject_column_options(columns: Columns) -> None:
    """Raise `InputError` for any column keyword: without data, `trial` is a typo for `trials`."""
    for name in columns:
        count = f", or write `{name}s` for a count" * (name in ("participant", "block", "trial"))
        raise InputError(f"`{name}` describes real data, and none were given. Give them{count}.")


def read_study_data(
    data: Data,
    exclude: str | Sequence[str] | None,
    progress: Progress,
    columns: Columns,
    *,
    continuous: bool = False,
    list_model_columns: Callable[[TrialTable], Collection[str]] = lambda table: (),
    check_feedback: bool = False,
) -> tuple[TrialTable, pd.DataFrame]:
    """Return the table after exclusions, and their log.

    A two-step table gets its second stage here, so that no model learns from a reward that a
    missed second choice withheld.

    Args:
        data: The trials.
        exclude: Exclusion rules.
        progress: Receives the description of the table.
        columns: The columns' roles.
        continuous: Whether the response is a number.
        list_model_columns: Returns the stimulus columns that the models read themselves, which
            raise no question.
        check_feedback: See `check_design`.
    """
    table = read_trials(data, continuous=continuous, **columns)
    if has_second_stage(table) and len(table.options) == 2:
        table = with_second_stage(table)
    model_columns = list_model_columns(table)
    try:
        table = check_design(table, model_columns, check_feedback=check_feedback)
    except InputError as error:
        if not isinstance(data, TrialTable):
            raise
        raise InputError(f"{error} Give the keyword to read_trials.") from None
    progress.log(table.describe())
    return apply_exclusions(table, exclude, progress)
