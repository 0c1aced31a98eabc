"""The inputs and outputs of a trained network's modules, wherever their masks are true."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from trialwise._utils.jax_runtime import jit_by_size
from trialwise.data.table import TrialTable
from trialwise.discovery.architecture.definition import Architecture, ParsedModule
from trialwise.discovery.architecture.dynamics import ModuleCall, ModuleFunction
from trialwise.discovery.architecture.packing import (
    PackedTable,
    pack_table,
)
from trialwise.discovery.equations.library import Library, evaluate_monomial
from trialwise.discovery.networks.cells import bind_gru_gates
from trialwise.discovery.networks.training import (
    Member,
    Networks,
    bind_member,
    compute_gains,
    compute_member_log_probabilities,
    run_member,
)
from trialwise.discovery.selection.validation import ValidationSet

MAX_ENTRIES = 400_000
"""Limit on trials × options. A larger table is subsampled to evenly spaced participants."""
_DIFFERENCE_STEP = 0.05


@dataclass(frozen=True, eq=False)
class ModuleCalls:
    """One module's calls, in the table's order. The last axis of every array is the entry.

    A module that adds to logits keeps every option of a trial, `active` or not, because only the
    differences between them count.

    Attributes:
        slopes: Of the increment in each variable; for one with two values, from one to the other.
        gates: A GRU's reset and update gate.
    """

    wiring: ParsedModule
    n_options: int
    row: np.ndarray
    option: np.ndarray
    participant: np.ndarray
    active: np.ndarray
    variables: np.ndarray
    increment: np.ndarray
    slopes: np.ndarray
    gates: np.ndarray | None

    @property
    def inputs(self) -> range:
        """The indices of the variables other than the module's own state."""
        return range(self.wiring.state is not None, len(self.variables))

    @cached_property
    def binary(self) -> list[bool]:
        """Whether each variable takes exactly two values."""
        return [len(np.unique(values[self.active])) == 2 for values in self.variables]

    @cached_property
    def target(self) -> np.ndarray:
        """The part of the increment that can affect a response."""
        return self.project(self.increment)

    def project(self, values: np.ndarray) -> np.ndarray:
        """Mask, and centre over options where only their differences count."""
        if not self.wiring.relative:
            return values
        trials = (values * self.active).reshape(*values.shape[:-1], -1, self.n_options)
        return (trials - trials.mean(axis=-1, keepdims=True)).reshape(values.shape)

    def build_features(
        self, terms: Sequence[Sequence[int]], variables: np.ndarray | None = None
    ) -> np.ndarray:
        """Return each term's value, with shape `(terms, entries)`."""
        variables = self.variables if variables is None else variables
        return self.project(
            np.array(
                [
                    np.broadcast_to(evaluate_monomial(list(variables), term), self.row.shape)
                    for term in terms
                ]
            )
        )


@dataclass(frozen=True, eq=False)
class Recording:
    """One network's run through a table.

    Attributes:
        states: Each state's `[rows, options or 1]`, before the response.
        outputs: `[rows, options]` logits, or the parts of a continuous readout.
    """

    networks: Networks
    member: Member
    data: PackedTable
    steps: list[ModuleCalls]
    states: dict[str, np.ndarray]
    outputs: np.ndarray

    def __repr__(self) -> str:
        return f"Recording({self.architecture!r}, {len(self.outputs):,} trials)"

    @property
    def architecture(self) -> Architecture:
        """The network's architecture."""
        return self.networks.library.dynamics.architecture

    @property
    def table(self) -> TrialTable:
        """The trials."""
        return self.data.table


def select_best_member(networks: Networks, validation: ValidationSet) -> Member:
    """Return the member with the highest validation log likelihood."""

    def score_member(member: Member) -> float:
        rows = compute_member_log_probabilities(
            networks.library, networks.cell, member, validation.data
        )
        return float(validation.sum_segments(rows).sum())

    return max(networks.members, key=score_member) if networks.members[1:] else networks.members[0]


