"""One cycle of the adaptive exponential neuron, with a soma and a dendrite, of every layer."""

from trialwise._utils.simd import (
    NeuronBundle,
    Vector,
    broadcast,
    exp,
    inlined,
    maximum,
    minimum,
    where,
)
from trialwise.basal_ganglia import channels
from trialwise.basal_ganglia.channels import relax
from trialwise.basal_ganglia.variables import Record

RESTING_POTENTIAL = 0.3
POTASSIUM_REVERSAL = 0.1
CAPACITANCE = 2.81
LEAK = 0.2
CALMODULIN_TIME, POTENTIATION_TIME, DEPRESSION_TIME = 5, 39, 41


@inlined
def integrate_potential(
    potential: Vector, excitation: Vector, leak: Vector, inhibition: Vector, time_constant: float
) -> Vector:
    """Integrate the membrane current, which is bounded, in two half steps."""
    drive = excitation + leak * RESTING_POTENTIAL + inhibition * POTASSIUM_REVERSAL
    conductance = excitation + leak + inhibition
    for _ in range(2):
        current = maximum(minimum(drive - conductance * potential, CAPACITANCE), -CAPACITANCE)
        potential += current / (2 * time_constant)
        potential = maximum(minimum(potential, 1), POTASSIUM_REVERSAL)
    return potential


@inlined
def update_membrane(
    neurons: NeuronBundle, excitation: Vector, inhibition: Vector, dendritic_inhibition: Vector
) -> None:
    """Integrate soma and dendrite, and detect spikes."""
    soma, refractory_cycles = neurons.soma, neurons.refractory
    refractory = refractory_cycles > 0
    passive = integrate_potential(soma, excitation, LEAK, inhibition, CAPACITANCE)
    spike_current = minimum(0.004 * exp((soma + passive - 1) / 0.04), CAPACITANCE)
    resetting = where(
        refractory_cycles > 1, soma + 0.6 * (RESTING_POTENTIAL - soma), RESTING_POTENTIAL
    )
    neurons.soma = where(refractory, resetting, minimum(passive + spike_current / CAPACITANCE, 1))

    leak = where(refractory, 4 * LEAK, LEAK)
    dendrite = integrate_potential(
        neurons.dendrite, excitation, leak, inhibition + dendritic_inhibition, 5
    )
    neurons.dendrite = where(refractory, dendrite, minimum(dendrite + 0.04 * spike_current, 1))

    fired = neurons.soma >= 0.9
    neurons.spike = where(fired, 1, 0)
    neurons.refractory = where(fired, 3, maximum(refractory_cycles - 1, 0))


@inlined
def update_spike_calcium(neurons: NeuronBundle) -> None:
    """Update the cascade of low-pass filters of a neuron's spikes."""
    influx = 8 * neurons.spike
    neurons.synaptic_calcium = relax(neurons.synaptic_calcium, influx, 30)
    neurons.calmodulin = relax(neurons.calmodulin, influx, CALMODULIN_TIME)
    neurons.potentiation = relax(neurons.potentiation, neurons.calmodulin, POTENTIATION_TIME)
    neurons.depression = relax(neurons.depression, neurons.potentiation, DEPRESSION_TIME)


@inlined
def update_learning_calcium(neurons: NeuronBundle, dendrite: Vector, unblocked: Vector) -> None:
    """Update the cascade for NMDA and voltage-gated calcium (for the hidden rule)."""
    neurons.learning_nmda += neurons.excitatory_input - neurons.learning_nmda / 100
    neurons.learning_vgcc += 35 * neurons.spike - neurons.learning_vgcc / 10
    nmda_influx = (
        0.006 * unblocked * channels.compute_calcium_drive(dendrite) * neurons.learning_nmda
    )
    influx = (nmda_influx + neurons.learning_vgcc) / 80
    neurons.learning_calmodulin = relax(neurons.learning_calmodulin, influx, 2)
    neurons.learning_potentiation = relax(
        neurons.learning_potentiation, neurons.learning_calmodulin, POTENTIATION_TIME
    )
    neurons.learning_depression = relax(
        neurons.learning_depression, neurons.learning_potentiation, DEPRESSION_TIME
    )


@inlined
def update_neurons(neurons: NeuronBundle, layer: Record, reward_step: bool) -> None:
    """Read the synaptic input, sum the conductances, and update membrane and calcium."""
    zero = broadcast(0)
    neurons.ampa += neurons.excitatory_input - neurons.ampa / 5
    neurons.gaba_a += neurons.inhibitory_input - neurons.gaba_a / 7
    if layer.modulated:
        neurons.modulation += neurons.modulatory_input - neurons.modulation / 5

    dendrite, unblocked = neurons.dendrite, zero
    if layer.nmda > 0 or layer.gated or layer.hidden:
        unblocked = channels.compute_magnesium_block(dendrite)
    excitation, glutamate = neurons.ampa, neurons.excitatory_input
    if layer.gated:
        excitation = neurons.modulation * (excitation + 1)
        excitation += channels.update_maintenance_nmda(neurons, unblocked)
        glutamate *= neurons.modulation
        if reward_step:
            glutamate += neurons.modulatory_input
        neurons.maintenance_input = zero
    if layer.nmda > 0:
        excitation += layer.nmda * channels.update_nmda(neurons, glutamate, unblocked)
    excitation = neurons.clamp if layer.clamped else excitation + neurons.tonic_excitation

    inhibition, dendritic_inhibition = neurons.tonic_inhibition + neurons.gaba_a, zero
    if layer.inhibited:
        inhibition += neurons.pooled_inhibition
        dendritic_inhibition = layer.dendritic_inhibition * neurons.slow_inhibition
        neurons.pooled_inhibition = neurons.slow_inhibition = zero

    potassium = channels.update_kna(neurons)
    if layer.gaba_b > 0:
        potassium += layer.gaba_b * channels.update_gaba_b(neurons, inhibition)
    if layer.kir > 0:
        potassium += layer.kir * channels.update_kir(neurons)
    if layer.skca > 0:
        potassium += layer.skca * channels.update_skca(neurons)

    update_membrane(neurons, excitation, inhibition + potassium, dendritic_inhibition)
    update_spike_calcium(neurons)
    if layer.hidden:
        update_learning_calcium(neurons, dendrite, unblocked)
    neurons.excitatory_input = neurons.inhibitory_input = zero
    if layer.modulated:
        neurons.modulatory_input = zero
