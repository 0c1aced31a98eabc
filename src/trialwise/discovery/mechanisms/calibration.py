"""The parametric bootstrap of a set of mechanisms."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trialwise.discovery.mechanisms.fitting import PopulationFit, optimize_fit
from trialwise.discovery.mechanisms.likelihood import ShardModel
from trialwise.discovery.mechanisms.shards import Shard
from trialwise.inference.calibration import REFIT_STEPS, Calibration, calibrate_errors, draw_indices
from trialwise.inference.laplace import LaplacePosterior

SIMULATED_PARTICIPANTS = 400


def calibrate_fit(fit: PopulationFit, shards: Sequence[Shard]) -> Calibration:
    """Return the calibration of `fit`, a fit to `shards` without tempering.

    A parameter that was tied for lack of evidence varies as much as its prior expects.
    """

    def refit(
        truth: np.ndarray, start: LaplacePosterior, rng: np.random.Generator
    ) -> LaplacePosterior:
        simulated = [_simulate_choices(ShardModel(fit.form, shard, truth), rng) for shard in shards]
        start_fit = replace(fit, posterior=start)
        return optimize_fit(start_fit, simulated, REFIT_STEPS, correlated=True).posterior

    added_sd = fit.prior.spread * (fit.may_be_personal & ~fit.is_personal)
    return calibrate_errors(fit.posterior, refit, SIMULATED_PARTICIPANTS, added_sd)


def _simulate_choices(model: ShardModel, rng: np.random.Generator) -> Shard:
    """Return the model's shard with scored choices that are drawn from its probabilities."""
    shard, rows = model.shard, model.shard.scored_rows
    choice, drawn = shard.choice.copy(), draw_indices(model.probabilities, rng)
    choice[rows] = np.vstack([choice[rows], shard.alternatives])[drawn, np.arange(len(rows))]
    return replace(shard, choice=choice)
