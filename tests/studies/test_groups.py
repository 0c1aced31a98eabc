import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from trialwise import Cohort, InputError, discover, groups, read_trials, simulate, write_report
from trialwise.classic import RescorlaWagner
from trialwise.data.exclusions import apply_exclusions, take_participants
from trialwise.inference.design_matrix import make_design
from trialwise.inference.effects import estimate_effects
from trialwise.studies import plant
from trialwise.studies.bootstrap import bootstrap_terms

IN_SECOND_GROUP = np.repeat([False, True], 34)


def build_trait_table(**columns):
    frame = pd.DataFrame(columns)
    frame = frame.assign(participant=frame.index, choice=frame.index % 2, reward=1)
    return read_trials(frame)


def simulate_study(rate, gain=1.0, **columns):
    rng = np.random.default_rng(1)
    fields = {"learning_rate": expit(rate), "reward_weight": gain * rng.lognormal(1.4, 0.2, 68)}
    fields["stickiness"] = gain * rng.normal(0.8, 0.3, 68)
    frame = simulate(Cohort(RescorlaWagner(stickiness=0.5), fields), blocks=6)
    participants = pd.DataFrame(
        {"group": np.where(IN_SECOND_GROUP, "patient", "control"), **columns}
    )
    return frame.join(participants.set_axis(participants.index + 1), on="participant")


LOGIT_RATES = np.tile(
    -0.5 + 0.6 * stats.norm.ppf((np.arange(34) + 0.5) / 34), 2
)  # alike in both groups


def test_choice_noise_is_reported_only_as_sensitivity(tmp_path):
    result = groups(simulate_study(LOGIT_RATES, np.where(IN_SECOND_GROUP, 0.5, 1)), group="group")
    effects = result.effects.set_index("quantity")
    assert effects.index[effects["finding"]].tolist() == ["choice sensitivity"]
    first, second = 4.144, 1.992  # the two simulated groups' mean reward weights
    assert (
        effects["low"].iloc[0] < 2 * (second - first) / (second + first) < effects["high"].iloc[0]
    )
    assert effects["differs"]["reward_weight"]
    assert result.reliability["correlation"].between(0.4, 0.98).all()
    write_report(result, tmp_path)
    assert "choice sensitivity" in (tmp_path / "report.html").read_text()
    assert "The 4 tests were controlled" in (tmp_path / "methods.txt").read_text()


def test_effect_is_unshrunk_and_removed_by_adjusting_for_its_cause():
    age = 40 + 10 * IN_SECOND_GROUP + np.tile(np.arange(34) * 7 % 19 - 9, 2)
    frame = simulate_study(LOGIT_RATES + 0.06 * (age - 45), age=age)
    unadjusted, adjusted = (
        groups(frame, group="group", adjust=adjust)
        .effects.set_index("quantity")
        .loc["learning_rate"]
        for adjust in (None, "age")
    )
    assert unadjusted["finding"]
    assert unadjusted["effect"] == pytest.approx(0.6, abs=0.12)  # two errors of measurement
    assert adjusted["p"] > 0.2


def test_discover_finds_a_term_that_only_one_group_has(tmp_path):
    rate = expit(LOGIT_RATES)
    terms = {"value_chosen: value": -rate, "value_chosen: reward": 4 * rate}
    frame = simulate(
        plant("perseveration", terms | {"recent: chosen_1": 0.9 * IN_SECOND_GROUP}), blocks=4
    )
    frame["group"] = frame["participant"].astype(int) > 34
    result = discover(frame, architecture="perseveration", members=0, group="group", bootstrap=2)
    findings = result.groups.effects.query("finding")
    assert set(findings["quantity"]) == {"recent: chosen_1"}
    assert set(findings["kind"]) == {"weight", "presence"}
    assert result.bootstrap.set_index("term")["selected"]["recent: chosen_1"] == 1
    write_report(result, tmp_path)
    assert {"effects.csv", "reliability.csv", "bootstrap.csv"} <= {
        p.name for p in tmp_path.iterdir()
    }


def test_rate_sd_is_unbiased_by_correlation_with_reward_coefficient():
    rate = expit(LOGIT_RATES)
    participants = plant(
        "perseveration", {"value_chosen: value": -rate, "value_chosen: reward": 4 * rate}
    )
    frame = simulate(participants, blocks=4)
    frame["group"] = frame["participant"].astype(int) > 34
    row = groups(frame, participants, group="group").effects.query("kind == 'dynamics'").iloc[0]
    assert row["effect"] / row["effect_size"] == pytest.approx(rate.std(), rel=0.12)


