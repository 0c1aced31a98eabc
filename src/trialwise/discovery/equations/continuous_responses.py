"""Predicted moments and empirical learning rates of continuous responses."""

from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd
from jaxtyping import Array
from scipy.special import expit

from trialwise._utils.jax_runtime import jit_by_size
from trialwise.data.table import TrialTable
from trialwise.discovery.architecture.packing import SignalBatch, pack_table, scan_batch
from trialwise.discovery.equations.library import Library
from trialwise.learners.continuous import Continuous

if TYPE_CHECKING:
    from trialwise.discovery.equations.model import EquationModel

_BIN_COUNT = 8


def predict_moments(model: EquationModel, table: TrialTable) -> dict[str, np.ndarray]:
    """Each row's `mean` and `spread` of a move, in the file's unit, and any `p_stay`.

    They are NaN on a missed trial.
    """
    library = model.library.resize_for(table)
    data = pack_table(library.dynamics, table)
    values = model.cohort(table.participants).personal["coefficients"]
    pairs = zip(data.lanes.participant, data.chunks, strict=True)
    outputs = data.unpack_rows(
        _compute_outputs(len(table))(library, values[participants].T, chunk)
        for participants, chunk in pairs
    )
    mean, log_spread, *stay = np.where(table.answered, outputs.T.astype(float), np.nan)
    assert library.dynamics.scale is not None
    origin, size = library.dynamics.scale.unit[:2]
    moments = {"mean": origin + size * mean, "spread": size * np.exp(log_spread)}
    return moments | ({"p_stay": expit(stay[0])} if stay else {})


@jit_by_size
def _compute_outputs(library: Library, coefficients: Array, chunk: SignalBatch) -> Array:
    polynomials, bias = library.bind_polynomials(coefficients), library.gather_bias(coefficients)
    return scan_batch(
        library.dynamics,
        polynomials,
        bias,
        chunk,
        lambda step, _: cast(Continuous, step.distribution).outputs,
        library.bind_constants(coefficients),
    )


def tabulate_learning_rates(
    model: EquationModel, table: TrialTable, rows: np.ndarray
) -> pd.DataFrame:
    """Return observed and predicted learning and stay rates, binned by prediction error.

    The rate is the least-squares slope of the response's change on the error, where it changed.
    """
    last_response, expected = np.roll(table.choice, 1), predict_moments(model, table)
    error, stayed = np.roll(table.reward, 1) - last_response, table.choice == last_response
    trials = pd.DataFrame(
        {
            "error": np.abs(error),
            "squares": ~stayed * error**2,
            "rate": error * (table.choice - last_response),
            "model_rate": ~stayed * error * (expected["mean"] - last_response),
            "stay": stayed,
            **({"model_stay": expected["p_stay"]} if "p_stay" in expected else {}),
        }
    )[rows & table.scored & np.roll(table.answered, 1) & (np.abs(error) > 0)]
    means = trials.groupby(np.ceil(trials["error"].rank(pct=True) * _BIN_COUNT)).mean()
    means[["rate", "model_rate"]] /= means.pop("squares").replace(0, np.nan).to_numpy()[:, None]
    return means.reset_index(drop=True)
