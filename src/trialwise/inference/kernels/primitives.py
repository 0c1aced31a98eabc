"""Evaluates a traced JAX function on NumPy arrays whose elements are `Vector`s."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from jax.extend.core import Literal

from trialwise.inference.kernels import vectors
from trialwise.inference.kernels.vectors import Block, UnsupportedStepError, Vector, select_lanes

MAX_ARRAY_SIZE = 1024
_MAX_SCAN_LENGTH = 16
_ELEMENTS = {"float32": vectors.FLOAT, "int32": vectors.INTEGER, "bool": vectors.BOOLEAN}
_CALLS = ("jit", "closed_call", "custom_jvp_call", "custom_vjp_call")


def get_element(dtype: object) -> str:
    """Return the LLVM type of a NumPy data type."""
    if str(dtype) not in _ELEMENTS:
        raise UnsupportedStepError(f"The data type {dtype} is not supported.")
    return _ELEMENTS[str(dtype)]


def _map_elements(function: Callable[..., Vector], *arrays: Any) -> np.ndarray:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _select_case(index: Vector, *cases: Vector) -> Vector:
    """Return `cases[index]`, with the index clamped to the valid range."""
    result, index = cases[0], index.convert(vectors.INTEGER)
    for position, case in enumerate(cases[1:]):
        result = select_lanes(index > position, case, result)
    return result


def _raise_to_integer(x: Vector, y: int) -> Vector:
    product = reduce(operator.mul, [x] * abs(y), x.broadcast(1))
    return product if y >= 0 else x.broadcast(1) / product


_ELEMENTWISE: dict[str, Callable[..., Vector]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    **{
        name: lambda x, y, name=name: x.compare(name, y)
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
    },
    **{name: partial(Vector.call, intrinsic=name) for name in ("sqrt", "floor", "ceil")},
    "add_any": operator.add,
    "div": operator.truediv,
    "rem": lambda x, y: x.apply("srem", y),
    "and": operator.and_,
    "or": operator.or_,
    "not": lambda x: x.apply("xor", -1),
    "max": vectors.compute_maximum,
    "min": vectors.compute_minimum,
    "clamp": lambda low, x, high: vectors.compute_minimum(vectors.compute_maximum(x, low), high),
    "sign": lambda x: select_lanes(x > 0, 1, select_lanes(x < 0, -1, x)),
    "is_finite": lambda x: abs(x) < math.inf,
    "square": lambda x: x * x,
    "rsqrt": lambda x: x.broadcast(1) / x.call("sqrt"),
    "exp": vectors.compute_exp,
    "expm1": vectors.compute_expm1,
    "log": vectors.compute_log,
    "log1p": vectors.compute_log1p,
    "tanh": vectors.compute_tanh,
    "pow": vectors.compute_power,
    "logistic": lambda x: x.broadcast(1) / (vectors.compute_exp(-x) + 1),
    "select_n": _select_case,
    "stop_gradient": lambda x: x,
    "copy": lambda x: x,
}


def _reduce_axes(name: str, x: np.ndarray, axes: Sequence[int], **_: Any) -> Any:
    if not x.size:
        identity = {"add": 0, "or": 0, "mul": 1, "and": 1}[name]
        return np.full(np.delete(x.shape, axes), identity)
    for axis in sorted(axes, reverse=True):
        x = np.frompyfunc(_ELEMENTWISE[name], 2, 1).reduce(x, axis)
    return x


def _broadcast_array(x: np.ndarray, shape: Any, broadcast_dimensions: Any, **_: Any) -> np.ndarray:
    new_axes = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, tuple(new_axes)), shape)


def _slice_dynamically(x: np.ndarray, starts: dict[int, Any], sizes: Sequence[int]) -> np.ndarray:
    for axis, size in enumerate(sizes):
        windows = [x.take(range(k, k + size), axis) for k in range(x.shape[axis] - size + 1)]
        x = _map_elements(_select_case, starts[axis], *windows) if axis in starts else windows[0]
    return x


def _gather_windows(
    x: np.ndarray, indices: np.ndarray, dimension_numbers: Any, slice_sizes: Any, **_: Any
) -> np.ndarray:
    offset_axes, collapsed_axes, indexed_axes, batching_axes, _ = dimension_numbers
    if batching_axes:
        raise UnsupportedStepError("A batched gather is not supported.")
    windows = [
        _slice_dynamically(x, dict(zip(indexed_axes, row, strict=True)), slice_sizes)
        for row in indices.reshape(-1, indices.shape[-1])
    ]
    stacked = np.stack([window.squeeze(collapsed_axes) for window in windows])
    stacked = stacked.reshape(*indices.shape[:-1], *stacked.shape[1:])
    return np.moveaxis(stacked, range(-len(offset_axes), 0), offset_axes)


def _scatter_window(
    combine: Callable[[Vector, Vector], Vector],
    x: np.ndarray,
    indices: np.ndarray,
    update: np.ndarray,
    dimension_numbers: Any,
    **_: Any,
) -> np.ndarray:
    """Combine `update` with `x[index]`, for a single index into the first axis."""
    if (
        dimension_numbers[1:4] != ((0,), (0,), ())
        or indices.size > 1
        or update.shape != x.shape[1:]
    ):
        raise UnsupportedStepError("Only a scatter to one index of the first axis is supported.")
    rows = np.arange(len(x)).reshape(-1, *[1] * update.ndim)
    return _map_elements(
        lambda row, old, new: select_lanes(
            indices.item().compare("eq", row), combine(old, new), old
        ),
        *(rows, x, update),
    )


def _contract_arrays(x: np.ndarray, y: np.ndarray, dimension_numbers: Any, **_: Any) -> Any:
    if dimension_numbers[1][0]:
        raise UnsupportedStepError("A batched dot product is not supported.")
    return np.tensordot(x, y, dimension_numbers[0])


_STRUCTURAL: dict[str, Callable[..., Any]] = {
    **{f"reduce_{name}": partial(_reduce_axes, name) for name in ("max", "min", "and", "or")},
    "reduce_sum": partial(_reduce_axes, "add"),
    "reduce_prod": partial(_reduce_axes, "mul"),
    "cumsum": lambda x, axis, reverse: (
        np.flip(np.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)
    ),
    "dot_general": _contract_arrays,
    "integer_pow": lambda x, y: _map_elements(partial(_raise_to_integer, y=y), x),
    "convert_element_type": lambda x, new_dtype, **_: _map_elements(
        lambda value: value.convert(get_element(new_dtype)), x
    ),
    "iota": lambda shape, dimension, dtype, **_: np.indices(shape, dtype)[dimension],
    "broadcast_in_dim": _broadcast_array,
    "reshape": lambda x, new_sizes, dimensions, **_: (
        x if dimensions is None else x.transpose(dimensions)
    ).reshape(new_sizes),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "tile": lambda x, reps: np.tile(x, reps),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "unstack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "slice": lambda x, start_indices, limit_indices, strides: x[
        *map(slice, start_indices, limit_indices, strides or [1] * x.ndim, strict=True)
    ],
    "dynamic_slice": lambda x, *starts, slice_sizes: _slice_dynamically(
        x, dict(enumerate(starts)), slice_sizes
    ),
    "gather": _gather_windows,
    "scatter": partial(_scatter_window, lambda old, new: new),
    "scatter-add": partial(_scatter_window, operator.add),
}


def _apply_primitive(name: str, arguments: Sequence[np.ndarray], options: dict[str, Any]) -> Any:
    try:
        if name in _ELEMENTWISE:
            return _map_elements(_ELEMENTWISE[name], *arguments)
        return _STRUCTURAL[name](*arguments, **options)
    except (KeyError, TypeError, ValueError) as error:  # no rule, or none for these options
        raise UnsupportedStepError(f"The primitive {name} is not supported here.") from error


def _unroll_scan(block: Block, arguments: list[np.ndarray], options: dict[str, Any]) -> Any:
    """Evaluate a short `scan` that has a carry and no stacked outputs, such as a quadrature."""
    body, length = options["jaxpr"], options["length"]
    # The scanned arguments have one more axis than the body's inputs, and the carry precedes them.
    pairs = zip(arguments, body.in_avals, strict=True)
    end = sum(argument.ndim == aval.ndim for argument, aval in pairs)
    start = end - len(body.out_avals)
    if options["reverse"] or length > _MAX_SCAN_LENGTH or start < 0:
        raise UnsupportedStepError("Only a short forward scan without outputs is supported.")
    carry = arguments[start:end]
    for index in range(length):
        elements = [argument[index, ...] for argument in arguments[end:]]
        carry = evaluate_jaxpr(block, body, [*arguments[:start], *carry, *elements])
    return carry


def _list_needed_equations(jaxpr: Any) -> list[Any]:
    """Return the equations on which an output depends; an unused random key is not among them."""
    needed, equations = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if not needed.isdisjoint(map(id, equation.outvars)):
            needed.update(map(id, equation.invars))
            equations.append(equation)
    return equations[::-1]


def evaluate_jaxpr(block: Block, closed: Any, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Emit the instructions of the closed jaxpr `closed` into `block`, and return its outputs."""
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True))

    def read_variable(variable: Any) -> np.ndarray:
        element = get_element(variable.aval.dtype)
        if variable.aval.size > MAX_ARRAY_SIZE:
            raise UnsupportedStepError(f"An array has over {MAX_ARRAY_SIZE} elements.")
        array = np.asarray(variable.val if isinstance(variable, Literal) else values[variable])
        is_constant = array.dtype != object
        return _map_elements(partial(block.make_constant, element), array) if is_constant else array

    for equation in _list_needed_equations(jaxpr):
        name, options = equation.primitive.name, equation.params
        arguments = [read_variable(variable) for variable in equation.invars]
        if name in _CALLS:
            result = evaluate_jaxpr(block, options.get("jaxpr") or options["call_jaxpr"], arguments)
        elif name == "scan" and all(
            variable.aval.shape == aval.shape
            for variable, aval in zip(equation.outvars, options["jaxpr"].out_avals, strict=True)
        ):
            result = _unroll_scan(block, arguments, options)
        else:
            result = _apply_primitive(name, arguments, options)
        results = result if equation.primitive.multiple_results else [result]
        values |= zip(equation.outvars, results, strict=True)
    return [read_variable(variable) for variable in jaxpr.outvars]
