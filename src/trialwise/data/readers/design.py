"""The columns of cues, forced trials, stimuli and response times."""

import numpy as np
import pandas as pd

from trialwise._utils.errors import InputError, format_names
from trialwise.data.columns import parse_list
from trialwise.data.labels import (
    combine_codes,
    index_labels,
    is_number,
    normalize_label,
    reject_punctuated_labels,
)
from trialwise.data.readers.cells import is_empty, raise_for_invalid_cells, to_numbers
from trialwise.data.readers.choices import list_options

MAX_CUES_PER_BLOCK = 512
FREE_LABELS = ("0", "false", "no", "n", "free", "choice", "none")
FORCED_LABELS = ("true", "yes", "y", "forced", "instructed", "guided")
_PLAUSIBLE_MEDIAN_SECONDS = 0.02, 200.0
_MAX_MEDIAN_SECONDS, _MIN_MEDIAN_MILLISECONDS = 30, 100


def read_cues(cells: pd.DataFrame, missed: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return each row's cue index and the cue labels. Several columns are combined."""
    levels = []
    for _, column in cells.items():
        blank = (column == "").to_numpy() | (is_empty(column) & missed)
        problem = "but every trial needs its cue. Give trials without one a label of their own."
        raise_for_invalid_cells(column, blank & ~missed, problem)
        reject_punctuated_labels(column)
        labels = list_options(column[~blank].unique(), sort=True)
        levels.append((np.where(blank, 0, index_labels(column, labels)), labels))
    return combine_codes(levels)


def count_block_cues(cells: pd.DataFrame, cue: np.ndarray, sequence: np.ndarray) -> np.ndarray:
    """Return for each row the number of distinct cues in its block, numbered by `sequence`."""
    is_known = ~np.any([(cells[name] == "").to_numpy() for name in cells], axis=0)
    counts = pd.Series(cue).where(is_known).groupby(sequence).nunique().clip(lower=1).to_numpy()
    if counts.max() > MAX_CUES_PER_BLOCK:
        raise InputError(
            f"A block has {counts.max():,} distinct cues; the limit is {MAX_CUES_PER_BLOCK}. If "
            f"{format_names(cells.columns)} is a quantity, name it with `stimuli`, not `cue`."
        )
    return counts[sequence]


def read_forced(column: pd.Series, label: str | None, options: tuple[str, ...]) -> np.ndarray:
    """Return the mask of forced trials: those with `label` or, without one, a true value."""
    if label is not None:
        forced = index_labels(column, parse_list(label)) >= 0
        if not forced.any() and column.nunique() > 1:
            raise InputError(
                f"`forced` asks for {label!r}, but column {column.name!r} holds "
                f"{format_names(column.unique(), 8)}. Give one of these, or pass `forced='none'`."
            )
        return forced
    labels = set(map(normalize_label, column[~is_empty(column)].unique()))
    name = str(column.name).casefold()
    if "free" in name and "forced" not in name and not labels & {"free", "forced"}:
        raise InputError(
            f"Column {column.name!r} may mark the free trials, not the forced ones. Say which of "
            f"{format_names(sorted(labels), 8)} marks a forced trial, as in "
            f"`forced={f'{column.name}={min(labels, default=0)}'!r}`."
        )
    option_labels = set(map(normalize_label, options))
    if labels <= option_labels and len(labels) > 1 and is_empty(column).any():
        return ~is_empty(column)  # it names the instructed option, which may be 0
    for unknown in sorted(labels - {*FREE_LABELS, *FORCED_LABELS, *option_labels}):
        if not is_number(unknown) or float(unknown) < 0:
            raise InputError(
                f"Column {column.name!r} holds {format_names(sorted(labels), 8)}. Say which marks "
                f"a forced trial, as in `forced={f'{column.name}={unknown}'!r}`."
            )
    return ~is_empty(column) & (index_labels(column, FREE_LABELS) < 0)


def read_stimulus(column: pd.Series, label: str | None) -> tuple[np.ndarray, str | None]:
    """Return a stimulus column as numbers and, for text, the label that is coded as 1."""
    empty = is_empty(column)
    distinct = column[~empty].unique()
    is_text = not any(is_number(cell) or cell.lower() in ("true", "false") for cell in distinct)
    if label is None and is_text and len(distinct):
        labels = list_options(distinct, sort=True)
        if len(labels) != 2:
            raise InputError(
                f"Column {column.name!r} holds {format_names(labels, 8)}, but `stimuli` takes "
                f"numbers or two labels. Pass `stimuli={f'{column.name}={labels[0]}'!r}` for an "
                "indicator of one label, or name the column with `cue`."
            )
        label = labels[1]
    if label is None:
        return to_numbers(column), None
    return np.where(empty, np.nan, index_labels(column, [label]) == 0), label


def read_response_times(
    column: pd.Series, responded: np.ndarray, unit: str | None
) -> tuple[np.ndarray, str]:
    """Return response times in seconds (NaN unless positive), and the column's unit."""
    times = to_numbers(column.where(responded, ""))
    times[times <= 0] = np.nan
    if np.isnan(times).all():
        raise InputError(f"Column {column.name!r} holds no response times. Check `rt`.")
    median = np.nanmedian(times)
    if unit is None and _MAX_MEDIAN_SECONDS < median < _MIN_MEDIAN_MILLISECONDS:
        raise InputError(
            f"The median of column {column.name!r} is {median:g}, in an unknown unit. Pass "
            "`rt_unit='s'` or `rt_unit='ms'`."
        )
    unit = unit or ("s" if median <= _MAX_MEDIAN_SECONDS else "ms")
    divisor = 1000 if unit == "ms" else 1
    low, high = _PLAUSIBLE_MEDIAN_SECONDS
    if not low <= median / divisor <= high:
        raise InputError(
            f"The median of column {column.name!r} is {median:g} {unit}, but that of response "
            f"times must be from {low:g} to {high:g} s. Check `rt` and `rt_unit`."
        )
    return times / divisor, unit
