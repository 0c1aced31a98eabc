"""Writes a result's output directory. A family's plots are imported only for its own results."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from trialwise._utils.errors import InputError
from trialwise.io.output import (
    PathLike,
    check_output_directory,
    stage_directory,
    write_csv,
    write_json,
)
from trialwise.io.result import Result

if TYPE_CHECKING:
    from trialwise.report.page import Page

FIGURE_DIRECTORY = "figures"

type FileContent = pd.DataFrame | str | Callable[[Path], object] | None
"""A table, a text, a function that writes to a path, or None for no file."""


class Report(NamedTuple):
    """What an output directory contains in addition to the result's summary and tables.

    Attributes:
        page: The content of `report.html`.
        files: Further files by name. They take precedence over the result's tables.
        remarks: Lines that the command line prints after the result.
        summary: Entries of `summary.json` that depend on the report's options.
    """

    page: Page
    files: Mapping[str, FileContent] = {}
    remarks: Sequence[str] = ()
    summary: Mapping[str, object] = {}


class _ReportType(NamedTuple):
    """How one result class is reported.

    Attributes:
        builder: `module:function` in this package, from the result to its `Report`.
        file_names: Every file that such a report can write, separated by spaces. Stale ones
            are deleted when a directory is overwritten.
        file_pattern: A regular expression for further files of that kind.
    """

    builder: str
    file_names: str = ""
    file_pattern: str = ""


_EQUATION_FILES = (
    "model{0}.trialwise equations{0}.txt equations{0}.tex coefficients{0}.csv population{0}.csv "
    "mechanisms{0}.csv "
)
_TRAINING_FILES = "curves.csv attention.csv transfer.csv predictions.csv"
_RUN_FILES = "runs.csv curves.csv weights.csv rates.csv recording.csv circuit.toml"
_RUN_PATTERN = r"run-\d+\.trialwise"
_MODEL_FILE = "model.trialwise"

_REPORT_TYPES = {
    "Discovery": _ReportType(
        "discovery:build_discovery_report",
        _EQUATION_FILES.format("")
        + _EQUATION_FILES.format("_all_trials")
        + "predictions.csv participants.csv effects.csv reliability.csv bootstrap.csv excluded.csv "
        "people.csv checks.csv methods.txt",
    ),
    "Diagnosis": _ReportType(  # not architecture.toml, which may be the input
        "diagnosis:build_diagnosis_report",
        f"{_MODEL_FILE} equations.txt adequacy.csv gates.csv residuals.csv sensitivity.csv "
        "trajectories.csv",
    ),
    "Comparison": _ReportType(
        "comparison:build_comparison_report",
        "people.csv differences.csv selection.csv criteria.csv predictions.csv excluded.csv "
        "checks.csv joint_differences.csv "
        "equations.txt methods.txt",
        r"model-.*\.(csv|trialwise)",
    ),
    "Recovery": _ReportType(
        "recovery:build_recovery_report",
        "parameters.csv terms.csv confusion.csv estimates.csv excluded.csv",
    ),
    "PosteriorFit": _ReportType(
        "posterior:build_posterior_report",
        f"{_MODEL_FILE} draws.npz estimates.csv population.csv effects.csv reliability.csv "
        "predictions.csv excluded.csv checks.csv methods.txt",
    ),
    "Groups": _ReportType(
        "groups:build_groups_report",
        "effects.csv reliability.csv people.csv excluded.csv methods.txt",
    ),
    "Learning": _ReportType("basal_ganglia:build_learning_report", _RUN_FILES, _RUN_PATTERN),
    "CostBenefit": _ReportType(
        "cost_benefit:build_cost_benefit_report",
        "runs.csv curves.csv grid.csv trials.csv circuit.toml",
    ),
    "Sweep": _ReportType("basal_ganglia:build_sweep_report", _RUN_FILES, _RUN_PATTERN),
    "Training": _ReportType("category:build_training_report", _TRAINING_FILES),
    "CurveFit": _ReportType("category:build_curve_fit_report", _TRAINING_FILES),
    "ProportionFit": _ReportType(
        "category:build_proportion_fit_report", f"proportions.csv {_TRAINING_FILES}"
    ),
    "BenchmarkComparison": _ReportType(
        "category:build_benchmark_report", "scores.csv parameters.csv predictions.csv"
    ),
    "ListRun": _ReportType(
        "category:build_list_report", "curves.csv attention.csv predictions.csv st.json"
    ),
    "PeopleFit": _ReportType(
        "category:build_participants_report", f"{_MODEL_FILE} estimates.csv predictions.csv"
    ),
    "TableFit": _ReportType("local_pca:build_table_report", _MODEL_FILE),
    "TableDimensionality": _ReportType("local_pca:build_dimensionality_report"),
    "LogFit": _ReportType("local_pca:build_log_report", _MODEL_FILE),
    "Experiments": _ReportType("local_pca:build_experiments_report", "runs.csv"),
    "Classification": _ReportType("spiking:build_classifier_report", _MODEL_FILE),
    "Evaluation": _ReportType("spiking:build_classifier_report"),
    "LanguageResult": _ReportType("spiking:build_language_report", _MODEL_FILE),
    "Probe": _ReportType("spiking:build_probe_report"),
}


def write_report(
    result: Result, folder: PathLike, *, overwrite: bool = False, **options: object
) -> Path:
    """Write the output directory of the result's command, atomically.

    Args:
        result: What `discover`, `compare`, `category.train` or another command's function returned.
        folder: The directory for `report.html`, `summary.json`, and the tables and models.
        overwrite: Replace earlier results there.
        **options: For `category.train` and `category.run_list`, `human`: human learning curves
            to compare with the model's. For `category.train`, `every_trial`: also write
            `predictions.csv`. For `studies.basal_ganglia.learn`, `record`: the layers (`"STN"`)
            and variables (`"STN.soma"`) of the first run for `recording.csv`.

    Returns:
        The path of `report.html`.
    """
    check_report_directory(type(result), folder, overwrite=overwrite)
    return save_report(result, build_report(result, **options), folder, overwrite=overwrite)


def check_report_directory(result_type: type, directory: PathLike, *, overwrite: bool) -> None:
    """Raise `InputError` if a report of `result_type` cannot be written to `directory`."""
    names = _list_report_files(result_type, directory)
    check_output_directory(directory, names, overwrite=overwrite)


def build_report(result: Result, **options: object) -> Report:
    """Call the report builder of the result's type."""
    builder = resolve_name(f"trialwise.report.{_get_report_type(type(result)).builder}")
    return builder(result, **options)


