"""The `diagnose` workflow: check how well an architecture suits polynomials, and refine it."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from trialwise._utils.display import ReprMixin
from trialwise._utils.errors import InputError, format_unknown_name_error
from trialwise._utils.jax_runtime import run_on_cpu
from trialwise._utils.progress import SILENT, Progress
from trialwise._utils.threads import map_in_threads
from trialwise._utils.validation import validate_seed
from trialwise.data.columns import Columns
from trialwise.data.readers.cells import Data
from trialwise.data.splits import Split, describe_split, make_test_split
from trialwise.data.table import TrialTable
from trialwise.discovery import diagnostics
from trialwise.discovery.architecture.columns import read_declared_columns
from trialwise.discovery.architecture.definition import Architecture
from trialwise.discovery.architecture.files import ArchitectureLike, load_architecture
from trialwise.discovery.architecture.packing import pack_table
from trialwise.discovery.diagnostics.examination import Examination, check_unfitted, examine
from trialwise.discovery.diagnostics.findings import DEFAULT_MEMBER_COUNT, Finding, format_findings
from trialwise.discovery.diagnostics.recording import Recording, record, select_best_member
from trialwise.discovery.diagnostics.refinement import Refinement
from trialwise.discovery.equations.likelihood import compute_log_probabilities
from trialwise.discovery.equations.model import EquationModel
from trialwise.discovery.networks.distillation import distill_member
from trialwise.discovery.settings import Settings
from trialwise.discovery.stages import Stages, fit_stages, prepare_search
from trialwise.inference.design_matrix import ColumnNames
from trialwise.io.result import Result
from trialwise.learners.scoring import compute_trial_likelihood
from trialwise.studies.held_out import FINAL, compute_paired_difference
from trialwise.studies.predict import replay_exactly
from trialwise.studies.study_data import read_study_data

FREE, REGULARISED, DISTILLED = "Free networks", "Regularised networks", "Distilled equations"


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(ReprMixin, Result):
    """What `diagnose` found. After refinement, everything is about the refined architecture.

    Attributes:
        examination: The free networks, with the tables that the findings rest on.
        gated: A free GRU's run, unless no module has a state.
        regularised: The recording of a network trained with the polynomial penalty.
        distilled: The coefficients that imitate that network.
        scores: The held-out trial likelihood at each step from free networks to final equations,
            and the nats a trial lost at that step, with a 95% interval over participants.
    """

    table: TrialTable
    split: Split
    examination: Examination
    gated: Recording | None
    regularised: Recording
    distilled: np.ndarray
    model: EquationModel
    scores: pd.DataFrame
    refinement: Refinement | None
    exclusions: pd.DataFrame
    settings: dict[str, Any]

    def _get_repr_parts(self) -> list[str | pd.DataFrame]:
        findings = format_findings(self.findings) or "No guideline is broken."
        return [self.modules(), self.scores[["model", "test_likelihood"]], findings]

    @property
    def architecture(self) -> Architecture:
        """The architecture that was diagnosed."""
        return self.examination.architecture

    @property
    def findings(self) -> list[Finding]:
        """The guidelines that it breaks, each with a module, the evidence and the edit to make."""
        return self.examination.findings

    def modules(self) -> pd.DataFrame:
        """Each module's R² and verdict at its own degree."""
        adequacy = self.polynomial_adequacy()
        return adequacy.loc[adequacy["own"], ["module", "degree", "r2", "verdict"]]

    def polynomial_adequacy(self) -> pd.DataFrame:
        """Diagnostic 1: the R² of a polynomial for each module and degree."""
        return self.examination.adequacy

    def gate_saturation(self) -> pd.DataFrame:
        """Diagnostic 2: whether each gate of a GRU is linear, bimodal or constant."""
        if self.gated is None:
            return pd.DataFrame(columns=["module", "gate", "verdict"])
        return diagnostics.gate_saturation(self.gated)

    def residual_patterns(self) -> pd.DataFrame:
        """Diagnostic 3: what the gap between a regularised network and its equations depends on."""
        return diagnostics.residual_patterns(self.regularised, self.distilled)

    def input_sensitivity(self) -> pd.DataFrame:
        """Diagnostic 4: whether each input is stable, idle or regime-dependent."""
        return self.examination.sensitivity

    def trajectories(self, participant: object = None) -> pd.DataFrame:
        """Diagnostic 5: a participant's states in each model; by default the median one's."""
        name = self.settings["typical_participant"] if participant is None else str(participant)
        if name not in self.table.participants:
            raise InputError(
                format_unknown_name_error("participant", name, self.table.participants)
            )
        participant_trials = self.table.select(
            self.table.participant == self.table.participants.index(name)
        )
        networks = {FREE: self.examination.recording, REGULARISED: self.regularised}
        return diagnostics.state_trajectories(networks, self.model, participant_trials)

    def edits(self) -> pd.DataFrame:
        """Each edit that refinement tried, its reason, and whether it was kept."""
        return pd.DataFrame(
            [edit.record() for edit in self.refinement.edits] if self.refinement else []
        )

    def summary(self) -> dict[str, Any]:
        """The content of `summary.json`."""
        scores, refined = self.scores.set_index("model"), {}
        if self.refinement is not None:
            refined = {"edits": self.edits().to_dict("records"), "stopped": self.refinement.stopped}
        return {
            "modules": self.modules().set_index("module").to_dict("index"),
            "findings": [finding.record() for finding in self.findings],
            **refined,
            "test_likelihood": scores["test_likelihood"][FINAL],
            "terms_per_participant": self.model.parameters_per_participant,
            "scores": scores.to_dict("index"),
            "held_out": self.split.description,
            "excluded": self.exclusions.to_dict("records"),
            "settings": self.settings,
        }

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that are written as CSV files."""
        return {
            "adequacy": self.polynomial_adequacy(),
            "gates": self.gate_saturation(),
            "residuals": self.residual_patterns(),
            "sensitivity": self.input_sensitivity(),
            "trajectories": self.trajectories(),
        }


@run_on_cpu
def diagnose(
    data: Data,
    *,
    architecture: ArchitectureLike = "default",
    refine: bool = False,
    test_blocks: str | Sequence[object] | None = None,
    test_last: float | None = None,
    max_terms: int = Settings.max_terms,
    cell: str = Settings.cell,
    members: int = DEFAULT_MEMBER_COUNT,
    sindy_weight: float = Settings.sindy_weight,
    exclude: ColumnNames = None,
    seed: int = 0,
    progress: Progress = SILENT,
    **columns: Unpack[Columns],
) -> Diagnosis:
    """Run the five diagnostics and check the eight guidelines. Held-out trials only score.

    Args:
        data: A path, several paths or a data frame, with one row for each trial.
        architecture: A name in the catalogue, a TOML file or an `Architecture`.
        refine: First make the findings' edits, keeping those that validation accepts.
        test_blocks: The blocks to hold out, as in `discover`.
        test_last: In place of that, the fraction to hold out at the end of each block.
        max_terms: The maximum number of coefficients in a participant's final equations.
        cell: The networks' cell. Gates are always read from a GRU.
        members: The number of free networks, and of regularised ones.
        sindy_weight: The weight of the polynomial penalty in the regularised networks.
        exclude: Rules for excluding participants.
        seed: Random seed for the validation split and for training.
        progress: Receives training progress and the findings that need no fit.
        **columns: The columns' roles; see `Columns`.

    Returns:
        The diagnostic tables, the findings and the fitted equations.
    """
    validate_seed(seed)
    settings = Settings(max_terms, cell, members, sindy_weight)
    if not members:
        raise InputError("`members` is 0, but the diagnostics need networks. Give 1 or more.")
    loaded = load_architecture(architecture)
    if loaded.parameters or any(module.closed_form for module in loaded.wiring):
        raise InputError(
            "`architecture` has parameters or closed-form modules, and diagnose examines only "
            "polynomial modules. Pass it to discover, whose networks test closed-form modules."
        )
    table, exclusions = read_study_data(
        data,
        exclude,
        progress,
        columns,
        continuous=loaded.readout.continuous,
        list_model_columns=lambda _: loaded.stimulus_columns,
    )
    table = read_declared_columns(loaded, table)
    split = make_test_split(table, test_blocks, test_last)
    progress.log(describe_split(table, split))
    training = table.select(split.train)
    prepare = partial(prepare_search, training=training, by_block=split.by_block, seed=seed)

    with threadpool_limits(1):
        search = prepare(loaded)
        if early_findings := check_unfitted(search):
            progress.log(f"Before any fit:\n{format_findings(early_findings)}")
        free_progress = _StageProgress(progress, FREE)
        examine_free = partial(
            examine, search, cell=cell, members=members, seed=seed, progress=free_progress
        )
        refinement = None
        if refine:
            refinement = diagnostics.refine(
                examine_free(), prepare, settings, seed=seed, progress=progress
            )
            search = refinement.last.search
        final = search.library.dynamics.architecture
        has_state = any(module.state for module in final.wiring)

        def record_networks() -> tuple[Examination, Recording | None]:
            free = refinement.last if refinement else examine_free()
            if not has_state or cell == "gru":
                return free, free.recording if has_state else None
            gru_progress = _StageProgress(progress, "A GRU, for its gates")
            gru = examine(search, cell="gru", members=1, seed=seed, progress=gru_progress)
            return free, gru.recording

        options: dict[str, Any] = {"by_block": split.by_block, "seed": seed, "progress": progress}
        tasks: list[Callable[[], Any]] = [
            record_networks,
            partial(fit_stages, training, final, settings, **options),
        ]
        (free, gated), stages = map_in_threads(lambda task: task(), tasks)
        assert stages.networks is not None
        member = select_best_member(stages.networks, free.search.validation)
        regularised = record(stages.networks, member, free.search.training)
        distilled = distill_member(stages.networks, member, free.search.training)
    table = read_declared_columns(free.architecture, table)
    rows = _compute_stage_log_probabilities(free, stages, table)
    recorded_settings = {
        "architecture": "given in Python" if loaded is architecture else str(architecture),
        "refine": refine,
        **asdict(settings),
        "seed": seed,
        "columns": dict(table.columns),
        "typical_participant": _find_median_participant(table, split, rows[FINAL]),
    }
    fitted = free, gated, regularised, distilled, stages.model, _tabulate_losses(table, split, rows)
    return Diagnosis(table, split, *fitted, refinement, exclusions, recorded_settings)


class _StageProgress(Progress):
    """Reports progress under a fixed stage name."""

    def __init__(self, progress: Progress, name: str) -> None:
        self.progress, self.name = progress, name

    def __call__(self, stage: str, done: int, total: int) -> None:
        self.progress(self.name, done, total)


def _compute_stage_log_probabilities(
    free: Examination, stages: Stages, table: TrialTable
) -> dict[str, np.ndarray]:
    assert stages.networks is not None and stages.distilled is not None  # noqa: PT018
    library = free.search.library.resize_for(table)
    data = pack_table(library.dynamics, table, like=free.search.training)
    return {
        FREE: replace(free.networks, library=library).compute_log_probabilities(data),
        REGULARISED: replace(stages.networks, library=library).compute_log_probabilities(data),
        DISTILLED: compute_log_probabilities(library, stages.distilled, data),
        FINAL: replay_exactly(stages.model, table).log_probability,
    }


def _tabulate_losses(
    table: TrialTable, split: Split, models: dict[str, np.ndarray]
) -> pd.DataFrame:
    rows, records, previous = table.scored & split.test, [], None
    for name, log_probability in models.items():
        lost = (
            (np.nan,) * 3
            if previous is None
            else compute_paired_difference(table, rows, previous - log_probability)
        )
        records.append((name, compute_trial_likelihood(log_probability, rows), *lost))
        previous = log_probability
    names = ["model", "test_likelihood", "lost_nats", "lost_low", "lost_high"]
    return pd.DataFrame(records, columns=names)


def _find_median_participant(table: TrialTable, split: Split, log_probability: np.ndarray) -> str:
    """Return the participant with the median held-out score."""
    rows = table.scored & split.test
    means = pd.Series(log_probability[rows]).groupby(table.participant[rows]).mean()
    return table.participants[means.sort_values(kind="stable").index[len(means) // 2]]
