"""The sampled posterior of a set of mechanisms, any of which a participant may lack."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from trialwise.data.table import TrialTable
from trialwise.discovery.equations.learner import Equations
from trialwise.discovery.equations.likelihood import constrain_coefficients
from trialwise.discovery.mechanisms.candidates import Candidate, SearchSpace, remove_mechanism
from trialwise.discovery.mechanisms.fitting import SPREAD_GUESS, PopulationFit
from trialwise.discovery.mechanisms.likelihood import ClosedFormLikelihood, ShardModel
from trialwise.discovery.mechanisms.shards import Shard
from trialwise.inference.design_matrix import Design
from trialwise.inference.effects import build_effect_regression
from trialwise.inference.formulas import Regression, build_regression
from trialwise.inference.laplace import Likelihood
from trialwise.inference.problem import HierarchicalProblem
from trialwise.inference.restrictions import (
    MaskedLikelihood,
    SubsetLikelihood,
    restrict_posterior,
    restrict_prior,
)
from trialwise.inference.sampling.chains import FOR_INTERVALS
from trialwise.inference.sampling.draws import SampledPosterior
from trialwise.inference.sampling.proposals import multiply_vectors, sum_products
from trialwise.inference.sampling.sampler import sample_hierarchy
from trialwise.inference.sampling.spikes import ABSENT_LOGIT, Spikes
from trialwise.learners.protocol import Cohort

MAX_WORK = 4e10
"""The limit on sampling: about four seconds of one core."""
MAX_EXACT_SIZE, MAX_SMALL_MODEL_SIZE = 600_000, 8
"""Above both this number of trials times parameters and this number of parameters, that limit buys
too few effective draws."""
SD_DEGREES = 2
"""See `PopulationModel`. Under a half-t, SDs that few trials resolve are often underestimated."""
MIN_EXACT_TEMPERING = 0.5
"""If validation chooses a lower tempering, the exact posterior is clearly overconfident."""


class _QuadraticLosses:
    """A `LossModel` that expands each participant's likelihood about `modes`."""

    def __init__(self, likelihood: Likelihood, modes: np.ndarray, spikes: Spikes) -> None:
        arrays = modes, spikes.compute_pivots(modes), *likelihood.approximate(modes)[1:]
        self.modes, self.pivots, self.gradient, self.curvature = (
            array.T[..., None, :].copy() for array in arrays
        )
        self.work = 10.0 * self.curvature.size

    def compute_losses(self, values: np.ndarray) -> np.ndarray:
        """Map `[D, draws, P]` values to `[draws, P]` losses, relative to those of the modes."""
        steps = np.where(values == ABSENT_LOGIT, self.pivots, values) - self.modes
        return sum_products(steps, self.gradient + multiply_vectors(self.curvature, steps) / 2)


class MechanismPosterior(NamedTuple):
    """Draws of the parameters that may differ between participants.

    Attributes:
        draws: Their posterior.
        indices: The column of each among all parameters.
        regression: Their population, and what stands in for them where a mechanism is absent.
        optional_keys: The key of each mechanism in `regression.spikes`.
        is_exact: False if the likelihood was tempered and approximated by quadratics. The draws
            then serve only to say who has each mechanism.
    """

    draws: SampledPosterior
    indices: np.ndarray
    regression: Regression
    optional_keys: list[str]
    is_exact: bool


