"""An undeclared role that matters raises a question, and either of its answers settles it."""

import ast
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trialwise import InputError, read_trials
from trialwise.data.questions.roles import check_design


def read_checked(data, **roles):
    return check_design(read_trials(data, **roles), check_feedback=True)


def list_answers(data, **roles):
    """Return the keywords that the question about `data` proposes."""
    with pytest.raises(InputError) as raised:
        read_checked(data, **roles)
    pairs = re.findall(r"`(\w+)=('[^`]*')`", str(raised.value))
    return [{name: ast.literal_eval(value)} for name, value in pairs]


def add_misses(frame, label, rate):
    missed = np.random.default_rng(0).random(len(frame)) < rate
    return frame.assign(
        choice=frame["choice"].astype(str).mask(missed, label), reward=frame["reward"] * ~missed
    )


def reuse_block_labels(frame):
    day, frame = (frame["block"] + 1) // 2, frame.drop(columns="best")
    return frame.assign(sitting=day, block=2 - frame["block"] % 2, trial=frame["trial"] + 50 * day)


PAIRS = {"option_count": 6, "offer_count": 2}
ANIMALS = dict(enumerate(["cat", "dog", "elk", "fox", "hen", "owl"], 1))


def name_files(frame):
    files = {side: "img/" + frame[side].map(ANIMALS) + ".png" for side in ("left", "right")}
    return frame.assign(choice=frame["choice"].map(ANIMALS), **files)


def code_by_key(frame):
    return frame.assign(choice=np.where(frame["choice"] == frame["left"], "z", "m"))


def add_availability(frame):
    masks = {f"has{n}": 1 * frame[["left", "right"]].eq(n).any(axis=1) for n in ANIMALS}
    return frame.drop(columns=["left", "right"]).assign(**masks)


def sort_rows(frame, key):
    """Rename the trial column, and sort each block by `key`."""
    frame = frame.assign(key=key).sort_values(["participant", "block", "key"])
    return frame.drop(columns=["key", "correct"]).rename(columns={"trial": "n"})


def reverse_time_stamps(frame):
    times = pd.date_range("2026-03-01 10:00", periods=len(frame), freq="4s")
    return frame.drop(columns="trial").assign(at=times.strftime("%d.%m.%Y %H:%M:%S"))[::-1]


def add_rewarded_misses(frame):
    missed = np.random.default_rng(0).random(len(frame)) < 0.05
    return frame.assign(choice=frame["choice"].map({1: "f", 2: "j"}).mask(missed, "x"))


