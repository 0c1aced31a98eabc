"""Numba kernels for matrix products that skip zeros, registered with XLA's C interface (FFI).

XLA has no fast way to list the nonzero entries of a row. As FFI handlers, the kernels run inside
compiled loops, without the interpreter, and programs that call them can be cached.
"""

import ctypes
from functools import cache

import jax
import numba
import numpy as np
from numba import types
from numba.core.types.function_type import CompileResultWAP

from trialwise._utils import simd
from trialwise._utils.numba_cache import enable_disk_cache

TARGET = "trialwise_sparse_product"
API_MAJOR, API_MINOR = 0, 6
"""The version of `xla/ffi/api/c_api.h` that the offsets below follow. XLA rejects a handler of a
version that it does not support."""

# Offsets in 8-byte words: XLA_FFI_CallFrame, XLA_FFI_Buffer, XLA_FFI_Metadata_Extension, and the
# pair of version numbers in XLA_FFI_Metadata.
_FRAME_EXTENSION, _FRAME_ARGUMENTS, _FRAME_RESULTS = 1, 9, 14
_BUFFER_DATA, _BUFFER_RANK, _BUFFER_DIMENSIONS = 3, 4, 5
_EXTENSION_TYPE, _EXTENSION_METADATA, _METADATA_VERSION = 1, 3, 3
_METADATA_TYPE = 1


@cache
def register_kernel() -> bool:
    """Compile the handler and register it as `TARGET`; return whether XLA accepts it."""
    if ctypes.sizeof(ctypes.c_void_p) != 8 or numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return False
    _handle_call.compile((types.intp,))
    address = CompileResultWAP(_handle_call.overloads[types.intp,]).__wrapper_address__()
    jax.devices("cpu")  # until the backend exists, a registration is deferred and cannot fail
    try:
        capsule = jax.ffi.pycapsule(ctypes.c_void_p(address))  # type: ignore[arg-type]
        jax.ffi.register_ffi_target(TARGET, capsule, platform="cpu")
    except jax.errors.JaxRuntimeError:
        return False
    return True


@simd.intrinsic
def _to_pointer(_: simd.Context, address: simd.NumbaType) -> simd.Intrinsic:
    return types.voidptr(address), lambda context, builder, _, values: builder.inttoptr(
        values[0], context.get_value_type(types.voidptr)
    )


@simd.inlined
def _read_word(address: int, offset: int) -> int:
    return numba.carray(_to_pointer(address), offset + 1, np.intp)[offset]


@simd.inlined
def _view_matrix(buffer: int) -> np.ndarray:
    """View a float32 `XLA_FFI_Buffer` as a matrix, by its last two dimensions."""
    dimensions, rank = _read_word(buffer, _BUFFER_DIMENSIONS), _read_word(buffer, _BUFFER_RANK)
    shape = _read_word(dimensions, rank - 2), _read_word(dimensions, rank - 1)
    return numba.carray(_to_pointer(_read_word(buffer, _BUFFER_DATA)), shape, np.float32)


@simd.inlined
def _find_zeros(sparse: np.ndarray, row: int, start: int) -> int:
    """Return a bit for each of `simd.WIDTH` entries from column `start`. NaN is not zero."""
    values = simd.load(sparse, row * sparse.shape[1] + start)
    return simd.pack_bits(values >= 0) & simd.pack_bits(values <= 0)


@simd.inlined
def _list_nonzeros(sparse: np.ndarray, first: int, second: int, columns: np.ndarray) -> int:
    """Write the columns in which either of two rows is nonzero, and return their count."""
    width, count = sparse.shape[1], 0
    for start in range(0, width - simd.WIDTH + 1, simd.WIDTH):
        zeros = _find_zeros(sparse, first, start) & _find_zeros(sparse, second, start)
        bits = zeros ^ (2**simd.WIDTH - 1)
        while bits:
            columns[np.uintp(count)] = start + simd.count_trailing_zeros(bits)
            count, bits = count + 1, bits & (bits - 1)
    for column in range(width - width % simd.WIDTH, width):
        columns[np.uintp(count)] = column
        count += (sparse[first, column] != 0) | (sparse[second, column] != 0)
    return count


@simd.inlined
def _multiply_matrices(
    sparse: np.ndarray, dense: np.ndarray, result: np.ndarray, transpose: bool
) -> None:
    """Set `result` to `sparse @ dense`, or to `sparse.T @ dense`.

    Rows are taken in pairs, which halves the memory traffic where they are not sparse. A last,
    odd row is paired with itself. The width of `dense` is a multiple of `simd.WIDTH`.
    """
    width, columns = dense.shape[1], np.empty(sparse.shape[1], np.uint32)
    result.fill(0)
    for first in range(0, len(sparse), 2):
        second = min(first + 1, len(sparse) - 1)
        count = _list_nonzeros(sparse, first, second, columns)
        first_values, second_values = sparse[first], sparse[second]
        for start in range(0, width, simd.WIDTH):
            first_vector = second_vector = simd.broadcast(0.0)
            if transpose:
                first_vector = simd.load(dense, first * width + start)
                if second > first:
                    second_vector = simd.load(dense, second * width + start)
                for index in range(count):
                    column = columns[np.uintp(index)]
                    total = first_values[column] * first_vector
                    total += second_values[column] * second_vector
                    simd.add_to(result, column * width + start, total)
            else:
                for index in range(count):
                    column = columns[np.uintp(index)]
                    vector = simd.load(dense, column * width + start)
                    first_vector += first_values[column] * vector
                    second_vector += second_values[column] * vector
                simd.add_to(result, first * width + start, first_vector)
                if second > first:
                    simd.add_to(result, second * width + start, second_vector)


@enable_disk_cache
@simd.jit(no_cfunc_wrapper=False, error_model="numpy")
def _handle_call(frame: int) -> int:
    """Serve an `XLA_FFI_CallFrame`, and return a null error pointer.

    A result with a leading axis of size 1 requests the transposed product.
    """
    extension = _read_word(frame, _FRAME_EXTENSION)
    if extension and np.int32(_read_word(extension, _EXTENSION_TYPE)) == _METADATA_TYPE:
        metadata = _read_word(extension, _EXTENSION_METADATA)
        version = numba.carray(_to_pointer(metadata + 8 * _METADATA_VERSION), 2, np.int32)
        version[0], version[1] = API_MAJOR, API_MINOR
        return 0
    arguments = _read_word(frame, _FRAME_ARGUMENTS)
    result = _read_word(_read_word(frame, _FRAME_RESULTS), 0)
    sparse, dense = _view_matrix(_read_word(arguments, 0)), _view_matrix(_read_word(arguments, 1))
    transpose = _read_word(result, _BUFFER_RANK) == 3
    _multiply_matrices(sparse, dense, _view_matrix(result), transpose)
    return 0
