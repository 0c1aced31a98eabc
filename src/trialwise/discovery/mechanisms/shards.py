"""A trial table as float32 arrays, partitioned by participant into cache-sized shards."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from trialwise.data.reward_scale import RewardUnit
from trialwise.data.table import TrialTable
from trialwise.discovery.architecture.columns import read_declared_columns
from trialwise.discovery.architecture.definition import Architecture

SHARD_SIZE = 50_000
"""The approximate number of rows times options in a shard."""


class Signal(NamedTuple):
    """`[options or 1, rows or 1]` values. `observed` is a mask, or True if all are observed."""

    value: np.ndarray
    observed: Any = True


@dataclass(frozen=True, eq=False)
class Shard:
    """The answered trials of consecutive participants.

    Attributes:
        participants: Their indices in the table, as a slice.
        table_rows: Each row's index in the table.
        participant: Each row's participant, counted from the start of the shard.
        previous: The preceding row of the same block, or -1.
        previous_with_cue: The preceding row of the same block and cue, or -1.
        choice: The chosen option that the likelihood scores. States read the one in `cache`.
        offered: `[options, rows]`.
        scored_rows: The rows that enter the likelihood.
        cache: Inputs by name, and the values of expressions that read no parameter.
    """

    participants: slice
    table_rows: np.ndarray
    participant: np.ndarray
    previous: np.ndarray
    previous_with_cue: np.ndarray
    choice: np.ndarray
    offered: np.ndarray
    scored_rows: np.ndarray
    cache: dict[str, Signal] = field(repr=False)

    def restrict(self, scored: np.ndarray) -> Self:
        """Return the shard with only the table rows marked in `scored` in the likelihood."""
        kept = scored[self.table_rows[self.scored_rows]]
        return replace(self, scored_rows=self.scored_rows[kept])

    @cached_property
    def participant_slices(self) -> list[slice]:
        """Each participant's range within `scored_rows`."""
        count = self.participants.stop - self.participants.start
        bounds = np.searchsorted(self.participant[self.scored_rows], np.arange(count + 1))
        return [slice(*pair) for pair in pairwise(bounds)]

    @cached_property
    def alternatives(self) -> np.ndarray:
        """`[most offers - 1, scored rows]`, the unchosen offers, padded with the chosen option."""
        choice = self.choice[self.scored_rows]
        declined = self.offered[:, self.scored_rows] & (np.c_[: len(self.offered)] != choice)
        order = np.argsort(~declined, axis=0, kind="stable")[: declined.sum(0).max(initial=1)]
        return np.where(np.take_along_axis(declined, order, 0), order, choice)

    @cached_property
    def is_alternative(self) -> np.ndarray:
        """False where `alternatives` is padding."""
        return self.alternatives != self.choice[self.scored_rows]

    @cached_property
    def _flat_indices(self) -> tuple[np.ndarray, np.ndarray]:
        rows, row_count = self.scored_rows, len(self.choice)
        return self.alternatives * row_count + rows, self.choice[rows] * row_count + rows

    def compute_contrast(self, feature: np.ndarray) -> np.ndarray:
        """Return a feature's value for each alternative minus its value for the chosen option."""
        flat = np.broadcast_to(feature, self.offered.shape).ravel()
        alternatives, chosen = self._flat_indices
        return flat.take(alternatives) - flat.take(chosen)


def build_shards(architecture: Architecture, table: TrialTable, unit: RewardUnit) -> list[Shard]:
    """Partition a table, with the inputs that the expressions of `architecture` can read."""
    option_count, participant_count = len(table.options), len(table.participants)
    offered = np.ones((len(table), option_count), bool) if table.offered is None else table.offered
    fields = _collect_fields(architecture, table, unit, offered)
    # An even number of shards keeps two threads equally busy.
    shard_count = min(2 * -(-len(table) * option_count // (2 * SHARD_SIZE)), participant_count)
    starts = table.participant[np.arange(1, shard_count) * len(table) // shard_count]
    bounds = np.unique(np.r_[0, starts, participant_count])
    answered = np.flatnonzero(table.answered)
    row_groups = np.split(answered, np.searchsorted(table.participant[answered], bounds[1:-1]))
    shards = []
    for first, stop, rows in zip(bounds[:-1], bounds[1:], row_groups, strict=True):
        cache = {name: _convert_field(values[rows]) for name, values in fields.items()}
        cache["option"] = Signal(np.arange(1, option_count + 1, dtype=np.float32)[:, None])
        block = table.sequence[rows]
        shard = Shard(
            participants=slice(first, stop),
            table_rows=rows,
            participant=table.participant[rows] - first,
            previous=_find_previous_rows(block),
            previous_with_cue=_find_previous_rows(block * table.cue_count + table.cue_slot[rows]),
            choice=table.choice[rows].astype(int),
            offered=offered[rows].T,
            scored_rows=np.flatnonzero(table.scored[rows]),
            cache=cache,
        )
        shards.append(shard)
    return shards


def _collect_fields(
    architecture: Architecture, table: TrialTable, unit: RewardUnit, offered: np.ndarray
) -> dict[str, np.ndarray]:
    chosen = table.choice[:, None] == np.arange(len(table.options))
    shown = np.where(chosen, table.reward[:, None], np.nan)
    roles = {
        "offered": offered,
        "forced": np.zeros(len(table)) if table.forced is None else table.forced,
        "set_size": table.set_size,
        "feedback": unit(shown if table.feedback is None else table.feedback),
        "gain": np.maximum(table.reward if table.gain is None else table.gain, 0) / unit.size,
        "loss": np.maximum(-table.reward if table.loss is None else table.loss, 0) / unit.size,
    }
    fields = {name: roles[name] for name in architecture.role_names}
    fields |= {"reward": unit(table.reward), "choice": table.choice + 1, "chosen": chosen}
    table = read_declared_columns(architecture, table)
    for name, column in architecture.columns.items():
        values = (table.stimuli if column.kind == "stimulus" else table.outcomes)[name]
        fields[name] = unit(values) if column.like_reward else values
    return fields


def _convert_field(values: np.ndarray) -> Signal:
    values = np.ascontiguousarray(np.atleast_2d(values.T), np.float32)
    observed = ~np.isnan(values)
    return Signal(np.nan_to_num(values), True if observed.all() else observed)


def _find_previous_rows(keys: np.ndarray) -> np.ndarray:
    """Return the index of the preceding row with the same key, or -1."""
    order = np.argsort(keys, kind="stable")
    previous = np.full(len(keys), -1)
    previous[order[1:]] = np.where(np.diff(keys[order]) == 0, order[:-1], -1)
    return previous
