"""Ion channels. Each advances its own variables by 1 ms and returns its conductance.

`neurons` is a bundle of neurons with the attributes listed in `variables`. Conductances are in
units of 100 nS. The equations are those of axon (O'Reilly and colleagues, 2024).
"""

from trialwise._utils.simd import NeuronBundle, Vector, exp, inlined, maximum, minimum, where


@inlined
def to_millivolts(potential: Vector) -> Vector:
    """Convert a normalised potential (0 is -100 mV, 1 is 0 mV) to millivolts."""
    return 100 * potential - 100


@inlined
def sigmoid(z: Vector) -> Vector:
    """The logistic function, for z above -87."""
    return 1 / (1 + exp(0 - minimum(z, 30)))


@inlined
def relax(value: Vector, target: Vector, time_constant: float) -> Vector:
    """Move `value` exponentially towards `target` for one cycle."""
    return value + (target - value) / time_constant


@inlined
def compute_magnesium_block(potential: Vector) -> Vector:
    """Return the NMDA driving force times the fraction not blocked by magnesium."""
    voltage = to_millivolts(potential)
    return (0 - voltage) / (1 + 0.3922 * exp(-0.062 * voltage))


@inlined
def compute_calcium_drive(potential: Vector) -> Vector:
    """Return calcium's Goldman-Hodgkin-Katz driving force, avoiding 0/0 at 0 mV."""
    voltage = minimum(to_millivolts(potential), -0.01)
    return voltage / (exp(0.0756 * voltage) - 1)


@inlined
def update_nmda(neurons: NeuronBundle, glutamate: Vector, unblocked: Vector) -> Vector:
    """Update the NMDA channel: slow excitation that requires a depolarised dendrite."""
    neurons.nmda += glutamate - neurons.nmda / 100
    return unblocked * neurons.nmda


@inlined
def update_maintenance_nmda(neurons: NeuronBundle, unblocked: Vector) -> Vector:
    """Update the slower NMDA channel of recurrent synapses in layer 5."""
    neurons.maintenance += neurons.maintenance_input - neurons.maintenance / 200
    return 0.007 * unblocked * neurons.maintenance


@inlined
def update_gaba_b(neurons: NeuronBundle, inhibition: Vector) -> Vector:
    """Update GABA-B, a slow potassium current activated by sustained inhibition."""
    neurons.gaba_b = relax(neurons.gaba_b, 2.581 * neurons.gaba_b_binding, 45)
    neurons.gaba_b_binding += sigmoid((10 * inhibition - 7.1) / 1.4) - neurons.gaba_b_binding / 50
    voltage = maximum(to_millivolts(neurons.dendrite), -90)
    return (neurons.gaba_b + 0.2) * (voltage + 90) / (1 + exp(0.1 * (voltage + 100)))


@inlined
def update_kna(neurons: NeuronBundle) -> Vector:
    """Update the sodium-gated potassium channels, which adapt on two time scales."""
    spiked = neurons.spike > 0
    medium, slow = neurons.kna_medium, neurons.kna_slow
    neurons.kna_medium = where(spiked, relax(medium, 0.2, 50), medium * (1 - 1 / 200))
    neurons.kna_slow = where(spiked, relax(slow, 0.2, 1000), slow * (1 - 1 / 1000))
    return neurons.kna_medium + neurons.kna_slow


@inlined
def update_kir(neurons: NeuronBundle) -> Vector:
    """Update the inward rectifier, which stabilises a hyperpolarised neuron."""
    voltage, gate = to_millivolts(neurons.soma), neurons.kir
    rate = 0.1 * exp((voltage + 60) / -14) + 0.27 * sigmoid((voltage + 31) / 23)
    neurons.kir += (sigmoid((voltage + 102) / -13) - gate) * rate / 3
    return gate


@inlined
def update_skca(neurons: NeuronBundle) -> Vector:
    """Update the calcium-gated potassium channel, which pauses a neuron after a burst."""
    released, stored = neurons.released_calcium, neurons.stored_calcium
    fourth_power = (released * released) * (released * released)
    target = fourth_power / (fourth_power + 0.5**4)
    neurons.skca += (target - neurons.skca) * where(target > neurons.skca, 1 / 15, 1 / 30)
    release = 0.8 * stored * neurons.spike
    neurons.released_calcium = released - released / 150 + release
    stored -= release
    neurons.stored_calcium = where(neurons.depression < 0.01, relax(stored, 1, 50), stored)
    return neurons.skca
