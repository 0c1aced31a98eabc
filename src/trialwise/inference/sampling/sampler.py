"""Starts the chains, warms them up, and runs them until a stopping criterion is met."""

from collections.abc import Callable, Sequence

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from trialwise._utils.progress import SILENT, Progress
from trialwise.inference.formulas import Regression
from trialwise.inference.laplace import LaplacePosterior
from trialwise.inference.problem import HierarchicalProblem
from trialwise.inference.sampling.chains import (
    FOR_ALL_QUANTITIES,
    MAX_FLIPS,
    Chains,
    ChainState,
    Schedule,
)
from trialwise.inference.sampling.draws import SampledPosterior
from trialwise.inference.sampling.likelihood import DrawLikelihood, LossModel
from trialwise.inference.sampling.population import Population
from trialwise.inference.sampling.proposals import Surrogate

CHAIN_COUNT = 4
WARMUP_WINDOWS = (15, 25, 40)
MIN_DRAWS = 300
_CALL_WORK = 8e6
"""The cost of the Python calls in one move."""
_MAX_STORED_DRAWS = 1000
_MAX_STORED_VALUES = 20_000_000
_MAX_ADAPTATION_DRAWS = 250


def sample_hierarchy(
    problem: HierarchicalProblem,
    regression: Regression,
    is_adequate: Callable[[SampledPosterior], bool] = SampledPosterior.has_converged,
    *,
    start: LaplacePosterior | None = None,
    likelihood: LossModel | None = None,
    max_iterations: int = 10_000,
    max_work: float = np.inf,
    schedule: Schedule = FOR_ALL_QUANTITIES,
    seed: int = 0,
    progress: Progress = SILENT,
) -> SampledPosterior:
    """Sample the joint posterior of a population and its participants.

    Args:
        problem: The model and data.
        regression: How the parameters depend on covariates, and the prior.
        is_adequate: The stopping criterion, checked each time the run has grown by half.
        start: A fit to `problem.table`, by default `problem.pooled_fit`.
        likelihood: By default the exact one of `problem`.
        max_iterations: The largest number of iterations of each chain after the warm-up.
        max_work: A second limit, in arithmetic operations, of which a core runs about 1e10 a
            second. Unlike a timeout it is reproducible. At least `MIN_DRAWS` are drawn.
        schedule: How the moves are combined. A fixed population is that of `start`.
        seed: Random seed.
        progress: Called every ten iterations.
    """
    likelihood = likelihood or DrawLikelihood(
        problem.build_cohort, problem.table, regression.row_design, regression.parameter_indices
    )
    chain_count, affordable = _plan_run(regression, likelihood, schedule, max_work)
    max_iterations, first_check = min(max_iterations, affordable), MIN_DRAWS // chain_count
    with threadpool_limits(1), np.errstate(all="ignore"):  # the matrices are small
        rng, start = np.random.default_rng(seed), start or problem.pooled_fit
        chains = _initialize_chains(
            problem, regression, likelihood, start, schedule, chain_count, rng
        )
        size = len(regression.parameter_indices)
        _warm_up(chains, max(min(-(-size // 5), max_iterations // 300), 1), progress)
        max_stored = np.clip(_MAX_STORED_VALUES // chains.state.values.size, 500, _MAX_STORED_DRAWS)
        history: list[ChainState] = []
        count, stride, target = 0, 1, min(first_check, max_iterations)
        while True:
            while count < target:
                if count % 10 == 0:
                    progress("Sampling", count, target)
                state, count = chains.advance(), count + 1
                if count % stride == 0:
                    history.append(state._replace(values=state.values.astype(np.float32)))
                if len(history) > max_stored:
                    history, stride = history[1::2], 2 * stride
            posterior = _stack_draws(history, regression, len(problem.names), count)
            if chains.has_mixture and posterior.has_atypical_start():
                history = history[len(history) // 2 :]
                posterior = _stack_draws(history, regression, len(problem.names), count)
            posterior.converged = is_adequate(posterior)
            if posterior.converged or count >= max_iterations:
                return posterior
            del posterior
            # Adapting at geometrically growing intervals preserves the stationary distribution.
            chains.adapt_step_sizes()
            chains.adapt_approximations(history[:: -(-len(history) // _MAX_ADAPTATION_DRAWS)])
            target = min(int(count * 1.5), max_iterations)


def _plan_run(
    regression: Regression, likelihood: LossModel, schedule: Schedule, max_work: float
) -> tuple[int, int]:
    """Return the number of chains, and the number of iterations that `max_work` allows them."""
    (count, size), period = regression.population.design.shape[:2], schedule.population_period
    move_count = 1 + (period and 1 / period) + min(len(regression.spikes.masks), MAX_FLIPS)
    chain_work = move_count * (likelihood.work + 1000 * count * (1 + size / 2 + size**3 / 400))
    chain_work += schedule.try_count * likelihood.work
    affordable_chains = max_work // (MIN_DRAWS * chain_work) if max_work < np.inf else np.inf
    chain_count = int(np.clip(affordable_chains, schedule.min_chain_count, CHAIN_COUNT))
    iteration_work = chain_count * chain_work + move_count * _CALL_WORK
    return chain_count, int(np.clip(max_work / iteration_work, MIN_DRAWS // chain_count, 1e9))


def _initialize_chains(
    problem: HierarchicalProblem,
    regression: Regression,
    likelihood: LossModel,
    fit: LaplacePosterior,
    schedule: Schedule,
    chain_count: int,
    rng: np.random.Generator,
) -> Chains:
    """Start each chain from a different perturbation of the Laplace approximation `fit`."""
    model, indices = regression.population, regression.parameter_indices
    quadratic, count = problem.likelihood.approximate(fit.values), len(problem.names)
    table, covariates = problem.table, regression.row_design
    # A slope's information is that of its parameter times the mean square of its covariate.
    columns = np.hstack([np.ones((len(table), 1)), covariates]) * table.scored[:, None]
    boundaries = np.searchsorted(table.participant, np.arange(1, len(table.participants)))
    positions = np.maximum(np.arange(len(indices)) - count + 1, 0)
    moments = np.array(
        [rows.T @ rows / max(rows[:, 0].sum(), 1) for rows in np.split(columns, boundaries)]
    )[:, positions[:, None], positions]
    information = quadratic.curvature[:, indices[:, None], indices] * moments
    values = np.pad(fit.values, ((0, 0), (0, covariates.shape[1])))
    gradient = quadratic.gradient[:, indices] * moments[:, 0]
    surrogate = Surrogate(np.matvec(information, values) - gradient, information)

    if not schedule.population_period:
        means = np.tile(fit.design.mean(axis=0) @ fit.weights, (chain_count, 1))
        cholesky = np.tile(np.linalg.cholesky(fit.covariance), (chain_count, 1, 1, 1))
    else:
        coefficients = np.linalg.lstsq(model.design.reshape(values.size, -1), values.ravel())[0]
        sd = np.maximum(np.sqrt(np.diag(fit.covariance))[indices], model.sd_scale / 4)
        sd[count:] *= 0.3
        means = np.tile(coefficients, (chain_count, 1))
        jitter = 3 * sd[:count] / np.sqrt(len(values) + 10)
        means[:, :count] += rng.normal(0, jitter, (chain_count, count))
        sds = sd * rng.lognormal(0, 0.3, (chain_count, len(model.membership), len(sd)))
        cholesky = sds[..., None] * np.eye(len(sd))
    start, spikes = Population(means, cholesky), regression.spikes
    return Chains(likelihood.compute_losses, model, spikes, surrogate, start, values, schedule, rng)


def _warm_up(chains: Chains, multiple: int, progress: Progress) -> None:
    """Adapt the proposals after each of `WARMUP_WINDOWS`, lengthened by `multiple`."""
    for index, length in enumerate(WARMUP_WINDOWS):
        progress("Warm-up", index, len(WARMUP_WINDOWS))
        history = []
        for iteration in range(1, length * multiple + 1):
            history.append(chains.advance())
            if iteration % 5 == 0:
                chains.adapt_step_sizes()
        chains.adapt_approximations(history)


def _stack_draws(
    history: Sequence[ChainState], regression: Regression, parameter_count: int, count: int
) -> SampledPosterior:
    population = jax.tree.map(
        lambda *arrays: np.stack(arrays, axis=1), *(state.population for state in history)
    )
    filled = [regression.spikes.fill_absent(state.values, state.has_term) for state in history]
    return SampledPosterior(
        np.array(filled).transpose(2, 0, 3, 1),
        population.coefficients,
        population.cholesky @ population.cholesky.mT,
        np.array([state.log_odds for state in history]).transpose(2, 0, 1, 3),
        np.array([state.has_term for state in history]).transpose(2, 0, 3, 1),
        parameter_count,
        count,
    )
