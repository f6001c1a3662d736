import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_close, assert_holds, cifar_archive, idx_files, write_files

import bhreg
from reglab import data
from reglab.base.errors import UsageError
from reglab.data import embedded, files, scaling
from reglab.data.config import TeacherConfig


def load_npz(options=None, **arrays):
    x, y = arrays.pop("x", np.arange(80.0).reshape(40, 2)), arrays.pop("y", np.arange(40) % 2)
    arrays = {"x_train": x, "y_train": y, "x_test": x[:8], "y_test": y[:8]} | arrays
    np.savez("d.npz", **{name: array for name, array in arrays.items() if array is not None})
    return data.load(data.DataConfig(path="d.npz", **options or {}), seed=0)


@pytest.mark.parametrize("zipped", [False, True])
def test_idx_files_are_read_from_a_folder_or_a_zip(rng, zipped):
    arrays, contents = idx_files(rng, zipped)
    folder = write_files(Path("mnist/raw"), contents | {"._train-images-idx3-ubyte": b"macOS"})
    for path in (folder, folder.parent, Path(shutil.make_archive("mnist", "zip", "mnist"))):
        assert_holds(files.read(path), arrays)


def test_cifar_is_read_packed_or_unpacked(rng):
    arrays, content = cifar_archive(rng)
    Path("c.tar.gz").write_bytes(content)
    assert_holds(files.read(Path("c.tar.gz")), arrays)
    with tarfile.open("c.tar.gz") as archive:
        archive.extractall("c", filter="data")
    assert_holds(files.read(Path("c")), arrays)
    Path("c/cifar-10-batches-bin/data_batch_3.bin").unlink()
    with pytest.raises(UsageError, match="missing a data_batch file"):
        files.read(Path("c"))
    Path("c.tar.gz").write_bytes(content[: len(content) // 2])
    with pytest.raises(UsageError, match=r"cannot read c\.tar\.gz"):
        files.read(Path("c.tar.gz"))


@pytest.mark.parametrize("zipped", [False, True])
def test_a_truncated_or_missing_idx_file_is_named(rng, zipped):
    _, contents = idx_files(rng, zipped)
    name, content = contents.popitem()
    with pytest.raises(UsageError, match="one IDX file for y_test"):
        files.read(write_files(Path("d"), contents))
    with pytest.raises(UsageError, match=f"cannot read {name}"):
        files.read(write_files(Path("d"), {name: content[:-3]}))


@pytest.mark.parametrize(
    "arrays, message",
    [
        ({"y_test": None}, "lacks y_test"),
        ({"y_train": np.array([None] * 40)}, "y_train in .*allow_pickle=False"),
        ({"y_train": np.zeros(39)}, "x_train has 40 examples, but y_train has 39"),
        ({"x_test": np.zeros((8, 3))}, r"x_test has \(8, 3\)"),
        ({"x_test": np.where(np.eye(8, 2, -5), np.nan, 0)}, "x_test has NaN .* example 5"),
        ({"x_test": np.zeros((0, 2))}, "x_test holds no examples"),
        ({"x": np.ones((40, 2), complex)}, "real numbers"),
        ({"y": np.arange(40)}, "data.task"),
        ({"y": np.ones(40, int)}, "every example"),
        ({"options": {"validation": 40}}, "data.validation"),
    ],
)
def test_bad_arrays_are_named(arrays, message):
    with pytest.raises(UsageError, match=message):
        load_npz(**arrays)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([-1, 3, 70]),
        np.array([[1.0], [2.0], [3.0]]),
        np.array(["ant", "bee", "cat"]),
        np.array([b"ant", b"bee", b"cat"]),
        np.eye(3),
    ],
)
def test_labels_become_classes_from_zero(labels):
    classes = np.arange(40) % 3
    dataset = load_npz(y=labels[classes])
    assert dataset.task.outputs == 3
    np.testing.assert_array_equal(dataset.examples.y[:40], classes)


