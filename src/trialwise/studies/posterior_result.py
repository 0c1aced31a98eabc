"""The result of the `fit` workflow."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from trialwise._utils.display import ReprMixin
from trialwise._utils.errors import InputError
from trialwise.data.splits import Split
from trialwise.data.table import TrialTable
from trialwise.inference.criteria import MAX_PARETO_K
from trialwise.inference.sampling import summaries
from trialwise.inference.sampling.draws import MAX_RHAT
from trialwise.io.result import Result, drop_empty_tables
from trialwise.learners.estimator import FittedModel
from trialwise.studies.checks import PredictiveChecks, run_predictive_checks
from trialwise.studies.model_files import summarize_reward_unit

if TYPE_CHECKING:
    from xarray import DataTree


@dataclass(frozen=True, eq=False, repr=False)
class PosteriorFit(ReprMixin, Result):
    """A model's sampled posterior. Each `estimate` is a posterior mean.

    Attributes:
        estimates: Each participant's value of each parameter, with its interval and diagnostics.
        population: Each parameter's typical value and standard deviation over participants.
        effects: The coefficients of the formulas, on the scale on which a parameter is fitted.
        reliability: With `retest`, the correlation of the true values between sessions.
        predictions: Each input row's choice probability, learner state and prediction error.
        priors: The prior on each parameter's population.
        criteria: PSIS-LOO and WAIC over the fitted trials.
        diagnostics: `max_rhat` and `min_ess` over all sampled quantities, and `converged`.
        draws: Arrays of `[chain, draw, ...]`, and the labels of their further axes.
        model: The model at the posterior means, for `predict` and `simulate`.
        table: The trials.
        split: The held-out trials, if any.
        test_likelihood: Their trial likelihood under the posterior predictive distribution.
        excluded: The participants removed by `exclude`, with the rule.
        settings: The arguments of the run.
        has_trial_effects: Whether a formula makes parameters vary within a participant.
    """

    estimates: pd.DataFrame
    population: pd.DataFrame
    effects: pd.DataFrame
    reliability: pd.DataFrame
    predictions: pd.DataFrame
    priors: pd.DataFrame
    criteria: Mapping[str, float]
    diagnostics: Mapping[str, float]
    draws: Mapping[str, np.ndarray]
    model: FittedModel
    table: TrialTable
    split: Split | None
    test_likelihood: float | None
    excluded: pd.DataFrame
    settings: Mapping[str, Any]
    has_trial_effects: bool

    @cached_property
    def checks(self) -> PredictiveChecks:
        """The posterior predictive checks, run on first use."""
        if self.has_trial_effects:
            return PredictiveChecks(skipped="Effects within participants cannot be simulated.")
        by = self.settings["check_by"] or self.settings["group"]
        return run_predictive_checks(self.model, self.table, by=by, seed=self.settings["seed"])

    def _get_repr_parts(self) -> list[str | pd.DataFrame]:
        tables = (self.population, self.effects, self.reliability)
        hidden = ["level", "rhat", "ess"]
        return [
            "Posterior means with 90% intervals:",
            *(table.drop(columns=hidden, errors="ignore") for table in tables),
            self.format_criteria(),
            self.format_diagnostics(),
        ]

    def format_diagnostics(self) -> str:
        """Say whether the chains converged and, if not, what to do."""
        found = self.diagnostics
        numbers = (
            f"the largest R-hat is {found['max_rhat']:.4f} and the smallest effective sample size "
            f"{found['min_ess']:,.0f}, after {found['iterations']:,} iterations of each chain"
        )
        if found["converged"]:
            return f"The chains converged: {numbers}."
        return (
            f"The chains did NOT converge, so do not report these estimates: {numbers}. They need "
            f"under {MAX_RHAT} and at least {self.settings['min_ess']}. Raise `max_iterations`, "
            "or use a model with fewer parameters or a narrower `prior`."
        )

    def format_criteria(self) -> str:
        """State the information criteria, and whether PSIS-LOO is reliable."""
        found = self.criteria
        text = (
            f"PSIS-LOO: elpd {found['elpd_loo']:,.1f} ± {found['elpd_loo_se']:.1f}, with "
            f"{found['p_loo']:.1f} effective parameters. WAIC: {found['waic']:,.1f}."
        )
        if count := found["high_pareto_k_count"]:
            text += f" Both are unreliable on {count:,} trials with Pareto k above {MAX_PARETO_K}."
        if self.test_likelihood is not None:
            text += f" Held-out trial likelihood: {self.test_likelihood:.4f}."
        return text

    def summary(self) -> dict[str, object]:
        """Return the content of `summary.json`."""
        tables = ("population", "effects", "reliability", "priors", "excluded")
        return {
            "diagnostics": dict(self.diagnostics),
            "converged": self.diagnostics["converged"],
            "criteria": dict(self.criteria),
            "checks": self.checks.summary(),
            "test_likelihood": self.test_likelihood,
            **{name: getattr(self, name).to_dict("records") for name in tables},
            **summarize_reward_unit(self.model),
            "participants": len(self.table.participants),
            "settings": dict(self.settings),
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that are written as CSV files."""
        names = ("estimates", "population", "effects", "reliability", "predictions", "excluded")
        return drop_empty_tables(
            checks=self.checks.table, **{name: getattr(self, name) for name in names}
        )

    def to_arviz(self) -> DataTree:
        """Return the draws in ArviZ's format, with a `posterior` group. Requires xarray."""
        try:
            import xarray
        except ImportError as error:
            raise InputError("`to_arviz` needs xarray. Run: pip install arviz") from error
        axes = {name: _DRAW_AXES[name] for name in self.draws if name in _DRAW_AXES}
        variables = {name: (("chain", "draw", *axes[name]), self.draws[name]) for name in axes}
        coordinates = {name: labels for name, labels in self.draws.items() if name not in axes}
        sizes = zip(("chain", "draw"), self.draws["individual"].shape, strict=False)
        coordinates |= {name: np.arange(size) for name, size in sizes}
        return xarray.DataTree.from_dict({"posterior": xarray.Dataset(variables, coordinates)})

    def save_draws(self, path: Path) -> None:
        """Write `draws` as a NumPy archive."""
        np.savez(path, allow_pickle=False, **self.draws)


_DRAW_AXES = {
    "individual": ("participant", "parameter"),
    "population": ("population_quantity",),
    "effects": ("effect",),
    "reliability": ("reliability_measure",),
}


def stack_draws(rows: Mapping[str, list[summaries.LabelledDraws]]) -> dict[str, np.ndarray]:
    """Return each table's draws, and the labels of its rows under the name of their axis."""
    arrays = {}
    for name, labelled in rows.items():
        if labelled:
            arrays[name] = np.stack([draws for _, draws in labelled], axis=2)
            arrays[_DRAW_AXES[name][0]] = np.array(
                [
                    " | ".join(text for key, text in labels.items() if text and key != "scale")
                    for labels, _ in labelled
                ]
            )
    return arrays
