"""The compiled loop over cycles. Synapses are processed only when one of their neurons spikes."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from trialwise._utils.numba_cache import enable_disk_cache
from trialwise._utils.simd import (
    WIDTH,
    Vector,
    add_to,
    broadcast,
    count_trailing_zeros,
    inlined,
    jit,
    load,
    maximum,
    pack_bits,
    reduce_sum,
    view_vectors,
    where,
)
from trialwise.basal_ganglia.connectivity import Axons, CorticalSynapses
from trialwise.basal_ganglia.neuron import update_neurons
from trialwise.basal_ganglia.variables import (
    CHOICE_CYCLE,
    DELAY,
    VARIABLES,
    Record,
    SimulationState,
    get_offset,
)

_BUNDLE_STRIDE = len(VARIABLES) * WIDTH
_CALCIUM_OFFSET = int(get_offset("synaptic_calcium"))


@inlined
def deliver_spikes(
    memory: np.ndarray,
    spikes: np.ndarray,
    first: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Add each spiking neuron's weights to its receivers' input, a bundle at a time."""
    for bundle in range(len(spikes)):
        bits = np.int64(spikes[bundle])
        while bits:
            sender = bundle * WIDTH + count_trailing_zeros(bits)
            bits &= bits - 1
            for block in range(first[sender], first[sender + 1]):
                add_to(memory, targets[block], load(weights, block * WIDTH))


@inlined
def mask_pools(pools: Vector, first_pool: float, last_pool: float, values: Vector) -> Vector:
    """Return `values` where `pools` is from `first_pool` to `last_pool`, and 0 elsewhere."""
    return where(pools >= first_pool, where(pools <= last_pool, values, 0), 0)


@inlined
def update_interneurons(
    bundles: np.ndarray, group: Record, interneurons: Record, clamped: bool
) -> None:
    """Update fast (PV) and slow (SST) inhibition from a group's mean input and spikes."""
    first_pool, last_pool = group.first_pool, group.last_pool
    input_sum = spike_sum = broadcast(0)
    for bundle in range(group.first_bundle, group.stop_bundle):
        neurons = view_vectors(bundles[bundle])
        input_sum += mask_pools(neurons.pool, first_pool, last_pool, neurons.excitatory_input)
        spike_sum += mask_pools(neurons.pool, first_pool, last_pool, neurons.spike)
    feedforward, feedback = (
        reduce_sum(input_sum) * group.inverse_size,
        reduce_sum(spike_sum) * group.inverse_size,
    )

    interneurons.fast += feedforward + group.feedback * feedback - interneurons.fast * (1 / 6)
    fast = interneurons.clamp
    if not (clamped and interneurons.clamp > 0.05):
        fast += max(interneurons.fast - 0.1, 0)
    facilitation = interneurons.facilitation
    interneurons.slow += (facilitation * feedback - interneurons.slow) * (1 / 50)
    interneurons.facilitation += feedback * (1 - facilitation) - facilitation * (1 / 20)
    slow = group.gain * 30 * interneurons.slow
    inhibition = group.gain * fast + slow

    # A neuron in two groups, its pool and its layer, receives the maximum.
    for bundle in range(group.first_bundle, group.stop_bundle):
        neurons = view_vectors(bundles[bundle])
        masked_inhibition = mask_pools(neurons.pool, first_pool, last_pool, inhibition)
        masked_slow = mask_pools(neurons.pool, first_pool, last_pool, slow)
        neurons.pooled_inhibition = maximum(masked_inhibition, neurons.pooled_inhibition)
        neurons.slow_inhibition = maximum(masked_slow, neurons.slow_inhibition)