def test_regression_is_scored_in_the_units_of_the_data(rng):
    y = 1e6 + rng.normal(size=(40, 2)) * [1, 1000]
    dataset = load_npz(y=y)
    targets = dataset.examples.y[dataset.splits["train"]]
    assert_close(targets.std(0), np.ones(2))
    errors = y[dataset.splits["train"]] - y[dataset.splits["train"]].mean(0)
    assert_close(dataset.task.scores(0 * targets, targets)["mse"], (errors**2).mean(1))


@pytest.mark.parametrize(
    "shape, dtype, mode, axes",
    [
        ((), float, "auto", (0,)),
        ((6,), np.float16, "auto", (0,)),
        ((6,), ">i4", "auto", (0,)),
        ((6,), np.uint8, "auto", (0, 1)),
        ((6, 5), float, "auto", (0, 1, 2)),
        ((6, 5, 3), np.uint8, "auto", (0, 1, 2)),
        ((3, 6, 5), float, "auto", (0, 2, 3)),
        ((6,), np.uint8, "columns", (0,)),
        ((6, 5), float, "channels", (0, 1)),
        ((6,), float, "global", (0, 1)),
    ],
)
def test_inputs_are_standardised_from_the_training_split(rng, shape, dtype, mode, axes):
    x = (rng.uniform(size=(40, *shape)) * rng.uniform(20, 250, shape)).astype(dtype)
    dataset = load_npz({"standardize": mode}, x=x)
    train = x[dataset.splits["train"]].astype(float)
    expected = (x[:8] - train.mean(axes, keepdims=True)) / train.std(axes, keepdims=True)
    assert_close(dataset.examples.take(dataset.splits["test"])[0], expected.reshape(8, -1))


def test_scaling_keeps_a_timestamps_precision_and_spares_a_constant(rng):
    signal = rng.normal(size=1000)
    x = np.stack([1.7e9 + signal, np.full(1000, 0.1)], 1)
    fitted = scaling.fit(x, "auto")
    assert fitted.std[1] == 1
    assert_close(
        fitted.apply(x), np.stack([(signal - signal.mean()) / signal.std(), 0 * signal], 1)
    )
    assert_close(scaling.fit(x, "none").apply(x), x)


def test_splits_are_disjoint_and_each_epoch_uses_every_row():
    dataset = load_npz({"validation": 0.25})
    assert [len(rows) for rows in dataset.splits.values()] == [30, 10, 8]
    assert sorted(np.concatenate(list(dataset.splits.values()))) == list(range(48))
    batches = dataset.train_batches(0, 30, 7)
    epochs = batches.reshape(7, 30)
    assert (np.sort(epochs) == dataset.splits["train"]).all()
    assert (epochs[0] != epochs[1]).any()
    np.testing.assert_array_equal(dataset.train_batches(11, 19, 7), batches[11:19])


def test_the_teacher_is_a_sparse_polynomial_with_noise_in_training_only(rng):
    source = embedded.teacher(TeacherConfig(variables=4, terms=5, train_size=3000), rng)
    alpha = bhreg.full_basis(4, 8, 2).exponents()
    train, test = (np.prod(x[:, None] ** alpha, -1) for x in (source.x_train, source.x_test))
    coeffs = np.linalg.lstsq(test, source.y_test)[0]
    assert (np.abs(coeffs) > 1e-6).sum() == 5
    assert source.y_test.var() == pytest.approx(1, rel=0.15)
    assert (source.y_train - train @ coeffs).std() == pytest.approx(0.2, rel=0.05)


def test_data_past_the_limit_is_refused_from_its_header(rng, monkeypatch):
    _, contents = idx_files(rng)
    header = bytes([0, 0, 8, 2]) + np.array([2**20, 2**20], ">u4").tobytes()
    with pytest.raises(UsageError, match=r"1,024\.0 GiB, past the limit"):
        files.read(write_files(Path("d"), contents | {"t10k-images-idx3-ubyte.gz": header}))
    monkeypatch.setattr(data.source, "MAX_BYTES", 1000)
    with pytest.raises(UsageError, match="past the limit"):
        load_npz()
