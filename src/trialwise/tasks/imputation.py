"""Imputation of what the unchosen options would have paid, from the rewards in a table.

A *context* is one cue in one block, or the whole block without cues. A *cell* is one option in one
context. Every imputed reward is a real one, taken from a *donor* row.
"""

import numpy as np
import pandas as pd

from trialwise._utils.errors import InputError
from trialwise.data.table import TrialTable
from trialwise.tasks.card_order import find_card_order_donors
from trialwise.tasks.reward_states import draw_reward_states

_WINDOW_RADII = (2, 4, 8, 16, 32, 10**6)
_SIMILAR_CELL_COUNT = 10
_MAX_JOINT_OPTIONS, _JOINT_ERROR_RATIO = 8, 0.97
_MAX_STATE_CELLS, _MIN_POOL_SIZE = 3_000_000, 100
_MAX_UNTRIED_SHARE = 0.5
_MIN_EXPLAINED_VARIANCE = 0.5
_FIX = "Name the columns of every option's reward with `payoffs`, or name another `task`."


def draw_donor_rows(table: TrialTable, rng: np.random.Generator) -> tuple[np.ndarray, bool]:
    """Return `[rows, options]`: the row whose reward each option pays. A real choice is its own.

    A donor is drawn from the cell's rewards nearest in time: as many as best predict a left-out
    reward, so all of them if nothing drifts. An untried cell draws from similar cells. If hidden
    states predict better, it is instead drawn from the row's state (`reward_states`).
    The flag is true if a block's rows instead stand for each option's draws (see `card_order`).

    Raises:
        InputError: If the table cannot tell what an option on offer would have paid.
    """
    observed, rows = ~np.isnan(table.reward), np.arange(len(table))
    donors = np.repeat(rows[:, None], len(table.options), axis=1)
    if not observed.any():
        return donors, False
    context = np.unique(table.sequence * table.cue_count + table.cue_slot, return_inverse=True)[1]
    # Sorting by context makes each cell's samples contiguous and in temporal order.
    order = np.argsort(context, kind="stable")
    sorted_context, rewards = context[order], table.reward[order]
    samples = [
        np.flatnonzero((observed & (table.choice == k))[order]) for k in range(donors.shape[1])
    ]
    row_errors = {
        radius: _compute_window_errors(rewards, sorted_context, samples, radius)
        for radius in _WINDOW_RADII
    }
    errors = {radius: float(np.nansum(values)) for radius, values in row_errors.items()}
    radius = min(errors, key=errors.__getitem__)
    is_untried = np.zeros(donors.shape, bool)
    for option, positions in enumerate(samples):
        if not positions.size:
            raise InputError(
                f"The table has no reward of the option {table.options[option]!r}, so it cannot "
                f"tell what that option would have paid. {_FIX}"
            )
        low, high = _find_window(sorted_context, positions, rows, radius)
        is_empty = is_untried[order, option] = low == high
        drawn = rng.integers(np.where(is_empty, 0, low), np.where(is_empty, len(positions), high))
        donors[order, option] = order[positions[drawn]]
    _impute_untried_cells(table, context, donors, is_untried, rng)
    _validate_stimulus_independence(table, context)
    trials = pd.DataFrame(
        {"context": sorted_context, "choice": table.choice[order], "reward": rewards, "row": order}
    ).assign(
        label=0 if table.cue is None else table.cue[order],
        is_compared=~np.isnan(row_errors[radius]),
    )
    has_drift = errors[radius] < errors[_WINDOW_RADII[-1]]
    if not (has_drift and _impute_from_joint_states(trials, donors, errors[radius], rng)):
        _impute_from_option_states(trials, donors, errors[radius], rng)
    donors[observed, table.choice[observed]] = rows[observed]
    is_withheld = table.answered & ~observed  # feedback that was withheld stays so
    donors[is_withheld] = rows[is_withheld, None]
    by_draw = find_card_order_donors(table, donors, errors[radius] / observed.sum())
    return (donors, False) if by_draw is None else (by_draw, True)


