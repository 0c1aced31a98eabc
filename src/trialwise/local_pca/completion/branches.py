"""The distinct answers to a query, when a relation is one-to-many."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from trialwise.local_pca.completion.conditionals import (
    EVERY_UNIT,
    Conditionals,
    compute_conditionals,
)
from trialwise.local_pca.mixture import Mixture, split_rows

# Shallower valleys also lie between units that tile one band of noise.
LOG_VALLEY_RATIO = np.log(0.1)
PATH_FRACTIONS = np.linspace(0, 1, 9)[:, None]
MIN_RELATIVE_WEIGHT = 1e-4
# In standard deviations. From 3 on, true branches merge where a ring of 10 units folds.
MAX_ADJACENT_DISTANCE = 2.5
# Answers that differ by less in every scaled column are one answer.
MIN_BRANCH_SEPARATION = 0.2
# Gaussians that tile a uniform density ripple by a third. Doubled variances ripple by 7%.
WEIGHT_SMOOTHING, MIN_SMOOTHED_WEIGHT = 2.0, 0.05


def merge_units(
    units: Mixture, patterns: np.ndarray, conditionals: Conditionals
) -> list[np.ndarray]:
    """Merge the units' completions of each pattern into branches.

    Returns:
        For every branch: its row, weight, mean and variance; by row and then descending weight.
    """
    weights = conditionals.weights
    is_relevant = weights > MIN_RELATIVE_WEIGHT * weights.max(axis=1, keepdims=True)
    row, unit = np.nonzero(is_relevant)
    completed = np.where(np.isnan(patterns)[:, None], conditionals.values, patterns[:, None])
    representative = unit[_find_representatives(row, completed[row, unit], weights[row, unit])]
    candidate_weights = np.zeros(weights.shape)
    candidate_weights[row, representative] = weights[row, representative]
    seeds = _assign_seed_units(units, completed, candidate_weights)[row, representative]
    branch = np.unique(row * len(units.priors) + seeds, return_inverse=True)[1]
    values, weights = conditionals.values[row, unit], weights[row, unit]
    while True:
        branch_rows = row[np.unique(branch, return_index=True)[1]]
        fractions = sparse.csr_array(
            (weights / np.bincount(branch, weights)[branch], (branch, np.arange(len(branch))))
        )
        mean = fractions @ values
        merged = _merge_close_branches(branch_rows, mean)
        if merged.max() + 1 == len(mean):
            break
        branch = merged[branch]
    variance = fractions @ (conditionals.variances[row, unit] + (values - mean[branch]) ** 2)
    weight = np.bincount(branch, weights)
    weight /= np.bincount(branch_rows, weight)[branch_rows]
    # Smoothing would inflate minor branches, so it only redistributes among the major ones.
    is_major = weight >= MIN_SMOOTHED_WEIGHT
    widened = units._replace(variances=units.variances * WEIGHT_SMOOTHING)
    widened_weights = compute_conditionals(widened, patterns, EVERY_UNIT).weights[row, unit]
    smoothed, major_rows = (
        np.bincount(branch, widened_weights + 1e-300)[is_major],
        branch_rows[is_major],
    )
    row_totals = [
        np.bincount(major_rows, part)[major_rows] for part in (weight[is_major], smoothed)
    ]
    weight[is_major] = smoothed * row_totals[0] / row_totals[1]
    order = np.lexsort((-weight, branch_rows))
    return [field[order] for field in (branch_rows, weight, mean, variance)]


def _find_representatives(rows: np.ndarray, answers: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return, for each answer, the index of its row's most probable answer in the same grid cell.

    A cell is `MIN_BRANCH_SEPARATION` wide, so its answers belong to one branch.
    """
    keys = np.c_[rows, np.floor(answers / MIN_BRANCH_SEPARATION)]
    order = np.lexsort((-weights, *keys.T))
    is_first = np.r_[True, np.diff(keys[order], axis=0).any(axis=1)]
    return order[is_first][is_first.cumsum() - 1][np.argsort(order)]


def _assign_seed_units(units: Mixture, completed: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return, for each row and unit, the unit that started its branch. Overwrites `weights`.

    The most probable unassigned completion starts a branch. Another joins it if, on the line
    between the two, the density stays above a tenth of that at the lower end; or if their
    units meet nearby, as flat units do where they tile one curved sheet.
    """
    seed_units = np.zeros(weights.shape, int)
    while weights.any():
        row, unit = np.nonzero(weights)
        seed = np.argmax(weights, axis=1)[row]
        start, difference = completed[row, seed], completed[row, unit] - completed[row, seed]
        is_merged = np.abs(difference).max(axis=1) < MIN_BRANCH_SEPARATION
        pairs = np.c_[seed, unit][~is_merged]
        is_merged[~is_merged] = _are_units_adjacent(units, pairs, difference[~is_merged])
        if (distant := np.flatnonzero(~is_merged)).size:
            path = start[distant, None] + PATH_FRACTIONS * difference[distant, None]
            density = units.compute_log_density(np.vstack(path)).reshape(len(path), -1)
            lower_end = density[:, [0, -1]].min(axis=1)
            is_merged[distant] = density.min(axis=1) >= lower_end + LOG_VALLEY_RATIO
        seed_units[row[is_merged], unit[is_merged]] = seed[is_merged]
        weights[row[is_merged], unit[is_merged]] = 0
    return seed_units


def _merge_close_branches(rows: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return new branch indices, equal for branches of one row whose means nearly coincide."""
    pairs = KDTree(np.c_[rows, means]).query_pairs(
        MIN_BRANCH_SEPARATION, p=np.inf, output_type="ndarray"
    )
    graph = sparse.coo_array((np.ones(len(pairs)), pairs.T), shape=(len(rows), len(rows)))
    return csgraph.connected_components(graph, directed=False)[1]


def _are_units_adjacent(units: Mixture, pairs: np.ndarray, differences: np.ndarray) -> np.ndarray:
    """Return whether each pair's answers differ by no more than the units' slopes explain.

    The difference is measured by the sum of the two covariances, which is wide if the units lie
    at an angle and narrow if they are parallel. The larger unit is first scaled to the other.
    """
    squared = np.empty(len(differences))
    order = np.lexsort(pairs.T)  # so that few chunks factorize the same pair
    for chunk in split_rows(len(pairs), 4 * units.axes[0].size, 2**20):
        indices = order[chunk]
        distinct, pair_indices = np.unique(pairs[indices], axis=0, return_inverse=True)
        variances, residuals = units.variances[distinct], units.residuals[distinct]
        sizes = variances.max(axis=2)
        shrink = sizes.min(axis=1, keepdims=True) / sizes
        excess = shrink[..., None] * (variances - residuals[..., None])
        residual = np.vecdot(shrink, residuals)
        basis, coordinates = np.linalg.qr(np.concatenate(units.axes[distinct.T], axis=1).mT)
        covariance = coordinates * excess.reshape(len(distinct), 1, -1) @ coordinates.mT
        covariance += residual[:, None, None] * np.eye(covariance.shape[1])
        basis, precision = basis[pair_indices], np.linalg.inv(covariance)[pair_indices]
        projection = np.vecmat(differences[indices], basis)
        remainder = differences[indices] - np.matvec(basis, projection)
        squared[indices] = np.vecdot(projection, np.matvec(precision, projection))
        squared[indices] += np.vecdot(remainder, remainder) / residual[pair_indices]
    return squared < MAX_ADJACENT_DISTANCE**2
