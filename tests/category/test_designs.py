"""Designs, and learners trained on them."""

import json

import numpy as np
import pandas as pd
import pytest

from trialwise import InputError
from trialwise.category import passes_ordinal_test, read_curves, slp_alcove, train
from trialwise.tasks.categories import design, read_design


def test_diva_six_types_errors_match_catlearn(shared_data):
    path = shared_data.parent / "reference" / "category-learning" / "diva_shj_distribution.json"
    recorded = pd.DataFrame(json.loads(path.read_text())["results"])
    for beta, rows in recorded.groupby("beta_val"):
        run = train(
            "diva", "six-types", learners=400, learning_rate=0.15, wts_range=1, phi=1, beta_val=beta
        )
        error = rows["sd_between_learners"].to_numpy() * np.sqrt(1 / 100 + 1 / 400)
        assert (np.abs(run.mean_errors.to_numpy() - rows["mean_error"]) < 4 * error).all()


def test_six_types_blocks_show_each_stimulus_twice_and_the_first_in_two_rounds():
    six = design("six-types")
    blocks = six.orders(six.conditions[0], 50, np.random.default_rng(0)).reshape(50, 16, 16)
    assert (np.sort(blocks) == np.arange(16) // 2).all()
    rounds = (np.sort(blocks[:, :, :8]) == np.arange(8)).all(axis=2)
    assert rounds[:, 0].all()
    assert rounds[:, 1:].mean() < 0.1  # 256 / C(16, 8) = 0.02


def test_rescorla_wagner_prefers_the_common_disease_for_the_conflicting_cues():
    """PC is paired with its disease three times as often as PR, so it is the stronger cue."""
    run = train("cue-rw", "inverse-base-rate", learners=20)
    counts = run.trials().dropna(subset="block").query("learner == 1")["stimulus"].value_counts()
    assert counts.to_dict() == {"I1+PC1": 45, "I2+PC2": 45, "I1+PR1": 15, "I2+PR2": 15}
    tests = run.transfer[run.transfer["category"].isna()].set_index("stimulus")
    assert len(tests) == 18
    assert tests.loc["PC1+PR1", "p_C1"] > tests.loc["PC1+PR1", "p_R1"]


def test_train_matches_list_processor():
    run = train("alcove", "type-2", learners=2, blocks=3, c=2, lw=0.3, la=0.2, decisiveness=1.5)
    rows = run.trials()
    x = np.array([list(code) for code in rows["stimulus"]], float)
    a = np.where(rows["category"] == "A", 1, -1)
    ctrl = np.where(rows["block"].isna(), 2, rows["trial"] == 1)
    fields = {"c": 2, "lw": 0.3, "la": 0.2, "phi": 1.5, "r": 1, "q": 1, "colskip": 1}
    start = {"h": np.unique(x, axis=0).T, "alpha": np.ones(3) / 3, "w": np.zeros((2, 8))}
    expected = slp_alcove(fields | start, np.column_stack([ctrl, x, a, -a, 0 * x]))["prob"]
    np.testing.assert_allclose(rows[["p_A", "p_B"]], expected, atol=1e-12)
    errors = (
        pd.Series(np.where(a == 1, expected[:, 1], expected[:, 0])).groupby(rows["block"]).mean()
    )
    np.testing.assert_allclose(run.curves["error"], errors, atol=1e-12)
    last = run.attention.query("block == 3")["attention"].to_numpy()
    assert last[2] < last[:2].min() / 2  # Type II ignores the third feature


STIMULI = pd.DataFrame(
    {
        "size": ["big", "big", "small", "small", "small"],
        "spots": [1, 2, 1, 2, None],
        "category": ["wug", "Wug", "dax", "dax", None],
    }
)


def test_read_design_encodes_text_and_numbers():
    parsed = read_design(STIMULI)
    (condition,) = parsed.conditions
    np.testing.assert_array_equal(condition.values, [[0, 0], [0, 1], [1, 0], [1, 1], [1, np.nan]])
    assert (parsed.categories, condition.category.tolist()) == (("dax", "wug"), [2, 2, 1, 1, 0])


@pytest.mark.parametrize("model", ["diva", "gcm", "cue-rw", "exit"])
def test_learning_is_invariant_to_feature_units(model):
    points = pd.DataFrame({"a": [1, 2, 3, 7, 8, 9], "b": [5, 1, 3, 2, 6, 4.0]})
    labels = {"category": list("PPPQQQ")}
    runs = [train(model, (points * k + k).assign(**labels), learners=12) for k in (1, 100)]
    np.testing.assert_allclose(runs[0].curves["error"], runs[1].curves["error"], atol=1e-9)
    assert runs[0].curves["error"].iloc[-1] < 0.2


@pytest.mark.parametrize(
    ("model", "source", "settings", "message"),
    [
        ("dvia", "type-1", {}, "Did you mean 'diva'"),
        ("diva", "six-type", {}, "Did you mean 'six-types'"),
        ("diva", "type-1", {"focussing": 1}, "Did you mean 'focusing'"),
        ("diva", "type-1", {"focusing": "a lot"}, "focusing is 'a lot'"),
        ("alcove", "type-1", {"noise": 1}, "no effect"),
        ("diva", STIMULI.drop(columns="category"), {}, "`label="),
        ("diva", STIMULI.assign(number=range(1, 6)), {}, "only numbers the rows"),
        ("diva", STIMULI.assign(lab="north"), {}, "never changes"),
        (
            "diva",
            STIMULI.assign(size=[1, 1, 2, 2, None], id=list("abcde")),
            {},
            "no stimulus in row 4",
        ),
        ("diva", STIMULI.assign(spots=[1, 2, "two", 2, 1]), {}, "'two' in row 2"),
        ("diva", STIMULI.assign(size=list("abcde")), {}, "5 text values"),
        ("sustain", STIMULI, {}, "no missing features"),
        ("cue-rw", "inverse-base-rate", {"learning_rate": 9}, r"trial \d+ of learner 1"),
    ],
)
def test_train_rejects_invalid_input(model, source, settings, message):
    with pytest.raises(InputError, match=message):
        train(model, source, learners=20, **settings)


def test_read_curves_normalizes_type_names_and_averages_rows():
    table = pd.DataFrame({"Type": ["Type II", "2", "i"], "Block": 1, "accuracy": [0.5, 0.7, 0.9]})
    curves = read_curves(table, ["I", "II"])
    assert curves["condition"].tolist() == ["I", "II"]
    np.testing.assert_allclose(curves["error"], [0.1, 0.4])
    assert read_curves(table, ["I"])["rows"].tolist() == [1]
    for change, message in [
        ({"accuracy": 50}, "proportions"),
        ({"Block": 0}, "from 1"),
        ({"Type": "7"}, "conditions are"),
    ]:
        with pytest.raises(InputError, match=message):
            read_curves(table.assign(**change), ["I", "II"])


def test_sustain_treats_fractional_features_as_continuous():
    """A test stimulus is classed with the nearer end; nominal values would give 0.5."""
    stimuli = pd.DataFrame({"x1": [0, 2.5, 0.3, 2.2], "category": ["A", "B", None, None]})
    probabilities = train("sustain", stimuli, learners=4).transfer["p_A"]
    assert probabilities[2] > 0.9 > 0.1 > probabilities[3]


@pytest.mark.parametrize("model", ["diva", "alcove", "cue-rw"])
def test_defaults_generalize_from_a_perfect_predictor(model):
    """People choose its disease with probability 0.93 (Kruschke 1996); chance is 0.25."""
    transfer = train(model, "inverse-base-rate").transfer.set_index("stimulus")
    assert transfer.loc["PC1", "p_C1"] > 0.75
    assert transfer.loc["PR1", "p_R1"] > 0.6


def test_diva_defaults_pass_the_six_types_ordinal_test():
    assert passes_ordinal_test(train("diva", "six-types", learners=300).mean_errors)


def test_exit_attends_more_to_the_rare_predictor_than_to_the_common_one():
    """Kruschke (2001): this asymmetry is EXIT's account of the inverse base-rate effect."""
    attention = train("exit", "inverse-base-rate", learners=14).attention
    last = attention.query("block == 15").set_index("feature")["attention"]
    assert last["PR1"] > last["PC1"] > last["I1"]
