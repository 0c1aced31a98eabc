"""Labeled sequences: a user's arrays, or images converted to sequences by one of `TASKS`."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from trialwise._utils.errors import InputError, format_names, format_unknown_name_error
from trialwise._utils.validation import validate_count
from trialwise.io.output import PathLike
from trialwise.spiking.datasets.arrays import LabeledArrays, read_arrays
from trialwise.spiking.datasets.encoders import rate_code
from trialwise.spiking.datasets.idx import read_idx_directory
from trialwise.spiking.datasets.padding import is_zero_padding, mask_edges
from trialwise.spiking.networks.scan import CACHE_ELEMENT_COUNT

TASKS = ("rate", "sequential", "shuffled")
RATE_STEPS = 100
MAX_CLASSES = 1000
type Arrays = ArrayLike | Sequence[ArrayLike]
type ArraySource = tuple[Arrays, Arrays] | Mapping[str, Arrays]
type DataSource = PathLike | ArraySource | None


class Batch(NamedTuple):
    """`[batch, time, features]` inputs, their class indices, and their mask or None.

    `targets` are class probabilities that replace the `labels` in the loss, or None.
    """

    x: PyTree
    labels: PyTree
    mask: PyTree
    targets: PyTree = None

    @property
    def real_steps(self) -> np.ndarray:
        """The unmasked steps of all sequences, as `[steps, features]` in float32."""
        steps = self.x.reshape(-1, self.x.shape[2]) if self.mask is None else self.x[self.mask]
        return steps.astype(np.float32)


@dataclass(frozen=True, eq=False)
class Sequences:
    """Labeled examples, which `sample_batch` converts to `[examples, time, features]`.

    Attributes:
        examples: The sequences themselves if `task` is None; otherwise images of bytes.
        labels: The class index of each example, or of each of its steps.
        mask: `[examples, time]`, true at real steps; or None if all are real.
    """

    examples: np.ndarray
    labels: np.ndarray
    task: str | None
    mask: np.ndarray | None = None

    @classmethod
    def from_arrays(
        cls, arrays: LabeledArrays, classes: Sequence[int | str], task: str | None
    ) -> Self:
        """Encode the labels of `arrays` as indices into `classes`."""
        return cls(arrays.x, _encode_labels(arrays.y, classes), task, arrays.mask)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> tuple[int, ...]:
        """The time steps and features of one sequence, padding included."""
        return self._encode_examples(np.arange(1), np.random.default_rng(0)).shape[1:]

    @property
    def has_step_labels(self) -> bool:
        """Whether each step has a label, rather than each sequence."""
        return self.labels.ndim == 2

    @property
    def has_fixed_length(self) -> bool:
        """Whether a classifier of these sequences is valid for their length only."""
        return self.mask is None and not self.has_step_labels

    @property
    def step_mask(self) -> np.ndarray:
        """`mask`, or all true if there is none."""
        return np.ones((len(self), self.shape[0]), bool) if self.mask is None else self.mask

    @property
    def label_mask(self) -> np.ndarray:
        """Booleans in the shape of `labels`, false at masked steps."""
        return self.step_mask if self.has_step_labels else np.ones(len(self), bool)

    def select(self, indices: np.ndarray) -> Self:
        """Return the examples at `indices`."""
        mask = None if self.mask is None else self.mask[indices]
        return type(self)(self.examples[indices], self.labels[indices], self.task, mask)

    def mask_zero_padding(self, is_padded: bool) -> Self:
        """If `is_padded` and there is no mask, mask the all-zero steps at both edges."""
        if not is_padded or self.mask is not None:
            return self
        return replace(self, mask=mask_edges(self.examples.any(axis=2)))

    def validate_shape(self, steps: int, features: int, *, fixed_length: bool) -> None:
        """Raise `InputError` unless these suit a model trained on the given shape."""
        lengths = self.step_mask.sum(axis=1)
        if self.shape[1] != features:
            raise InputError(
                f"The model is trained on {features} features, but these sequences have "
                f"{self.shape[1]}. Give the same features, as [sequences, time, features]."
            )
        if fixed_length and (lengths != steps).any():
            raise InputError(
                f"The model is trained on sequences of exactly {steps} steps, but one of these has "
                f"{lengths[lengths != steps][0]}. Give that length, or train with a mask."
            )

    def sample_batch(self, indices: np.ndarray, rng: np.random.Generator) -> Batch:
        """Return the sequences at `indices`, sampling any spikes or pixel order from `rng`."""
        mask = None if self.mask is None else self.mask[indices]
        return Batch(self._encode_examples(indices, rng), self.labels[indices], mask)

    def map_batches(
        self, function: Callable[[Batch], PyTree], width: int, rng: np.random.Generator
    ) -> PyTree:
        """Apply `function` to batches of one size, and concatenate its per-sequence outputs.

        The batch size is such that activations of `width` units fit the CPU cache.
        """
        size = int(np.clip(CACHE_ELEMENT_COUNT // (self.shape[0] * width), 4, 64))
        outputs = [
            function(self.sample_batch(np.arange(start, start + size) % len(self), rng))
            for start in range(0, len(self), size)
        ]
        return jax.tree.map(lambda *batches: np.concatenate(batches)[: len(self)], *outputs)

    def _encode_examples(self, indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.task is None:
            return self.examples[indices]
        pixels = self.examples[indices].reshape(len(indices), -1) / np.float32(255)
        if self.task == "rate":
            return rate_code(pixels, RATE_STEPS, low=0.01, high=0.05, seed=rng).swapaxes(0, 1)
        if self.task == "sequential":
            return pixels[:, :, None]
        height, width = self.examples.shape[1:]
        order = rng.permuted(np.tile(np.arange(height * width), (len(indices), 1)), axis=1)
        position = order // width / max(height - 1, 1), order % width / max(width - 1, 1)
        return np.stack([*position, np.take_along_axis(pixels, order, 1)], axis=2, dtype=np.float32)


class Dataset(NamedTuple):
    """Training, validation and test sequences, with their class names and provenance.

    `zero_padding` is whether all-zero steps at the edges of unmasked sequences are padding.
    """

    train: Sequences
    validation: Sequences
    test: Sequences
    classes: tuple[int | str, ...]
    source: str
    shrink: int
    fingerprint: str
    test_given: bool
    zero_padding: bool = False

    def __repr__(self) -> str:
        steps, features = self.train.shape
        task = f", task {self.train.task!r}" if self.train.task else ""
        padding = " Zeros at the start or end of a sequence count as padding."
        return (
            f"{self.source}{task}: {len(self.train):,} training, {len(self.validation):,} "
            f"validation and {len(self.test):,} test sequences of "
            f"{'up to ' * (self.train.mask is not None)}{steps:,} steps by "
            f"{features:,} feature{'s' * (features > 1)}, in {len(self.classes)} classes"
            f"{', labeled at each step' * self.train.has_step_labels}."
            f"{padding if self.zero_padding else ''}"
        )


def read_sequences(
    data: DataSource | Dataset = None, task: str | None = None, *, shrink: int = 1
) -> Dataset:
    """Read labeled sequences and split them. The split depends on the data alone.

    Args:
        data: None for scikit-learn's 8 by 8 digits; a directory of IDX files; or arrays, as
            `(x, y)` or as a `.npz` file or dict. `x` is `[sequences, time, features]`, or a list of
            sequences of different lengths. `y` has a label for each sequence or for each step.
            `lengths` or a `[sequences, time]` `mask` marks the real steps of a padded `x`. The same
            names with `_test` give a test set; without one, a fifth of each class is held out.
        task: How images become sequences: `"rate"`, `"sequential"` (the default) or `"shuffled"`.
        shrink: Average images over squares of this many pixels a side.

    Returns:
        The training, validation and test sequences, and the class names.
    """
    if isinstance(data, Dataset):
        if task not in (None, data.train.task) or shrink not in (1, data.shrink):
            raise InputError("`data` is a `Dataset` already. Omit `task` and `shrink`.")
        return data
    splits, task = read_splits(data, task, shrink)
    classes, counts = np.unique(splits[0].real_labels, return_counts=True)
    if not 2 <= len(classes) <= MAX_CLASSES or counts.min() < 5 or len(splits[0].x) < 5:
        raise InputError(
            f"The {len(splits[0].x):,} sequences have {len(classes):,} classes, the rarest with "
            f"{counts.min()} labels. Give at least 5 sequences, and 2 to {MAX_CLASSES:,} classes "
            "with at least 5 labels each."
        )
    class_names = tuple(classes.tolist())
    train, *test_splits = (Sequences.from_arrays(split, class_names, task) for split in splits)
    train, test = (train, test_splits[0]) if test_splits else hold_out_test_set(train)
    padding = is_zero_padding(train.examples, train.mask, step_labels=train.has_step_labels)
    train, test = train.mask_zero_padding(padding), test.mask_zero_padding(padding)
    if train.has_step_labels != test.has_step_labels:
        raise InputError("Only one of y and y_test has a label for each step. Label both alike.")
    test.validate_shape(*train.shape, fixed_length=train.has_fixed_length)
    train, validation = _split_stratified(train, min(0.1, 2000 / len(train)))
    source = os.fspath(data) if isinstance(data, str | os.PathLike) else "Arrays"
    source = "scikit-learn's digits" if data is None else source
    provenance = source, shrink, compute_fingerprint(splits[0].x, splits[0].y), bool(test_splits)
    return Dataset(train, validation, test, class_names, *provenance, padding)


def read_splits(
    data: DataSource, task: str | None, shrink: int
) -> tuple[list[LabeledArrays], str | None]:
    """Return the training set and any test set as they are stored, and the task."""
    if task is not None and task not in TASKS:
        raise InputError(format_unknown_name_error("task", task, TASKS))
    if not is_image_source(data):
        splits = read_arrays(data)
        if task is not None or shrink != 1:
            raise InputError(
                "`task` and `shrink` apply to images, and arrays are sequences already. "
                "Omit them, or give a directory of IDX files."
            )
        return splits, None
    images = _load_digits() if data is None else read_idx_directory(Path(str(data)))
    if (shape := images[0][0].shape[1:]) != (test_shape := images[-1][0].shape[1:]):
        raise InputError(
            f"A training image has shape {shape} and a test image {test_shape}. "
            "Give them one shape."
        )
    splits = [LabeledArrays(_downsample_images(x, shrink), y) for x, y in images]
    return splits, task or "sequential"


def hold_out_test_set(sequences: Sequences) -> tuple[Sequences, Sequences]:
    """Split data that come without a test set into the rest and a test set."""
    return _split_stratified(sequences, 0.2)


def is_image_source(data: object) -> bool:
    """Return whether `data` denotes the bundled digits or a directory of IDX files."""
    return data is None or (isinstance(data, str | os.PathLike) and Path(data).is_dir())


def compute_fingerprint(*arrays: np.ndarray) -> str:
    """Return a truncated SHA-256 digest of the arrays."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


