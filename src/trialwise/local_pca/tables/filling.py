"""Fill a table's empty cells from a fitted model, as `local-pca fill` does."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from trialwise._utils.errors import InputError, format_names, format_unknown_name_error
from trialwise._utils.progress import SILENT, Progress
from trialwise._utils.validation import validate_count
from trialwise.data.readers.cells import (
    Data,
    find_index_columns,
    format_row_location,
    normalize_column_name,
    read_cells,
)
from trialwise.io.model_file import read_model_kind
from trialwise.io.output import PathLike
from trialwise.local_pca.completion.results import Branches, Completion, IntervalCompletion
from trialwise.local_pca.completion.rules import RULES
from trialwise.local_pca.estimator import LocalPCA
from trialwise.local_pca.sensorimotor.log import encode_command_cells
from trialwise.local_pca.sensorimotor.model import SensorimotorModel
from trialwise.local_pca.tables.reading import (
    ID_COLUMN,
    MissingCodes,
    is_numeric_column,
    parse_measurements,
)


def fill_table(
    model: LocalPCA | SensorimotorModel | PathLike,
    data: Data,
    rule: str | None = None,
    *,
    draws: int | None = None,
    missing: MissingCodes = None,
    seed: int = 0,
    progress: Progress = SILENT,
) -> pd.DataFrame:
    """Fill a table's empty cells, and add those of the model's columns that it lacks.

    A sensorimotor model's columns are its states, its commands, and `next_` before each state.
    Columns that the model does not know are passed through, and so are a table's rows in which
    none of the model's columns is given.

    Args:
        model: A fitted model, or its file.
        data: A path or a data frame.
        rule: `"auto"`, `"best"`, `"mean"`, or `"branches"` for one row for each distinct answer.
            By default the rule of the fitted mixture.
        draws: Instead of applying `rule`, return this many randomly completed copies of the
            table, for multiple imputation.
        missing: Codes for a missing value, such as -999, or `"none"`.
        seed: Random seed for `draws`.
        progress: Receives a note on rows that stay empty.

    Returns:
        The table, with `far` as its last column. Each column NAME that had empty cells gets
        `std_NAME` and, for one answer from a `LocalPCA`, `low90_NAME` and `high90_NAME`. Branches
        add `row`, counted from 1, and `weight`. Draws have `row` and `draw` instead.
    """
    if rule not in (*RULES, "branches", None):
        raise InputError(format_unknown_name_error("rule", rule, (*RULES, "branches")))
    if not isinstance(model, LocalPCA | SensorimotorModel):
        is_sensorimotor = read_model_kind(model) == SensorimotorModel.kind
        model = SensorimotorModel.load(model) if is_sensorimotor else LocalPCA.load(model)
    if isinstance(model, SensorimotorModel):
        if draws is not None:
            raise InputError("`draws` needs a model of a table, not of a log. Leave it out.")
        rule = rule or model.mixture_.rule
        return _tabulate_completion(*_fill_transitions(model, data, rule, missing))

    names = list(map(str, model.columns_))
    cells = _read_query_cells(data, names)
    values = _parse_columns(cells, names, missing)
    is_empty = np.isnan(values).all(axis=1)
    _raise_for_invalid_rows(cells, is_empty & is_empty.all(), "has nothing given. Give it a value")
    if is_empty.any():
        progress.log(f"{is_empty.sum():,} row(s) have no value to start from, and stay empty.")
        values[is_empty] = values[is_empty.argmin()]  # a placeholder, whose answers are erased
    if draws is not None:
        tables = model.sample_completions(values, validate_count("draws", draws), seed)
        draw, row = np.divmod(np.arange(draws * len(values)), len(values))
        added = {"row": row + 1, "draw": draw + 1, "far": (model.is_far(values) & ~is_empty)[row]}
        drawn = np.where(is_empty[row, None], np.nan, np.vstack(tables))
        return _join_columns(cells.iloc[row], pd.DataFrame(drawn, columns=names), added)
    completion = model.branches(values) if rule == "branches" else model.recall(values, rule)
    completion = _erase_rows(completion, is_empty)
    filled, std = (
        pd.DataFrame(part, columns=names) for part in (completion.values, completion.std)
    )
    return _tabulate_completion(cells, completion, filled, std)


def _erase_rows[Answers: Completion](completion: Answers, is_empty: np.ndarray) -> Answers:
    """Return `completion` with a single answer of NaN for each query that `is_empty`."""
    rows = completion.row if isinstance(completion, Branches) else np.arange(len(is_empty))
    is_kept = ~is_empty[rows] | (np.diff(rows, prepend=-1) > 0)
    arrays = {name: x[is_kept] for name, x in vars(completion).items() if np.ndim(x)}
    for name in arrays.keys() - {"row"}:
        arrays[name][is_empty[rows[is_kept]]] = False if name == "far" else np.nan
    return replace(completion, **arrays)


def _tabulate_completion(
    cells: pd.DataFrame, completion: Completion, filled: pd.DataFrame, std: pd.DataFrame
) -> pd.DataFrame:
    added: dict[str, ArrayLike] = {}
    for index, name in enumerate(std):
        if std[name].any():
            added[f"std_{name}"] = std[name]
            if isinstance(completion, IntervalCompletion):
                added[f"low{100 * completion.level:g}_{name}"] = completion.low[:, index]
                added[f"high{100 * completion.level:g}_{name}"] = completion.high[:, index]
    if isinstance(completion, Branches):
        cells = cells.iloc[completion.row]
        added |= {"row": completion.row + 1, "weight": completion.weight}
    return _join_columns(cells, filled, added | {"far": completion.far})


def _join_columns(
    cells: pd.DataFrame, filled: pd.DataFrame, added_columns: Mapping[str, ArrayLike]
) -> pd.DataFrame:
    """Overwrite `cells` with `filled` and append columns, renaming those whose name is taken."""
    table, added = cells.reset_index(drop=True), pd.DataFrame(added_columns)
    table[list(filled)] = filled
    existing = set(map(normalize_column_name, table))
    while conflicts := [name for name in added if normalize_column_name(name) in existing]:
        added = added.rename(columns={name: f"{name}_" for name in conflicts})
    return pd.concat([table, added], axis=1)


def _fill_transitions(
    model: SensorimotorModel, data: Data, rule: str, missing: MissingCodes
) -> tuple[pd.DataFrame, Completion, pd.DataFrame, pd.DataFrame]:
    layout = model.layout_
    next_names = [f"next_{name}" for name in layout.states]
    if ambiguous := set(next_names) & {*layout.states, *layout.commands}:
        raise InputError(f"{format_names(ambiguous)} is ambiguous. Rename it and fit again.")
    cells = _read_query_cells(data, [*layout.states, *layout.commands, *next_names])
    states, encoded_commands = (
        _parse_columns(cells, layout.states, missing),
        encode_command_cells(layout, cells),
    )
    _raise_for_invalid_rows(
        cells, np.isnan(states).any(axis=1), "lacks part of its state. Give every state column"
    )
    completion = model.recall(
        states, encoded_commands, _parse_columns(cells, next_names, missing), rule
    )
    states = states[completion.row] if isinstance(completion, Branches) else states
    n = encoded_commands.shape[1]
    filled = pd.DataFrame(
        np.hstack([states, completion.values[:, n:]]), columns=layout.states + next_names
    )
    std = pd.DataFrame(completion.std[:, n:], columns=next_names)
    for name, column in layout.decode(completion.values[:, :n]).items():
        filled[name] = column
        if name not in layout.labels:
            std[name] = completion.std[:, layout.get_spans()[name].start]
    return cells, completion, filled, std


def _read_query_cells(data: Data, names: Sequence[str]) -> pd.DataFrame:
    """Read the cells, with columns spelled as in `names`, and absent ones added empty."""
    cells = read_cells(data, names)
    spelling = {normalize_column_name(name): name for name in names}
    cells.columns = [spelling.get(normalize_column_name(name), name) for name in cells]
    absent = [name for name in names if name not in cells]
    other_names = cells.columns.drop(find_index_columns(cells.columns)).difference(
        names, sort=False
    )
    unknown = [
        n
        for n in other_names
        if absent and not ID_COLUMN.fullmatch(n) and is_numeric_column(cells[n])
    ]
    if unknown or len(absent) == len(names):  # a misspelt column would be ignored, and guessed
        raise InputError(
            f"The model has no column {(unknown or cells.columns)[0]!r}, and the table lacks "
            f"{format_names(absent)}. Correct the name, or add them with empty cells."
        )
    return cells.reindex(columns=[*cells, *absent], fill_value="")


def _parse_columns(cells: pd.DataFrame, names: Sequence[str], missing: MissingCodes) -> np.ndarray:
    return np.column_stack([parse_measurements(cells[name], missing) for name in names])


def _raise_for_invalid_rows(cells: pd.DataFrame, is_invalid: np.ndarray, problem: str) -> None:
    if is_invalid.any():
        raise InputError(
            f"In the table, {format_row_location(cells, int(np.argmax(is_invalid)))} {problem}, "
            "or remove it."
        )
