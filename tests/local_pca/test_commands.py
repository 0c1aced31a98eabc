import json
from functools import partial

import numpy as np
import pandas as pd
import pytest

from trialwise import InputError, write_report
from trialwise.local_pca import LocalPCA, fill_table, fit_table, run_experiments
from trialwise.local_pca.experiments.ring import sample_ring
from trialwise.local_pca.tables.reading import read_table
from trialwise.tasks import robot

RING = pd.DataFrame(sample_ring(0), columns=["x", "y"])


@pytest.fixture(scope="module")
def model():
    return LocalPCA(10, 1).fit(RING)


def read_summary(directory):
    assert "<img" in (directory / "report.html").read_text()
    return json.loads((directory / "summary.json").read_text())


def test_fit_and_fill_commands_complete_missing_cells(command, tmp_path):
    RING.assign(note="<b>").to_csv(tmp_path / "ring.csv", sep=";", decimal=",")
    (tmp_path / "gaps.csv").write_text("id,X,y\n007,0.6,\n=1+1,NA,-0.6\nc,9,\n")
    process = command("local-pca", "fit", "ring.csv", "--out", "ring", cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert read_summary(tmp_path / "ring")["columns"] == ["x", "y"]
    arguments = ["local-pca", "fill", "ring/model.trialwise", "gaps.csv", "--out", "full.csv"]
    assert "1 are far" in command(*arguments, cwd=tmp_path).stdout
    full = pd.read_csv(tmp_path / "full.csv")
    assert full["id"].tolist() == ["007", "'=1+1", "c"]
    np.testing.assert_allclose(full[["x", "y"]][:2].abs(), [[0.6, 0.8], [0.8, 0.6]], atol=0.03)
    assert full["far"].tolist() == [False, False, True]
    repeated = command(*arguments, cwd=tmp_path)
    assert (repeated.returncode, "--overwrite" in repeated.stderr) == (2, True)


def test_log_command_model_predicts_forward_and_inverse(command, tmp_path):
    robot.training_log(3000).to_csv(tmp_path / "log.csv", index=False)
    arguments = ["log.csv", "--commands", "left,right", "--no-rivals", "--out", "log"]
    process = command("local-pca", "log", *arguments, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    scores = read_summary(tmp_path / "log")["models"]
    assert scores["local PCA, conditional mean"]["one_step"] < scores["no change"]["one_step"] / 5

    state = dict(zip(robot.SECTORS, robot.sense(np.array([200.0, 0, 0]), None), strict=True))
    truth = robot.sense(np.array([267.0, 0, 0]), None)
    following = {f"next_{name}": value for name, value in zip(robot.SECTORS, truth, strict=True)}
    queries = pd.DataFrame([state | {"left": 40, "right": 40}, state | following])
    for rule in ("mean", "branches"):
        filled = fill_table(tmp_path / "log" / "model.trialwise", queries, rule)
        np.testing.assert_allclose(filled.loc[0, list(following)].astype(float), truth, atol=1)
        np.testing.assert_allclose(filled.loc[1, ["left", "right"]].astype(float), 40, atol=12)


def test_dimensionality_command_reports_estimate(command, tmp_path):
    RING.to_csv(tmp_path / "ring.csv", index=False)
    process = command("local-pca", "dimensionality", "ring.csv", "--out", "out", cwd=tmp_path)
    assert "Local dimensionality: 1" in process.stdout
    assert list(read_summary(tmp_path / "out")["neighbours"]) == ["30", "100", "200", "400"]


def test_experiments_report_lists_every_experiment(tmp_path):
    write_report(run_experiments(quick=True), tmp_path)
    actual = read_summary(tmp_path)
    assert set(actual) >= {"ring", "dimensionality", "robot", "planning", "imagination", "arm"}
    inverse = {row["model"]: row["inverse_free"] for row in actual["arm"]}
    assert inverse["ngpca"] < min(inverse["MLP"], inverse["Gaussian mixture"])


def test_fit_table_error_matches_simulated_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 2000)
    errors = fit_table(pd.DataFrame({"x": x, "y": rng.normal(x**2, 0.05)})).errors.loc["y"]
    assert errors["conditional mean"] == pytest.approx(0.05, rel=0.15)
    assert errors["linear regression"] == pytest.approx(np.sqrt(4 / 45), rel=0.1)  # that of x²


def test_fill_table_branches_preserve_existing_columns(model):
    filled = fill_table(model, pd.DataFrame({"x": [0, 0.6], "weight": ["a", "b"]}), "branches")
    assert filled["weight"].tolist() == list("aabb")
    assert filled["row"].tolist() == [1, 1, 2, 2]
    np.testing.assert_allclose(filled.groupby("row")["weight_"].sum(), 1, atol=0.05)


@pytest.mark.parametrize("options", [{}, {"rule": "branches"}, {"draws": 1}])
def test_fill_table_leaves_rows_without_values_empty(model, options):
    filled = fill_table(model, pd.DataFrame({"id": ["a", "b"], "x": [None, 0.6]}), **options)
    assert filled.loc[filled["id"] == "a", ["x", "y"]].isna().to_numpy().tolist() == [[True, True]]
    np.testing.assert_allclose(filled.loc[filled["id"] == "b", "y"].abs(), 0.8, atol=0.1)
    assert not filled["far"].any()


def test_missing_value_code_is_refused_until_declared(model):
    table = pd.DataFrame({"x": [0.6] * 6, "y": [0.8] * 5 + [-999]})
    for function in (fit_table, partial(fill_table, model)):
        with pytest.raises(InputError, match="`missing=-999`"):
            function(table)
    assert abs(fill_table(model, table, missing=-999)["y"].iloc[-1]) == pytest.approx(0.8, abs=0.1)
    assert fill_table(model, table, missing="none")["y"].iloc[-1] == -999
    assert read_table(pd.DataFrame({"grams": [5, 200, 400, 600, 800, 999]})).rows.size == 6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,yy\n0.5,1\n", "no column 'yy', and the table lacks 'y'"),
        ("id,x,y\na,,\nb,,\n", "row 2 of .* has nothing given"),
        ("x,y\n0.5,\n0.o,\n", "holds '0.o' in row 3"),
    ],
)
def test_fill_table_rejects_invalid_input(model, tmp_path, text, message):
    (tmp_path / "gaps.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        fill_table(model, tmp_path / "gaps.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.5,2\n3,4\n5,6\n", "first row holds numbers"),
        ("x,y\n1,2\n3,4\n5,six\n", "holds 'six' in row 4"),
        ("x,y\na,b\n", "No column is numeric"),
    ],
)
def test_fit_table_rejects_invalid_input(tmp_path, text, message):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        fit_table(tmp_path / "table.csv")
