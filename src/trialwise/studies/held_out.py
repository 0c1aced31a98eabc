"""Held-out scores of equations and of a baseline model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from trialwise.data.exclusions import take_participants
from trialwise.data.splits import Split
from trialwise.data.table import TrialTable
from trialwise.discovery.architecture.definition import Architecture
from trialwise.discovery.architecture.dynamics import Dynamics
from trialwise.discovery.architecture.packing import pack_table
from trialwise.discovery.architecture.parts import Module, State
from trialwise.discovery.equations.library import build_library
from trialwise.discovery.equations.likelihood import build_likelihood, compute_log_probabilities
from trialwise.discovery.selection.search import build_term_prior, compute_minimal_coefficients
from trialwise.inference.fitting import fit
from trialwise.inference.intervals import CONFIDENCE_LEVEL, compute_mean_interval
from trialwise.inference.laplace import fit_hierarchy, initialize_posterior
from trialwise.learners.scoring import compute_trial_likelihood
from trialwise.studies.candidates import candidate
from trialwise.studies.default_models import select_task_models

BASELINE, FINAL = "Rescorla-Wagner + stickiness", "Final equations"
FIXED_RATE, ANCHOR = "Fixed learning rate", "Mean + last response"
FREE_NETWORK = "Equations + free network"
BASELINES = (BASELINE, FIXED_RATE, ANCHOR)
_TASK_SUFFIX, _SCREENING_SIZE = " (task baseline)", 64

type ModelPredictions = dict[str, tuple[np.ndarray, float]]
"""For each model, the log probability of each row's choice, and its term count."""


def score_baseline(
    architecture: Architecture | None, table: TrialTable, training: TrialTable
) -> ModelPredictions:
    """Fit and score the standard model for the architecture's type of response."""
    if architecture is None or (table.options and architecture.available is None):
        return _score_standard_models(table, training)
    if table.options and np.isnan(training.reward).all():
        return {}
    name, baseline_architecture = _build_baseline_architecture(architecture)
    dynamics = replace(
        Dynamics.from_table(baseline_architecture, training), cue_count=table.cue_count
    )
    data = pack_table(dynamics, training)
    library, sizes = build_library(dynamics, data)
    if name == FIXED_RATE:  # a rate, and no drift to one side
        kept = np.flatnonzero([term != (0, ()) for term in library.terms])
        library, sizes = library.subset(kept), sizes[kept]
    prior = build_term_prior(library, sizes)
    initial_prior = prior._replace(
        centre=compute_minimal_coefficients(library, prior), spread=3 * prior.spread
    )
    start = initialize_posterior(initial_prior, len(table.participants))
    posterior = fit_hierarchy(
        build_likelihood(library, data), prior, start, steps=40, tolerance=0.01
    )
    rows = compute_log_probabilities(
        library, posterior.values, pack_table(dynamics, table, like=data)
    )
    return {name: (rows, float(len(library)))}


def mark_baselines(names: pd.Series) -> pd.Series:
    """Return a mask of the baselines among the model names of a score table."""
    return names.isin(BASELINES) | names.str.endswith(_TASK_SUFFIX)


def _score_standard_models(table: TrialTable, training: TrialTable) -> ModelPredictions:
    """Fit Rescorla-Wagner with stickiness, and the best accepted model for this kind of task."""
    names = {} if np.isnan(training.reward).all() else {BASELINE: "rw-sticky"}
    if task_models := select_task_models(training):
        best = select_by_evidence(task_models, training)
        names[candidate(best).description + _TASK_SUFFIX] = best
    return {label: _fit_and_predict(name, table, training) for label, name in names.items()}


def select_by_evidence(names: Sequence[str], training: TrialTable) -> str:
    """Return the learner with the highest log evidence in an evenly spaced set of participants."""
    if len(names) == 1:
        return names[0]
    participants = np.unique(training.participant)
    positions = np.linspace(0, len(participants) - 1, _SCREENING_SIZE).astype(int)
    subset = take_participants(training, np.unique(participants[positions]))
    return max(
        names,
        key=lambda name: fit(candidate(name).build_for(subset), subset).hierarchy.log_evidence,
    )


def _fit_and_predict(
    name: str, table: TrialTable, training: TrialTable
) -> tuple[np.ndarray, float]:
    model = candidate(name).fit(training)
    replayed = model.replay_table(model.prepare(table))
    return replayed.log_probability, model.parameters_per_participant


def _build_baseline_architecture(architecture: Architecture) -> tuple[str, Architecture]:
    """Replace the learning modules, keeping the availability, spread and stay outputs."""
    readout, wiring = architecture.readout, architecture.wiring
    kept = [module for module in wiring if module.part]
    nodes = [node for module in kept for node in (module.when, *module.variables)]
    if any(architecture.traits(n).states for n in filter(None, [*nodes, architecture.available])):
        kept += [module for module in wiring if module.state]
    modules = {
        module.name: architecture.modules[module.name] for module in wiring if module in kept
    }
    states = dict(architecture.states)
    if not readout.continuous:
        states["_value"] = State()
        name, readout = BASELINE, replace(readout, logits="_value", bias=False, lapse=None)
        rule = {
            "_learning": Module("_value", "chosen", ["reward"], degree=1),
            "_stickiness": Module(inputs=["lag(chosen, 1)"], degree=1),
        }
    elif readout.predicts_reward:
        name, readout = FIXED_RATE, replace(readout, mean="lag(choice, 1)")
        rule = {"_learning": Module(inputs=["lag(reward - choice, 1)"], degree=1)}
    else:
        name, readout = ANCHOR, replace(readout, mean="0")
        rule = {"_anchor": Module(inputs=["lag(choice, 1)"], degree=1)}
    return name, replace(
        architecture, states=states, modules=rule | modules, readout=readout, mechanisms={}
    )


def compute_paired_difference(
    table: TrialTable, rows: np.ndarray, gain: np.ndarray
) -> tuple[float, float, float]:
    """Return the mean of `gain` over `rows`, with a 95% interval over participants."""
    counts = table.per_participant(rows)
    total, counts = table.per_participant(np.where(rows, gain, 0))[counts > 0], counts[counts > 0]
    return compute_mean_interval(total, counts)[:3]


def tabulate_scores(table: TrialTable, split: Split, models: ModelPredictions) -> pd.DataFrame:
    """Return held-out likelihoods, and the final model's gain over each with a 95% interval."""
    rows, records = table.scored & split.test, []
    for name, (log_probability, terms) in models.items():
        difference = (
            (np.nan,) * 3
            if name == FINAL
            else compute_paired_difference(table, rows, models[FINAL][0] - log_probability)
        )
        records.append((name, compute_trial_likelihood(log_probability, rows), terms, *difference))
    names = ["test_likelihood", "terms_per_participant", "lead_nats", "lead_low", "lead_high"]
    return pd.DataFrame(records, columns=["model", *names]).assign(lead_level=CONFIDENCE_LEVEL)
