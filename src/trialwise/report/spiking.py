"""The reports of `trialwise spiking`."""

import textwrap
from pathlib import Path

import numpy as np
import pandas as pd

from trialwise._utils.display import replace_control_characters
from trialwise._utils.errors import InputError
from trialwise.io.output import PathLike
from trialwise.report.directory import Report
from trialwise.report.page import Page
from trialwise.report.plots import (
    ORANGE,
    Plot,
    apply_style,
    compute_rows_height,
    create_panels,
    set_decimal_ticks,
    set_integer_ticks,
    set_row_labels,
)
from trialwise.report.spiking_plots import membrane, raster, time_scales
from trialwise.spiking.classification.baselines import GRU_WIDTH, MAX_GRU_UPDATES
from trialwise.spiking.classification.evaluation import Evaluation
from trialwise.spiking.classification.monotonicity import (
    MONOTONIC_THRESHOLD,
    NONMONOTONIC_THRESHOLD,
    Probe,
)
from trialwise.spiking.classification.training import Classification
from trialwise.spiking.language.training import LanguageResult

MODEL, CHECKPOINT = "model.trialwise", "checkpoint.trialwise"
_HORIZONS_CAPTION = (
    "Each neuron's horizons after training: alpha is the synapse's decay, beta the membrane's, "
    "gamma the feedback's and rho the adaptation's. The dashed line is the length of a {}."
)


def resolve_checkpoint_path(output_directory: PathLike, *, resume: bool, overwrite: bool) -> Path:
    """Return the checkpoint path, after checking that no unfinished run would be lost."""
    path = Path(output_directory, CHECKPOINT)
    if resume and not path.exists():
        raise InputError(f"{output_directory} has no unfinished run. Omit `resume`.")
    if path.exists() and not (resume or overwrite):
        raise InputError(
            f"{output_directory} contains an unfinished run. Pass `resume=True` to continue it, "
            "or `overwrite=True` to start again."
        )
    return path


def build_classifier_report(result: Evaluation) -> Report:
    """The page and the summary; after training, also the model."""
    model, trained = result.model, isinstance(result, Classification)
    page = Page("Spiking classifier")
    page.add_text(repr(result))
    _add_comparison_section(page, result)
    if isinstance(result, Classification):
        page.add_heading("Training")
        history = result.history.assign(validation_error=100 * result.history.validation_error)
        page.add_text(f"{result.data} The model is selected by its validation error.")
        curves = _plot_training_curves(history, "Training loss (nats)", "Validation errors (%)")
        page.add_figure(curves, "Training history.")
    page.add_heading("Time scales")
    page.add_figure(
        time_scales(model.network, model.settings["steps"]), _HORIZONS_CAPTION.format("sequence")
    )
    _add_activity_section(page, result)
    if len(model.classes) <= 30:
        page.add_heading("Errors")
        unit = "steps" if result.sequences.has_step_labels else "sequences"
        page.add_text(f"Test {unit} by true class (rows) and predicted class (columns).")
        page.add_table(result.confusion.reset_index(names="True class", allow_duplicates=True))
    page.add_settings(model.settings)
    return Report(page, {MODEL: model.save if trained else None})


def build_language_report(result: LanguageResult) -> Report:
    """The page, the summary and the model."""
    model = result.model
    page = Page("Spiking language model")
    page.add_text(repr(result))
    if result.bits_per_byte >= result.order_2_bits_per_byte:
        page.add_text(
            "The n-gram baseline is better. Train for more steps, or on more text.", warning=True
        )
    history = result.history.assign(training_loss=result.history.training_loss / np.log(2))
    page.add_figure(
        _plot_training_curves(history, "Training bits per byte", "Validation bits per byte"),
        "Training history. The model kept is the one that did best on validation.",
    )
    page.add_heading("A sample")
    lines = replace_control_characters(model.sample(length=400)).split("\n")
    page.add_code("\n".join(textwrap.fill(line, 100) for line in lines))
    page.add_heading("Time scales")
    page.add_figure(
        time_scales(model.network, model.settings["window"]), _HORIZONS_CAPTION.format("window")
    )
    page.add_settings(model.settings)
    return Report(page, {MODEL: model.save})


