"""The SIMD loop against NumPy's functions and against `replay`."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special

from trialwise import Categorical, Cohort, classic, parameter, read_trials, replay
from trialwise.inference.kernels.loops import StepSum
from trialwise.inference.likelihood import build_learner_likelihood
from trialwise.inference.parameters import Parameters
from trialwise.inference.sampling.likelihood import DrawLikelihood
from trialwise.studies import candidate

POINTS = np.r_[-np.geomspace(1e-6, 200, 60), 0, np.geomspace(1e-6, 80, 60), np.inf, np.nan]


def evaluate_kernel(function, points):
    def step(values, state, point):
        return state, function(point).astype(float)[None], jnp.ones(())

    kernel = StepSum(step, 1, (), points[None], np.ones(len(points), int))
    return kernel.compute_sums(np.zeros((1, 1, 1)), np.zeros(len(points), int))[0, 0]


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        *((getattr(jnp, x), getattr(np, x)) for x in ("exp", "expm1", "log", "log1p", "tanh")),
        (jax.nn.sigmoid, special.expit),
        (jax.nn.softplus, partial(np.logaddexp, 0)),
        (lambda x: jnp.clip(x, -1, 2), lambda x: np.clip(x, -1, 2)),
        *((lambda x, k=k: x**k, lambda x, k=k: np.where(x == 0, 0.0**k, x**k)) for k in (0.7, 3.0)),
    ],
)
def test_elementary_functions_match_numpy(function, reference):
    points = POINTS.astype(np.float32)
    with np.errstate(all="ignore"):
        expected = reference(points.astype(float))
    np.testing.assert_allclose(evaluate_kernel(function, points), expected, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[(x[0] > 0) + 2 * (x[1] > 0)],
        lambda x: x.reshape(2, 3)[(x[0] > 0).astype(int), jnp.array([2, 0])] @ x[:2],
        lambda x: x.at[(x[0] > 0) + 3].add(x[1]).at[0].set(4.0) @ jnp.arange(1.0, 7.0),
        lambda x: jnp.cumsum(x[::-1])[2] + jnp.stack([x[:3], x[3:]], axis=1).max(axis=0)[1],
        lambda x: jnp.sign(x).prod() + jnp.floor(3 * x[0]) % 2 + (x > 1).any() + x[2] ** -2,
        lambda x: jax.lax.scan(lambda total, y: (total * x[0] + y, None), x[1], x[2:])[0],
    ],
)
def test_indexing_and_reductions_match_xla(function):
    points = np.random.default_rng(0).normal(size=(40, 6)).astype(np.float32)
    expected = jax.jit(jax.vmap(function))(points)
    np.testing.assert_allclose(evaluate_kernel(function, points), expected, rtol=1e-5, atol=1e-5)


class SortingLearner(eqx.Module):
    """Uses a primitive that the kernel lacks."""

    weight: float = parameter(1.0)

    def init(self, key):
        return jnp.arange(3.0)

    def respond(self, state, stimulus):
        return Categorical(self.weight * state)

    def learn(self, state, stimulus, response, outcome):
        return jnp.sort(state - jax.nn.one_hot(response["choice"].value, 3))


def build_ragged_table(option_count, **roles):
    rng, count = np.random.default_rng(0), 900
    choice = np.where(rng.random(count) < 0.05, np.nan, rng.integers(option_count, size=count))
    columns = {"participant": np.sort(rng.integers(19, size=count)), "choice": choice}
    columns |= {"block": np.cumsum(rng.random(count) < 0.05), "cue": rng.integers(3, size=count)}
    frame = pd.DataFrame(columns | {"reward": rng.integers(2, size=count)})
    return read_trials(frame.drop(columns=[] if roles else "cue"), ignore="all", **roles)


@pytest.mark.parametrize(
    ("learner", "option_count", "roles"),
    [
        ("rw-full", 2, {}),
        ("rlwm", 3, {"cue": "cue"}),
        ("kalman", 3, {}),
        (classic.ORL(3), 3, {}),
        (SortingLearner(), 3, {}),
    ],
)
def test_losses_match_replay_and_derivatives_match_xla(learner, option_count, roles, monkeypatch):
    table = build_ragged_table(option_count, **roles)
    learner = candidate(learner).build_for(table) if isinstance(learner, str) else learner
    parameters = Parameters.from_learner(learner)
    centre = parameters.build_hyperprior(learner).centre
    values = np.random.default_rng(1).normal(centre, 0.3, (19, len(centre)))

    def build_cohort(values):
        return Cohort(learner, parameters.constrain(values))

    no_slopes = np.zeros((len(table), 0)), np.arange(len(centre))
    likelihood = DrawLikelihood(build_cohort, table, *no_slopes)
    assert (likelihood.kernel is None) == isinstance(learner, SortingLearner)
    log_probability = replay(build_cohort(values), table).log_probability
    expected = -table.per_participant(np.where(table.scored, log_probability, 0))
    np.testing.assert_allclose(likelihood.compute_losses(values.T[:, None])[0], expected, rtol=1e-5)

    compiled = build_learner_likelihood(learner, parameters, table)
    np.testing.assert_allclose(compiled.compute_loss(values), expected, rtol=1e-5)
    if option_count == 2 or roles:
        assert compiled.chunks == [None]  # the kernel holds the trials
        monkeypatch.setattr("trialwise.inference.likelihood._MAX_KERNEL_SIZE", 0)
        reference = build_learner_likelihood(learner, parameters, table).approximate(values)
        for actual, desired in zip(compiled.approximate(values), reference, strict=True):
            np.testing.assert_allclose(actual, desired, rtol=1e-3, atol=1e-3)


def test_learners_that_differ_in_a_fixed_field_do_not_share_a_kernel():
    table, losses = build_ragged_table(2), []
    for reward_weight in (0.0, 3.0):
        learner = classic.RescorlaWagner(reward_weight=reward_weight)
        parameters = Parameters.from_learner(learner, ["reward_weight"])
        likelihood = build_learner_likelihood(learner, parameters, table)
        losses.append(likelihood.compute_loss(np.zeros((19, 1))).sum())
    assert losses[0] == pytest.approx(np.log(2) * table.scored.sum())
    assert losses[1] > losses[0] + 10
