"""Evidence in the course of learning for sessions, forced trials and cues.

Each check takes the sampled table, the reference learner of its declared roles, and the factorized
unused columns by name.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from trialwise._utils.errors import format_names
from trialwise.data.questions.question import Question
from trialwise.data.questions.reference_learner import (
    MIN_ROWS,
    ReferenceLearner,
    combine_groups,
    compute_log_likelihoods,
    correlate_within,
    fit_weights,
)
from trialwise.data.table import TrialTable

type Codes = Mapping[str, np.ndarray]

_FORCED_NAME = re.compile(r"(?i)forc|instruct|free|guided")
_MIN_Z, _MIN_Z_WITH_NAME = 4.5, 2.5  # a name lowers the evidence needed, but is not evidence
_MAX_FORCED_SLOPE, _MIN_ROWS_WITHOUT_NAME = 0.25, 1000
_MIN_SESSION_LENGTH, _RESET_WINDOW, _MIN_RESET_GAIN = 8, 3, 7.0


def check_sessions(table: TrialTable, learner: ReferenceLearner, codes: Codes) -> Question | None:
    """Find a column after whose changes a reset learner predicts the first choices better."""
    gains = {}
    for name, values in codes.items():
        starts = table.start | np.r_[True, np.diff(values) != 0]
        run, first_rows = np.cumsum(starts) - 1, np.flatnonzero(starts)
        label_returns = combine_groups(table.sequence, values).max() < run[-1]
        if label_returns or np.quantile(np.bincount(run), 0.1) < _MIN_SESSION_LENGTH:
            continue
        rows = learner.scored & ~table.start[first_rows][run]
        rows &= np.arange(len(run)) - first_rows[run] < _RESET_WINDOW
        if rows.any():
            reset = compute_log_likelihoods(replace(learner, block=run).features @ learner.weights)
            gains[name] = (reset - learner.log_likelihoods)[rows].sum()
    names = [name for name, gain in gains.items() if gain > _MIN_RESET_GAIN]
    if not names:
        return None
    name = max(names, key=gains.__getitem__)
    finding = f"When column {name!r} changes, choices stop following the earlier trials"
    value = ",".join([*table.role_columns.get("session", ()), name])
    return Question(finding, "learning restarts there", "session", value, names)


def check_forced_trials(
    table: TrialTable, learner: ReferenceLearner, codes: Codes
) -> Question | None:
    """Find a column that marks trials on which the choice does not depend on its history."""
    rules = {
        name: rule
        for name, values in codes.items()
        if values.max() < len(table.options) + 2
        and np.diff(values)[~table.start[1:]].any()
        and (rule := _find_forced_rule(table, learner, name, values))
    }
    if not rules:
        return None
    name = max(rules, key=lambda name: bool(_FORCED_NAME.search(name)))
    finding = f"On the trials that column {name!r} marks, choices do not follow earlier trials"
    return Question(finding, "they were instructed", "forced", rules[name], list(rules))


def _find_forced_rule(
    table: TrialTable, learner: ReferenceLearner, name: str, codes: np.ndarray
) -> str | None:
    """Return a value for `forced`, if all of a column's labels but one mark forced trials."""
    # Free choices have the highest log odds under a learner that is fitted to all trials.
    logits = pd.Series(learner.features @ learner.weights)[learner.scored]
    free_level = int(logits.groupby(codes[learner.scored]).mean().idxmax())
    marked = codes != free_level
    free, forced = (learner.features[learner.scored & rows] for rows in (~marked, marked))
    if min(len(free), len(forced)) < MIN_ROWS:
        return None
    # The slope is 1 if the marked trials are like the others, and 0 if they ignore the history.
    weights = fit_weights(free)[0]
    (slope,), (error,) = fit_weights(forced @ weights[:, None])
    (free_slope,), (free_error,) = fit_weights(free @ weights[:, None])
    is_named = any(map(_FORCED_NAME.search, [name, *table.cells[name].unique()]))
    min_z = _MIN_Z_WITH_NAME if is_named else _MIN_Z
    if (
        slope > max(_MAX_FORCED_SLOPE, 2 * error)
        or free_slope - max(slope, 0) < min_z * np.hypot(error, free_error)
        or (free @ weights).mean() < 0.05
    ):
        return None
    # A fixed schedule is no response, and may balance its options, which gives a negative slope.
    by_position = pd.Series(marked).groupby(table.position).transform("mean").to_numpy()
    is_scheduled = table.start.sum() >= 10 and (marked - by_position).var() < 0.2 * marked.var()
    is_leak = slope < -max(0.1, 3 * error) or _predicts_reward(learner, marked)
    # In a small table, a response such as low confidence cannot be told from an instruction.
    choice_counts = pd.Series(table.choice[marked]).groupby(codes[marked]).nunique()
    names_choices = len(choice_counts) > 1 and choice_counts.max() == 1
    is_leak |= len(table) < _MIN_ROWS_WITHOUT_NAME and not names_choices
    if not is_scheduled and ((is_leak and not is_named) or learner.is_response(1 * marked)):
        return None
    labels = table.cells[name].unique()
    if labels[free_level].casefold() in ("", "0", "0.0", "false", "no", "free", "na"):
        return name
    return f"{name}={','.join(np.delete(labels, free_level))}"


