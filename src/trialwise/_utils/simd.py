"""A Numba vector type that holds one float32 for each of `WIDTH` adjacent neurons.

Arithmetic on it compiles to the processor's SIMD instructions, so that channels can be written as
for one neuron. A comparison gives a mask, and `where` replaces `if`.

It makes a sequence 3.9 times faster than the same neuron equations in plain Numba loops with
`fastmath` (25 against 98 ms on an AVX2 processor, at length 3 among 5 actions).
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate, Signature
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
)
from numpy.typing import DTypeLike

WIDTH = 32
_FAST_MATH_FLAGS = ("contract", "arcp", "nsz")
_INDEX = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(_INDEX, WIDTH)

# Stand-ins for annotations: these objects exist only inside Numba's compiler.
type Vector = Any
"""One float32 for each of `WIDTH` neurons."""
type NeuronBundle = Any
"""A record of `WIDTH` neurons, with one `Vector` attribute for each name in `VARIABLES`."""
type NumbaType = Any
type Context = Any
type Intrinsic = tuple[Signature, Callable[..., ir.Value]]

# Numba's stubs lack these options, and do not drop an intrinsic's first argument.
jit: Any = numba.njit
intrinsic: Any = numba.extending.intrinsic
inlined = jit(forceinline=True, error_model="numpy", no_cpython_wrapper=True)


class _VectorType(types.Type):
    layout = _FLOATS


class _MaskType(types.Type):
    layout = ir.VectorType(ir.IntType(1), WIDTH)


class _RecordViewType(types.Type):
    layout = ir.IntType(8).as_pointer()

    def __init__(self, record: types.Record) -> None:
        self.record = record
        super().__init__(f"Fields({record})")


vector_type, mask_type = _VectorType("Vector"), _MaskType("Mask")


@register_model(_VectorType)
@register_model(_MaskType)
@register_model(_RecordViewType)
class _DataModel(models.PrimitiveModel):
    def __init__(self, manager: Context, numba_type: NumbaType) -> None:
        super().__init__(manager, numba_type, numba_type.layout)


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return zeros aligned to a 64-byte cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def _broadcast_operand(
    context: Context, builder: ir.IRBuilder, numba_type: NumbaType, value: ir.Value
) -> ir.Value:
    """Convert a scalar operand to a vector."""
    if numba_type == vector_type:
        return value
    number = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(_FLOATS(ir.Undefined), number, _INDEX(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _define_binary_operator(
    function: Callable[..., object], result: types.Type, build: Callable[..., ir.Value]
) -> None:
    """Overload `function` for a vector in either operand or in both."""

    def typer(left: NumbaType, right: NumbaType) -> NumbaType:
        return result if vector_type in (left, right) else None

    def lower(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        pairs = zip(signature.args, values, strict=True)
        return build(builder, *(_broadcast_operand(context, builder, *pair) for pair in pairs))

    type_callable(function)(lambda _: typer)
    for operands in (
        (_VectorType, _VectorType),
        (_VectorType, types.Number),
        (types.Number, _VectorType),
    ):
        lower_builtin(function, *operands)(lower)


def _make_arithmetic(instruction: str) -> Callable[..., ir.Value]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FAST_MATH_FLAGS)


def _make_comparison(predicate: str) -> Callable[..., ir.Value]:
    return lambda builder, a, b: builder.fcmp_ordered(predicate, a, b)


def _make_extremum(name: str) -> Callable[..., ir.Value]:
    # Not a select: LLVM folds that and a store into a masked store, which is microcoded on AMD.
    def build(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
        signature = ir.FunctionType(_FLOATS, [_FLOATS, _FLOATS])
        function = cgutils.get_or_insert_function(
            builder.module, signature, f"llvm.{name}.v{WIDTH}f32"
        )
        return builder.call(function, (a, b), fastmath=("nnan", "nsz"))

    return build


def minimum(a: Vector, b: Vector) -> Vector:
    """Return the elementwise minimum."""
    return np.minimum(a, b)


def maximum(a: Vector, b: Vector) -> Vector:
    """Return the elementwise maximum."""
    return np.maximum(a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_binary_operator(getattr(operator, _name), vector_type, _make_arithmetic(_instruction))
    _define_binary_operator(
        getattr(operator, f"i{_name}"), vector_type, _make_arithmetic(_instruction)
    )
for _name, _predicate in {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define_binary_operator(getattr(operator, _name), mask_type, _make_comparison(_predicate))
_define_binary_operator(minimum, vector_type, _make_extremum("minnum"))
_define_binary_operator(maximum, vector_type, _make_extremum("maxnum"))


@intrinsic
def where(_: Context, mask: NumbaType, if_true: NumbaType, if_false: NumbaType) -> Intrinsic:
    """Select elementwise between two vectors or scalars."""

    def lower(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        pairs = zip(signature.args[1:], values[1:], strict=True)
        return builder.select(
            values[0], *(_broadcast_operand(context, builder, *pair) for pair in pairs)
        )

    return vector_type(mask, if_true, if_false), lower


@intrinsic
def broadcast(_: Context, number: NumbaType) -> Intrinsic:
    """Return a vector filled with `number`."""
    return vector_type(number), lambda context, builder, _, v: _broadcast_operand(
        context, builder, number, v[0]
    )


@intrinsic
def reduce_sum(_: Context, vector: NumbaType) -> Intrinsic:
    """Sum a vector's elements."""

    def lower(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        sums, count = values[0], WIDTH
        while count := count // 2:
            low, high = (
                builder.shuffle_vector(sums, sums, ir.VectorType(_INDEX, count)(list(half)))
                for half in (range(count), range(count, 2 * count))
            )
            sums = builder.fadd(low, high)
        return builder.extract_element(sums, _INDEX(0))

    return types.float32(vector), lower


@intrinsic
def pack_bits(_: Context, mask: NumbaType) -> Intrinsic:
    """Return an integer whose bit i is element i of `mask`."""

    def lower(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        return builder.zext(builder.bitcast(values[0], ir.IntType(WIDTH)), ir.IntType(64))

    return types.int64(mask), lower


@intrinsic
def count_trailing_zeros(_: Context, bits: NumbaType) -> Intrinsic:
    """Return the index of the lowest set bit."""
    return bits(bits), lambda context, builder, _, v: builder.cttz(v[0], cgutils.true_bit)


@intrinsic
def _round_to_integer(_: Context, vector: NumbaType) -> Intrinsic:
    def lower(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        numba_type = ir.FunctionType(_FLOATS, [_FLOATS])
        rint = cgutils.get_or_insert_function(builder.module, numba_type, f"llvm.rint.v{WIDTH}f32")
        return builder.call(rint, values)

    return vector_type(vector), lower


@intrinsic
def _exp2(_: Context, exponent: NumbaType) -> Intrinsic:
    def lower(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        biased = builder.add(builder.fptosi(values[0], _INTEGERS), _INTEGERS([127] * WIDTH))
        return builder.bitcast(builder.shl(biased, _INTEGERS([23] * WIDTH)), _FLOATS)

    return vector_type(exponent), lower


@inlined
def exp(x: Vector) -> Vector:
    """$e^x$ for $|x| < 87$, within 4 parts in a million: a power of 2 times a Taylor series."""
    exponent = _round_to_integer(x * (1 / math.log(2)))
    remainder = x - exponent * math.log(2)
    square = remainder * remainder
    higher_terms = (1 / 2 + remainder * (1 / 6)) + square * (1 / 24 + remainder * (1 / 120))
    return _exp2(exponent) * ((1 + remainder) + square * higher_terms)


def _get_element_pointer(
    context: Context, builder: ir.IRBuilder, numba_type: NumbaType, array: NumbaType, index: Vector
) -> Vector:
    start = context.make_array(numba_type)(context, builder, array).data
    return builder.bitcast(builder.gep(start, [index]), _FLOATS.as_pointer())


@intrinsic
def load(_: Context, array: NumbaType, index: Vector) -> Vector:
    """Load `WIDTH` elements of a contiguous float32 array, starting at `index`."""

    def lower(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        return builder.load(_get_element_pointer(context, builder, array, *values), align=4)

    return vector_type(array, types.int64), lower


@intrinsic
def add_to(_: Context, array: NumbaType, index: NumbaType, vector: NumbaType) -> Intrinsic:
    """Add a vector to `WIDTH` elements of a contiguous float32 array, starting at `index`."""

    def lower(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        address = _get_element_pointer(context, builder, array, *values[:2])
        added = builder.fadd(builder.load(address, align=4), values[2], flags=_FAST_MATH_FLAGS)
        builder.store(added, address, align=4)
        return context.get_dummy_value()

    return types.none(array, types.int64, vector), lower


@intrinsic
def view_vectors(_: Context, record: NumbaType) -> Intrinsic:
    """View a record of float32 arrays of length `WIDTH` so that its attributes are vectors."""

    def lower(
        context: Context, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value]
    ) -> ir.Value:
        return builder.bitcast(values[0], _RecordViewType.layout)

    return _RecordViewType(record)(record), lower


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _RecordViewType

    def generic_resolve(self, numba_type: _RecordViewType, name: str) -> NumbaType:  # type: ignore[override]
        return vector_type if name in numba_type.record.fields else None


def _get_field_pointer(
    builder: NumbaType, numba_type: _RecordViewType, start: ir.Value, name: str
) -> ir.Value:
    address = builder.gep(start, [_INDEX(numba_type.record.offset(name))])
    return builder.bitcast(address, _FLOATS.as_pointer())


@lower_getattr_generic(_RecordViewType)
def _load_field(
    context: Context, builder: ir.IRBuilder, numba_type: _RecordViewType, start: ir.Value, name: str
) -> ir.Value:
    return builder.load(_get_field_pointer(builder, numba_type, start, name), align=4)


@lower_setattr_generic(_RecordViewType)
def _store_field(
    context: Context, builder: ir.IRBuilder, signature: Signature, values: list[ir.Value], name: str
) -> None:
    builder.store(
        values[1], _get_field_pointer(builder, signature.args[0], values[0], name), align=4
    )
