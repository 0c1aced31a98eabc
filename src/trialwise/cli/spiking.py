"""`trialwise spiking`: train, evaluate, predict and probe; the language model."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from trialwise.cli.console import print_message
from trialwise.cli.options import (
    Flag,
    ModelFile,
    OutputDirectory,
    OutputFile,
    add_options,
    make_switch,
    parse_integers,
)
from trialwise.cli.running import run_to_directory, run_to_file

commands = typer.Typer(
    name="spiking", no_args_is_help=True, help="Spiking networks: which time scales a task needs."
)

Data = Annotated[
    Path | None,
    typer.Argument(
        metavar="DATA",
        help="A directory of IDX files, or a .npz with x (sequences, time, features), labels y "
        "for each sequence or step, and optionally lengths or mask. "
        "Default: scikit-learn's 8 by 8 digits.",
    ),
]
OptionalOutputDirectory = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Output directory for a report.")
]
_TASK = Flag(str, "NAME", "Image encoding: rate, sequential (default), shuffled.")
_SHRINK = Flag(int, "N", "Downsample images by a factor of N.", 1)
_LAYER = Flag(str, "NAME", "From LI to DSRLITS.")
_INIT = Flag(str, "NAME", "shared, sequence-length, uniform or log-uniform.")
_BATCH_SIZE = Flag(int, "N", "Sequences in a training step.")
_LEARNING_RATE = Flag(float, "X", "Peak learning rate.")
_RESUME = make_switch("Continue from the checkpoint in --out.")


@commands.command()
@add_options(
    task=_TASK,
    layer=_LAYER,
    hidden=Flag(str, "64,64", "Hidden layer widths."),
    init=_INIT,
    reset=Flag(str, "NAME", "After a spike: zero (exportable to NIR) or subtract."),
    adaptation=Flag(str, "NAME", "none, threshold or current."),
    recurrent=Flag(bool, " ", "Give each hidden layer a recurrent weight matrix."),
    epochs=Flag(float, "X", "Passes over the data."),
    batch_size=_BATCH_SIZE,
    learning_rate=_LEARNING_RATE,
    firing_penalty=Flag(float, "X", "Weight of the squared firing rates in the loss."),
    input_noise=Flag(float, "X", "Gaussian noise on training inputs, in standard deviations."),
    mixup=Flag(float, "X", "Largest weight with which two training sequences are blended."),
    weight_decay=Flag(float, "X", "Shrinkage of weight matrices, per unit of learning rate."),
    input_gain=Flag(float, "X", "Factor on the calibrated scale of each layer's input."),
    no_baselines=make_switch("Do not train the linear and GRU baselines."),
    shrink=_SHRINK,
    resume=_RESUME,
)
def train(out: OutputDirectory, data: Data = None, **flags: Any) -> None:
    """Train a classifier of sequences or steps and score it. Each task has its own defaults."""
    from trialwise.spiking import train_classifier

    flags["hidden"] = parse_integers("hidden", flags.get("hidden"))
    flags["baselines"] = not flags.pop("no_baselines")
    _train_with_checkpoint(train_classifier, data, out, flags)


@commands.command()
@add_options()
def evaluate(
    model: ModelFile, data: Data = None, out: OptionalOutputDirectory = None, **flags: Any
) -> None:
    """Score a trained classifier on test sequences."""
    from trialwise.spiking import evaluate

    run_to_directory(evaluate, model, data, out=out, **flags)


@commands.command()
@add_options()
def predict(
    model: ModelFile,
    data: Annotated[
        Path,
        typer.Argument(
            metavar="DATA",
            help="A .npz with x, and optionally lengths or mask; or a directory of IDX files.",
        ),
    ],
    out: OutputFile,
    **flags: Any,
) -> None:
    """Write a trained classifier's class probabilities for new sequences, which need no labels."""
    from trialwise.spiking import predict

    run_to_file(predict, model, data, out=out, **flags)


@commands.command()
@add_options(task=_TASK, shrink=_SHRINK)
def probe(data: Data = None, out: OptionalOutputDirectory = None, **flags: Any) -> None:
    """Test whether a task depends on the order of its inputs, and suggest an initializer."""
    from trialwise.spiking import probe

    run_to_directory(probe, data, out=out, **flags)


@commands.command()
@add_options(
    layer=_LAYER._replace(default="DSRLITS"),
    width=Flag(int, "N", "Neurons in a layer.", 128),
    blocks=Flag(int, "N", "Residual blocks.", 2),
    init=_INIT._replace(default="uniform"),
    window=Flag(int, "N", "Truncation length in bytes.", 64),
    batch_size=_BATCH_SIZE._replace(default=16),
    steps=Flag(int, "N", "Default: 8 passes, in 500 to 4,000 steps."),
    learning_rate=_LEARNING_RATE._replace(default=0.05),
    resume=_RESUME,
)
def language(
    text: Annotated[Path, typer.Argument(metavar="TEXT", help="Any text file.")],
    out: OutputDirectory,
    **flags: Any,
) -> None:
    """Train a byte-level language model, and score it on the end of the text."""
    from trialwise.spiking import train_language_model

    _train_with_checkpoint(train_language_model, text, out, flags)


@commands.command()
@add_options(
    prompt=Flag(str, "TEXT", "Text to continue.", ""),
    length=Flag(int, "N", "Bytes to generate.", 300),
    temperature=Flag(float, "X", "Sampling temperature; 0 is greedy.", 0.5),
    top_k=Flag(int, "N", "Sample from the N most probable bytes.", 20),
    top_p=Flag(float, "X", "Cumulative probability for nucleus sampling.", 0.9),
)
def sample(model: ModelFile, **flags: Any) -> None:
    """Generate text with a trained language model."""
    from trialwise.spiking.language.model import LanguageModel

    print_message(flags["prompt"] + LanguageModel.load(model).sample(**flags))


def _train_with_checkpoint(
    function: Callable[..., Any], data: Any, out: Path, flags: dict[str, Any]
) -> None:
    """Train with a checkpoint in `out`, which is removed once the results are written."""
    from trialwise.report.spiking import resolve_checkpoint_path

    checkpoint = resolve_checkpoint_path(out, resume=flags["resume"], overwrite=flags["overwrite"])
    run_to_directory(function, data, out=out, checkpoint=checkpoint, **flags)
    checkpoint.unlink()
