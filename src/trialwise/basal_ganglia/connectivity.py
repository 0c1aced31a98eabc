"""The synapses, packed so that a spike reaches a whole bundle of receivers in one addition."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trialwise._utils.simd import WIDTH, allocate_aligned
from trialwise.basal_ganglia.layout import Layout
from trialwise.basal_ganglia.neuron import CALMODULIN_TIME, DEPRESSION_TIME, POTENTIATION_TIME
from trialwise.basal_ganglia.tables import Pathway
from trialwise.basal_ganglia.variables import CYCLES, get_offset

CORTICAL_RULES = ("output", "hidden")


class Axons(NamedTuple):
    """Neuron i owns blocks `first[i]` up to `first[i + 1]`: `WIDTH` weights and their target."""

    first: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


class CorticalSynapses(NamedTuple):
    """Blocks like those of `Axons`, listed at both ends of each cortical synapse.

    Attributes:
        bundles: The bundles that contain a neuron with a cortical synapse.
        first: Each neuron's first block.
        bundle: Each block's bundle of partner neurons.
        rule: Each block's index in `CORTICAL_RULES`.
        kernel: The result of `compute_coincidence_kernel`.
    """

    bundles: np.ndarray
    first: np.ndarray
    bundle: np.ndarray
    rule: np.ndarray
    kernel: np.ndarray


def _pack_blocks(
    owners: Sequence[np.ndarray], targets: Sequence[np.ndarray], neuron_count: int
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Allocate a block for each pair of an owner neuron and `WIDTH` consecutive targets.

    Returns:
        Each owner's first block, each block's first target divided by `WIDTH`, and each synapse's
        index in the concatenated blocks.
    """
    keys = [owner << 32 | target // WIDTH for owner, target in zip(owners, targets, strict=True)]
    blocks = np.unique(np.concatenate([np.zeros(0, np.int64), *keys]))
    slots = [
        np.searchsorted(blocks, key) * WIDTH + target % WIDTH
        for key, target in zip(keys, targets, strict=True)
    ]
    first = np.searchsorted(blocks >> 32, np.arange(neuron_count + 1))
    return first.astype(np.uint32), blocks & (2**32 - 1), slots


def _list_global_synapses(layout: Layout, pathway: Pathway) -> tuple[np.ndarray, np.ndarray]:
    senders, receivers = layout.list_synapses(pathway)
    first = layout.extents[pathway.sender].first, layout.extents[pathway.receiver].first
    return senders + first[0], receivers + first[1]


def build_axons(layout: Layout) -> tuple[Axons, list[np.ndarray]]:
    """Return axons with zero weights, and each pathway's indices into `Axons.weights`."""
    senders, targets = [], []
    for pathway in layout.circuit.pathways:
        sender, receiver = _list_global_synapses(layout, pathway)
        senders.append(sender)
        targets.append(get_offset(f"{pathway.kind}_input", receiver))
    first, target_blocks, slots = _pack_blocks(senders, targets, layout.bundle_count * WIDTH)
    weights = allocate_aligned((len(target_blocks) * WIDTH,), np.float32)
    return Axons(first, (target_blocks * WIDTH).astype(np.uint32), weights), slots


def build_cortical_synapses(layout: Layout) -> tuple[CorticalSynapses, dict[str, np.ndarray]]:
    """Return the blocks, and for each cortical pathway the indices of its two sums."""
    neuron_count = layout.bundle_count * WIDTH
    pathways = [pathway for pathway in layout.circuit.pathways if pathway.rule in CORTICAL_RULES]
    owners, partners = [], []
    for index, pathway in enumerate(pathways):
        sender, receiver = _list_global_synapses(layout, pathway)
        owners += [sender, receiver]
        partners += [receiver + index * neuron_count, sender + index * neuron_count]
    first, target_blocks, slots = _pack_blocks(owners, partners, neuron_count)
    pathway_indices, bundle = np.divmod(target_blocks, layout.bundle_count)
    rules = np.array([CORTICAL_RULES.index(pathway.rule) for pathway in pathways], np.uint32)
    cortical_synapses = CorticalSynapses(
        np.unique(np.flatnonzero(np.diff(first)) // WIDTH),
        first,
        bundle.astype(np.uint32),
        rules[pathway_indices],
        compute_coincidence_kernel(layout.circuit.parameters.output_bias),
    )
    sum_slots = {
        pathway.name: np.stack(slots[2 * index : 2 * index + 2])
        for index, pathway in enumerate(pathways)
    }
    return cortical_synapses, sum_slots


def compute_coincidence_kernel(output_bias: float) -> np.ndarray:
    """Return the effect of unit C_i C_j in each cycle on the final P_ij - D_ij and D_ij.

    The cascade from synaptic calcium to M_ij, P_ij and D_ij is linear, so weighting each event by
    its impulse response equals running it in every synapse and cycle. It starts each step from 0;
    the original carries over what is left after 300 ms, under 0.5%.
    """
    response = np.zeros((CYCLES, len(CORTICAL_RULES)), np.float32)
    calmodulin = potentiation = depression = 0.0
    for lag in range(CYCLES):
        calmodulin += (12 * (lag == 0) - calmodulin) / CALMODULIN_TIME
        potentiation += (calmodulin - potentiation) / POTENTIATION_TIME
        depression += (potentiation - depression) / DEPRESSION_TIME
        response[CYCLES - 1 - lag] = output_bias * potentiation - depression, depression
    return response
