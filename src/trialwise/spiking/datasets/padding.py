"""Detection of padding in sequences that come without lengths or a mask."""

import numpy as np

from trialwise._utils.errors import InputError


def mask_edges(has_data: np.ndarray) -> np.ndarray:
    """Return a mask that is false before each sequence's first step with data and after its last.

    A sequence without data is not masked.
    """
    after_first = np.logical_or.accumulate(has_data, axis=1)
    before_last = np.logical_or.accumulate(has_data[:, ::-1], axis=1)[:, ::-1]
    return after_first & before_last | ~has_data.any(axis=1, keepdims=True)


def is_zero_padding(x: np.ndarray, mask: np.ndarray | None, *, step_labels: bool) -> bool:
    """Return whether, judged by training sequences, all-zero steps at an edge are padding.

    With a `mask`, they are if no real step is all zero. Without one, they are if all of them lie
    at the same edge: the sequences then have equal lengths, so masking loses no information.
    """
    if x.dtype != np.float32:
        return False
    has_data = x.any(axis=2)
    if mask is not None:
        return bool(has_data[mask].all())
    if step_labels or has_data.all() or (mask_edges(has_data) != has_data).any():
        return False
    return bool(has_data[:, 0].all() or has_data[:, -1].all())


def validate_no_padding_label(y: np.ndarray, name: str) -> None:
    """Reject unmasked step labels in which a negative code, such as -1, only ends sequences."""
    if y.dtype.kind != "i" or (code := y.min()) >= 0 or not (y == 0).any() or y.max() < 1:
        return
    if (np.logical_or.accumulate(y == code, axis=1) == (y == code)).all():
        raise InputError(
            f"{name} has the label {code} only at the end of sequences. If it marks padding, give "
            "lengths or mask. If it is a class, give each sequence's full length as lengths."
        )
