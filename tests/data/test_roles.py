"""Each role gives the table that its columns spell out."""

import numpy as np
import pandas as pd
import pytest

from trialwise import InputError, read_trials
from trialwise.data.behaviour import compute_stay_mask
from trialwise.data.exclusions import take_participants
from trialwise.data.second_stage import with_second_stage
from trialwise.data.splits import make_test_split

NAN = np.nan


def make_frame(**columns):
    return pd.DataFrame({"participant": 1, "choice": [*"abab"], "reward": [0, 1, 1, 0]} | columns)


def test_cues_are_numbered_within_blocks_and_survive_selection():
    table = read_trials(make_frame(block=[1, 1, 1, 2], image=[*"yxyz"]), cue="Image")
    assert (table.cues, table.cue.tolist()) == (("x", "y", "z"), [1, 0, 1, 2])
    assert (table.cue_slot.tolist(), table.set_size.tolist()) == ([0, 1, 0, 0], [2, 2, 2, 1])
    np.testing.assert_array_equal(compute_stay_mask(table), [NAN, NAN, 1, NAN])
    assert table.select(table.start).cue_count == 2
    assert take_participants(table, np.array([0, 0])).cue.tolist() == [1, 0, 1, 2] * 2


@pytest.mark.parametrize("choice", [[*"acba"], [0, 1, 0, 1], [1, 2, 1, 2], ["Left", "right"] * 2])
def test_offers_accept_a_choice_by_name_or_by_position(choice):
    frame = make_frame(choice=choice, stim_left=[*"abbd"], stim_right=[*"bcda"])
    table = read_trials(frame, offers="stim_left,stim_right")
    assert (table.options, table.choice.tolist()) == (tuple("abcd"), [0, 2, 1, 0])
    assert table.offered.astype(int).tolist() == [
        [1, 1, 0, 0],
        [0, 1, 1, 0],
        [0, 1, 0, 1],
        [1, 0, 0, 1],
    ]
    assert table.chance_probability.tolist() == [0.5] * 4


def test_one_column_may_label_the_offers_and_a_single_offer_is_forced():
    table = read_trials(make_frame(choice=[*"acbc"], pair=[1, 2, 1, 2]), offers="pair")
    assert table.offered.astype(int).tolist() == [[1, 1, 0], [0, 0, 1]] * 2
    assert table.scored.tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("cells", "forced"),
    [
        ([0, 1, 0, 2], "kind"),
        (["free", "Forced", "free", "forced"], "kind"),
        (["", "b", "", "a"], "kind"),
        (["own", "told", "own", "told"], "kind=told"),
    ],
)
def test_forced_trials_are_answered_but_not_scored(cells, forced):
    table = read_trials(make_frame(kind=cells), forced=forced)
    assert table.answered.all()
    assert table.scored.tolist() == [False, False, True, False]


