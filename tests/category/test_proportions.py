"""Fits to response proportions, and the benchmark experiments."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from trialwise import InputError, write_report
from trialwise.category import fit_proportions, run_benchmarks, train
from trialwise.category.benchmarks.experiments import EXPERIMENTS
from trialwise.category.fitting.proportions import ProportionTarget, read_proportions
from trialwise.cli.app import app
from trialwise.jobs.runner import Jobs
from trialwise.tasks import design

FIVE_FOUR = design("five-four")
WIDE = pd.DataFrame({"stimulus": ["A1", "T1"], "p_A": [0.8, 0.6], "p_B": [0.2, None]})


def test_predictions_are_means_of_the_matching_trials():
    human = pd.DataFrame(
        [
            ("II", "010", "training", 2, "B", ""),
            ("II", "010", "training", None, "A", ""),
            ("Type 6", "111", "test", None, "A", ""),
            ("I", "000", "transfer", None, "A", "mirror"),
            ("I", "111", "transfer", None, "B", "mirror"),
        ],
        columns=["condition", "stimulus", "phase", "block", "response", "pool"],
    ).assign(proportion=0.5)
    run = train("alcove", "six-types", learners=5, blocks=3)
    target = ProportionTarget(run.design, read_proportions(human, [run.design]))
    table = target.tabulate_predictions(run.course, run.trace["probabilities"])

    trials = run.trials().fillna({"block": 0}).set_index(["condition", "stimulus"]).sort_index()
    expected = [
        trials.loc["II", "010"].query("block == 2")["p_B"].mean(),
        trials.loc["II", "010"].query("block > 0")["p_A"].mean(),
        trials.loc["VI", "111"].query("block == 0")["p_A"].mean(),
        trials.loc["I", "000"].query("block == 0")["p_A"].mean() / 2
        + trials.loc["I", "111"].query("block == 0")["p_B"].mean() / 2,
    ]
    np.testing.assert_allclose(table["predicted"], expected)


def test_wide_and_long_tables_are_equivalent():
    long = {"Stim": ["a1", "A1", "T1"], "Response": list("abA"), "Proportion": [0.8, 0.2, 0.6]}
    tables = [read_proportions(table, [FIVE_FOUR]) for table in (WIDE, pd.DataFrame(long))]
    pd.testing.assert_frame_equal(*tables)
    assert tables[0]["phase"].tolist() == ["transfer"] * 3


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (WIDE[:1], {}, "`phase='training'`"),
        (WIDE, {"phase": "training"}, "not shown in training"),
        (WIDE.assign(p_A=80), {}, "percentages"),
        (WIDE.assign(stimulus="Z9"), {}, "design's stimuli are"),
        (WIDE[["stimulus"]].assign(share=0.5), {}, "no proportions"),
        (WIDE[:1].assign(block=17), {}, "Raise `blocks`"),
        (WIDE, {"design": FIVE_FOUR.to_frame()}, "how long training lasted"),
    ],
)
def test_invalid_proportions_are_rejected(table, options, message):
    with pytest.raises(InputError, match=message):
        fit_proportions("gcm", table, **{"design": "five-four"} | options)


def test_command_recovers_gcm_attention_from_transfer(tmp_path):
    attention, path = [0.4, 0.1, 0.3, 0.2], tmp_path / "human.csv"
    run = train("gcm", "five-four", learners=1, blocks=2, sensitivity=4, attention=attention)
    run.transfer.to_csv(path, index=False)
    arguments = f"category proportions {path} --design five-four --model gcm --blocks 2"
    arguments += f" --set decisiveness=1.5 --set background=1 --learners 8 --out {tmp_path}"
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    settings = json.loads((tmp_path / "summary.json").read_text())["settings"]
    assert settings["attention"] == pytest.approx(attention, abs=0.005)
    assert settings["sensitivity"] == pytest.approx(4, rel=0.01)
    assert len(pd.read_csv(tmp_path / "proportions.csv")) == 32


def test_alcove_fits_benchmarks_at_least_as_well_as_catlearn(shared_data, tmp_path):
    result = run_benchmarks(shared_data, "alcove", only="exemplar-frequency,category-size")
    assert (result.scores["sse"] <= [0.4965, 0.45]).all()
    assert "lowest SSE" in write_report(result, tmp_path).read_text()
    for name, table in result.predictions.groupby("benchmark"):
        assert EXPERIMENTS[name].test_order(table.assign(predicted=table["human"]))
        assert not EXPERIMENTS[name].test_order(table.assign(predicted=0.5))


def test_rescorla_wagner_fails_the_inverse_base_rate_test_that_people_pass(shared_data):
    result = run_benchmarks(shared_data, "cue-rw,covis", only="inverse-base-rate", learners=100)
    table = result.predictions
    published = pd.read_csv(shared_data / "category" / "krus96_responses.csv")
    np.testing.assert_allclose(table["human"], published["prop"])
    assert EXPERIMENTS["inverse-base-rate"].test_order(table.assign(predicted=table["human"]))
    assert result.scores["ordinal_test"].tolist() == [False]
    assert "two categories" in result.notes[0]


def test_search_keeps_a_learning_rate_within_its_range():
    options = {"blocks": 1, "learners": 50, "decisiveness": 4, "salience": 0.02}
    run = train("cue-rw", "five-four", learning_rate=2, **options)
    fit = fit_proportions("cue-rw", run.transfer, "five-four", **options)
    assert 0.99 < fit.parameters["learning_rate"] <= 1
    assert fit.at_bounds == ("learning_rate",)


def test_benchmarks_resume_from_stored_fits(shared_data, tmp_path, monkeypatch):
    options = {"only": "inverse-base-rate", "learners": 8, "jobs": Jobs(store=tmp_path)}
    first = run_benchmarks(shared_data, "cue-rw", **options)
    monkeypatch.delattr("trialwise.category.fitting.proportion_fit.search_parameters")
    resumed = run_benchmarks(shared_data, "cue-rw", **options)
    for name, table in first.tables().items():
        pd.testing.assert_frame_equal(resumed.tables()[name], table)


def test_missing_benchmark_files_are_named(tmp_path):
    with pytest.raises(InputError, match=r"krus96_responses\.csv"):
        run_benchmarks(tmp_path)