def test_decay_effects_are_unbiased_by_trial_count():
    forgetting = np.tile([0, 0.15, 0, 0.25, 0, 0.35], 100)
    rate, sensitivity = np.random.default_rng(0).normal([0.4, 4], [0.08, 0.8], (600, 2)).T
    terms = {"value_chosen: value": -rate, "value_chosen: reward": rate * sensitivity}
    participants = plant("perseveration", terms | {"value_unchosen: value": -forgetting})
    frame = simulate(participants, blocks=4)
    frame["group"] = frame["participant"].astype(int) > 300
    table = read_trials(frame.query("not group or block == 1"), ignore="all")
    problem, design = participants.build_problem(table), make_design(table, "group")
    effects = estimate_effects(problem, design, max_iterations=150).table
    rows = effects.query("quantity == 'value_unchosen: value'").set_index("kind")
    sides = rows[["first", "second"]].astype(float)
    np.testing.assert_allclose(sides.loc["dynamics"], -0.125, atol=0.03)  # 2.5 standard errors
    np.testing.assert_allclose(sides.loc["presence"], 0.5, atol=0.12)
    assert not rows["differs"].any()


def test_bootstrap_interval_is_the_5th_to_95th_percentile():
    class FixedJobs:
        def map(self, job, seeds, **options):
            return [{"terms": ["recent: chosen_1"], "population": [k]} for k in range(len(seeds))]

    model = plant("perseveration", {"recent: chosen_1": 50})
    row = bootstrap_terms(model, None, 101, {}, jobs=FixedJobs()).iloc[0]
    assert row[["low", "high", "level"]].tolist() == pytest.approx([5, 95, 0.9])


def test_contrasts_recover_the_differences_between_group_means():
    table = build_trait_table(g=[*"aAabbbbccc"], x=np.arange(10) ** 2)
    design = make_design(table, "g", covariates="x")
    y = np.repeat([1.0, 3, 8], [3, 4, 3]) + 0.1 * np.arange(10) ** 2
    weights = np.linalg.lstsq(design.matrix, y)[0]
    result = [(contrast.first - contrast.second) @ weights for contrast in design.contrasts]
    np.testing.assert_allclose(result, [2, 7, 5, 0.1 * np.std(np.arange(10) ** 2, ddof=1)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"adjust": "x"}, "nothing to test"),
        ({"group": "x"}, "only 1 of the 3"),
        ({"group": "g", "adjust": "twin"}, "cannot be told apart"),
        ({"covariates": "g"}, "not a finite number"),
        ({"covariates": "gap"}, "gap == empty"),
    ],
)
def test_make_design_rejects_untestable_designs(arguments, message):
    table = build_trait_table(
        g=[*"aaaabbbb"], twin=[*"uuuuvvvv"], x=range(8), gap=[None, *range(7)]
    )
    with pytest.raises(InputError, match=message):
        make_design(table, **arguments)


def test_typo_in_numeric_column_does_not_make_it_categorical():
    table = build_trait_table(
        g=IN_SECOND_GROUP,
        age=["?", *(20 + np.arange(67) % 20)],
        name=[f"n{k // 3}{k % 2}" for k in range(68)],
    )
    with pytest.raises(InputError, match="not a finite number"):
        make_design(table, "g", adjust="age")
    with pytest.raises(InputError, match="too many"):
        make_design(table, "g", adjust="name")


def test_exclusion_matches_label_containing_an_operator():
    kept, _ = apply_exclusions(build_trait_table(age=["<30", ">=30", "<30"]), "age == <30")
    assert kept.participants == ("1",)


def test_exclusions_are_applied_and_logged():
    frame = pd.DataFrame({"participant": [*"aabbccdd"], "choice": [1, 2, None, 1, 1, 2, 2, 1]})
    table = read_trials(frame.assign(reward=1, site=[*"xxxxYYxx"]))
    kept, log = apply_exclusions(table, ["missed_rate>0.2", "Site == y"])
    assert (kept.participants, kept.choice.tolist()) == (("a", "d"), [0, 1, 1, 0])
    assert log.to_numpy().tolist() == [["b", "missed_rate>0.2", 0.5], ["c", "Site == y", "Y"]]
    assert take_participants(table, np.array([2, 2])).participants == ("c", "c#2")
    for rule, message in {
        "missed > 0.2": "count",
        "missed_rate > 20": "proportion",
        "site == z": "no participant has",
        "trials > 0": "removes every participant",
        "oops": "not a rule",
    }.items():
        with pytest.raises(InputError, match=message):
            apply_exclusions(table, rule)


def test_within_participant_condition_is_a_paired_contrast():
    """Participants differ by 1.2 logits and conditions by 0.5, which an unpaired test misses."""
    rates = -0.7 + 2 * (LOGIT_RATES[:34:2] + 0.5)
    conditions = [
        simulate(
            Cohort(RescorlaWagner(reward_weight=6.0), {"learning_rate": expit(rates + shift)}),
            blocks=6,
            seed=seed,
        ).assign(condition=label, block=lambda rows, seed=seed: rows["block"] + 6 * seed)
        for seed, (label, shift) in enumerate({"a": 0, "b": 0.5}.items())
    ]
    frame = pd.concat(conditions)
    result = groups(frame, "rw", group="condition")
    rate = result.effects.set_index("quantity").loc["learning_rate"]
    assert rate["finding"]
    assert rate["low"] < 0.5 < rate["high"]
    assert result.people["participant"].value_counts().eq(2).all()
    with pytest.raises(InputError, match="within a block"):
        groups(frame.assign(condition=frame["trial"] % 2), "rw", group="condition")
