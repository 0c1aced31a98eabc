import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from trialwise import InputError
from trialwise.local_pca import LocalPCA, LocalPCAImputer, LocalPCARegressor
from trialwise.local_pca.experiments.ring import sample_ring
from trialwise.local_pca.training.reservoir import Reservoir
from trialwise.local_pca.training.trainer import METHODS

QUERY = np.c_[np.linspace(-0.9, 0.9, 50), np.full(50, np.nan)]


def compute_circle_error(points):
    return np.abs(np.hypot(*points[:, :2].T) - 1).mean()


@parametrize_with_checks(
    [*(LocalPCA(method=method) for method in METHODS), LocalPCARegressor(), LocalPCAImputer()]
)
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


def test_default_components_equal_dimensionality_plus_one():
    rng = np.random.default_rng(0)
    u, v = rng.uniform(-1, 1, (2, 3000))
    sheet = np.c_[u, v, u * v, np.sin(u), np.cos(v), u + v] + rng.normal(0, 0.002, (3000, 6))
    assert LocalPCA().fit(sheet).n_components_ == 3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("scale", "origin"), [([1e-9, 1e9], [0, 0]), ([1, 1], [1e9, -1e10]), ([1e-200, 1e120], [0, 0])]
)
def test_fit_is_invariant_to_scale_and_offset(method, scale, origin):
    model = LocalPCA(10, 1, method).fit(sample_ring(0) * scale + origin)
    assert compute_circle_error((model.complete(QUERY * scale + origin) - origin) / scale) < 0.02


@pytest.mark.parametrize("method", METHODS)
def test_constant_and_duplicate_columns_are_completed(method):
    points = sample_ring(0)
    model = LocalPCA(method=method).fit(np.c_[points, points[:, 1], np.full(1000, 0.1)])
    actual = model.recall(np.c_[QUERY, np.full((50, 2), np.nan)])
    assert compute_circle_error(actual.values) < 0.02
    np.testing.assert_allclose(actual.values[:, 2], actual.values[:, 1], atol=1e-4)
    assert (actual.values[:, 3] == 0.1).all()
    assert model.is_far([[0, np.nan, np.nan, 0.1], [0, np.nan, np.nan, 0.2]]).tolist() == [0, 1]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("n_distinct", [1, 3, 20])
def test_empty_units_do_not_break_completion(method, n_distinct):
    rows = np.resize(np.random.default_rng(0).normal(size=(n_distinct, 4)), (20, 4))
    model = LocalPCA(20, 2, method).fit(rows)
    actual = model.recall(np.where([0, 0, 0, 1], np.nan, rows))
    np.testing.assert_allclose(actual.values, rows, atol=0.01)
    assert np.isfinite([*actual.std.ravel(), model.score(rows), *model.sample(5).ravel()]).all()


@pytest.mark.parametrize("method", METHODS)
def test_completes_half_of_784_columns(method):
    rng = np.random.default_rng(0)
    centres = rng.uniform(8, 20, (700, 2, 1, 1))
    blobs = np.exp(-((np.indices((28, 28)) - centres) ** 2).sum(axis=1) / 50).reshape(700, 784)
    model = LocalPCA(6, 5, method, scaling="common", n_steps=6000, n_rounds=5).fit(blobs[:600])
    filled = model.complete(np.where(np.arange(784) % 2, np.nan, blobs[600:]))
    assert np.mean((filled - blobs[600:]) ** 2) < 0.01 * blobs.var(axis=0).mean()
    assert np.isfinite(model.score(blobs[600:]))


