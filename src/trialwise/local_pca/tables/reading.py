"""The numeric columns of a user's table."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from trialwise._utils.errors import InputError, format_names
from trialwise._utils.progress import SILENT, Progress
from trialwise.data.columns import parse_list
from trialwise.data.readers.cells import (
    NUMBER,
    Data,
    find_column,
    find_data_columns,
    format_row_location,
    is_empty,
    raise_for_invalid_cells,
    read_cells,
    to_numbers,
)

# Either a whole name, or a name such as "subject_id" or "subjectID".
ID_COLUMN = re.compile(
    r"(?i:id|row|index|episode|participant|subject|subj|pid|id[\W_].*|.*[\W_]id)"
    r"|(?i:(participant|subject|subj|sub|row|case|record|patient)[\W_]?(id|no|nr|num|number))"
    r"|.*[a-z](ID|Id)"
)
SUMMARY_LABEL = r"(?i)((grand )?total|sum|mean|average|median|sd|all|overall)s?\s*(:|\(.*\))?"
MISSING_CODES = (-99, *(sign * (10**digits - 1) for digits in range(3, 7) for sign in (-1, 1)))

type ColumnNames = str | Sequence[str] | None
"""Column names, in a sequence or with commas between."""
type MissingCodes = str | float | Sequence[str | float] | None
"""The cell values that mark a missing measurement, in a sequence or with commas between."""


class NumericTable(NamedTuple):
    """A table's numeric columns, with NaN in empty cells, and remarks on what was left out."""

    rows: pd.DataFrame
    notes: list[str]


def find_columns(cells: pd.DataFrame, names: ColumnNames, flag: str) -> list[str]:
    """Return the table's spellings of `names`, each once."""
    return list(dict.fromkeys(find_column(cells, name, flag=flag) for name in parse_list(names)))


def is_numeric_column(column: pd.Series) -> bool:
    """Return whether most non-empty cells are numbers. Parsing then rejects the others."""
    filled = column[~is_empty(column)]
    return bool(len(filled)) and filled.str.fullmatch(f"{NUMBER}|true|false").mean() >= 0.5


def find_numeric_columns(cells: pd.DataFrame, flag: str) -> list[str]:
    """Return the numeric columns that are not identifiers."""
    names = find_data_columns(cells, flag)
    return [
        name for name in names if not ID_COLUMN.fullmatch(name) and is_numeric_column(cells[name])
    ]


def parse_measurements(column: pd.Series, missing: MissingCodes = None) -> np.ndarray:
    """Convert cells to numbers, with NaN where they are empty or hold one of the codes `missing`.

    If `missing` is None, a value such as -999 is refused where it lies far from all the others.
    """
    if missing is not None:
        codes = parse_list(missing)
        values = to_numbers(column.mask(column.isin(codes), ""))
        numeric_codes = pd.to_numeric(pd.Series(codes, dtype=object), errors="coerce")
        return np.where(np.isin(values, numeric_codes.to_numpy(float)), np.nan, values)
    values = to_numbers(column)
    is_code = np.isin(values, MISSING_CODES)
    if is_code.any() and len(others := values[~is_code & ~np.isnan(values)]) >= 5:
        low, high = others.min(), others.max()
        is_only_negative = (values < 0) & (low >= 0)
        is_distant = (values < 2 * low - high) | (values > 2 * high - low)
        is_suspect = is_code & (is_only_negative | is_distant)
        raise_for_invalid_cells(
            column,
            is_suspect,
            f"while its other values range from {low:g} to {high:g}. If that marks a missing "
            f"value, pass `missing={values[is_suspect.argmax()]:g}`; if it is a measurement, pass "
            "`missing='none'`.",
        )
    return values


def read_table(
    data: Data,
    columns: ColumnNames = None,
    progress: Progress = SILENT,
    missing: MissingCodes = None,
) -> NumericTable:
    """Read `columns`, by default every numeric one that is not an identifier."""
    cells = read_cells(data, parse_list(columns))
    _reject_summary_rows(cells)
    names = find_columns(cells, columns, "columns") or find_numeric_columns(cells, "columns")
    if not names:
        raise InputError(f"No column is numeric: {format_names(cells.columns)}. Check the file.")
    rows = pd.DataFrame({name: parse_measurements(cells[name], missing) for name in names})
    _reject_computed_rows(cells, rows)
    rows = rows.dropna(how="all")
    notes = []
    if not columns and (ignored := [name for name in cells if name not in names]):
        notes.append(f"Columns left out, as they are not measurements: {format_names(ignored)}.")
    progress.log("\n".join([f"Read {len(rows)} rows of {format_names(names)}.", *notes]))
    return NumericTable(rows, notes)


def _reject_summary_rows(cells: pd.DataFrame) -> None:
    """Raise `InputError` for a row among the last five that is labelled as a total or a mean."""
    for name, column in cells.items():
        labels = column.tail(5)
        for label in labels[labels.str.fullmatch(SUMMARY_LABEL)].unique():
            is_summary = (column == label).to_numpy()
            if is_summary.sum() == 1:
                raise InputError(
                    f"Column {name!r} is {column.iloc[is_summary.argmax()]!r} in "
                    f"{format_row_location(column, int(is_summary.argmax()))}, which looks like a "
                    "summary and not a measurement. Remove that row, or relabel it."
                )


def _reject_computed_rows(cells: pd.DataFrame, numbers: pd.DataFrame) -> None:
    """Raise `InputError` for a row among the last five that is the sum or mean of those above.

    A measurement may lie at the mean, so a mean counts only if a label is blank in its row alone.
    """
    values = numbers.to_numpy(float)
    labels = cells.drop(columns=list(numbers)).eq("").to_numpy(bool)
    for row in range(max(len(cells) - 5, 5), len(cells)):
        filled = ~np.isnan(values[row]) & ~np.isnan(values[:row]).all(axis=0)
        above, last = values[:row, filled], values[row, filled]
        tolerance = 0.01 * np.nanstd(above, axis=0)
        is_extreme = np.abs(last) > np.nanmax(np.abs(above), axis=0)
        is_sum = np.abs(last - np.nansum(above, axis=0)) <= tolerance * np.sqrt(row)
        is_mean = np.abs(last - np.nanmean(above, axis=0)) <= tolerance
        is_unlabelled = (labels[row] & ~labels[:row].any(axis=0)).any()
        if (is_sum.all() and is_extreme.any()) or (is_mean.all() and last.size and is_unlabelled):
            raise InputError(
                f"The numbers in {format_row_location(cells, row)} are the "
                f"{'sum' if is_sum.all() else 'mean'} of the rows above, so that row looks like a "
                "summary and not a measurement. Remove it."
            )
