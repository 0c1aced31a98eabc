"""The neuron state of every stream: simulation, the reset between steps, clamping and recording."""

import numpy as np

from trialwise._utils.simd import WIDTH, allocate_aligned
from trialwise.basal_ganglia.connectivity import Axons, CorticalSynapses
from trialwise.basal_ganglia.cycle import run_cycles
from trialwise.basal_ganglia.layout import Layout
from trialwise.basal_ganglia.neuron import RESTING_POTENTIAL
from trialwise.basal_ganglia.variables import (
    BUNDLE,
    CHOICE_CYCLE,
    CLOCK,
    INTERNEURONS,
    SimulationState,
)

_SPIKE_CALCIUM = ("synaptic_calcium", "calmodulin", "potentiation", "depression")
_SLOW_CHANNELS = ("nmda", "maintenance", "gaba_b", "gaba_b_binding")


class Simulator:
    """Owns the neuron state and runs the cycle loop. It is independent of tasks and learning."""

    def __init__(self, layout: Layout, axons: Axons, cortical_synapses: CorticalSynapses) -> None:
        self.layout, self._axons, self._cortical_synapses = layout, axons, cortical_synapses
        self._layers, self._groups = layout.build_layer_records(), layout.build_group_records()
        self._gate_pools = layout.build_gate_records()
        self._layer_indices = {
            layer.name: index for index, layer in enumerate(layout.circuit.layers)
        }
        bundles = allocate_aligned((layout.streams, layout.bundle_count), BUNDLE)
        self.state = SimulationState(
            bundles,
            bundles.view(np.float32),
            np.zeros((layout.streams, len(self._groups)), INTERNEURONS),
            np.zeros((layout.streams, layout.max_step_cycles, layout.bundle_count), "<u4"),
            allocate_aligned((layout.streams, len(cortical_synapses.bundle) * WIDTH), np.float32),
            np.zeros(layout.streams, CLOCK),
            np.zeros((layout.streams, len(self._gate_pools))),
        )
        bundles["soma"] = bundles["dendrite"] = RESTING_POTENTIAL
        bundles["kir"], bundles["stored_calcium"], bundles["pool"] = 0.0786, 1, -1
        for name, extent in layout.extents.items():
            self.write(name, "pool", np.arange(extent.size) // extent.units)
        self.traces: dict[tuple[str, str], np.ndarray] = {}

        counts = [extent.bundles.stop - extent.bundles.start for extent in layout.extents.values()]
        resets = [(layer.soma_reset, layer.dendrite_reset) for layer in layout.circuit.layers]
        retention = 1 - np.array(resets, np.float32)
        self._soma_retention, self._dendrite_retention = np.repeat(retention, counts, axis=0).T[
            ..., None
        ]
        self._interneuron_retention = retention[self._groups["layer"], 0]
        resets_calcium = np.repeat([layer.calcium_reset for layer in layout.circuit.layers], counts)
        self._calcium_reset_bundles = np.flatnonzero(resets_calcium)

    def read(self, layer: str, variable: str) -> np.ndarray:
        """Return a copy of a variable, with shape `(streams, neurons)`."""
        extent = self.layout.extents[layer]
        values = self.state.bundles[variable][:, extent.bundles].copy()
        return values.reshape(len(values), -1)[:, : extent.size]

    def write(self, layer: str, variable: str, values: np.ndarray | float) -> None:
        """Set a variable from values that broadcast to `(streams, neurons)`."""
        extent = self.layout.extents[layer]
        field = self.state.bundles[variable][:, extent.bundles]
        padded = field.reshape(len(field), -1).copy()
        padded[:, : extent.size] = values
        field[:] = padded.reshape(field.shape)

    def read_pool_means(self, layer: str, variable: str) -> np.ndarray:
        """Return a variable's mean over each pool, with shape `(streams, pools)`."""
        _, pools, units = self.layout.extents[layer]
        return self.read(layer, variable).reshape(-1, pools, units).mean(axis=2)

    def read_spikes(self, layer: str) -> np.ndarray:
        """Return the latest step's spikes, with shape `(streams, cycles, neurons)`."""
        extent = self.layout.extents[layer]
        words = np.ascontiguousarray(self.state.spikes[:, :, extent.bundles])
        bits = np.unpackbits(words.view(np.uint8), axis=2, count=extent.size, bitorder="little")
        return bits.view(bool)

    def add_trace(self, layer: str, variable: str) -> None:
        """Record a variable in every cycle; `traces` holds the latest step."""
        shape = self.layout.streams, self.layout.max_step_cycles, self.layout.extents[layer].size
        self.traces[layer, variable] = np.zeros(shape, np.float32)

    def clamp(self, layer: str, pattern: np.ndarray) -> None:
        """Replace a layer's excitation by its `clamp` times `pattern`, `(streams, neurons)`."""
        index, (_, pools, units) = self._layer_indices[layer], self.layout.extents[layer]
        drive = self.layout.circuit.layers[index].clamp * pattern
        self.write(layer, "clamp", drive)
        self._layers["clamped"][index] = True
        pool_sums = drive.reshape(-1, pools, units).sum(axis=2)
        for group in np.flatnonzero(self._groups["layer"] == index):
            record = self._groups[group]
            sums = pool_sums[:, int(record["first_pool"]) : int(record["last_pool"]) + 1]
            size = round(1 / record["inverse_size"])
            self.state.interneurons["clamp"][:, group] = sums.sum(axis=1) / size

    def clamp_pools(self, layer: str, pools: np.ndarray) -> None:
        """Clamp one pool in each stream to 1 (none where the index is -1), and the others to 0."""
        extent = self.layout.extents[layer]
        self.clamp(layer, np.arange(extent.size) // extent.units == pools[:, None])

    def await_gating(self, can_gate: np.ndarray | bool = True) -> None:
        """Time this step by the thalamus; `can_gate` broadcasts to `(streams, thalamic pools)`."""
        parameters, clocks = self.layout.circuit.parameters, self.state.clocks
        clocks["awaits_gating"], clocks["gate_delay"] = True, parameters.gate_delay
        clocks["choice_cycle"] = parameters.gate_timeout
        self.state.gate_distances[:] = np.where(can_gate, parameters.gate_threshold, np.inf)

    def stop_awaiting(self) -> np.ndarray:
        """Stop waiting for gating. Return each choice time in seconds; NaN after a timeout."""
        clocks = self.state.clocks
        times = np.where(clocks["awaits_gating"], np.nan, clocks["choice_cycle"] / 1000)
        clocks["awaits_gating"] = False
        return times

    def start_step(self) -> None:
        """Release all clamps, drop spikes in transit, and move each layer towards rest."""
        bundles, memory, interneurons, spikes, coincidences, clocks, _ = self.state
        clocks["cycle"], clocks["choice_cycle"] = 0, CHOICE_CYCLE
        for history in (spikes, *self.traces.values()):
            history[:] = 0
        self._layers["clamped"] = False
        interneurons["clamp"] = coincidences[:] = 0
        for name in ("ampa", "gaba_a", "modulation"):
            bundles[name] = 0
        bundles["soma"] = (
            RESTING_POTENTIAL + (bundles["soma"] - RESTING_POTENTIAL) * self._soma_retention
        )
        bundles["spike"] *= self._soma_retention == 1
        for name in ("fast", "slow", "facilitation"):
            interneurons[name] *= self._interneuron_retention * (interneurons[name] > 1e-8)
        bundles["dendrite"] = (
            RESTING_POTENTIAL + (bundles["dendrite"] - RESTING_POTENTIAL) * self._dendrite_retention
        )
        for name in _SLOW_CHANNELS:
            bundles[name] *= self._dendrite_retention
        for name in (*_SPIKE_CALCIUM, "released_calcium", "skca"):
            bundles[name][:, self._calcium_reset_bundles] = 0
        bundles["stored_calcium"][:, self._calcium_reset_bundles] = 1
        memory *= np.abs(memory) > 1e-8  # or traces decay into subnormal numbers, which are slow

    def run(self, cycles_after_choice: int, *, reward_step: bool = False) -> None:
        """Simulate each stream until `cycles_after_choice` cycles after its choice."""
        structure = (
            self._layers,
            self._groups,
            self._gate_pools,
            self._axons,
            self._cortical_synapses,
        )
        clocks, stride = self.state.clocks, 1 if self.traces else self.layout.max_step_cycles
        while (is_running := clocks["cycle"] < clocks["choice_cycle"] + cycles_after_choice).any():
            run_cycles(self.state, *structure, cycles_after_choice, stride, reward_step)
            for (layer, variable), trace in self.traces.items():
                trace[is_running, clocks["cycle"][is_running] - 1] = self.read(layer, variable)[
                    is_running
                ]