@inlined
def add_coincidences(
    bundles: np.ndarray,
    memory: np.ndarray,
    spikes: np.ndarray,
    cortical_synapses: CorticalSynapses,
    kernel: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Calcium 12 C_i C_j enters a cortical synapse when either of its neurons spikes.

    Each end keeps its own sum, and takes half when both spike. `kernel` is, for each rule, the
    contribution of this cycle's influx to the quantity that the rule reads at the end of the step.
    """
    for bundle in cortical_synapses.bundles:
        bits = np.int64(spikes[bundle])
        while bits:
            lane = count_trailing_zeros(bits)
            bits &= bits - 1
            neuron = bundle * WIDTH + lane
            calcium = memory[bundle * _BUNDLE_STRIDE + _CALCIUM_OFFSET + lane]
            for block in range(
                cortical_synapses.first[neuron], cortical_synapses.first[neuron + 1]
            ):
                partners = view_vectors(bundles[cortical_synapses.bundle[block]])
                partner_calcium = partners.synaptic_calcium * (1 - 0.5 * partners.spike)
                add_to(
                    sums,
                    block * WIDTH,
                    partner_calcium * (calcium * kernel[cortical_synapses.rule[block]]),
                )


@inlined
def detect_gating(
    bundles: np.ndarray, gate_pools: np.ndarray, distances: np.ndarray, clock: Record
) -> None:
    """Count each thalamic pool's spikes, and schedule the choice when one reaches threshold."""
    for index in range(len(gate_pools)):
        pool, spike_sum = gate_pools[index], broadcast(0)
        for bundle in range(pool.first_bundle, pool.stop_bundle):
            neurons = view_vectors(bundles[bundle])
            spike_sum += mask_pools(neurons.pool, pool.first_pool, pool.last_pool, neurons.spike)
        distances[index] -= reduce_sum(spike_sum) * pool.inverse_size
        if distances[index] < 1e-6:
            clock.choice_cycle = clock.cycle + clock.gate_delay
            clock.awaits_gating = False


def _compile_loop(sources: str) -> Callable[..., None]:
    # Numba notices changes to this file and to closed-over values, but not to inlined functions.
    # Closing over a digest of their sources makes an edited channel take effect.
    @jit(nogil=True, error_model="numpy", _nrt=False)
    def run_cycles(
        state: SimulationState, layers: np.ndarray, groups: np.ndarray, gate_pools: np.ndarray,
        axons: Axons, cortical_synapses: CorticalSynapses, cycles_after_choice: int,
        max_cycles: int, reward_step: bool,
    ) -> None:  # fmt: skip
        """Advance each stream to `cycles_after_choice` past its choice, by at most `max_cycles`."""
        _ = sources
        for stream in range(len(state.bundles)):
            bundles, memory = state.bundles[stream], state.memory[stream]
            spikes, sums = state.spikes[stream], state.coincidences[stream]
            interneurons, clock = state.interneurons[stream], state.clocks[stream]
            for cycle in range(clock.cycle, clock.cycle + max_cycles):
                if cycle >= clock.choice_cycle + cycles_after_choice:
                    break
                if cycle >= DELAY:
                    delayed_spikes = spikes[cycle - DELAY]
                    deliver_spikes(
                        memory, delayed_spikes, axons.first, axons.targets, axons.weights
                    )
                for index in range(len(groups)):
                    clamped = layers[groups[index].layer].clamped
                    update_interneurons(bundles, groups[index], interneurons[index], clamped)
                for layer in layers:
                    for bundle in range(layer.first_bundle, layer.stop_bundle):
                        neurons = view_vectors(bundles[bundle])
                        update_neurons(neurons, layer, reward_step)
                        spikes[cycle, bundle] = pack_bits(neurons.spike > 0)
                clock.cycle = cycle + 1
                # The kernel is aligned to the end of the step, which is unknown before gating.
                kernel_index = cycle - clock.choice_cycle + CHOICE_CYCLE
                if clock.awaits_gating:
                    detect_gating(bundles, gate_pools, state.gate_distances[stream], clock)
                elif kernel_index >= 0:
                    kernel = cortical_synapses.kernel[kernel_index]
                    add_coincidences(
                        bundles, memory, spikes[cycle], cortical_synapses, kernel, sums
                    )

    return enable_disk_cache(run_cycles)


def _hash_sources(*modules: str) -> str:
    sources = ((Path(__file__).parent / f"{name}.py").read_bytes() for name in modules)
    return hashlib.sha256(b"".join(sources)).hexdigest()


run_cycles = _compile_loop(_hash_sources("../_utils/simd", "variables", "channels", "neuron"))
