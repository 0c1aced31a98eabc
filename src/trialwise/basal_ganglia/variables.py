"""The state variables of neurons and interneurons, and their memory layout."""

from typing import Any, NamedTuple

import numpy as np

from trialwise._utils.simd import WIDTH

type Record = Any
"""One row of a structured array, whose fields are attributes inside compiled code."""

CYCLES = 300
"""Cycles of 1 ms in a step of fixed length."""
CHOICE_CYCLE = 250
"""The first cycle of the plus phase, in which Motor is clamped to its own choice."""
PLUS_CYCLES = CYCLES - CHOICE_CYCLE
DELAY = 3
"""Cycles from a spike to its arrival."""

_INTERNAL = {
    "excitatory_input": "x_E, what arrives in this cycle",
    "inhibitory_input": "x_I",
    "modulatory_input": "x_M",
    "maintenance_input": "x_R",
    "pool": "which pool the neuron belongs to",
    "pooled_inhibition": "g_pool",
    "slow_inhibition": "the slow part of g_pool",
    "clamp": "g_ext, the conductance of a clamped neuron",
}
RECORDABLE = {
    "tonic_excitation": "b_e",
    "tonic_inhibition": "b_i",
    "ampa": "s_E",
    "gaba_a": "s_I",
    "soma": "V, with 0 for -100 mV and 1 for 0 mV",
    "dendrite": "V_d",
    "spike": "s, 1 in the cycle of a spike",
    "refractory": "cycles of the refractory period that remain",
    "kna_medium": "the sodium-gated potassium conductance that lasts 200 ms",
    "kna_slow": "the one that lasts 1 s",
    "synaptic_calcium": "C",
    "calmodulin": "M",
    "potentiation": "P, the faster measure of activity; 1 at a steady 125 Hz",
    "depression": "D, the slower one",
    "modulation": "s_M",
    "nmda": "s_N",
    "kir": "q",
    "gaba_b": "y",
    "gaba_b_binding": "z",
    "maintenance": "s_R",
    "skca": "m",
    "released_calcium": "c_r",
    "stored_calcium": "c_in",
    "learning_nmda": "s_L",
    "learning_vgcc": "c_V",
    "learning_calmodulin": "M*",
    "learning_potentiation": "P*",
    "learning_depression": "D*",
}
VARIABLES = _INTERNAL | RECORDABLE

BUNDLE = np.dtype([(name, np.float32, WIDTH) for name in VARIABLES])
"""`WIDTH` neighbouring neurons of one layer. Padding in a layer's last bundle never spikes."""

LAYER = np.dtype(
    [(name, np.int64) for name in ("first_bundle", "stop_bundle")]
    + [(name, np.float32) for name in ("nmda", "gaba_b", "kir", "skca", "dendritic_inhibition")]
    + [(name, np.bool_) for name in ("clamped", "gated", "modulated", "inhibited", "hidden")],
    align=True,
)

GROUP = np.dtype(
    [(name, np.int64) for name in ("layer", "first_bundle", "stop_bundle")]
    + [
        (name, np.float32)
        for name in ("first_pool", "last_pool", "inverse_size", "gain", "feedback")
    ],
    align=True,
)
"""Neurons that share interneurons: a pool or a layer. `inverse_size` is 1 over their count."""

INTERNEURONS = np.dtype([(name, np.float64) for name in ("fast", "slow", "facilitation", "clamp")])
"""F, S, f and the mean of g_ext for one group in one stream."""


CLOCK = np.dtype(
    [(name, np.int64) for name in ("cycle", "choice_cycle", "gate_delay")]
    + [("awaits_gating", np.bool_)],
    align=True,
)
"""One stream's time within a step. While it awaits gating, `choice_cycle` is the timeout."""


class SimulationState(NamedTuple):
    """The arrays that the cycle loop mutates. `memory` is a flat float32 view of `bundles`.

    `gate_distances` holds the spikes per neuron that each thalamic pool still needs to gate.
    """

    bundles: np.ndarray
    memory: np.ndarray
    interneurons: np.ndarray
    spikes: np.ndarray
    coincidences: np.ndarray
    clocks: np.ndarray
    gate_distances: np.ndarray


def get_offset(variable: str, neuron: np.ndarray | int = 0) -> np.ndarray:
    """Return the index of a neuron's variable in a stream's flat float32 memory."""
    bundle, lane = np.divmod(neuron, WIDTH)
    return (bundle * len(VARIABLES) + list(VARIABLES).index(variable)) * WIDTH + lane
