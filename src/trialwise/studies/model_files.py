"""Saving and loading a model of any family."""

import tempfile
from pathlib import Path

import numpy as np

from trialwise._utils.errors import InputError
from trialwise.io.model_file import ModelFile, Saveable, open_model_file, read_model_kind
from trialwise.io.output import PathLike
from trialwise.learners.estimator import FittedModel
from trialwise.studies.candidates import CandidateLike, candidate
from trialwise.studies.registry import FITTED_MODEL_KINDS, KINDS, MODELS, import_reference


def save_model(model: Saveable, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a fitted model. The file holds numbers and names, never code.

    Args:
        model: A fitted model of any family.
        path: The file to write, by convention with the suffix `.trialwise`.
        overwrite: Replace an existing file.
    """
    model.save(path, overwrite=overwrite)


def load_model(path: PathLike, *, learner: CandidateLike | None = None) -> Saveable:
    """Read a model file of any family.

    Args:
        path: The model file.
        learner: Your own learner, its class or `FILE.py:Class`, if the file is a fit of it.

    Returns:
        The model, as the class that saved it.
    """
    kind = read_model_kind(path)
    if kind in ("spiking-checkpoint", "job"):
        raise InputError(
            f"{path} is part of an unfinished run, not a model. Repeat its command to finish it "
            "(for spiking, with `resume=True`)."
        )
    if kind not in KINDS:
        raise InputError(
            f"{path} holds a model of the unknown kind {kind!r:.60}. Upgrade trialwise."
        )
    if kind != "learner":
        return import_reference(KINDS[kind]).load(path)
    supplied = None if learner is None else candidate(learner).learner
    with open_model_file(path, kind) as file:
        return import_reference(KINDS[kind]).from_model_file(
            file, _resolve_learner(file, supplied, path), path
        )


def _resolve_learner(file: ModelFile, supplied: object, path: PathLike) -> object:
    """Return `supplied` if it is of the file's class, or else that class if it is registered."""
    reference = file.settings["learner"]
    name = reference.rpartition(":")[2]
    is_registered = any(entry.learner == reference for entry in MODELS.values())
    supplied_class = supplied if isinstance(supplied, type) else type(supplied)
    if is_registered and supplied_class is not import_reference(reference):
        return import_reference(reference)
    if supplied_class.__name__ != name:
        raise InputError(
            f"{path} is a fit of your own learner {name!r}, and a model file holds no code. "
            f"Pass `learner='FILE.py:{name}'` (in Python, also the class itself)."
        )
    return supplied


def load_fitted_model(path: PathLike, *, learner: CandidateLike | None = None) -> FittedModel:
    """Read a model file, and reject a model that was not fitted to participants' responses."""
    if (kind := read_model_kind(path)) in KINDS.keys() - FITTED_MODEL_KINDS:
        raise InputError(
            f"{path} holds a {kind!r} model, which was not fitted to choices. "
            "Give a model file from discover, compare or category fit."
            + " For this one, use `trialwise spiking predict`."
            * (kind == "spiking-classifier")
        )
    return load_model(path, learner=learner)  # type: ignore[return-value]


def serialize_model(model: FittedModel) -> np.ndarray:
    """Return the bytes of the model's file as an array, which a job can return."""
    with tempfile.TemporaryDirectory() as directory:
        model.save(Path(directory, "model"))
        return np.fromfile(Path(directory, "model"), np.uint8)


def deserialize_model(content: np.ndarray, learner: CandidateLike | None = None) -> FittedModel:
    """Rebuild a model from the result of `serialize_model`."""
    with tempfile.TemporaryDirectory() as directory:
        content.tofile(Path(directory, "model"))
        return load_fitted_model(Path(directory, "model"), learner=learner)


def summarize_reward_unit(model: FittedModel | None) -> dict[str, float | None]:
    """Return the model's conversion of rewards: `(reward - reward_centre) / reward_scale`."""
    unit = None if model is None else model.reward_unit
    centre, scale = (None, None) if unit is None else unit[:2]
    return {"reward_centre": centre, "reward_scale": scale}