def record(networks: Networks, member: Member, data: PackedTable) -> Recording:
    """Run one network through a table and store what the diagnostics need.

    Args:
        networks: The trained ensemble.
        member: The member to run.
        data: The packed trials.

    Returns:
        Each module's calls, the states and the outputs.
    """
    library = networks.library
    dynamics, architecture = library.dynamics, library.dynamics.architecture
    stride = -(-len(data.table) * dynamics.output_count // MAX_ENTRIES)
    if stride > 1:
        participants = np.unique(data.table.participant)[::stride]
        data = pack_table(
            dynamics, data.table.select(np.isin(data.table.participant, participants))
        )
    table, binary_values = data.table, _find_binary_values(architecture, data)
    measure = partial(_measure_calls(len(table)), library, networks.cell, member, binary_values)
    runs = run_member(library, networks.cell, member, data)
    calls, updated_states, outputs = data.unpack_rows(
        jax.device_get((measure(participants, run.calls), run.states, run.outputs))
        for participants, run in zip(data.lanes.participant, runs, strict=True)
    )
    module_calls = []
    for wiring, (mask, *parts) in zip(architecture.wiring, calls, strict=True):
        is_recorded = (
            np.broadcast_to(mask.any(axis=1)[:, None], mask.shape) if wiring.relative else mask
        )
        row, option = np.nonzero(is_recorded)
        variables, increment, slopes, gates = (
            np.array([values[row, option] for values in part], float) for part in parts
        )
        indices = row, option, table.participant[row], mask[row, option]
        measurements = variables, increment[0], slopes, gates if len(gates) else None
        module_calls.append(ModuleCalls(wiring, dynamics.n_options, *indices, *measurements))
    states = shift_states(architecture, table, updated_states)
    return Recording(networks, member, data, module_calls, states, outputs.astype(float))


def shift_states(
    architecture: Architecture, table: TrialTable, updated_states: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Convert the states after each row to the states before it."""
    return {
        name: np.where(
            table.start[:, None], state.initial, np.roll(updated_states[name], 1, axis=0)
        )
        for name, state in architecture.states.items()
    }


def _find_binary_values(architecture: Architecture, data: PackedTable) -> list[np.ndarray]:
    """For each module, `[variables, 2]`: the two values of a binary one, and else zeros."""

    def get_value_pair(text: str) -> np.ndarray:
        values = np.unique(data.get_signal(text)) if text in data.chunks[0].signals else np.empty(0)
        values = values[~np.isnan(values)]
        return values if len(values) == 2 else np.zeros(2)

    return [
        np.array([get_value_pair(node.text) for node in module.variables])
        for module in architecture.wiring
    ]


@jit_by_size
def _measure_calls(
    library: Library,
    cell: str,
    member: Member,
    binary_values: list[PyTree],
    participants: Array,
    calls: list[ModuleCall],
) -> PyTree:
    architecture, embedding = library.dynamics.architecture, member.embedding[participants].T
    networks = bind_member(library, cell, member, embedding)[0]
    records = []
    for index, (wiring, call) in enumerate(zip(architecture.wiring, calls, strict=True)):
        shape = call.mask.shape
        variables = [jnp.broadcast_to(value, shape) for value in call.variables]
        flat = jnp.stack(variables).reshape(len(variables), -1, shape[-1])
        slopes = _compute_slopes(networks, index, flat, binary_values[index]).reshape(-1, *shape)
        gates: Sequence[Array] = ()
        if wiring.state and cell == "gru":
            gain = compute_gains(library, member, embedding)[wiring.state]
            gates = bind_gru_gates(member.layers[index], embedding, gain)(list(flat))[:2]
        gates = [gate.reshape(shape) for gate in gates]
        records.append((call.mask, variables, [call.increment], list(slopes), gates))
    return records


def _compute_slopes(
    cell: ModuleFunction, index: int, variables: Array, binary_values: Array
) -> Array:
    """Use finite differences, because a derivative is meaningless for a binary input."""
    binary = (binary_values[:, 0] != binary_values[:, 1])[:, None, None]
    is_diagonal = np.eye(len(variables), dtype=bool)[:, :, None, None]
    endpoints = [
        jnp.where(binary, binary_values[:, side, None, None], variables + offset)
        for side, offset in enumerate((-_DIFFERENCE_STEP, _DIFFERENCE_STEP))
    ]
    perturbed = jnp.stack(
        [jnp.where(is_diagonal, end[:, None], variables[:, None]) for end in endpoints], axis=1
    )
    flat = perturbed.reshape(len(variables), -1, variables.shape[-1])
    low, high = cell(index, list(flat)).reshape(2, *variables.shape)
    return (high - low) / (endpoints[1] - endpoints[0])
