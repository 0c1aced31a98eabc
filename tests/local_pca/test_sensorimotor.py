import numpy as np
import pandas as pd
import pytest
from sklearn.mixture import GaussianMixture

from trialwise import InputError, load_model
from trialwise.local_pca import LocalPCA, SensorimotorModel, model_log, read_log
from trialwise.local_pca.baselines import GaussianMixtureRegression
from trialwise.local_pca.experiments.robot import evaluate_perception, evaluate_plans
from trialwise.local_pca.sensorimotor.evaluation import score_model, score_no_change
from trialwise.tasks import robot


def make_cart_log(n=100, seed=0):
    """Episodes of eight rows in which the position grows by twice the push."""
    rng = np.random.default_rng(seed)
    push = rng.uniform(-1, 1, (n, 8))
    position = rng.uniform(-10, 10, (n, 1)) + 2 * (push.cumsum(axis=1) - push)
    episode = np.repeat(np.arange(n) % 2, 8)  # labels come back, but each run is its own episode
    return pd.DataFrame({"episode": episode, "position": position.ravel(), "push": push.ravel()})


@pytest.mark.parametrize("encoding", ["standard", "change"])
def test_predict_chain_inverse_and_plan_match_linear_system(encoding, tmp_path):
    SensorimotorModel(encoding=encoding).fit(make_cart_log(), "push").save(tmp_path / "cart")
    model = load_model(tmp_path / "cart")
    np.testing.assert_allclose(model.predict([3], [[0.5], [-1]]), [[4], [1]], atol=1e-3)
    np.testing.assert_allclose(model.chain([0], {"push": [1, 1, -0.5]}), [[2], [4], [3]], atol=1e-3)
    assert model.inverse({"position": 3}, {"position": 2}).loc[0, "push"] == pytest.approx(
        -0.5, 1e-3
    )
    plan = model.plan([0], {"position": 5}, tolerance=0.05)
    assert plan.solved
    assert len(plan.commands) == 3
    assert 2 * plan.commands["push"].sum() == pytest.approx(5, abs=0.05)
    assert model.plan([0], [0.01]).commands.empty
    assert model.plan([0], [2], tolerance={"position": 3}).commands.empty
    assert not model.plan([0], [9], max_links=2).solved


def test_read_log_rejects_unordered_rows():
    log = make_cart_log(4).assign(time=np.tile(np.arange(8) / 10, 4))
    with pytest.raises(InputError, match="'time' goes back"):
        read_log(log[::-1], "push")
    with pytest.raises(InputError, match="'time' goes back"):
        read_log(log.drop(columns="episode"), "push")
    trials = log.rename(columns={"episode": "Trial"})
    with pytest.raises(InputError, match="episode='Trial'"):
        read_log(trials, "push")
    assert len(read_log(trials, "push", episode="trial").find_steps()) == 28
    assert len(read_log(trials, "push", episode="none").find_steps()) == 31
    assert len(read_log(log.assign(trial=range(32)), "push").find_steps()) == 28


def test_steps_exclude_boundaries_and_missing_values(tmp_path):
    log = pd.DataFrame({"time": range(6), "x": [0, 1, 2, None, 4, 5], "u": [1, None, 1, 1, 1, 1]})
    for name in "ab":
        log.to_csv(tmp_path / f"{name}.csv")
    read = read_log([tmp_path / "a.csv", tmp_path / "b.csv"], "U")
    assert read.layout.states == ["x"]
    assert read.find_steps().tolist() == [0, 4, 6, 10]
    assert len(read_log(make_cart_log(4), "push").find_steps()) == 28
    assert len(read_log(make_cart_log(4), "push", episode="none").find_steps()) == 31


@pytest.mark.parametrize("labels", [("down", "stay", "up"), (7, 1, 3)])
def test_categorical_commands(labels):
    move = np.random.default_rng(0).integers(3, size=(150, 6))
    floor = np.linspace(-8, 8, 150)[:, None] + (move - 1).cumsum(axis=1) - (move - 1)
    log = {"episode": np.repeat(range(150), 6), "floor": floor.ravel()}
    log = pd.DataFrame(log | {"move": np.array(labels)[move.ravel()]})
    model = SensorimotorModel().fit(log, "move", categorical="move")
    np.testing.assert_allclose(model.predict([0], list(labels)), [[-1], [0], [1]], atol=0.01)
    assert model.inverse([2], [[1], [2], [3]])["move"].tolist() == list(map(str, labels))
    assert model.plan([0], [2]).commands["move"].tolist() == [str(labels[2])] * 2
    with pytest.raises(InputError, match="no move called 'sideways'"):
        model.predict([0], ["sideways"])


