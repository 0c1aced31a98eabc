"""The loop over time, with gradient checkpointing."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

CACHE_ELEMENT_COUNT = 640_000
"""The largest array, in elements, whose computation stays in the CPU cache."""
MAX_UNCHUNKED_RECURRENT_SIZE = 10_000_000
SAVED_NAME = "saved"
"""The `checkpoint_name` of values that a step stores, because they are costly to recompute."""


def scan_with_checkpoints[Carry](
    step_function: Callable[[Carry, PyTree], tuple[Carry, PyTree]],
    carry: Carry,
    inputs: PyTree,
    *,
    recurrent: bool = False,
) -> tuple[Carry, PyTree]:
    """Run `lax.scan` with gradient checkpointing, because memory traffic dominates the time.

    Each step stores only its carry. For large `inputs` only each chunk does, and the
    backward pass recomputes the chunk within the cache. A `recurrent` step has a matrix product,
    which costs more to recompute, so it is chunked only to bound memory.
    """
    policy = jax.checkpoint_policies.save_only_these_names(SAVED_NAME)
    scan = partial(jax.lax.scan, jax.checkpoint(step_function, prevent_cse=False, policy=policy))
    first_input = jax.tree.leaves(inputs)[0]
    steps = len(first_input)
    max_size = MAX_UNCHUNKED_RECURRENT_SIZE if recurrent else CACHE_ELEMENT_COUNT
    if first_input.size <= max_size or steps < 16:
        return scan(carry, inputs)
    chunk_length = min(range(8, min(steps, 32) + 1), key=lambda k: (steps % k > 0, abs(k - 14)))
    end = steps - steps % chunk_length
    chunks = jax.tree.map(lambda x: x[:end].reshape(-1, chunk_length, *x.shape[1:]), inputs)
    carry, outputs = jax.lax.scan(jax.checkpoint(scan, prevent_cse=False), carry, chunks)
    outputs = jax.tree.map(lambda y: y.reshape(end, *y.shape[2:]), outputs)
    if end < steps:
        carry, remainder = scan(carry, jax.tree.map(lambda x: x[end:], inputs))
        outputs = jax.tree.map(lambda *parts: jnp.concatenate(parts), outputs, remainder)
    return carry, outputs
