"""The `trialwise` command. Modules with commands import nothing heavy until one runs."""

import atexit
import ctypes
import gc
import os
import platform
import re
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import trialwise
from trialwise._utils.cache_directory import MIN_COMPILE_SECONDS, create_cache_directory
from trialwise._utils.errors import InputError
from trialwise.cli import basal_ganglia, category, discover, fit, local_pca, spiking, studies
from trialwise.cli.console import print_message

_M_ARENA_MAX = -8  # from glibc's malloc.h
_CACHE_WARNING = r"Error reading persistent compilation cache entry for '([\w.-]+)'"


class _PlainHelpGroup(TyperGroup):
    """Lists the commands without Rich, whose import would be a third of the time of `--help`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, args or ["--help"])

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.format_usage(ctx, formatter)
        self.format_help_text(ctx, formatter)
        options = [parameter.get_help_record(ctx) for parameter in self.get_params(ctx)]
        commands = [(name, command.help or "") for name, command in self.commands.items()]
        for title, rows in (("Options", options), ("Commands", commands)):
            with formatter.section(title):
                formatter.write_dl(rows)


app = typer.Typer(cls=_PlainHelpGroup, add_completion=False, pretty_exceptions_enable=False)


def _print_version(requested: bool) -> None:
    if requested:
        print(trialwise.__version__)
        raise typer.Exit


@app.callback()
def _handle_global_options(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", metavar=" ", callback=_print_version, help="Print the version."),
    ] = False,
) -> None:
    """Models of learning, trial by trial. Start with: trialwise discover --help"""
    if context.invoked_subcommand != "spiking":  # only its networks gain from a GPU
        os.environ.setdefault("JAX_PLATFORMS", "cpu")
    if context.invoked_subcommand == "discover":
        _limit_malloc_arenas()


def _limit_malloc_arenas() -> None:
    """Make threads share one glibc heap. Separate heaps each keep their peak, which adds 50%."""
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


for _module in (discover, fit, studies, category, spiking, basal_ganglia, local_pca):
    app.add_typer(_module.commands)


def _enable_compilation_cache() -> None:
    """Let this process and its workers reuse what JAX compiled in earlier runs."""
    if directory := create_cache_directory():
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", directory)
        os.environ.setdefault(
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", str(MIN_COMPILE_SECONDS)
        )


def _replace_damaged_cache_entries() -> None:
    """Delete a cache entry that JAX cannot read; it would warn on every run and keep it."""
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        if match := re.match(_CACHE_WARNING, str(message)):
            with suppress(OSError):
                for path in Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob(f"{match[1]}-*"):
                    path.unlink()
        else:
            show_warning(message, *arguments, **keywords)

    warnings.filterwarnings("always", _CACHE_WARNING)
    warnings.showwarning = handle_warning


def main() -> None:
    """Run a command. A fault in the input ends with one message and status 2."""
    _enable_compilation_cache()
    _replace_damaged_cache_entries()
    # Imports and tracing make many long-lived objects; collecting them is 20% of a short run.
    gc.set_threshold(50_000, 20, 100)
    atexit.register(gc.freeze)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except SystemExit as exit_request:
        if (
            exit_request.code == 130
        ):  # Ctrl-C. Temporary files are removed; do not wait for compiling threads.
            print_message("Interrupted. Earlier results are unchanged.", error=True)
            sys.stdout.flush()
            os._exit(130)
        raise
    except InputError as error:
        print_message(f"Error: {error}", error=True)
        sys.exit(2)
    except OSError as error:
        print_message(f"Error: {error}. Earlier results are unchanged.", error=True)
        sys.exit(1)
