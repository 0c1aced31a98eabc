"""One seed of the benchmark, and refinement from end to end."""

import json
import tomllib
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from trialwise import read_trials
from trialwise.cli.app import app
from trialwise.discovery import Settings, load_architecture, to_toml
from trialwise.discovery.diagnostics import Finding, edits, refine, sensitivity
from trialwise.discovery.diagnostics.examination import check_unfitted, examine
from trialwise.discovery.diagnostics.refinement import compute_min_gain
from trialwise.discovery.stages import prepare_search


@pytest.fixture(scope="module")
def get_search(cases):
    tables = cache(lambda learner: read_trials(cases.simulate_bandit(1, learner)))
    return cache(
        lambda learner, architecture: prepare_search(architecture, tables(learner), seed=1)
    )


@pytest.fixture(scope="module")
def get_examination(get_search):
    return cache(lambda *key: examine(get_search(*key), members=1, seed=1))


@pytest.mark.parametrize("guideline", range(1, 9))
def test_finding_appears_only_where_guideline_is_violated(
    guideline, cases, get_search, get_examination
):
    case = next(item for item in cases.CASES.values() if item.guideline == guideline)

    def compute_findings(architecture):
        if case.needs_fit:
            return get_examination(case.learner, architecture).findings
        return check_unfitted(get_search(case.learner, architecture))

    assert cases.check_case(case, compute_findings) == (True, True)
    matching = [item for item in compute_findings(case.broken) if item.guideline == guideline]
    assert (edits.apply_edits(case.broken, matching) != case.broken) == (guideline != 2)


def test_inputs_that_substitute_for_each_other_are_not_both_idle(
    cases, get_examination, monkeypatch
):
    def score_ablation(recording, validation, uses):
        return np.full(100, -1.0 if {(0, 1), (0, 2)} <= set(uses) else 0.0)

    examination = get_examination("basic", cases.build_value_architecture(["reward", "noise"]))
    monkeypatch.setattr(sensitivity, "_score_ablation", score_ablation)
    table = sensitivity.input_sensitivity(examination.recording, examination.search.validation)
    rows = table.query("module == 'learn'").sort_values("cost")
    assert rows["cost"].tolist() == [0, 100]
    assert (rows["verdict"] == "idle").tolist() == [True, False]


def test_refine_reverts_edit_that_lowers_validation_score(cases, get_search, get_examination):
    real = get_examination("basic", cases.build_value_architecture())
    first = type(real)(real.search, real.networks)
    harmful = partial(edits.drop_input, module="learn", text="reward")
    first.__dict__["findings"] = [Finding(7, "learn", "Planted.", "Remove the reward.", harmful)]
    result = refine(first, partial(get_search, "basic"), Settings(members=1), seed=1)
    assert [item.kept for item in result.edits] == [False]
    assert result.last.architecture == cases.build_value_architecture()


@pytest.mark.parametrize(
    ("guideline", "gain", "error", "trials", "kept"),
    [
        (7, -91, 50, 20_000, False),  # a large standard error does not widen the margin
        (7, -9, 50, 2_000, True),
        (7, -40, 50, 100_000, True),
        (7, -4, 3, 100_000, False),
        (5, -5e-6, 3e-6, 1_000, True),  # the same equations, but for rounding
        (4, 0.5, 3, 1_000, False),  # a new state that earns nothing
    ],
)
def test_min_gain_allows_only_refitting_noise(guideline, gain, error, trials, kept):
    assert (gain >= compute_min_gain(guideline, error, trials)) == kept


def test_refine_splits_module_into_chosen_and_unchosen(cases, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cases.simulate_bandit(1).to_csv("data.csv", index=False)
    (tmp_path / "a.toml").write_text(to_toml(cases.TANGLED))
    arguments = "diagnose data.csv --architecture a.toml --refine --members 1 --out out"
    invocation = CliRunner().invoke(app, arguments.split(), catch_exceptions=False)
    assert "Before any fit" in invocation.stdout

    text = (tmp_path / "out/architecture.toml").read_text()
    modules = tomllib.loads(text)["modules"]
    assert [item["when"] for item in modules.values()] == ["chosen", "not chosen"]
    assert "noise" not in text
    assert "points_scaled" in load_architecture("out/architecture.toml").used
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert list(summary["modules"]) == list(modules)
    assert all(item["r2"] > 0.95 for item in summary["modules"].values())
    report = (tmp_path / "out/report.html").read_text("utf-8")
    assert all(item["edit"].split('"')[0] in report for item in summary["edits"])

    # All three models learned the same planted rule, so they follow one another.
    trajectories = pd.read_csv("out/trajectories.csv").query("option == 1")
    trajectories = trajectories.pivot(
        index=["block", "trial"], columns="model", values="prediction"
    )
    assert trajectories.shape[1] == 3
    assert np.corrcoef(trajectories.T).min() > 0.85
    assert len(pd.read_csv("out/gates.csv")) == 4
