"""Matrix products with a left factor that is mostly zeros, as spikes are.

One JAX primitive gives the product and its weight gradient. It is a dense product except on a CPU
in float32, where it runs in `sparse_kernels`.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

MIN_MULTIPLY_ADD_COUNT, MAX_WEIGHT_COUNT, MIN_WIDTH = 2**22, 2**17, 32
MAX_DENSITY, DENSITY_SAMPLE_STRIDE = 0.5, 17


def is_sparse_faster(row_count: int, weight: Array) -> bool:
    """Return whether `weight` fits the CPU cache, and its product justifies loading the kernel."""
    return (
        jax.default_backend() == "cpu"
        and weight.dtype == jnp.float32
        and min(weight.shape) >= MIN_WIDTH
        and weight.size <= MAX_WEIGHT_COUNT
        and row_count * weight.size >= MIN_MULTIPLY_ADD_COUNT
    )


def multiply_sparse(
    sparse: Float[Array, "*rows inputs"],
    dense: Array,
    *,
    transpose: bool = False,
    check_density: bool = True,
) -> Array:
    """Return `sparse @ dense`, or with `transpose` the sum over rows of their outer products.

    With `check_density`, a `sparse` that is mostly nonzero gets a dense product at run time.
    """
    result = _PRODUCT.bind(
        sparse.reshape(-1, sparse.shape[-1]),
        dense.reshape(-1, dense.shape[-1]),
        transpose=transpose,
        check_density=check_density,
    )
    return result if transpose else result.reshape(*sparse.shape[:-1], -1)


def _multiply_dense(sparse: Array, dense: Array, *, transpose: bool, **_: bool) -> Array:
    return (sparse.mT if transpose else sparse) @ dense


def _multiply_on_cpu(sparse: Array, dense: Array, *, transpose: bool, check_density: bool) -> Array:
    from trialwise._utils.simd import WIDTH
    from trialwise.spiking.networks.sparse_kernels import TARGET, register_kernel

    multiply_dense = partial(_multiply_dense, transpose=transpose)
    if not sparse.dtype == dense.dtype == jnp.float32 or not register_kernel():
        return multiply_dense(sparse, dense)

    def call_kernel(sparse: Array, dense: Array) -> Array:
        padded = jnp.pad(dense, [(0, 0), (0, -dense.shape[1] % WIDTH)])
        shape = sparse.shape[transpose], padded.shape[1]
        result = jax.ShapeDtypeStruct((1,) * transpose + shape, jnp.float32)
        return jax.ffi.ffi_call(TARGET, result)(sparse, padded).reshape(shape)[:, : dense.shape[1]]

    if not check_density:
        return call_kernel(sparse, dense)
    density = jnp.mean(sparse[::DENSITY_SAMPLE_STRIDE] != 0)
    return jax.lax.cond(density < MAX_DENSITY, call_kernel, multiply_dense, sparse, dense)


def _infer_result(
    sparse: jax.core.ShapedArray, dense: jax.core.ShapedArray, *, transpose: bool, **_: bool
) -> jax.core.ShapedArray:
    return dense.update(shape=(sparse.shape[transpose], dense.shape[1]), weak_type=False)


def _transpose_product(
    cotangent: Array, sparse: Array, _: object, *, transpose: bool, **options: bool
) -> tuple[None, Array]:
    cotangent = ad.instantiate_zeros(cotangent)
    return None, _PRODUCT.bind(sparse, cotangent, transpose=not transpose, **options)


def _batch_product(
    factors: tuple[Array, Array], axes: tuple[int | None, int | None], *, transpose: bool, **_: bool
) -> tuple[Array, int]:
    return jax.vmap(partial(_multiply_dense, transpose=transpose), tuple(axes))(*factors), 0


_PRODUCT = Primitive("sparse_product")
_PRODUCT.def_impl(jax.jit(_PRODUCT.bind, static_argnames=("transpose", "check_density")))
_PRODUCT.def_abstract_eval(_infer_result)
mlir.register_lowering(_PRODUCT, mlir.lower_fun(_multiply_dense, multiple_results=False))
mlir.register_lowering(_PRODUCT, mlir.lower_fun(_multiply_on_cpu, multiple_results=False), "cpu")
ad.defjvp(
    _PRODUCT,
    lambda tangent, _, dense, **options: _multiply_dense(tangent, dense, **options),
    lambda tangent, sparse, _, **options: _PRODUCT.bind(sparse, tangent, **options),
)
ad.primitive_transposes[_PRODUCT] = _transpose_product
batching.primitive_batchers[_PRODUCT] = _batch_product
