"""`trialwise local-pca`: fit a table, fill another, estimate dimensionality, or model a log."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from trialwise.cli.console import print_message
from trialwise.cli.options import (
    DataFiles,
    Flag,
    ModelFile,
    OutputDirectory,
    OutputFile,
    add_options,
    group_options,
    make_switch,
    parse_integers,
)
from trialwise.cli.running import run_to_directory, run_to_file

if TYPE_CHECKING:
    from trialwise.local_pca import LocalPCA

commands = typer.Typer(
    name="local-pca",
    no_args_is_help=True,
    help="Forward and inverse models from one mixture of local PCA.",
)

_POSITIVE = {"min": 1}
_COLUMNS = Flag(str, "A,B", "The columns to use (default: all numbers).")
_MISSING = Flag(str, "CODE", "Values that mark a missing measurement, such as -999.")
_SCALING = Flag(
    str, "NAME", "standard: equal deviations; range: equal ranges; common: as they are.", "standard"
)
_MIXTURE = group_options(
    "Mixture",
    units=Flag(int, "N", "Ellipsoids (default: by the rows, up to 50).", None, _POSITIVE),
    components=Flag(int, "N", "Axes of each (default: local dimensionality + 1).", None, _POSITIVE),
    method=Flag(
        str,
        "NAME",
        "ngpca, ngpca-constv, mppca-ext or ensemble (default: ensemble for fit, ngpca for log).",
    ),
    steps=Flag(int, "N", "Steps of Neural Gas (default: by the units).", None, _POSITIVE),
    scaling=_SCALING,
)


@commands.command()
@add_options(
    _MIXTURE,
    columns=_COLUMNS,
    missing=_MISSING,
    constraints=Flag(
        str, "auto|none", "Keep filled values within the bounds that the data show.", "auto"
    ),
)
def fit(data: DataFiles, out: OutputDirectory, **flags: Any) -> None:
    """Fit a mixture to a table, and check how well it fills in each column."""
    from trialwise.local_pca import fit_table

    run_to_directory(fit_table, data, _pop_mixture(flags, "ensemble"), out=out, **flags)


@commands.command()
@add_options(
    rule=Flag(
        str,
        "NAME",
        "mean: the conditional mean; best: the best unit's answer; auto: the mean unless it is "
        "implausible; branches: every distinct answer (default: the fitted model's rule).",
    ),
    draws=Flag(int, "N", "Write N random completions, for multiple imputation.", None, _POSITIVE),
    missing=_MISSING,
)
def fill(model: ModelFile, data: DataFiles, out: OutputFile, **flags: Any) -> None:
    """Fill the empty cells of a table from a model that fit or log wrote."""
    from trialwise.local_pca import fill_table

    table = run_to_file(fill_table, model, data, out=out, **flags)
    if far := table.iloc[:, -1].sum():
        print_message(f"{far} are far from the training data, and marked in the last column.")


@commands.command()
@add_options(
    columns=_COLUMNS,
    missing=_MISSING,
    neighbours=Flag(str, "30,100", "Sizes (default: 30,100,200,400)."),
    scaling=_SCALING,
)
def dimensionality(data: DataFiles, out: OutputDirectory, **flags: Any) -> None:
    """Estimate in how many directions a table's rows vary locally."""
    from trialwise.local_pca import table_dimensionality

    sizes = parse_integers("neighbours", flags.pop("neighbours", None))
    run_to_directory(table_dimensionality, data, sizes, out=out, **flags)


@commands.command()
@add_options(
    _MIXTURE,
    states=Flag(str, "A,B", "The state (default: the other numbers)."),
    episode=Flag(str, "COL|none", "Changes where an episode starts (default: episode)."),
    categorical=Flag(str, "A,B", "Commands whose numbers are labels."),
    encoding=Flag(
        str, "NAME", "standard: learn the next state; change: learn its difference.", "standard"
    ),
    test_last=Flag(float, "0.25", "Hold out this fraction at the log's end.", 0.25),
    rivals=make_switch("Also score an MLP and a Gaussian mixture.", default=True),
)
def log(
    data: DataFiles,
    out: OutputDirectory,
    commands: Annotated[
        str, typer.Option(metavar="A,B", help="The command given in each row's state.")
    ],
    **flags: Any,
) -> None:
    """Fit a forward and inverse model to a log of states and commands."""
    from trialwise.local_pca import model_log

    run_to_directory(model_log, data, commands, _pop_mixture(flags, "ngpca"), out=out, **flags)


@commands.command()
@add_options(
    only=Flag(str, "A,B", "Some of ring, dimensionality, robot, planning and arm."),
    data_sets=Flag(int, "N", "Repeat each on this many data sets.", 1, _POSITIVE),
    quick=make_switch("Small data sets and models."),
)
def experiments(out: OutputDirectory, **flags: Any) -> None:
    """Run the thesis's experiments on simulated data, beside an MLP and a Gaussian mixture."""
    from trialwise.local_pca import run_experiments

    run_to_directory(run_experiments, out=out, **flags)


def _pop_mixture(flags: dict[str, Any], default_method: str) -> LocalPCA:
    """Remove the mixture's options and the seed from `flags`, and return the unfitted mixture."""
    from trialwise.local_pca import LocalPCA

    units, components, method, steps, scaling = (flags.pop(name, None) for name in _MIXTURE)
    method = method or default_method
    return LocalPCA(
        units,
        components,
        method,
        flags.pop("seed"),
        scaling=scaling,
        n_steps=steps,
        rule="auto" if method == "ensemble" else "best",
        constraints=flags.pop("constraints", "none"),
    )
