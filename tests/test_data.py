import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_close, assert_holds, cifar_archive, idx_files, write_files

import bhreg
from reglab import data
from reglab.base.errors import UsageError
from reglab.data import embedded, readers, scaling
from reglab.data.config import TeacherConfig


def read(path):
    return readers.read(data.DataConfig(path=path), 0)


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
        assert_holds(read(path), arrays)


def test_cifar_is_read_packed_or_unpacked(rng):
    arrays, content = cifar_archive(rng)
    Path("c.tar.gz").write_bytes(content)
    assert_holds(read(Path("c.tar.gz")), arrays)
    with tarfile.open("c.tar.gz") as archive:
        archive.extractall("c", filter="data")
    assert_holds(read(Path("c")), arrays)
    Path("c/cifar-10-batches-bin/data_batch_3.bin").unlink()
    with pytest.raises(UsageError, match="missing a data_batch file"):
        read(Path("c"))
    Path("c.tar.gz").write_bytes(content[: len(content) // 2])
    with pytest.raises(UsageError, match=r"cannot read .*c\.tar\.gz"):
        read(Path("c.tar.gz"))


@pytest.mark.parametrize("zipped", [False, True])
def test_a_truncated_or_missing_idx_file_is_named(rng, zipped):
    _, contents = idx_files(rng, zipped)
    name, content = contents.popitem()
    with pytest.raises(UsageError, match="one IDX file for y_test"):
        read(write_files(Path("d"), contents))
    with pytest.raises(UsageError, match=f"cannot read {name}"):
        read(write_files(Path("d"), {name: content[:-3]}))


@pytest.mark.parametrize(
    "arrays, message",
    [
        ({"y_test": None}, "lacks y_test"),
        ({"y_train": np.array([None] * 40)}, r"y_train in .*y\.astype\(str\)"),
        ({"x_val": np.zeros((3, 2))}, "lacks y_val"),
        ({"x_val": np.zeros((3, 5)), "y_val": np.zeros(3)}, r"x_val has \(3, 5\)"),
        ({"y_test": None, "Y_test": np.zeros(8), "test_y": np.zeros(8)}, "could be y_test"),
        ({"x": np.full((40, 2), 1e200), "options": {"standardize": "none"}}, "too large"),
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


NORMAL = np.random.default_rng(0).normal(size=1000)
AGES = np.round(45 + 10 * NORMAL).clip(18, 80)
TOKENS = np.random.default_rng(0).integers(0, 50, (1000, 16))


@pytest.mark.parametrize(
    "y, task",
    [
        (AGES, "regression"),
        (np.round(2e5 + 5e4 * NORMAL).astype(int), "regression"),
        (np.array([120.0, 340, 95, 210, 400, 180]), "regression"),
        (1e20 * NORMAL.reshape(-1, 2), "regression"),
        (NORMAL > 0, "classification"),
        (np.arange(1000) % 100, "classification"),
        (np.arange(1000.0) % 20, "classification"),
        (np.array([0, 1, 2, 1]), "classification"),
        (AGES.astype(np.uint8), None),
        (AGES.clip(30, 45), None),
        (np.random.default_rng(0).poisson(6, 1000), None),
        (np.arange(1000.0) % 100, None),
        (TOKENS, None),
        (TOKENS.astype(float), None),
        (TOKENS < 10, None),
    ],
)
def test_the_task_is_guessed_only_where_it_is_plain(y, task):
    arrays = {"x": NORMAL[: len(y)], "y": y}
    if task is None:
        with pytest.raises(UsageError, match=r"data\.task=regression"):
            load_npz(**arrays)
    assert str(load_npz({"task": "auto" if task else "regression"}, **arrays).task).startswith(
        task or "regression"
    )


@pytest.mark.parametrize(
    "x, y", [("x_val", "y_val"), ("X_valid", "Y_valid"), ("val_images", "val_labels")]
)
def test_a_files_own_validation_split_is_used_unless_a_number_is_given(caplog, x, y):
    own = {x: np.full((3, 2), 39.0), y: np.array([1, 1, 0])}
    dataset = load_npz(**own, weights=np.ones(40))
    assert [len(rows) for rows in dataset.splits.values()] == [40, 3, 8]
    inputs, labels = dataset.take(dataset.splits["validation"])
    assert_close(inputs, np.tile([0, -1 / np.arange(0, 80, 2).std()], (3, 1)))
    assert labels.tolist() == [1, 1, 0]
    assert "not using ['weights']" in caplog.text

    cut, without = load_npz({"validation": 0.1}, **own), load_npz()
    assert f"not using ['{x}', '{y}']; a new run with data.validation=auto" in caplog.text
    assert cut.sha256 == without.sha256 != dataset.sha256
    np.testing.assert_equal(cut.splits, without.splits)


@pytest.mark.parametrize("names", ["X_train y_train X_test Y_test", "trainX trainY testX testY"])
def test_arrays_go_by_their_common_spellings(names):
    expected = load_npz()
    with np.load("d.npz") as arrays:
        np.savez("e.npz", **dict(zip(names.split(), arrays.values(), strict=True)))
    config = data.DataConfig(path="e.npz")
    assert data.load(config, 0).sha256 == expected.sha256
    assert readers.read_test(config.path, config, (), ()).y.tolist() == [0, 1] * 4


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
        ((63,), np.uint8, "auto", (0,)),
        ((64,), np.uint8, "auto", (0, 1)),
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
    assert_close(dataset.take(dataset.splits["test"])[0], expected.reshape(8, -1))


def test_scaling_keeps_a_timestamps_precision_and_spares_a_constant(rng):
    signal = rng.normal(size=1000)
    x = np.stack([1.7e9 + signal, np.full(1000, 0.1)], 1)
    fitted = scaling.fit(x, "auto")
    assert fitted.std[1] == 1
    assert_close(
        fitted.apply(x), np.stack([(signal - signal.mean()) / signal.std(), 0 * signal], 1)
    )
    assert_close(scaling.fit(x, "none").apply(x), x)


COUNTS = np.random.default_rng(0).integers(-1000, 1000, (500, 2))


@pytest.mark.parametrize("mode", ["columns", "global"])
@pytest.mark.parametrize(
    "x",
    [
        COUNTS * 1e-200,
        COUNTS * 1e200,
        COUNTS * 1e305,
        (COUNTS * 32).astype(np.float16),
        COUNTS + 1_700_000_000_000_000_000,
        (COUNTS + 1000).astype(np.uint64) + 2**60,
    ],
)
def test_scaling_is_the_same_in_any_units(x, mode):
    scaled, axis = scaling.fit(x, mode).apply(x), 0 if mode == "columns" else None
    expected = (COUNTS - COUNTS.mean(axis)) / COUNTS.std(axis)
    assert_close((scaled - scaled.mean(axis)) / scaled.std(axis), expected)
    assert_close(scaled, expected, 1e-4 if x.dtype.kind == "f" else 0.5)  # the mean is a float64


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


@pytest.mark.parametrize("sizes", [(5, 6, 3), (1, 4, 2), (7, 1, 1), (3, 3, 9)])
def test_the_teachers_terms_are_those_drawn_from_the_listed_basis(sizes):
    listed = bhreg.full_basis(*sizes).exponents()
    keys = dict(zip(("variables", "degree", "support"), sizes, strict=True))
    drawn = embedded._draw_terms(TeacherConfig(**keys, terms=len(listed)), np.random.default_rng(3))
    expected = np.random.default_rng(3).choice(listed, len(listed), replace=False)
    np.testing.assert_array_equal(drawn, expected)


def test_a_teachers_basis_may_be_too_large_to_list(rng):
    alpha = embedded._draw_terms(TeacherConfig(variables=5000, support=4), rng)
    assert alpha.sum(1).tolist() == [8] * 8


def test_data_past_the_limit_is_refused_from_its_header(rng, monkeypatch):
    _, contents = idx_files(rng)
    header = bytes([0, 0, 8, 2]) + np.array([2**20, 2**20], ">u4").tobytes()
    with pytest.raises(UsageError, match=r"1,024\.0 GiB, past the limit"):
        read(write_files(Path("d"), contents | {"t10k-images-idx3-ubyte.gz": header}))
    monkeypatch.setattr(data.source, "MAX_BYTES", 1000)
    with pytest.raises(UsageError, match="past the limit"):
        load_npz()
