import json
from collections import Counter

import equinox as eqx
import jax
import numpy as np
import optax
import pandas as pd
import pytest
from typer.testing import CliRunner

from trialwise import InputError, fit, read_trials, replay, spiking, write_report
from trialwise._utils.progress import Progress
from trialwise.cli.app import app
from trialwise.data.reward_scale import RewardUnit
from trialwise.learners.simulation import simulate
from trialwise.report.spiking import resolve_checkpoint_path
from trialwise.spiking.language.model import build_language_network
from trialwise.spiking.language.ngram import score_kneser_ney
from trialwise.spiking.language.training import compute_bits_per_byte
from trialwise.spiking.training.loop import build_optimizer
from trialwise.tasks import DriftingBandit

SMALL_CLASSIFIER = {"hidden": [16], "epochs": 15, "baselines": False}
SMALL_LANGUAGE_MODEL = {"layer": "LIB", "width": 32, "blocks": 1, "window": 16, "steps": 150}


@pytest.fixture(scope="module")
def text():
    """After 'xx' comes the capital of the letter before it, which two bytes cannot tell."""
    letters = np.random.default_rng(0).choice(list("abcd"), 2000)
    return "".join(f"{letter}xx{letter.upper()}" for letter in letters).encode()


class InterruptingProgress(Progress):
    def log(self, message):
        self.last_message = message

    def __call__(self, stage, done, total):
        if done == 47:
            raise KeyboardInterrupt


def test_classifier_learns_and_round_trips(pulses, trained, tmp_path):
    assert trained.accuracy > 0.95
    trained.model.save(tmp_path / "model")
    evaluation = spiking.evaluate(
        tmp_path / "model", pulses
    )  # the same data: only the held-out part
    np.testing.assert_array_equal(evaluation.probabilities, trained.probabilities)
    assert evaluation.confusion.to_numpy().sum() == 60
    assert spiking.evaluate(trained.model, (pulses[0][:7], pulses[1][:7])).accuracy == 1
    assert trained.model.predict(pulses[0][:2]).tolist() == ["early", "late"]
    with pytest.raises(InputError, match="trained on"):
        trained.model.predict(pulses[0][:, :, :1])


def test_integer_labels_round_trip_and_training_data_are_not_scored(pulses, tmp_path):
    x, y = pulses[0], np.where(pulses[1] == "early", 2, 10)
    data = {"x": x[:240], "y": y[:240], "x_test": x[240:], "y_test": y[240:]}
    result = spiking.train_classifier(data, **SMALL_CLASSIFIER)
    result.model.save(tmp_path / "model")
    model = spiking.Classifier.load(tmp_path / "model")
    assert (model.predict(x[240:]) == y[240:]).mean() == result.accuracy > 0.9
    assert spiking.evaluate(model, data).accuracy == result.accuracy
    with pytest.raises(InputError, match="none was held out"):
        spiking.evaluate(model, (x[:240], y[:240]))


def test_test_set_does_not_affect_training(trained):
    data = trained.data
    other = data._replace(test=data.validation)
    assert eqx.tree_equal(
        spiking.train_classifier(other, **SMALL_CLASSIFIER).model.network, trained.model.network
    )


def test_resumed_run_equals_uninterrupted_run(pulses, trained, tmp_path):
    path = resolve_checkpoint_path(tmp_path, resume=False, overwrite=False)
    with pytest.raises(KeyboardInterrupt):
        spiking.train_classifier(
            pulses,
            **SMALL_CLASSIFIER,
            checkpoint=path,
            progress=(progress := InterruptingProgress()),
        )
    assert progress.last_message == "Stopping after step 47. To continue, pass `resume=True`."
    with pytest.raises(InputError, match="unfinished run"):
        resolve_checkpoint_path(tmp_path, resume=False, overwrite=False)
    with pytest.raises(InputError, match="seed 0, not 1"):
        spiking.train_classifier(pulses, **SMALL_CLASSIFIER, seed=1, checkpoint=path, resume=True)
    resumed = spiking.train_classifier(pulses, **SMALL_CLASSIFIER, checkpoint=path, resume=True)
    assert eqx.tree_equal(resumed.model.network, trained.model.network)
    assert resumed.history.equals(trained.history)


def test_firing_penalty_lowers_firing_rate(pulses, trained):
    def compute_firing_rate(result):
        return result.model.network.outputs(pulses[0].swapaxes(0, 1))[0][1].mean()

    assert (
        compute_firing_rate(spiking.train_classifier(pulses, **SMALL_CLASSIFIER, firing_penalty=30))
        < compute_firing_rate(trained) / 2
    )


def test_weight_decay_shrinks_matrices_only():
    parameters = {"weight": np.ones((2, 4), np.float32), "bias": np.ones(2, np.float32)}
    optimizer = build_optimizer(10, 0.1, (), 0.5)
    zeros = jax.tree.map(np.zeros_like, parameters)
    updates, _ = jax.jit(optimizer.update)(zeros, optimizer.init(parameters), parameters)
    np.testing.assert_allclose(updates["weight"], -0.1 * 0.5, rtol=1e-6)
    assert not updates["bias"].any()


