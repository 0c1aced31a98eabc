"""A trained spiking classifier of sequences or of their steps, and its model file."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike
from pydantic import StrictBool

from trialwise._utils.errors import InputError
from trialwise._utils.validation import validate_as, validate_count
from trialwise.io.model_file import ModelFile, Saveable, require
from trialwise.spiking.classification.architecture import build_classifier_network
from trialwise.spiking.classification.baselines import Baselines, build_baselines
from trialwise.spiking.datasets.arrays import validate_sequences
from trialwise.spiking.datasets.sequences import TASKS, Arrays, Batch, Sequences
from trialwise.spiking.networks.network import Network
from trialwise.spiking.training.serialization import flatten_arrays, restore_arrays

FORMAT_1_SETTINGS: dict[str, Any] = {
    "reset": "subtract",
    "adaptation": "none",
    "recurrent": False,
    "step_labels": False,
    "fixed_length": True,
    "zero_padding": False,
    "input_gain": 1.0,
    "input_noise": 0.0,
    "mixup": 0.0,
    "weight_decay": 0.0,
    "baselines": False,
}
"""The settings that files of format 1 imply and do not store."""


class Predictions(NamedTuple):
    """Class `probabilities` for each label, and `[sequences, hidden layers]` `spike_counts`."""

    probabilities: np.ndarray
    spike_counts: np.ndarray


@dataclass(frozen=True, eq=False)
class Classifier(Saveable):
    """A trained `network`, the names of its `classes`, and its training `settings`.

    `baselines` are conventional models that were trained on the same sequences, or None.
    """

    kind = "spiking-classifier"

    network: Network
    classes: tuple[int | str, ...]
    settings: Mapping[str, Any]
    baselines: Baselines | None = None

    def __repr__(self) -> str:
        settings = self.settings
        widths = [settings["features"], *settings["hidden"], len(self.classes)]
        options = "recurrent " * settings["recurrent"]
        options += "adaptive " * (settings["adaptation"] != "none")
        return f"{options}{settings['layer']} classifier, {'-'.join(map(str, widths))}"

    def probabilities(
        self, x: Arrays, mask: ArrayLike | None = None, *, lengths: ArrayLike | None = None
    ) -> np.ndarray:
        """Compute class probabilities.

        Args:
            x: `[sequences, time, features]`, or a list of sequences of different lengths.
            mask: `[sequences, time]`, true at the real steps of a padded `x`.
            lengths: Instead of `mask`, the number of real steps at the start of each sequence.

        Returns:
            `[sequences, classes]`. For a model of step labels, `[sequences, time, classes]`, with
            NaN at masked steps.
        """
        x, mask = validate_sequences(x, mask, lengths)
        labels = np.zeros(x.shape[: 1 + self.settings["step_labels"]], np.int32)
        sequences = Sequences(x, labels, None, mask)
        sequences = sequences.mask_zero_padding(self.settings["zero_padding"])
        self.check(sequences)
        return predict_sequences(self.network, sequences, 0).probabilities

    def predict(
        self, x: Arrays, mask: ArrayLike | None = None, *, lengths: ArrayLike | None = None
    ) -> np.ndarray:
        """Return the most probable label of each sequence or step; see `probabilities`.

        If there are masked steps, step labels are returned as a NumPy masked array.
        """
        probabilities = self.probabilities(x, mask, lengths=lengths)
        labels = np.array(self.classes)[probabilities.argmax(axis=-1)]
        is_masked = np.isnan(probabilities[..., 0])
        return np.ma.masked_array(labels, is_masked) if is_masked.any() else labels

    def check(self, sequences: Sequences) -> None:
        """Raise `InputError` unless `sequences` have the form of the training sequences."""
        settings = self.settings
        if sequences.has_step_labels != settings["step_labels"]:
            unit = "step" if settings["step_labels"] else "sequence"
            raise InputError(f"The model is trained on a label for each {unit}. Give such labels.")
        shape = settings["steps"], settings["features"]
        sequences.validate_shape(*shape, fixed_length=settings["fixed_length"])

    def to_model_file(self) -> ModelFile:
        """Return the settings, the class names and the arrays of the network and baselines."""
        settings = {**self.settings, "classes": self.classes}
        return ModelFile(self.kind, settings, flatten_arrays((self.network, self.baselines)))

    @classmethod
    def from_model_file(cls, file: ModelFile) -> Self:
        """Rebuild the network from its settings and restore its arrays."""
        settings = FORMAT_1_SETTINGS | file.settings
        classes = tuple(settings.pop("classes"))
        require({*map(type, classes)} in ({int}, {str}, {bool}), "classes must share one type")
        require(settings["task"] in (None, *TASKS), "its task is unknown")
        # A stored file may name the padded side.
        settings["zero_padding"] = settings["zero_padding"] in (True, "start", "end")
        for name in ("steps", "features", "shrink"):
            validate_count(name, settings[name])
        for name in ("recurrent", "step_labels", "fixed_length", "baselines"):
            validate_as(StrictBool, settings[name], name)
        network = build_classifier_network(settings, len(classes))
        baselines = build_baselines(settings, len(classes)) if settings["baselines"] else None
        network, baselines = restore_arrays((network, baselines), file)
        return cls(network, classes, settings, baselines)


def compute_logits(network: Network, batch: Batch) -> tuple[Array, list[Array]]:
    """Return logits for each of `batch.labels`, and each hidden layer's output with time first."""
    mask = None if batch.mask is None else batch.mask.T
    outputs, states = Network(network.stages[:-1]).outputs(batch.x.swapaxes(0, 1), mask=mask)
    readout = network.stages[-1]
    if batch.labels.ndim == 1:
        return readout(states[-1]["mem"]), outputs[1:-1:2]
    return readout(outputs[-1]).swapaxes(0, 1), outputs[1:-1:2]


def predict_sequences(network: Network, sequences: Sequences, seed: int) -> Predictions:
    """Run a classifier's network on `sequences`. `seed` seeds any input noise."""
    width = max(cell.n for cell in network.layers)
    predict_batch = partial(_predict_batch, network)
    rng = np.random.default_rng(seed)
    predictions = Predictions(*sequences.map_batches(predict_batch, width, rng))
    predictions.probabilities[~sequences.label_mask] = np.nan
    return predictions


@eqx.filter_jit
def _predict_batch(network: Network, batch: Batch) -> tuple[Array, Array]:
    logits, outputs = compute_logits(network, batch)
    spike_counts = [(output != 0).sum(axis=(0, 2)) for output in outputs]
    return jax.nn.softmax(logits), jnp.stack(spike_counts, axis=1)
