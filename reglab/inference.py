"""Loads a run folder, and predicts with it."""

import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpy.typing import ArrayLike

from reglab import tasks
from reglab.base import code
from reglab.base.errors import UsageError
from reglab.base.home import local_path
from reglab.base.scaling import Scaling
from reglab.base.text import warn
from reglab.config.settings import Config
from reglab.data.source import example_shape
from reglab.evaluation.scores import BATCH, averages
from reglab.models.model import Model
from reglab.run import checkpoints, copies, edits


class Run:
    """A trained model, with its frames folded, that takes inputs as the data files held them.

    Attributes:
        config: the run's settings.
        step: the step that it has reached.
        best_step: the step that the model is from, if the run kept its best.
        task: its `labels`, if it classifies.
        input_shape: the shape of one example.
    """

    def __init__(self, config: Config, saved: checkpoints.Checkpoint) -> None:
        record, self.config, self.step = saved.record, config, saved.step
        self.best_step = record["best"]["step"] if record["best"] else None
        self.task, self.input_shape = tasks.restore(record["task"]), tuple(record["input_shape"])
        self._scaling = Scaling(**saved.under("scaling"))
        model = Model(config.model, self.input_shape, self.task.outputs, config.precision)
        blank = jnp.zeros((2, math.prod(self.input_shape)))
        like = jax.eval_shape(model.init, jax.random.key(0), blank)
        variables = jax.device_put(saved.restore(saved.chosen, like))
        for edit, records in edits.read(config.workdir, saved, config):
            variables = edit.apply(model, variables, records)
        forward, variables = model.for_prediction(variables, BATCH)
        # On one device, whichever an edit used, so that they mix with the caller's arrays.
        self._forward, self._variables = jax.jit(forward), jax.device_put(jax.device_get(variables))

    def outputs(self, x: ArrayLike | Array) -> Any:
        """The logits of a classifier, or the standardised targets of a regression.

        It gives a NumPy array `[examples, outputs]`, or a JAX one under `jit`, `grad` or `vmap`.
        """
        x = x if (is_traced := isinstance(x, jax.core.Tracer)) else np.asarray(x)
        given, wanted = example_shape(x.shape[1:]), example_shape(self.input_shape)
        if not x.size or not x.ndim or given not in (wanted, [math.prod(wanted)]):
            raise ValueError(
                f"x must hold examples of shape {self.input_shape}, got {x.shape} in all"
            )
        if is_traced:
            mean, std = self._scaling
            rough = mean.astype(np.float32)  # subtracted in two parts, in case it is large
            flat = jax.lax.optimization_barrier(x.reshape(len(x), -1) - rough[None])
            return self._forward(self._variables, (flat - (mean - rough)[None]) / std[None])
        if x.dtype.kind not in "biuf" or not np.isfinite(x).all():
            raise ValueError("x must hold finite real numbers")
        batch, parts = min(BATCH, 1 << (len(x) - 1).bit_length()), []  # few sizes, few compilations
        with jax.core.eval_context():  # even inside the caller's `jit`
            for start in range(0, len(x), batch):
                part = self._scaling.apply(np.asarray(x[start : start + batch]))
                padded = np.pad(part, ((0, batch - len(part)), (0, 0)))
                parts.append(np.asarray(self._forward(self._variables, padded))[: len(part)])
        return np.concatenate(parts)

    def predict(self, x: ArrayLike) -> np.ndarray:
        """Labels, or targets in the data's own units."""
        return self.task.decode(self.outputs(x))

    def probabilities(self, x: ArrayLike | Array) -> Any:
        """A classifier's, `[examples, classes]`, in the order of `task.labels`."""
        return self.task.probabilities(self.outputs(x))

    def evaluate(self, x: ArrayLike, y: ArrayLike) -> dict[str, float]:
        """The mean `loss`, and `accuracy` or `mse`."""
        return self.score(self.outputs(x), y)

    def score(self, outputs: np.ndarray, y: ArrayLike) -> dict[str, float]:
        """The same, from the result of `outputs`."""
        targets = self.task.encode(np.asarray(y))
        if len(targets) != len(outputs):
            raise ValueError(f"x has {len(outputs)} examples, but y has {len(targets)}")
        scores = jax.jit(self.task.for_devices(self.config.own_loss()).scores)(outputs, targets)
        return self.task.in_units(averages(jax.device_get(scores)))


def load_run(folder: str | Path, *, trust_code: bool = False) -> Run:
    """The model that a run's summary describes, or that of its newest sound checkpoint.

    Args:
        folder: the run's.
        trust_code: import the module or the loss that the run names, which runs that code.
    """
    folder = local_path(folder).resolve()
    saved, damaged = checkpoints.newest(folder / "checkpoints")
    for path, cause in damaged.items():
        warn(f"{path} is damaged ({cause}); using the one before, if any")
    if saved is None:
        raise UsageError(f"{folder} is not a run folder with a sound checkpoint")
    config = copies.restore(saved.record["config"], folder)
    if not trust_code and (own := set(config.sources().values()) - set(code.SHIPPED)):
        raise UsageError(
            f"opening this run imports {' and '.join(sorted(own))}. If you trust that code, "
            "pass trust_code=True to load_run, or --trust-code to the command"
        )
    for key, digest in copies.digests(config).items():
        if digest != saved.record["code"][key]:
            warn(f"{config.sources()[key]} is not the code that this run was trained with")
    return Run(config, saved)
