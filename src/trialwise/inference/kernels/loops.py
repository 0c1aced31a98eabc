"""The loop over batches of lanes, draws and trials around a step, and its machine code."""

import ctypes
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree
from llvmlite import binding as llvm

from trialwise._utils.threads import get_thread_count, map_in_threads
from trialwise.inference.kernels.primitives import MAX_ARRAY_SIZE, evaluate_jaxpr, get_element
from trialwise.inference.kernels.vectors import (
    FLOAT,
    INTEGER,
    LANE_COUNT,
    Block,
    UnsupportedStepError,
    Vector,
    compute_log,
    format_type,
    split_exponent,
)

type Step = Callable[[Array, PyTree, PyTree], tuple[PyTree, Array, Array]]
"""Maps a vector of values, a state and one trial's inputs to the next state, outputs and a divisor.

`log(divisor)` is subtracted from the first output. Multiplying them saves a logarithm per trial.
A step must be a pytree: its arrays are compiled in as constants, and equal steps share their code.
"""

_MIN_THREADED_WORK = 3e7
"""The number of operations in one call above which starting threads pays."""
_LLVM_LOCK = threading.Lock()  # LLVM's global context is not thread-safe
_FLOATS = format_type(FLOAT)
_FUNCTION = """
define void @sum_steps(ptr noalias %values, ptr noalias %inputs, ptr noalias %bounds,
    ptr noalias %totals, i64 %first, i64 %stop, i64 %draw_count) {{
entry:
  br label %job
job:
  %index = phi i64 [%first, %entry], [%next_index, %store]
  %batch = udiv i64 %index, %draw_count
  %begin_pointer = getelementptr i64, ptr %bounds, i64 %batch
  %end_pointer = getelementptr i64, ptr %begin_pointer, i64 1
  %begin = load i64, ptr %begin_pointer
  %end = load i64, ptr %end_pointer
  %vector = getelementptr [{value_count} x {floats}], ptr %values, i64 %index
  br label %trial
trial:
  %time = phi i64 [%begin, %job], [%next_time, %trial]
{carries}
  %row = getelementptr [{input_count} x {floats}], ptr %inputs, i64 %time
{body}
  %next_time = add i64 %time, 1
  %has_trial = icmp ult i64 %next_time, %end
  br i1 %has_trial, label %trial, label %store
store:
{stores}
  %next_index = add i64 %index, 1
  %has_job = icmp ult i64 %next_index, %stop
  br i1 %has_job, label %job, label %exit
exit:
  ret void
}}
"""


