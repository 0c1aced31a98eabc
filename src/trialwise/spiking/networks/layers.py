"""Spiking layers as Equinox modules, with explicit state."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, DTypeLike, PRNGKeyArray, PyTree

from trialwise._utils.errors import InputError, format_names, format_unknown_name_error
from trialwise._utils.validation import validate_count, validate_range
from trialwise.spiking.cell import LayerKind, SpikeFunction, State, get_layer_kind, step
from trialwise.spiking.networks.inputs import (
    align_mask,
    validate_input,
    validate_key,
    validate_sequence,
)
from trialwise.spiking.networks.linear import Projection
from trialwise.spiking.networks.parameters import (
    DEFAULTS,
    build_raw_parameter,
    constrain_parameter,
    strip_channel_prefix,
)
from trialwise.spiking.networks.recurrence import Feedback
from trialwise.spiking.networks.scan import scan_with_checkpoints
from trialwise.spiking.networks.spike_functions import SPIKE_FUNCTIONS, emit_stochastic

type StepFunction = Callable[[State, Array], tuple[State, PyTree]]

MAX_NEURONS = 10_000_000


class Layer(eqx.Module):
    """`n` neurons with one input and one output each. Build one with `layer`.

    Attributes:
        raw: The learned parameters, unconstrained. Read their values as `layer.beta` and so on.
        fixed: The others, as Python numbers: Equinox serializes those but passes them to no
            optimizer, so weight decay does not change them.
        own_spike: The user's function, if `spike_fn` is `"own"`. It may hold parameters.
        recurrence: The map from the previous spikes to the input, if the layer has one.
    """

    kind: LayerKind = eqx.field(static=True)
    n: int = eqx.field(static=True)
    dim: int = eqx.field(static=True)
    spike_fn: str = eqx.field(static=True)
    raw: dict[str, Array]
    fixed: dict[str, float | list[float]]
    own_spike: SpikeFunction | None = None
    recurrence: Projection | None = None

    def __repr__(self) -> str:
        return f"layer({self.kind.name!r}, {self.n})"

    def __getattr__(self, name: str) -> Array:
        if strip_channel_prefix(name) in DEFAULTS and name in self.kind.parameters:
            return self.values[name]
        raise AttributeError(f"The layer has no attribute {name!r}.")

    @property
    def recurrent_weights(self) -> Array | None:
        """The `[n, n]` recurrent weight matrix, or None."""
        return None if self.recurrence is None else self.recurrence.to_affine()[0]

    @property
    def values(self) -> dict[str, Array]:
        """The constrained value of every parameter, with shape `()` or `(n,)`."""
        fixed = {name: jax.lax.stop_gradient(jnp.asarray(raw)) for name, raw in self.fixed.items()}
        raw = self.raw | fixed
        return {name: constrain_parameter(name, raw[name]) for name in self.kind.parameters}

    def __call__(
        self, x: ArrayLike, state: State | None = None, *, key: PRNGKeyArray | None = None
    ) -> tuple[Array, State]:
        """Advance one time step. The arguments are those of `run`, without the time axis."""
        return _run_step(self, validate_input(x), state, validate_key(key))

    def run(
        self,
        x: ArrayLike,
        state: State | None = None,
        *,
        key: PRNGKeyArray | None = None,
        mask: ArrayLike | None = None,
    ) -> tuple[Array, State]:
        """Run a whole sequence.

        Args:
            x: `[time, batch, n]`, or time and then any shape that has the neurons at `dim`.
            state: The state that an earlier call returned. By default all zeros.
            key: Random key of a stochastic layer. A key stored in `state` takes precedence.
            mask: `[time, batch]` booleans. Where it is false, `x` is ignored, the state is kept
                and the output is 0.

        Returns:
            The output at every step, and the final state.
        """
        return _run_sequence(self, *validate_sequence(x, mask), state, validate_key(key), False)

    def record(
        self,
        x: ArrayLike,
        state: State | None = None,
        *,
        key: PRNGKeyArray | None = None,
        mask: ArrayLike | None = None,
    ) -> dict[str, Array]:
        """Like `run`, but return every state variable and the `"output"` at every step."""
        return _run_sequence(self, *validate_sequence(x, mask), state, validate_key(key), True)[0]


def layer(
    name: str,
    n: int,
    *,
    dim: int = -1,
    spike_fn: str | SpikeFunction = "deterministic",
    reset: str = "subtract",
    adaptation: str = "none",
    recurrent_weights: ArrayLike | None = None,
    **parameters: Any,
) -> Layer:
    """Build one of the 32 layers. `cell.step` gives the equations.

    Args:
        name: `[D][S][R]LI`, then nothing, `EMA`, `B`, `T` or `TS`.
        n: The number of neurons.
        dim: The neuron axis of one time step's input.
        spike_fn: `"deterministic"`, `"strict"`, `"stochastic"`, `"smooth"`, `"atan"`, or your own
            function of the distance above threshold.
        reset: After a spike, `"subtract"` the threshold or set the membrane to `"zero"`.
        adaptation: `"none"`, an adaptive `"threshold"`, or an adaptation `"current"`.
        recurrent_weights: A learned `[n, n]` matrix. Entry `[i, j]` weights the previous spike of
            neuron `j` in the input of neuron `i`.
        **parameters: For each parameter, such as `beta`: its value, as a number or an array;
            `beta_rank=0` for one value in the whole layer; `learn_beta=False` to hold it fixed.

    Returns:
        The layer, an Equinox module.

    >>> spikes, state = layer("LIB", 1).run([[0.6], [0.6], [0.6], [0.6], [0.0]])
    >>> spikes[:, 0].tolist()
    [0.0, 1.0, 0.0, 1.0, 0.0]
    """
    kind = get_layer_kind(name, reset, adaptation)
    n, dim = validate_count("n", n, 1, MAX_NEURONS), validate_count("dim", dim, -32, 31)
    if not callable(spike_fn) and spike_fn not in SPIKE_FUNCTIONS:
        raise InputError(format_unknown_name_error("spike function", spike_fn, SPIKE_FUNCTIONS))
    raw, fixed = _build_parameters(kind, n, parameters)
    recurrence = None
    if recurrent_weights is not None:
        weights = validate_range("recurrent_weights", recurrent_weights)
        if weights.shape != (n, n) or not kind.spiking:
            raise InputError(
                f"`recurrent_weights` has shape {weights.shape} in a {kind.name} layer. "
                f"Give a spiking layer a matrix of shape {(n, n)}."
            )
        recurrence = Projection.from_weight(weights, bias=None, scale=np.ones(n))
    if callable(spike_fn):
        return Layer(kind, n, dim, "own", raw, fixed, spike_fn, recurrence)
    return Layer(kind, n, dim, spike_fn, raw, fixed, None, recurrence)


def _build_parameters(
    kind: LayerKind, n: int, keywords: Mapping[str, Any]
) -> tuple[dict[str, Array], dict[str, float | list[float]]]:
    """Return the learned and the fixed unconstrained parameters for the keywords of `layer`."""
    templates = ("{}", "{}_rank", "learn_{}")
    valid = [template.format(name) for template in templates for name in kind.parameters]
    for keyword in keywords:
        if keyword not in valid:
            raise InputError(format_unknown_name_error(f"{kind.name} parameter", keyword, valid))
    raw, fixed = {}, {}
    for name in kind.parameters:
        value = keywords.get(name, DEFAULTS[strip_channel_prefix(name)])
        raw_value = build_raw_parameter(name, value, keywords.get(f"{name}_rank"), n)
        if keywords.get(f"learn_{name}", True):
            raw[name] = jnp.asarray(raw_value)
        else:
            fixed[name] = raw_value.tolist()
    return raw, fixed


@eqx.filter_jit
def _run_step(
    layer: Layer, x: Array, state: State | None, key: Array | None
) -> tuple[Array, State]:
    x = _promote_to_float(x)
    step_function = _build_step_function(layer, x.shape, x.dtype)
    state = _initialize_state(layer, x.shape, x.dtype, state, key)
    feedback = _compute_feedback(layer, state)
    state, y = step_function(state, x if feedback is None else x + feedback)
    return y, state


@eqx.filter_jit
def _run_sequence(
    layer: Layer, x: Array, mask: Array | None, state: State | None, key: Array | None, record: bool
) -> tuple[PyTree, State]:
    x = _promote_to_float(x)
    step_function = _build_step_function(layer, x.shape[1:], x.dtype)
    state = _initialize_state(layer, x.shape[1:], x.dtype, state, key)
    inputs: PyTree = x
    axis, feedback = layer.dim % (x.ndim - 1), None

    if (weights := layer.recurrent_weights) is not None:
        feedback, inputs = Feedback.prepare(jnp.moveaxis(x, axis + 1, -1), weights.astype(x.dtype))

    def advance_state(state: State, inputs: PyTree) -> tuple[State, PyTree]:
        current, step_mask = inputs
        if feedback is not None:
            spikes = jnp.moveaxis(state["prev_output"], axis, -1)
            current = jnp.moveaxis(feedback.add_to_input(current, spikes), -1, axis)
        new_state, y = step_function(state, current)
        if step_mask is not None:
            is_real = align_mask(step_mask, y)
            y = jnp.where(is_real, y, 0)
            for name in layer.kind.states:
                new_state[name] = jnp.where(is_real, new_state[name], state[name])
        recorded = {name: new_state[name] for name in layer.kind.states} | {"output": y}
        return new_state, recorded if record else y

    state, y = scan_with_checkpoints(
        advance_state, state, (inputs, mask), recurrent=feedback is not None
    )
    return y, state


def _compute_feedback(layer: Layer, state: State) -> Array | None:
    """Return the input from the layer's previous spikes, or None without recurrent weights."""
    if layer.recurrence is None:
        return None
    spikes = jnp.moveaxis(state["prev_output"], layer.dim, -1)
    return jnp.moveaxis(layer.recurrence(spikes).astype(spikes.dtype), -1, layer.dim)


