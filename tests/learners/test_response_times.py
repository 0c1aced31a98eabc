import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from trialwise import InputError, compare, load_model, read_trials, replay, simulate
from trialwise.classic import RescorlaWagner
from trialwise.classic.delta_rules import ValueState
from trialwise.learners.decision_processes import RaceProcess
from trialwise.learners.first_passage import (
    compute_wald_density_and_survival,
    compute_wiener_density,
    compute_wiener_probability,
)
from trialwise.learners.protocol import Field
from trialwise.learners.response_times import Diffusion, LognormalTimes, Race
from trialwise.report.checks import add_time_quantiles
from trialwise.report.page import Page
from trialwise.studies import candidate, plant, run_predictive_checks
from trialwise.studies.timed_models import TimedModel

SIZE = {"participants": 8, "blocks": 4, "trials": 50}


def invert_wiener_transform(time, drift, boundary, start):
    """Invert the first-passage time's Laplace transform numerically, on Talbot's contour."""
    count = 24
    radius, angle = 2 * count / (5 * time), np.arange(1, count) * np.pi / count
    cotangent = 1 / np.tan(angle)
    points = radius * np.r_[1, angle * (cotangent + 1j)]
    weights = np.r_[0.5, 1 + 1j * (angle + (angle * cotangent - 1) * cotangent)]
    root = np.sqrt(drift**2 + 2 * points)
    transform = np.sinh(root * boundary * start) / np.sinh(root * boundary)
    transform *= np.exp(drift * boundary * (1 - start))
    return radius / count * (np.exp(time * points) * transform * weights).real.sum()


def test_diffusion_density_matches_its_inverse_laplace_transform():
    rng = np.random.default_rng(0)
    cases = rng.uniform([0.03, -3, 0.6, 0.15], [3, 3, 3, 0.85], (300, 4))
    with jax.enable_x64(True):
        actual = jax.jit(compute_wiener_density)(*cases.T)
    np.testing.assert_allclose(
        actual, [invert_wiener_transform(*case) for case in cases], atol=1e-8
    )


def test_closed_forms_match_references():
    for drift in (-2.0, 0.0, 0.005, 0.01, 1.0):
        expected = integrate.quad(invert_wiener_transform, 5e-3, 30, (drift, 1.5, 0.3))[0]
        actual = compute_wiener_probability(jnp.array(drift * 1.5), 0.3)
        assert actual == pytest.approx(expected, abs=1e-5)  # single precision
    times = np.array([0.1, 0.7, 3.0])
    wald = stats.invgauss(1 / (1.4 * 2), scale=1.4**2)
    actual = compute_wald_density_and_survival(times, 2.0, 1.4)
    np.testing.assert_allclose(actual, [wald.pdf(times), wald.sf(times)], rtol=1e-4)


@pytest.mark.parametrize(
    ("drifts", "threshold"),
    [((1.5, 2.5), 1.3), ((0.1, 0.3), 0.6), ((4.0, 5.0, 5.5, 3.0), 3.0), ((0.5, 1.0, 3.0), 1.0)],
)
def test_race_probabilities_match_numerical_integration(drifts, threshold):
    times = np.geomspace(1e-3, 1e3, 4000)
    walds = stats.invgauss(1 / (threshold * np.array(drifts)[:, None]), scale=threshold**2)
    log_survival = np.log(np.maximum(walds.sf(times), 1e-300))
    densities = walds.pdf(times) * np.exp(log_survival.sum(axis=0) - log_survival)
    race = RaceProcess(jnp.array(drifts), jnp.ones(len(drifts), bool), jnp.array(threshold))
    actual = jax.jit(RaceProcess.compute_probabilities)(race)
    np.testing.assert_allclose(actual, integrate.trapezoid(densities, times), atol=1e-3)


@pytest.mark.parametrize("timed_class", [Diffusion, Race, LognormalTimes])
def test_simulated_times_follow_the_density_with_contaminants(timed_class):
    timed = timed_class(RescorlaWagner(), contaminant_rate=0.2, nondecision_variability=0.5)
    state = ValueState(jnp.array([0.0, 0.5]), jnp.zeros(2))
    keys, grid = jax.random.split(jax.random.key(0), 20_000), np.geomspace(1e-3, 500, 5000)

    @jax.jit
    def draw_and_score(keys, grid):
        distribution = timed.respond_rt(state, {"choice": Field(0)})
        return jax.vmap(distribution.sample)(keys), jax.vmap(distribution.log_prob)(grid)

    draws, log_densities = draw_and_score(keys, grid)
    cumulative = integrate.cumulative_trapezoid(np.exp(log_densities), grid, initial=0)
    assert stats.kstest(draws, lambda time: np.interp(time, grid, cumulative)).pvalue > 0.001


