"""Diagnostic 5: one participant's states under each network and under the equations."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
from jaxtyping import Array
from scipy.special import softmax

from trialwise._utils.jax_runtime import jit_by_size
from trialwise.data.table import TrialTable
from trialwise.discovery.architecture.packing import BatchRun, SignalBatch, pack_table, run_batch
from trialwise.discovery.diagnostics.recording import Recording, shift_states
from trialwise.discovery.equations.library import Library
from trialwise.discovery.equations.model import EquationModel
from trialwise.discovery.networks.training import run_member

EQUATIONS = "Final equations"


def state_trajectories(
    networks: Mapping[str, Recording], model: EquationModel, person: TrialTable
) -> pd.DataFrame:
    """Replay one participant's trials through networks and equations.

    Args:
        networks: The recordings whose networks are replayed, by display name.
        model: The fitted equations.
        person: The trials of one participant.

    Returns:
        One row for each model, trial and option, with the states before the response, centred over
        options. `prediction` is the option's probability or the mean of a continuous response.
    """
    dynamics = model.library.dynamics
    data = pack_table(
        dynamics, person, like=next(iter(networks.values())).data if networks else None
    )
    values = model.cohort([person.participants[person.participant[0]]]).personal["coefficients"]
    runs = {
        name: run_member(item.networks.library, item.networks.cell, item.member, data)
        for name, item in networks.items()
    }
    runs[EQUATIONS] = map(
        partial(_run_equations(len(person)), model.library, values.T), data.chunks
    )
    option_count, frames = max(dynamics.n_options, 1), []
    for name, batches in runs.items():
        updated_states, outputs = data.unpack_rows((run.states, run.outputs) for run in batches)
        if dynamics.scale is None:
            prediction = softmax(outputs, axis=1)
        else:
            prediction = dynamics.scale.unit.origin + dynamics.scale.unit.size * outputs[:, :1]
        columns = {
            "model": name,
            "block": np.repeat(np.array(person.blocks)[person.block], option_count),
            "trial": np.repeat(person.position + 1, option_count),
            "option": np.tile(person.options or [""], len(person)),
            "prediction": prediction.ravel(),
        }
        for state, state_values in shift_states(
            dynamics.architecture, person, updated_states
        ).items():
            state_values = state_values - state_values.mean(axis=1, keepdims=True) * (
                state_values.shape[1] > 1
            )
            columns[f"state_{state}"] = np.broadcast_to(state_values, prediction.shape).ravel()
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


@jit_by_size
def _run_equations(library: Library, values: Array, chunk: SignalBatch) -> BatchRun:
    coefficients = values.repeat(chunk.start.shape[1], axis=1)
    cell, bias = library.bind_polynomials(coefficients), library.gather_bias(coefficients)
    return run_batch(library.dynamics, cell, bias, chunk)._replace(calls=[])
