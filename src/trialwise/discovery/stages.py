"""The fit of a fixed architecture: networks, distillation, and refit to the responses."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from trialwise._utils.errors import InputError
from trialwise._utils.jax_runtime import run_on_cpu
from trialwise._utils.progress import SILENT, Progress
from trialwise._utils.threads import map_in_threads
from trialwise._utils.validation import validate_seed
from trialwise.data.splits import make_validation_split
from trialwise.data.table import TrialTable
from trialwise.discovery.architecture.columns import read_declared_columns
from trialwise.discovery.architecture.definition import Architecture
from trialwise.discovery.architecture.dynamics import Dynamics
from trialwise.discovery.architecture.files import (
    AUTO,
    ArchitectureLike,
    load_architecture,
    resolve_architecture,
)
from trialwise.discovery.architecture.packing import pack_table
from trialwise.discovery.automatic import fit_mechanism_stages, is_fitted_in_closed_form
from trialwise.discovery.equations.library import build_library
from trialwise.discovery.equations.model import EquationModel
from trialwise.discovery.networks.distillation import distill_member
from trialwise.discovery.networks.training import Networks, train_networks
from trialwise.discovery.selection.path import SelectionPath, select_terms
from trialwise.discovery.selection.personal import PoolingConfig, rescale_prior, select_pooling
from trialwise.discovery.selection.search import TermSearch, build_term_prior
from trialwise.discovery.selection.validation import ValidationSet
from trialwise.discovery.settings import Settings
from trialwise.inference.restrictions import restrict_prior
from trialwise.io.output import PathLike


class ModelSelection(NamedTuple):
    """The terms and pooling configuration selected on the validation set."""

    search: TermSearch
    path: SelectionPath
    pooling: PoolingConfig

    def refit(self, table: TrialTable, fitted_to: str, seed: int = 0) -> EquationModel:
        """Fit the chosen terms to every trial of a table that has the same participants."""
        search, chosen = self.search, self.path.chosen
        library = search.library.subset(chosen.active).resize_for(table)
        declared = read_declared_columns(library.dynamics.architecture, table)
        data = pack_table(library.dynamics, declared, like=search.training)
        with threadpool_limits(1):
            prior = rescale_prior(restrict_prior(search.prior, chosen.active), chosen)[0]
            likelihood = search.compile_likelihood(chosen.active, data)
            personal = self.pooling.fit_participants(likelihood, prior, chosen.fit, seed)
        return EquationModel.of(library, table, personal, fitted_to)


@dataclass(frozen=True, eq=False)
class Stages:
    """The result of each stage. Only `model` is fitted to the validation trials.

    Attributes:
        distilled: `[participants, library's terms]`, from the network that validated best.
    """

    networks: Networks | None
    distilled: np.ndarray | None
    selection: ModelSelection
    model: EquationModel

    def __repr__(self) -> str:
        return f"Stages(networks={self.networks!r})\n{self.model!r}"


def prepare_search(
    architecture: Architecture, training: TrialTable, *, by_block: bool = True, seed: int = 0
) -> TermSearch:
    """Split off the validation set, and build the term library from the remaining trials."""
    training = read_declared_columns(architecture, training)
    split = make_validation_split(training, by_block=by_block)
    validation_rows = split.test & training.scored
    if not validation_rows.any() or not (split.train & training.scored).any():
        raise InputError(
            "There are too few training trials to set any aside for validation. Each participant "
            "needs three blocks, or a block of about eight trials. Check `participant` and `block`."
        )
    dynamics = Dynamics.from_table(architecture, training)
    validation_blocks = np.isin(training.sequence, training.sequence[validation_rows])
    data = pack_table(dynamics, training.select(split.train), shuffle=seed)
    validation_data = pack_table(dynamics, training.select(validation_blocks), like=data)
    library, sizes = build_library(dynamics, data)
    return TermSearch(
        library,
        build_term_prior(library, sizes),
        data,
        ValidationSet(validation_data, validation_rows[validation_blocks]),
    )


@run_on_cpu
def fit_stages(
    training: TrialTable,
    architecture: ArchitectureLike = "default",
    settings: Settings = Settings(),  # noqa: B008 (it is immutable)
    *,
    by_block: bool = True,
    seed: int = 0,
    progress: Progress = SILENT,
) -> Stages:
    """Fit an architecture and keep the result of every stage.

    Args:
        training: The training trials.
        architecture: A catalogue name, the path of a TOML file, or an `Architecture`.
        settings: Limits and network settings.
        by_block: Whether validation holds out whole blocks, rather than the end of each block.
        seed: Random seed for network training and inclusion sampling.
        progress: Receives progress updates.

    Returns:
        The networks, the distilled coefficients, the model selection and the final model.
    """
    validate_seed(seed)
    with threadpool_limits(1):  # the matrices are small, so more threads only add overhead
        search = prepare_search(
            load_architecture(architecture), training, by_block=by_block, seed=seed
        )
        networks = distilled = None
        if settings.members:
            networks = train_networks(
                search.library,
                search.training,
                search.validation,
                cell=settings.cell,
                members=settings.members,
                sindy_weight=settings.sindy_weight,
                seed=seed,
                progress=progress,
            )
            progress("Stage 2: distillation", 0, 1)
            distilled = select_distillation(search, networks)
            progress("Stage 2: distillation", 1, 1)
        path = select_terms(search, distilled, settings.max_terms, progress)
        progress("Stage 3: participants", 0, 2)
        choices = ModelSelection(search, path, select_pooling(search, path.chosen, seed))
    progress("Stage 3: participants", 1, 2)
    model = choices.refit(training, "the training trials", seed)
    progress("Stage 3: participants", 2, 2)
    return Stages(networks, distilled, choices, model)


def select_distillation(search: TermSearch, networks: Networks) -> np.ndarray:
    """Distil each member, and keep the equations that validate best.

    States are not aligned across members, so their coefficients cannot be averaged.
    """
    member_coefficients = map_in_threads(
        lambda member: distill_member(networks, member, search.training), networks.members
    )
    all_terms = np.arange(len(search.library))
    return max(
        member_coefficients, key=lambda values: search.score_validation(all_terms, values).sum()
    )


@run_on_cpu
def fit_equations(
    training: TrialTable,
    architecture: ArchitectureLike = AUTO,
    *,
    mechanisms: PathLike | None = None,
    by_block: bool = True,
    seed: int = 0,
    progress: Progress = SILENT,
    **settings: Any,
) -> EquationModel:
    """Fit each participant's equations.

    Args:
        training: The training trials.
        architecture: `"auto"` to search for mechanisms, a catalogue name, the path of a TOML file,
            or an `Architecture`.
        mechanisms: A TOML file of further mechanisms for the search.
        by_block: Whether validation holds out whole blocks, rather than the end of each block.
        seed: Random seed for network training and inclusion sampling.
        progress: Receives progress updates.
        **settings: Fields of `Settings`.

    Returns:
        The fitted model.
    """
    fit_settings, resolved = Settings(**settings), resolve_architecture(architecture)
    if is_fitted_in_closed_form(resolved):
        return fit_mechanism_stages(
            training,
            resolved,
            fit_settings,
            catalogue=mechanisms,
            by_block=by_block,
            seed=seed,
            progress=progress,
        ).model
    return fit_stages(
        training, architecture, fit_settings, by_block=by_block, seed=seed, progress=progress
    ).model
