"""The two kinds of fit that `discover` runs, each scored on the held-out trials."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from trialwise._utils.progress import Progress
from trialwise._utils.threads import map_in_threads
from trialwise.data.splits import Split
from trialwise.data.table import TrialTable
from trialwise.discovery.architecture.definition import Architecture
from trialwise.discovery.architecture.packing import pack_table
from trialwise.discovery.automatic import MechanismStages, fit_mechanism_stages
from trialwise.discovery.equations.likelihood import compute_log_probabilities
from trialwise.discovery.equations.model import EquationModel
from trialwise.discovery.settings import Settings
from trialwise.discovery.stages import Stages, fit_stages
from trialwise.inference.design_matrix import Design
from trialwise.io.output import PathLike
from trialwise.learners.replay import Replay
from trialwise.learners.scoring import compute_trial_likelihood
from trialwise.studies.held_out import FREE_NETWORK, ModelPredictions
from trialwise.studies.mechanism_results import (
    MechanismResults,
    compute_free_network_gains,
    describe_fit,
)
from trialwise.studies.predict import replay_exactly

ALL_TRIALS = "ALL trials: no held-out score"


class ScoredFit(NamedTuple):
    """A fit and its evaluation. `predictions` are those of models other than the final one."""

    stages: Stages | MechanismStages
    replayed: Replay
    predictions: ModelPredictions
    path: pd.DataFrame
    refitted: EquationModel | None
    settings: Mapping[str, object]
    mechanism_results: MechanismResults | None = None


@dataclass(frozen=True, eq=False)
class FitJob:
    """The arguments of `discover` that both kinds of fit use."""

    table: TrialTable
    split: Split
    settings: Settings
    refit_all: bool
    seed: int
    progress: Progress

    def fit_mechanisms(
        self, architecture: Architecture | None, catalogue: PathLike | None, groups: Design | None
    ) -> ScoredFit:
        """Search for mechanisms, or refit a closed-form `architecture`.

        Estimates are shrunk within `groups`, which play no part in the search.
        """
        table, split = self.table, self.split
        stages = fit_mechanism_stages(
            table.select(split.train),
            architecture,
            self.settings,
            catalogue=catalogue,
            by_block=split.by_block,
            seed=self.seed,
            progress=self.progress,
        )
        stages = replace(stages, fit=replace(stages.fit, groups=groups))
        self.progress("Scoring", 0, 1)

        def score_equations() -> list[Any]:
            model = stages.model  # sampled here, or each thread would sample it
            tasks = [
                lambda: replay_exactly(model, model.prepare(table)),
                lambda: describe_fit(stages, table, split),
            ]
            return map_in_threads(lambda task: task(), tasks)

        def score_network() -> np.ndarray | None:
            if not self.settings.members:
                return None
            return compute_free_network_gains(stages, table, split, self.seed)

        tasks: list[Callable[[], Any]] = [score_equations, score_network]
        (replayed, results), gains = map_in_threads(lambda task: task(), tasks)
        predictions = (
            {} if gains is None else {FREE_NETWORK: (replayed.log_probability + gains, np.nan)}
        )
        path = results.ladder[["terms", "test_likelihood"]].assign(
            validation_likelihood=np.nan,
            chosen=np.arange(len(results.ladder)) == len(results.mechanisms),
        )
        refitted = stages.fit.refit(table, ALL_TRIALS) if self.refit_all else None
        self.progress("Scoring", 1, 1)
        return ScoredFit(
            stages, replayed, predictions, path, refitted, stages.fit.settings, results
        )

    def fit_polynomials(self, architecture: Architecture) -> ScoredFit:
        """Select the terms of an architecture's polynomial modules."""
        table, split = self.table, self.split
        stages = fit_stages(
            table.select(split.train),
            architecture,
            self.settings,
            by_block=split.by_block,
            seed=self.seed,
            progress=self.progress,
        )
        self.progress("Scoring", 0, 1)
        tasks: list[Callable[[], Any]] = [
            lambda: replay_exactly(stages.model, table),
            lambda: self._score_earlier_stages(stages),
        ]
        replayed, (predictions, path) = map_in_threads(lambda task: task(), tasks)
        selection = stages.selection
        refitted = selection.refit(table, ALL_TRIALS, self.seed) if self.refit_all else None
        self.progress("Scoring", 1, 1)
        settings: dict[str, object] = {
            "network_passes": stages.networks and np.round(stages.networks.passes, 1).tolist(),
            "terms_found_from": selection.path.start,
            "terms_shrunk_by_validation": int(np.isfinite(selection.pooling.max_sd_ratio).sum()),
            "inclusion_threshold": selection.pooling.threshold,
        }
        return ScoredFit(stages, replayed, predictions, path, refitted, settings)

    def _score_earlier_stages(self, stages: Stages) -> tuple[ModelPredictions, pd.DataFrame]:
        search, path = stages.selection.search, stages.selection.path
        library = search.library.resize_for(self.table)
        data = pack_table(library.dynamics, self.table, like=search.training)
        predictions: ModelPredictions = {}
        if stages.networks is not None and stages.distilled is not None:
            networks, distilled = replace(stages.networks, library=library), stages.distilled
            predictions["Networks"] = networks.compute_log_probabilities(data), np.nan
            predictions["Distilled equations"] = (
                compute_log_probabilities(library, distilled, data),
                np.count_nonzero(distilled) / len(distilled),
            )
        records = []
        for candidate in path.candidates:
            values = search.restrict_likelihood(candidate.active).embed(candidate.fit.values)
            log_probabilities = compute_log_probabilities(library, values, data)
            records.append(
                {
                    "terms": len(candidate.active),
                    "validation_likelihood": search.validation.compute_trial_likelihood(
                        candidate.scores
                    ),
                    "test_likelihood": compute_trial_likelihood(
                        log_probabilities, self.table.scored & self.split.test
                    ),
                    "chosen": candidate is path.chosen,
                }
            )
        return predictions, pd.DataFrame(records)
