"""Loads a run folder, and predicts with it."""

import json
import math
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from reglab import tasks
from reglab.base.errors import UsageError
from reglab.base.scaling import Scaling
from reglab.config.settings import Config
from reglab.data.source import example_shape
from reglab.evaluation import pruning
from reglab.models.model import Model
from reglab.run import checkpoints, folders

BATCH = 512


class Run:
    """A trained model, with its frames folded, that takes inputs as the data files held them.

    Attributes:
        config: the run's settings.
        step: the step that it has reached.
        task: its `labels`, if it classifies.
        input_shape: the shape of one example.
    """

    def __init__(self, saved: checkpoints.Checkpoint, pruned: dict[str, Any]) -> None:
        self.config, self.step = Config(**saved.record["config"]), saved.step
        self.task, self.input_shape = (
            tasks.restore(saved.record["task"]),
            tuple(saved.record["input_shape"]),
        )
        self._scaling = saved.restore("scaling", Scaling.identity(1))
        model = Model(
            self.config.model, math.prod(self.input_shape), self.task.outputs, self.config.precision
        )
        like = {"variables": jax.eval_shape(model.init, jax.random.key(0))}
        variables = jax.device_put(saved.restore("state", like)["variables"])
        variables = pruning.apply(model, variables, pruned)
        frozen: list[Any] = [
            block.freeze(model.bind(variables, i)) for i, block in enumerate(model.blocks)
        ]
        self._weights = [weights for _, weights in frozen]

        @jax.jit
        @jax.default_matmul_precision(model.precision)
        def forward(weights: list[Any], x: Array) -> Array:
            for block, (layer, _), variables in zip(model.blocks, frozen, weights, strict=True):
                x = block.activate(layer.apply(variables, x))
            return x

        self._forward = forward

    def outputs(self, x: ArrayLike) -> Float[np.ndarray, "examples outputs"]:
        """The logits of a classifier, or the standardised targets of a regression."""
        x = np.asarray(x)
        given, wanted = example_shape(x.shape[1:]), example_shape(self.input_shape)
        if not x.size or not x.ndim or given not in (wanted, [math.prod(wanted)]):
            raise ValueError(
                f"x must hold examples of shape {self.input_shape}, got {x.shape} in all"
            )
        if x.dtype.kind not in "biuf" or not np.isfinite(x).all():
            raise ValueError("x must hold finite real numbers")
        batch, parts = min(BATCH, 1 << (len(x) - 1).bit_length()), []  # few sizes, few compilations
        for start in range(0, len(x), batch):
            part = self._scaling.apply(x[start : start + batch])
            padded = np.pad(part, ((0, batch - len(part)), (0, 0)))
            parts.append(np.asarray(self._forward(self._weights, padded))[: len(part)])
        return np.concatenate(parts)

    def predict(self, x: ArrayLike) -> np.ndarray:
        """Labels, or targets in the data's own units."""
        return self.task.decode(self.outputs(x))

    def evaluate(self, x: ArrayLike, y: ArrayLike) -> dict[str, float]:
        """The mean `loss`, and `accuracy` or `mse`."""
        return self.score(self.outputs(x), y)

    def score(self, outputs: np.ndarray, y: ArrayLike) -> dict[str, float]:
        """The same, from the result of `outputs`."""
        targets = self.task.encode(np.asarray(y))
        if len(targets) != len(outputs):
            raise ValueError(f"x has {len(outputs)} examples, but y has {len(targets)}")
        scores = jax.device_get(jax.jit(self.task.scores)(outputs, targets))
        return {name: float(values.mean(dtype=np.float64)) for name, values in scores.items()}


def load_run(folder: str | Path) -> Run:
    """The model of the newest sound checkpoint in `folder`, pruned if the run pruned it."""
    folder = Path(folder).expanduser().resolve()
    saved, _ = checkpoints.newest(folder / "checkpoints")
    if saved is None:
        raise UsageError(f"{folder} is not a run folder with a sound checkpoint")
    summary = folders.read_json(folder / "summary.json")
    is_pruned = summary.get("step") == saved.step and "pruned_parameters" in summary
    return Run(saved, json.loads((folder / "pruned.json").read_bytes()) if is_pruned else {})