class StepSum:
    """The sums of a step's outputs over the trials of each lane, for any draws of its values.

    Args:
        step: The function of one trial. It must reset the state on a lane's first trial.
        value_count: The length of its vector of values.
        state: Arrays, or their descriptions, with the shapes and data types of its state.
        inputs: Its inputs, as arrays of `[time, lanes, ...]`.
        lengths: `[lanes]`, the number of trials in each. The step must give 0 on padding.

    Attributes:
        size: The number of instructions in the step.
        work: The rough number of operations for one draw.

    Raises:
        UnsupportedStepError: If the step cannot be compiled here.
    """

    def __init__(
        self, step: Step, value_count: int, state: PyTree, inputs: PyTree, lengths: np.ndarray
    ) -> None:
        inputs = jax.tree.map(lambda x: x.astype(jax.dtypes.canonicalize_dtype(x.dtype)), inputs)
        trial = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[2:], x.dtype), inputs)
        leaves, structure = jax.tree.flatten((step, value_count, state, trial))
        key = structure, tuple(map(_make_hashable, leaves))
        with _LLVM_LOCK:
            program = _compile_step(_Signature(key, (step, value_count, state, trial)))
        if isinstance(program, str):
            raise UnsupportedStepError(program)
        self._program, self.size = program, program.size
        # Lanes of similar length share a batch, whose spare lanes repeat the last one.
        order = np.argsort(-lengths, kind="stable")
        self._lanes = np.pad(order, (0, -len(order) % LANE_COUNT), "edge").reshape(-1, LANE_COUNT)
        self._positions = np.argsort(order)
        columns = [
            x.view(np.int32) if x.dtype == np.float32 else x.astype(np.int32)
            for x in jax.tree.leaves(inputs)
        ]
        table = np.concatenate(
            [x.reshape(*x.shape[:2], math.prod(x.shape[2:])) for x in columns], 2
        )
        batches = [table[: max(lengths[lanes[0]], 1), lanes].mT for lanes in self._lanes]
        self._inputs = np.ascontiguousarray(np.concatenate(batches))
        self._bounds = np.cumsum([0, *map(len, batches)], dtype=np.int64)
        self.work = program.size * len(self._inputs) * LANE_COUNT / 5

    def compute_sums(self, values: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """Map `[values, draws, any]` values to `[outputs, draws, lanes]` sums.

        `owners` is `[lanes]`, each lane's index into the last axis of `values`.
        """
        values = values.take(owners[self._lanes], axis=2).transpose(2, 1, 0, 3)
        values, (_, function, _, count) = np.ascontiguousarray(values, np.float32), self._program
        totals = np.empty((*values.shape[:2], count, LANE_COUNT), np.float32)
        pointers = [x.ctypes.data for x in (values, self._inputs, self._bounds, totals)]
        draw_count, job_count = values.shape[1], len(values) * values.shape[1]
        if self.work * draw_count < _MIN_THREADED_WORK:
            function(*pointers, 0, job_count, draw_count)
        else:
            parts = np.array_split(range(job_count), min(2 * get_thread_count(), job_count))
            map_in_threads(lambda x: function(*pointers, x[0], x[-1] + 1, draw_count), parts)
        return totals.transpose(2, 1, 0, 3).reshape(count, draw_count, -1)[..., self._positions]


class _Program(NamedTuple):
    """A compiled `sum_steps`, the engine that owns its code, and its instruction count."""

    engine: object
    function: Callable[..., None]
    size: int
    output_count: int


@dataclass(frozen=True)
class _Signature:
    """The arguments of `_format_function`, compared by `key`."""

    key: Hashable
    arguments: tuple[Any, ...] = field(compare=False)


def _make_hashable(leaf: Any) -> Hashable:
    if isinstance(leaf, np.ndarray | jax.Array):
        return leaf.dtype, leaf.shape, np.asarray(leaf).tobytes()
    return type(leaf).__name__, leaf


@lru_cache(maxsize=64)
def _compile_step(signature: _Signature) -> _Program | str:
    """Return the program, or the reason why there is none."""
    try:
        source, output_count = _format_function(*signature.arguments)
    except UnsupportedStepError as error:
        return str(error)
    return _Program(*_compile_function(source), source.count("\n"), output_count)


def _format_function(step: Step, value_count: int, state: PyTree, trial: PyTree) -> tuple[str, int]:
    """Return the LLVM source of `sum_steps`, and the number of the step's outputs."""
    leaves, block = jax.tree.leaves(state), Block()
    if sum(leaf.size for leaf in leaves) > MAX_ARRAY_SIZE:
        raise UnsupportedStepError(f"The state has over {MAX_ARRAY_SIZE} elements.")
    vector = jax.ShapeDtypeStruct((value_count,), jnp.float32)
    closed = jax.make_jaxpr(partial(step))(vector, state, trial)

    def iterate_elements(arrays: Sequence[Any]) -> Iterator[tuple[int, str]]:
        return enumerate(get_element(x.dtype) for x in arrays for _ in range(x.size))

    def load_vector(pointer: str, index: int, element: str) -> Vector:
        stored = FLOAT if element == FLOAT else INTEGER
        address = block.emit(stored, f"getelementptr {_FLOATS}, ptr {pointer}, i64 {index}")
        loaded = block.emit(stored, f"load {format_type(stored)}, ptr {address.name}, align 4")
        return loaded.convert(element)

    inputs = jax.tree.leaves(trial)
    carries = [Vector(block, element, f"%state{k}") for k, element in iterate_elements(leaves)]
    flat = [load_vector("%vector", *pair) for pair in iterate_elements([vector])] + carries
    flat += [load_vector("%row", *pair) for pair in iterate_elements(inputs)]
    arrays = [vector, *leaves, *inputs]
    parts = np.split(np.array(flat, object), np.cumsum([x.size for x in arrays])[:-1])
    arguments = [part.reshape(x.shape) for part, x in zip(parts, arrays, strict=True)]
    *outputs, terms, divisors = evaluate_jaxpr(block, closed, arguments)
    updates, divisor = [x for array in outputs for x in array.flat], divisors.item()
    if [x.element for x in updates] != [x.element for x in carries]:
        raise UnsupportedStepError("The step changes the size or the data type of its state.")
    # A decaying state would reach subnormal numbers, which are many times slower.
    updates = [x + 1e-20 - 1e-20 if x.element == FLOAT else x for x in updates]
    totals = [Vector(block, FLOAT, f"%total{index}") for index in range(len(terms))]
    excess, exponent = Vector(block, FLOAT, "%excess"), Vector(block, INTEGER, "%exponent")
    mantissa, power = split_exponent(excess * divisor + divisor)  # the product is `1 + excess`
    summands = [divisor * 0 + terms[0], *terms[1:]]  # 0 * NaN is NaN
    sums = [total + term for total, term in zip(totals, summands, strict=True)]
    carries += [*totals, excess, exponent]
    updates += [*sums, mantissa - 1, exponent + power]
    sums[0] = sums[0] - compute_log(mantissa) - updates[-1].convert(FLOAT) * math.log(2)
    stores = [
        f"%output{k} = getelementptr [{len(sums)} x {_FLOATS}], ptr %totals, i64 %index, i64 {k}\n"
        f"store {total}, ptr %output{k}, align 4"
        for k, total in enumerate(sums)
    ]
    phis = [
        f"{old.name} = phi {format_type(old.element)} [zeroinitializer, %job], [{new.name}, %trial]"
        for old, new in zip(carries, updates, strict=True)
    ]
    source = _FUNCTION.format(
        floats=_FLOATS,
        value_count=value_count,
        input_count=sum(x.size for x in inputs),
        carries="\n".join(phis),
        body=block,
        stores="\n".join(stores),
    )
    return source, len(sums)


@lru_cache(maxsize=64)
def _compile_function(source: str) -> tuple[object, Callable[..., None]]:
    """Return the function for this processor, and the engine that owns its machine code."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    # Higher levels, and LLVM's passes over the source, only compile more slowly.
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=features, opt=1, jit=True
    )
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4, *[ctypes.c_int64] * 3)
    return engine, signature(engine.get_function_address("sum_steps"))