def _predicts_reward(learner: ReferenceLearner, marked: np.ndarray) -> bool:
    """Return whether `marked` reveals the reward of a given choice, as `correct` does."""
    groups = combine_groups(learner.group, learner.choice)
    return abs(correlate_within(marked, learner.reward, groups)) > max(0.1, 4 / len(marked) ** 0.5)


def check_cues(table: TrialTable, learner: ReferenceLearner, codes: Codes) -> Question | None:
    """Find the columns for whose labels separate option values predict choices better."""
    found = _list_cue_columns(table, learner, codes)
    if not found:
        return None
    refined = replace(learner, cue=combine_groups(learner.cue, *(codes[name] for name in found)))
    names = [*found, *_list_cue_columns(table, refined, codes)]
    declared = table.role_columns.get("cue", [])
    columns = {name: pd.factorize(table.cells[name])[0] for name in [*declared, *names]}
    names = _select_cue_columns(learner, columns, declared)
    finding = f"Choices follow the rewards of earlier trials with the same {format_names(names)}"
    if len(names) == 1 and (sources := _find_separating_columns(table, columns[names[0]], codes)):
        finding += f", which follows from the quantities in {format_names(sources)}"
        value = ",".join([*table.role_columns.get("stimuli", ()), *sources])
        return Question(finding, "participants saw those", "stimuli", value, found)
    condition = "participants saw it and learned each of its values separately"
    return Question(finding, condition, "cue", ",".join(names), found)


def _list_cue_columns(table: TrialTable, learner: ReferenceLearner, codes: Codes) -> list[str]:
    names = []
    group_count = combine_groups(learner.block, learner.cue).max() + 1
    for name, values in codes.items():
        cue = combine_groups(learner.cue, values)
        if (
            group_count < combine_groups(learner.block, cue).max() + 1 <= len(cue) / 2
            and replace(learner, cue=cue).compute_gain(learner)
            and not _remove_label_means(learner, values).is_response(values)
            and not _is_explained_by_stimuli(table, values)
        ):
            names.append(name)
    return names


def _remove_label_means(learner: ReferenceLearner, codes: np.ndarray) -> ReferenceLearner:
    """Centre rewards by label, or in a balanced schedule a run of wins predicts a losing cue."""
    means = pd.Series(learner.reward).groupby(codes).transform("mean").to_numpy()
    return replace(learner, reward=learner.reward - means)


def _select_cue_columns(
    learner: ReferenceLearner, columns: Codes, declared: Sequence[str]
) -> list[str]:
    """Drop the columns that others determine, such as the right answer, then those of no gain."""

    def combine_columns(names: Sequence[str]) -> np.ndarray:
        return combine_groups(np.zeros_like(learner.block), *(columns[name] for name in names))

    def count_groups(names: Sequence[str]) -> int:
        return int(combine_groups(learner.block, combine_columns(names)).max())

    names = list(columns)
    coarsest_first = sorted(names, key=lambda name: (count_groups([name]), -names.index(name)))
    for name in coarsest_first:
        others = [other for other in names if other != name]
        if count_groups(others) == count_groups(names):
            names = others
    for name in coarsest_first:
        others = [other for other in names if other != name]
        if name in names and set(others) - set(declared) and name not in declared:
            full, reduced = (replace(learner, cue=combine_columns(n)) for n in (names, others))
            names = names if full.compute_gain(reduced) else others
    return names


def _find_separating_columns(table: TrialTable, cue: np.ndarray, codes: Codes) -> list[str]:
    """Return the many-valued numeric columns of which the binary `cue` is a threshold."""
    names = []
    for name in codes if cue.max() == 1 else ():
        numbers = pd.to_numeric(table.cells[name], errors="coerce").to_numpy(float)
        if codes[name].max() >= MIN_ROWS and np.isfinite(numbers).all():
            is_high = numbers > np.quantile(numbers, [[cue.mean()], [1 - cue.mean()]])
            if (abs((is_high == cue).mean(axis=1) - 0.5) > 0.48).any():
                names.append(name)
    return names


def _is_explained_by_stimuli(table: TrialTable, codes: np.ndarray) -> bool:
    """Return whether a binary column, such as the right answer, follows from declared stimuli."""
    if not table.stimuli or codes.max() > 1:
        return False
    design = np.nan_to_num(np.column_stack([np.ones(len(table)), *table.stimuli.values()]))
    residuals = [  # block by block, since the rule may differ between blocks
        codes[rows] - design[rows] @ np.linalg.lstsq(design[rows], codes[rows])[0]
        for rows in np.split(np.arange(len(table)), np.flatnonzero(table.start)[1:])
    ]
    return bool(np.concatenate(residuals).var() < 0.4 * codes.var())
