"""The training loop that classifiers and language models share, with its checkpoints."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jaxtyping import Array, PyTree

from trialwise._utils.errors import InputError
from trialwise._utils.progress import SILENT, Progress
from trialwise._utils.validation import validate_count
from trialwise.io.model_file import ModelFile, open_model_file, save_model_file
from trialwise.io.output import PathLike, to_jsonable
from trialwise.spiking.networks.parameters import DECAYS, strip_channel_prefix
from trialwise.spiking.training.gradients import Loss, train_step
from trialwise.spiking.training.serialization import flatten_arrays, restore_arrays

CHECKPOINT_KIND = "spiking-checkpoint"
CHECKPOINT_INTERVAL_SECONDS = 30
VALIDATION_COUNT = 10


@cache  # an identical object avoids recompilation
def build_optimizer(
    steps: int, learning_rate: float, frozen: tuple[str, ...] = (), weight_decay: float = 0.0
) -> optax.GradientTransformation:
    """Return Muon for matrices and Adam otherwise, with linear warmup and cosine decay.

    Traces with similar time constants are nearly collinear, and Muon's orthogonalized updates are
    less sensitive to that than Adam's. Surrogate gradients can overflow in a long sequence, so they
    are clipped first. Parameters named in `frozen` are not updated. Each update shrinks
    matrices by `weight_decay` times the current learning rate.

    References:
        Jordan et al. (2024), "Muon: an optimizer for hidden layers in neural networks".
    """

    def assign_group(path: jax.tree_util.KeyPath, leaf: Array) -> str:
        name = str(getattr(path[-1], "key", ""))
        if name in frozen:
            return "frozen"
        if leaf.ndim == 2 and leaf.shape[1] > 3:
            return "matrix"
        return (
            "slow" if strip_channel_prefix(name) in (*DECAYS, "rec_weight", "coupling") else "other"
        )

    def get_matrix_axes(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda _: optax.contrib.MuonDimensionNumbers(), tree)

    adam = optax.scale_by_adam(b2=0.99)
    groups = {
        "matrix": optax.chain(
            optax.contrib.scale_by_muon(beta=0.9, weight_dimension_numbers=get_matrix_axes),
            optax.stateless_with_tree_map(lambda step, _: step * max(step.shape) ** 0.5 / 2),
            optax.add_decayed_weights(weight_decay),
        ),
        "slow": optax.chain(adam, optax.scale(0.35)),
        "other": adam,
        "frozen": optax.set_to_zero(),
    }
    warmup_steps = steps // 20 + 1
    return optax.chain(
        optax.stateless_with_tree_map(lambda g, _: jnp.clip(jnp.nan_to_num(g), -1e3, 1e3)),
        optax.clip_by_global_norm(1.0),
        optax.partition(groups, lambda tree: jax.tree.map_with_path(assign_group, tree)),
        optax.scale_by_learning_rate(
            optax.warmup_cosine_decay_schedule(
                learning_rate / warmup_steps,
                learning_rate,
                warmup_steps,
                max(steps, warmup_steps + 1),
                learning_rate / 100,
            )
        ),
    )


@dataclass(frozen=True)
class TrainingConfig[Model]:
    """The objective, data and schedule of a training run.

    Attributes:
        get_batch: Maps the update index and the carried state to a batch. It must be a pure
            function, so that a resumed run equals an uninterrupted one.
        validate: Maps a network to its validation error, which is minimized.
        format_error: Formats that error for the progress log.
        steps: The number of updates.
        pieces: The number of micro-batches per update.
        settings: Everything that determines the run. A checkpoint must match them.
        error_tolerance: A later model is kept if its error is at most this much above the lowest.
        implied_settings: The values of settings that a checkpoint of an earlier format lacks.
    """

    loss: Loss[Model]
    get_batch: Callable[[int, PyTree], PyTree]
    validate: Callable[[Model], float]
    format_error: Callable[[float], str]
    optimizer: optax.GradientTransformation
    steps: int
    pieces: int
    settings: Mapping[str, object]
    error_tolerance: float = 0.0
    implied_settings: Mapping[str, object] = field(default_factory=dict)


class _TrainingState(NamedTuple):
    arrays: tuple[PyTree, optax.OptState, PyTree, PyTree]  # current, optimizer, carry, best
    step: int = 0
    loss_sum: float = 0.0
    history: tuple[tuple[int, float, float], ...] = ()


def train_network[Model](
    model: Model,
    config: TrainingConfig[Model],
    *,
    carry: PyTree = None,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    progress: Progress = SILENT,
) -> tuple[Model, pd.DataFrame]:
    """Return the network with the lowest validation error, and the training history."""
    optimizer_state = eqx.filter_jit(config.optimizer.init)(eqx.filter(model, eqx.is_inexact_array))
    state = _TrainingState((model, optimizer_state, carry, model))
    if resume:
        state = _load_checkpoint(state, config, checkpoint)
        progress.log(f"Resuming after step {state.step:,} of {config.steps:,}.")
    last_save_time = time.monotonic()
    try:
        while state.step < config.steps:
            progress("Training", state.step, config.steps)
            state = _run_update(state, config, progress)
            if checkpoint and time.monotonic() - last_save_time > CHECKPOINT_INTERVAL_SECONDS:
                _save_checkpoint(state, config, checkpoint)
                last_save_time = time.monotonic()
    except KeyboardInterrupt:
        if checkpoint and state.step:
            progress.log(f"Stopping after step {state.step:,}. To continue, pass `resume=True`.")
        raise
    finally:
        if checkpoint and state.step:
            _save_checkpoint(state, config, checkpoint)
    progress("Training", config.steps, config.steps)
    columns = ["step", "training_loss", "validation_error"]
    return state.arrays[-1], pd.DataFrame(list(state.history), columns=columns)


def _run_update(
    state: _TrainingState, config: TrainingConfig, progress: Progress
) -> _TrainingState:
    model, optimizer_state, carry, best_model = state.arrays
    model, optimizer_state, loss, carry = train_step(
        model,
        config.optimizer,
        optimizer_state,
        config.loss,
        config.get_batch(state.step, carry),
        config.pieces,
    )
    step, loss_sum, history = state.step + 1, state.loss_sum + float(loss), state.history
    if not np.isfinite(loss_sum):
        raise InputError(f"The loss overflowed at step {step}. Give a lower `learning_rate`.")
    if step * VALIDATION_COUNT // config.steps > state.step * VALIDATION_COUNT // config.steps:
        error = config.validate(model)
        if all(error <= previous + config.error_tolerance for _, _, previous in history):
            best_model = model
        mean_loss = loss_sum / (step - (history[-1][0] if history else 0))
        history, loss_sum = (*history, (step, mean_loss, error)), 0.0
        score = config.format_error(error)
        progress.log(f"Step {step:,} of {config.steps:,}: loss {mean_loss:.3f}, {score}.")
    return _TrainingState((model, optimizer_state, carry, best_model), step, loss_sum, history)


def _save_checkpoint(state: _TrainingState, config: TrainingConfig, path: PathLike) -> None:
    settings = {"run": dict(config.settings), "position": state[1:]}
    save_model_file(
        ModelFile(CHECKPOINT_KIND, settings, flatten_arrays(state.arrays)), path, overwrite=True
    )


def _load_checkpoint(
    initial_state: _TrainingState, config: TrainingConfig, path: PathLike | None
) -> _TrainingState:
    if path is None or not Path(path).is_file():
        raise InputError(f"There is no checkpoint to resume at {path}. Omit `resume`.")
    with open_model_file(path, CHECKPOINT_KIND) as file:
        stored = {**config.implied_settings, **file.settings["run"]}
        for name, value in config.settings.items():
            if (previous := stored.get(name)) != to_jsonable(value):
                raise InputError(
                    f"{path} was made with {name} {previous}, not {value}. Resume with the "
                    "same data and options, or restart with `overwrite` instead of `resume`."
                )
        step, loss_sum, history = file.settings["position"]
        step = validate_count("step", step, 1, config.steps)
        history = [
            (validate_count("step", update, 1, step), float(loss), float(error))
            for update, loss, error in history
        ]
        return _TrainingState(
            restore_arrays(initial_state.arrays, file), step, float(loss_sum), tuple(history)
        )