def _promote_to_float(x: Array) -> Array:
    """Convert to at least float32, which can represent a decay close to 1."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _build_step_function(layer: Layer, shape: tuple[int, ...], dtype: DTypeLike) -> StepFunction:
    """Return the layer's step function for inputs of `shape` and `dtype`."""
    if not -len(shape) <= layer.dim < len(shape) or shape[layer.dim] != layer.n:
        raise InputError(
            f"One time step of the input has shape {shape}, but this {layer.kind.name} needs "
            f"{layer.n} neurons on axis {layer.dim}. Put a linear map to {layer.n} before it, or "
            "set `dim`. A sequence has time first."
        )
    trailing_axis_count = len(shape) - 1 - layer.dim % len(shape)
    # Broadcast before the scan, so that gradients are summed over the batch once, not per step.
    values = {
        name: jnp.broadcast_to(value.astype(dtype).reshape(-1, *[1] * trailing_axis_count), shape)
        for name, value in layer.values.items()
    }

    def step_function(state: State, x: Array) -> tuple[State, Array]:
        if not _is_stochastic(layer):
            spike = layer.own_spike or SPIKE_FUNCTIONS[layer.spike_fn]
            return step(layer.kind, lambda u: spike(u).astype(dtype), values, state, x)
        key, *keys = jax.random.split(state["key"], 3)
        new_state, y = step(layer.kind, partial(_sample_spikes, keys), values, state, x)
        return new_state | {"key": key}, y

    return step_function


