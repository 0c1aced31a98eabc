"""Running a file in catlearn's `tr` layout, and tabulating the outputs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from trialwise._utils.errors import InputError, format_unknown_name_error
from trialwise._utils.jax_runtime import run_on_cpu
from trialwise.category.fitting.curves import summarize_curves
from trialwise.category.registry import MODELS, resolve_model_name
from trialwise.category.slp.list_defaults import PROCESSORS, ListLayout, SizeFields, infer_layout
from trialwise.category.slp.state_list import ListOutput, StateList, drop_null_fields
from trialwise.category.slp.trial_list import TrialList, read_trial_list
from trialwise.data.labels import make_natural_sort_key, normalize_label
from trialwise.data.readers.cells import Data
from trialwise.io.output import PathLike
from trialwise.io.result import Result, drop_empty_tables
from trialwise.tasks.categories import CONDITION_COLUMNS, find_role_column

_PROBABILITY_KEYS = ("out", "prob", "probs", "p")
_TRACE_KEYS = (
    *("suma", "xout", "focusing", "attention", "hidden", "channel_errors", "outputs", "winning"),
    *("activation", "recognition_score", "endorsement", "clusters", "procedural", "trust"),
)
_DEFAULT_BLOCK_COUNT = 16


@dataclass(frozen=True, eq=False, repr=False)
class ListRun(Result):
    """A list of trials and a model's outputs on them.

    Attributes:
        model: The model's name.
        st: The fields that were used, with the final state: it continues the run.
        trials: The list, with each response's probability and the model's internal values.
        curves: `condition`, `block` and the mean `error` (squared, for Rescorla-Wagner).
        attention: `condition`, `block`, `feature` and `attention`, or None.
        seed: The random seed.
    """

    model: str
    st: StateList
    trials: pd.DataFrame
    curves: pd.DataFrame
    attention: pd.DataFrame | None
    seed: int

    def __repr__(self) -> str:
        error = f" Mean error: {self.curves['error'].mean():.4f}." if len(self.curves) else ""
        return f"{MODELS[self.model].title} ran {len(self.trials):,} trials.{error}"

    @property
    def parameters(self) -> dict[str, object]:
        """The scalar fields of `st`."""
        fields = drop_null_fields(self.st)
        return {name: value for name, value in fields.items() if not np.ndim(value)}

    def summary(self) -> dict[str, object]:
        """Return the content of `summary.json`."""
        run = {"model": self.model, "trials": len(self.trials), "seed": self.seed}
        return {**run, **summarize_curves(self.curves), "settings": self.parameters}

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that are written as CSV files."""
        return drop_empty_tables(
            curves=self.curves, attention=self.attention, predictions=self.trials
        )


@run_on_cpu
def run_list(
    model: str, tr: Data, st: StateList | PathLike | None = None, *, seed: int = 0, **fields: object
) -> ListRun:
    """Run a `tr` whose header has `ctrl`, optional columns, `x1`, ... and `t1`, ...

    `colskip` and the sizes come from the header. Fields that are not given take suggested or
    published values, which the result's `st` lists.

    Args:
        model: The model's name; see `train`. The GCM has no list processor.
        tr: A path or a data frame.
        st: A dict, or the path of a JSON file, with catlearn's fields.
        seed: Random seed for resets and ties.
        **fields: Further fields, which replace those in `st`.

    Returns:
        Each trial's outputs, the learning curves and the final state.
    """
    name = resolve_model_name(model)
    if name not in PROCESSORS:
        raise InputError("The GCM has no list of control codes. Use train, or stsim_gcm in Python.")
    table = read_trial_list(tr)
    if table.names is None:
        raise InputError("run_list needs named columns. Give a data frame or a file.")
    fields = {
        key: value.split(",") if isinstance(value, str) and "," in value else value
        for key, value in fields.items()
    }
    supplied = drop_null_fields({**_read_state_list(st), **fields})
    sizes = SizeFields.from_list(supplied)
    layout = infer_layout(table, sizes, name)
    state = {"colskip": layout.start, **PROCESSORS[name].suggest_fields(table, layout, sizes)}
    for key in fields:
        if key not in state:
            raise InputError(format_unknown_name_error(f"{MODELS[name].title} field", key, state))
    state |= {key: _parse_numbers(value) for key, value in supplied.items()}
    output = PROCESSORS[name].run(state | {"seed": seed}, table, xtdo=True)
    final = {key: value for key, value in output["st"].items() if key != "seed"}

    columns = _tabulate_outputs(table, layout, output)
    trials = pd.concat([table.table.reset_index(drop=True), columns], axis=1)
    groups = _label_trials(table, layout.start)
    errors = groups.assign(error=columns["model_error"]).dropna()
    curves = errors.groupby([*groups], observed=True).mean().reset_index()
    attention = None
    if (weights := output.get("focusing", output.get("attention"))) is not None:
        features = table.names[layout.start : layout.start + layout.feature_count]
        if name == "sustain":
            features = [f"dimension {index + 1}" for index in range(weights.shape[1])]
        means = pd.DataFrame(weights, columns=pd.Index(features, name="feature"))
        if name == "exit":  # an absent cue has no attention, and is left out of the mean
            means = means.where(means > 0)
        means = means.groupby([groups["condition"], groups["block"]], observed=True).mean()
        attention = means.stack().rename("attention").reset_index().astype({"condition": str})
    return ListRun(name, final, trials, curves.astype({"condition": str}), attention, seed)


