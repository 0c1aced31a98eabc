"""A logistic regression of choices on their history, with which the checks weigh a role.

Each choice is compared with one other option on offer, drawn at random. That leaves the weights of
a softmax model unchanged (McFadden, 1978), and makes the cost independent of the option count.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from trialwise.data.behaviour import find_previous_rows
from trialwise.data.table import TrialTable

MIN_ROWS = 30
_LAG_WEIGHTS = 0.3 * 0.7 ** np.arange(8)  # a delta rule with a learning rate of 0.3
_NEWTON_STEP_COUNT, _MAX_LEVEL_COUNT = 6, 10
_MIN_GAIN, _MIN_GAIN_PER_ROW, _MIN_GAIN_Z = 10.0, 0.003, 3.0


@dataclass(frozen=True)
class ReferenceLearner:
    """Predicts each choice from recent rewards, the last choice and the choice frequencies.

    Attributes:
        choice: Each row's option index.
        alternative: The index of the option that it is compared with.
        reward: Each row's reward as a quantile, or NaN.
        offered: `[rows, options]`, the options on offer.
        scored: The rows to fit.
        block: The rows that share a choice history.
        cue: The rows of a block that share option values.
    """

    choice: np.ndarray
    alternative: np.ndarray
    reward: np.ndarray
    offered: np.ndarray
    scored: np.ndarray
    block: np.ndarray
    cue: np.ndarray

    @classmethod
    def from_table(cls, table: TrialTable) -> Self:
        """Return the learner of the roles that `table` declares."""
        shape = (len(table), len(table.options))
        offered = np.ones(shape, bool) if table.offered is None else table.offered
        priority = np.random.default_rng(0).random(shape) * offered
        priority[np.arange(len(table)), table.choice] = 0
        reward = pd.Series(table.reward).rank(pct=True).to_numpy()
        cue = np.zeros(len(table), int) if table.cue is None else table.cue
        alternative = priority.argmax(axis=1)
        return cls(table.choice, alternative, reward, offered, table.scored, table.sequence, cue)

    @cached_property
    def group(self) -> np.ndarray:
        """Each row's combination of block and cue."""
        return combine_groups(self.block, self.cue)

    @cached_property
    def centred_rewards(self) -> np.ndarray:
        """Each reward less its cue's mean, then a 0 that the row index -1 selects."""
        # Centring within a cue removes what a column, such as `correct`, says about the reward.
        means = pd.Series(self.reward).groupby(self.cue).transform("mean").to_numpy()
        return np.append(np.nan_to_num(self.reward - means), 0)

    @cached_property
    def values(self) -> np.ndarray:
        """The chosen option's value after each row, then a 0 that the row index -1 selects."""
        earlier = np.append(find_previous_rows(combine_groups(self.group, self.choice)), -1)
        rows, values = np.arange(len(earlier)), np.zeros(len(earlier))
        for weight in _LAG_WEIGHTS:
            values += weight * self.centred_rewards[rows]
            rows = earlier[rows]
        return values

    @cached_property
    def value_summaries(self) -> pd.DataFrame:
        """The mean and the spread of the offered options' values before each row's choice."""
        options = np.broadcast_to(np.arange(self.offered.shape[1]), self.offered.shape).T
        values = [self.values[self._find_last_choices(self.group, option)] for option in options]
        frame = pd.DataFrame(np.column_stack(values)).where(self.offered)
        return pd.DataFrame({"mean": frame.mean(axis=1), "spread": frame.std(axis=1, ddof=0)})

    @cached_property
    def features(self) -> np.ndarray:
        """`[rows, 4]`: the chosen option's history less the alternative's."""
        group = self.group
        previous, rows = find_previous_rows(group), np.arange(len(group))
        counts = pd.Series(rows).groupby([self.block, self.choice]).cumcount().to_numpy()
        counts, position = np.append(counts + 1, 0), rows - np.searchsorted(self.block, self.block)

        def describe_option(option: np.ndarray) -> np.ndarray:
            last_with_cue = self._find_last_choices(group, option)
            last = self._find_last_choices(self.block, option)
            return np.column_stack(
                [
                    4 * self.values[last_with_cue],
                    self.centred_rewards[last_with_cue] * (last_with_cue == previous),
                    (last == rows - 1) & (last >= 0),
                    counts[last] / (position + 2),
                ]
            )

        return describe_option(self.choice) - describe_option(self.alternative)

    @cached_property
    def weights(self) -> np.ndarray:
        """The weights of `features` that fit the scored rows."""
        return fit_weights(self.features[self.scored])[0]

    @cached_property
    def log_likelihoods(self) -> np.ndarray:
        """Each row's log probability of its choice against the alternative."""
        return compute_log_likelihoods(self.features @ self.weights)

    def compute_gain(self, baseline: Self, rows: np.ndarray | slice = slice(None)) -> float:
        """Return the log-likelihood gain over `baseline`; 0 unless it passes Vuong's test.

        `rows` holds the index in `baseline` of each row, if their orders differ.
        """
        gains = (self.log_likelihoods - baseline.log_likelihoods[rows])[self.scored]
        noise = _MIN_GAIN_Z * np.sqrt(np.square(gains).sum())
        threshold = max(_MIN_GAIN, _MIN_GAIN_PER_ROW * len(gains), noise)
        return float(gains.sum()) if gains.sum() > threshold else 0.0

    def reorder(self, rows: np.ndarray) -> Self:
        """Return the learner of the trials in the order `rows`, a permutation within blocks."""
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def is_response(self, codes: np.ndarray) -> bool:
        """Return whether the column `codes` depends on behaviour, as no design column does.

        Such a column is a function of the choice, or earlier rewards predict it.
        """
        previous = find_previous_rows(self.block)
        changes = codes != codes[previous]
        for context in (self.choice[previous], self.alternative):
            same_choice = find_previous_rows(combine_groups(self.group, self.choice, context))
            rows = same_choice >= 0
            if (codes != codes[same_choice])[rows].sum() < 0.01 * (changes[rows].sum() - 10):
                return True
        return self.follows_rewards(codes)

    def follows_rewards(self, codes: np.ndarray) -> bool:
        """Return whether earlier rewards predict the column `codes` (Granger causality)."""
        previous = find_previous_rows(self.group)
        history = self.value_summaries.assign(reward=self.reward[previous])
        levels = np.arange(codes.max() + 1 if codes.max() < _MAX_LEVEL_COUNT else 0)
        targets = np.column_stack([codes != codes[previous], codes[:, None] == levels])
        rows = (previous >= 0) & history.notna().all(axis=1).to_numpy()
        frame = pd.DataFrame(np.column_stack([history, targets])[rows])
        # The previous label may affect the previous reward, as a forced trial does.
        groups = combine_groups(self.block, codes[previous])[rows]
        correlations = (frame - frame.groupby(groups).transform("mean")).corr().to_numpy()[:3, 3:]
        threshold = max(0.05, 3.5 / np.sqrt(len(frame) - len(np.unique(groups)) + 1))
        # A win makes a response repeat. A cue schedule that avoids runs has the opposite sign.
        repeats_after_wins = correlations[-1, 0] < -threshold
        return bool(repeats_after_wins or (abs(correlations[:, 1:]) > threshold).any())

    def _find_last_choices(self, group: np.ndarray, option: np.ndarray) -> np.ndarray:
        """Return the last earlier row of each row's `group` that chose its `option`, or -1."""
        row_count, option_count = len(group), max(self.choice.max(), self.alternative.max()) + 1
        rows = np.arange(row_count)
        keys = np.r_[-1, np.sort((group * option_count + self.choice) * row_count + rows)]
        query = group * option_count + option
        found = keys[np.searchsorted(keys, query * row_count + rows) - 1]
        return np.where(found // row_count == query, found % row_count, -1)


def correlate_within(first: object, second: object, groups: np.ndarray) -> float:
    """Return the correlation of two columns after each group's means are subtracted."""
    frame = pd.DataFrame({"first": first, "second": second}, dtype=float)
    frame -= frame.groupby(groups).transform("mean")
    return float(frame.corr().to_numpy()[0, 1])


def combine_groups(*codes: np.ndarray) -> np.ndarray:
    """Number the combinations of several arrays of non-negative integers."""
    combined = codes[0]
    for inner in codes[1:]:
        combined = pd.factorize(combined * (int(inner.max()) + 1) + inner)[0]
    return combined


def compute_log_likelihoods(logits: np.ndarray) -> np.ndarray:
    """Return the log probability of each choice, given its log odds against the alternative."""
    return -np.logaddexp(0, -logits)


def fit_weights(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights that predict the choices, and their standard errors."""
    weights, prior_precision = np.zeros(features.shape[1]), 0.1
    for _ in range(_NEWTON_STEP_COUNT):
        error = (1 - np.tanh(features @ weights / 2)) / 2
        precision = (features.T * error * (1 - error)) @ features
        covariance = np.linalg.inv(precision + prior_precision * np.eye(len(weights)))
        weights = weights + covariance @ (error @ features - prior_precision * weights)
    return weights, np.sqrt(np.diag(covariance))
