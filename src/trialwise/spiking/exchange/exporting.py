"""Export of a network to a NIR graph that computes the same function."""

from itertools import pairwise
from typing import TYPE_CHECKING

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from trialwise._utils.errors import InputError, format_names
from trialwise._utils.validation import validate_count, validate_number
from trialwise.spiking.classification.classifier import Classifier
from trialwise.spiking.exchange.stages import (
    THRESHOLD_MARGIN,
    Gain,
    Shape,
    import_nir,
    infer_output_shape,
)
from trialwise.spiking.networks.layers import Layer
from trialwise.spiking.networks.linear import Projection
from trialwise.spiking.networks.network import Network, Stage

if TYPE_CHECKING:
    from nir import NIRGraph, NIRNode

EXPORTABLE_LAYERS = ("LI", "LIEMA", "SLI", "SLIEMA", "LIB", "SLIB")


def to_nir(
    network: Classifier | Network | Layer, *, dt: float = 1e-4, input_shape: Shape | None = None
) -> NIRGraph:
    """Convert a network to NIR, or raise `InputError` if NIR cannot express it exactly.

    Args:
        network: A chain of linear maps, convolutions, average pooling, `jax.numpy.ravel` and
            `EXPORTABLE_LAYERS`. Spiking layers must reset to zero, and may have recurrent weights.
            A classifier stands for its network.
        dt: The duration of one step in seconds.
        input_shape: The shape of one example at one step. Needed unless that is a vector whose
            length the first stage determines.

    Returns:
        A graph, which `nir.write` saves.
    """
    nir = import_nir()
    stages = _list_stages(network.network if isinstance(network, Classifier) else network)
    dt = validate_number("dt", dt, above=True)
    sizes = _infer_input_shape(stages[0]) if input_shape is None else np.atleast_1d(input_shape)
    shape = tuple(validate_count("input_shape", size) for size in sizes)
    chain, loops, loop_edges = {"input": nir.Input(np.array(shape))}, {}, []
    for index, stage in enumerate(stages):
        output_shape = infer_output_shape([stage], shape)
        node = _export_stage(stage, shape, dt)
        name = f"{type(node).__name__.lower()}_{index}"
        chain[name] = node
        if isinstance(stage, Layer) and stage.recurrence is not None:
            loop_name = f"recurrent_{index}"
            loops[loop_name] = nir.Linear(np.array(stage.recurrent_weights))
            loop_edges += [(name, loop_name), (loop_name, name)]
        shape = output_shape
    chain["output"] = nir.Output(np.array(shape))
    # Loops come first: NIRTorch follows edges depth-first, and returns the last node's output.
    edges = [*loop_edges, *pairwise(chain)]
    # Shapes were checked above; NIR's own check fails on grouped and non-square convolutions.
    return nir.NIRGraph(chain | loops, edges, metadata={"dt": dt}, type_check=False)


def _list_stages(stage: Stage) -> list[Stage]:
    if not isinstance(stage, Network):
        return [stage]
    if stage.residual:
        raise InputError("A residual connection cannot be exported. Export a plain chain.")
    return [leaf for child in stage.stages for leaf in _list_stages(child)]


def _infer_input_shape(stage: Stage) -> Shape:
    match stage:
        case Layer(dim=-1):
            return (stage.n,)
        case Projection() | eqx.nn.Linear():
            return stage.weight.shape[1:]
        case Gain():
            return stage.gain.shape
    raise InputError("The first stage does not determine the input's shape. Pass `input_shape`.")


