"""The mechanism search on learners that a plain NumPy loop simulates."""

import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import trialwise
from trialwise import InputError
from trialwise.discovery import to_toml
from trialwise.discovery.architecture.files import from_dict
from trialwise.discovery.mechanisms.calibration import calibrate_fit
from trialwise.discovery.mechanisms.result import fit_mechanisms
from trialwise.inference.design_matrix import make_design
from trialwise.inference.laplace import LaplacePosterior

PARTICIPANT_COUNT = 30
RATES = np.linspace(0.1, 0.8, PARTICIPANT_COUNT)
IS_STICKY = np.arange(PARTICIPANT_COUNT) % 2 == 0
CATALOGUE = """
[mechanisms.five_back]
name = "choice five trials back"
family = "long lags"
sentence = "The choice five trials ago is repeated."
citation = "none"
parameters.five_back_weight = {}
modules.five_back_logit = { weight = "five_back_weight", feature = "lag(chosen, 5)" }
"""


def simulate_table(sensitivity=5.0, stickiness=0.0, forgetting=0.0, five_back=0.0):
    rng, frames, shape = np.random.default_rng(0), [], (PARTICIPANT_COUNT, 2)
    for block in range(4):
        values, payoffs, history = np.full(shape, 0.5), rng.random(shape), [np.zeros(shape)] * 5
        for _ in range(80):
            logits = (
                sensitivity * values + np.c_[stickiness] * history[-1] + five_back * history[-5]
            )
            choice = 1 * (rng.random(PARTICIPANT_COUNT) < expit(logits[:, 1] - logits[:, 0]))
            chosen = np.eye(2)[choice]
            reward = 1 * (rng.random(PARTICIPANT_COUNT) < (payoffs * chosen).sum(axis=1))
            values += chosen * RATES[:, None] * (reward[:, None] - values)
            values += (1 - chosen) * forgetting * (0.5 - values)
            payoffs = np.clip(payoffs + rng.normal(0, 0.1, shape), 0.05, 0.95)
            history.append(chosen)
            columns = {"block": block, "choice": choice, "reward": reward}
            frames.append(pd.DataFrame({"participant": range(PARTICIPANT_COUNT), **columns}))
    return trialwise.read_trials(pd.concat(frames).sort_values("participant", kind="stable"))


@pytest.fixture(scope="module")
def table():
    return simulate_table(stickiness=1.5 * IS_STICKY, forgetting=0.3)


@pytest.fixture(scope="module")
def fit(table):
    return fit_mechanisms(table)


def test_plain_learners_give_value_learning_alone_with_their_rates():
    fit = fit_mechanisms(simulate_table())
    assert fit.mechanisms["name"].tolist() == ["value learning"]
    rates = fit.model.coefficients().query("term == 'learning_rate'")
    assert np.corrcoef(rates["estimate"], RATES)[0, 1] > 0.85
    assert ((rates["low"] < RATES) & (rates["high"] > RATES)).mean() >= 0.75  # 90% of 30, -2.7 SE
    estimates = fit.parameters.set_index("parameter")["estimate"]
    assert estimates["reward_sensitivity"] == pytest.approx(5, rel=0.1)
    assert estimates["optimism"] == pytest.approx(0.5, abs=0.1)
    deciles = fit.parameters.set_index("parameter").loc["learning_rate", ["q10", "q90"]]
    np.testing.assert_allclose(deciles.astype(float), np.quantile(RATES, [0.1, 0.9]), atol=0.06)


def test_random_choices_give_no_mechanism():
    fit = fit_mechanisms(simulate_table(sensitivity=0.0))
    assert fit.mechanisms.empty
    assert fit.model.parameters_per_participant == 0


def test_planted_mechanisms_are_established_in_those_who_have_them(fit):
    assert set(fit.mechanisms["key"]) == {"value_learning", "stickiness", "forgetting"}
    assert fit.mechanisms["established"].all()
    assert ((fit.presence["stickiness"] > 0.5) == IS_STICKY).mean() >= 0.9
    assert (fit.presence["value_learning"] > 0.5).all()


def test_ladder_runs_from_guessing_to_the_model(fit, table):
    ladder = fit.score_ladder(table, table.scored)
    modes = fit.population_fit.form.constrain(fit.population_fit.posterior.values)
    cohort = trialwise.Cohort(fit.model.cohort().learner, {"coefficients": modes})
    replayed = trialwise.replay(cohort, table).log_probability
    assert ladder["test_likelihood"].iloc[0] == pytest.approx(0.5)
    assert ladder["test_likelihood"].iloc[-1] == pytest.approx(
        np.exp(replayed[table.scored].mean()), abs=1e-4
    )
    assert ladder["key"].iloc[1] == "value_learning"
    assert (ladder["gain_low"].iloc[1:] > 0).all()
    assert ladder.loc[ladder["sufficient"], "cumulative_share"].item() >= 0.95


def test_approximate_estimates_keep_their_reliability_and_intervals(fit):
    tempered = replace(fit, tempering=fit.tempering._replace(factor=0.35))
    parameters = tempered.parameters.set_index("parameter")
    assert not parameters["ess"].any()
    assert parameters["reliability"]["learning_rate"] > 0.6  # the rates run from 0.1 to 0.8
    assert tempered.model.coefficients().eval("low < estimate < high").all()
    assert ((tempered.presence["stickiness"] > 0.5)[IS_STICKY]).all()


