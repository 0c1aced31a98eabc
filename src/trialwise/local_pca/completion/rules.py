"""The rules that turn a conditional distribution into one answer."""

from typing import NamedTuple

import numpy as np

from trialwise._utils.errors import InputError, format_unknown_name_error
from trialwise.local_pca.compilation import limit_blas_threads
from trialwise.local_pca.completion.conditionals import BEST, MEAN, compute_conditionals
from trialwise.local_pca.mixture import Mixture

RULES = ("best", "mean", "auto")
# "auto" rejects a conditional mean whose log density is this far below the best unit's answer's.
MAX_LOG_DENSITY_LOSS = 14.0


class Answers(NamedTuple):
    """One answer for each row, in scaled coordinates.

    Attributes:
        values: `[rows, columns]`, with 0 in the observed columns.
        variances: The variance within the unit or units that gave the answer.
        squared_errors: The expected squared error under the whole mixture.
        distances: `[rows]`, the squared Mahalanobis distance of the observed values.
    """

    values: np.ndarray
    variances: np.ndarray
    squared_errors: np.ndarray
    distances: np.ndarray


def validate_rule(rule: str) -> None:
    """Raise `InputError` unless `rule` is one of `RULES`."""
    if str(rule) not in RULES:
        raise InputError(format_unknown_name_error("rule", rule, RULES))


def apply_rule(units: Mixture, patterns: np.ndarray, rule: str, *, with_errors: bool) -> Answers:
    """Fill the NaN in `patterns`. Without `with_errors`, `squared_errors` may be approximate."""
    result = compute_conditionals(units, patterns, BEST if rule == "best" else MEAN)
    mean = compute_conditionals(units, patterns, MEAN) if rule == "best" and with_errors else result
    values, variances = result.values[:, 0], result.variances[:, 0]
    if rule == "auto":
        completed = np.where(np.isnan(patterns), values, patterns)
        log_determinants = units.compute_log_determinants()
        with limit_blas_threads():
            errors = [
                (chunk + log_determinants).min(axis=1)
                for chunk in units.iterate_distances(completed)
            ]
        is_rejected = np.concatenate(errors) - result.errors[:, 0] > 2 * MAX_LOG_DENSITY_LOSS
        best = compute_conditionals(units, patterns[is_rejected], BEST)
        values, variances = values.copy(), variances.copy()
        values[is_rejected], variances[is_rejected] = best.values[:, 0], best.variances[:, 0]
    squared_errors = mean.variances[:, 0]
    if with_errors:
        squared_errors = squared_errors + (values - mean.values[:, 0]) ** 2
    return Answers(values, variances, squared_errors, result.distances)