@pytest.mark.parametrize("roles", [{"session": "day"}, {"block": "day,block"}])
def test_block_labels_may_repeat_in_each_session(simulate_design, roles):
    frame = simulate_design(participant_count=2, trial_count=6)
    frame = frame.assign(day=(frame["block"] + 1) // 2, block=2 - frame["block"] % 2)
    table = read_trials(frame, **roles)
    assert (table.blocks, table.start.sum()) == (("1/1", "1/2", "2/1", "2/2"), 8)
    assert [make_test_split(table, label).test.sum() for label in ("2", "2/1")] == [24, 12]


def test_spice_experiment_column_resets_memory_unasked():
    assert read_trials(make_frame(block=0, experiment=[0, 0, 1, 1])).start.sum() == 2
    assert (
        read_trials(make_frame(block=0, experiment=[0, 0, 1, 1]), session="none").start.sum() == 1
    )


@pytest.mark.parametrize(
    ("name", "roles", "participants"),
    [
        ("sub-0{}_task-bandit_run-{}_events.tsv", {"participant": "file"}, ("sub-01", "sub-02")),
        ("sub-0{}_ses-{}_beh.tsv", {}, ("sub-01", "sub-02")),
        ("p{}_day{}.tsv", {"participant_pattern": r"p(\d+)", "session": "file"}, ("1", "2")),
    ],
)
def test_file_names_give_participants_and_blocks(tmp_path, name, roles, participants):
    for participant, run in np.ndindex(2, 3):
        frame = make_frame().drop(columns="participant")
        frame.to_csv(tmp_path / name.format(participant + 1, run + 1), sep="\t", index=False)
    table = read_trials(sorted(tmp_path.iterdir()), **roles)
    assert (table.participants, table.start.sum()) == (participants, 6)
    assert read_trials(sorted(tmp_path.iterdir()), **table.columns).start.sum() == 6


@pytest.mark.parametrize(
    ("cell", "roles"),
    [("None", {"options": "go,None"}), ("", {"no_response": "empty"}), (0, {"no_response": 0})],
)
def test_not_responding_can_be_an_option(cell, roles):
    table = read_trials(
        make_frame(choice=["go", cell] * 2, rt=[400, 0, 500, 1500]), rt="rt", **roles
    )
    assert table.answered.all()
    assert (table.choice == table.no_response).tolist() == [False, True, False, True]
    np.testing.assert_array_equal(table.responses["rt"], [0.4, NAN, 0.5, NAN])


def test_gains_losses_and_feedback_give_the_reward():
    frame = make_frame(won=[100, 50, None, None], lost=[-250, None, -50, None])
    table = read_trials(frame, gain="won", loss="lost")
    np.testing.assert_array_equal(
        [table.reward, table.loss], [[-150, 50, -50, NAN], [250, 0, 50, NAN]]
    )
    frame = make_frame(a=[0, 5, 1, None], b=[7, 1, None, 0], other=[7, 5, None, None])
    expected = [[0, 7], [5, 1], [1, NAN], [NAN, 0]]
    for data, feedback in ((frame, "other"), (frame, "a,b"), (frame.drop(columns="reward"), "a,b")):
        table = read_trials(data, feedback=feedback)
        np.testing.assert_array_equal(table.feedback, expected)
        assert table.reward.tolist() == [0, 1, 1, 0]


def test_the_coding_of_a_text_stimulus_is_remembered():
    table = read_trials(make_frame(valence=["win", "lose"] * 2), stimuli="valence")
    assert table.stimuli["valence"].tolist() == [1, 0, 1, 0]
    assert read_trials(make_frame(valence="win"), **table.columns).stimuli["valence"].all()


def test_a_stray_text_cell_is_no_block(simulate_design):
    frame = simulate_design(participant_count=1).astype({"block": str})
    frame.loc[7, "block"] = "#REF!"
    with pytest.raises(InputError, match=r"'#REF!' in row 7 .* every other block is a number"):
        read_trials(frame)


def test_each_second_state_may_have_its_own_choice_codes():
    table = with_second_stage(read_trials(make_frame(state2=[1, 2, 2, 1], choice2=[2, 3, 4, 1])))
    assert table.responses["choice2"].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("columns", "roles", "message"),
    [
        ({}, {"cue": "choice"}, "both the cue and the choice"),
        ({"x": [1, None, 2, 1]}, {"cue": "x"}, "every trial needs its cue"),
        ({"l": [*"aaac"], "r": [*"bbba"]}, {"offers": "l,r"}, "'b' in row 3 .* not on offer"),
        ({"x": ["sun", "sun.", "moon", "sun"]}, {"cue": "x"}, "'sun.' in row 1"),
        ({"x": [*"pqpq"]}, {"forced": "x"}, "forced='x=p'"),
        ({"x": [*"pqpq"]}, {"forced": "x=r"}, "asks for 'r'"),
        ({"l": [*"pqpq"], "r": [*"qpqp"]}, {"offers": "l,r"}, "offers='l=a,r=b'"),
        ({"x": [*"pqrp"]}, {"stimuli": "x"}, "numbers or two labels"),
        ({"x": [50, 60, 55, 70]}, {"rt": "x"}, "rt_unit='ms'"),
        ({"x": [650, 693, 710, 800]}, {"rt": "x", "rt_unit": "s"}, "from 0.02 to 200 s"),
        ({"x": [0.6, 0.7, 0.7, 0.8]}, {"rt": "x", "rt_unit": "ms"}, "from 0.02 to 200 s"),
        ({"x": 1}, {"rt": "x", "rt_unit": "min"}, "rt_unit"),
        ({"x": 1}, {"gain": "x"}, "both `gain` and `loss`"),
        ({"a": 0, "b": 1}, {"feedback": "b,a"}, "order of `feedback`"),
        ({}, {"no_response": "nogo"}, "holds 'a', 'b'"),
        ({}, {"participant_pattern": "("}, "not a regular expression"),
        ({}, {"cues": "x"}, "Did you mean 'cue'"),
    ],
)
def test_an_invalid_role_names_its_cause(columns, roles, message):
    with pytest.raises(InputError, match=message):
        read_trials(make_frame(**columns), **roles)
