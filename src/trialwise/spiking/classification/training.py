"""Training of a spiking classifier, with default hyperparameters for each kind of data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from trialwise._utils.jax_runtime import cache_compilation
from trialwise._utils.progress import SILENT, Progress
from trialwise._utils.validation import (
    validate_as,
    validate_count,
    validate_number,
    validate_range,
    validate_seed,
)
from trialwise.io.output import PathLike
from trialwise.spiking.cell import get_layer_kind
from trialwise.spiking.classification.architecture import (
    build_classifier_network,
    calibrate_network,
)
from trialwise.spiking.classification.baselines import train_baselines
from trialwise.spiking.classification.classifier import (
    FORMAT_1_SETTINGS,
    Classifier,
    compute_logits,
    predict_sequences,
)
from trialwise.spiking.classification.evaluation import Evaluation
from trialwise.spiking.classification.objective import (
    CrossEntropy,
    build_batch_sampler,
    compute_accuracy,
    compute_error_tolerance,
    count_updates,
    sample_calibration_batch,
)
from trialwise.spiking.datasets.sequences import Dataset, DataSource, read_sequences
from trialwise.spiking.networks.network import Network
from trialwise.spiking.training.gradients import count_pieces
from trialwise.spiking.training.loop import TrainingConfig, build_optimizer, train_network

THRESHOLDS = ("threshold", "pos_threshold", "neg_threshold")
"""Parameters that are not trained. The preceding projection makes them redundant, and above 2
(above 1 if ternary) the gradient through a subtractive reset grows at every step."""


class Hyperparameters(NamedTuple):
    """The settings of `train_classifier` whose defaults depend on the data.

    By default `epochs` is raised to give `min_updates`, but not above `max_epochs`.
    """

    layer: str = "SLIB"
    hidden: tuple[int, ...] = (64, 64)
    init: str = "uniform"
    reset: str = "zero"
    adaptation: str = "none"
    recurrent: bool = False
    epochs: float = 3
    min_updates: int = 1500
    max_epochs: int = 100
    batch_size: int = 32
    learning_rate: float = 0.04
    firing_penalty: float = 1.0
    input_gain: float = 1.0
    input_noise: float = 0.0
    mixup: float = 0.0
    weight_decay: float = 0.0


TASK_DEFAULTS = {
    "rate": Hyperparameters(hidden=(128,), init="sequence-length", epochs=2, learning_rate=0.05),
    "sequential": Hyperparameters(hidden=(32, 32, 32, 64)),
    "shuffled": Hyperparameters("LIB", (128,), epochs=1, learning_rate=0.15, firing_penalty=25.0),
    None: Hyperparameters(),
}
SMALL_DATA_DEFAULTS = Hyperparameters(
    hidden=(128,), recurrent=True, max_epochs=400, input_noise=0.35, mixup=0.5
)
STEP_LABEL_DEFAULTS = Hyperparameters(
    layer="LIB",
    hidden=(32, 32, 32),
    reset="subtract",
    adaptation="current",
    min_updates=2000,
    batch_size=8,
    learning_rate=0.1,
    firing_penalty=0.5,
    input_gain=2.0,
    weight_decay=0.02,
)
MAX_SMALL_DATA_SEQUENCES = 500


@dataclass(frozen=True, eq=False, repr=False)
class Classification(Evaluation):
    """An `Evaluation` with the training `data` and `history`."""

    data: Dataset
    history: pd.DataFrame

    def summary(self) -> dict[str, object]:
        """Return the content of `summary.json`."""
        return super().summary() | {"history": self.history.to_dict("records")}


@cache_compilation
def train_classifier(
    data: DataSource | Dataset = None,
    task: str | None = None,
    *,
    layer: str | None = None,
    hidden: Sequence[int] | None = None,
    init: str | None = None,
    reset: str | None = None,
    adaptation: str | None = None,
    recurrent: bool | None = None,
    epochs: float | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    firing_penalty: float | None = None,
    input_noise: float | None = None,
    mixup: float | None = None,
    weight_decay: float | None = None,
    input_gain: float | None = None,
    baselines: bool = True,
    shrink: int = 1,
    seed: int = 0,
    checkpoint: PathLike | None = None,
    resume: bool = False,
    progress: Progress = SILENT,
) -> Classification:
    """Train a spiking classifier, and score it once on the test set.

    An argument that is None takes a default that depends on the task, the labels and the
    number of sequences.

    Args:
        data: The labeled sequences; see `read_sequences`.
        task: How images are converted to sequences; see `read_sequences`.
        layer: The name of the hidden layers.
        hidden: The width of each hidden layer.
        init: The initializer; see `initial_values`.
        reset: `"zero"`, which NIR can express, or `"subtract"`.
        adaptation: `"none"`, `"threshold"` or `"current"`; see `layer`.
        recurrent: Whether each hidden layer has a recurrent weight matrix.
        epochs: The number of passes over the training set. It may be fractional.
        batch_size: The number of sequences per update.
        learning_rate: The peak learning rate.
        firing_penalty: The weight in the loss of each hidden layer's `firing_rate_penalty`.
        input_noise: The standard deviation of Gaussian noise that is added to training inputs, as
            a multiple of each feature's own.
        mixup: The largest weight, from 0 to 1, with which a training sequence and its label are
            blended with another's.
        weight_decay: The fraction by which each update shrinks weight matrices, per unit of
            learning rate.
        input_gain: A factor on the calibrated scale of each hidden layer's input.
        baselines: Whether to train a linear and a GRU baseline too.
        shrink: The factor by which images are downsampled.
        seed: Random seed for initialization, batch order and input noise.
        checkpoint: A file in which the run is saved every 30 seconds and when it stops.
        resume: Whether to continue from `checkpoint`, with the result of an uninterrupted run.
        progress: A progress callback.

    Returns:
        The model, its test predictions and the training history.
    """
    validate_seed(seed)
    data = read_sequences(data, task, shrink=shrink)
    arguments = {
        "layer": layer,
        "hidden": hidden,
        "init": init,
        "reset": reset,
        "adaptation": adaptation,
        "recurrent": recurrent,
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "firing_penalty": firing_penalty,
        "input_noise": input_noise,
        "mixup": mixup,
        "weight_decay": weight_decay,
        "input_gain": input_gain,
    }
    settings = _resolve_settings(data, arguments) | {
        "baselines": validate_as(bool, baselines, "baselines"),
        "seed": seed,
    }
    network = build_classifier_network(settings, len(data.classes))
    progress.log(repr(data))
    rng = np.random.default_rng([seed, 0])
    sample = sample_calibration_batch(data.train, rng)
    network, history = train_network(
        calibrate_network(network, sample, settings["input_gain"], rng),
        _build_training_config(data, settings),
        checkpoint=checkpoint,
        resume=resume,
        progress=progress,
    )
    trained_baselines = train_baselines(data, settings, progress) if baselines else None
    model = Classifier(network, data.classes, settings, trained_baselines)
    return Classification.from_sequences(model, data.test, seed, data=data, history=history)


def _resolve_settings(data: Dataset, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the description of `data`, and the validated `arguments` with defaults filled in."""
    train = data.train
    defaults = TASK_DEFAULTS[train.task]
    if train.has_step_labels:
        defaults = STEP_LABEL_DEFAULTS
    elif train.task is None and len(train) <= MAX_SMALL_DATA_SEQUENCES:
        defaults = SMALL_DATA_DEFAULTS
    given = {name: value for name, value in arguments.items() if value is not None}
    if not get_layer_kind(given.get("layer", defaults.layer)).spiking:
        defaults = defaults._replace(adaptation="none", recurrent=False, firing_penalty=0.0)
    values = defaults._replace(**given)
    batch_size = validate_count("batch_size", values.batch_size, 1, 4096)
    small_data_epochs = round(values.min_updates * batch_size / len(train))
    epochs = given.get("epochs", max(values.epochs, min(values.max_epochs, small_data_epochs)))
    return {
        "task": train.task,
        "shrink": data.shrink,
        "steps": train.shape[0],
        "features": train.shape[1],
        "step_labels": train.has_step_labels,
        "fixed_length": train.has_fixed_length,
        "zero_padding": data.zero_padding,
        "data": data.fingerprint,
        "test_given": data.test_given,
        "layer": get_layer_kind(values.layer, values.reset, values.adaptation).name,
        "hidden": np.atleast_1d(values.hidden).tolist(),
        "init": values.init,
        "reset": values.reset,
        "adaptation": values.adaptation,
        "recurrent": validate_as(bool, values.recurrent, "recurrent"),
        "epochs": float(validate_range("epochs", epochs, 0, 1e6)),
        "batch_size": batch_size,
        "learning_rate": float(validate_range("learning_rate", values.learning_rate, 0, 100)),
        "firing_penalty": validate_number("firing_penalty", values.firing_penalty),
        "input_noise": validate_number("input_noise", values.input_noise),
        "mixup": validate_number("mixup", values.mixup, 0, 1),
        "weight_decay": validate_number("weight_decay", values.weight_decay, 0, 1),
        "input_gain": validate_number("input_gain", values.input_gain, above=True),
    }


def _build_training_config(data: Dataset, settings: dict[str, Any]) -> TrainingConfig[Network]:
    def compute_error_rate(network: Network) -> float:
        predictions = predict_sequences(network, data.validation, settings["seed"])
        return 1 - compute_accuracy(predictions.probabilities, data.validation)

    update_count = count_updates(data, settings)
    labeled_fraction = float(data.train.label_mask.mean())
    max_width = max(settings["features"], *settings["hidden"])
    return TrainingConfig(
        loss=CrossEntropy(compute_logits, labeled_fraction, settings["firing_penalty"]),
        get_batch=build_batch_sampler(data, settings),
        validate=compute_error_rate,
        format_error=lambda error: f"validation accuracy {1 - error:.1%}",
        optimizer=build_optimizer(
            update_count, settings["learning_rate"], THRESHOLDS, settings["weight_decay"]
        ),
        steps=update_count,
        pieces=count_pieces(
            settings["batch_size"], settings["steps"], max_width, recurrent=settings["recurrent"]
        ),
        settings=settings,
        error_tolerance=compute_error_tolerance(data.validation),
        implied_settings=FORMAT_1_SETTINGS,
    )
