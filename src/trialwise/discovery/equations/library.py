"""The library of candidate polynomial terms of an architecture."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations_with_replacement, zip_longest
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike
from scipy.special import logit

from trialwise._utils.jax_runtime import jit_by_size
from trialwise.data.table import TrialTable
from trialwise.discovery.architecture.dynamics import (
    Dynamics,
    ModuleCall,
    ModuleFunction,
    format_unused_key,
)
from trialwise.discovery.architecture.packing import PackedTable, SignalBatch, scan_batch
from trialwise.inference.problem import constrain_parameters
from trialwise.learners.protocol import Field

BIAS, PARAMETER = -1, -2


class Term(NamedTuple):
    """A monomial, as indices into a module's variables.

    In the pseudo-modules `BIAS` and `PARAMETER`, `factors` is one output's or parameter's index.
    """

    module: int
    factors: tuple[int, ...]


def evaluate_monomial(variables: Sequence[ArrayLike], factors: Sequence[int]) -> Any:
    """Return the product of the indexed variables; 1 if there are no factors."""
    return reduce(operator.mul, [variables[index] for index in factors]) if factors else 1.0


def stack_monomials(
    variables: Sequence[Array], factors: Sequence[Sequence[int]], shape: tuple[int, ...]
) -> Array:
    """Return `[monomials, *shape]` values as one expression, which XLA compiles as one kernel."""
    result = jnp.ones((len(factors), *shape))
    for indices in zip_longest(*factors, fillvalue=-1):
        selector, factor = np.reshape(indices, (-1, *[1] * len(shape))), jnp.ones(())
        for index in sorted(set(indices) - {-1}):
            factor = jnp.where(selector == index, variables[index], factor)
        result *= factor
    return result


@dataclass(frozen=True)
class Library:
    """Terms in the order of their modules, followed by the biases and the named parameters."""

    dynamics: Dynamics
    terms: tuple[Term, ...]

    def __len__(self) -> int:
        return len(self.terms)

    def subset(self, indices: np.ndarray) -> Library:
        """Return the library of the terms at `indices`."""
        return Library(self.dynamics, tuple(self.terms[index] for index in indices))

    @cached_property
    def by_module(self) -> dict[int, list[int]]:
        """The indices of each module's terms, for the modules that have any."""
        modules = dict.fromkeys(term.module for term in self.terms)
        return {m: [j for j, term in enumerate(self.terms) if term.module == m] for m in modules}

    def resize_for(self, table: TrialTable) -> Library:
        """Return the library with enough memory for the cues of `table`."""
        cue_count = max(self.dynamics.cue_count, table.cue_count)
        return Library(replace(self.dynamics, cue_count=cue_count), self.terms)

    @cached_property
    def parameter_names(self) -> dict[int, str]:
        """The name of each term that is a named parameter, by term index."""
        names = list(self.dynamics.architecture.parameters)
        return {j: names[self.terms[j].factors[0]] for j in self.by_module.get(PARAMETER, [])}

    @cached_property
    def ranges(self) -> list[str]:
        """Each term's range: `"real"`, `"positive"` or `"unit"`."""
        parameters, names = self.dynamics.architecture.parameters, self.parameter_names
        return [parameters[names[j]].within if j in names else "real" for j in range(len(self))]

    @cached_property
    def origin(self) -> np.ndarray:
        """The unconstrained value of a term that is not fitted: 0, or a parameter's initial."""
        initial = np.zeros(len(self))
        for index, name in self.parameter_names.items():
            initial[index] = self.dynamics.architecture.parameters[name].initial
        return self.unconstrain(initial)

    def constrain(self, values: np.ndarray) -> np.ndarray:
        """Map `[..., terms]` unconstrained values into each term's range."""
        return constrain_parameters(values, self.ranges) if len(self) else values

    def unconstrain(self, values: np.ndarray) -> np.ndarray:
        """Invert `constrain`."""
        result, ranges = np.array(values, float), np.array(self.ranges, str)
        is_positive, is_unit = ranges == "positive", ranges == "unit"
        result[..., is_positive] = np.log(result[..., is_positive].clip(1e-12))
        result[..., is_unit] = logit(result[..., is_unit].clip(1e-6, 1 - 1e-6))
        return result

    def bind_constants(self, coefficients: Array) -> dict[str, Field]:
        """Return the named parameters, and which module inputs no non-zero term reads."""
        constants = {name: Field(coefficients[j][None]) for j, name in self.parameter_names.items()}
        for index, module in enumerate(self.dynamics.architecture.wiring):
            if module.closed_form or self.dynamics.requires_all_inputs:
                continue
            for variable in range(len(module.variables)):
                readers = [
                    j for j in self.by_module.get(index, []) if variable in self.terms[j].factors
                ]
                is_unused = (coefficients[np.array(readers, int)] == 0).all(axis=0)
                constants[format_unused_key(index, variable)] = Field(is_unused[None])
        return constants

    @cached_property
    def decays(self) -> list[int]:
        """The indices of the terms by which a state decays: the state alone, in its own module."""
        wiring = self.dynamics.architecture.wiring
        decay_terms = {Term(index, (0,)) for index, module in enumerate(wiring) if module.state}
        return [index for index, term in enumerate(self.terms) if term in decay_terms]

    def compute_features(
        self, module: int, variables: Sequence[Array], shape: tuple[int, ...]
    ) -> Array:
        """Return the values of a module's terms, with shape `[terms, *shape]`."""
        factors = [self.terms[index].factors for index in self.by_module[module]]
        return stack_monomials(variables, factors, shape)

    def gather_bias(self, coefficients: Array) -> Array:
        """Return the `[outputs, *batch]` biases from `[terms, *batch]` coefficients."""
        biases = {self.terms[j].factors[0]: coefficients[j] for j in self.by_module.get(BIAS, [])}
        zero = jnp.zeros(coefficients.shape[1:])
        return jnp.stack([biases.get(option, zero) for option in range(self.dynamics.output_count)])

    def bind_polynomials(self, coefficients: Array) -> ModuleFunction:
        r"""The equations $h' - h = \sum_j c_j \phi_j(h, u)$, for coefficients `[terms, *batch]`."""

        def apply_polynomial(module: int, variables: Sequence[Array]) -> Array:
            nodes = self.dynamics.architecture.wiring[module].variables
            depends_on_state = [self.dynamics.reads_states(node) for node in nodes]
            # Collecting powers of the states first makes derivatives with respect to them cheap.
            groups: dict[tuple[int, ...], Any] = {}
            for index in self.by_module.get(module, []):
                factors = self.terms[index].factors
                key = tuple(factor for factor in factors if depends_on_state[factor])
                data_factors = [factor for factor in factors if not depends_on_state[factor]]
                part = coefficients[index] * evaluate_monomial(variables, data_factors)
                groups[key] = groups[key] + part if key in groups else part
            parts = [weight * evaluate_monomial(variables, key) for key, weight in groups.items()]
            return reduce(operator.add, parts) if parts else jnp.zeros(())

        return apply_polynomial