def test_micro_batches_match_full_batch_update():
    x, w = np.random.default_rng(0).normal(size=(8, 3)), np.ones(3, np.float32)

    def loss(w, x):
        return ((x @ w) ** 2).mean(), x @ w

    sgd = optax.sgd(0.1)
    new, _, value, extras = spiking.train_step(w, sgd, sgd.init(w), loss, x, pieces=4)
    np.testing.assert_allclose(new, w - 0.1 * 2 * x.T @ (x @ w) / 8, atol=1e-6)
    np.testing.assert_allclose(extras, x @ w, atol=1e-6)
    assert value == pytest.approx(((x @ w) ** 2).mean())


def test_ngram_baseline_matches_kneser_ney():
    data = np.random.default_rng(0).geometric(0.3, 400).astype(np.uint8)
    raw = data.tobytes()
    counts = [Counter(raw[i : i + 3] for i in range(298))]
    for _ in range(2):
        counts.insert(0, Counter(gram[1:] for gram in counts[0]))

    def probability(gram):
        if not gram:
            return 1 / 256
        table, lower = counts[len(gram) - 1], probability(gram[1:])
        seen = [n for other, n in table.items() if other[:-1] == gram[:-1]]
        return (
            (max(table[gram] - 0.75, 0) + 0.75 * len(seen) * lower) / sum(seen) if seen else lower
        )

    assert sum(probability(b"\1\2" + bytes([c])) for c in range(256)) == pytest.approx(1)
    expected = -np.mean([np.log2(probability(raw[i - 2 : i + 1])) for i in range(300, 400)])
    assert score_kneser_ney(data[:300], data, 300) == pytest.approx(expected)


def test_language_model_beats_ngram_and_resumes(text, tmp_path):
    data = np.frombuffer(text, np.uint8)
    untrained = build_language_network(SMALL_LANGUAGE_MODEL | {"init": "uniform", "seed": 0})
    assert compute_bits_per_byte(untrained, data, 7001) == pytest.approx(
        8
    )  # each byte counted once
    result = spiking.train_language_model(text, **SMALL_LANGUAGE_MODEL)
    assert result.order_2_bits_per_byte == pytest.approx(1, abs=0.03)
    assert 0.49 < result.bits_per_byte < 0.6  # the text's entropy is 0.5

    options = SMALL_LANGUAGE_MODEL | {"checkpoint": tmp_path / "checkpoint.trialwise"}
    with pytest.raises(KeyboardInterrupt):
        spiking.train_language_model(text, **options, progress=InterruptingProgress())
    assert spiking.train_language_model(text, **options, resume=True).history.equals(result.history)

    write_report(result, tmp_path)
    model = spiking.LanguageModel.load(tmp_path / "model.trialwise")
    assert model.sample("axxAc", 3, temperature=0) == "xxC"


def test_train_evaluate_and_predict_commands(pulses, tmp_path, monkeypatch):
    def run_command(arguments):
        result = CliRunner().invoke(app, f"spiking {arguments}", catch_exceptions=False)
        assert result.exit_code == 0
        return " ".join(result.stdout.split())

    monkeypatch.chdir(tmp_path)
    np.savez("own.npz", x=pulses[0], y=pulses[1])
    run_command("train own.npz --hidden 16 --epochs 15 --out run")
    files = sorted(path.name for path in (tmp_path / "run").iterdir() if path.is_file())
    assert files == ["model.trialwise", "report.html", "summary.json"]
    accuracy = json.loads((tmp_path / "run/summary.json").read_text())["test_accuracy"]
    assert accuracy > 0.95
    assert f"{accuracy:.2%} correct on 60" in run_command("evaluate run/model.trialwise own.npz")
    np.savez("new.npz", x=pulses[0][:2])
    run_command("predict run/model.trialwise new.npz --out classes.csv")
    assert pd.read_csv("classes.csv").predicted.tolist() == ["early", "late"]


def test_learner_rates_are_moving_averages_and_ignore_missing_rewards():
    frame = {"participant": 1, "block": 1, "choice": [*"aab"], "reward": [None, 7, 5]}
    learner = spiking.SpikingLearner(2, RewardUnit(5, 2), ticks=200)

    rates, _ = replay(learner, read_trials(pd.DataFrame(frame)), states=True).states
    last_trial = rates[:, 0, ::4]  # option a's fastest neuron for each input
    np.testing.assert_allclose(last_trial, [[0, 0, 0], [1, 0.25, 0.25], [1, 0.75, 0.25]], atol=0.01)
    assert rates[1, 0, 1] == pytest.approx(1 - 2 * (1 - np.exp(-0.5)), abs=0.01)


def test_fit_recovers_learner_predictions():
    truth = spiking.SpikingLearner(weights=np.eye(12)[5] * 8 + np.eye(12)[0])
    table = read_trials(simulate(truth, DriftingBandit(), participants=30, blocks=2, seed=0))
    fitted = fit(spiking.SpikingLearner(), table)
    actual, expected = (
        replay(learner, table).probabilities[:, 0] for learner in (fitted.cohort(), truth)
    )
    assert expected.std() > 0.2
    assert np.abs(actual - expected).mean() < 0.04  # 200 trials each give an error of about 0.03


def test_learner_accepts_custom_network():
    linear = eqx.nn.Linear(3, 5, key=jax.random.key(0))
    network = spiking.Network([linear, spiking.layer("DRLIT", 5, spike_fn="stochastic")])
    frame = simulate(spiking.SpikingLearner(network=network), DriftingBandit(), participants=20)
    assert frame.choice.mean() == pytest.approx(1.5, abs=0.045)  # zero weights: uniform
    with pytest.raises(InputError, match="one weight for each"):
        spiking.SpikingLearner(network=network, weights=[1.0])