def test_density_integrates_to_one():
    model = LocalPCA(10, 1).fit(sample_ring(0) * [10, 0.5])
    grid = np.stack(np.meshgrid(np.arange(-20, 20, 0.1), np.arange(-1, 1, 0.005)), -1)
    mass = np.exp(model.score_samples(grid.reshape(-1, 2))).sum() * 0.1 * 0.005
    assert mass == pytest.approx(1, abs=1e-3)
    assert compute_circle_error(model.sample(1000) / [10, 0.5]) < 0.04


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("in_order", [False, True])
def test_partial_fit_learns_sorted_and_shuffled_streams(method, in_order):
    points = sample_ring(0, 3000)
    points = points[np.argsort(np.arctan2(*points.T))] if in_order else points
    model = LocalPCA(10, 1, method)
    for batch in np.split(points, 60):
        model.partial_fit(batch)
    assert model.n_samples_seen_ == 3000
    assert compute_circle_error(model.complete(QUERY)) < 0.025
    assert model.is_far(points).mean() <= 0.05  # more would have started a retraining


def test_partial_fit_after_fit_retains_old_data():
    model = LocalPCA(20, 1).fit(sample_ring(0)).partial_fit(sample_ring(1) + 5)
    assert compute_circle_error(model.complete(QUERY)) < 0.03
    assert compute_circle_error(model.complete(QUERY + 5) - 5) < 0.03


def test_reservoir_is_bounded_and_uniform():
    rows = np.arange(200_000.0)[:, None]
    reservoir = Reservoir(rows[:1000], 1000, np.random.default_rng(0))
    for batch in np.split(rows[1000:], 199):
        reservoir.add(batch, 0)
    assert len(np.unique(reservoir.rows)) == 20_000
    np.testing.assert_allclose(np.histogram(reservoir.rows, 4)[0], 5000, rtol=0.05)


def test_regressor_recovers_curve_and_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (3000, 1))
    model = LocalPCARegressor(rule="mean").fit(x, rng.normal(np.sin(x[:, 0]), 0.1))
    y, std = model.predict(x, return_std=True)
    assert np.sqrt(np.mean((y - np.sin(x[:, 0])) ** 2)) < 0.03
    assert std.mean() == pytest.approx(0.1, rel=0.2)


@pytest.mark.parametrize("fraction", [0.03, 0.3])
def test_imputer_recovers_curve_with_few_complete_rows(fraction):
    rng = np.random.default_rng(0)
    t = rng.uniform(-2, 2, (1500, 1))
    truth = np.sin(t * np.linspace(0.5, 3, 10) + np.arange(10))
    missing = rng.random(truth.shape) < fraction
    table = pd.DataFrame(np.where(missing, np.nan, truth), columns=list("abcdefghij"))
    pipeline = make_pipeline(LocalPCAImputer().set_output(transform="pandas"), LinearRegression())
    filled = pipeline.fit(table, truth[:, 0])[0].transform(table)
    assert list(filled) == list(table)
    assert np.sqrt(np.mean((filled.to_numpy() - truth)[missing] ** 2)) < 0.1  # the mean gives 0.7
    assert pipeline[1].score(filled, truth[:, 0]) > 0.98


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_units": 50}, r"fewer rows \(30 samples\) than the 50 units"),
        ({"n_units": 2.5}, "whole number"),
        ({"n_components": 3}, "at most 2"),
        ({"method": "ngcpa"}, "Did you mean 'ngpca'"),
        ({"scaling": "none"}, "no scaling"),
        ({"rule": "median"}, "no rule"),
        ({"learning_rate": 0.5}, "first and last"),
        ({"method": "mppca-ext", "noise": -1}, "noise"),
    ],
)
def test_fit_rejects_invalid_settings(settings, message):
    with pytest.raises(InputError, match=message):
        LocalPCA(**settings).fit(sample_ring(0, 30))


def test_fit_names_invalid_column():
    with pytest.raises(InputError, match="'b' is infinite in row 1"):
        LocalPCA().fit(pd.DataFrame({"a": [1, 2, 3], "b": [1, np.inf, 3]}))
    with pytest.raises(InputError, match="'b' is not numeric"):
        LocalPCA().fit(pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}))


def test_save_and_load_preserve_completions(ring, tmp_path):
    ring.save(tmp_path / "ring")
    loaded = LocalPCA.load(tmp_path / "ring")
    np.testing.assert_array_equal(loaded.complete(QUERY), ring.complete(QUERY))
    assert loaded.get_params() == ring.get_params()