def _is_stochastic(layer: Layer) -> bool:
    return layer.kind.spiking and layer.spike_fn == "stochastic"


def _sample_spikes(unused_keys: list[Array], u: Array) -> Array:
    return emit_stochastic(u, jax.random.uniform(unused_keys.pop(), u.shape, u.dtype))


def _initialize_state(
    layer: Layer, shape: tuple[int, ...], dtype: DTypeLike, state: State | None, key: Array | None
) -> State:
    """Return zeros, or `state` after validating its keys and shapes against the layer."""
    names = layer.kind.states
    if state is None:
        state = dict.fromkeys(names, jnp.zeros(shape, dtype))
    if not isinstance(state, Mapping) or set(state) - {"key"} != set(names):
        raise InputError(
            f"The state of {layer.kind.name} is a dict of {format_names(names)}. "
            "Pass the one that this layer returned, or None to start from zero."
        )
    initial_state = {name: jnp.asarray(state[name], dtype) for name in names}
    for name, array in initial_state.items():
        if array.shape != shape:
            raise InputError(
                f"State {name!r} has shape {array.shape}, but one time step of the input has "
                f"{shape}. Keep the batch size, or pass `state=None` to start from zero."
            )
    if _is_stochastic(layer):
        if (key := state.get("key", key)) is None:
            raise InputError("Stochastic spikes need a key. Pass `key=jax.random.key(0)`.")
        initial_state["key"] = key
    return initial_state
