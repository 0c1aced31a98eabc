"""A circuit instantiated at a given size: neuron indices, synapse lists and pathway scales."""

import math
from typing import NamedTuple

import numpy as np

from trialwise._utils.errors import InputError
from trialwise._utils.simd import WIDTH
from trialwise._utils.validation import validate_count
from trialwise.basal_ganglia.circuit import GATE_LAYER, Circuit
from trialwise.basal_ganglia.tables import Layer, Pathway, round_half_up
from trialwise.basal_ganglia.variables import BUNDLE, CYCLES, GROUP, LAYER, PLUS_CYCLES

MAX_ACTIONS = 100
MAX_STREAMS = 1024
MAX_BYTES = 2 * 2**30
AVERAGING_RATE = 0.05
"""Of a neuron's running activity, for each stream. Changes are summed over streams."""


class LayerExtent(NamedTuple):
    """A layer's first neuron index in the network, its pool count and its neurons per pool."""

    first: int
    pools: int
    units: int

    @property
    def size(self) -> int:
        """The number of neurons."""
        return self.pools * self.units

    @property
    def neurons(self) -> slice:
        """The neuron indices."""
        return slice(self.first, self.first + self.size)

    @property
    def bundles(self) -> slice:
        """The indices of the SIMD bundles that contain the neurons."""
        return slice(self.first // WIDTH, -(-self.neurons.stop // WIDTH))


class Layout:
    """Sizes and scales, validated before any large array is allocated."""

    def __init__(self, circuit: Circuit, actions: int, cues: int, streams: int) -> None:
        validate_count("actions", actions, 2, MAX_ACTIONS)
        validate_count("cues", cues, 1, MAX_ACTIONS)
        validate_count("streams", streams, 1, MAX_STREAMS)
        self.circuit, self.actions, self.cues, self.streams = circuit, actions, cues, streams
        pools = {"actions": actions, "cues": cues, "actions and none": actions + 1, "one": 1}
        self.extents: dict[str, LayerExtent] = {}
        self.bundle_count = 0
        for layer in circuit.layers:
            units = layer.units or circuit.parameters.units
            self.extents[layer.name] = LayerExtent(
                self.bundle_count * WIDTH, pools[layer.pools], units
            )
            self.bundle_count = self.extents[layer.name].bundles.stop
        self._validate()

    def _validate(self) -> None:
        limit = round(2 / AVERAGING_RATE)
        if self.streams >= limit and any(layer.homeostasis for layer in self.circuit.layers):
            raise InputError(
                f"With `streams={self.streams}` homeostasis diverges: its changes are summed "
                f"over streams. Use fewer than {limit}; up to {limit // 2} do not overshoot."
            )
        for pathway in self.circuit.pathways:
            if not self.count_senders(pathway):
                raise InputError(f"{pathway.name} has no synapses. Give its layer more units.")
        if (peak_bytes := self.peak_bytes) > MAX_BYTES:
            raise InputError(
                f"A network of {self.synapse_count:,} synapses would need about "
                f"{peak_bytes / 2**30:.1f} GiB of memory, and the limit for a run is "
                f"{MAX_BYTES // 2**30} GiB. Reduce `units`, `actions` or `streams`."
            )

    @property
    def synapse_count(self) -> int:
        """The total number of synapses."""
        return sum(self._count_synapses(pathway) for pathway in self.circuit.pathways)

    @property
    def peak_bytes(self) -> int:
        """An upper estimate of peak memory, which occurs while the synapses are sorted."""
        cortical = (
            pathway for pathway in self.circuit.pathways if pathway.rule in ("output", "hidden")
        )
        neuron_bytes = self.bundle_count * (3 * BUNDLE.itemsize + self.max_step_cycles * WIDTH)
        stream_bytes = neuron_bytes + 100 * sum(map(self._count_synapses, cortical))
        return 100 * self.synapse_count + self.streams * stream_bytes

    @property
    def stored_bytes(self) -> int:
        """The memory that a paused run occupies."""
        return 12 * self.synapse_count + self.streams * self.bundle_count * BUNDLE.itemsize

    @property
    def max_step_cycles(self) -> int:
        """The length of a step's record: the longest step, rounded up to a multiple of `CYCLES`."""
        parameters = self.circuit.parameters
        longest = parameters.gate_timeout + parameters.gate_delay + PLUS_CYCLES
        return CYCLES * math.ceil(longest / CYCLES) if parameters.gate_delay else CYCLES

    def get_nominal_size(self, name: str) -> int:
        """Return the number of neurons over which a layer's activity is averaged."""
        layer, extent = self.circuit.layer(name), self.extents[name]
        if layer.pools == "cues" and layer.nominal_pools:
            return max(layer.nominal_pools, self.actions) * extent.units
        return extent.size

    def _count_synapses(self, pathway: Pathway) -> int:
        return self.count_senders(pathway) * self.extents[pathway.receiver].size

    def count_senders(self, pathway: Pathway) -> int:
        """Return the number of senders connected to each receiver."""
        sender = self.extents[pathway.sender]
        count = {"all": sender.size, "pool": sender.units, "one-to-one": 1}[pathway.pattern]
        return count - (pathway.sender == pathway.receiver)

    def count_nominal_senders(self, pathway: Pathway) -> int:
        """Return `count_senders` for a sending layer of its nominal size."""
        excess = self.extents[pathway.sender].size - self.get_nominal_size(pathway.sender)
        return self.count_senders(pathway) - excess * (pathway.pattern == "all")

    def get_activity(self, name: str) -> float:
        """Return a layer's nominal activity."""
        layer = self.circuit.layer(name)
        return layer.activity or 0.5 / (self.cues if layer.pools == "cues" else self.actions)

    def compute_scale(self, pathway: Pathway) -> float:
        """Return k: strength × share among same-kind pathways / expected active senders."""
        activity, size = self.get_activity(pathway.sender), self.extents[pathway.sender].size
        expected = max(1, round_half_up(activity * size))
        if (sender_count := self.count_senders(pathway)) < size:
            expected = min(
                max(1, round_half_up(activity * sender_count)) + 2, sender_count, expected
            )
        relative_sum = sum(
            other.relative
            for other in self.circuit.pathways
            if (other.receiver, other.kind) == (pathway.receiver, pathway.kind)
        )
        return pathway.strength * pathway.relative / relative_sum / expected

    def list_synapses(self, pathway: Pathway) -> tuple[np.ndarray, np.ndarray]:
        """Return each synapse's sender and receiver index within its layer, sorted by sender."""
        sender, receiver = self.extents[pathway.sender], self.extents[pathway.receiver]
        fan_out = {"all": receiver.size, "pool": receiver.units, "one-to-one": 1}[pathway.pattern]
        fan_in = {"all": sender.size, "pool": sender.units, "one-to-one": 1}[pathway.pattern]
        senders, target_offsets = np.indices((sender.size, fan_out)).reshape(2, -1)
        receivers = senders // fan_in * fan_out + target_offsets
        is_valid = (senders != receivers) | (pathway.sender != pathway.receiver)
        return senders[is_valid], receivers[is_valid]

    def build_layer_records(self) -> np.ndarray:
        """Return the cycle loop's layer constants. A lesioned layer has no bundles."""
        records = np.zeros(len(self.circuit.layers), LAYER)
        for record, layer in zip(records, self.circuit.layers, strict=True):
            bundles = self.extents[layer.name].bundles
            if layer.name not in self.circuit.lesions:
                record["first_bundle"], record["stop_bundle"] = bundles.start, bundles.stop
            for name in ("nmda", "gaba_b", "kir", "skca", "dendritic_inhibition", "gated"):
                record[name] = getattr(layer, name)
            incoming = [
                pathway for pathway in self.circuit.pathways if pathway.receiver == layer.name
            ]
            record["modulated"] = any(pathway.kind == "modulatory" for pathway in incoming)
            record["hidden"] = any(pathway.rule == "hidden" for pathway in incoming)
            record["inhibited"] = layer.inhibition != "none"
        return records

    def build_group_records(self) -> np.ndarray:
        """Return one record for each pool or layer that has interneurons."""
        rows = []
        for layer in self.circuit.layers:
            if layer.inhibition in ("pool", "both"):
                rows += self._list_groups(layer, by_pool=True)
            if layer.inhibition in ("layer", "both"):
                rows += self._list_groups(layer, by_pool=False)
        return np.array(rows, GROUP)

    def build_gate_records(self) -> np.ndarray:
        """Return one record for each thalamic pool whose spikes time the step."""
        if not self.circuit.parameters.gate_delay:
            return np.zeros(0, GROUP)
        return np.array(self._list_groups(self.circuit.layer(GATE_LAYER), by_pool=True), GROUP)

    def _list_groups(self, layer: Layer, *, by_pool: bool) -> list[tuple[float, ...]]:
        first, pools, units = self.extents[layer.name]
        span, size = (1, units) if by_pool else (pools, self.get_nominal_size(layer.name))
        layer_index, constants = (
            self.circuit.layers.index(layer),
            (1 / size, layer.inhibition_gain, layer.feedback),
        )
        rows: list[tuple[float, ...]] = []
        for pool in range(0, pools, span):
            bundles = LayerExtent(first + pool * units, span, units).bundles
            rows.append(
                (layer_index, bundles.start, bundles.stop, pool, pool + span - 1, *constants)
            )
        return rows
