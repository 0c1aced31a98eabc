"""The sampler's transitions, on likelihoods that are cheap and whose posteriors are known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from trialwise import InputError, read_trials
from trialwise.inference.criteria import compute_pointwise_criteria, select_random_effects
from trialwise.inference.formulas import build_predictors, parse_formulas
from trialwise.inference.sampling.chains import (
    FOR_ALL_QUANTITIES,
    FOR_MEANS,
    MIXTURE_START,
    Chains,
    Schedule,
)
from trialwise.inference.sampling.draws import SampledPosterior
from trialwise.inference.sampling.population import Population, PopulationModel
from trialwise.inference.sampling.proposals import Surrogate
from trialwise.inference.sampling.spikes import Spikes, compute_slab_interval


def run_chains(
    compute_losses,
    count,
    size,
    *,
    optional=(),
    design=None,
    block=0,
    gibbs=True,
    crosses_modes=False,
    schedule=FOR_ALL_QUANTITIES,
    sd_degrees=1,
):
    """Sample under standard priors with 40 chains, and return the states after adaptation."""
    model = PopulationModel(
        np.tile(np.eye(size), (count, 1, 1)),
        np.zeros(size),
        np.ones(size),
        np.ones(size),
        np.zeros(size, int) + block,
        np.zeros(count, int),
        sd_degrees,
    )
    if not gibbs:
        vars(model)["sample_conditional"] = lambda population, *_: population
    start = Population(np.zeros((40, size)), np.tile(np.eye(size), (40, 1, 1, 1)))
    surrogate = Surrogate(np.zeros((count, size)), np.zeros((count, size, size)))
    mask = np.array(optional, bool).reshape(-1, size)
    spikes = Spikes(
        mask, np.zeros(size), np.arange(size), np.ones((count, 1)) if design is None else design
    )
    with np.errstate(all="ignore"):
        rng = np.random.default_rng(0)
        chains = Chains(
            compute_losses, model, spikes, surrogate, start, surrogate.score, schedule, rng
        )
        for _ in range(4):
            history = [chains.advance() for _ in range(20)]
            chains.adapt_step_sizes()
            chains._iteration += MIXTURE_START * (crosses_modes or schedule == FOR_MEANS)
            chains.adapt_approximations(history)
        return [chains.advance() for _ in range(250)]


@pytest.mark.parametrize("gibbs", [True, False])
def test_flat_likelihood_returns_the_f_prior_on_variances(gibbs):
    states = run_chains(lambda values: np.zeros(values.shape[1:]), 2, 2, gibbs=gibbs, sd_degrees=2)
    cholesky = np.concatenate([state.population.cholesky[:, 0] for state in states])
    levels = np.array([0.1, 0.5, 0.9])
    below = (cholesky**2).sum(axis=2).reshape(-1, 1) < stats.f.ppf(levels, 2, 3)
    np.testing.assert_allclose(below.mean(axis=0), levels, atol=0.04)


@pytest.mark.parametrize("options", [{}, {"gibbs": False}, {"crosses_modes": True}])
def test_flat_likelihood_returns_the_stated_prior(options):
    states = run_chains(lambda values: np.zeros(values.shape[1:]), 2, 2, **options)
    cholesky = np.concatenate([state.population.cholesky[:, 0] for state in states])
    sd = np.linalg.norm(cholesky, axis=2)
    means = np.concatenate([state.population.coefficients for state in states])
    uniforms = [
        *stats.norm.cdf(means.T),
        *(2 * stats.t.cdf(sd.T, 3) - 1),
        stats.beta.cdf((1 + cholesky[:, 1, 0] / sd[:, 1]) / 2, 1.5, 1.5),  # Huang & Wand (2013)
    ]
    for values in uniforms:  # 0.05 is the 1% point for 1,000 effective draws
        assert stats.kstest(values, "uniform").statistic < 0.05


@pytest.mark.parametrize(
    ("is_optional", "schedule"),
    [(False, FOR_ALL_QUANTITIES), (True, FOR_ALL_QUANTITIES), (True, FOR_MEANS)],
)
def test_skewed_posterior_matches_importance_sampling_from_the_prior(is_optional, schedule):
    successes, rng = np.array([3, 6, 6, 5]), np.random.default_rng(1)

    def compute_losses(values):
        return 6 * np.logaddexp(0, values[0]) - successes * values[0]

    mean, sd = rng.normal(size=(400_000, 1)), np.abs(rng.standard_t(3, (400_000, 1)))
    values = rng.normal(mean, sd, (400_000, 4))
    if is_optional:
        values *= rng.random(values.shape) < rng.random(mean.shape)
    weights = special.softmax(-compute_losses(values[None]).sum(axis=1))
    expected = weights @ special.expit(np.hstack([mean, sd, values, 9 * (values == 0)]))

    states = run_chains(compute_losses, 4, 1, optional=[True] * is_optional, schedule=schedule)
    draws = [
        [*state.population, state.values[0] * (has := state.has_term.all(axis=0)), 9 * ~has]
        for state in states
    ]
    draws = np.vstack([np.hstack([part.reshape(40, -1) for part in row]) for row in draws])
    np.testing.assert_allclose(special.expit(draws).mean(axis=0), expected, atol=0.012)


def test_narrow_distant_mode_gets_its_share_of_the_draws():
    """Each likelihood has two normal modes. The second is 20 times narrower in one direction."""
    centres, sds = np.array([[-1.0, 0.5], [1.5, -1.0]]), np.array([[0.3, 0.4], [0.3, 0.02]])

    def compute_losses(values):
        exponents = -(((values.T[..., None, :] - centres) / sds) ** 2) / 2 - np.log(sds)
        return -np.logaddexp.reduce(exponents.sum(axis=-1), axis=-1).T

    # Under a fixed standard normal population, a mode's mass is a normal density of its centre.
    masses = stats.norm.pdf(centres, 0, np.hypot(1, sds)).prod(axis=1)
    states = run_chains(compute_losses, 4, 2, schedule=Schedule(0, 0), crosses_modes=True)
    is_second = np.array([state.values[0] > 0.25 for state in states])
    assert is_second.mean() == pytest.approx(masses[1] / masses.sum(), abs=0.02)
    assert (np.ptp(1 * is_second, axis=0) == 1).all()  # every chain visits both modes


def test_interval_of_an_optional_term_covers_those_who_have_it():
    slab = stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
    draws = np.c_[np.r_[slab + 5, 0 * slab], np.r_[slab - 5, 0 * slab], np.r_[slab, 0 * slab]]
    draws = np.c_[draws, np.r_[slab, slab] + 5, np.zeros(2000), np.r_[slab, 0 * slab - 30]]
    low, high = compute_slab_interval(draws, 0.9)
    np.testing.assert_allclose(low, [0, -6.282, -1.645, 3.355, 0, -30], atol=0.01)
    np.testing.assert_allclose(high, [6.282, 0, 1.645, 6.645, 0, 1.282], atol=0.01)


def test_two_correlated_terms_with_a_covariate_match_importance_sampling():
    """Flips shear the other term, and the prevalences follow a logistic regression."""
    rng, size = np.random.default_rng(2), 400_000
    observed, design = np.array([0.0, 0.5, 2.5]), np.c_[np.ones(3), [-1, 0, 1]]

    def compute_losses(values):
        return (values[0] + 0.7 * values[1] - observed) ** 2 + values[1] ** 2 / 4

    # The prior of the log odds, by resampling from a wide uniform.
    log_odds = rng.uniform(-12, 12, (4 * size, 2)) @ design.T
    log_prior = (log_odds - 2 * np.logaddexp(0, log_odds)) @ [5 / 6, 1 / 3, 5 / 6]
    log_odds = log_odds[rng.choice(4 * size, (2, size), p=special.softmax(log_prior))]
    has_term = rng.random(log_odds.shape) < special.expit(log_odds)
    sd = np.abs(rng.standard_t(3, (2, size, 1)))
    values = rng.normal(rng.normal(size=sd.shape), sd, has_term.shape) * has_term
    weights = special.softmax(-compute_losses(values).sum(axis=1))

    states = run_chains(compute_losses, 3, 2, optional=np.eye(2), design=design, block=[0, 1])
    actual = np.mean([state.has_term for state in states], axis=(0, 2))
    np.testing.assert_allclose(actual, weights @ has_term, atol=0.025)  # 3 Monte Carlo errors


def test_loo_matches_the_exact_leave_one_out_density_of_a_normal_mean():
    rng = np.random.default_rng(0)
    observed = np.r_[rng.normal(size=19), 4.0]
    draws = rng.normal(observed.mean(), 20**-0.5, 20_000)
    criteria = compute_pointwise_criteria(stats.norm.logpdf(observed[:, None], draws))
    exact = stats.norm.logpdf(observed, (observed.sum() - observed) / 19, np.sqrt(1 + 1 / 19))
    np.testing.assert_allclose(criteria.elpd_loo, exact, atol=0.03)
    assert criteria.pareto_k[-1] < 0.5  # the outlier's weights were smoothed
    penalty = (observed - observed.mean()) ** 2 / 20 + 1 / (2 * 20**2)
    np.testing.assert_allclose(criteria.p_waic, penalty, rtol=0.1)


def test_random_effects_selection_matches_the_beta_posterior_for_decisive_evidence():
    scores = pd.DataFrame({"a": [0] * 9 + [-50] * 3, "b": [-50] * 9 + [0] * 3})
    row = select_random_effects(scores).iloc[0]
    exceedance, null_probability = stats.beta.sf(0.5, 10, 4), 1 / (1 + special.beta(10, 4) * 2**12)
    assert row["frequency"] == pytest.approx(10 / 14)
    assert row["exceedance"] == pytest.approx(exceedance, abs=1e-3)
    protected = exceedance + null_probability * (0.5 - exceedance)
    assert row["protected_exceedance"] == pytest.approx(protected, abs=1e-3)


@pytest.fixture(scope="module")
def table():
    rows = np.arange(48)
    frame = pd.DataFrame({"participant": rows // 8, "choice": rows % 2, "reward": 1})
    columns = {"drug": np.where(rows % 8 < 3, "off", "on"), "load": rows * 7 % 5, "site": "x"}
    columns |= {
        "dx": np.where(rows < 16, "a", "b"),
        "age": (rows // 8) ** 2,
        "gap": np.where(rows % 3, rows, np.nan),
    }
    return read_trials(frame.assign(**columns), ignore="all")


def test_predictors_reproduce_the_formula_on_every_trial(table):
    predictors = build_predictors(table, "dx * drug + age + load")
    is_b, is_on = table.participant >= 2, table.position >= 3
    columns = {"dx[b − a]": is_b, "drug[on − off]": is_on, "age": table.numbers("age")}
    columns |= {"load": table.numbers("load"), "dx[b − a]:drug[on − off]": is_b & is_on}
    assert predictors.slope_labels == ["drug[on − off]", "load"]
    loadings = np.c_[np.ones(len(table)), predictors.row_design]
    actual = np.einsum("rs,rsk->kr", loadings, predictors.design[table.participant])
    for label, values in zip(predictors.labels, actual, strict=True):
        np.testing.assert_allclose(np.ptp(values - columns[label]), 0, atol=1e-9)


def test_held_out_covariates_do_not_change_the_training_design(table):
    is_training = table.position < 6
    cells = table.cells.assign(load=table.cells["load"].where(is_training, "1000"))
    first, second = (
        build_predictors(x, "load + scale(load * load)", rows=is_training)
        for x in (table, replace(table, cells=cells))
    )
    np.testing.assert_allclose(first.row_design[is_training], second.row_design[is_training])
    np.testing.assert_allclose(first.design, second.design)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("rate", "Write it as"),
        ("rat ~ age", "rate"),
        ("rate ~ aeg", "aeg"),
        ("rate ~ age +* dx", "not valid"),
        ("rate ~ site", "needs 2 to 12"),
        ("rate ~ age + I(2 * age)", "cannot be told apart"),
        ("rate ~ gap", "empty"),
        ("rate ~ 0 + dx", "intercept"),
        ("rate ~ age + (1 | dx)", "`formula`"),
    ],
)
def test_invalid_formulas_are_rejected(table, formula, message):
    with pytest.raises(InputError, match=message):
        build_predictors(table, parse_formulas([formula], ["rate"])[0])


@pytest.mark.parametrize("shift", [0.0, 3.0])
def test_early_draws_count_as_warm_up_only_if_they_differ(shift):
    rng = np.random.default_rng(0)
    participants = rng.normal(size=(4, 400, 50, 1))
    participants[:, :150, 0] += shift
    absent = np.zeros((4, 400, 0, 0))
    population = rng.normal(size=(4, 400, 1)), np.ones((4, 400, 1, 1, 1))
    posterior = SampledPosterior(participants, *population, absent, absent, 1, 400)
    assert posterior.has_atypical_start() == bool(shift)