def build_probe_report(result: Probe) -> Report:
    """The page and the summary."""
    page = Page(f"Monotonicity probe: {result.verdict}")
    page.add_text(f"{result.explanation} {result.advice}")
    page.add_table(result.table)
    page.add_text(
        f"Accuracies are on {result.scored:,} held-out sequences; chance is {result.chance:.3f}. "
        "'survives' is the share of the best lead over chance. A task is monotonic if at least "
        f"{MONOTONIC_THRESHOLD:.0%} survives summing, and nonmonotonic if at most "
        f"{NONMONOTONIC_THRESHOLD:.0%} survives shuffling."
    )
    page.add_figure(
        _plot_window_accuracy(result),
        "Accuracy from sums over consecutive windows. Where it falls, the windows are longer than "
        "the time scale that the class depends on. The dashed line is chance. The table's "
        "classifiers were chosen on other sequences, so a point here may lie above 'intact'.",
    )
    page.add_settings(result.settings)
    return Report(page)


def _add_comparison_section(page: Page, result: Evaluation) -> None:
    page.add_heading("Accuracy and cost")
    accuracies = result.baseline_accuracies
    if max(accuracies.values(), default=0) > result.accuracy:
        best = max(accuracies, key=accuracies.__getitem__)
        page.add_text(f"The {best!r} baseline is more accurate on these sequences.", warning=True)
    counts = ["synaptic_operations", "multiply_adds"]
    table = result.comparison.round(dict.fromkeys(counts, 0))
    page.add_table(table.astype(dict.fromkeys(counts, int)))
    page.add_text(
        "The firing rate is in spikes per neuron and step. Operations are per step: a synaptic "
        "operation is one spike reaching one synapse, and a multiply-add is one weight applied to "
        "a real-valued input. Updates of the neurons' own states are not counted."
    )
    if accuracies:
        page.add_text(
            "The linear baseline is ridge regression. The GRU has "
            f"{GRU_WIDTH} units and is trained on the same batches, for at most {MAX_GRU_UPDATES} "
            "updates; a larger or longer-trained one may do better."
        )


def _add_activity_section(page: Page, result: Evaluation) -> None:
    network = result.model.network
    x = result.sequences.sample_batch(np.arange(1), np.random.default_rng(0)).real_steps[:2000]
    outputs = [np.asarray(output)[:, 0] for output in network.outputs(x[:, None])[0][:-2]]
    page.add_heading("The first test sequence")
    if result.sequences.has_step_labels and len(result.model.classes) <= 30:
        page.add_figure(
            _plot_step_labels(result, len(x)),
            "The true class at each step (line), over the predicted probability of each class.",
        )
    if network.layers[0].kind.spiking:
        rates = ", ".join(f"{rate:.3f}" for rate in result.firing_rates)
        page.add_figure(
            raster(*(spikes[:, :64] for spikes in outputs[1::2])),
            f"Spikes of up to 64 neurons a layer. Firing rates on all test sequences: {rates}.",
        )
    most_active = np.argsort(-np.count_nonzero(outputs[-1], axis=0), kind="stable")[:3]
    page.add_figure(
        membrane(network.layers[-2], outputs[-2], most_active),
        "The most active neurons of the last hidden layer. Dots are spikes and dashed lines "
        "thresholds.",
    )


@apply_style
def _plot_step_labels(result: Evaluation, step_count: int) -> Plot:
    steps = np.flatnonzero(result.sequences.step_mask[0])[:step_count]
    names = list(map(str, result.model.classes))
    figure, (axis,) = create_panels(height=compute_rows_height(names))
    probabilities = result.probabilities[0, steps].T
    image = axis.imshow(
        probabilities, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest"
    )
    axis.plot(result.sequences.labels[0, steps], color=ORANGE, lw=1.2, drawstyle="steps-mid")
    set_row_labels(axis, names)
    axis.set(xlabel="Time step", ylabel="Class")
    set_integer_ticks(axis.xaxis)
    figure.colorbar(image, label="Probability")
    return figure


@apply_style
def _plot_training_curves(history: pd.DataFrame, training: str, validation: str) -> Plot:
    figure, (left, right) = create_panels(2, height=2.6)
    left.plot(history.step, history.training_loss, "o-")
    left.set(xlabel="Update", ylabel=training)
    right.plot(history.step, history.validation_error, "o-")
    right.set(xlabel="Update", ylabel=validation)
    return figure


@apply_style
def _plot_window_accuracy(result: Probe) -> Plot:
    figure, (axis,) = create_panels()
    axis.plot(result.windows.window, result.windows.accuracy, "o-")
    axis.axhline(result.chance, c="grey", ls="--", lw=1)
    axis.set(xscale="log", xlabel="Window (steps)", ylabel="Accuracy", ylim=(0, 1.02))
    axis.set_xlim(0.9, max(11, 1.1 * result.steps))
    set_decimal_ticks(axis.xaxis)
    return figure
