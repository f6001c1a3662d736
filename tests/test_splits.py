"""Arrays with no test set, the rows that are held out, and the order of the rest."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from reglab import data
from reglab.base.errors import UsageError
from reglab.data import splits


def load(path, seed=0, **keys):
    return data.load(data.DataConfig(path=path, **keys), seed)


@pytest.fixture
def pair(rng):
    x, y = rng.normal(size=(200, 3)), np.repeat([0, 1, 2], [150, 40, 10])
    np.savez("d.npz", x=x, y=y, site=np.arange(200) % 20)
    return x, y


def test_a_held_out_test_set_is_stratified_and_the_same_for_every_seed(pair):
    first, second = (load("d.npz", seed).splits for seed in (0, 1))
    assert np.bincount(pair[1][first["test"]]).tolist() == [30, 8, 2]
    assert sorted(np.concatenate(list(first.values()))) == list(range(200))
    np.testing.assert_array_equal(first["test"], second["test"])
    assert set(first["validation"]) != set(second["validation"])


def test_the_last_rows_or_whole_groups_are_held_out(pair):
    last = load("d.npz", split="last", test=30, validation=0.1).splits
    assert [(rows[0], rows[-1]) for rows in last.values()] == [(0, 152), (153, 169), (170, 199)]
    sites = [set(rows % 20) for rows in load("d.npz", split={"group": "site"}).splits.values()]
    assert [len(each) for each in sites] == [14, 2, 4] and len(set.union(*sites)) == 20
    with pytest.raises(UsageError, match="groups; it holds x, y, site"):
        load("d.npz", split={"group": "town"})


def test_a_table_is_split_by_a_column_that_is_then_no_input(rng):
    table = {
        "a": rng.normal(size=60),
        "who": [f"p{k // 6}" for k in range(60)],
        "y": rng.random(60),
    }
    pd.DataFrame(table).to_csv("t.csv", index=False)
    dataset = load("t.csv", target="y", split={"group": "who"})
    assert dataset.columns.names == ("a",)
    assert sum(len(set(rows // 6)) for rows in dataset.splits.values()) == 10


@pytest.mark.parametrize(
    "x, y, path, keys",
    [
        ("x", "y", "set", {}),
        ("X_train", "y_train", "set/X_train.npy", {}),
        ("spectra", "kinds", "set/spectra.npy", {"target": "kinds.npy"}),
    ],
)
def test_npy_files_are_read_as_an_npz_is(pair, x, y, path, keys):
    Path("set").mkdir()
    for name, array in zip((x, y), pair, strict=True):
        np.save(f"set/{name}.npy", array)
    np.testing.assert_equal(load(path, **keys).examples[:2], load("d.npz").examples[:2])


def test_a_second_source_is_the_test_set(pair):
    np.savez("other.npz", x=pair[0][:7] + 1, y=pair[1][:7])
    dataset = load("d.npz", test_path="other.npz")
    assert [len(rows) for rows in dataset.splits.values()] == [180, 20, 7]
    np.testing.assert_array_equal(dataset.source.take(dataset.splits["test"])[0], pair[0][:7] + 1)


def test_the_order_is_that_of_the_released_trainer(pair):
    dataset = load("d.npz", 3)
    rows = dataset.splits["train"]
    epochs = [rows[np.random.default_rng([2, 3, e]).permutation(len(rows))] for e in (0, 1)]
    np.testing.assert_array_equal(
        dataset.train_batches(2, 5, 50).ravel(), np.concatenate(epochs)[100:250]
    )


def test_unlisted_rows_are_shuffled_anew_in_each_epoch(rng):
    held = np.sort(rng.choice(300, 50, replace=False))
    rest, kept = splits.Rest(300, held), np.setdiff1d(np.arange(300), held)
    first, second = splits.shuffled(rest, 0, 0, 500).reshape(2, -1)
    np.testing.assert_array_equal(np.sort([first, second]), [kept, kept])
    assert abs(np.corrcoef([first, second, kept])[np.triu_indices(3, 1)]).max() < 0.25
    np.testing.assert_array_equal(splits.shuffled(rest, 0, 240, 260), [*first[240:], *second[:10]])


def test_the_named_targets_are_the_ones_read(pair):
    for folder, y in {"a": pair[1], "b": pair[1] + 5}.items():
        Path(folder).mkdir()
        np.save(Path(folder, "y"), y)
    np.save("a/x", pair[0])
    assert load("a/x.npy", target="b/y.npy").task.labels == (5, 6, 7)
    with pytest.raises(UsageError, match="cannot read"):
        load("a/x.npy", target="c/y.npy")
    with pytest.raises(UsageError, match="holds targets"):
        load("a/y.npy")


def test_a_split_that_takes_a_whole_class_says_so(pair, caplog):
    load("d.npz", split="last")
    assert "every example of [1, 2] is held out" in caplog.text
    np.savez("e.npz", x=pair[0], y=pair[1], site=np.arange(9))
    with pytest.raises(UsageError, match="one group for each"):
        load("e.npz", split={"group": "site"})
