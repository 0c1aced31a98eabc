"""Diagnostic 4: which inputs a network uses, and whether it uses them always alike.

A slope alone can mislead: an input that moves every option's state alike has a slope, and no
effect on any choice. So each input is also held at its mean, and the validation trials say what
that costs.
"""

from functools import cache

import numpy as np
import pandas as pd

from trialwise.discovery.diagnostics.recording import Recording
from trialwise.discovery.diagnostics.within_participant import (
    compute_within_sd,
    find_best_predictor,
)
from trialwise.discovery.networks.training import compute_member_log_probabilities
from trialwise.discovery.selection.validation import ScoreDifference, ValidationSet, compare_scores

MAX_STABLE_VARIATION = 0.5
_COLUMNS = ["module", "input", "slope", "variation", "follows", "cost", "cost_error", "verdict"]

type Use = tuple[int, int]
"""The indices of a module and of one of its variables."""


def input_sensitivity(recording: Recording, validation: ValidationSet) -> pd.DataFrame:
    """Classify each module's inputs as "stable", "idle" or "regime-dependent".

    Args:
        recording: A network's run through the training trials.
        validation: The trials on which each input's ablation is scored.

    Returns:
        One row for each module and input. `slope` is the mean absolute slope of h' in the input,
        `variation` its within-participant standard deviation over its root mean square, and
        `follows` the variable that best predicts it. `cost` is the validation log likelihood lost,
        in nats, when the input is held at its mean: in all modules that read it or, if that cost is
        significant, in this one. For an input that only idle ones could replace, they are held too.
    """
    rows = []
    for (module, index), cost in sorted(_compute_costs(recording, validation).items()):
        calls = recording.steps[module]
        slopes, participant = calls.slopes[index, calls.active], calls.participant[calls.active]
        variation = compute_within_sd(slopes, participant) / max(np.sqrt(np.mean(slopes**2)), 1e-12)
        names = [node.text for node in calls.wiring.variables]
        verdict, predictor = "stable" if _is_significant(cost) else "idle", ""
        if verdict == "stable" and variation > MAX_STABLE_VARIATION:
            variables = calls.variables[:, calls.active]
            predictor = find_best_predictor(slopes, variables, names, participant)
            verdict = "regime-dependent"
        measured = np.abs(slopes).mean(), variation, predictor, *cost
        rows.append((calls.wiring.name, names[index], *measured, verdict))
    return pd.DataFrame(rows, columns=_COLUMNS)


def _compute_costs(recording: Recording, validation: ValidationSet) -> dict[Use, ScoreDifference]:
    """Return the cost of ablating each use of an input. All idle uses can be ablated together."""
    intact = _score_ablation(recording, validation, ())

    @cache
    def compute_cost(uses: tuple[Use, ...]) -> ScoreDifference:
        return compare_scores(intact, _score_ablation(recording, validation, uses))

    uses_by_input: dict[str, list[Use]] = {}
    for module, calls in enumerate(recording.steps):
        for index in calls.inputs if len(calls.row) else ():
            uses_by_input.setdefault(calls.wiring.variables[index].text, []).append((module, index))
    groups: list[tuple[Use, ...]] = []
    for uses in map(tuple, uses_by_input.values()):  # an input's uses may cancel each other
        groups += [(use,) for use in uses] if _is_significant(compute_cost(uses)) else [uses]
    costs: dict[Use, ScoreDifference] = {}
    idle: tuple[Use, ...] = ()
    # Of several uses that substitute for each other, each is cheap to ablate, but one must stay.
    for group in sorted(groups, key=lambda group: compute_cost(group).gain):
        cost = compute_cost(group)
        if not _is_significant(cost):
            if _is_significant(joint_cost := compute_cost(idle + group)):
                cost = joint_cost
            else:
                idle += group
        costs |= dict.fromkeys(group, cost)
    return costs


def _is_significant(cost: ScoreDifference) -> bool:
    return cost.gain > max(2.0, 1.5 * cost.error)


def _score_ablation(
    recording: Recording, validation: ValidationSet, ablated_inputs: tuple[Use, ...]
) -> np.ndarray:
    means = [np.full(len(module_calls.variables), np.nan) for module_calls in recording.steps]
    for module, index in ablated_inputs:
        module_calls = recording.steps[module]
        means[module][index] = module_calls.variables[index, module_calls.active].mean()
    networks = recording.networks
    return validation.sum_segments(
        compute_member_log_probabilities(
            networks.library, networks.cell, recording.member, validation.data, means
        )
    )
