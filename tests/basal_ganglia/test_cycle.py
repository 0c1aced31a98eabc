"""The compiled cycle against the model's equations, written out plainly in float64."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numba import njit
from scipy.special import expit

from trialwise._utils import simd
from trialwise.basal_ganglia import Network, get_circuit
from trialwise.basal_ganglia.variables import VARIABLES

CIRCUIT = get_circuit("default").change(units=11, output_bias=1.05)  # pools straddle bundles
ACTIONS, CHOSEN = 4, 2


@pytest.fixture(scope="module")
def recorded_step():
    """A network, and the trace of every variable of every layer through its first step."""
    network = Network(CIRCUIT, ACTIONS, streams=2, seed=3)
    network.learning = False
    for layer in CIRCUIT.layers:
        for variable in VARIABLES:
            network.simulator.add_trace(layer.name, variable)
    network.consider([2, 1], [1, 0])
    network.perform([0, CHOSEN])
    traces = {layer.name: SimpleNamespace() for layer in CIRCUIT.layers}
    for (layer, variable), trace in network.simulator.traces.items():
        setattr(traces[layer], variable, trace[1].astype(float))
    return network, traces


def compute_input(network, traces, layer, kind):
    total = np.zeros_like(traces[layer].spike)
    for pathway in CIRCUIT.pathways:
        if (pathway.receiver, pathway.kind) == (layer, kind):
            weights = network.layout.compute_scale(pathway) * np.nan_to_num(
                network.weights(pathway.name)
            )
            total[3:] += traces[pathway.sender].spike[:-3] @ weights
    return total


def compute_magnesium_block(u):
    return -u / (1 + 0.3922 * np.exp(-0.062 * u))


def integrate_potential(v, tau, g_e, g_l, g_i):
    for _ in range(2):
        current = np.clip(g_e * (1 - v) + g_l * (0.3 - v) + g_i * (0.1 - v), -2.81, 2.81)
        v = np.clip(v + current / (2 * tau), 0.1, 1)
    return v


def compute_pooled_inhibition(layer, extent, excitation, spikes, clamp):
    """g_pool and its slow part by cycle and neuron, for interneurons that start at rest."""
    scopes = {"none": [], "layer": [1], "pool": [extent.pools], "both": [1, extent.pools]}
    g_pool, slow_part = np.zeros_like(spikes), np.zeros_like(spikes)
    for groups in scopes[layer.inhibition]:
        ff, fb, ext = (x.reshape(300, groups, -1).mean(axis=2) for x in (excitation, spikes, clamp))
        if layer.name == "State":  # averaged over 5 nominal pools
            ff, fb, ext = (x * ACTIONS / 5 for x in (ff, fb, ext))
        fast = slow = facilitation = 0
        for t in range(300):
            previous = fb[t - 1] if t else 0 * fb[0]
            fast = fast + ff[t] + layer.feedback * previous - fast / 6
            slow = slow + (facilitation * previous - slow) / 50
            facilitation = facilitation + previous * (1 - facilitation) - facilitation / 20
            fast_part = np.where(ext[t] > 0.05, ext[t], np.maximum(fast - 0.1, 0) + ext[t])
            for target, value in ((g_pool, fast_part + 30 * slow), (slow_part, 30 * slow)):
                value = np.repeat(layer.inhibition_gain * value, extent.size // groups)
                target[t] = np.maximum(target[t], value)
    return g_pool, slow_part


def compute_next_state(layer, old, x, g_pool, slow, clamp):
    """Every variable one cycle on. `clamp` is NaN where the layer runs free."""
    u, u_d, new = 100 * old.soma - 100, 100 * old.dendrite - 100, {}
    s_e = new["ampa"] = old.ampa + x.excitatory - old.ampa / 5
    s_i = new["gaba_a"] = old.gaba_a + x.inhibitory - old.gaba_a / 7
    s_m = new["modulation"] = old.modulation + x.modulatory - old.modulation / 5
    s_n = old.nmda + x.excitatory * (s_m if layer.gated else 1) - old.nmda / 100
    s_r = new["maintenance"] = old.maintenance + x.maintenance - old.maintenance / 200
    g_e = s_m * s_e + s_m + 0.007 * compute_magnesium_block(u_d) * s_r if layer.gated else s_e
    g_e = g_e + old.tonic_excitation + layer.nmda * compute_magnesium_block(u_d) * s_n
    g_e = np.where(np.isnan(clamp), g_e, clamp)
    g_i = old.tonic_inhibition + s_i + g_pool

    g_k = 0
    for name, rise, tau in (("kna_medium", 0.02, 200), ("kna_slow", 0.001, 1000)):
        g = getattr(old, name)
        new[name] = np.where(old.spike > 0, g + rise * (0.2 - g), g - g / tau)
        g_k = g_k + new[name]
    if layer.nmda:
        new["nmda"] = s_n
    if layer.gaba_b:
        z, v = old.gaba_b_binding, np.maximum(u_d, -90)
        y = new["gaba_b"] = old.gaba_b + (2.581 * z - old.gaba_b) / 45
        new["gaba_b_binding"] = z + expit((10 * g_i - 7.1) / 1.4) - z / 50
        g_k += layer.gaba_b * (y + 0.2) * (v + 90) / (1 + np.exp(0.1 * (v + 100)))
    if layer.kir:
        rate = 0.1 * np.exp(-(u + 60) / 14) + 0.27 * expit((u + 31) / 23)
        new["kir"] = old.kir + (expit(-(u + 102) / 13) - old.kir) * rate / 3
        g_k += layer.kir * old.kir
    if layer.skca:
        h = old.released_calcium**4 / (old.released_calcium**4 + 0.5**4)
        new["skca"] = old.skca + (h - old.skca) / np.where(h > old.skca, 15, 30)
        release = 0.8 * old.stored_calcium * old.spike
        new["released_calcium"] = old.released_calcium * (1 - 1 / 150) + release
        remaining = old.stored_calcium - release
        new["stored_calcium"] = remaining + (old.depression < 0.01) * (1 - remaining) / 50
        g_k += layer.skca * new["skca"]

    passive = integrate_potential(old.soma, 2.81, g_e, 0.2, g_i + g_k)
    spike_current = np.minimum(0.004 * np.exp(((old.soma + passive) / 2 - 0.5) / 0.02), 2.81)
    new["soma"] = np.select(
        [old.refractory > 1, old.refractory == 1],
        [old.soma + 0.6 * (0.3 - old.soma), 0.3],
        np.minimum(passive + spike_current / 2.81, 1),
    )
    g_d = g_i + g_k + layer.dendritic_inhibition * slow
    new["dendrite"] = np.where(
        old.refractory > 0,
        integrate_potential(old.dendrite, 5, g_e, 0.8, g_d),
        np.minimum(integrate_potential(old.dendrite, 5, g_e, 0.2, g_d) + 0.04 * spike_current, 1),
    )
    s = new["spike"] = 1.0 * (new["soma"] >= 0.9)
    new["refractory"] = np.where(s > 0, 3, np.maximum(old.refractory - 1, 0))

    def update_cascade(value, *stages):
        for name, tau in stages:
            value = new[name] = getattr(old, name) + (value - getattr(old, name)) / tau

    update_cascade(8 * s, ("synaptic_calcium", 30))
    update_cascade(8 * s, ("calmodulin", 5), ("potentiation", 39), ("depression", 41))
    if layer.name in ("M1", "PF"):
        s_l = new["learning_nmda"] = old.learning_nmda + x.excitatory - old.learning_nmda / 100
        c_v = new["learning_vgcc"] = old.learning_vgcc + 35 * s - old.learning_vgcc / 10
        ghk = -u_d / (1 - np.exp(0.0756 * np.minimum(u_d, -1e-9)))
        update_cascade(
            (0.006 * compute_magnesium_block(u_d) * ghk * s_l + c_v) / 80,
            *(
                ("learning_calmodulin", 2),
                ("learning_potentiation", 39),
                ("learning_depression", 41),
            ),
        )
    return new


@pytest.mark.parametrize("layer", CIRCUIT.layers, ids=lambda layer: layer.name)
def test_cycle_matches_reference_equations(recorded_step, layer):
    """Spiking is chaotic, so each cycle is checked from the compiled loop's previous state."""
    network, traces = recorded_step
    trace, extent = traces[layer.name], network.layout.extents[layer.name]
    kinds = ("excitatory", "inhibitory", "modulatory", "maintenance")
    inputs = {kind: compute_input(network, traces, layer.name, kind) for kind in kinds}
    clamp, pools = np.full((300, extent.size), np.nan), np.arange(extent.size) // extent.units
    if layer.name in ("State", "S1"):
        clamp[:] = pools == 1
    if layer.name == "Motor":
        clamp[250:] = 2 * (pools == CHOSEN)
    g_pool, slow = compute_pooled_inhibition(
        layer, extent, inputs["excitatory"], trace.spike, np.nan_to_num(clamp)
    )
    old = SimpleNamespace(**{name: values[:-1].copy() for name, values in vars(trace).items()})
    if layer.name == "Motor":
        old.refractory[249] = 0
    x = SimpleNamespace(**{kind: values[1:] for kind, values in inputs.items()})

    assert trace.spike.any()
    np.testing.assert_array_equal(network.spikes(layer.name)[1], trace.spike)
    for name, expected in compute_next_state(
        layer, old, x, g_pool[1:], slow[1:], clamp[1:]
    ).items():
        # float32 rounding, which the spike's exponential upswing multiplies by up to 50
        np.testing.assert_allclose(getattr(trace, name)[1:], expected, 1e-4, 5e-5, err_msg=name)


