"""A user's arrays: sequences of equal or different lengths, labeled as a whole or at each step."""

import os
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from trialwise._utils.errors import InputError, format_names
from trialwise.spiking.datasets.idx import MAX_BYTES
from trialwise.spiking.datasets.padding import mask_edges, validate_no_padding_label

MAX_STEPS = 100_000
ARRAY_NAMES = [name + suffix for suffix in ("", "_test") for name in ("x", "y", "lengths", "mask")]


class LabeledArrays(NamedTuple):
    """Examples, their labels and, if their lengths differ, a mask that is true at real steps."""

    x: np.ndarray
    y: np.ndarray
    mask: np.ndarray | None = None

    @property
    def real_labels(self) -> np.ndarray:
        """The labels as a flat array, without those of masked steps."""
        return self.y.ravel() if self.y.ndim == 1 or self.mask is None else self.y[self.mask]


def read_arrays(data: object) -> list[LabeledArrays]:
    """Return the training set and any test set of a `.npz` file, a mapping or `(x, y)`."""
    arrays, splits = _read_named_arrays(data), []
    for suffix in ("", "_test") if {"x_test", "y_test"} & set(arrays) else ("",):
        if not {f"x{suffix}", f"y{suffix}"} <= set(arrays):
            raise InputError(
                f"The arrays are {format_names(arrays)}. "
                f"Name the sequences x{suffix} and their labels y{suffix}."
            )
        mask, lengths = arrays.get(f"mask{suffix}"), arrays.get(f"lengths{suffix}")
        x, mask = validate_sequences(arrays[f"x{suffix}"], mask, lengths, suffix=suffix)
        y = _validate_labels(arrays[f"y{suffix}"], x, mask, suffix)
        splits.append(LabeledArrays(x, y, mask))
    return splits


def read_unlabeled_sequences(data: object) -> tuple[np.ndarray, np.ndarray | None]:
    """Return `x_test`, or else `x`, of a `.npz` file or a mapping, and its mask."""
    arrays = _read_named_arrays(data)
    suffix = "_test" if "x_test" in arrays else ""
    if f"x{suffix}" not in arrays:
        raise InputError(f"The arrays are {format_names(arrays)}. Name the sequences x.")
    mask, lengths = arrays.get(f"mask{suffix}"), arrays.get(f"lengths{suffix}")
    return validate_sequences(arrays[f"x{suffix}"], mask, lengths, suffix=suffix)


