"""The likelihood of the responses under the equations, with its Gauss-Newton approximation.

The derivative of a module's output with respect to a coefficient is the value of its term. All
coefficients' tangents are therefore propagated forward in time together, at linear cost.
"""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, PyTree

from trialwise._utils.jax_runtime import FAST_COMPILATION
from trialwise._utils.threads import map_in_threads
from trialwise.discovery.architecture.dynamics import Dynamics, ModuleCall
from trialwise.discovery.architecture.evaluation import Memory
from trialwise.discovery.architecture.packing import (
    PackedTable,
    SignalBatch,
    StepResult,
    compute_choice_log_probability,
    scan_batch,
    step_trial,
)
from trialwise.discovery.equations.library import (
    BIAS,
    PARAMETER,
    Library,
    evaluate_monomial,
    stack_monomials,
)
from trialwise.inference.likelihood import BatchedLikelihood
from trialwise.learners.distributions import Distribution

STABILITY_PENALTY = 100.0
"""An update that violates a stability condition by x costs `STABILITY_PENALTY * x**2 / 2` nats."""
_BOUND_FRACTION, _BOUND_STIFFNESS = 0.9, 3.0


def build_likelihood(
    library: Library, data: PackedTable, *, centred: bool = True
) -> BatchedLikelihood:
    """Return the weighted negative log-likelihood plus the stability penalty.

    Its argument is on the unconstrained scale and, if `centred`, relative to `library.origin`.
    """
    origin = library.origin * centred
    return BatchedLikelihood(
        lambda values, chunk: _evaluate_batch(library, values + origin, chunk)[0],
        lambda values, chunk: _expand_batch(library, values + origin, chunk),
        data.lanes.participant,
        data.chunks,
    )


def compute_log_probabilities(
    library: Library, values: np.ndarray, data: PackedTable
) -> np.ndarray:
    """Return each row's log probability under centred `[participants, terms]` values."""
    values = values + library.origin
    return data.lanes.scatter(
        map_in_threads(
            lambda batch_pair: _evaluate_batch(library, values[batch_pair[0]], batch_pair[1])[1],
            zip(data.lanes.participant, data.chunks, strict=True),
        )
    ).astype(float)


def _compute_instability(
    library: Library, coefficients: Array, module: int, call: ModuleCall
) -> tuple[Array, Array]:
    """Return by how much an update is unstable, and that quantity's derivative for each term.

    An update is stable if dh'/dh is at least -1 and, extrapolated linearly in h, it does not move h
    outwards at either bound. The state then stays within its limit without being clipped.
    """
    architecture = library.dynamics.architecture
    bound = _BOUND_FRACTION * architecture.states[str(architecture.wiring[module].state)].limit
    indices, state = library.by_module[module], call.variables[0]
    factors = [library.terms[j].factors for j in indices]
    slopes = [
        f.count(0) * evaluate_monomial(call.variables, f[1:]) if 0 in f else 0.0 for f in factors
    ]
    slope = sum(coefficients[j] * value for j, value in zip(indices, slopes, strict=True))
    intercept = call.increment - slope * state
    side = jnp.where(intercept < 0, -1, 1) / bound
    outward = _BOUND_STIFFNESS * (slope + side * intercept)
    oscillates = slope < -2
    shape = call.mask.shape
    powers = np.reshape([f.count(0) for f in factors], (-1, *[1] * len(shape)))
    term_slopes = powers * stack_monomials(call.variables, [f[1:] for f in factors], shape)
    term_intercepts = stack_monomials(call.variables, factors, shape) - term_slopes * state
    derivatives = jnp.where(
        oscillates, -term_slopes, _BOUND_STIFFNESS * (term_slopes + side * term_intercepts)
    )
    excess = jnp.where(oscillates, -2 - slope, jnp.maximum(outward, 0))
    return derivatives, jnp.where(call.mask, excess, 0)


def _list_recurrent_modules(library: Library) -> list[int]:
    wiring = library.dynamics.architecture.wiring
    return [module for module in library.by_module if module >= 0 and wiring[module].state]


def constrain_coefficients(library: Library, values: ArrayLike) -> Array:
    """Return `[terms, lanes]` coefficients from `[lanes, terms]` unconstrained values."""
    coefficients = jnp.asarray(values).T
    for index, within in enumerate(library.ranges):
        if within != "real":
            link = jnp.exp if within == "positive" else jax.nn.sigmoid
            coefficients = coefficients.at[index].set(link(coefficients[index]))
    return coefficients


@partial(jax.jit, static_argnums=0)
def _evaluate_batch(library: Library, values: Array, chunk: SignalBatch) -> tuple[Array, Array]:
    coefficients = constrain_coefficients(library, values)

    def collect_outputs(result: StepResult, trial: SignalBatch) -> tuple[Distribution, Array]:
        penalty = jnp.zeros(len(values))
        for module in _list_recurrent_modules(library):
            excess = _compute_instability(library, coefficients, module, result.calls[module])[1]
            penalty += sum(excess**2)
        return result.distribution, penalty

    polynomials, bias = library.bind_polynomials(coefficients), library.gather_bias(coefficients)
    distributions, penalty = scan_batch(
        library.dynamics,
        polynomials,
        bias,
        chunk,
        collect_outputs,
        library.bind_constants(coefficients),
    )
    log_probability = compute_choice_log_probability(distributions, chunk)
    loss = chunk.weight * (STABILITY_PENALTY / 2 * penalty - log_probability)
    return loss.sum(axis=0), log_probability