@pytest.mark.parametrize("name", ["GPi->Motor", "PT->Motor", "Motor->PF", "S1->M1"])
def test_cortical_rule_matches_per_synapse_recursion(name):
    circuit = CIRCUIT.change({"GPi->Motor.rate": 1})
    network, pathway = Network(circuit, ACTIONS, streams=2, seed=3), circuit.pathway(name)
    synapses = network.synapses[name]
    before = synapses.linear.astype(float)
    for variable in ("synaptic_calcium", "spike"):
        network.simulator.add_trace(pathway.sender, variable)
        network.simulator.add_trace(pathway.receiver, variable)
    network.consider([2, 1], [1, 0])
    network.perform([0, CHOSEN])

    def read_endpoints(variable):
        traces = network.simulator.traces
        sender, receiver = traces[pathway.sender, variable], traces[pathway.receiver, variable]
        return sender[:, :, synapses.senders], receiver[:, :, synapses.receivers]

    def read_final(variable):
        return network.simulator.read(pathway.receiver, variable).astype(float)

    influx = (
        12 * np.multiply(*read_endpoints("synaptic_calcium")) * np.maximum(*read_endpoints("spike"))
    )
    m = p = d = 0
    for t in range(300):
        m = m + (influx[:, t].astype(float) - m) / 5
        p = p + (m - p) / 39
        d = d + (p - d) / 41
    rise = (read_final("learning_potentiation") - read_final("learning_depression"))[
        :, synapses.receivers
    ]
    error = 1.05 * p - d if pathway.rule == "output" else d * rise
    fast, slow = read_final("potentiation"), read_final("depression")
    z, level = slow / slow.max(axis=1, keepdims=True), np.maximum(fast, slow)
    eta = np.where(
        (level <= 0.1) | (abs(fast - slow) < 0.02), 0.001, abs(fast - slow) / (level + 1e-30)
    )
    factor = (np.maximum(0.05, 2 * np.minimum(z, 1 - z)) * eta)[:, synapses.receivers]
    rate = {"output": 0.015, "hidden": 0.04}[pathway.rule]
    expected = (rate * factor * error * np.where(error > 0, 1 - before, before)).sum(axis=0)
    assert np.abs(expected).max() > 1e-6
    np.testing.assert_allclose(synapses.pending_change, expected, rtol=1e-3, atol=1e-8)
    np.testing.assert_allclose(synapses.linear, before + expected, atol=1e-6)


