"""A classifier's accuracy and cost on held-out sequences, beside those of its baselines."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtri

from trialwise._utils.display import ReprMixin
from trialwise._utils.errors import InputError
from trialwise._utils.jax_runtime import cache_compilation
from trialwise._utils.validation import validate_seed
from trialwise.inference.intervals import CONFIDENCE_LEVEL, compute_mean_interval
from trialwise.io.output import PathLike
from trialwise.io.result import Result
from trialwise.spiking.classification.classifier import Classifier, predict_sequences
from trialwise.spiking.classification.objective import compute_accuracy
from trialwise.spiking.datasets.sequences import (
    DataSource,
    Sequences,
    compute_fingerprint,
    hold_out_test_set,
    is_image_source,
    read_splits,
)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(ReprMixin, Result):
    """A classifier's predictions for some test `sequences`.

    Attributes:
        probabilities: The class probabilities for each label; NaN at masked steps.
        firing_rates: Each hidden layer's spikes per neuron and step; NaN if it does not spike.
        baseline_accuracies: The accuracy of the `"linear"` and `"gru"` baselines, if trained.
    """

    model: Classifier
    sequences: Sequences
    probabilities: np.ndarray
    firing_rates: np.ndarray
    baseline_accuracies: dict[str, float]

    @classmethod
    def from_sequences(
        cls, model: Classifier, sequences: Sequences, seed: int, **fields: object
    ) -> Self:
        """Run the model and its baselines, all with the same input noise."""
        probabilities, spike_counts = predict_sequences(model.network, sequences, seed)
        neuron_steps = sequences.step_mask.sum() * np.array(model.settings["hidden"])
        rates = spike_counts.sum(axis=0) / neuron_steps
        if not model.network.layers[0].kind.spiking:
            rates[:] = np.nan
        accuracies = {}
        if model.baselines is not None:
            for name in ("linear", "gru"):
                rng = np.random.default_rng(seed)
                scores = getattr(model.baselines, name).score_classes(sequences, rng)
                accuracies[name] = compute_accuracy(scores, sequences)
        return cls(model, sequences, probabilities, rates, accuracies, **fields)

    def __repr__(self) -> str:
        low, high = self.interval
        text = (
            f"{self.model}: {self.accuracy:.2%} {'of steps ' * self.sequences.has_step_labels}"
            f"correct on {len(self.sequences):,} test sequences "
            f"({CONFIDENCE_LEVEL:.0%} interval {low:.1%} to {high:.1%})."
        )
        if not np.isnan(self.firing_rate):
            text += f" Spikes per neuron and step: {self.firing_rate:.3f}."
        if self.baseline_accuracies:
            text += " Baselines: linear {linear:.2%}, GRU {gru:.2%}.".format(
                **self.baseline_accuracies
            )
        return text

    def _get_repr_parts(self) -> list[str | pd.DataFrame]:
        confusion = self.confusion.reset_index(names="true class", allow_duplicates=True)
        return [repr(self), self.comparison, confusion]

    def summary(self) -> dict[str, object]:
        """Return the content of `summary.json`."""
        return {
            "test_accuracy": self.accuracy,
            "test_accuracy_interval": self.interval,
            "test_accuracy_interval_level": CONFIDENCE_LEVEL,
            "test_sequences": len(self.sequences),
            "baseline_accuracies": self.baseline_accuracies,
            "firing_rate": self.firing_rate,
            "firing_rates": self.firing_rates,
            "synaptic_operations": self.synaptic_operations,
            "classes": self.model.classes,
            "confusion": self.confusion.to_numpy(),
            "settings": dict(self.model.settings),
        }

    @property
    def accuracy(self) -> float:
        """The fraction of sequences, or of steps, whose most probable class is the true class."""
        return compute_accuracy(self.probabilities, self.sequences)

    @property
    def interval(self) -> tuple[float, float]:
        """An interval for the accuracy, at `CONFIDENCE_LEVEL`.

        It is Wilson's. Step labels are correlated within a sequence, so for them it is widened to
        a t interval with sequences as the independent units.
        """
        mask, accuracy = self.sequences.label_mask, self.accuracy
        correction = float(ndtri((1 + CONFIDENCE_LEVEL) / 2)) ** 2 / int(mask.sum())
        half_width = math.sqrt(correction * accuracy * (1 - accuracy) + correction**2 / 4)
        center = accuracy + correction / 2
        low, high = ((center + sign * half_width) / (1 + correction) for sign in (-1, 1))
        if self.sequences.has_step_labels:
            is_correct = (self.probabilities.argmax(axis=2) == self.sequences.labels) & mask
            test = compute_mean_interval(is_correct.sum(axis=1), mask.sum(axis=1))
            low, high = np.clip([np.minimum(low, test.low), np.maximum(high, test.high)], 0, 1)
        return float(low), float(high)

    @property
    def confusion(self) -> pd.DataFrame:
        """Counts, with a row for each true class and a column for each predicted one."""
        mask, classes = self.sequences.label_mask, list(self.model.classes)
        counts = np.zeros((len(classes), len(classes)), int)
        np.add.at(counts, (self.sequences.labels[mask], self.probabilities[mask].argmax(axis=1)), 1)
        return pd.DataFrame(counts, classes, classes)

    @property
    def firing_rate(self) -> float:
        """Spikes per neuron and step, over all hidden layers."""
        return float(np.average(self.firing_rates, weights=self.model.settings["hidden"]))

    @property
    def synaptic_operations(self) -> float:
        """Spikes per step, each multiplied by the number of synapses that it reaches.

        A spike of the last hidden layer reaches its moving average and any recurrent synapses.
        """
        hidden = np.array(self.model.settings["hidden"])
        fan_out = np.append(hidden[1:], 1) + self.model.settings["recurrent"] * hidden
        return float(np.nansum(self.firing_rates * hidden * fan_out))

    @property
    def comparison(self) -> pd.DataFrame:
        """The accuracy of the classifier and each baseline, and their operations per step.

        `multiply_adds` counts the weights of maps whose input is not a hidden layer's spikes.
        """
        network, baselines = self.model.network, self.model.baselines
        labels_per_step = self.sequences.label_mask.sum() / self.sequences.step_mask.sum()
        *input_maps, readout = network.stages[:-2:2] + network.stages[-1:]
        dense_maps = input_maps if np.isnan(self.firing_rate) else input_maps[:1]
        multiply_adds = sum(projection.weight.size for projection in dense_maps)
        multiply_adds += labels_per_step * readout.weight.size
        rows = [
            ("spiking", self.accuracy, self.firing_rate, self.synaptic_operations, multiply_adds)
        ]
        if baselines is not None:
            gru = baselines.gru
            recurrent_cost = gru.input_map.weight.size + gru.recurrence.weight.size
            costs = {
                "linear": labels_per_step * baselines.linear.readout.weight.size,
                "gru": recurrent_cost + labels_per_step * gru.readout.weight.size,
            }
            rows += [
                (name, accuracy, np.nan, 0.0, costs[name])
                for name, accuracy in self.baseline_accuracies.items()
            ]
        columns = ["model", "accuracy", "firing_rate", "synaptic_operations", "multiply_adds"]
        return pd.DataFrame(rows, columns=columns)


@cache_compilation
def evaluate(model: Classifier | PathLike, data: DataSource = None, *, seed: int = 0) -> Evaluation:
    """Score a trained classifier and its baselines.

    Args:
        model: A classifier, or the path of its file.
        data: Labeled sequences; see `read_sequences`. Data with a test set are scored on that, the
            model's training data on the part that was held out, and any other data in full.
        seed: Random seed for input noise.

    Returns:
        The predictions, their accuracy and their cost.
    """
    validate_seed(seed)
    model = model if isinstance(model, Classifier) else Classifier.load(model)
    return Evaluation.from_sequences(model, read_test_sequences(model, data), seed)


def read_test_sequences(model: Classifier, data: DataSource) -> Sequences:
    """Read the part of `data` that `model` was not trained on; see `evaluate`."""
    task, shrink = model.settings["task"], model.settings["shrink"]
    if not is_image_source(data):
        task, shrink = None, 1
    elif task is None:
        raise InputError("The model was trained on arrays, not on images. Give a .npz file.")
    splits, _ = read_splits(data, task, shrink)
    test = Sequences.from_arrays(splits[-1], model.classes, task)
    if len(splits) == 1 and compute_fingerprint(splits[0].x, splits[0].y) == model.settings["data"]:
        if model.settings["test_given"]:
            raise InputError(
                "The model was trained on these sequences, and none was held out for testing. "
                "Give the data with x_test and y_test, or new sequences."
            )
        _, test = hold_out_test_set(test)
    test = test.mask_zero_padding(model.settings["zero_padding"])
    model.check(test)
    return test
