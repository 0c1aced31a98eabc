"""The functions behind `local-pca fit` and `local-pca dimensionality`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.base import clone

from trialwise._utils.display import ReprMixin
from trialwise._utils.errors import InputError
from trialwise._utils.progress import SILENT, Progress
from trialwise.data.readers.cells import Data
from trialwise.io.result import Result
from trialwise.local_pca.dimensionality import Dimensionality, local_dimensionality
from trialwise.local_pca.estimator import LocalPCA
from trialwise.local_pca.inputs import resolve_random_state
from trialwise.local_pca.settings import list_used_settings
from trialwise.local_pca.tables.reading import ColumnNames, MissingCodes, NumericTable, read_table

MAX_CHECKED_ROWS = 2000
MAX_CHECKED_COLUMNS = 30
NEIGHBOURS = (30, 100, 200, 400)


@dataclass(frozen=True, eq=False, repr=False)
class TableFit(ReprMixin, Result):
    """A mixture fitted to a whole table, and a check of the same settings on held-out rows.

    Attributes:
        model: The mixture.
        table: The rows that it was fitted to.
        errors: For each column, the root mean squared error of filling it in from all others.
            Empty if there were too few rows or columns.
        n_checked: The number of held-out rows.
    """

    model: LocalPCA
    table: NumericTable
    errors: pd.DataFrame
    n_checked: int

    def _get_repr_parts(self) -> list[str | pd.DataFrame]:
        sizes = f"Fitted {self.model.n_units_} units of {self.model.n_components_} component(s)."
        heading = f"RMSE of filling each column in {self.n_checked} held-out rows:"
        return [sizes] if self.errors.empty else [sizes, heading, self.errors.reset_index()]

    def summary(self) -> dict[str, object]:
        """Return the content of `summary.json`."""
        return {
            "columns": self.model.columns_,
            "rows": len(self.table.rows),
            "rows_checked": self.n_checked,
            "errors": self.errors.to_dict("index"),
            "settings": list_used_settings(self.model),
        }


def fit_table(
    data: Data,
    mixture: LocalPCA | None = None,
    *,
    columns: ColumnNames = None,
    missing: MissingCodes = None,
    progress: Progress = SILENT,
) -> TableFit:
    """Fit a mixture to a table's rows, complete or not.

    A second mixture is fitted without a random fifth of the rows (at most 2,000). In those, each
    column (at most 30, evenly spaced) is hidden in turn and filled in.

    Args:
        data: A path or a data frame.
        mixture: The unfitted estimator; by default `LocalPCA(method="ensemble", rule="auto")`.
        columns: The columns to use; by default every numeric one that is not an identifier.
        missing: Codes for a missing value, such as -999, or `"none"`.
        progress: Progress callback.

    Returns:
        The fitted mixture and its held-out errors.
    """
    table = read_table(data, columns, progress, missing)
    mixture = LocalPCA(method="ensemble", rule="auto") if mixture is None else mixture
    model = clone(mixture).fit(table.rows, progress=progress)
    rows = resolve_random_state(mixture.random_state).permutation(table.rows.to_numpy())
    test, training = np.split(rows, [min(len(rows) // 5, MAX_CHECKED_ROWS)])
    n_columns = rows.shape[1]
    is_too_small = len(training) < (mixture.n_units or 1) or np.isnan(training).all(axis=0).any()
    if not len(test) or n_columns < 2 or is_too_small:
        return TableFit(model, table, pd.DataFrame(), 0)
    validation_model = clone(mixture).fit(training, progress=progress)
    linear = LocalPCA(1, n_columns, "mppca-ext", constraints="none", n_steps=1, noise=0)
    linear.fit(training)
    errors = {}
    for column in range(0, n_columns, -(-n_columns // MAX_CHECKED_COLUMNS)):
        query = np.where(np.arange(n_columns) == column, np.nan, test)
        is_scored = ~np.isnan(test[:, column]) & ~np.isnan(query).all(axis=1)
        if not is_scored.any():
            continue
        query, expected = query[is_scored], test[is_scored, column]
        answers = {
            "best unit": validation_model.complete(query, "best")[:, column],
            "conditional mean": validation_model.complete(query, "mean")[:, column],
            "linear regression": linear.complete(query)[:, column],
            "column mean": np.nanmean(training[:, column]),
        }
        errors[table.rows.columns[column]] = {
            name: np.sqrt(np.mean((filled - expected) ** 2)) for name, filled in answers.items()
        }
    return TableFit(model, table, pd.DataFrame(errors).T.rename_axis("column"), len(test))


@dataclass(frozen=True, eq=False, repr=False)
class TableDimensionality(ReprMixin, Result):
    """A table's local dimensionality at several neighbourhood sizes."""

    curves: list[Dimensionality]
    table: NumericTable
    settings: dict[str, object]

    @property
    def estimate(self) -> int:
        """The estimate at the size nearest to 100."""
        return min(self.curves, key=lambda curve: abs(curve.k - 100)).estimate

    @property
    def estimates(self) -> pd.DataFrame:
        """The estimate and the largest ratio at each size."""
        rows = [(curve.k, curve.estimate, curve.peak) for curve in self.curves]
        return pd.DataFrame(rows, columns=["neighbours", "estimate", "largest ratio"])

    def _get_repr_parts(self) -> list[str | pd.DataFrame]:
        return [f"Local dimensionality: {self.estimate}", self.estimates]

    def summary(self) -> dict[str, object]:
        """Return the content of `summary.json`."""
        return {
            "estimate": self.estimate,
            "columns": list(self.table.rows),
            "neighbours": {
                curve.k: {"estimate": curve.estimate, "ratios": curve.ratios}
                for curve in self.curves
            },
            "settings": self.settings,
        }


def table_dimensionality(
    data: Data,
    neighbours: Sequence[int] | None = None,
    *,
    columns: ColumnNames = None,
    missing: MissingCodes = None,
    scaling: str = "standard",
    seed: int = 0,
    progress: Progress = SILENT,
) -> TableDimensionality:
    """Run `local_dimensionality` on a table at several neighbourhood sizes.

    Args:
        data: A path or a data frame.
        neighbours: The sizes; by default those of 30, 100, 200 and 400 up to half the row count.
        columns: The columns to use; by default every numeric one that is not an identifier.
        missing: Codes for a missing value, such as -999, or `"none"`.
        scaling: As for `LocalPCA`.
        seed: Random seed for sampling the neighbourhoods.
        progress: Progress callback.

    Returns:
        The estimate and the eigenvalue ratios at each size.
    """
    table = read_table(data, columns, progress, missing)
    complete = table.rows.dropna()
    if len(complete) < len(table.rows):
        note = f"{len(table.rows) - len(complete)} rows have an empty cell and are left out."
        progress.log(note)
        table = NumericTable(complete, [*table.notes, note])
    sizes = sorted(set(neighbours or [k for k in NEIGHBOURS if 2 * k <= len(table.rows)]))
    if not sizes:
        raise InputError(
            f"{len(table.rows)} complete rows are too few for 30 neighbours. Give at least 60, or "
            "set `neighbours`."
        )
    curves: list[Dimensionality] = []
    for k in sizes:
        progress("Neighbourhood sizes", len(curves), len(sizes))
        curves.append(local_dimensionality(table.rows, k, scaling=scaling, seed=seed))
    return TableDimensionality(curves, table, {"scaling": scaling, "seed": seed})
