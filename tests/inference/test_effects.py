"""Effects and reliability, on likelihoods whose posteriors are known without fitting a learner."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from trialwise import read_trials
from trialwise.inference import effects
from trialwise.inference.contrasts import compute_degrees_of_freedom
from trialwise.inference.design_matrix import Contrast, Design
from trialwise.inference.intervals import compute_quantile_interval
from trialwise.inference.laplace import (
    Hyperprior,
    QuadraticApproximation,
    initialize_posterior,
)
from trialwise.inference.problem import HierarchicalProblem
from trialwise.inference.reliability import compute_split_half_reliability
from trialwise.inference.sampling import sampler
from trialwise.inference.term_likelihood import QuadraticLikelihood

PRIOR = Hyperprior(np.zeros(1), np.full(1, 1e3), np.ones(1))
IN_SECOND_GROUP = np.repeat([False, True], 34)


@dataclass
class NormalLikelihood:
    observed: np.ndarray
    precision: float = 1e6

    def compute_loss(self, values):
        return self.precision / 2 * (values[:, 0] - self.observed) ** 2

    def approximate(self, values):
        gradient = (self.precision * (values[:, 0] - self.observed))[:, None]
        curvature = (self.precision * np.ones(len(values)))[:, None, None]
        return QuadraticApproximation(self.compute_loss(values), gradient, curvature)


@dataclass
class BinomialLikelihood:
    successes: np.ndarray
    trial_count: np.ndarray

    def compute_loss(self, values):
        return self.trial_count * np.logaddexp(0, values[:, 0]) - self.successes * values[:, 0]

    def approximate(self, values):
        rate = special.expit(values)
        gradient = self.trial_count[:, None] * rate - self.successes[:, None]
        curvature = (self.trial_count[:, None] * rate * (1 - rate))[:, :, None]
        return QuadraticApproximation(self.compute_loss(values), gradient, curvature)


def build_problem(participant_count, build_likelihood):
    """A one-parameter problem in which each participant has two blocks of two trials."""
    rows = np.arange(4 * participant_count)
    frame = pd.DataFrame({"participant": rows // 4, "block": rows // 2 % 2, "choice": rows % 2})
    start = initialize_posterior(PRIOR, participant_count)
    table = read_trials(frame.assign(reward=1))
    return HierarchicalProblem(
        ["rate"], ["unit"], PRIOR, start, build_likelihood, None, np.zeros(1, bool), table
    )


def build_two_group_design(in_second_group):
    matrix = np.c_[np.ones(len(in_second_group)), in_second_group]
    contrast = Contrast("group", "b − a", np.array([1.0, 1]), np.array([1.0, 0]))
    return Design(matrix, (contrast,), pd.DataFrame(), in_second_group.astype(int))


def estimate_last_effect(likelihood, design, monkeypatch, is_optional=False, **options):
    """Return the last row of the effects, with `likelihood` of units in place of a learner's."""
    units = np.arange(len(design.matrix))
    participants = units if design.clusters is None else design.clusters
    problem = build_problem(participants.max() + 1, lambda rows: likelihood)
    if is_optional:
        prior = Hyperprior(np.zeros(1), np.full(1, 2.0), np.ones(1))
        problem = replace(problem, ranges=["real"], prior=prior, optional=np.ones(1, bool))
        monkeypatch.setattr(HierarchicalProblem, "scaling_powers", np.zeros(1))
    if design.clusters is not None:  # the start is fitted to each participant's mean
        means = NormalLikelihood(likelihood.observed.reshape(-1, 2).mean(axis=1), 2e4)
        problem = replace(problem, build_likelihood=lambda rows: means)

    class UnitLikelihood:
        work = 0

        def __init__(self, build_cohort, table, row_design, parameter_indices):
            self.loadings = np.c_[np.ones(len(units)), row_design[:: len(table) // len(units)]]

        def compute_losses(self, values):
            draws = np.einsum("dcu,ud->cu", values[:, :, participants], self.loadings)
            return np.array(
                [np.bincount(participants, likelihood.compute_loss(x[:, None])) for x in draws]
            )

    monkeypatch.setattr(sampler, "DrawLikelihood", UnitLikelihood)
    return effects.estimate_effects(problem, design, **options).table.iloc[-1]


def test_effect_is_unbiased_by_the_trial_count(monkeypatch):
    """Posterior modes of 8 trials put a mean logit of 2 at under 1.85."""
    in_second_group = np.repeat([False, True], 2000)
    true_values = np.tile(stats.norm.ppf((np.arange(2000) + 0.5) / 2000, 2), 2)
    trial_counts = np.where(in_second_group, 8, 200)
    successes = np.random.default_rng(0).binomial(trial_counts, special.expit(true_values))
    design = build_two_group_design(in_second_group)
    row = estimate_last_effect(
        BinomialLikelihood(successes, trial_counts), design, monkeypatch, max_iterations=100
    )
    assert row["effect"] == pytest.approx(0, abs=0.1)  # 3 errors of measurement


def test_contrast_equals_welchs_t_test_for_exact_measurements(monkeypatch):
    in_second_group = np.arange(70) >= 40
    observed = np.random.default_rng(0).normal(0, np.where(in_second_group, 1.5, 0.5))
    design = build_two_group_design(in_second_group)
    row = estimate_last_effect(NormalLikelihood(observed), design, monkeypatch)
    welch = stats.ttest_ind(observed[40:], observed[:40], equal_var=False).confidence_interval()
    tolerance = 0.12 * (welch.high - welch.low) / 2  # two Monte Carlo errors of an SD
    np.testing.assert_allclose(row[["low", "high"]].astype(float), welch, atol=tolerance)
    assert row["level"] == 0.95
    satterthwaite = (1 / 40 + 1 / 30) ** 2 / (1 / 40**2 / 39 + 1 / 30**2 / 29)
    assert compute_degrees_of_freedom(design, design.contrasts[0]) == pytest.approx(satterthwaite)


def test_effect_size_interval_matches_the_noncentral_t_for_exact_measurements(monkeypatch):
    quantiles = stats.norm.ppf((np.arange(34) + 0.5) / 34)
    observed = np.tile(quantiles / quantiles.std(ddof=1), 2) + 2.0 * IN_SECOND_GROUP
    design = build_two_group_design(IN_SECOND_GROUP)
    row = estimate_last_effect(NormalLikelihood(observed), design, monkeypatch)
    scale = np.sqrt(34 / 2)
    expected = special.nctdtrinc(66, [0.975, 0.025], 2 * scale) / scale
    # Without the SD's own error, each bound would be 0.1 nearer to 2.
    np.testing.assert_allclose(row[["size_low", "size_high"]].astype(float), expected, atol=0.06)


def test_presence_does_not_differ_because_one_group_is_measured_worse(monkeypatch):
    design, rng = build_two_group_design(IN_SECOND_GROUP), np.random.default_rng(0)
    precision = np.where(IN_SECOND_GROUP, 4.0, 100.0)

    def estimate_presence(has_term):
        observed = has_term * rng.normal(1, 0.25, 68) + rng.normal(0, precision**-0.5)
        likelihood = NormalLikelihood(observed, precision)
        return estimate_last_effect(likelihood, design, monkeypatch, True, max_iterations=75)

    rows = pd.DataFrame([estimate_presence(rng.integers(2, size=68)) for _ in range(20)])
    assert set(rows["kind"]) == {"presence"}
    assert (rows["p"] < 0.05).sum() <= 3
    assert estimate_presence(IN_SECOND_GROUP)["low"] > 0


def test_slab_integral_matches_the_normal_closed_form():
    observed, noise_sd, mean, sd = np.array([-0.1, -0.2]), 0.05, np.full(2, -0.15), 0.06
    marginal = stats.norm.logpdf(observed, mean, np.hypot(noise_sd, sd))
    expected = marginal - stats.norm.logpdf(observed, 0, noise_sd)
    likelihood = QuadraticLikelihood(observed / noise_sd**2, np.full(2, noise_sd**-2))
    integral = likelihood.integrate_slab(mean, np.full(2, sd**2))
    np.testing.assert_allclose(integral.log_bayes_factor, expected, atol=1e-9)


@given(st.lists(st.floats(1e-9, 1), min_size=1, max_size=12))
def test_q_values_of_one_kind_match_benjamini_hochberg(p):
    q = effects.compute_q_values(pd.DataFrame({"kind": "dynamics", "p": p}))
    np.testing.assert_allclose(q, stats.false_discovery_control(p))


def test_dynamics_get_three_times_the_false_discovery_rate_of_weights():
    tests = pd.DataFrame({"kind": ["dynamics"] + ["weight"] * 9, "p": [0.03] + [0.9] * 9})
    assert effects.compute_q_values(tests)[0] == pytest.approx(0.03 / (3 / 4))


def test_full_length_reliability_is_the_true_share_of_variance():
    rng = np.random.default_rng(0)
    halves = rng.normal(size=3000) + rng.normal(size=(2, 3000))

    def build_likelihood(rows):
        if rows is None:
            return NormalLikelihood(halves.mean(axis=0), 2.0)
        return NormalLikelihood(halves[int(rows[0])], 1.0)

    row = compute_split_half_reliability(build_problem(3000, build_likelihood)).iloc[0]
    assert row["correlation"] == pytest.approx(1 / 2, abs=0.04)  # 3 standard errors
    assert row["full_length"] == pytest.approx(1 / (1 + 1 / 2), abs=0.04)


def test_quantile_interval_is_equal_tailed_and_carries_its_level():
    assert compute_quantile_interval(np.arange(101)) == pytest.approx((5, 95, 0.9))


def test_paired_contrast_equals_the_paired_t_test_for_exact_measurements(monkeypatch):
    rng = np.random.default_rng(0)
    observed = rng.normal(0, 3, (30, 1)) + rng.normal([0, 0.5], 0.5, (30, 2))
    design = replace(
        build_two_group_design(np.tile([False, True], 30)),
        groups=None,
        row_units=np.arange(120) // 2,
        clusters=np.repeat(np.arange(30), 2),
    )
    row = estimate_last_effect(NormalLikelihood(observed.ravel(), 1e4), design, monkeypatch)
    expected = stats.ttest_rel(observed[:, 1], observed[:, 0]).confidence_interval()
    tolerance = 0.12 * (expected.high - expected.low) / 2  # two Monte Carlo errors of an SD
    np.testing.assert_allclose(row[["low", "high"]].astype(float), expected, atol=tolerance)


def test_unconverged_row_is_no_finding(monkeypatch):
    likelihood, design = (
        NormalLikelihood(5.0 * IN_SECOND_GROUP),
        build_two_group_design(IN_SECOND_GROUP),
    )
    row = estimate_last_effect(likelihood, design, monkeypatch, max_iterations=8)
    assert row[["differs", "converged", "finding"]].tolist() == [True, False, False]