def _list_affected_memory(dynamics: Dynamics, module: int) -> list[str]:
    """Return the memory entries that depend on a module's output."""
    architecture = dynamics.architecture
    affected = {architecture.wiring[module].state} if module >= 0 else set()
    if module == PARAMETER:
        affected |= set(architecture.parameters)
    for _ in architecture.states:
        affected |= {
            other.state
            for other in architecture.wiring
            if any(architecture.traits(node).states & affected for node in other.variables)
        }
    histories = [n.text for n in architecture.memories if architecture.traits(n).states & affected]
    names = [name for name in architecture.states if name in affected] + histories
    return names + [dynamics.cue_banks[name] for name in names if name in dynamics.cue_banks]


@partial(jax.jit, static_argnums=0, compiler_options=FAST_COMPILATION)
def _expand_batch(
    library: Library, values: Array, chunk: SignalBatch
) -> tuple[Array, Array, Array]:
    dynamics, coefficients = library.dynamics, constrain_coefficients(library, values)
    constants = library.bind_constants(coefficients)
    polynomials, bias = library.bind_polynomials(coefficients), library.gather_bias(coefficients)

    def advance_tangents(
        carry: tuple[Memory, dict[int, Memory]], trial: SignalBatch
    ) -> tuple[PyTree, PyTree]:
        memory, tangents = carry
        result = step_trial(dynamics, polynomials, bias, memory, trial, constants)

        def step_perturbed(
            module: int, affected_memory: Memory, perturbation: Array
        ) -> tuple[Memory, Array]:
            def apply_perturbed(index: int, variables: Sequence[Array]) -> Array:
                return polynomials(index, variables) + (perturbation if index == module else 0)

            perturbed_bias = bias + perturbation if module == BIAS else bias
            perturbed_constants = constants
            if module == PARAMETER:
                shifted = constrain_coefficients(library, values + perturbation)
                perturbed_constants = library.bind_constants(shifted)
            perturbed = step_trial(
                dynamics,
                apply_perturbed,
                perturbed_bias,
                memory | affected_memory,
                trial,
                perturbed_constants,
            )
            rows = perturbed.distribution.linearised(trial.choice)[0]
            return {name: perturbed.memory[name] for name in affected_memory}, rows

        effects, next_tangents = [], {}
        for module, term_indices in library.by_module.items():
            if module == BIAS:
                options = np.eye(len(bias))[[library.terms[j].factors[0] for j in term_indices]]
                perturbations = jnp.ones_like(bias) * options[:, :, None]
            elif module == PARAMETER:
                perturbations = jnp.ones_like(values) * np.eye(len(library))[term_indices, None]
            else:
                call = result.calls[module]
                perturbations = library.compute_features(module, call.variables, call.mask.shape)
            point = (
                {name: memory[name] for name in tangents[module]},
                jnp.zeros(perturbations.shape[1:]),
            )
            push_forward = partial(jax.jvp, partial(step_perturbed, module), point)
            next_tangents[module], effect = jax.vmap(push_forward)(
                (tangents[module], perturbations)
            )[1]
            effects.append(effect)
        residuals = result.distribution.linearised(trial.choice)[1]
        log_probability = result.distribution.log_prob(trial.choice)
        return (result.memory, next_tangents), (effects, residuals, log_probability, result.calls)

    initial_memory = dynamics.init(chunk.start.shape[1:])
    tangents = {
        module: {
            name: jnp.zeros((len(term_indices), *initial_memory[name].shape))
            for name in _list_affected_memory(dynamics, module)
        }
        for module, term_indices in library.by_module.items()
    }
    effects, residuals, log_probability, calls = jax.lax.scan(
        advance_tangents, (initial_memory, tangents), chunk
    )[1]

    sqrt_weight = jnp.sqrt(chunk.weight)[:, None]
    rows = jnp.concatenate([*effects, residuals[:, None]], axis=1) * sqrt_weight[:, None]
    gram = jnp.einsum("tjrb,tkrb->bjk", rows, rows)
    loss = -(chunk.weight * log_probability).sum(axis=0)
    gradient, curvature = -gram[:, :-1, -1], gram[:, :-1, :-1]
    for module in _list_recurrent_modules(library):
        slopes, excess = _compute_instability(library, coefficients, module, calls[module])
        active = (excess != 0) * sqrt_weight
        rows = jnp.concatenate([slopes * active, (excess * sqrt_weight)[None]])
        gram = STABILITY_PENALTY * jnp.einsum("jtrb,ktrb->bjk", rows, rows)
        index = np.array(library.by_module[module])
        loss += gram[:, -1, -1] / 2
        gradient = gradient.at[:, index].add(gram[:, :-1, -1])
        curvature = curvature.at[:, index[:, None], index].add(gram[:, :-1, :-1])
    return loss, gradient, curvature
