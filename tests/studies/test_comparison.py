import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from trialwise import (
    InputError,
    compare,
    load_model,
    read_trials,
    recover,
    replay,
    save_model,
    simulate,
    write_report,
)
from trialwise.data.splits import make_folds, make_test_split
from trialwise.studies import candidate
from trialwise.studies.recovery_scores import score_terms

SIZE = {"participants": 24, "blocks": 4, "trials": 60}


@pytest.fixture(scope="module")
def frame():
    return simulate("rw", spread=0.5, **SIZE)


@pytest.fixture(scope="module")
def result(frame):
    return compare(frame, "wsls,rw")


def test_true_model_wins_and_scores_match_predictions(result, tmp_path):
    write_report(result, tmp_path)
    rows = pd.read_csv(tmp_path / "predictions.csv").query("split == 'test' and scored")
    log_probabilities = np.log(rows[["p_rw", "p_wsls"]])
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["best"] == "rw"
    assert summary["models"]["rw"]["test_likelihood"] == pytest.approx(
        np.exp(log_probabilities["p_rw"].mean())
    )
    credit = (rows["p_rw"] > 0.5) + 0.5 * np.isclose(rows["p_rw"], 0.5, 0, 1e-9)
    assert summary["models"]["rw"]["test_accuracy"] == pytest.approx(credit.mean(), abs=2e-3)
    participant_means = log_probabilities.groupby(rows["participant"]).mean()
    interval = stats.ttest_rel(
        participant_means["p_rw"], participant_means["p_wsls"]
    ).confidence_interval()
    np.testing.assert_allclose(result.differences[["low", "high"]], [interval])
    assert result.people["best"].tolist() == participant_means.idxmax(axis=1).str[2:].tolist()


def test_intervals_are_sampled_on_demand_and_equal_those_of_a_direct_fit(frame, monkeypatch):
    table = read_trials(frame)
    direct = candidate("rw").fit(table.select(make_test_split(table, None, None).train))
    with monkeypatch.context() as patch:
        patch.delattr("trialwise.inference.fitting.sample_hierarchy")
        models = compare(frame, {"new": "rw", "saved": direct}).models
    assert models["saved"].is_adapted
    assert (direct.estimates()["ess"] > 0).all()
    for model in (models["new"], compare(frame, "rw", sample_intervals=True).models["rw"]):
        pd.testing.assert_frame_equal(model.estimates(), direct.estimates())


def test_held_out_trials_do_not_affect_the_fit(frame, result):
    test = frame["block"] == 4
    changed = frame.assign(
        choice=frame["choice"].mask(test, 1), reward=frame["reward"].mask(test, 50)
    )
    fits = [item.models["rw"].hierarchy.values for item in (result, compare(changed, "rw"))]
    np.testing.assert_array_equal(*fits)


@pytest.mark.parametrize("over", ["blocks", "people"])
def test_folds_hold_out_every_row_once(frame, over):
    table = read_trials(frame)
    folds, _ = make_folds(table, folds=3, over=over, test_blocks=None, test_last=None, seed=0)
    assert (sum(fold.test for fold in folds) == 1).all()
    unit = table.participant if over == "people" else table.sequence
    assert not any(set(unit[fold.train]) & set(unit[fold.test]) for fold in folds)


def test_new_participants_are_fitted_under_a_saved_population(result, tmp_path):
    save_model(result.models["rw"], tmp_path / "lab.trialwise")
    new = simulate("rw", settings={"learning_rate": 0.7}, seed=1, **SIZE)
    saved = compare(new, [tmp_path / "lab.trialwise"]).models["saved-lab"].hierarchy
    original = result.models["rw"].hierarchy
    np.testing.assert_allclose(saved.weights, original.weights)
    assert original.weights[0, 0] + 0.3 < saved.values[:, 0].mean() < np.log(0.7 / 0.3)  # shrunk


