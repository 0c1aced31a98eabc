"""Properties that all commands share."""

import inspect
import subprocess
import sys

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from trialwise import cli
from trialwise.cli.app import app
from trialwise.cli.options import COLUMNS
from trialwise.data.columns import Columns
from trialwise.report.directory import check_report_directory

DIRECTORY_COMMANDS = [
    *(f"{name} a.csv" for name in ("discover", "diagnose", "compare", "groups")),
    "fit a.csv",
    "recover",
    *(f"category {name} a.csv" for name in ("design", "fit", "people", "run", "benchmark")),
    "category proportions a.csv --design five-four",
    *(f"spiking {name} a" for name in ("train", "evaluate", "probe", "language")),
    "basal-ganglia learn",
    "basal-ganglia ventral",
    "basal-ganglia sweep bursts 0,1",
    "local-pca fit a.csv",
    "local-pca dimensionality a.csv",
    "local-pca log a.csv --commands a",
    "local-pca experiments",
]


class InterceptedCall(Exception):
    pass


def list_leaf_commands(command):
    subcommands = getattr(command, "commands", None)
    return (
        [leaf for subcommand in subcommands.values() for leaf in list_leaf_commands(subcommand)]
        if subcommands
        else [command]
    )


def test_every_command_has_a_seed_and_every_directory_command_is_listed():
    commands = list_leaf_commands(get_command(app))
    assert all("seed" in [flag.name for flag in subcommand.params] for subcommand in commands)
    directory_commands = [
        subcommand
        for subcommand in commands
        if "DIR" in [flag.metavar for flag in subcommand.params]
    ]
    assert len(directory_commands) == len(DIRECTORY_COMMANDS)


@pytest.mark.parametrize("command_line", DIRECTORY_COMMANDS)
def test_command_defaults_match_function_and_result_has_report(command_line, tmp_path, monkeypatch):
    def intercept_call(function, *arguments, **flags):
        raise InterceptedCall(inspect.signature(function), arguments, flags)

    monkeypatch.setattr(cli.running, "call_with_progress", intercept_call)
    with pytest.raises(InterceptedCall) as called:
        CliRunner().invoke(
            app, [*command_line.split(), "--out", str(tmp_path)], catch_exceptions=False
        )
    signature, arguments, flags = called.value.args
    signature.bind(*arguments, **flags)
    check_report_directory(signature.return_annotation, tmp_path, overwrite=False)
    for name in flags.keys() - {"jobs", "checkpoint", "sample_intervals"}:  # no effect on results
        assert (flags[name] or None) == (signature.parameters[name].default or None), name


@pytest.mark.parametrize("command_line", DIRECTORY_COMMANDS)
def test_existing_output_is_rejected_before_input_is_read(command_line, tmp_path):
    (tmp_path / "summary.json").write_text("old")
    result = CliRunner().invoke(app, [*command_line.split(), "--out", str(tmp_path)])
    assert "`overwrite=True`" in str(result.exception)


def test_column_flags_match_column_keywords():
    assert set(COLUMNS) == set(Columns.__annotations__)


def list_imported_modules(*command_line, cwd=None):
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
    python = [sys.executable, "-c", code + "from trialwise.cli.app import main; main()"]
    result = subprocess.run(
        [*python, *command_line], capture_output=True, text=True, cwd=cwd, check=True
    )
    return set(result.stderr.split())


def test_help_imports_no_numerical_library():
    assert not {"jax", "numpy", "pandas", "matplotlib", "rich"} & list_imported_modules("--help")


def test_command_imports_no_other_model_family(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n" + "".join(f"{k},{k % 7}\n" for k in range(300)))
    modules = list_imported_modules(
        "local-pca", "dimensionality", "a.csv", "--out", "a", cwd=tmp_path
    )
    assert "trialwise.report.local_pca_plots" in modules
    assert (
        not {"jax", "trialwise.basal_ganglia", "trialwise.category", "trialwise.spiking"} & modules
    )


def test_no_arguments_lists_the_commands(command):
    output = command().stdout
    assert output == command("--help").stdout
    assert all(f"\n  {name} " in output for name in ("discover", "compare", "local-pca"))
