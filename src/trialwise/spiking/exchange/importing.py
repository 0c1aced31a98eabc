"""Import of a NIR graph as a network that computes the same function."""

import math
import os
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from trialwise._utils.errors import InputError, format_names
from trialwise._utils.validation import validate_number, validate_range
from trialwise.io.output import PathLike
from trialwise.spiking.exchange.graph import ChainNode, list_chain
from trialwise.spiking.exchange.stages import (
    THRESHOLD_MARGIN,
    Gain,
    Reshape,
    Shape,
    import_nir,
    infer_output_shape,
)
from trialwise.spiking.networks.layers import layer
from trialwise.spiking.networks.linear import Projection
from trialwise.spiking.networks.network import Network, Stage

if TYPE_CHECKING:
    from nir import NIRGraph, NIRNode

NEURON_NODES = ("LI", "CubaLI", "IF", "LIF", "CubaLIF")
STATELESS_NODES = (
    "Affine", "Linear", "Scale", "Flatten", "Conv1d", "Conv2d", "SumPool2d", "AvgPool2d",
)  # fmt: skip
NO_LEAK = 1 - 1e-12
"""The decay of an IF node. In float32 it rounds to the largest number below 1."""


def from_nir(
    graph: NIRGraph | PathLike, *, dt: float | None = None, change_reset: bool = False
) -> Network:
    """Convert a NIR graph to a network.

    Args:
        graph: A `nir.NIRGraph` or its file: one chain of `NEURON_NODES` and `STATELESS_NODES`.
            A spiking node may connect back to itself through one linear node.
        dt: The duration of one step in seconds. By default, what `to_nir` recorded.
        change_reset: Subtract the threshold after a spike, in place of NIR's reset to zero. Use it
            for a graph whose source network subtracted, as snnTorch's do by default.

    Returns:
        The network.
    """
    nir = import_nir()
    if isinstance(graph, str | os.PathLike):
        try:
            # Shapes are checked below, where scalar parameters are broadcast.
            graph = nir.read(graph, type_check=False)
        except Exception as error:  # h5py and nir raise many kinds
            if not os.path.exists(graph):
                raise InputError(f"{graph} does not exist. Give the path of a NIR file.") from error
            raise InputError(f"{graph} is not a NIR file ({error}). Export it again.") from error
    if not isinstance(graph, nir.NIRGraph):
        raise InputError(f"`graph` is a {type(graph).__name__}. Give a NIRGraph or its file.")
    if (step := graph.metadata.get("dt") if dt is None else dt) is None:
        raise InputError("The graph has no step duration. Pass `dt`; snnTorch uses 1e-4.")
    step = validate_number("dt", step, above=True)
    chain = list_chain(graph)
    if (sizes := chain[0].node.input_type["input"]) is None:
        raise InputError("The graph's Input node has no shape. Give it that of one example.")
    shape = tuple(int(size) for size in np.ravel(sizes)) or (1,)
    stages: list[Stage] = []
    for link in chain:
        kind = type(link.node).__name__
        if kind in ("Input", "Output"):
            continue
        if kind in NEURON_NODES:
            new_stages = _import_neurons(link, shape, step, change_reset)
        else:
            new_stages = _import_stateless_node(link.name, link.node, shape)
        shape = infer_output_shape(new_stages, shape)
        stages += new_stages
    return Network(stages)


def _read_parameter(name: str, node: NIRNode, field: str, shape: Shape) -> np.ndarray:
    """Return a node's finite parameter, broadcast to `shape`. A missing one is 0."""
    value = getattr(node, field, None)
    value = validate_range(f"The {field} of {name!r}", 0 if value is None else value)
    try:
        return np.broadcast_to(value, shape)
    except ValueError as error:
        raise InputError(
            f"The {field} of {name!r} has shape {value.shape}. Give a scalar or shape {shape}."
        ) from error


def _build_gain(gain: ArrayLike, bias: ArrayLike, shape: Shape) -> Gain:
    return Gain(*(jnp.asarray(np.broadcast_to(array, shape), float) for array in (gain, bias)))


