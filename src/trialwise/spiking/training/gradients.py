"""One training step, with gradients accumulated over cache-sized micro-batches in threads."""

from collections.abc import Callable
from functools import cache
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from trialwise._utils.threads import get_thread_count, map_in_threads
from trialwise.spiking.networks.scan import CACHE_ELEMENT_COUNT

type Loss[Model] = Callable[[Model, PyTree], tuple[Array, PyTree]]
MAX_PIECES = 16


def count_pieces(batch_size: int, steps: int, width: int, *, recurrent: bool = False) -> int:
    """Choose the number of equal micro-batches for `train_step`.

    Args:
        batch_size: The number of sequences in a batch.
        steps: The sequence length.
        width: The size of the widest layer or input.
        recurrent: Whether a layer has recurrent weights. Every step then reads their matrix, so a
            micro-batch keeps at least 4 sequences, or up to 16 for wide layers.

    Returns:
        The smallest divisor of `batch_size` for which a micro-batch fits the CPU cache; 1 on a GPU.
    """
    if jax.default_backend() != "cpu":
        return 1
    min_size = min(max(width // 32, 4), 16) if recurrent else 1
    max_count = min(MAX_PIECES, max(batch_size // min_size, 1))
    divisors = [count for count in range(1, max_count + 1) if batch_size % count == 0]
    return next(
        (count for count in divisors if batch_size // count * steps * width <= CACHE_ELEMENT_COUNT),
        divisors[-1],
    )


def train_step[Model](
    model: Model,
    optimiser: optax.GradientTransformation,
    optimiser_state: optax.OptState,
    loss: Loss[Model],
    batch: PyTree,
    pieces: int = 1,
) -> tuple[Model, optax.OptState, Array, PyTree]:
    """Apply one optimizer update for the gradient of the mean loss.

    Args:
        model: PyTree Equinox module.
        optimiser: optax.GradientTransformation Optax optimiser.
        optimiser_state: At first `optimiser.init(equinox.filter(model, equinox.is_inexact_array))`.
        loss: Maps the model and a micro-batch to the mean loss and per-example auxiliary outputs,
            such as final states, or None.
        batch: Arrays with examples first.
        pieces: From `count_pieces`. It changes the speed, and the result only by rounding.

    Returns:
        The updated model and optimizer state, the mean loss, and the auxiliary outputs.
    """
    shard_count = max(count for count in range(1, get_thread_count() + 1) if pieces % count == 0)

    def get_shard(shard: int) -> PyTree:
        def slice_array(array: Array) -> PyTree:
            return np.asarray(array).reshape(
                shard_count, pieces // shard_count, -1, *array.shape[1:]
            )[shard]

        return jax.tree.map(slice_array, batch)

    if shard_count == 1:
        return _compile_function(_accumulate_and_apply)(
            loss, model, optimiser, optimiser_state, get_shard(0)
        )
    shard_results = map_in_threads(
        lambda shard: _compile_function(_accumulate_gradients)(loss, model, get_shard(shard)),
        range(shard_count),
    )
    return _compile_function(_apply_gradients)(model, optimiser, optimiser_state, shard_results)


@cache
def _compile_function(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    # XLA leaves half of a 512-bit vector unit idle unless asked. Other processors ignore this.
    options: dict[str, Any] = {"compiler_options": {"xla_cpu_prefer_vector_width": 512}}
    return eqx.filter_jit(function, **options)


def _accumulate_gradients(
    loss: Loss, model: PyTree, pieces: PyTree
) -> tuple[PyTree, tuple[Array, PyTree]]:
    """Return the sum of the micro-batches' gradients, and their losses and auxiliary outputs."""

    def add_gradient(total: PyTree, piece: PyTree) -> tuple[PyTree, PyTree]:
        result, gradient = eqx.filter_value_and_grad(loss, has_aux=True)(model, piece)
        return jax.tree.map(jnp.add, total, gradient), result

    zeros = jax.tree.map(jnp.zeros_like, eqx.filter(model, eqx.is_inexact_array))
    return jax.lax.scan(add_gradient, zeros, pieces)


def _apply_gradients(
    model: PyTree,
    optimiser: optax.GradientTransformation,
    state: optax.OptState,
    shard_results: list[PyTree],
) -> PyTree:
    totals, results = zip(*shard_results, strict=True)
    losses, extras = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *results)
    gradient = jax.tree.map(lambda *leaves: sum(leaves) / len(losses), *totals)
    updates, state = optimiser.update(gradient, state, eqx.filter(model, eqx.is_inexact_array))
    extras = jax.tree.map(lambda pieces: pieces.reshape(-1, *pieces.shape[2:]), extras)
    return eqx.apply_updates(model, updates), state, losses.mean(), extras


def _accumulate_and_apply(
    loss: Loss,
    model: PyTree,
    optimiser: optax.GradientTransformation,
    state: optax.OptState,
    pieces: PyTree,
) -> PyTree:
    return _apply_gradients(model, optimiser, state, [_accumulate_gradients(loss, model, pieces)])