def sample_mechanisms(
    space: SearchSpace,
    fit: PopulationFit,
    likelihood: ClosedFormLikelihood,
    learner: Equations,
    table: TrialTable,
    groups: Design | None,
) -> MechanismPosterior | None:
    """Sample the parameters and who has each mechanism; None if no parameter is personal.

    Parameters that the architecture declares as shared stay at their estimates in `fit`.
    `likelihood` has the tempering of `fit`. `learner` is the same model, in the form that the
    sampler compiles. With `groups`, each has its own means, SDs and prevalences.
    """
    form, parameters = fit.form, list(fit.form.parameters.values())
    is_sampled = fit.may_be_personal
    if not (indices := np.flatnonzero(is_sampled)).size:
        return None
    shared = np.where(is_sampled, 0, fit.posterior.weights[0])
    masked = MaskedLikelihood(
        likelihood, np.broadcast_to(is_sampled, fit.posterior.values.shape), shared
    )

    def build_cohort(values: Array | np.ndarray) -> Cohort:
        columns = dict(zip(indices.tolist(), values.T, strict=True))
        full = [columns.get(j, 0 * values[:, 0] + shared[j]) for j in range(len(shared))]
        coefficients = constrain_coefficients(learner.library, jnp.stack(full, axis=1))
        return Cohort(learner, {"coefficients": coefficients.T})

    start, prior = restrict_posterior(fit.posterior, indices), restrict_prior(fit.prior, indices)
    problem = HierarchicalProblem(
        [list(form.parameters)[index] for index in indices],
        [parameters[index].within for index in indices],
        prior._replace(spread=prior.spread / SPREAD_GUESS),
        start,
        lambda _: SubsetLikelihood(masked, indices, len(shared)),
        build_cohort,
        np.zeros(len(indices), bool),
        table,
    )
    is_exact = likelihood.weight >= MIN_EXACT_TEMPERING and (
        table.scored.sum() * len(indices) <= MAX_EXACT_SIZE or len(indices) <= MAX_SMALL_MODEL_SIZE
    )
    keys, masks = [], np.zeros((0, len(indices)), bool)
    constants, sources = np.full(len(indices), np.nan), np.arange(len(indices))
    for mechanism in fit.mechanisms:
        absent = _find_absent_values(space, fit, mechanism, likelihood.shards[0])
        names = {*absent, *(value for value in absent.values() if isinstance(value, str))}
        if absent and names <= set(problem.names):
            keys.append(mechanism.key)
            masks = np.vstack(
                [masks, np.isin(problem.names, mechanism.parameters if is_exact else [*absent])]
            )
            for name, value in absent.items():
                if isinstance(value, str):
                    sources[problem.names.index(name)] = problem.names.index(value)
                else:
                    constants[problem.names.index(name)] = value
    problem = replace(problem, optional=masks.any(axis=0))
    regression = (
        build_regression(problem) if groups is None else build_effect_regression(problem, groups)
    )
    spikes = Spikes(masks, constants, sources, regression.spikes.design)
    population = replace(regression.population, sd_degrees=SD_DEGREES)
    regression = replace(regression, population=population, spikes=spikes)
    is_adequate = SampledPosterior.has_precise_intervals
    draws = sample_hierarchy(
        problem,
        regression,
        is_adequate,
        start=start,
        likelihood=None if is_exact else _QuadraticLosses(problem.likelihood, start.values, spikes),
        schedule=FOR_INTERVALS,
        max_work=MAX_WORK if is_exact else MAX_WORK / 8,
    )
    return MechanismPosterior(draws, indices, regression, keys, is_exact)


def _find_absent_values(
    space: SearchSpace, fit: PopulationFit, mechanism: Candidate, shard: Shard
) -> dict[str, float | str]:
    """Return the unconstrained values, or other parameters to copy, that disable `mechanism`.

    A weight or an added rate is then 0, and a second learning rate equals the first. Which of these
    applies to an extension is tested on the logits. The result is empty if none does.
    """
    form, values = fit.form, fit.posterior.values
    zeros = {
        name: 0.0 if form.parameters[name].within == "real" else ABSENT_LOGIT
        for name in mechanism.parameters
    }
    if mechanism.extends is None:
        return {name: zero for name, zero in zeros.items() if form.is_weight[form.indices[name]]}
    others = remove_mechanism(fit.mechanisms, mechanism)
    reduced = fit.transfer(others, space.build_form(others))
    expected = ShardModel(reduced.form, shard, reduced.posterior.values).logits
    base = next(other for other in others if other.key == mechanism.extends)
    for name, zero in zeros.items():
        replacements: list[float | str] = [zero, *base.parameters]
        for value in replacements:
            probe = values.copy()
            probe[:, form.indices[name]] = (
                values[:, form.indices[value]] if isinstance(value, str) else value
            )
            if np.allclose(ShardModel(form, shard, probe).logits, expected, atol=1e-4):
                return {name: value}
    return {}
