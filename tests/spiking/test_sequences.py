import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trialwise import InputError
from trialwise.spiking import probe, read_sequences
from trialwise.spiking.classification.monotonicity import Probe

IMAGES = np.random.default_rng(0).integers(256, size=(20, 4, 6), dtype=np.uint8)


def encode_idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


@pytest.fixture
def idx_directory(tmp_path):
    for part in ("train", "t10k"):
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(encode_idx(IMAGES)))
        (tmp_path / f"{part}-labels.idx1-ubyte").write_bytes(
            encode_idx(np.arange(20, dtype="u1") % 2)
        )
    return tmp_path


def test_each_task_encodes_the_image(idx_directory):
    def encode_images(task, indices, **options):
        test = read_sequences(idx_directory, task, **options).test
        return test.sample_batch(np.array(indices), np.random.default_rng(0)).x

    pixels = IMAGES[3] / 255
    np.testing.assert_allclose(encode_images("sequential", [3])[0, :, 0], pixels.ravel(), atol=1e-6)
    assert encode_images(None, [3], shrink=2)[0, 1, 0] == pytest.approx(
        pixels[:2, 2:4].mean(), abs=0.002
    )
    rates = encode_images("rate", [3] * 2000).mean(axis=(0, 1))
    np.testing.assert_allclose(rates, 0.01 + 0.04 * pixels.ravel(), atol=0.002)  # 4 errors
    first, second = encode_images("shuffled", [3, 3])
    canvas = np.zeros((4, 6))
    canvas[*np.rint(first[:, :2] * [3, 5]).astype(int).T] = first[:, 2]
    np.testing.assert_allclose(canvas, pixels, atol=1e-6)
    assert not np.array_equal(first, second)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (encode_idx(IMAGES)[:-1], "declares 480 bytes, but it contains 479"),
        (encode_idx(IMAGES) + b"0", "contains more"),
        (gzip.compress(encode_idx(IMAGES))[:-20], "damaged"),
        (gzip.compress(encode_idx(IMAGES))[:-8] + bytes(8), "CRC"),
        (b"<html>Not found</html>", "does not start"),
        (b"", "does not start"),
        (bytes([0, 0, 8, 3]) + b"\xff" * 12, "limit"),
        (encode_idx(IMAGES[:19]), "19 images, but .* 20 labels"),
        (encode_idx(IMAGES[:, :2]), "one shape"),
    ],
    ids=range(9),
)
def test_corrupt_idx_file_raises_input_error(idx_directory, content, message):
    (idx_directory / "train-images-idx3-ubyte.gz").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_sequences(idx_directory)


def test_one_hot_rows_are_step_labels_only_with_a_third_axis():
    x, y = np.arange(1.0, 201).reshape(50, 4), np.eye(4)[np.arange(50) % 4]
    with pytest.raises(InputError, match=r"y\.argmax\(axis=1\)"):
        read_sequences((x, y))
    assert read_sequences((x, y[:, :, None])).test.labels.shape == (10, 4)
    ragged = [np.eye(3 + index % 2)[0] for index in range(50)]  # these cannot be one-hot vectors
    assert read_sequences(([row + 1 for row in ragged], ragged)).test.labels.shape == (10, 4)


def test_arrays_are_split_without_overlap_and_by_class(tmp_path):
    np.savez(tmp_path / "own.npz", X=np.arange(100.0)[:, None], y=["b"] * 80 + ["a"] * 20)
    data = read_sequences(tmp_path / "own.npz")
    assert sorted(np.concatenate([part.examples.ravel() for part in data[:3]])) == [*range(100)]
    assert np.bincount(data.test.labels).tolist() == [4, 16]
    assert all((part.labels == (part.examples.ravel() < 80)).all() for part in data[:3])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((np.zeros((3, 10, 2)), np.arange(10) % 2), "one label for each"),
        (([np.ones((2, 2)), np.ones((3, 1))], [0, 1]), "same features"),
        (([[1, 2], [3]], [[0], [1, 0]]), "differ in length"),
        ({"x": np.ones((2, 3)), "y": [0, 1], "lengths": [0, 3]}, "from 1 to 3"),
        ({"x": np.ones((2, 3)), "y": [0, 1], "mask": np.ones((3, 2))}, r"shape \(2, 3\)"),
        ({"x": [[1, 2], [3]], "y": [0, 1], "lengths": [2, 1]}, "given twice"),
        ((np.full((10, 2), np.nan), np.arange(10) % 2), r"x\[0, 0\]"),
        ((np.zeros((10, 2)), np.linspace(0, 1, 10)), "fractional"),
        ((np.zeros((10, 2)), np.zeros(10)), "1 classes"),
        ((np.zeros((10, 2)), ["a"] * 5 + [None] * 5), "missing"),
        ({"x": np.zeros((10, 2)), "labels": np.zeros(10)}, "their labels y"),
        (__file__, "not a valid .npz"),
        ({"x": np.ones((2, 3)), "y": [0, 1], "seq_len": [2, 3]}, "'seq_len' would be ignored"),
        ({"x": np.ones((2, 3)), "y": [0, 1], "test_x": [[1]]}, "'test_x' would be ignored"),
        ((np.ones((2, 3)), [[0, 1, -1], [1, 0, 0]]), "label -1 only at the end"),
        ((np.ones((2, 3)), np.ma.masked_equal([0, 1], 1)), "missing"),
        ((np.ma.masked_equal([[1, 2, 3], [1, 3, 3]], 2), [0, 1]), r"x\[0, 1\]"),
    ],
    ids=range(17),
)
def test_invalid_arrays_raise_input_error(data, message):
    with pytest.raises(InputError, match=message):
        read_sequences(data)