def test_fitted_model_is_simulated_in_its_reward_unit(frame, tmp_path):
    real = frame.assign(
        reward=10 + 40 * frame["reward"], choice=frame["choice"].map({1: "L", 2: "R"})
    )
    model = candidate("rw").fit(table := read_trials(real))
    save_model(model, tmp_path / "m.trialwise")
    loaded = load_model(tmp_path / "m.trialwise")
    np.testing.assert_array_equal(*(replay(item.cohort(), table)[0] for item in (model, loaded)))
    simulated = simulate(tmp_path / "m.trialwise", "fixed", participants=30)
    assert (set(simulated["reward"]), set(simulated["choice"])) == ({10, 50}, {"L", "R"})
    assert simulated["participant"].nunique() == 30
    assert simulated["reward"].mean() > 33  # guessing earns 30


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda frame: compare(frame, "rw,qgl"), "Did you mean 'gql'"),
        (lambda frame: compare(frame, "rw,rw"), "Two models"),
        (lambda frame: compare(frame, "hybrid"), "state2"),
        (lambda frame: compare(frame, "rw", folds=9), "2 to 4 folds"),
        (lambda _: simulate("gru"), "until it is fitted"),
        (lambda _: simulate("rw", "own"), "Give that table"),
        (lambda _: simulate("rw", trial="50"), "`trials`"),
        (lambda _: simulate("rw", settings={"learning_rat": 1}), "'learning_rate'"),
        (lambda _: simulate("rw", settings={"learning_rate": 30}), "from 0 to 1"),
        (lambda _: simulate("rw", settings={"learning_rate": (0, 3)}), "decimal point"),
        (lambda _: simulate("hybrid", "fixed"), "two-step"),
        (lambda _: recover(trials="50,x"), "whole numbers"),
    ],
)
def test_input_errors_name_the_fix(frame, call, message):
    with pytest.raises(InputError, match=message):
        call(frame)


def test_recovery_improves_with_trials_and_tells_two_models_apart(tmp_path):
    recovery = recover(None, "rw,wsls", participants=24, trials=[10, 60], runs=2)
    rates = recovery.parameters.query("parameter == 'learning_rate'").set_index("trials")
    assert rates["rmse"][60] < 0.7 * rates["rmse"][10]
    assert rates["correlation"][60] > 0.8
    assert recovery.confusion.query("trials == 60 and model == chosen")["runs"].tolist() == [1, 1]
    write_report(recovery, tmp_path)
    assert "Model confusion" in (tmp_path / "report.html").read_text()


def test_precision_and_recall_count_terms_per_participant():
    rows = {"parameter": [*"aaabbb"], "truth": [1, 1, 0, 0, 0, 0], "estimate": [2, 0, 0, 1, 1, 0]}
    design = {"model": "m", "participants": 3, "blocks": 1, "trials": 1, "is_term": True}
    scores = score_terms(pd.DataFrame(rows | design)).set_index("term")
    assert scores.loc["all", ["precision", "recall"]].tolist() == [1 / 3, 1 / 2]


def test_the_terms_of_100_people_with_800_trials_are_recovered():
    recovery = recover(None, "equations", blocks=8, runs=1, settings={"members": 0})
    assert recovery.terms.set_index("term").loc["all", ["precision", "recall"]].min() >= 0.9
    rate = recovery.parameters.set_index("parameter").loc["value_chosen: value"]
    assert rate["correlation"] >= 0.9
    assert 0.78 <= rate["coverage"] <= 0.98  # of only 100 people


def test_a_learner_in_a_file_goes_from_compare_to_a_simulation_report(command, frame, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from trialwise.classic import WinStayLoseShift\nclass Mine(WinStayLoseShift): pass\n"
    )
    frame.to_csv(tmp_path / "real.csv", index=False)
    process = command("compare", "real.csv", "--models", "mine.py:Mine", "--out", "c", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert not (tmp_path / "c" / "jobs").exists()
    with pytest.raises(InputError, match="holds no code"):
        load_model(tmp_path / "c" / "model-Mine.trialwise")
    arguments = [
        "simulate",
        "c/model-Mine.trialwise",
        "--learner",
        "mine.py:Mine",
        "--data",
        "real.csv",
    ]
    process = command(*arguments, "--out", "s.csv", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert len(read_trials(tmp_path / "s.csv")) == len(frame)
    assert "History kernels" in (tmp_path / "s.html").read_text()


def test_generalised_q_learning_reaches_its_published_score_on_dezfouli(shared_data):
    path = shared_data / "behaviour" / "dezfouli2019_choices_diagno.csv.gz"
    table = read_trials(path, participant="ID", block="trial", choice="key")
    split = make_test_split(table, "3,6,9")
    model, rows = candidate("gql").fit(table.select(split.train)), table.scored & split.test
    assert rows.sum() == 33524
    assert np.exp(model.replay_table(table).log_probability[rows].mean()) >= 0.7174
