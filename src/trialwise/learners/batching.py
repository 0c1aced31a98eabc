"""Batching of ragged blocks. A lane is a sequence of whole blocks of one participant."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from trialwise.data.table import TrialTable
from trialwise.learners.protocol import Field, Fields
from trialwise.learners.roles import Roles


class TrialBatch(NamedTuple):
    """Trials as arrays of `[time, lanes, ...]`. Padding is a missed trial of zeros.

    Attributes:
        start: True on a block's first trial.
        scored: True on the trials that count in a likelihood.
    """

    start: PyTree
    scored: PyTree
    stimulus: Fields
    response: Fields
    outcome: Fields
    roles: Roles = Roles()


@dataclass(frozen=True, eq=False)
class BatchLayout:
    """A table's rows laid out as `[chunks, time, lanes]`, so that one compiled program serves.

    Attributes:
        rows: The table's row in each cell; -1 for padding.
        participant: `[chunks, lanes]`, the participant index of each lane.
    """

    rows: np.ndarray
    participant: np.ndarray

    def gather(self, values: np.ndarray) -> np.ndarray:
        """Lay out one value for each row, with zeros as padding."""
        return np.concatenate([values, np.zeros_like(values[:1])])[self.rows]

    def scatter(self, chunks: Iterable[PyTree]) -> PyTree:
        """Undo `gather` for each array of a pytree, given chunk by chunk."""
        is_trial = self.rows >= 0
        order = np.argsort(self.rows[is_trial])
        return jax.tree.map(lambda *parts: np.stack(parts)[is_trial][order], *chunks)

    def trials(self, table: TrialTable, scored: np.ndarray | None = None) -> list[TrialBatch]:
        """Return one batch for each chunk. The mask `scored` restricts the scored rows."""

        def make_field(values: np.ndarray, observed: np.ndarray | None = None) -> Field:
            is_observed = ~np.isnan(values).reshape(len(values), -1).any(axis=1)
            is_observed = is_observed if observed is None else observed
            return Field(self.gather(np.nan_to_num(values)), self.gather(is_observed))

        batch = TrialBatch(
            start=self.gather(table.start),
            scored=self.gather(table.scored if scored is None else table.scored & scored),
            stimulus={name: make_field(values) for name, values in table.stimulus_fields.items()},
            response={"choice": make_field(table.choice, table.answered)}
            | {name: make_field(values) for name, values in table.responses.items()},
            outcome={
                name: make_field(values, ~np.isnan(values) if values is table.feedback else None)
                for name, values in table.outcome_fields.items()
            },
            roles=Roles.from_table(table),
        )
        return [
            jax.device_put(jax.tree.map(lambda array, chunk=chunk: array[chunk], batch))
            for chunk in range(len(self.rows))
        ]


def pack_blocks(
    table: TrialTable,
    width: int = 64,
    *,
    shuffle: int | None = None,
    like: BatchLayout | None = None,
) -> BatchLayout:
    """Pack a table's blocks into chunks of at most `width` lanes, minimizing padding.

    With a seed as `shuffle`, each chunk is a random sample of lanes and can serve as a minibatch.
    Chunks take the shape of those in `like` if every block fits, so that compiled code is reused.
    """
    first_rows = np.flatnonzero(table.start)
    lengths, participants = np.bincount(table.sequence), table.participant[first_rows]
    longest_block = int(lengths.max())
    max_length = int(
        np.clip(
            table.per_participant(np.ones(len(table))).max(), longest_block, max(longest_block, 320)
        )
    )
    candidates = np.unique(np.linspace(longest_block, max_length, 6).astype(int)).tolist()
    if keeps_shape := like is not None and like.rows.shape[1] >= longest_block:
        *candidates, width = like.rows.shape[1:]
    layouts = {length: _assign_first_fit(lengths, participants, length) for length in candidates}
    # A lane costs about as much as 20 further trials in it.
    length = min(layouts, key=lambda length: (layouts[length][0].max() + 1) * (length + 20))
    lane, offset = layouts[length]
    n_lanes = int(lane.max()) + 1
    n_chunks = -(-n_lanes // width)
    width = width if keeps_shape else min(width, -(-n_lanes // (8 * n_chunks)) * 8)
    if shuffle is not None:
        lane = np.random.default_rng(shuffle).permutation(n_chunks * width)[lane]
    rows = np.full((n_chunks * width, length), -1)
    rows[lane[table.sequence], offset[table.sequence] + table.position] = np.arange(len(table))
    participant = np.zeros(n_chunks * width, np.int32)
    participant[lane] = participants
    return BatchLayout(
        rows.reshape(n_chunks, width, length).transpose(0, 2, 1), participant.reshape(n_chunks, -1)
    )


def _assign_first_fit(
    lengths: np.ndarray, participants: np.ndarray, lane_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each block's lane and offset, placing each participant's longest blocks first."""
    lane, offset = np.zeros((2, len(lengths)), int)
    lane_usage: list[int] = []
    current_participant, first_open = -1, 0
    for block in np.lexsort((-lengths, participants)).tolist():
        if participants[block] != current_participant:
            current_participant, first_open = participants[block], len(lane_usage)
        size = int(lengths[block])
        recent = range(max(first_open, len(lane_usage) - 32), len(lane_usage))
        target_lane = next(
            (index for index in recent if lane_usage[index] + size <= lane_length), len(lane_usage)
        )
        if target_lane == len(lane_usage):
            lane_usage.append(0)
        lane[block], offset[block] = target_lane, lane_usage[target_lane]
        lane_usage[target_lane] += size
    return lane, offset