@given(st.lists(st.integers(1, 6), min_size=14, max_size=14).filter(lambda n: min(n) < max(n)))
def test_every_way_of_giving_lengths_reads_the_same_steps(lengths):
    sequences = [100.0 + index + np.arange(length) for index, length in enumerate(lengths)]
    y, mask = np.arange(14) % 2, np.arange(max(lengths)) < np.array(lengths)[:, None]

    def pad_sequences(mask, value):
        x = np.full(mask.shape, value)
        x[mask] = np.concatenate(sequences)
        return x

    def read_steps(**arrays):
        train = read_sequences(arrays | {"y": y}).train
        return [x[is_real].tolist() for x, is_real in zip(train.examples, train.mask, strict=True)]

    expected = read_steps(x=sequences)
    assert all(np.ravel(steps).tolist() in map(list, sequences) for steps in expected)
    assert read_steps(x=pad_sequences(mask, np.nan), lengths=lengths) == expected
    assert read_steps(x=pad_sequences(mask[:, ::-1], -1.0), mask=mask[:, ::-1]) == expected
    assert read_steps(x=pad_sequences(mask, np.nan)) == expected
    assert read_steps(x=np.ma.masked_equal(pad_sequences(mask, -1.0), -1)) == expected
    if sorted(lengths)[2] < max(lengths):  # some padded sequence is outside the test set
        assert read_steps(x=pad_sequences(mask, 0.0)) == expected
        assert read_steps(x=pad_sequences(mask[:, ::-1], 0.0)) == expected


def test_zeros_that_are_data_are_not_masked():
    y, spikes = np.arange(20) % 2, np.tile([0, 0, 1, 1], (20, 1))
    for x in (
        spikes.astype(bool),
        spikes * [1, 1, 1, 0.0],
        spikes * [1, 1, 2.5, 0.5] + [1, 0, 0, 0],
    ):
        assert read_sequences((x, y)).train.mask is None
    assert read_sequences({"x": spikes, "y": y, "lengths": [4] * 20}).train.mask.all()


@pytest.mark.parametrize(("first_value", "is_padding"), [(1.0, True), (0.0, False)])
def test_zeros_in_new_sequences_are_padding_unless_training_steps_had_them(first_value, is_padding):
    x = [[first_value, *range(1, length)] for length in range(2, 22)]
    assert read_sequences((x, np.arange(20) % 2)).zero_padding == is_padding


def simulate_sequences(kind):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(600, 20, 2)), np.arange(600) % 2
    if kind == "mean":
        x[:, :, 0] += y[:, None]
    if kind == "product":
        x[:, :, 1] = x[:, :, 0] * (2 * y[:, None] - 1) + x[:, :, 1] / 2
        x -= x.mean(axis=1, keepdims=True)
    if kind == "order":  # one channel just before the other, at any time
        spike_steps = rng.integers(19, size=600)
        x[np.arange(600), spike_steps, y] += 20
        x[np.arange(600), spike_steps + 1, 1 - y] += 20
    return x, y


@pytest.mark.parametrize(
    ("kind", "verdict"),
    [("mean", "monotonic"), ("product", "mixed"), ("order", "nonmonotonic"), ("", "undetermined")],
)
def test_probe_recovers_simulated_structure(kind, verdict):
    result = probe(simulate_sequences(kind))
    assert result.verdict == verdict
    assert ("`init=" in result.advice) == (verdict != "undetermined")


@pytest.mark.parametrize(("scored", "firm"), [(36, False), (1000, True)])
def test_verdict_within_sampling_error_is_not_firm(scored, firm):
    result = Probe(0.83, 0.72, 0.72, chance=0.5, windows=None, scored=scored, steps=20, settings={})
    assert (result.verdict, result.firm) == ("mixed", firm)
    assert ("close call" in repr(result)) != firm