def _encode_labels(labels: np.ndarray, classes: Sequence[int | str]) -> np.ndarray:
    """Return each label's index in `classes`."""
    distinct, inverse = np.unique(labels, return_inverse=True)
    index = {str(name): position for position, name in enumerate(classes)}
    if unknown := [label for label in distinct if str(label) not in index]:
        raise InputError(
            f"The labels {format_names(unknown)} are not among the training classes, "
            f"{format_names(classes)}. Use the same labels throughout."
        )
    return np.array([index[str(label)] for label in distinct], np.int32)[inverse]


def compute_feature_scale(steps: np.ndarray) -> np.ndarray:
    """Return the standard deviation of `[steps, features]`, bounded below for sparse features."""
    value_range = np.ptp(steps, axis=0)
    scale = np.maximum(steps.std(axis=0, dtype=float), value_range / 6)
    return np.where(value_range > 0, scale, np.maximum(np.abs(steps[0]), 1))


def _load_digits() -> list[tuple[np.ndarray, np.ndarray]]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return [(np.rint(digits.images * 255 / 16).astype(np.uint8), digits.target)]


def _downsample_images(images: np.ndarray, factor: int) -> np.ndarray:
    count, height, width = images.shape
    validate_count("shrink", factor, 1, min(height, width))
    if factor == 1:
        return images
    if height % factor or width % factor:
        raise InputError(f"The images are {height} by {width}. Give a `shrink` that divides both.")
    squares = images.reshape(count, height // factor, factor, width // factor, factor)
    return np.rint(squares.mean(axis=(2, 4), dtype=np.float32)).astype(np.uint8)


def _split_stratified(sequences: Sequences, fraction: float) -> tuple[Sequences, Sequences]:
    """Hold out `fraction` of each class, and at least one example of it."""
    order = np.random.default_rng(0).permutation(len(sequences))
    strata = np.zeros(len(order)) if sequences.has_step_labels else sequences.labels[order]
    is_held_out = np.zeros(len(order), bool)
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        is_held_out[members[: max(1, round(fraction * len(members)))]] = True
    return sequences.select(order[~is_held_out]), sequences.select(order[is_held_out])