def test_bootstrap_widens_standard_errors_that_are_too_small(fit, monkeypatch):
    adequate = calibrate_fit(fit.pool.fit, fit.shards).factor
    compute_errors = LaplacePosterior.compute_standard_errors
    monkeypatch.setattr(
        LaplacePosterior, "compute_standard_errors", lambda x: compute_errors(x) / 3
    )
    widened = calibrate_fit(fit.pool.fit, fit.shards).factor
    index = fit.population_fit.form.indices["stickiness"]  # a weight's posterior is nearly normal
    assert adequate[index] < 1.2
    assert widened[index] == pytest.approx(3, rel=0.2)


@pytest.mark.parametrize("tempering", [1.0, 0.35])
def test_estimates_are_shrunk_towards_the_own_group(fit, tempering):
    table = simulate_table(stickiness=np.where(IS_STICKY, 1.5, 0.7), forgetting=0.3)
    frame = table.cells.assign(group=IS_STICKY[table.participant])[table.position < 15]
    table = trialwise.read_trials(frame, ignore="all")
    pooled = fit_mechanisms(table, fit.architecture)
    pooled = replace(pooled, tempering=pooled.tempering._replace(factor=tempering))
    grouped = replace(pooled, groups=make_design(table, "group"))
    index = pooled.population_fit.form.indices["stickiness"]
    values = np.array([f.estimates.values[:, index] for f in (pooled, grouped)])
    differences = values[:, IS_STICKY].mean(axis=1) - values[:, ~IS_STICKY].mean(axis=1)
    assert differences[0] < differences[1] - 0.15
    assert differences[1] == pytest.approx(0.8, abs=0.4)  # two standard errors


def test_stickiness_signature_is_the_raw_stay_rate(fit, table):
    signature = fit.compute_signatures(table, table.scored).query("key == 'stickiness'")
    stay_rate = (table.choice == np.roll(table.choice, 1))[table.scored].mean()
    np.testing.assert_allclose(signature["feature"], [-0.5, 0.5])
    np.testing.assert_allclose(signature["observed"], [1 - stay_rate, stay_rate])
    assert signature["predicted"].iloc[1] == pytest.approx(stay_rate, abs=0.01)
    assert signature["predicted_without"].iloc[1] < stay_rate - 0.04


@pytest.mark.parametrize("max_terms", [1, 2, 4, 5])
def test_max_terms_bounds_the_fitted_numbers(table, max_terms):
    assert fit_mechanisms(table, max_terms=max_terms).model.parameters_per_participant <= max_terms


def test_written_architecture_refits_to_the_same_estimates_and_can_be_edited(fit, table):
    content = tomllib.loads(to_toml(fit.architecture))
    refitted = fit_mechanisms(table, from_dict(content))
    assert set(refitted.mechanisms["key"]) == set(fit.mechanisms["key"])
    first, second = (f.parameters.set_index("parameter")["estimate"] for f in (fit, refitted))
    np.testing.assert_allclose(second[first.index], first, rtol=0.05, atol=0.02)

    del content["mechanisms"]["stickiness"]
    content["modules"]["stickiness_logit"]["feature"] = "lag(chosen, 5)"
    edited = fit_mechanisms(table, from_dict(content))
    assert not edited.mechanisms.set_index("key").loc["stickiness_logit", "established"]


def test_shared_parameters_have_no_reliability_and_no_effect_size(fit, table):
    frame = table.cells.assign(group=IS_STICKY[table.participant])
    result = trialwise.groups(frame, fit.model, group="group")
    shared = {"value_learning: optimism", "readout: lapse"}
    assert shared.isdisjoint(result.reliability["quantity"])
    sizes = result.effects.query("kind != 'presence'").set_index("quantity")["effect_size"]
    assert sizes[list(shared)].isna().all()
    assert np.isfinite(sizes["value_learning: learning_rate"])


def test_a_mechanism_from_the_users_catalogue_is_found(tmp_path):
    (tmp_path / "mine.toml").write_text(CATALOGUE)
    fit = fit_mechanisms(simulate_table(five_back=1.0), catalogue=tmp_path / "mine.toml")
    assert set(fit.mechanisms["name"]) == {"value learning", "choice five trials back"}
    estimates = fit.parameters.set_index("parameter")["estimate"]
    assert estimates["five_back_weight"] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lag(chosen, 5)", "chosen", "five_back.*known only after the choice"),
        ("lag(chosen, 5)", "lag(chosn, 5)", "five_back.*chosen"),
        ("lag(chosen, 5)", "log(lag(chosen, 5))", "not a finite number"),
        ("five_back_weight", "stickiness", "'stickiness' is taken"),
        ('citation = "none"', "", "lacks the key 'citation'"),
        ('citation = "none"', 'citation = ""\nextends = "value_lerning"', "value_learning"),
        ('citation = "none"', 'citation = ""\ngrid.rate = [0.5]', "parameter in grid"),
        ("[mechanisms.five_back]", "[mechanisms.five_back", "not TOML"),
    ],
)
def test_a_faulty_catalogue_names_the_cause(tmp_path, table, old, new, message):
    (tmp_path / "mine.toml").write_text(CATALOGUE.replace(old, new))
    with pytest.raises(InputError, match=message):
        fit_mechanisms(table, catalogue=tmp_path / "mine.toml")


def test_one_participant_gets_a_model_and_no_frequencies(table):
    fit = fit_mechanisms(table.select(table.participant == 10))
    assert "value_learning" in set(fit.mechanisms["key"])
    assert fit.mechanisms["selection_frequency"].isna().all()
    assert not fit.mechanisms["established"].any()