def _export_stage(stage: Stage, shape: Shape, dt: float) -> NIRNode:
    nir = import_nir()
    if isinstance(stage, Layer):
        return _export_layer(stage, shape, dt)
    if stage is jnp.ravel:
        return nir.Flatten(np.array(shape), start_dim=0)
    # Exact types: a subclass may compute something else.
    if type(stage) in (Projection, eqx.nn.Linear) and len(shape) == 1:
        is_projection = isinstance(stage, Projection)
        weight, bias = stage.to_affine() if is_projection else (stage.weight, stage.bias)
        weight = np.array(weight)
        return nir.Linear(weight) if bias is None else nir.Affine(weight, np.array(bias))
    if type(stage) is Gain and not stage.bias.any():
        return nir.Scale(np.array(stage.gain))
    if type(stage) is Gain and len(shape) == 1:
        return nir.Affine(np.diag(stage.gain), np.array(stage.bias))
    if type(stage) in (eqx.nn.Conv, eqx.nn.Conv1d, eqx.nn.Conv2d) and len(shape) in (2, 3):
        return _export_convolution(stage, shape)
    if type(stage) is eqx.nn.AvgPool2d and not stage.use_ceil:
        geometry = stage.kernel_size, stage.stride, _get_symmetric_padding(stage)
        return nir.AvgPool2d(*map(np.array, geometry))
    raise InputError(
        f"{Network([stage])} on an input of shape {shape} cannot be exported. Use linear maps of "
        "vectors, Conv1d, Conv2d, AvgPool2d, jax.numpy.ravel and "
        f"{format_names(EXPORTABLE_LAYERS)}."
    )


def _get_symmetric_padding(stage: eqx.nn.Conv | eqx.nn.Pool) -> tuple[int, ...]:
    padding = stage.padding
    if isinstance(padding, str) or any(before != after for before, after in padding):
        raise InputError(f"The padding {padding!r} cannot be exported. Give one integer per axis.")
    return tuple(before for before, _ in padding)


def _export_convolution(stage: eqx.nn.Conv, shape: Shape) -> NIRNode:
    nir = import_nir()
    if stage.padding_mode.upper() != "ZEROS":
        raise InputError(f"NIR has no {stage.padding_mode} padding. Pad with zeros.")
    weight = np.array(stage.weight)
    bias = np.zeros(len(weight), weight.dtype) if stage.bias is None else np.ravel(stage.bias)
    geometry = stage.stride, _get_symmetric_padding(stage), stage.dilation
    if len(shape) == 2:
        sizes = [size for (size,) in geometry]
        return nir.Conv1d(shape[1], weight, *sizes, stage.groups, np.array(bias))
    return nir.Conv2d(shape[1:], weight, *geometry, stage.groups, np.array(bias))


def _validate_layer(cell: Layer, shape: Shape) -> None:
    kind = cell.kind
    if kind.name not in EXPORTABLE_LAYERS:
        raise InputError(
            f"NIR has no neuron like {kind.name}: none has dual channels, ternary spikes or a "
            f"trace of its own spikes. Use one of {format_names(EXPORTABLE_LAYERS)}."
        )
    if kind.adaptation != "none":
        raise InputError("NIR has no adaptive neuron. Train with `adaptation='none'`.")
    if kind.spiking and kind.reset != "zero":
        raise InputError(
            f"This {kind.name} subtracts its threshold after a spike, but NIR's neurons reset to a "
            "value, so the graph would compute something else. Train with `reset='zero'`."
        )
    if kind.spiking and cell.spike_fn not in ("deterministic", "strict", "atan"):
        raise InputError(f"NIR has no {cell.spike_fn} spikes. Use `spike_fn='strict'`.")
    if cell.recurrence is not None and len(shape) != 1:
        raise InputError(f"Recurrent weights are exported for vectors only; got shape {shape}.")


def _export_layer(cell: Layer, shape: Shape, dt: float) -> NIRNode:
    _validate_layer(cell, shape)
    kind, trailing_axes = cell.kind, [1] * (len(shape) - 1 - cell.dim % len(shape))
    values = {
        name: np.full(shape, np.reshape(value, (-1, *trailing_axes)), float)
        for name, value in cell.values.items()
    }
    horizon = 1 / (1 - values["beta"])
    fields = {"r": np.ones(shape) if kind.output == "EMA" else horizon, "v_leak": np.zeros(shape)}
    fields["tau_mem" if kind.synaptic else "tau"] = dt * horizon
    if kind.synaptic:
        fields["tau_syn"] = dt / (1 - values["alpha"])
    if kind.spiking:
        # NIR fires above the threshold, and deterministic spikes at it too. The margin is doubled
        # so that it outlasts the one that `from_nir` adds.
        margin = 2 * THRESHOLD_MARGIN * (cell.spike_fn == "deterministic")
        fields["v_threshold"] = values["threshold"] * (1 - margin)
    return getattr(import_nir(), "Cuba" * kind.synaptic + "LI" + "F" * kind.spiking)(**fields)
