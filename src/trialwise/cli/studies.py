"""`compare`, `simulate`, `recover` and `groups`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from trialwise.cli.console import print_message
from trialwise.cli.options import (
    CHECK_BY,
    COLUMNS,
    EFFECTS,
    EXCLUDE,
    HOLD_OUT,
    JOBS,
    LEARNER,
    SET,
    STIMULI,
    DataFiles,
    Flag,
    OutputDirectory,
    OutputFile,
    add_options,
    group_options,
    make_switch,
)
from trialwise.cli.running import call_with_progress, run_to_directory, write_table
from trialwise.studies.registry import MODELS, TASKS

commands = typer.Typer()

_NAMES = f"{', '.join(MODELS)}; FILE.py:Class; FILE.toml; or FILE.trialwise"
_NAMES += ". With --rt, add +ddm or +race to a name"
_MODELS = Flag(str, "a,b,c", f"Any of {_NAMES}.")
_TASK = group_options(
    "Task",
    task=Flag(str, "NAME", f"{', '.join(TASKS)}, own. Default: own with data, else drifting."),
    task_set=Flag(list[str], "NAME=VALUE", "A setting of the task. Repeatable."),
    payoffs=Flag(str, "A,B", "For --task own: the columns of what each option would have paid."),
)
_FOLDS = group_options(
    "Held-out trials",
    folds=Flag(int, "K", "Cross-validate in K folds."),
    over=Flag(str, "blocks|people", "What the folds divide.", "blocks"),
    loo=make_switch("Also sample each posterior from all trials, for PSIS-LOO and WAIC."),
)


@commands.command()
@add_options(
    COLUMNS,
    STIMULI,
    HOLD_OUT,
    _FOLDS,
    JOBS,
    check_by=CHECK_BY,
    models=_MODELS,
    exclude=EXCLUDE,
    learner=LEARNER,
)
def compare(data: DataFiles, out: OutputDirectory, **flags: Any) -> None:
    """Fit several models to the same trials, and score them on held-out ones."""
    from trialwise.studies.comparison import compare

    run_to_directory(compare, data, out=out, sample_intervals=True, **flags)


@commands.command()
@add_options(
    _TASK,
    COLUMNS,
    participants=Flag(int, "N", "Default: as in the data or model, or 100."),
    blocks=Flag(int, "N", "Blocks for each participant."),
    trials=Flag(int, "N", "Trials in each block."),
    group=Flag(str, "NAME", "Name this group: adds a column group, and prefixes their ids."),
    set=SET,
    spread=Flag(float, "X", "Let a named model's participants differ: 1 is typical.", 0.0),
    data=Flag(list[Path], "FILE", "Real trials, to set beside the simulated: one file or several."),
    report=Flag(Path, "FILE.html", "Default: beside --out, if there is --data."),
    learner=LEARNER,
)
def simulate(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=f"One of {_NAMES}.")],
    out: OutputFile,
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="DATA", help="The same as --data.")
    ] = None,
    **flags: Any,
) -> None:
    """Let a model play a task, and write its trials as a table that every command reads."""
    from trialwise.io.output import check_output_paths
    from trialwise.studies.simulation import read_model_and_data, simulate

    # Of the files that a shell makes of `--data *.csv`, all but the first arrive as arguments.
    overwrite, data = flags.pop("overwrite"), [*flags.pop("data", ()), *(files or ())] or None
    report = flags.pop("report", out.with_suffix(".html") if data else None)
    check_output_paths([out, report] if report else [out], overwrite=overwrite)
    report_settings, learner = {"model": model, **flags}, flags.pop("learner", None)
    columns = {name: flags.pop(name) for name in COLUMNS if name in flags}
    resolved_model, real = call_with_progress(
        read_model_and_data, model, data, learner, columns=columns
    )
    frame = call_with_progress(simulate, resolved_model, data=real, **_parse_setting_flags(flags))
    if report is None:
        write_table(frame, out, overwrite=overwrite)
    else:
        from trialwise.report.simulation import write_simulation

        write_simulation(
            frame, out, report=report, real=real, settings=report_settings, overwrite=overwrite
        )
        print_message(f"Wrote {len(frame):,} rows to {out}.\nReport: {report}")


@commands.command()
@add_options(
    _TASK,
    COLUMNS,
    STIMULI,
    JOBS,
    models=_MODELS,
    participants=Flag(str, "N,N", "One sample size, or several to try."),
    blocks=Flag(str, "N,N", "Blocks for each participant; likewise."),
    trials=Flag(str, "N,N", "Trials in each block; likewise."),
    runs=Flag(int, "N", "Simulated studies for each.", 10),
    set=SET,
    exclude=EXCLUDE,
    learner=LEARNER,
)
def recover(
    out: OutputDirectory,
    data: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="DATA", help="Real trials, which give the design and the population."
        ),
    ] = None,
    **flags: Any,
) -> None:
    """Simulate studies of known participants, refit them, and see what a design can reveal."""
    from trialwise.studies.recovery import recover

    run_to_directory(recover, data or None, out=out, **_parse_setting_flags(flags))


@commands.command()
@add_options(
    EFFECTS,
    COLUMNS,
    STIMULI,
    model=Flag(str, "NAME", f"One of {_NAMES}.", "rw-sticky"),
    exclude=EXCLUDE,
    learner=LEARNER,
)
def groups(data: DataFiles, out: OutputDirectory, **flags: Any) -> None:
    """Test whether a model's individual parameters differ between groups or follow a trait."""
    from trialwise.studies.group_study import groups

    run_to_directory(groups, data, out=out, **flags)


def _parse_setting_flags(flags: dict[str, Any]) -> dict[str, Any]:
    """Turn `--set` and `--task-set` into the mappings that Python takes."""
    from trialwise.learners.settings import parse_settings

    model, task = (parse_settings(flags.pop(name, None)) for name in ("set", "task_set"))
    return flags | {"settings": model, "task_settings": task}
