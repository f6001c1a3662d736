from pathlib import Path

import numpy as np
import pytest
from helpers import thorough
from runs import run

import train
from reglab import data
from reglab.base.errors import UsageError
from reglab.inference import load_run

TINY = [
    *("data.context=8", "steps=40", "optimizer.warmup_steps=2", "optimizer.lr=0.02"),
    *("model.0.features=16", "model.1.options.depth=1", "workdir=run", "keep_best=null"),
]


def load(path, **keys):
    return data.load(data.DataConfig(path=path, context=8, **keys), 0)


def test_no_token_is_in_two_splits_and_each_held_one_is_scored_once():
    np.save("ids.npy", np.arange(1000))
    dataset = load("ids.npy", task="tokens")
    taken = {
        name: dataset.take(rows[np.arange(len(rows))]) for name, rows in dataset.splits.items()
    }
    assert np.concatenate([np.union1d(*pair) for pair in taken.values()]).tolist() == [*range(1000)]
    assert all((y == x + 1).all() for x, y in taken.values())
    assert (np.diff(taken["test"][1].ravel()) == 1).all() and dataset.task.outputs == 1000


def test_a_text_is_the_same_however_it_was_saved():
    text = "naïve words\n" * 30
    Path("a.txt").write_text(text, "utf-8")
    Path("b.TXT").write_text(text, "utf-8-sig", newline="\r\n")
    Path("c.txt").write_text(text, "utf-16")
    assert load("a.txt").sha256 == load("b.TXT").sha256 == load("c.txt", encoding="utf-16").sha256
    Path("d.txt").write_text(text * 400 + "a" + text * 400)
    Path("e.txt").write_text(text * 400 + "b" + text * 400)
    assert load("d.txt").sha256 != load("e.txt").sha256
    with pytest.raises(UsageError, match=r"data\.encoding"):
        load("c.txt")


@pytest.mark.parametrize(
    "ids, keys, message",
    [
        (np.arange(20), {}, "too few for data.context=8"),
        (np.arange(99.0), {}, "tokens are integers"),
        (np.arange(99) - 1, {}, "ids"),
        (np.arange(99), {"vocabulary": 50}, "ids"),
    ],
)
def test_bad_ids_are_refused(ids, keys, message):
    np.save("ids.npy", ids)
    with pytest.raises(UsageError, match=message):
        load("ids.npy", task="tokens", **keys).take(np.arange(50))


@pytest.mark.parametrize("layer", ["null", *map(thorough, ("frames", "poisson", "polynomial"))])
def test_the_transformer_learns_from_earlier_tokens_alone(layer, capsys):
    Path("t.txt").write_text("abacad" * 100)  # what follows an a depends on what came before it
    settings = "data.path=t.txt", f"model.1.options.layer={layer}", *TINY, "steps=200"
    summary = run(*settings, config="transformer")
    assert summary["test_loss"] < 0.3  # ln(3) / 2 = 0.55 from the last token alone
    ids = np.frombuffer(b"abacadab" + b"abaczzzz", np.uint8).reshape(2, 8)
    first, second = load_run("run").outputs(ids)
    np.testing.assert_allclose(first[:4], second[:4], atol=1e-4)
    assert bytes(load_run("run").predict(ids)[0, 1:].tolist()) == b"acadaba"
    assert train.main(["run", "--evaluate"]) == 0
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(summary["test_loss"], 1e-3)


METHODS = "{type: poisson, features: 4}, {type: frames, rank: 2}, "


@pytest.mark.parametrize("first", ["", thorough(METHODS)], ids=["polynomial", "all"])
def test_blocks_act_on_each_position(first):
    np.save("ids.npy", np.arange(400) % 5)
    blocks = first + "{type: dense, features: 3}, {type: polynomial, degree: 2}"
    model = f"model=[{{type: embed, features: 8}}, {blocks}]"
    settings = "data.path=ids.npy", "data.context=8", "steps=2", "workdir=run", model
    run(*settings, "keep_best=null", config="transformer")
    ids = np.array([[0, 1, 2, 3, 4, 0, 1, 2]])
    outputs = load_run("run").outputs(np.concatenate([ids, ids[:, ::-1]]))
    assert outputs.shape == (2, 8, 5) and outputs.std(1).min() > 0
    np.testing.assert_allclose(outputs[0], outputs[1, ::-1], atol=1e-5)