def _import_stateless_node(name: str, node: NIRNode, shape: Shape) -> list[Stage]:
    kind = type(node).__name__
    if kind not in STATELESS_NODES:
        supported = format_names(NEURON_NODES + STATELESS_NODES)
        raise InputError(f"Node {name!r} is a {kind}. Only {supported} can be imported.")
    if kind == "Scale":
        return [_build_gain(_read_parameter(name, node, "scale", shape), 0, shape)]
    if kind == "Flatten":
        start, end = (int(axis) % len(shape) for axis in (node.start_dim, node.end_dim))
        flat_shape = (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :])
        return [jnp.ravel if len(flat_shape) == 1 else Reshape(flat_shape)]
    if kind.endswith("Pool2d"):
        size, stride, padding = (
            tuple(map(int, _read_parameter(name, node, field, (2,))))
            for field in ("kernel_size", "stride", "padding")
        )
        pool = eqx.nn.AvgPool2d(size, stride, padding)
        if kind == "AvgPool2d":
            return [pool]
        return [pool, _build_gain(math.prod(size), 0, infer_output_shape([pool], shape))]
    weight = validate_range(f"The weight of {name!r}", node.weight)
    if weight.ndim != (rank := {"Conv1d": 3, "Conv2d": 4}.get(kind, 2)):
        raise InputError(f"The weight of {name!r} has shape {weight.shape}. Give it {rank} axes.")
    bias = _read_parameter(name, node, "bias", weight.shape[:1])
    if rank == 2:
        return [Projection.from_weight(weight, bias=bias, scale=np.ones(weight.shape[1]))]
    return [_import_convolution(name, node, weight, bias)]


def _import_convolution(name: str, node: NIRNode, weight: np.ndarray, bias: np.ndarray) -> Stage:
    axis_count, groups = weight.ndim - 2, int(node.groups)

    def read_sizes(field: str) -> tuple[int, ...]:
        return tuple(map(int, _read_parameter(name, node, field, (axis_count,))))

    convolution = eqx.nn.Conv(
        axis_count,
        weight.shape[1] * groups,
        len(weight),
        weight.shape[2:],
        stride=read_sizes("stride"),
        padding=node.padding.upper() if isinstance(node.padding, str) else read_sizes("padding"),
        dilation=read_sizes("dilation"),
        groups=groups,
        key=jax.random.key(0),
    )
    arrays = jnp.asarray(weight), jnp.asarray(bias.reshape(-1, *[1] * axis_count))
    return eqx.tree_at(lambda module: (module.weight, module.bias), convolution, arrays)


def _import_neurons(link: ChainNode, shape: Shape, dt: float, change_reset: bool) -> list[Stage]:
    name, node, kind = link.name, link.node, type(link.node).__name__
    synaptic, spiking = kind.startswith("Cuba"), kind.endswith("F")

    def read(field: str) -> np.ndarray:
        return _read_parameter(name, node, field, shape)

    def read_leak(field: str) -> np.ndarray:
        return dt / validate_range(f"A time constant of {name!r} (dt is {dt:g})", read(field), dt)

    if (synaptic and read("v_leak").any()) or read("v_reset").any():
        raise InputError(f"No layer has a v_leak or v_reset like that of {name!r}. Set it to 0.")
    if kind == "IF":
        leak, values = np.full(shape, dt), {"beta": np.full(shape, NO_LEAK)}
    else:
        leak = read_leak("tau_mem" if synaptic else "tau")
        values = {"beta": 1 - leak}
    gain, bias = read("r") * leak * (read("w_in") if synaptic else 1), read("v_leak") * leak
    if synaptic:
        values["alpha"] = 1 - read_leak("tau_syn")
    options: dict[str, Any] = {}
    if spiking and node.metadata.get("reset") == "subtract":  # as trialwise 0.1.0 exported them
        values["threshold"] = read("v_threshold")
    elif spiking:
        values["threshold"] = read("v_threshold") * (1 + THRESHOLD_MARGIN)
        options = {"spike_fn": "strict", "reset": "subtract" if change_reset else "zero"}
    if link.recurrence is not None:
        if len(shape) != 1:
            raise InputError(f"Recurrent node {name!r} has shape {shape}. Give it a flat input.")
        weight = _read_parameter(name, link.recurrence, "weight", shape * 2)
        options["recurrent_weights"] = gain[:, None] * weight
        bias = bias + gain * _read_parameter(name, link.recurrence, "bias", shape)
    is_average = not spiking and np.allclose(gain, leak, rtol=1e-9, atol=0) and not bias.any()
    layer_name = "S" * synaptic + "LI" + "B" * spiking + "EMA" * is_average
    stages = _build_layer(layer_name, values, options)
    if is_average or (np.allclose(gain, 1, rtol=1e-9, atol=0) and not bias.any()):
        return stages
    return [_build_gain(gain, bias, shape), *stages]


def _build_layer(name: str, values: dict[str, Any], options: dict[str, Any]) -> list[Stage]:
    """Build a layer along the only axis on which `values` vary, or else on the flattened input."""
    shape = values["beta"].shape
    for axis, n in enumerate(shape):
        rows = {key: np.moveaxis(value, axis, 0).reshape(n, -1) for key, value in values.items()}
        if all((row == row[:, :1]).all() for row in rows.values()):
            parameters = {key: row[:, 0] for key, row in rows.items()}
            return [layer(name, n, dim=axis - len(shape), **options, **parameters)]
    parameters = {key: value.ravel() for key, value in values.items()}
    return [jnp.ravel, layer(name, math.prod(shape), **options, **parameters), Reshape(shape)]
