"""Stage 2: sparse regression of a frozen network's increments on the terms, from Gram matrices."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from trialwise._utils.jax_runtime import jit_by_size
from trialwise.discovery.architecture.dynamics import ModuleCall
from trialwise.discovery.architecture.packing import PackedTable
from trialwise.discovery.equations.library import BIAS, Library
from trialwise.discovery.networks.training import Member, Networks, run_member

MAX_VARIANCE_LOSS = 0.01


def accumulate_module_grams(
    networks: Networks, member: Member, data: PackedTable
) -> dict[int, np.ndarray]:
    """Return per-participant Gram matrices of each module's terms and increment."""
    library = networks.library
    totals = {
        module: np.zeros(
            (len(data.table.participants), len(term_indices) + 1, len(term_indices) + 1)
        )
        for module, term_indices in library.by_module.items()
        if module >= 0
    }
    runs = run_member(library, networks.cell, member, data)
    for participants, run in zip(data.lanes.participant, runs, strict=True):
        for module, gram in _compute_grams(len(data.table))(library, run.calls).items():
            np.add.at(totals[module], participants, np.asarray(gram, float))
    return totals


@jit_by_size
def _compute_grams(library: Library, calls: list[ModuleCall]) -> dict[int, Array]:
    grams = {}
    for module, (variables, mask, increment) in enumerate(calls):
        if module in library.by_module:
            features = library.compute_features(module, variables, mask.shape)
            rows = jnp.concatenate([features, increment[None]]) * mask
            if library.dynamics.architecture.wiring[module].relative:
                rows -= rows.mean(axis=2, keepdims=True)
            grams[module] = jnp.einsum("jtob,ktob->bjk", rows, rows)
    return grams


def distill_member(
    networks: Networks, member: Member, data: PackedTable, *, sparse: bool = True
) -> np.ndarray:
    """Return `[participants, terms]` coefficients; pruned terms are 0 for all participants.

    Each participant's coefficients are a ridge regression shrunk towards the pooled regression.
    Terms are removed in order of saliency while the variance lost is under `MAX_VARIANCE_LOSS`.
    """
    library = networks.library
    values = np.zeros((len(data.table.participants), len(library)))
    for module, gram in accumulate_module_grams(networks, member, data).items():
        active = np.arange(gram.shape[1] - 1)
        best = _fit_ridge(gram, active)
        pooled = gram.sum(axis=0)
        variance = pooled[-1, -1]
        if not library.terms[library.by_module[module][0]].factors:
            variance -= pooled[0, -1] ** 2 / pooled[0, 0]
        max_error = best[2] + MAX_VARIANCE_LOSS * variance
        while sparse and len(active) > 1:
            reduced = np.delete(active, best[1].argmin())
            if (trial_fit := _fit_ridge(gram, reduced))[2] > max_error:
                break
            active, best = reduced, trial_fit
        values[:, np.array(library.by_module[module])[active]] = best[0]
    bias = np.asarray(member.embedding @ member.bias[:, :-1].T + member.bias[:, -1])
    architecture = library.dynamics.architecture
    bias = architecture.readout.bias * (bias - bias[:, :1] * bool(library.dynamics.n_options))
    unassigned_outputs = set(range(bias.shape[1]))
    for index, (module, factors) in enumerate(library.terms):
        is_constant = module >= 0 and not factors and architecture.wiring[module].when.text == "1"
        output = (
            factors[0]
            if module == BIAS
            else architecture.wiring[module].part
            if is_constant
            else -1
        )
        if output in unassigned_outputs:
            unassigned_outputs.remove(output)
            values[:, index] += bias[:, output]
    return values


def _fit_ridge(gram: np.ndarray, active: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return per-participant coefficients, each term's saliency, and the squared error."""
    term_gram, cross = gram[:, active[:, None], active], gram[:, active, -1]
    ridge = np.diag(1e-3 * np.diag(term_gram.mean(axis=0)) + 1e-6)
    pooled = np.linalg.solve(term_gram.mean(axis=0) + ridge / 10, cross.mean(axis=0))
    inverse = np.linalg.inv(term_gram + ridge)
    values = (inverse @ (cross + ridge @ pooled)[:, :, None])[:, :, 0]
    fitted = np.einsum("pj,pjk,pk->", values, term_gram, values, optimize=True)
    error = gram[:, -1, -1].sum() - 2 * (values * cross).sum() + fitted
    return values, (values**2 / np.einsum("pjj->pj", inverse)).sum(axis=0), float(error)
