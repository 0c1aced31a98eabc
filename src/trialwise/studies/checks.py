"""Posterior predictive checks, by closed-loop simulation on the design of the real table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr

from trialwise._utils.display import ReprMixin
from trialwise._utils.errors import InputError
from trialwise._utils.jax_runtime import run_on_cpu
from trialwise._utils.threads import map_in_threads
from trialwise._utils.validation import validate_seed
from trialwise.data.check_statistics import Statistic, compute_exposures, iterate_statistics
from trialwise.data.columns import parse_list
from trialwise.data.readers.cells import normalize_column_name
from trialwise.data.reward_scale import infer_reward_unit
from trialwise.data.table import TrialTable
from trialwise.inference.intervals import CREDIBLE_LEVEL, compute_z_score
from trialwise.learners.estimator import FittedModel
from trialwise.learners.responses import get_responders
from trialwise.learners.simulation import FAST_GENERATOR, SOURCE_ROW, simulate
from trialwise.studies.experiments import OWN_SCHEDULE, Experiment, build_experiment
from trialwise.studies.simulated_tables import build_simulated_table

FALSE_ALARM_RATE = 0.05
MIN_MISFIT = 0.02
"""The smallest difference that is flagged, as a share of the statistic's scale."""
MAX_STRATA = 12
POOLED = "all"
BIN_TITLES = {
    "stay after": "Previous outcome",
    "run length": "Choices in the current run",
    "response time": "Quantile",
}
"""What the bins are, for the statistics whose bins are not ranges of trials."""
_SIMULATED_TRIALS = 200_000
_MIN_REPLICATIONS, _MAX_REPLICATIONS = 2, 20
_MIN_PAIRED_PARTICIPANTS = 8
_DEFAULT_STRATA = ("group", "condition")

type Strata = Mapping[str, tuple[np.ndarray, Sequence[str]]]
"""For each stratifying variable, each row's level and the levels' labels."""


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveChecks(ReprMixin):
    """Statistics of real and of simulated behaviour.

    Attributes:
        table: For each `statistic` and `bin` within each `stratum` of the variable `by`: the mean
            over participants, `observed` and `simulated`; the predictive interval `low` to `high`;
            the score `z` of the difference, `p_bonferroni`, and whether it is `flagged`.
        replications: How often every participant was simulated.
        skipped: Why the checks could not be run; otherwise empty.
    """

    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    replications: int = 0
    skipped: str = ""

    def _get_repr_parts(self) -> list[str | pd.DataFrame]:
        return [self.describe()]

    @property
    def flagged_count(self) -> int:
        """The number of statistics that the model fails to reproduce."""
        return 0 if self.skipped else int(self.table["flagged"].sum())

    @property
    def worst(self) -> dict[str, Any] | None:
        """The row with the largest score, among the flagged ones if there are any."""
        if self.skipped:
            return None
        rows = self.table[self.table["flagged"]] if self.flagged_count else self.table
        return rows.iloc[int(rows["z"].abs().argmax())].to_dict()  # type: ignore[return-value]

    def describe(self) -> str:
        """Return a sentence that names the worst misfit."""
        if (row := self.worst) is None:
            return f"The predictive checks were not run. {self.skipped}"
        bin_label = f"trial {row['bin']}" if row["statistic"] not in BIN_TITLES else row["bin"]
        stratum = f", {row['by']} {row['stratum']}" * (row["by"] != POOLED)
        verdict = (
            f"{self.flagged_count} of {len(self.table)} predictive checks fail. The worst misfit"
        )
        if not self.flagged_count:
            verdict = f"All {len(self.table)} predictive checks pass. The largest difference"
        return (
            f"{verdict} is {row['statistic']} ({bin_label}{stratum}): {row['observed']:.3g} in "
            f"the data and {row['simulated']:.3g} simulated (z = {row['z']:.1f})."
        )

    def summary(self) -> dict[str, object]:
        """Return the entry of `summary.json`."""
        counts = {"count": len(self.table), "flagged": self.flagged_count}
        return counts | {"worst": self.worst, "skipped": self.skipped or None}


