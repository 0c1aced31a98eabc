"""A table of a trained classifier's predictions for sequences that need no labels."""

import numpy as np
import pandas as pd

from trialwise._utils.jax_runtime import cache_compilation
from trialwise._utils.validation import validate_seed
from trialwise.io.output import PathLike
from trialwise.spiking.classification.classifier import Classifier, predict_sequences
from trialwise.spiking.classification.evaluation import read_test_sequences
from trialwise.spiking.datasets.arrays import read_unlabeled_sequences
from trialwise.spiking.datasets.sequences import DataSource, is_image_source


@cache_compilation
def predict(model: Classifier | PathLike, data: DataSource, *, seed: int = 0) -> pd.DataFrame:
    """Classify new sequences, or each of their steps.

    Args:
        model: A classifier, or the path of its file.
        data: A `.npz` file or dict with `x`, and `lengths` or `mask` if it is padded; or a
            directory of IDX files. If it has a test set, that is classified. Labels are ignored.
        seed: Random seed for the encoding of images.

    Returns:
        A row for each sequence or real step, in input order: its `sequence` and `step` indices
        from 0, the `predicted` class, and a probability `p_CLASS` for each class.
    """
    validate_seed(seed)
    model = model if isinstance(model, Classifier) else Classifier.load(model)
    if is_image_source(data):
        sequences = read_test_sequences(model, data)
        probabilities = predict_sequences(model.network, sequences, seed).probabilities
    else:
        probabilities = model.probabilities(*read_unlabeled_sequences(data))
    indices = np.nonzero(~np.isnan(probabilities[..., 0]))
    rows = probabilities[indices]
    columns = dict(zip(("sequence", "step"), indices, strict=False))
    columns["predicted"] = np.array(model.classes)[rows.argmax(axis=1)]
    columns |= {f"p_{name}": row for name, row in zip(model.classes, rows.T, strict=True)}
    return pd.DataFrame(columns)