@pytest.mark.parametrize("timed_class", [Diffusion, Race])
def test_choices_and_times_match_a_simulated_diffusion(timed_class):
    rng, step, count = np.random.default_rng(0), 5e-4, 4000
    timed = timed_class(
        RescorlaWagner(reward_weight=1.0), contaminant_rate=1e-6, nondecision_variability=0.2
    )
    drifts, limit = np.array([1 / 1.6]), 0.8
    if timed_class is Race:
        drifts, limit = np.logaddexp(0, 1.8 + np.array([-0.5, 0.5]) / 2.6), 1.3
    limit -= 0.5826 * np.sqrt(step)  # Siegmund's correction for discrete monitoring
    position, times, is_second = np.zeros((count, len(drifts))), [], []
    for index in range(1, 20_000):
        position += drifts * step + np.sqrt(step) * rng.standard_normal(position.shape)
        done = ((np.abs(position) if timed_class is Diffusion else position) > limit).any(axis=1)
        times += list(rng.uniform(0.24, 0.36, done.sum()) + index * step)
        is_second += list(position[done, -1] > limit)
        position = position[~done]
    state = ValueState(jnp.array([0.0, 1.0]), jnp.zeros(2))
    assert timed.respond(state, {}).probabilities[1] == pytest.approx(np.mean(is_second), abs=0.025)
    distribution, expected = (
        timed.respond_rt(state, {"choice": Field(1)}),
        np.extract(is_second, times),
    )
    draws = jax.jit(jax.vmap(distribution.sample))(jax.random.split(jax.random.key(0), count))
    assert stats.ks_2samp(draws, expected).pvalue > 0.001
    grid = np.linspace(0.001, 10, 5000)
    cumulative = integrate.cumulative_trapezoid(
        np.exp(jax.jit(jax.vmap(distribution.log_prob))(grid)), grid
    )
    assert cumulative[-1] == pytest.approx(1, abs=2e-3)
    assert stats.kstest(expected, lambda time: np.interp(time, grid[1:], cumulative)).pvalue > 0.001


@pytest.fixture(scope="module")
def frame():
    return simulate("rw+ddm", settings={"boundary": 2.0, "reward_weight": 6.0}, **SIZE)


def test_diffusion_learner_is_recovered_despite_outliers_and_round_trips(frame, tmp_path):
    frame = frame.copy()
    frame.loc[::100, "rt"], frame.loc[50::100, "rt"] = 0.02, 90.0
    result = compare(frame, "rw+ddm,rw+lognormal", rt="rt")
    scores, model = result.scores.set_index("model"), result.models["rw+ddm"]
    joint = scores["test_joint_log_probability"]
    assert joint["rw+ddm"] > joint["rw+lognormal"]
    lead = result.joint_differences.iloc[0]
    assert (lead["model"], lead["against"]) == ("rw+ddm", "rw+lognormal")
    assert lead["difference"] == pytest.approx(np.ptp(joint))  # all have equally many trials
    assert r"Left out of this model: loss_rate, forgetting ($\phi$)" in model.format_equations()
    assert np.ptp(scores["test_likelihood"]) < 0.01
    means = model.estimates().groupby("parameter")["estimate"].mean()
    expected = {"boundary": 2.0, "nondecision_time": 0.3, "learning_rate": 0.3, "reward_weight": 6}
    assert means[[*expected]].to_dict() == pytest.approx(expected, rel=0.15)
    model.save(tmp_path / "model.trialwise")
    assert load_model(tmp_path / "model.trialwise").estimates().equals(model.estimates())


def test_fitted_equations_drive_a_diffusion(frame, tmp_path):
    table = read_trials(frame, rt="rt")
    terms = {"value_chosen: value": -0.3, "value_chosen: reward": [1.8] * 8}
    timed = candidate("rw+ddm").build_for(table)
    fitted = TimedModel.fit_timing(plant("rescorla-wagner", terms), timed, table)
    assert (fitted.drop_training().estimates()["ess"] == 0).all()
    fitted.drop_training().restore_training(table, is_adapted=False).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert (model.estimates()["ess"] > 0).all()
    means = model.estimates().groupby("parameter")["estimate"].mean()
    assert means[["boundary", "drift_scale"]].tolist() == pytest.approx([2, 1], rel=0.1)
    assert np.isfinite(
        replay(model.cohort(), model.prepare(table)).field_log_probabilities["rt"]
    ).all()
    assert simulate(model, data=table)["rt"].median() == pytest.approx(
        frame["rt"].median(), rel=0.1
    )


def test_quantile_figure_shows_the_participants_mean_quantiles(frame):
    table, page = read_trials(frame, rt="rt"), Page("Times")
    add_time_quantiles(
        page, {"rw+ddm": run_predictive_checks(candidate("rw+ddm").fit(table), table)}
    )
    quantiles = frame.groupby("participant")["rt"].quantile([0.1, 0.3, 0.5, 0.7, 0.9]).unstack()
    plotted = page.figures[0][".csv"].query("series == 'Data'")["y"]
    np.testing.assert_allclose(plotted, quantiles.mean(), rtol=0.01)


def test_unsuitable_tables_are_rejected(frame):
    with pytest.raises(InputError, match="rt=COLUMN"):
        compare(frame, "rw+ddm")
    with pytest.raises(InputError, match=r"rw\+race"):
        compare(frame, "rw+ddm", rt="rt", options="1,2,3")