def validate_sequences(
    x: Any, mask: ArrayLike | None = None, lengths: ArrayLike | None = None, *, suffix: str = ""
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return finite `[sequences, time, features]`, with zeros at masked steps, and the mask.

    Args:
        x: An array, or a list of `[time, features]` arrays. The last axis is optional.
            Without `mask` or `lengths`, steps at an edge that are all NaN are padding. Masked
            entries of a NumPy masked array count as NaN.
        mask: `[sequences, time]`, true at real steps.
        lengths: The number of real steps at the start of each sequence.
        suffix: Appended to the arrays' names in error messages.
    """
    name = f"x{suffix}"
    try:
        if np.ma.is_masked(x):
            x = x.astype(np.float32).filled(np.nan)
        x, list_lengths = _stack_sequences(x)
        with np.errstate(over="ignore"):
            x = x if x.dtype in (bool, np.uint8, np.int8) else x.astype(np.float32, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} is not an array of numbers. Give [sequences, time, features], or a list of "
            "[time, features] arrays with the same features."
        ) from error
    if x.ndim not in (2, 3) or not x.size or x.shape[1] > MAX_STEPS:
        raise InputError(
            f"{name} has shape {x.shape}. Give [sequences, time, features], "
            f"with at most {MAX_STEPS:,} steps."
        )
    x = x.reshape(*x.shape[:2], -1)
    if sum(source is not None for source in (mask, lengths, list_lengths)) > 1:
        raise InputError(
            f"The lengths of {name} are given twice. Give a mask, lengths or a list of sequences."
        )
    mask = _build_mask(x.shape[:2], mask, list_lengths if lengths is None else lengths, suffix)
    if mask is None and x.dtype == np.float32 and np.isnan(x[:, [0, -1]]).any():
        mask = mask_edges(~np.isnan(x).all(axis=2))
    if mask is not None:
        x = np.where(mask[:, :, None], x, x.dtype.type(0))
    if x.dtype == np.float32 and not np.isfinite(x).all():
        sequence, time = np.argwhere(~np.isfinite(x))[0][:2]
        raise InputError(
            f"{name}[{sequence}, {time}] is not a finite number. Fill it in, or, if it is "
            f"padding, give lengths{suffix} or mask{suffix}."
        )
    return x, mask


def _read_named_arrays(data: object) -> dict[str, Any]:
    """Return the arrays of a `.npz` file, a mapping or `(x, y)`, with normalized names."""
    if isinstance(data, str | os.PathLike):
        data = _read_npz(Path(data))
    if isinstance(data, tuple | list) and len(data) == 2:
        data = dict(zip("xy", data, strict=True))
    if not isinstance(data, Mapping):
        raise InputError(f"Expected a path, a dict or (x, y), but got {type(data).__name__}.")
    arrays = {str(name).lower().removesuffix("_train"): array for name, array in data.items()}
    has_lengths = bool({"lengths", "mask"} & set(arrays))
    for name in sorted(arrays.keys() - set(ARRAY_NAMES)):
        is_test_set = "test" in name and "x_test" not in arrays
        if is_test_set or (re.search("(?<![a-z])(seq)?len|mask", name) and not has_lengths):
            raise InputError(
                f"The array {name!r} would be ignored. Rename it to one of "
                f"{format_names(ARRAY_NAMES)}, or remove it."
            )
    for name in ("mask", "lengths"):
        if {"x", "x_test"} <= set(arrays) and (name in arrays) != (f"{name}_test" in arrays):
            raise InputError(f"Only one of {name} and {name}_test is given. Give both.")
    return arrays


def _stack_sequences(sequences: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Return one array, padded at the end, and the lengths if `sequences` is a ragged list."""
    if not isinstance(sequences, list | tuple) and np.asarray(sequences).dtype != object:
        return np.asarray(sequences), None
    arrays = [np.asarray(sequence) for sequence in sequences]
    if len({array.shape for array in arrays}) <= 1:
        return np.array(list(sequences)), None
    lengths = np.array([len(array) for array in arrays])
    steps = np.concatenate(arrays)
    stacked = np.zeros((len(arrays), lengths.max(), *steps.shape[1:]), steps.dtype)
    stacked[np.arange(lengths.max()) < lengths[:, None]] = steps
    return stacked, lengths


def _build_mask(
    shape: tuple[int, ...], mask: ArrayLike | None, lengths: ArrayLike | None, suffix: str
) -> np.ndarray | None:
    if lengths is not None:
        lengths = np.asarray(lengths).ravel()
        if len(lengths) != shape[0] or not np.isin(lengths, np.arange(1, shape[1] + 1)).all():
            raise InputError(
                f"The lengths of x{suffix} must be {shape[0]:,} whole numbers from 1 to "
                f"{shape[1]:,}; got {lengths!s:.60}."
            )
        return np.arange(shape[1]) < lengths[:, None]
    if mask is None:
        return None
    mask = np.asarray(mask)
    if mask.shape != shape or not np.isin(mask, (0, 1)).all() or not mask.any(axis=1).all():
        raise InputError(
            f"mask{suffix} must be booleans of shape {shape}, with at least one true step in each "
            f"sequence; got {mask.dtype} of shape {mask.shape}."
        )
    return mask.astype(bool)


def _is_one_hot(y: np.ndarray) -> bool:
    return y.dtype.kind in "biuf" and bool(np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all())


def _validate_labels(y: Any, x: np.ndarray, mask: np.ndarray | None, suffix: str) -> np.ndarray:
    """Return one label per sequence or per step. Labels at masked steps are arbitrary."""
    advice = "Give one label for each sequence, or one for each step, not one-hot vectors."
    is_missing = np.ma.getmaskarray(y) if np.ma.is_masked(y) else None
    try:
        y, lengths = _stack_sequences(y)
    except (TypeError, ValueError) as error:
        raise InputError(f"y{suffix} is not an array of labels. {advice}") from error
    if y.size == len(x) and y.squeeze().ndim <= 1:
        y = y.ravel()
    elif lengths is None and y.shape == x.shape[:2] and _is_one_hot(y):
        raise InputError(
            f"Each row of y{suffix} has a single 1, so it may be one-hot or label the steps. For "
            f"classes, give y{suffix}.argmax(axis=1); for step labels, y{suffix}[:, :, None]."
        )
    elif y.shape in (x.shape[:2], (*x.shape[:2], 1)):
        y = y.reshape(x.shape[:2])
    else:
        raise InputError(f"x{suffix} has shape {x.shape} and y{suffix} {y.shape}. {advice}")
    if lengths is not None and (
        mask is None or (mask != (np.arange(y.shape[1]) < lengths[:, None])).any()
    ):
        raise InputError(f"The sequences of x{suffix} and y{suffix} differ in length. {advice}")
    is_missing = pd.isna(y) if is_missing is None else pd.isna(y) | is_missing.reshape(y.shape)
    if y.ndim == 2 and mask is not None:
        y, is_missing = np.where(mask, y, y[mask][0]), is_missing & mask
    if is_missing.any() or (y.dtype.kind == "f" and (np.isinf(y) | (y != np.rint(y))).any()):
        raise InputError(
            f"y{suffix} has missing or fractional values. Label classes 0, 1, ... or by name."
        )
    y = y if y.dtype == bool else y.astype(int if y.dtype.kind in "fiu" else str)
    if y.ndim == 2 and mask is None:
        validate_no_padding_label(y, f"y{suffix}")
    return y


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give a directory of IDX files or a .npz file.")
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= 2 * MAX_BYTES:
            with np.load(path, allow_pickle=False) as arrays:
                return dict(arrays)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(
            f"{path} is not a valid .npz file of plain arrays ({error}). Write it with "
            "numpy.savez(path, x=sequences, y=labels), with labels as numbers or dtype str, and "
            "unequal sequences padded, with lengths=. Or give a directory of IDX files."
        ) from error
    raise InputError(f"{path} unpacks to over 4 GiB, the limit. Store spikes as booleans.")