def test_no_change_scores_match_closed_form():
    log = read_log(pd.DataFrame({"x": np.arange(13.0), "u": [1, -1] * 6 + [None]}), "u")
    scores = score_no_change(log, log)
    np.testing.assert_allclose(scores.chain, np.arange(1, 7) ** 2)
    assert scores[:3] == pytest.approx((1, 8, 1))  # the squares of 2 to 6 rise by 8 a link


def test_held_out_rows_do_not_affect_fit():
    log, changed = make_cart_log(), make_cart_log()
    changed.loc[600:, ["position", "push"]] *= 50
    original, other = (model_log(table, "push", rivals=False) for table in (log, changed))
    np.testing.assert_array_equal(original.model.mixture_.means_, other.model.mixture_.means_)
    np.testing.assert_array_equal(original.model.limits_, other.model.limits_)
    assert original.far_share < 0.05 < 0.9 < other.far_share


def test_gaussian_baseline_matches_sklearn_conditional_mean():
    X = np.random.default_rng(0).gamma(2, size=(300, 2)) @ [[1, 0.5], [0, 1]]
    X = (X - X.mean(0)) / X.std(0)
    y = np.linspace(-12, 12, 4001)
    density = np.exp(GaussianMixture(3, random_state=0).fit(X).score_samples(np.c_[0.3 + 0 * y, y]))
    actual = GaussianMixtureRegression(3).fit(X).recall([[0.3, np.nan]]).values[0, 1]
    assert actual == pytest.approx(y @ density / density.sum())


def test_robot_prediction_error_is_near_sensor_noise(robot_model):
    """Two rounded readings give up to 0.67 pixel², and no change gives 8.5."""
    scores = score_model(robot_model, read_log(robot.random_walks(), robot.WHEELS), "mean")
    assert scores.one_step < 0.7
    assert scores.growth < 0.6
    assert scores.inverse < 17


def test_robot_plans_succeed_in_simulator(robot_model):
    actual = evaluate_plans(robot_model, 0, 100)
    assert actual["solved_in_model"] >= 95
    assert actual["nearer_goal"] >= 85  # the thesis's figures
    assert actual["within_1_pixel"] >= 46


def test_predicted_movement_locates_centre_and_wall(robot_model):
    actual = evaluate_perception(robot_model, 0)
    assert actual["farthest_central_mm"] < 200  # poses reach out to 500
    assert actual["mm_per_step"] == pytest.approx(67, rel=0.15)


def test_real_robot_prediction_beats_no_change(shared_data):
    table = model_log(shared_data / "wall-following-robot.csv", "action", rivals=False).table
    model_scores, baseline_scores = table.loc["local PCA, conditional mean"], table.loc["no change"]
    assert model_scores["one_step"] < baseline_scores["one_step"]
    assert model_scores["wrong_labels"] < baseline_scores["wrong_labels"] / 2


def test_model_log_scores_baselines_by_default():
    assert {"MLP", "Gaussian mixture"} < set(model_log(make_cart_log(), "push").table.index)


def test_rejects_invalid_logs_and_queries(robot_model):
    state = np.full(10, 95.0)
    for call, message in [
        (lambda: read_log(make_cart_log(), "pull"), "no column 'pull'"),
        (lambda: read_log(make_cart_log(), "push", states="push"), "both a state and a command"),
        (lambda: model_log(make_cart_log().assign(episode=range(800)), "push"), "0 usable steps"),
        (lambda: SensorimotorModel(LocalPCA(), "delta"), "no encoding"),
        (lambda: robot_model.predict({"sector0": 90}, [0, 20]), "lacks 'sector1'"),
        (lambda: robot_model.predict(state, {"left": 20}), "command is incomplete"),
        (lambda: robot_model.predict([state] * 2, [[0, 20]] * 3), "cannot be paired"),
        (lambda: robot_model.plan(state, {"sector10": 60}), "no fitted column 'sector10'"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
