"""Flags. Each is declared once, and reaches the Python function under the same name."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from trialwise._utils.errors import InputError
from trialwise.cli.flags import active_options, format_flag

type Command = Callable[..., None]


class Flag(NamedTuple):
    """The type of a flag's value, its line in `--help`, and any further Typer settings."""

    kind: type
    metavar: str
    help: str
    default: object = None
    settings: Mapping[str, Any] = {}


def make_switch(text: str, default: bool = False) -> Flag:
    """A flag that takes no value. One that is on by default also has a `--no-` form."""
    return Flag(bool, " ", text, default)


def group_options(title: str, **flags: Flag) -> dict[str, Flag]:
    """Flags that stand together under a title in `--help`."""
    panel = {"rich_help_panel": title}
    return {
        name: flag._replace(settings={**flag.settings, **panel}) for name, flag in flags.items()
    }


def add_options(*groups: Mapping[str, Flag], **command_flags: Flag) -> Callable[[Command], Command]:
    """Give a command flags, which arrive in its `**flags` unless they are None.

    Every command also takes `--seed`, and every command with an `--out` takes `--overwrite`.
    """

    def add_flags(command: Command) -> Command:
        *named, _ = inspect.signature(command).parameters.values()
        flags = command_flags | {"seed": command_flags.get("seed", SEED)}
        if any(flag.name == "out" for flag in named):
            flags["overwrite"] = make_switch("Replace earlier results in --out.")
        flags |= {name: flag for group in groups for name, flag in group.items()}
        parameters = [*named, *(_make_parameter(name, flag) for name, flag in flags.items())]

        @wraps(command)
        def run_command(**values: Any) -> None:
            active_options.clear()
            active_options.update(flags, {"out"} & set(values))
            command(**{k: v for k, v in values.items() if k not in flags or v is not None})

        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {flag.name: flag.annotation for flag in parameters}
        return run_command

    return add_flags


def _make_parameter(name: str, flag: Flag) -> inspect.Parameter:
    spelling = format_flag(name)
    if flag.kind is bool and flag.default is not False:
        spelling += f"/--no-{spelling[2:]}"
    option = typer.Option(spelling, metavar=flag.metavar, help=flag.help, **flag.settings)
    annotation = Annotated[flag.kind | None, option]  # type: ignore[name-defined,valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=flag.default, annotation=annotation
    )


def parse_integers(name: str, text: str | None) -> list[int] | None:
    """Read a flag's list of whole numbers.

    >>> parse_integers("hidden", "64, 32")
    [64, 32]
    """
    parts = (text or "").replace(",", " ").split()
    if not all(group.isdecimal() for group in parts):
        raise InputError(f"`{name}` is {text!r}. Give whole numbers with commas between.")
    return None if text is None else [int(group) for group in parts]


DataFiles = Annotated[
    list[Path],
    typer.Argument(metavar="DATA", help="CSV, JSON, Excel, Parquet, MATLAB, R, SPSS or Stata."),
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model.trialwise file.")]
OutputDirectory = Annotated[Path, typer.Option(metavar="DIR", help="Directory for the results.")]
OutputFile = Annotated[Path, typer.Option(metavar="FILE.csv", help="File for the result.")]

SEED = Flag(int, "N", "Random seed.", 0, {"min": 0, "max": 2**31 - 1})
UNUSED_SEED = SEED._replace(settings={"hidden": True})
SET = Flag(list[str], "NAME=VALUE", "A setting of the model. Repeatable.")
LEARNER = Flag(str, "FILE.py:Class", "Your learner, if a model file needs it.")
CHECK_BY = Flag(str, "COL,COL", "Also run the predictive checks within these columns' levels.")
EXCLUDE = Flag(list[str], "RULE", "Remove participants first: 'missed_rate > 0.2'. Repeatable.")

COLUMNS = group_options(
    "Columns",
    participant=Flag(
        str, "COL", "Participant id (default: participant). 'file' takes the files' names."
    ),
    participant_pattern=Flag(str, "REGEX", "Its first group is the id in each file's name."),
    session=Flag(str, "COL", "Memory resets at each session; block labels may repeat."),
    block=Flag(str, "COL,COL|none", "Memory resets at each block (default: block)."),
    block_start=Flag(
        str, "COL", "In place of --block: 1 on each block's first trial, or a counter."
    ),
    trial=Flag(str, "COL|none", "Orders the rows (default: trial, or else the file's order)."),
    choice=Flag(str, "COL", "The chosen option (default: choice)."),
    reward=Flag(str, "COL|none", "The reward (default: reward)."),
    missing=Flag(str, "CODE", "Choice values that mark a missed trial, with commas between."),
    options=Flag(str, "A,B", "Every real option (default: the choices that occur)."),
    where=Flag(
        str, "COL=VALUE", "Which rows are trials, as in a raw jsPsych file. 'none' takes all."
    ),
    missing_reward=Flag(str, "CODE|none", "Reward values that mean that none was shown."),
    empty_reward=Flag(str, "0|unobserved", "What an empty reward means (default: unobserved)."),
    ignore=Flag(str, "COL,COL|all", "Columns that are to raise no question."),
) | group_options(
    "Design",
    cue=Flag(str, "COL", "Values belong to cue and option."),
    offers=Flag(str, "COL,COL", "The options on offer, their 0/1 availability, or a set label."),
    forced=Flag(str, "COL[=VALUE]", "Trials that are learned from, but never scored."),
    no_response=Flag(str, "LABEL|empty", "Not responding is a choice, as in go/no-go."),
    stimuli=Flag(str, "COL,COL", "What is shown before the choice: numbers, or two labels."),
    feedback=Flag(str, "COL,COL", "The shown outcome of each offer, or of the unchosen one."),
    gain=Flag(str, "COL", "With --loss, in place of --reward: the amount won."),
    loss=Flag(str, "COL", "The amount lost."),
    rt=Flag(str, "COL", "Response times."),
    rt_unit=Flag(str, "s|ms", "Their unit (default: inferred from the median)."),
)
STIMULI = group_options(
    "Columns for category learners",
    features=Flag(str, "A,B", "The stimulus's features (default: x1, x2, ...)."),
    label=Flag(str, "COL", "The true category (default: category)."),
)
HOLD_OUT = group_options(
    "Held-out trials",
    test_blocks=Flag(str, "3,6,9", "Hold out these blocks of everybody."),
    test_last=Flag(float, "0.25", "Hold out this fraction at each block's end."),
)
EFFECTS = group_options(
    "Differences between participants",
    group=Flag(str, "COL", "Compare every pair of these groups."),
    covariates=Flag(str, "A,B", "Test the effects of these columns of numbers."),
    adjust=Flag(str, "A,B", "Hold these columns constant, such as age,site."),
)
JOBS = group_options(
    "Jobs",
    jobs=Flag(int, "N", "Processes on this machine.", 1),
    scheduler=Flag(str, "ADDRESS", "Run the jobs on this Dask scheduler."),
)