def save_report(result: Result, report: Report, directory: PathLike, *, overwrite: bool) -> Path:
    """Write the result's summary and tables and the report; return the path of `report.html`."""
    from trialwise.report.page import get_versions

    tables = {f"{stem}.csv": table for stem, table in result.tables().items()}
    contents = {**tables, **report.files, "report.html": report.page.render_html()}
    for number, figure in enumerate(report.page.figures, 1):
        stem = f"{FIGURE_DIRECTORY}/figure-{number:02}"
        contents |= {stem + suffix: content for suffix, content in figure.items()}
    files = {name: content for name, content in contents.items() if content is not None}
    names = [*files, *_list_report_files(type(result), directory)]
    with stage_directory(directory, names, overwrite=overwrite) as staging_directory:
        for name, content in files.items():
            (staging_directory / name).parent.mkdir(exist_ok=True)
            if isinstance(content, pd.DataFrame):
                write_csv(content, staging_directory / name)
            elif isinstance(content, str):
                (staging_directory / name).write_text(content, "utf-8")
            else:
                content(staging_directory / name)
        summary = {**result.summary(), **report.summary, "versions": get_versions()}
        write_json(summary, staging_directory / "summary.json")
    return Path(directory, "report.html")


def _get_report_type(result_type: type) -> _ReportType:
    """Dispatch on the class or its nearest base. Keys are names, so no family is imported."""
    for base in result_type.__mro__:
        if base.__name__ in _REPORT_TYPES:
            return _REPORT_TYPES[base.__name__]
    raise InputError(
        f"A {result_type.__name__} has no report. Pass the whole result of a command's function, "
        "such as discover or compare. A model is written by save_model, and a table by its to_csv."
    )


def _list_report_files(result_type: type, directory: PathLike) -> list[str]:
    _, names, pattern = _get_report_type(result_type)
    existing = [path.name for path in Path(directory).glob("*")]
    figures = Path(directory, FIGURE_DIRECTORY).glob("figure-[0-9][0-9].???")
    return [
        *names.split(),
        *(name for name in existing if re.fullmatch(pattern, name)),
        *(f"{FIGURE_DIRECTORY}/{path.name}" for path in figures),
    ]
