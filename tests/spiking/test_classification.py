"""Masked sequences, step labels, baselines and operation counts."""

import json

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifierCV

from trialwise import InputError, spiking, write_report


@pytest.fixture(scope="module")
def latch():
    """Sequences of 10 to 20 steps. Each step's label names the channel that pulsed last."""
    rng = np.random.default_rng(0)
    x, y = [], []
    for length in rng.integers(10, 21, size=100):
        states = np.cumsum(rng.random(length) < 0.2) % 2
        x.append(np.eye(2)[states] * (np.diff(states, prepend=-1) != 0)[:, None])
        y.append(np.array(["left", "right"])[states])
    return x, y


@pytest.fixture(scope="module")
def step_result(latch):
    return spiking.train_classifier(latch, hidden=[16, 8], recurrent=True, epochs=30)


def test_step_labels_are_learned_and_scored_on_real_steps(latch, step_result):
    test = step_result.sequences
    assert step_result.accuracy > 0.9  # the input of a step alone gives about 0.65
    assert step_result.baseline_accuracies["gru"] > 0.9
    assert step_result.confusion.to_numpy().sum() == test.mask.sum()
    assert np.isnan(step_result.probabilities[~test.mask]).all()
    low, high = step_result.interval
    assert low < step_result.accuracy <= high + 1e-12
    labels = step_result.model.predict(latch[0])
    assert labels.count(axis=1).tolist() == [len(y) for y in latch[1]]
    assert (labels.compressed() == np.concatenate(latch[1])).mean() > 0.9
    with pytest.raises(InputError, match="label for each step"):
        spiking.evaluate(step_result.model, (latch[0], ["left"] * 100))


def test_predict_lists_every_real_step(latch, step_result):
    table = spiking.predict(step_result.model, {"x": latch[0]})
    expected = [[index, step] for index, y in enumerate(latch[1]) for step in range(len(y))]
    assert table[["sequence", "step"]].to_numpy().tolist() == expected
    assert (table.predicted == np.concatenate(latch[1])).mean() > 0.9
    assert ((table.p_left > table.p_right) == (table.predicted == "left")).all()


def test_operation_counts_match_recorded_spikes(step_result):
    test, network = step_result.sequences, step_result.model.network
    outputs, _ = network.outputs(test.examples.swapaxes(0, 1), mask=test.mask.T)
    first, second = (float(outputs[index].sum()) / test.mask.sum() for index in (1, 3))
    assert step_result.firing_rate == pytest.approx((first + second) / 24)
    assert step_result.synaptic_operations == pytest.approx(first * (8 + 16) + second * (1 + 8))
    multiply_adds = step_result.comparison.set_index("model").multiply_adds
    assert multiply_adds["spiking"] == 2 * 16 + 8 * 2
    assert multiply_adds["gru"] == 3 * 32 * (2 + 32) + 32 * 2


def test_saved_model_reports_its_baselines(latch, step_result, tmp_path):
    step_result.model.save(tmp_path / "model")
    evaluation = spiking.evaluate(tmp_path / "model", latch)
    assert evaluation.comparison.equals(step_result.comparison)
    page = write_report(evaluation, tmp_path / "report").read_text("utf-8")
    summary = json.loads((tmp_path / "report/summary.json").read_text())
    assert summary["baseline_accuracies"] == step_result.baseline_accuracies
    assert summary["firing_rate"] == step_result.firing_rate
    assert "synaptic" in page


def test_linear_baseline_is_ridge_regression(trained):
    train, test, linear = trained.data.train, trained.data.test, trained.model.baselines.linear

    def flatten_sequences(sequences):
        standardized = (sequences.examples - np.array(linear.centre)) * np.array(linear.scale)
        return standardized.reshape(len(sequences), -1).astype(float)

    ridge = RidgeClassifierCV(np.logspace(-3, 5, 9)).fit(flatten_sequences(train), train.labels)
    scores = linear.score_classes(test, np.random.default_rng(0))
    expected = ridge.decision_function(flatten_sequences(test))
    np.testing.assert_allclose(scores[:, 1] - scores[:, 0], expected, atol=1e-4)


def test_offset_of_zero_padded_sequences_does_not_matter():
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    is_real = np.arange(12) >= rng.integers(8, size=(200, 1))
    x = rng.normal(size=(200, 12)) + 2 * y[:, None]
    results = [
        spiking.train_classifier(((x + offset) * is_real, y), hidden=[8], epochs=8, baselines=False)
        for offset in (0, 100)
    ]
    assert min(result.accuracy for result in results) > 0.9
    model = results[1].model
    unpadded = [row[mask] + 100 for row, mask in zip(x, is_real, strict=True)]
    expected = model.probabilities(unpadded)
    end_padded = np.array([np.pad(row, (0, 12 - len(row))) for row in unpadded])
    for actual in (
        model.probabilities((x + 100) * is_real),
        model.probabilities(end_padded),
        model.probabilities(np.where(end_padded, end_padded, np.nan)),
        model.probabilities(np.ma.masked_array(x + 100, ~is_real)),
        model.probabilities(np.where(end_padded, end_padded, -1), lengths=is_real.sum(axis=1)),
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