CASES = {
    "1,440 cue labels": (
        {"cue_count": 4, "participant_count": 90},
        lambda frame: frame.assign(picture=frame["picture"] + 4 * (frame.index // 50)),
        {"cue": "picture"},
    ),
    "two cue columns": (
        {"cue_count": 4},
        lambda frame: frame.assign(picture=frame["picture"] // 2, colour=frame["picture"] % 2),
        {"cue": "picture,colour"},
    ),
    "offers as file names": (PAIRS, name_files, {"offers": "left,right"}),
    "offers chosen by key": (PAIRS, code_by_key, {"offers": "right=m,left=z"}),
    "availability": (PAIRS, add_availability, {"offers": "has1,has2,has3,has4,has5,has6"}),
    "forced as text": (
        {"forced_rate": 0.3},
        lambda frame: frame.assign(marker=frame["marker"].map({0: "own", 1: "computer"})),
        {"forced": "marker=computer"},
    ),
    "session without a counter": (
        {},
        lambda frame: frame.drop(columns=["trial", "best"]).rename(columns={"block": "drug"}),
        {"session": "drug"},
    ),
    "sorted as text": ({}, lambda f: sort_rows(f, f["trial"].astype(str)), {"trial": "n"}),
    "sorted by choice": (
        {},
        lambda frame: sort_rows(frame, 100 * frame["choice"] + frame["trial"]),
        {"trial": "n"},
    ),
    "shuffled": (
        {},
        lambda frame: sort_rows(frame, np.random.default_rng(0).random(len(frame))),
        {"trial": "n"},
    ),
    "reversed dates": ({}, reverse_time_stamps, {"trial": "at"}),
    "rewarded miss code": ({}, add_rewarded_misses, {"missing": "x"}),
    "cue": ({"cue_count": 4}, None, {"cue": "picture"}),
    "three-option cue": ({"cue_count": 6, "option_count": 3}, None, {"cue": "picture"}),
    "offers": ({"option_count": 8, "offer_count": 2}, None, {"offers": "left,right"}),
    "options by cue": (
        {"cue_count": 3},
        lambda frame: frame.assign(choice=frame["choice"] + 2 * frame["picture"]).drop(
            columns=["best", "payoff_1"]
        ),
        {"offers": "picture"},
    ),
    "options by block": (
        {},
        lambda frame: frame.assign(choice=frame["choice"] + 2 * frame["block"]),
        {"offers": "block"},
    ),
    "forced": ({"forced_rate": 0.3}, None, {"forced": "marker"}),
    "forced to an option": (
        {"forced_rate": 0.3, "participant_count": 3},
        lambda frame: frame.assign(marker=frame["marker"] * frame["choice"]),
        {"forced": "marker"},
    ),
    "block returns": ({}, reuse_block_labels, {"session": "sitting"}),
    "newest first": ({}, lambda frame: frame.rename(columns={"trial": "n"})[::-1], {"trial": "n"}),
    "counter restarts": (
        {},
        lambda frame: frame.rename(columns={"trial": "n"})[
            ["participant", "n", "choice", "reward"]
        ],
        {"block_start": "n"},
    ),
    "text miss code": ({}, lambda frame: add_misses(frame, "NR", 0.05), {"missing": "NR"}),
    "frequent miss code": ({}, lambda frame: add_misses(frame, "0", 0.2), {"missing": "0"}),
    "reward code": (
        {},
        lambda frame: frame.assign(reward=frame["reward"].mask(frame["trial"] == 7, 99)),
        {"missing_reward": "99"},
    ),
    "empty reward": (
        {},
        lambda frame: frame.assign(reward=frame["reward"].replace(0, np.nan)),
        {"empty_reward": "0"},
    ),
    "go/no-go": (
        {"option_count": 3},
        lambda frame: frame.assign(choice=frame["choice"].map({1: "f", 2: "j", 3: "None"})),
        {"no_response": "None"},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_question_names_the_role_and_each_answer_settles_it(simulate_design, name):
    design, transform, expected = CASES[name]
    frame = simulate_design(**design).pipe(transform or (lambda frame: frame))
    answers = list_answers(frame)
    assert answers[0] == expected
    assert len(answers) == 2
    for answer in answers:
        assert len(read_checked(frame, **answer)) == len(frame)


def test_the_answers_give_the_true_table(simulate_design):
    frame = simulate_design(participant_count=3)
    expected = read_trials(frame)
    names = ["block returns", "newest first", "counter restarts", "empty reward", "shuffled"]
    for name in [*names, "reversed dates", "session without a counter"]:
        table = read_trials(CASES[name][1](frame), **CASES[name][2])
        np.testing.assert_array_equal(table.start, expected.start)
        np.testing.assert_array_equal(table.reward, expected.reward)


@pytest.mark.parametrize("name", ["offers as file names", "offers chosen by key", "availability"])
def test_every_layout_of_offers_gives_the_true_table(simulate_design, name):
    frame = simulate_design(**PAIRS, participant_count=2)
    expected = read_trials(frame, offers="left,right")
    table = read_trials(CASES[name][1](frame), **CASES[name][2])
    for actual in (table, read_trials(CASES[name][1](frame), **table.columns)):
        np.testing.assert_array_equal(actual.choice, expected.choice)
        np.testing.assert_array_equal(actual.offered, expected.offered)


def test_dates_that_can_be_ordered_in_two_ways_are_rejected():
    dates = ["01/02/2026 10:00", "02/01/2026 10:00"]
    frame = pd.DataFrame({"participant": 1, "choice": [1, 2], "reward": [0, 1], "trial": dates})
    with pytest.raises(InputError, match="with the day or with the month"):
        read_trials(frame)


@settings(max_examples=15)
@given(
    seed=st.integers(0, 1000),
    option_count=st.integers(2, 4),
    reversal_rate=st.sampled_from([0, 0.02, 0.1]),
    learning_rate=st.sampled_from([0.05, 0.3, 0.9]),
)
def test_columns_that_leak_the_answer_raise_no_question(simulate_design, **design):
    frame = simulate_design(**design)
    switches = frame["choice"].diff() != 0
    frame = frame.assign(
        switch=switches,
        streak=frame.groupby(switches.cumsum()).cumcount(),
        key=frame["choice"] + 70,
        side=frame["choice"] > 2,
        code=frame["choice"] * frame["reward"],
        score=frame.groupby("participant")["reward"].cumsum(),
        late=frame["trial"] > 25,
        remaining=50 - frame["trial"],
    )
    assert read_checked(frame).scored.sum() == 120 * 49


@pytest.mark.parametrize(
    ("name", "roles", "expected"),
    [
        (
            "zorowitz2023_gonogo",
            {"participant": "subject", "reward": "outcome", "session": "session"},
            {"cue": "stimulus"},
        ),
        (
            "collins2014_rlwm",
            {"participant": "subno", "reward": "rew", "missing": -1},
            {"cue": "stimseq"},
        ),
        (
            "sadeghiyeh2020_horizon",
            {"participant": "subjectID", "block": "game", "choice": "key"},
            {"forced": "forced"},
        ),
        (
            "ganesh2024",
            {"participant": "ID", "block": "blocks", "reward": "correct"},
            {"stimuli": "contrast_left,contrast_right"},
        ),
        (
            "turi2017_pst",
            {"choice": "ACC", "missing": -1, "cue": "pair"},
            {"session": "condition"},
        ),
        (
            "braun2018",
            {"participant": "subject", "choice": "transcode", "reward": "none"},
            {"session": "blocktime"},  # subject 2 has two runs under one id
        ),
        (
            "dezfouli2019_choices_diagno",
            {"participant": "ID", "block": "trial", "choice": "key"},
            {},
        ),
        (
            "nussenbaum2020_two_step",
            {"participant": "subject_id", "choice": "choice_1", "missing": 0},
            {},
        ),
    ],
)
def test_public_data_raise_the_expected_question(shared_data, name, roles, expected):
    path = shared_data / "behaviour" / f"{name}.csv.gz"
    if expected:
        assert list_answers(path, **roles)[0] == expected
    assert read_checked(path, **roles, **expected).scored.any()


@pytest.mark.parametrize("unchosen_rate", [0.0, 0.3])
def test_unchosen_outcomes_raise_a_question_only_if_they_were_learned(unchosen_rate):
    rng, rows = np.random.default_rng(0), []
    for participant in range(20):
        values = np.full(2, 0.5)
        for trial in range(150):
            paid = 1 * (rng.random(2) < np.roll([0.75, 0.25], trial // 30))
            choice = np.argmax(5 * values + rng.gumbel(size=2))
            values += np.roll([0.3, unchosen_rate], choice) * (paid - values)
            rows.append((participant, choice, paid[choice], paid[1 - choice]))
    table = read_trials(pd.DataFrame(rows, columns=["participant", "choice", "reward", "other"]))
    if unchosen_rate:
        with pytest.raises(InputError, match="feedback='other'"):
            check_design(table, check_feedback=True)
    else:
        assert "have no role: 'other'" in check_design(table, check_feedback=True).describe()
