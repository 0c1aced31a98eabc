"""The mechanism search's numerical parts, against brute force and the trial-by-trial evaluator."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

import trialwise
from trialwise.data.reward_scale import infer_reward_unit
from trialwise.discovery import EquationModel
from trialwise.discovery.mechanisms.closed_form import is_closed_form
from trialwise.discovery.mechanisms.estimates import summarize_fit
from trialwise.discovery.mechanisms.evaluation import solve_recurrence
from trialwise.discovery.mechanisms.evidence import VARIANCE_GRID, GaussianProblem
from trialwise.discovery.mechanisms.fitting import PopulationFit
from trialwise.discovery.mechanisms.likelihood import ClosedFormLikelihood, ShardModel
from trialwise.discovery.mechanisms.shards import build_shards
from trialwise.discovery.mechanisms.table_space import build_table_space
from trialwise.inference.calibration import Calibration


def make_table(design):
    """Return random choices with misses and hidden rewards, in a design with many roles."""
    rng, size = np.random.default_rng(0), 240
    frame = pd.DataFrame({"participant": np.repeat([1, 2], 120), "block": np.arange(size) // 40})
    frame["size_1"], frame["size_2"], frame["common"] = (
        *rng.random((2, size)),
        rng.integers(2, size=size),
    )
    frame["cue"], frame["forced"] = rng.integers(4, size=size), 1 * (rng.random(size) < 0.1)
    frame["valence"] = frame["cue"] % 2
    frame["choice"] = rng.integers(2 if design == "cues" else 4, size=size).astype(float)
    frame["reward"] = rng.choice([1.0, 10.0], size) * (2 * frame["valence"] - 1)
    frame["other"] = (frame["choice"] + rng.integers(1, 4, size)) % 4
    frame["first"], frame["forgone"] = frame["choice"], rng.normal(size=size)
    frame["won"], frame["lost"] = frame["reward"].clip(0), frame["reward"].clip(upper=0)
    frame.loc[rng.random(size) < 0.1, ["reward", "won", "lost"]] = np.nan
    frame.loc[rng.random(size) < 0.05, "choice"] = np.nan
    roles = {
        "cues": {"cue": "cue", "stimuli": "valence,size_1,size_2", "forced": "forced"},
        "offers": {"offers": "first,other", "feedback": "forgone"},
        "bandit": {"gain": "won", "loss": "lost"},
    }
    return trialwise.read_trials(frame, ignore="all", **roles[design])


def make_fit(table, select):
    unit = infer_reward_unit(table.reward)
    space = build_table_space(table, unit)
    mechanisms = select(space)
    fit = PopulationFit.initialize(mechanisms, space.build_form(mechanisms), 2, {})
    values = fit.posterior.values + np.random.default_rng(1).normal(
        0, 0.5, fit.posterior.values.shape
    )
    fit = replace(
        fit,
        posterior=replace(fit.posterior, values=values, covariance=np.eye(values.shape[1])),
        is_personal=fit.is_personal | True,
    )
    return space, fit, build_shards(space.build_input_architecture(), table, unit)


ROLE_FAMILIES = {
    "offers": ("value learning", "counterfactual learning"),
    "bandit": ("value learning", "choice sequences", "exploration"),
}


@pytest.mark.parametrize("design", ["cues", "offers", "bandit"])
def test_every_mechanism_predicts_the_same_in_the_search_and_as_equations(design):
    def select(space):
        if design != "cues":
            return [m for m in space.candidates if m.family in ROLE_FAMILIES[design]]
        (stickiness,) = (m for m in space.candidates if m.key == "stickiness")
        plain = [m for m in space.candidates if not m.key.endswith("_valence")]
        return [*plain, *map(stickiness.apply_gate, space.gates)]

    table = make_table(design)
    space, fit, shards = make_fit(table, select)
    architecture = space.build_architecture(fit.mechanisms)
    assert is_closed_form(architecture)
    estimates = summarize_fit(fit, Calibration())
    model = EquationModel.from_parameters(architecture, table, estimates, "random values")
    expected = trialwise.replay(model.cohort(table.participants), model.prepare(table))
    for shard in shards:
        found = ShardModel(fit.form, shard, fit.posterior.values).probabilities[0]
        rows = shard.table_rows[shard.scored_rows]
        # The equations round each coefficient to four digits.
        np.testing.assert_allclose(np.log(found), expected.log_probability[rows], atol=5e-3)


@pytest.mark.parametrize("design", ["offers", "bandit"])
def test_gradient_and_information_match_their_definitions(design):
    keys = ("value_learning", "forgetting", "choice_trace")
    _, fit, shards = make_fit(
        make_table(design), lambda s: [m for m in s.candidates if m.key in keys]
    )
    values = fit.posterior.values.copy()
    values[:, fit.form.indices["lapse"]] = -1.5
    values[:, fit.form.is_weight] += 2
    quadratic = ClosedFormLikelihood(fit.form, shards).approximate(values)

    def compute_probabilities(point):
        return ShardModel(fit.form, shards[0], point).probabilities.astype(float)

    probabilities = compute_probabilities(values)
    steps = 0.02 * np.eye(values.shape[1])
    slopes = (
        np.array(
            [compute_probabilities(values + s) - compute_probabilities(values - s) for s in steps]
        )
        / 0.04
    )
    gradient = -(slopes[:, 0] / probabilities[0]).sum(axis=1)
    information = np.einsum("ikn,jkn->ij", slopes, slopes / probabilities)
    # The likelihood takes forward differences in the rates, which are accurate to about 1%.
    np.testing.assert_allclose(quadratic.gradient[0], gradient, rtol=0.03, atol=0.05)
    np.testing.assert_allclose(quadratic.curvature[0], information, rtol=0.03, atol=0.02)


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(-5, 5), st.booleans()), min_size=1))
def test_recurrence_matches_a_loop_and_stays_within_its_targets(trials):
    rates, targets, starts = map(np.array, zip(*trials, strict=True))
    previous = np.where(starts, -1, np.arange(len(rates)) - 1)
    found = solve_recurrence(previous, 1 - rates[None], (rates * targets)[None], 0.5)[0]
    state, expected = 0.5, []
    for rate, target, is_start in trials:
        state = 0.5 if is_start else state
        expected.append(state)
        state += rate * (target - state)
    np.testing.assert_allclose(found, expected, atol=1e-4)  # float32
    assert np.abs(found).max() <= 5 + 1e-4


def test_evidence_matches_the_marginal_density_of_a_linear_mixed_model():
    rng, variances = np.random.default_rng(0), np.array([0.5, 0.0, 2.0, 0.3])
    design, response = rng.normal(size=(3, 6, 4)), rng.normal(size=(3, 6))
    prior_sd = np.array([1.0, 2.0, 0.5, 3.0])
    problem = GaussianProblem(np.vecmat(response, design), design.mT @ design, prior_sd)

    def compute_expected(columns, variances):
        features = design[:, :, columns].reshape(18, -1)
        same = np.kron(np.eye(3), np.ones((6, 6)))
        covariance = np.eye(18) + (features * prior_sd[columns] ** 2) @ features.T
        covariance += same * ((features * variances[columns]) @ features.T)
        log_density = multivariate_normal(cov=covariance).logpdf(response.ravel())
        return log_density - multivariate_normal(cov=np.eye(18)).logpdf(response.ravel())

    whole = problem.fit_subset([0, 1, 2, 3], variances)
    assert whole.log_evidence == pytest.approx(compute_expected([0, 1, 2, 3], variances), abs=1e-4)
    reduced, refitted = whole.remove_columns([0, 3]), problem.fit_subset([1, 2], variances)
    assert reduced.log_evidence == pytest.approx(compute_expected([1, 2], variances), abs=1e-4)
    columns = np.array([0, 3])
    np.testing.assert_allclose(
        reduced.compute_gains(columns), refitted.compute_gains(columns), atol=1e-4
    )

    gains = problem.fit_subset([], variances).compute_gains(np.array([2]))
    grid = VARIANCE_GRID / (design[:, :, 2] ** 2).sum(axis=1).mean()
    best = max(compute_expected([2], np.full(4, variance)) for variance in grid)
    assert gains.gain[0] == pytest.approx(best, abs=1e-4)
