"""Evidence that participants learned from the unchosen option's outcome."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from trialwise.data.questions.question import Question
from trialwise.data.questions.reference_learner import (
    ReferenceLearner,
    correlate_within,
    fit_weights,
)
from trialwise.data.table import TrialTable

_MIN_Z, _MAX_REWARD_CORRELATION = 4.0, 0.1
_MIN_TRIAL_VARIANCE = 0.2
_MIN_WEIGHT_RATIO = 0.25
"""Outcomes that were logged but not shown get a small weight, since they reflect earlier ones."""


def check_feedback(
    table: TrialTable, learner: ReferenceLearner, names: Iterable[str]
) -> Question | None:
    """Find a column of rewards whose high values draw later choices to the unchosen option."""
    if (learner.offered.sum(axis=1) != 2).any():
        return None
    for name in names:
        outcomes = pd.to_numeric(table.cells[name], errors="coerce").reset_index(drop=True)
        if not _resembles_rewards(outcomes, table) or _tracks_reward(outcomes, learner):
            continue
        if not outcomes.groupby(learner.group).var().mean() > _MIN_TRIAL_VARIANCE * outcomes.var():
            continue  # it describes the block, as an option's mean does
        # A column that describes one fixed option has opposite effects after the two choices.
        ranks, is_later = outcomes.rank(pct=True), learner.choice > learner.alternative
        unchosen = replace(learner, choice=learner.alternative, alternative=learner.choice)
        histories = [
            -replace(unchosen, reward=ranks.where(rows).to_numpy()).features[:, 0]
            for rows in (is_later, ~is_later)
        ]
        features = np.column_stack([learner.features, *histories])
        weights, errors = fit_weights(features[learner.scored])
        thresholds = np.maximum(_MIN_Z * errors[-2:], _MIN_WEIGHT_RATIO * abs(weights[0]))
        if (weights[-2:] > thresholds).all():
            finding = (
                f"After a high value in column {name!r}, the other option is chosen more often"
            )
            condition = "participants saw it as the unchosen option's outcome"
            return Question(finding, condition, "feedback", name, [name])
    return None


def _tracks_reward(outcomes: pd.Series, learner: ReferenceLearner) -> bool:
    """Return whether `outcomes` rise with the reward of a cue, as a column `correct` does."""
    return correlate_within(outcomes, learner.reward, learner.group) > _MAX_REWARD_CORRELATION


def _resembles_rewards(outcomes: pd.Series, table: TrialTable) -> bool:
    """Return whether `outcomes` take the rewards' values, and do not follow from them."""
    rewards, filled = pd.Series(table.reward), outcomes.dropna()
    low, high = rewards.quantile([0.01, 0.99])
    if rewards.nunique() <= 2:
        is_similar = filled.isin(rewards).all()
    else:
        is_similar = filled.between(low, high).mean() > 0.8 and filled.std() > rewards.std() / 2
    pairs = pd.DataFrame({"outcome": outcomes, "reward": rewards, "choice": table.choice}).dropna()
    if not is_similar or pairs.empty:
        return False
    is_determined = pairs.groupby(["choice", "reward"])["outcome"].nunique() == 1
    is_reward = (pairs["outcome"] == pairs["reward"]).groupby(pairs["choice"]).all()
    return not (is_reward.any() or (rewards.nunique() <= 2 and is_determined.all()))
