"""Decorators that configure JAX for one function, and leave its global settings unchanged."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

import equinox as eqx
import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from trialwise._utils.cache_directory import MIN_COMPILE_SECONDS, create_cache_directory

MIN_OPTIMIZED_TRIALS = 50_000
FAST_COMPILATION: dict[str, Any] = {"xla_backend_optimization_level": 1}
"""Compiler options for loops over trials, which higher levels do not make faster."""


class _CacheScope:
    """Enables the persistent cache while any thread is inside, unless the user has set one."""

    def __init__(self) -> None:
        self._lock, self._depth = threading.Lock(), 0
        self._previous: dict[str, object] = {}

    def __enter__(self) -> None:
        with self._lock:
            self._depth += 1
            is_unset = self._depth == 1 and not jax.config.values["jax_compilation_cache_dir"]
            if is_unset and (directory := create_cache_directory()):
                settings = {
                    "jax_compilation_cache_dir": directory,
                    "jax_persistent_cache_min_compile_time_secs": MIN_COMPILE_SECONDS,
                }
                self._previous = {name: jax.config.values[name] for name in settings}
                self._apply_settings(settings)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0 and self._previous:
                self._apply_settings(self._previous)
                self._previous = {}

    @staticmethod
    def _apply_settings(settings: dict[str, object]) -> None:
        for name, value in settings.items():
            jax.config.update(name, value)
        reset_cache()  # JAX reads the directory only once


_CACHE_SCOPE = _CacheScope()


def cache_compilation[**Arguments, Output](
    function: Callable[Arguments, Output],
) -> Callable[Arguments, Output]:
    """Decorate `function` to reuse the programs that earlier processes compiled."""

    @wraps(function)
    def call_with_cache(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Output:
        with _CACHE_SCOPE:
            return function(*args, **kwargs)

    return call_with_cache


def jit_by_size[**Arguments, Output](
    function: Callable[Arguments, Output],
) -> Callable[[int], Callable[Arguments, Output]]:
    """Like `equinox.filter_jit`, for one pass over trials: call it as `f(trial_count)(...)`.

    Without LLVM's optimizations, code compiles 1.5 to 4 times faster and runs about 3 times more
    slowly. That pays below `MIN_OPTIMIZED_TRIALS`.
    """
    jit: Any = eqx.filter_jit
    unoptimized = jit(function, compiler_options={"xla_backend_optimization_level": 0})
    optimized = jit(function, compiler_options=FAST_COMPILATION)
    return lambda trial_count: unoptimized if trial_count < MIN_OPTIMIZED_TRIALS else optimized


def run_on_cpu[**Arguments, Output](
    function: Callable[Arguments, Output],
) -> Callable[Arguments, Output]:
    """Like `cache_compilation`, and prefer the CPU unless the caller has set a default device.

    Trial-by-trial models are long loops over small arrays, which a GPU runs more slowly.
    """

    @wraps(function)
    def call_on_cpu(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Output:
        device = jax.default_device.value
        if device is None and jax.default_backend() != "cpu":
            device = "cpu"
        with _CACHE_SCOPE, jax.default_device(device):
            return function(*args, **kwargs)

    return call_on_cpu