def enumerate_terms(dynamics: Dynamics) -> Library:
    """Return every monomial of every module up to its degree, without biases."""
    terms = (
        Term(index, factors)
        for index, module in enumerate(dynamics.architecture.wiring)
        if not module.closed_form
        for degree in range(module.degree + 1)
        for factors in combinations_with_replacement(range(len(module.variables)), degree)
    )
    return Library(dynamics, tuple(terms))


def enumerate_parameters(dynamics: Dynamics) -> Library:
    """Return one term for each named parameter."""
    count = len(dynamics.architecture.parameters)
    return Library(dynamics, tuple(Term(PARAMETER, (index,)) for index in range(count)))


def build_library(dynamics: Dynamics, data: PackedTable) -> tuple[Library, np.ndarray]:
    """Return the identifiable terms, and the typical magnitude of each where non-zero.

    A term is omitted if it is a linear combination of simpler terms wherever its module applies,
    such as the square of a binary input, or an input that is constant under the mask.
    """
    architecture = dynamics.architecture
    full_library = enumerate_terms(dynamics)
    grams = {
        module: np.zeros((len(term_indices), len(term_indices)))
        for module, term_indices in full_library.by_module.items()
    }
    fourth_moments = {module: np.zeros(len(gram)) for module, gram in grams.items()}
    rng = np.random.default_rng(0)
    for chunk in data.chunks:
        for module, call in enumerate(
            jax.device_get(_trace_module_calls(len(data.table))(dynamics, chunk))
        ):
            if module not in grams:
                continue
            wiring, shape = architecture.wiring[module], call.mask.shape
            # States are not known yet: any generic numbers show which terms are distinct.
            variables = [
                rng.uniform(-1.3, 1.3, value.shape) if dynamics.reads_states(node) else value
                for node, value in zip(wiring.variables, call.variables, strict=True)
            ]
            mask_reads_states = dynamics.reads_states(wiring.when)
            mask = (
                np.broadcast_to(np.asarray(chunk.answered)[:, None], shape)
                if mask_reads_states
                else call.mask
            )
            features = np.stack(
                [
                    mask * evaluate_monomial(variables, full_library.terms[j].factors)
                    for j in full_library.by_module[module]
                ]
            ).astype(float)
            if wiring.relative:
                features -= features.mean(axis=2, keepdims=True)
            features = features.reshape(len(features), -1)
            grams[module] += features @ features.T
            fourth_moments[module] += np.square(np.square(features)).sum(axis=1)
    terms, sizes = [], []
    for module, gram in grams.items():
        for local_index in _select_independent_columns(gram):
            terms.append(full_library.terms[full_library.by_module[module][local_index]])
            sizes.append(
                np.sqrt(fourth_moments[module][local_index] / gram[local_index, local_index])
            )
    if architecture.readout.bias:
        # The first option needs no constant, nor does a part that a module always adds to.
        outputs_with_constant = {
            module.part
            for module in architecture.wiring
            if module.when.text == "1" and not module.closed_form
        }
        free = [
            k
            for k in range(bool(dynamics.n_options), dynamics.output_count)
            if k not in outputs_with_constant
        ]
        terms += [Term(BIAS, (output,)) for output in free]
        sizes += [1.0] * len(free)
    terms += enumerate_parameters(dynamics).terms
    sizes += [1 / parameter.spread for parameter in architecture.parameters.values()]
    return Library(dynamics, tuple(terms)), np.array(sizes)


@jit_by_size
def _trace_module_calls(dynamics: Dynamics, chunk: SignalBatch) -> list[ModuleCall]:
    bias = jnp.zeros((dynamics.output_count, chunk.start.shape[1]))
    return scan_batch(dynamics, lambda *_: jnp.zeros(()), bias, chunk, lambda step, _: step.calls)


def _select_independent_columns(gram: np.ndarray) -> list[int]:
    """Return the indices of the columns that earlier columns do not span."""
    residual_gram, kept = gram.copy(), []
    for index in range(len(gram)):
        if residual_gram[index, index] > max(1e-7 * gram[index, index], 1e-12):
            kept.append(index)
            residual_gram -= (
                np.outer(residual_gram[index], residual_gram[index]) / residual_gram[index, index]
            )
    return kept
