"""Fits to learning curves and to single responses."""

import dataclasses

import jax
import numpy as np
import pytest

import trialwise
from trialwise import InputError, category
from trialwise.learners.simulation import simulate
from trialwise.tasks.category_task import CategoryTask


@pytest.mark.parametrize(
    ("model", "settings", "max_sse"),
    [  # holding a few values keeps the test quick
        ("alcove", {"decision": "noise"}, 0.065),
        ("sustain", {"attention_focus": 9.01245, "competition": 1.252233}, 0.065),
        ("diva", {"hidden_units": 5, "focusing": 10}, 0.14),
    ],
)
def test_fit_curves_matches_six_types_data(shared_data, model, settings, max_sse):
    fit = category.fit_curves(
        model, shared_data / "nosofsky1994.csv", learners=300, seed=1, **settings
    )
    assert fit.sse <= max_sse
    assert fit.ordinal_test


def test_fit_curves_recovers_true_parameters():
    true_values = {"specificity": 3.0, "learning_rate": 0.15, "attention_rate": 0.2}
    curves = category.train("alcove", "six-types", learners=500, blocks=6, **true_values).curves
    fit = category.fit_curves("alcove", curves, learners=100, decisiveness=1.9539)
    assert fit.parameters == pytest.approx(true_values, rel=0.1)  # the curves are a sample


@pytest.fixture(scope="module")
def simulated_study():
    """Thirty ALCOVEs that differ in their learning rates."""
    task = CategoryTask("six-types")
    rates = np.exp(np.random.default_rng(0).normal(np.log(0.03), 0.8, 30))
    cohort = trialwise.Cohort(category.make_learner("alcove", task), {"learning_rate": rates})
    return simulate(cohort, task, participants=30, trials=128), rates


def test_task_shuffles_rounds_and_rewards_correct_responses(simulated_study):
    trials = simulated_study[0]
    stimulus = (trials[["x1", "x2", "x3"]] @ [4, 2, 1]).to_numpy().reshape(-1, 8)
    assert (np.sort(stimulus) == np.arange(8)).all()
    assert (trials["reward"] == (trials["choice"] == trials["category"])).all()
    parity = trials[trials["participant"] == 6]
    assert (parity["category"] == parity[["x1", "x2", "x3"]].sum(axis=1) % 2 + 1).all()


def test_learning_rates_are_recovered_and_model_round_trips(simulated_study, tmp_path):
    trials, rates = simulated_study
    labels = {1: "left", 2: "right"}
    relabelled = trials.rename(columns={"x1": "size"}).replace(
        {"choice": labels, "category": labels}
    )
    fit = category.fit_responses("alcove", relabelled, features="size,x2,x3", decisiveness=1.9539)
    estimates = fit.model.estimates().query("parameter == 'learning_rate'")["estimate"]
    assert np.corrcoef(np.log(estimates), np.log(rates))[0, 1] > 0.7  # from only 96 trials each
    assert np.median(estimates / rates) == pytest.approx(1, abs=0.25)

    fit.model.save(tmp_path / "model.trialwise")
    loaded = category.CategoryModel.load(tmp_path / "model.trialwise")
    replayed = trialwise.replay(loaded.cohort(), loaded.prepare(trialwise.read_trials(relabelled)))
    np.testing.assert_allclose(replayed.log_probability, fit.expected.log_probability, atol=1e-5)


def test_feedback_is_learned_on_missed_trials(simulated_study):
    trials = simulated_study[0].query("participant == 1")
    is_missed = trials["trial"].between(3, 20)
    with_misses = trials.assign(**{n: trials[n].mask(is_missed) for n in ("choice", "reward")})
    tables = [
        category.prepare_table(trialwise.read_trials(frame)) for frame in (trials, with_misses)
    ]
    learner = category.make_learner("gcm", table=tables[0])
    full, missed = (trialwise.replay(learner, table) for table in tables)
    np.testing.assert_array_equal(full.probabilities, missed.probabilities)
    assert np.isnan(missed.log_probability).sum() == 18


def test_diva_averages_the_probabilities_of_its_networks(simulated_study):
    table = category.prepare_table(
        trialwise.read_trials(simulated_study[0].query("participant == 2")[:24])
    )
    learner = dataclasses.replace(category.make_learner("diva", table=table), networks=4)
    x, a = np.column_stack([*table.stimuli.values()]), 3 - 2 * table.outcomes["category"]
    tr = np.column_stack([0 * a, 2 * x - 1, a, -a])
    fields = {"num_feats": 3, "num_hids": 5, "num_cats": 2, "continuous": False, "colskip": 1}
    fields |= {"learning_rate": 0.7, "beta_val": 10, "phi": 0.02}
    weights = learner.init(jax.random.key(0))
    per_network = [
        category.slp_diva(fields | {"in_wts": inner, "out_wts": outer}, tr)["out"]
        for inner, outer in zip(*(np.moveaxis(array, -1, 0) for array in weights), strict=True)
    ]
    expected = 0.97 * np.mean(per_network, axis=0) + 0.015
    np.testing.assert_allclose(trialwise.replay(learner, table).probabilities, expected, atol=1e-3)
    np.testing.assert_allclose(expected[0], 0.5)


def test_blocks_with_continued_learning_are_rejected(simulated_study):
    trials = simulated_study[0].assign(block=(simulated_study[0]["trial"] - 1) // 16 + 1)
    with pytest.raises(InputError, match="`block='none'`"):
        category.fit_responses("alcove", trials)
    with pytest.raises(InputError, match="learning carries over"):
        category.fit_people(trialwise.read_trials(trials), "alcove")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"features": "x1,category", "label": "category"}, "shown the answer"),
     ({"label": "trial"}, "but the choices are")],
)  # fmt: skip
def test_invalid_columns_are_rejected(simulated_study, options, message):
    with pytest.raises(InputError, match=message):
        category.fit_responses("alcove", simulated_study[0], **options)


def test_diva_fit_recovers_learning_rate_from_chaotic_start():
    """Exact derivatives would keep both numbers where they start, at 0.7 and 3."""
    task = CategoryTask("six-types")
    true_values = {"focusing": 5, "decisiveness": 0.1, "lapse": 0.03}
    learner = category.make_learner("diva", task, learning_rate=0.2, weight_range=1, **true_values)
    table = trialwise.read_trials(simulate(learner, task, participants=24, trials=128))
    fitted = category.fit_people(table, "diva", **true_values)
    estimates = fitted.estimates()
    typical = estimates.groupby("parameter")["estimate"].median()
    assert typical["learning_rate"] == pytest.approx(0.2, rel=0.35)
    assert typical["weight_range"] < 2
    assert not estimates["ess"].any()  # a chaotic likelihood is not sampled
    assert (estimates["high"] >= fitted.drop_training().estimates()["high"]).all()