def _tabulate_outputs(tr: TrialList, layout: ListLayout, output: ListOutput) -> pd.DataFrame:
    """Return each trial's response probabilities, internal values and `model_error`."""
    start = layout.start + layout.feature_count
    stop = start + layout.label_count
    labels, columns = tr.read_columns(start, stop), {}
    if "suma" in output:
        error = (labels[:, 0] - output["suma"]) ** 2
    else:
        probabilities = next(output[key] for key in _PROBABILITY_KEYS if key in output)
        width = probabilities.shape[1]  # unsupervised SUSTAIN also predicts the stimulus columns
        names = (tr.names or [])[stop - width : stop]
        if "foutmat" in output:  # COVIS has one label column, with 1 or -1
            names, labels = ["t1", "t2"], np.hstack([labels, -labels])
            columns["model_response"] = output["foutmat"].argmax(axis=1) + 1
        columns |= {f"p_{name}": probabilities[:, index] for index, name in enumerate(names)}
        is_labelled = ((labels == 1).sum(axis=1) == 1) & (tr.read_columns(0, 1)[:, 0] < 3)
        error = (probabilities[:, width - labels.shape[1] :] * (labels != 1)).sum(axis=1)
        error = np.where(is_labelled, error, np.nan)
    for key in filter(output.__contains__, _TRACE_KEYS):
        if output[key].ndim == 1:
            columns[key] = output[key]
        else:
            columns |= {f"{key}_{n}": values for n, values in enumerate(output[key].T, 1)}
    return pd.DataFrame(columns | {"model_error": error})


def _parse_numbers(value: object) -> object:
    """Convert numeric text to numbers, so that the saved `st` has JSON numbers."""
    try:
        if np.asarray(value).dtype.kind != "U":
            return value
        numbers = np.asarray(value, float)
        are_integers = (np.abs(numbers) < 1e9).all() and not (numbers % 1).any()
        return (numbers.astype(int) if are_integers else numbers).tolist()
    except ValueError:
        return value


def _read_state_list(st: StateList | PathLike | None) -> StateList:
    if st is None or isinstance(st, Mapping):
        return st or {}
    try:
        return dict(json.loads(Path(st).read_bytes()))
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{st} cannot be read ({error}). Give a JSON object of fields.") from error


def _label_trials(tr: TrialList, colskip: int) -> pd.DataFrame:
    """Return each trial's condition and block, from the optional columns or from its position."""
    optional = tr.table.iloc[:, :colskip].reset_index(drop=True).rename(columns=str)
    condition = find_role_column(optional, CONDITION_COLUMNS)
    block = find_role_column(optional, ("block", "blk"))
    labels = optional[condition].astype(str) if condition else pd.Series("all", optional.index)
    labels = labels.fillna("")
    labels = labels.map(
        {text: normalize_label(text) if text[:1].isdigit() else text for text in labels.unique()}
    )
    conditions = pd.Categorical(labels, sorted(labels.unique(), key=make_natural_sort_key))
    blocks = pd.to_numeric(optional[block], errors="coerce") if block else None
    if blocks is None or blocks.isna().any():
        learner = np.cumsum(tr.read_columns(0, 1)[:, 0] % 3 == 1)
        position = optional.groupby(learner).cumcount()
        blocks = position // -(-(position.max() + 1) // _DEFAULT_BLOCK_COUNT) + 1
    return pd.DataFrame({"condition": conditions, "block": blocks})
