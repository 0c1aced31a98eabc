"""Tests of one contrast between population means, from their posterior draws.

Noisier choices shrink every weight of a logit by one factor. That factor is reported once, as
choice sensitivity. Each weight is also tested beyond that factor and beyond its state's decay.
"""

import numpy as np
from scipy.special import chdtrc

from trialwise.inference.design_matrix import Contrast, Design
from trialwise.inference.intervals import (
    CONFIDENCE_LEVEL,
    EffectTest,
    compute_t_test,
    compute_z_score,
)
from trialwise.inference.problem import HierarchicalProblem


def compute_draw_test(draws: np.ndarray, degrees_of_freedom: float) -> EffectTest:
    """Test against 0 with the t distribution that has the mean and variance of `draws`.

    Counting draws could not resolve the small p-values that a false discovery rate needs.
    """
    scale = draws.std() * np.sqrt(1 - 2 / max(degrees_of_freedom, 3))
    return compute_t_test(float(draws.mean()), max(scale, 1e-12), degrees_of_freedom)


def standardize_effect(
    test: EffectTest, sd_draws: np.ndarray, degrees_of_freedom: float
) -> dict[str, float]:
    """Return the effect in SDs over participants, and its interval.

    `sd_draws` are of the sample's SD. The interval also allows for their spread, and for that SD's
    sampling error (Hedges, 1981, *Journal of Educational Statistics* 6, 107-128).
    """
    sd = np.sqrt(np.mean(sd_draws**2))
    size, sd_variance = test.effect / sd, np.var(sd_draws / sd) + 1 / (2 * degrees_of_freedom)
    margin = np.hypot(
        (test.high - test.effect) / sd, compute_z_score(test.level) * size * np.sqrt(sd_variance)
    )
    return {"effect_size": size, "size_low": size - margin, "size_high": size + margin}


def compute_degrees_of_freedom(design: Design, contrast: Contrast) -> float:
    """Return Satterthwaite's degrees of freedom, at most those of a paired design's participants.

    References:
        Bell & McCaffrey (2002), *Survey Methodology* 28, 169-181.
    """
    matrix, direction = design.matrix, contrast.first - contrast.second
    basis = np.linalg.qr(matrix)[0]
    leverage = (basis**2).sum(axis=1)
    shares = (direction @ np.linalg.pinv(matrix)) ** 2 / np.maximum(1 - leverage, 1e-6)
    second_moment = (shares**2 * (1 - 2 * leverage)).sum()
    second_moment += ((basis.T * shares @ basis) ** 2).sum()
    degrees_of_freedom = float((shares * (1 - leverage)).sum() ** 2 / second_moment)
    if (clusters := design.clusters) is None:
        return degrees_of_freedom
    first_rows, sizes = np.searchsorted(clusters, clusters), np.bincount(clusters)
    is_between = np.isclose(matrix, matrix[first_rows]).all(axis=0)
    is_within = direction[~is_between].any()
    limit = (sizes > 1).sum() - 1 if is_within else len(sizes) - is_between.sum()
    return min(degrees_of_freedom, max(int(limit), 1))


def estimate_sensitivity(
    problem: HierarchicalProblem, first: np.ndarray, second: np.ndarray, degrees_of_freedom: float
) -> tuple[np.ndarray, EffectTest, dict[int, float]]:
    """Estimate the factor that best explains the weights' differences, by least squares.

    Args:
        problem: The model, which must have weights.
        first: `[draws, J]`, the population means on one side of the contrast.
        second: Those on the other side.
        degrees_of_freedom: Of the contrast.

    Returns:
        The factor's draws, its test, and by index each weight's p-value for a difference beyond it.
    """
    powers, indices = problem.scaling_powers, np.flatnonzero(problem.scaling_powers)
    midpoint, differences = (first + second) / 2, first - second
    for index, decay in problem.weight_decays.items():
        # The part of the difference that keeps the state's asymptote is no change in sensitivity.
        if abs(midpoint[:, decay].mean()) > 4 * midpoint[:, decay].std():
            ratio = midpoint[:, index] / midpoint[:, decay]
            differences[:, index] -= ratio * differences[:, decay]
    directions = np.where(problem.linear_powers != 0, powers * midpoint, powers)[:, indices]
    differences, direction, factor = differences[:, indices], directions.mean(axis=0), 0.0
    for _ in range(2):
        errors = differences - factor * (directions - direction)
        precision = np.linalg.pinv(np.atleast_2d(np.cov(errors.T)), hermitian=True)
        factors = errors @ precision @ direction / (direction @ precision @ direction)
        factor = factors.mean()
    test = compute_draw_test(factors, degrees_of_freedom)
    if len(indices) == 1:
        return factors, test, {int(indices[0]): 1.0}
    residuals = errors - np.outer(factors, direction)
    p_beyond = {
        index: max(
            compute_draw_test(x[:, k], degrees_of_freedom).p for x in (residuals, differences)
        )
        for k, index in enumerate(indices.tolist())
    }
    heterogeneity, rank = (x := residuals.mean(axis=0)) @ precision @ x, len(indices) - 1
    if chdtrc(rank, heterogeneity) < 1 - CONFIDENCE_LEVEL:
        # The weights imply different factors, so the error is scaled up (Hartung and Knapp).
        standard_error = factors.std() * np.sqrt(heterogeneity / rank)
        test = compute_t_test(factor, standard_error, min(rank, degrees_of_freedom))
    return factors, test, p_beyond
