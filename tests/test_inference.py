from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import assert_close
from runs import LINEAR, contents, run

import train
from reglab.inference import load_run
from reglab.models.blocks import Frames
from reglab.models.model import Model
from reglab.tasks import Classification

LABELS = np.array(["no, thanks", "oui é"])


@pytest.fixture
def trained(small, rng):
    """Raw test images, their labels, and the summary of a run that tells dark ones from bright."""
    classes = np.arange(90) % 2
    x, y = (rng.integers(0, 100, (4, 3, 90)) + 100 * classes).T.astype(np.uint8), LABELS[classes]
    np.savez("small.npz", x_train=x[:60], y_train=y[:60], x_test=x[60:], y_test=y[60:])
    return x[60:], y[60:], run(LINEAR, "optimizer.lr=0.3")


def test_a_moved_run_predicts_labels_from_raw_inputs(trained):
    x, y, summary = trained
    Path("small.npz").unlink()
    model = load_run(Path("run").rename("moved é"))
    np.testing.assert_array_equal(model.predict(np.tile(x, (20, 1, 1))), np.tile(y, 20))
    np.testing.assert_array_equal(model.predict(x[:1].reshape(1, 12).tolist()), y[:1])
    assert model.evaluate(x, y)["loss"] == pytest.approx(summary["test_loss"], abs=1e-6)
    for wrong in (x[0], x.mT, np.nan * x):
        with pytest.raises(ValueError, match="x must hold"):
            model.predict(wrong)


def test_the_command_scores_other_data_and_writes_predictions(trained, capsys):
    x, y, _ = trained
    before = contents()
    np.savez("other.npz", x_test=x[:4], y_test=LABELS[[0, 1, 0, 0]])
    assert train.main(["run", "--evaluate", "data.path=other.npz"]) == 0
    assert "test_accuracy 0.75" in capsys.readouterr().out
    np.savez("other.npz", x_test=x[:2])
    assert train.main(["run", "data.path=other.npz", "--predictions", "p.csv"]) == 0
    assert Path("p.csv").read_text("utf-8").splitlines() == ["prediction", '"no, thanks"', "oui é"]
    assert train.main(["run", "--predictions", "p.npy"]) == 0
    np.testing.assert_array_equal(np.load("p.npy"), y)
    assert contents() == before

    np.savez("other.npz", x_test=x[:1], y_test=["maybe"])
    for arguments, message in [
        (["run", "--predictions", "p.csv"], "needs a new"),
        (["run", "--evaluate", "data.path=other.npz"], "'maybe'"),
        (["run", "--evaluate", "steps=3"], "data. keys only"),
        (["nowhere", "--evaluate"], "not a run folder"),
    ]:
        assert train.main(arguments) == 2
        assert message in capsys.readouterr().err


def test_outputs_work_under_jit_and_grad_and_give_probabilities(trained):
    x, model = trained[0].astype(np.float32), load_run("run")
    logits = model.outputs(x)
    assert_close(jax.jit(model.outputs)(x), logits, 1e-6)
    assert_close(jax.jit(lambda: model.outputs(x))(), logits, 1e-6)
    slopes = jax.grad(lambda x: model.outputs(x)[:, 0].sum())(x)
    assert_close(slopes.sum((1, 2)), (model.outputs(x + 50) - logits)[:, 0] / 50)
    expected = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    assert_close([model.probabilities(x), jax.jit(model.probabilities)(x)], [expected] * 2, 1e-6)


@pytest.mark.parametrize("width, folds", [(64, True), (16_384, False)])
def test_a_tensor_train_is_folded_only_where_that_is_smaller(width, folds):
    model = Model(
        [Frames(type="frames", clip=None)], (width,), Classification(tuple(range(width))), "auto"
    )
    variables = jax.eval_shape(model.init, jax.random.key(0), np.zeros((2, width)))
    kept = jax.eval_shape(lambda v: model.for_prediction(v, 512)[1], variables)
    assert (width**2 in [leaf.size for leaf in jax.tree.leaves(kept)]) == folds