def test_streams_do_not_influence_one_another():
    together, alone = Network(CIRCUIT, ACTIONS, streams=3), Network(CIRCUIT, ACTIONS)
    np.testing.assert_array_equal(
        together.consider([0, 1, 2], [2, 0, 1])[1], alone.consider(1, 0)[0]
    )


def test_vector_exp_matches_numpy():
    @njit
    def compute_exponentials(x, out):
        for start in range(0, len(x), simd.WIDTH):
            simd.add_to(out, start, simd.exp(simd.load(x, start)))

    x = np.linspace(-86, 86, 1000 * simd.WIDTH, dtype=np.float32)
    out = np.zeros_like(x)
    compute_exponentials(x, out)
    np.testing.assert_allclose(out, np.exp(x.astype(float)), rtol=1e-5)


def test_cached_start_neither_compiles_nor_imports_jax():
    Network(CIRCUIT, 2).consider(0)
    script = (
        "import sys; from trialwise.basal_ganglia import Network, get_circuit;"
        "from trialwise.basal_ganglia.cycle import run_cycles;"
        "Network(get_circuit('core'), 3, streams=2).reward(1); stats = run_cycles.stats;"
        "print(len(stats.cache_hits), len(stats.cache_misses), 'jax' in sys.modules)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert process.stdout.split() == ["1", "0", "False"]


def test_runs_without_cache_directory_or_wide_vectors():
    script = (
        "from numba.core import caching; caching.CacheImpl._locator_classes = [];"
        "from trialwise.basal_ganglia import Network, get_circuit;"
        "network = Network(get_circuit('core'), 5); network.reward(0);"
        "print(1000 * network.spikes('GPi').mean())"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=environment
    )
    assert process.returncode == 0, process.stderr
    assert float(process.stdout) == pytest.approx(63, rel=0.25)  # the original's tonic rate