def _find_window(
    context: np.ndarray, samples: np.ndarray, positions: np.ndarray, radius: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each position's slice of `samples`: those in its context within `radius` indices."""
    sample_contexts, contexts = context[samples], context[positions]
    low = np.searchsorted(samples, positions) - radius
    high = np.searchsorted(samples, positions, "right") + radius
    return (
        np.maximum(low, np.searchsorted(sample_contexts, contexts)),
        np.minimum(high, np.searchsorted(sample_contexts, contexts, "right")),
    )


def _compute_window_errors(
    rewards: np.ndarray, context: np.ndarray, option_samples: list[np.ndarray], radius: int
) -> np.ndarray:
    """Return the squared error of predicting each reward from the rest of its window, or NaN."""
    errors = np.full(len(rewards), np.nan)
    for samples in option_samples:
        low, high = _find_window(context, samples, samples, radius)
        values, neighbour_counts = rewards[samples], high - low - 1
        totals = np.r_[0, np.cumsum(values)]
        expected = (totals[high] - totals[low] - values) / np.maximum(neighbour_counts, 1)
        errors[samples] = np.where(neighbour_counts > 0, (values - expected) ** 2, np.nan)
    return errors


def _impute_from_joint_states(
    trials: pd.DataFrame, donors: np.ndarray, window_error: float, rng: np.random.Generator
) -> bool:
    """Redraw `donors` in place if all options switch together, and return whether they do."""
    if donors.shape[1] > _MAX_JOINT_OPTIONS:
        return False
    states = draw_reward_states(trials, donors.shape[1], _JOINT_ERROR_RATIO * window_error, rng)
    if states is None:
        return False
    for _, members in trials.groupby(states):
        for option, rows in members.dropna(subset="reward").groupby("choice")["row"]:
            donors[members["row"], option] = rng.choice(rows, len(members))
    return True


def _impute_from_option_states(
    trials: pd.DataFrame, donors: np.ndarray, window_error: float, rng: np.random.Generator
) -> None:
    """If each option's own states predict better than windows, redraw `donors` in place.

    Among many options most are tried only once or twice, and a window would repeat those rewards.
    """
    option_count = donors.shape[1]
    if option_count <= 2 or donors.size > _MAX_STATE_CELLS:
        return
    cells = pd.concat([trials.assign(option=k) for k in range(option_count)], ignore_index=True)
    is_chosen = cells["choice"] == cells["option"]
    cells = cells.assign(
        context=cells["context"] + cells["option"] * (trials["context"].max() + 1),
        label=cells["label"] * option_count + cells["option"],
        reward=cells["reward"].where(is_chosen),
        is_compared=cells["is_compared"] & is_chosen,
        choice=0,
    )
    if (states := draw_reward_states(cells, 1, window_error, rng)) is None:
        return
    for _, members in cells.groupby(states):
        pool = members.dropna(subset="reward")
        for option, rows in members.groupby("option")["row"] if len(pool) else ():
            same_option = pool[pool["option"] == option]
            sources = same_option if len(same_option) >= _MIN_POOL_SIZE else pool
            donors[rows, option] = rng.choice(sources["row"], len(rows))


def _impute_untried_cells(
    table: TrialTable,
    context: np.ndarray,
    donors: np.ndarray,
    is_untried: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """With cues, replace in place the `donors` of untried cells, which so far ignore the cue.

    Of two notions of a similar cell, the one that better predicts the tried cells is used: the same
    cue label and option in other blocks, or a less chosen option in a context whose most chosen
    option paid about as much.
    """
    observed = np.flatnonzero(~np.isnan(table.reward))
    cue = np.zeros(len(table), int) if table.cue is None else table.cue
    label = cue[:, None] * donors.shape[1] + np.arange(donors.shape[1])
    samples = pd.DataFrame(
        {
            "context": context[observed],
            "label": label[observed, table.choice[observed]],
            "reward": table.reward[observed],
            "row": observed,
        }
    ).sample(frac=1, random_state=rng)
    cells = samples.groupby(["context", "label"], sort=False).agg(
        mean=("reward", "mean"), count=("reward", "size")
    )
    cells = cells.reset_index().sort_values("count", ascending=False, kind="stable")
    is_minor = cells["context"].duplicated().to_numpy()
    major_mean = np.full(context.max() + 1, cells["mean"].mean())
    major_mean[cells["context"][~is_minor]] = cells["mean"][~is_minor]
    by_label = cells.groupby("label")["mean"]
    label_prediction = (by_label.transform("sum") - cells["mean"]) / (
        by_label.transform("size") - 1
    )
    label_error = ((label_prediction.fillna(cells["mean"].mean()) - cells["mean"]) ** 2)[
        is_minor
    ].mean()
    minor = cells[is_minor].assign(key=major_mean[cells["context"][is_minor]])
    minor = minor.sample(frac=1, random_state=rng).sort_values("key", kind="stable")
    window = minor["mean"].rolling(2 * _SIMILAR_CELL_COUNT + 1, 1, center=True)
    context_error = (
        ((window.sum() - minor["mean"]) / (window.count() - 1) - minor["mean"]) ** 2
    ).mean()
    by_context = table.cue is not None and context_error < label_error

    is_needed = np.ones(donors.shape, bool) if table.offered is None else table.offered.copy()
    is_needed[observed, table.choice[observed]] = False
    untried_share = is_untried[is_needed].mean() if is_needed.any() else 0
    error = context_error if by_context else label_error
    is_predictable = error <= (1 - _MIN_EXPLAINED_VARIANCE) * samples["reward"].var()
    if untried_share > _MAX_UNTRIED_SHARE and not is_predictable:
        raise InputError(
            f"{untried_share:.0%} of the unchosen options were never tried for that cue and block, "
            f"and other blocks do not tell what they would have paid. {_FIX}"
        )
    rows, options = np.nonzero(is_untried)
    if table.cue is None or not rows.size:
        return
    # All rows of an untried cell draw from one donor cell, so a deterministic task stays so.
    _, first, target = np.unique(
        context[rows] * donors.shape[1] + options, return_index=True, return_inverse=True
    )
    if by_context:
        pool, keys, queries = minor, minor["key"], major_mean[context[rows[first]]]
    else:
        pool = cells.sort_values("label", kind="stable")
        keys, queries = pool["label"], label[rows[first], options[first]]
    low, high = np.searchsorted(keys, queries), np.searchsorted(keys, queries, "right")
    margin = (high - low < (_SIMILAR_CELL_COUNT if by_context else 1)) * _SIMILAR_CELL_COUNT
    donor_cells = pool.iloc[
        rng.integers(np.maximum(low - margin, 0), np.minimum(high + margin, len(pool)))
    ]
    samples = samples.sort_values(["context", "label"])
    sample_keys = samples["context"].to_numpy() * (label.max() + 1) + samples["label"].to_numpy()
    starts = np.searchsorted(
        sample_keys, donor_cells["context"] * (label.max() + 1) + donor_cells["label"]
    )
    drawn = starts[target] + rng.integers(donor_cells["count"].to_numpy()[target])
    donors[rows, options] = samples["row"].to_numpy()[drawn]


def _validate_stimulus_independence(table: TrialTable, context: np.ndarray) -> None:
    """Reject rewards that depend on a stimulus within cells, which no donor row can stand for."""
    observed = ~np.isnan(table.reward)
    cell = (context * len(table.options) + table.choice)[observed]
    for name in table.role_columns.get("stimuli", ()):
        pairs = pd.DataFrame({"x": table.stimuli[name], "y": table.reward})[observed].fillna(0)
        x, y = (pairs - pairs.groupby(cell).transform("mean")).to_numpy().T
        xx, yy, xy, counts = (np.bincount(cell, weights) for weights in (x * x, y * y, x * y, None))
        is_usable = (xx > 1e-9) & (yy > 1e-9) & (counts > 3)
        if is_usable.any():
            # Without a dependence, (n - 1) r² has mean 1 and a variance of at most about 2.
            degrees = counts[is_usable] - 1
            excess = (degrees * xy[is_usable] ** 2 / (xx * yy)[is_usable] - 1).sum()
            if excess > max(6 * np.sqrt(2 * len(degrees)), 0.02 * degrees.sum()):
                raise InputError(
                    f"Rewards depend on the stimulus {name!r}, so the table cannot tell what an "
                    f"unchosen option would have paid. If it has few values, add it to `cue`. "
                    + _FIX
                )
