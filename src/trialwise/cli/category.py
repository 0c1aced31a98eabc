"""`trialwise category`: category-learning models."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from trialwise._utils.errors import InputError
from trialwise.cli.options import (
    COLUMNS,
    HOLD_OUT,
    JOBS,
    SET,
    STIMULI,
    DataFiles,
    Flag,
    OutputDirectory,
    add_options,
    make_switch,
)
from trialwise.cli.running import run_to_directory
from trialwise.data.columns import parse_pairs

if TYPE_CHECKING:
    from trialwise.io.result import Result

commands = typer.Typer(
    name="category",
    no_args_is_help=True,
    help="Category learning: DIVA, ALCOVE, SUSTAIN and more.",
)

_DESIGN_HELP = "six-types, type-1 to type-6, five-four, inverse-base-rate, or a table of stimuli."
_MODEL = Flag(str, "NAME", "diva, alcove, sustain, gcm, cue-rw, exit or covis.", "diva")
_HUMAN = Flag(Path, "CURVES.csv", "Human learning curves, to plot and score.")
_LEARNERS = Flag(int, "N", "Simulated learners in each condition.", 100)
_SHUFFLE = Flag(str, "block|round|first", "Unit of shuffling (default: as in the design).")


@commands.command()
@add_options(
    STIMULI,
    model=_MODEL,
    set=SET,
    learners=_LEARNERS,
    blocks=Flag(int, "N", "Blocks of training."),
    shuffle=_SHUFFLE,
    human=_HUMAN,
    every_trial=make_switch("Also write every trial, as predictions.csv."),
)
def design(
    design: Annotated[str, typer.Argument(metavar="DESIGN", help=_DESIGN_HELP)],
    out: OutputDirectory,
    **flags: Any,
) -> None:
    """Train many simulated learners on a named design, or on your own stimuli."""
    from trialwise.category import train

    report_options = {"human": flags.pop("human", None), "every_trial": flags.pop("every_trial")}
    run_to_directory(_bind_model(train, flags), design, out=out, for_report=report_options, **flags)


@commands.command()
@add_options(
    STIMULI,
    model=_MODEL,
    design=Flag(str, "NAME|FILE", _DESIGN_HELP, "six-types"),
    set=SET,
    learners=_LEARNERS._replace(default=1000),
    shuffle=_SHUFFLE,
)
def fit(
    curves: Annotated[
        Path, typer.Argument(metavar="CURVES", help="A table of condition (or type), block, error.")
    ],
    out: OutputDirectory,
    **flags: Any,
) -> None:
    """Fit a model to human learning curves, and score it on fresh learners."""
    from trialwise.category import fit_curves

    run_to_directory(_bind_model(fit_curves, flags), curves, out=out, **flags)


@commands.command()
@add_options(
    STIMULI,
    model=_MODEL,
    phase=Flag(str, "training|transfer", "When the proportions were measured."),
    blocks=Flag(int, "N", "Blocks of training (required for a table of stimuli)."),
    set=SET,
    learners=_LEARNERS._replace(default=1000),
    shuffle=_SHUFFLE,
)
def proportions(
    human: Annotated[
        Path,
        typer.Argument(metavar="PROPORTIONS", help="A table of stimulus, response, proportion."),
    ],
    design: Annotated[
        list[str], typer.Option(metavar="NAME|FILE", help=f"{_DESIGN_HELP} Repeat it for several.")
    ],
    out: OutputDirectory,
    **flags: Any,
) -> None:
    """Fit a model to human response proportions for each stimulus, in training or transfer."""
    from trialwise.category import fit_proportions

    run_to_directory(_bind_model(fit_proportions, flags), human, design, out=out, **flags)


@commands.command()
@add_options(
    JOBS,
    models=Flag(str, "A,B", "The models to fit (default: all)."),
    only=Flag(str, "A,B", "Of six-types, exemplar-frequency, category-size, inverse-base-rate."),
    learners=_LEARNERS._replace(default=1000),
)
def benchmark(
    directory: Annotated[Path, typer.Argument(metavar="DATA", help="The directory of data files.")],
    out: OutputDirectory,
    **flags: Any,
) -> None:
    """Fit every model to four published experiments, and apply their ordinal tests."""
    from trialwise.category import run_benchmarks

    run_to_directory(run_benchmarks, directory, out=out, **flags)


@commands.command()
@add_options(COLUMNS, STIMULI, HOLD_OUT, model=_MODEL, set=SET)
def people(data: DataFiles, out: OutputDirectory, **flags: Any) -> None:
    """Fit a model to each participant's own responses, and score it on held-out trials."""
    from trialwise.category import fit_responses

    run_to_directory(_bind_model(fit_responses, flags), data, out=out, **flags)


@commands.command()
@add_options(
    model=_MODEL._replace(help="diva, alcove, sustain, cue-rw, exit or covis."),
    st=Flag(Path, "FILE.json", "st, such as an earlier run's st.json."),
    set=SET,
    human=_HUMAN,
)
def run(
    tr: Annotated[Path, typer.Argument(metavar="TR", help="catlearn's tr, from R's write.csv.")],
    out: OutputDirectory,
    **flags: Any,
) -> None:
    """Run a list of trials in catlearn's layout, with catlearn's names for the parameters."""
    from trialwise.category import run_list

    report_options = {"human": flags.pop("human", None)}
    run_to_directory(_bind_model(run_list, flags), tr, out=out, for_report=report_options, **flags)


def _bind_model(function: Callable[..., Result], flags: dict[str, Any]) -> Callable[..., Result]:
    """Remove `model` and `set` from `flags`, and bind them to `function`."""
    settings = parse_pairs(flags.pop("set", None))
    for name in settings:
        if name in signature(function).parameters or name in COLUMNS:
            raise InputError(f"{name} is not one of the model's settings. See --help for its flag.")
    return partial(function, flags.pop("model"), **settings)
