import numpy as np
import pandas as pd
import pytest

from trialwise import InputError, read_trials
from trialwise.classic import RescorlaWagner
from trialwise.learners.simulation import simulate
from trialwise.tasks import PatchForaging, ReversalBandit, TwoStepTask, schedule

RANDOM_LEARNER = RescorlaWagner(reward_weight=0.0)


def test_the_paying_option_changes_at_each_reversal():
    frame = simulate(RANDOM_LEARNER, ReversalBandit((1.0, 0.0), every=5), participants=8, trials=20)
    rewarded_option = np.where(frame["reward"] == 1, frame["choice"], 3 - frame["choice"]).reshape(
        8, 20
    )
    changes = np.diff(rewarded_option) != 0
    assert (changes == (np.arange(1, 20) % 5 == 0)).all()
    assert len(set(rewarded_option[:, 0])) == 2


def test_two_step_transitions_are_common_at_their_rate():
    frame = simulate(RANDOM_LEARNER, TwoStepTask(common=0.8), participants=100, trials=200)
    assert frame["common"].mean() == pytest.approx(0.8, abs=0.012)  # four binomial errors
    assert ((frame["state2"] == frame["choice"]) == frame["common"]).all()
    assert 0.51 < frame["reward"].mean() < 0.75  # the fallback learner beats guessing


def test_a_patch_depletes_geometrically_and_travel_uses_up_the_time():
    task = PatchForaging(richness=8.0, variation=0.0, retention=0.5, travel_time=4.0, time_limit=30)
    for _, block in simulate(RANDOM_LEARNER, task, participants=5, trials=40).groupby(
        "participant"
    ):
        harvests = 0
        for choice, reward in zip(block["choice"], block["reward"], strict=True):
            assert reward == (8 * 0.5**harvests if choice == 1 else 0)
            harvests = harvests + 1 if choice == 1 else 0
        elapsed = np.where(block["choice"] == 1, 1, 4).cumsum()
        assert elapsed[-2] < 30 <= elapsed[-1]


def test_a_schedule_has_the_real_blocks_and_pays_the_named_columns():
    real = pd.DataFrame({"participant": [*"aaaaabb"], "block": [1, 1, 1, 2, 2, 1, 1]})
    real = real.assign(choice=[1, 2] * 3 + [1], left=range(7), right=range(10, 17))
    real["reward"] = real["left"].where(real["choice"] == 1, real["right"])
    frame = simulate(
        RANDOM_LEARNER,
        schedule(read_trials(real), ["left", "right"]),
        participants=2,
        blocks=2,
        trials=3,
    )
    assert frame["block"].tolist() == real["block"].tolist()
    np.testing.assert_array_equal(frame["reward"], np.arange(7) + 10 * (frame["choice"] - 1))


def test_unchosen_payoffs_follow_a_drift_and_keep_a_fixed_rate():
    rng, trial = np.random.default_rng(0), np.arange(4000)
    choice, mean = rng.integers(2, size=4000), np.sin(trial / 80)
    real = pd.DataFrame({"participant": 1, "choice": choice})
    drifting = read_trials(real.assign(reward=np.where(choice, mean, -mean)))
    assert np.abs(schedule(drifting).payoffs - np.c_[-mean, mean]).mean() < 0.03
    fixed = read_trials(real.assign(reward=rng.random(4000) < np.where(choice, 0.7, 0.1)))
    np.testing.assert_allclose(schedule(fixed).payoffs.mean(axis=0), [0.1, 0.7], atol=0.04)


@pytest.mark.parametrize("option_count", [2, 3])
def test_unchosen_payoffs_follow_abrupt_reversals(option_count):
    """A learner that leaves an option soon after it turns bad has mostly seen it pay well."""
    rng, shape = np.random.default_rng(0), (60, 100)
    best = (rng.integers(option_count, size=(60, 1)) + np.arange(100) // 25) % option_count
    choice, reward = np.zeros(shape, int), np.zeros(shape)
    values, rows = np.zeros((60, option_count)), np.arange(60)
    for trial in range(100):
        chosen = choice[:, trial] = (5 * values + rng.gumbel(size=values.shape)).argmax(axis=1)
        reward[:, trial] = rng.random(60) < np.where(chosen == best[:, trial], 0.8, 0.2)
        values[rows, chosen] += 0.4 * (reward[:, trial] - values[rows, chosen])
    columns = {"participant": rows.repeat(100), "choice": choice.ravel(), "reward": reward.ravel()}
    payoffs = np.asarray(schedule(read_trials(pd.DataFrame(columns))).payoffs)
    is_best, is_chosen = (np.eye(option_count, dtype=bool)[x.ravel()] for x in (best, choice))
    # About 1,500 and 4,500 draws; the bound is three standard errors with uncertain reversal times.
    assert payoffs[is_best & ~is_chosen].mean() == pytest.approx(0.8, abs=0.05)
    assert payoffs[~is_best & ~is_chosen].mean() == pytest.approx(0.2, abs=0.05)


def test_seldom_tried_options_do_not_repeat_their_few_rewards():
    rng, shape = np.random.default_rng(0), (40, 100)
    rates, choice = rng.random((40, 24)), rng.integers(24, size=shape)
    reward = rng.random(shape) < np.take_along_axis(rates, choice, axis=1)
    columns = {"participant": np.arange(4000) // 100, "choice": choice.ravel()}
    payoffs = schedule(read_trials(pd.DataFrame(columns).assign(reward=1 * reward.ravel()))).payoffs
    # Uniform rates have an SD of 0.29. Means of about four rewards have one of 0.37.
    assert np.reshape(payoffs, (40, 100, 24)).mean(axis=1).std() == pytest.approx(0.29, abs=0.04)


def test_probabilities_out_of_range_are_rejected():
    with pytest.raises(InputError, match="from 0 to 1"):
        ReversalBandit((80, 20))
