import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from trialwise import (
    Cohort,
    InputError,
    compare,
    load_model,
    sample_posterior,
    simulate,
    write_report,
)
from trialwise.classic import RescorlaWagner
from trialwise.studies import plant

COUNT = 24
NOISE = np.random.default_rng(0).normal(size=(2, COUNT))
LOGIT_RATES = -0.8 + 0.8 * NOISE[0] + np.array([[0], [1]]) + 0.15 * NOISE[1] * [[1], [-1]]


@pytest.fixture(scope="module")
def frame():
    """Two sessions with a reliable learning rate, whose logit is higher by 1 in the second."""
    sessions = [
        simulate(
            Cohort(RescorlaWagner(reward_weight=6.0), {"learning_rate": expit(rates)}),
            "reversal",
            blocks=2,
            trials=50,
            seed=index,
        ).assign(visit=index + 1, block=lambda rows, index=index: rows["block"] + 2 * index)
        for index, rates in enumerate(LOGIT_RATES)
    ]
    return pd.concat(sessions)[["participant", "block", "trial", "choice", "reward", "visit"]]


@pytest.fixture(scope="module")
def result(frame):
    return sample_posterior(frame, "rw", retest="visit", max_iterations=200)


def test_within_participant_effect_and_reliability_are_recovered(result):
    effects = result.effects.set_index("parameter")
    assert effects["term"].tolist() == ["visit[2 − 1]"] * 2
    assert effects["low"]["learning_rate"] > 0.5
    np.testing.assert_allclose(effects["estimate"], [1, 0], atol=0.6)
    reliability = result.reliability.set_index(["parameter", "measure"])
    assert reliability["low"]["learning_rate", "correlation"] > 0.4
    rates = result.estimates.query("parameter == 'learning_rate'")["estimate"]
    assert np.corrcoef(logit(rates), LOGIT_RATES.mean(axis=0))[0, 1] > 0.8


def test_prediction_error_is_the_reward_minus_the_chosen_value(result):
    rows = result.predictions
    value = np.where(rows["choice"] == "1", rows["state_value_1"], rows["state_value_2"])
    np.testing.assert_allclose(rows["prediction_error"], rows["reward"] - value, atol=1e-4)


def test_outputs_state_that_a_short_run_did_not_converge(result, tmp_path):
    write_report(result, tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["diagnostics"]["min_ess"] < 400
    assert not summary["converged"]
    assert "did NOT converge" in (tmp_path / "report.html").read_text()
    assert "correlated values in each visit" in (tmp_path / "methods.txt").read_text()
    columns = ["estimate", "low", "high", "level"]
    saved = load_model(tmp_path / "model.trialwise").estimates()[columns]
    np.testing.assert_allclose(saved, pd.read_csv(tmp_path / "estimates.csv")[columns], rtol=1e-4)
    draws = np.load(tmp_path / "draws.npz")["individual"]
    np.testing.assert_allclose(draws.mean(axis=(0, 1)).ravel(), saved["estimate"], rtol=1e-4)


def test_arviz_conversion_labels_every_axis(result):
    pytest.importorskip("xarray")
    draws = result.to_arviz().posterior["individual"]
    mean = draws.sel(participant="1", parameter="learning_rate").mean(("chain", "draw"))
    assert float(mean) == pytest.approx(result.estimates["estimate"][0], rel=1e-4)


def test_narrow_prior_determines_the_population_mean(frame):
    prior = "learning_rate: centre=0.9, mean_sd=0.001"
    fitted = sample_posterior(frame, "rw", group="visit", prior=prior, max_iterations=20)
    assert fitted.effects["term"][0] == "visit[2 − 1]"
    assert fitted.population["estimate"][0] == pytest.approx(0.9, abs=0.002)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prior": "learning_rate: centre=2"}, "not inside"),
        ({"prior": {"learning_rate": {"sd": 1}}}, "mean_sd"),
        ({"prior": "0.3"}, "Write it as"),
        ({"retest": "participant"}, "at least 3 participants"),
        ({"group": "visit", "max_iterations": 0}, "max_iterations"),
    ],
)
def test_invalid_arguments_are_rejected(frame, arguments, message):
    with pytest.raises(InputError, match=message):
        sample_posterior(frame, "rw", **arguments)


def test_loo_prefers_the_true_model_by_about_its_held_out_lead():
    frame = simulate("rw", "reversal", participants=20, blocks=2, trials=60, spread=1)
    comparison = compare(frame, "rw,wsls", loo=True)
    criteria, scores = comparison.criteria, comparison.scores
    assert criteria["model"].tolist() == comparison.selection["model"].tolist() == ["rw", "wsls"]
    held_out_lead = -np.diff(np.log(scores["test_likelihood"]))[0] * comparison.table.scored.sum()
    assert -criteria["elpd_difference"][1] == pytest.approx(held_out_lead, rel=0.6)
    assert criteria["protected_exceedance"][0] > 0.9
    np.testing.assert_allclose(criteria["waic"], -2 * criteria["elpd_loo"], rtol=0.005)


def test_equations_keep_an_optional_term_only_for_participants_who_have_it():
    stickiness = np.tile([0, 1.5], 6)
    terms = {"value_chosen: value": -0.4, "value_chosen: reward": 1.6}
    planted = plant("perseveration", terms | {"recent: chosen_1": stickiness})
    frame = simulate(planted, blocks=2, trials=80)
    fitted = sample_posterior(frame, planted, max_iterations=40, test_last=0.1)
    estimates = fitted.estimates.query("parameter == 'recent: chosen_1'")["estimate"]
    assert ((estimates != 0) == (stickiness != 0)).sum() >= 11
    assert fitted.test_likelihood > 0.55
