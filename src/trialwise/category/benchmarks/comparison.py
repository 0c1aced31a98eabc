"""Fitting several models to the benchmark experiments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import pandas as pd

from trialwise._utils.display import ReprMixin
from trialwise._utils.errors import InputError, format_names, format_unknown_name_error
from trialwise._utils.jax_runtime import run_on_cpu
from trialwise._utils.progress import SILENT, Progress
from trialwise._utils.validation import validate_as, validate_seed
from trialwise.category.benchmarks.experiments import EXPERIMENTS, Fitter
from trialwise.category.default_fields import UnsupportedDesignError
from trialwise.category.fitting.curve_fit import CurveFit
from trialwise.category.fitting.proportions import KEY_COLUMNS
from trialwise.category.registry import MODELS, resolve_model_name
from trialwise.category.settings import LearnerCount
from trialwise.data.columns import parse_list
from trialwise.io.output import PathLike
from trialwise.io.result import Result, drop_empty_tables
from trialwise.jobs.runner import JobResult, Jobs, to_jobs

_SCORE_COLUMNS = ["benchmark", "model", "sse", "rmsd", "ordinal_test", "parameter_count", "form"]


@dataclass(frozen=True, eq=False, repr=False)
class BenchmarkComparison(ReprMixin, Result):
    """Each model's best fit to each benchmark.

    Attributes:
        scores: `benchmark`, `model`, `sse`, `rmsd`, `ordinal_test`, `parameter_count` and `form`.
        parameters: Each fitted `parameter`'s `value`, and whether it is `at_bound`.
        predictions: Each data point's `human` and `predicted` value.
        notes: Why a model or a benchmark was left out.
        settings: The seed and the number of fresh learners.
    """

    scores: pd.DataFrame
    parameters: pd.DataFrame
    predictions: pd.DataFrame
    notes: tuple[str, ...]
    settings: Mapping[str, object]

    def _get_repr_parts(self) -> list[str | pd.DataFrame]:
        legend = "SSE on fresh learners; * marks a fit that passes the ordinal test."
        return [legend, self.overview, *self.findings, *self.notes]

    @property
    def overview(self) -> pd.DataFrame:
        """The SSE as text, with a row for each model and a column for each benchmark."""
        scores = self.scores
        text = scores["sse"].map("{:.4f}".format) + scores["ordinal_test"].map(
            {True: "*", False: " "}
        )
        grid = scores.assign(text=text).pivot(index="model", columns="benchmark", values="text")
        grid = grid.reindex(scores["model"].unique(), columns=scores["benchmark"].unique())
        return grid.rename_axis(index="model", columns=None).reset_index()

    @property
    def findings(self) -> list[str]:
        """For each benchmark, the model with the lowest SSE and those that show its effect."""
        lines = []
        for name, rows in self.scores.groupby("benchmark", sort=False):
            titles = rows.sort_values("sse")["model"].map(lambda model: MODELS[model].title)
            passing = ", ".join(titles[rows["ordinal_test"]]) or "no model"
            lines.append(
                f"{EXPERIMENTS[name].title}: {titles.iloc[0]} has the lowest SSE. The ordinal "
                f"test is passed by {passing}."
            )
        return lines

    def summary(self) -> dict[str, object]:
        """Return the content of `summary.json`."""
        benchmarks = {
            name: rows.drop(columns="benchmark").set_index("model").to_dict("index")
            for name, rows in self.scores.groupby("benchmark", sort=False)
        }
        return {"benchmarks": benchmarks, "notes": self.notes, "settings": dict(self.settings)}

    def tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that are written as CSV files."""
        return drop_empty_tables(
            scores=self.scores, parameters=self.parameters, predictions=self.predictions
        )