def run_predictive_checks(
    model: FittedModel, table: TrialTable, *, by: str | Sequence[str] | None = None, seed: int = 0
) -> PredictiveChecks:
    """Simulate the model's participants on the table's design, and compare their behaviour.

    A statistic is flagged if its paired difference over participants is significant at 5%, after
    Bonferroni's correction for all statistics, and is at least 0.02 on the scale of a probability.

    Args:
        model: A fitted model.
        table: The real trials.
        by: Columns within whose levels the statistics are also compared. By default, those named
            `group` or `condition`. Cues, set sizes and two-valued stimuli are always used.
        seed: Random seed for the parameters, choices and rewards.

    Returns:
        The statistics, or the reason why this design cannot be simulated.
    """
    return check_models([model], table, by=by, seed=seed)[0]


@run_on_cpu
def check_models(
    models: Iterable[FittedModel], table: TrialTable, *, by: str | Sequence[str] | None, seed: int
) -> list[PredictiveChecks]:
    """Run each model's predictive checks. Models that read the same fields share one imputation."""
    validate_seed(seed)
    build = cache(partial(build_experiment, None, seed=seed))
    return map_in_threads(lambda model: _check_model(model, table, build, by, seed), models)


def _check_model(
    model: FittedModel,
    table: TrialTable,
    build: Callable[..., Experiment],
    by: str | Sequence[str] | None,
    seed: int,
) -> PredictiveChecks:
    replications = int(
        np.clip(_SIMULATED_TRIALS // len(table), _MIN_REPLICATIONS, _MAX_REPLICATIONS)
    )
    try:
        strata = select_strata(table, by)
        simulated, source_rows = _replicate_table(model, table, build, replications, seed)
    except InputError as error:
        return PredictiveChecks(skipped=str(error))
    unit, exposures = infer_reward_unit(table.reward), pd.Series(compute_exposures(table))
    span = int(exposures.groupby([table.sequence, table.cue_slot]).size().median())
    real_statistics = {(x.name, *x.labels): x for x in iterate_statistics(table, unit, span)}
    frames = []
    for statistic in iterate_statistics(simulated, unit, span):
        real = real_statistics.get((statistic.name, *statistic.labels))
        if real is None or ("state2" in table.outcomes and real.name == "reward"):
            continue  # the two-step task is simulated with reward walks of its own
        for name, (levels, labels) in strata.items():
            observed = _aggregate_statistic(real, table, levels, len(labels))
            replicated = _aggregate_statistic(
                statistic, simulated, levels[source_rows], len(labels)
            )
            cells = pd.MultiIndex.from_product([labels, real.labels], names=["stratum", "bin"])
            replicated = replicated.reshape(replications, *observed.shape)
            scores = _score_cells(observed, replicated, real.is_sequential)
            frame = scores.set_axis(cells).reset_index()
            frames.append(frame.assign(statistic=real.name, by=name, scale=real.scale))
    checks = pd.concat(frames).dropna(subset="z").reset_index(drop=True)
    if checks.empty:
        return PredictiveChecks(skipped="The table has too few trials.")
    checks["p_bonferroni"] = np.minimum(checks.pop("p") * len(checks), 1)
    is_large = (checks["observed"] - checks["simulated"]).abs() >= MIN_MISFIT * checks.pop("scale")
    checks["flagged"] = is_large & (checks["p_bonferroni"] < FALSE_ALARM_RATE)
    keys = ["statistic", "bin", "by", "stratum"]
    return PredictiveChecks(checks[[*keys, *checks.columns.drop(keys)]], replications)


def select_strata(table: TrialTable, by: str | Sequence[str] | None) -> Strata:
    """Return the stratifying variables. Raise `InputError` if a column of `by` is unsuitable."""
    strata: dict[str, tuple[np.ndarray, Sequence[str]]] = {}
    for name in table.cells.columns if by is None else ():
        if normalize_column_name(name) in _DEFAULT_STRATA:
            codes, labels = pd.factorize(table.cells[name], sort=True)
            strata[name] = codes, list(labels)
    if table.cue is not None:
        strata["cue"] = table.cue, table.cues
    for name, values in table.stimulus_fields.items():
        if name == "set_size" or (name in table.stimuli and values.ndim == 1):
            levels, codes = np.unique(values, return_inverse=True)
            if name == "set_size" or len(levels) == 2:
                strata[name] = codes, [f"{level:g}" for level in levels]
    strata = {
        name: stratum for name, stratum in strata.items() if 1 < len(stratum[1]) <= MAX_STRATA
    }
    for name in parse_list(by):
        strata[name] = table.encode_column(name, flag="check_by")
        if (count := len(strata[name][1])) > MAX_STRATA:
            raise InputError(
                f"Column {name!r} has {count} levels. `check_by` takes at most {MAX_STRATA}."
            )
    return {POOLED: (np.zeros(len(table), int), [POOLED]), **strata}


def _replicate_table(
    model: FittedModel,
    table: TrialTable,
    build: Callable[..., Experiment],
    replications: int,
    seed: int,
) -> tuple[TrialTable, np.ndarray]:
    """Return `replications` simulated copies of `table`, and the real row of each of their rows."""
    prepared, count = model.prepare(table), replications * len(table.participants)
    # Normal draws miss the curved posterior of a non-decision time, and give times too long.
    is_timed = "rt" in get_responders(model.cohort().learner)
    if model.participants == table.participants and not is_timed:
        cohort = model.draw_participants(count, np.random.default_rng(seed))[0]
    else:
        cohort = model.cohort(table.participants * replications)
    experiment = build(prepared, unit=model.reward_unit)
    block_counts = table.per_participant(table.start)
    blocks, trials = int(block_counts.max()), int(table.position.max()) + 1
    frame = simulate(
        cohort,
        experiment.task,
        participants=count,
        blocks=blocks,
        trials=trials,
        seed=seed,
        generator=FAST_GENERATOR,
    )
    source_rows = np.tile(np.arange(len(table)), replications)
    if experiment.name != OWN_SCHEDULE:  # a named task has no ragged blocks, so cut it to size
        first_blocks = np.cumsum(block_counts).astype(int) - block_counts.astype(int)
        block = table.sequence - first_blocks[table.participant]
        cells = (table.participant * blocks + block) * trials + table.position
        offsets = np.arange(replications)[:, None] * (len(frame) // replications)
        frame = frame.iloc[(offsets + cells).ravel()]
    simulated = build_simulated_table(prepared, frame.assign(**{SOURCE_ROW: source_rows}))
    answered = simulated.answered & table.answered[source_rows]
    labels = tuple(map(str, range(count)))
    return replace(simulated, answered=answered, participants=labels), source_rows


def _aggregate_statistic(
    statistic: Statistic, table: TrialTable, levels: np.ndarray, level_count: int
) -> np.ndarray:
    """Return `[participants, levels × bins]` values of the statistic; NaN without trials."""
    cell_count, is_counted = level_count * len(statistic.labels), ~np.isnan(statistic.values)
    keys = table.participant * cell_count + levels * len(statistic.labels) + statistic.bins
    keys, values = keys[is_counted], statistic.values[is_counted]
    size = len(table.participants) * cell_count
    if statistic.quantile is not None:
        quantiles = pd.Series(values).groupby(keys).quantile(statistic.quantile)
        return quantiles.reindex(range(size)).to_numpy().reshape(-1, cell_count)
    with np.errstate(invalid="ignore"):
        return (np.bincount(keys, values, size) / np.bincount(keys, None, size)).reshape(
            -1, cell_count
        )


def _score_cells(observed: np.ndarray, replicated: np.ndarray, is_sequential: bool) -> pd.DataFrame:
    """Test `[participants, cells]` against `[replications, participants, cells]`, cell by cell.

    If the model is true, the replications give the variance of a participant's difference. Imputed
    rewards add to it unless `is_sequential`, so the variance over participants is then used where
    it is larger and there are enough of them.
    """
    simulations = np.ma.masked_invalid(replicated + 0 * observed)
    expected = simulations.mean(axis=0)
    differences = np.ma.masked_invalid(observed) - expected
    counts = differences.count(axis=0)
    inflation = 1 + 1 / np.maximum(simulations.count(axis=0), 1)
    variance = (simulations.var(axis=0, ddof=1) * inflation).mean(axis=0).filled(0)
    is_paired = (counts >= _MIN_PAIRED_PARTICIPANTS) & (not is_sequential)
    variance = np.maximum(variance, is_paired * differences.var(axis=0, ddof=1).filled(0))
    error = np.sqrt(np.where(variance > 0, variance, np.nan) / np.maximum(counts, 1))
    simulated, difference = (x.mean(axis=0).filled(np.nan) for x in (expected, differences))
    degrees = np.where(
        is_paired, counts - 1, np.maximum(simulations.count(axis=(0, 1)) - counts, 1)
    )
    margin = compute_z_score(CREDIBLE_LEVEL) * error
    return pd.DataFrame(
        {
            "observed": simulated + difference,
            "simulated": simulated,
            "low": simulated - margin,
            "high": simulated + margin,
            "level": CREDIBLE_LEVEL,
            "z": difference / error,
            "p": 2 * stdtr(degrees, -np.abs(difference / error)),
        }
    )