@run_on_cpu
def run_benchmarks(
    directory: PathLike,
    models: str | Sequence[str] | None = None,
    *,
    only: str | Sequence[str] | None = None,
    learners: int = 1000,
    seed: int = 0,
    jobs: int | Jobs = 1,
    progress: Progress = SILENT,
) -> BenchmarkComparison:
    """Fit each model to each benchmark separately, and apply the benchmark's ordinal test.

    Args:
        directory: Holds the data files, directly or in a subdirectory. A benchmark whose files
            are absent is skipped with a note, unless `only` names it.
        models: The models' names (default: all).
        only: Some of `six-types`, `exemplar-frequency`, `category-size` and `inverse-base-rate`.
        learners: The number of fresh learners in each condition on which a fit is scored.
        seed: Random seed for the searches and the fresh learners.
        jobs: The number of processes, or `Jobs`, whose `store` makes the run resumable.
        progress: Progress callback.

    Returns:
        The scores, parameters and predictions of every fit.
    """
    names = list(dict.fromkeys(map(resolve_model_name, parse_list(models) or MODELS)))
    options = {
        "learners": validate_as(LearnerCount, learners, "learners"),
        "seed": validate_seed(seed),
    }
    fitters, notes = _load_benchmarks(Path(directory), parse_list(only))
    pairs = list(product(fitters, names))
    results = to_jobs(jobs).map(
        partial(_fit_benchmark, **options),
        [(benchmark, fitters[benchmark], model) for benchmark, model in pairs],
        progress=progress,
        stage="Fits",
    )
    scores, parameters, predictions = [], [], []
    for (benchmark, model), result in zip(pairs, results, strict=True):
        if "unsupported" in result:
            notes.append(f"{model} was not fitted to {benchmark}. {result['unsupported']}")
            continue
        scores.append((benchmark, model, *result["scores"]))
        parameters += [(benchmark, model, *row) for row in result["parameters"]]
        table = pd.DataFrame(result["predictions"]).astype({"block": "Int64"})
        predictions.append(table.assign(benchmark=benchmark, model=model))
    if not scores:
        raise InputError(" ".join(notes))
    columns = ["benchmark", "model", *KEY_COLUMNS, "human", "predicted"]
    return BenchmarkComparison(
        pd.DataFrame(scores, columns=_SCORE_COLUMNS),
        pd.DataFrame(parameters, columns=["benchmark", "model", "parameter", "value", "at_bound"]),
        pd.concat(predictions, ignore_index=True)[columns],
        tuple(notes),
        options,
    )


def _fit_benchmark(item: tuple[str, Fitter, str], **options: int) -> JobResult:
    """Fit one model to one benchmark, and return its rows of the result's tables."""
    benchmark, fitter, model = item
    try:
        fit = fitter(model, **options)
    except UnsupportedDesignError as error:
        return {"unsupported": str(error)}
    if isinstance(fit, CurveFit):
        table = fit.curves.dropna(subset="human").rename(columns={"error": "predicted"})
    else:
        table = fit.proportions
    table = table.reindex(columns=[*KEY_COLUMNS, "human", "predicted"])
    passes, rmsd = EXPERIMENTS[benchmark].test_order(table), (fit.sse / len(table)) ** 0.5
    return {
        "scores": (fit.sse, rmsd, passes, len(fit.parameters), fit.forms["form"].iloc[0]),
        "parameters": [(name, x, name in fit.at_bounds) for name, x in fit.parameters.items()],
        "predictions": table.to_dict("list"),
    }


def _load_benchmarks(directory: Path, only: list[str]) -> tuple[dict[str, Fitter], list[str]]:
    """Return the fitter of each benchmark whose files exist, and a note for each other one."""
    fitters, notes = {}, []
    for name in only or EXPERIMENTS:
        if name not in EXPERIMENTS:
            raise InputError(format_unknown_name_error("benchmark", name, EXPERIMENTS))
        paths = {
            file: [*directory.glob(file), *sorted(directory.glob(f"*/{file}"))]
            for file in EXPERIMENTS[name].file_names
        }
        if missing := [file for file, matches in paths.items() if not matches]:
            notes.append(f"The benchmark {name} needs {format_names(missing)} in {directory}.")
        else:
            fitters[name] = EXPERIMENTS[name].load(*(matches[0] for matches in paths.values()))
    if notes and (only or not fitters):
        raise InputError(
            f"{' '.join(notes)} The manual's page on catlearn shows how to export them."
        )
    return fitters, notes
