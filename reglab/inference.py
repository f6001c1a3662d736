"""Loads a run folder, and predicts with it."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from reglab import tasks
from reglab.base import code
from reglab.base.errors import UsageError
from reglab.base.home import user_path
from reglab.base.progress import tracked
from reglab.base.scaling import Scaling
from reglab.base.text import warn
from reglab.config.settings import Config
from reglab.data import tables
from reglab.data.columns import Columns
from reglab.data.lazy import Lazy
from reglab.data.source import example_shape
from reglab.evaluation.scores import BATCH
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
        columns: for a table, the `names` of the inputs that its columns became.
        data_sha256, examples: the fingerprint of its data, and the length of the first source.
    """

    def __init__(self, config: Config, saved: checkpoints.Checkpoint) -> None:
        record, self.config, self.step = saved.record, config, saved.step
        self.best_step = record["best"]["step"] if record["best"] else None
        self.task, self.input_shape = tasks.restore(record["task"]), tuple(record["input_shape"])
        self._scaling = Scaling(**saved.under("scaling"))
        self.columns = record.get("columns") and Columns.restore(record["columns"])
        self.data_sha256, self.examples = record["data_sha256"], record.get("examples", math.inf)
        self._batch = max(BATCH // self.input_shape[0], 1) if self.task.takes_ids else BATCH
        model = Model(config.model, self.input_shape, self.task, config.precision)
        blank = jnp.zeros((2, math.prod(self.input_shape)))
        like = jax.eval_shape(model.init, jax.random.key(0), blank)
        variables = jax.device_put(saved.restore(saved.chosen, like))
        for edit, records in edits.read(config.workdir, saved, config):
            variables = edit.apply(model, variables, records)
        forward, variables = model.for_prediction(variables, BATCH)
        # On one device, whichever an edit used, so that they mix with the caller's arrays.
        self._forward, self._variables = jax.jit(forward), jax.device_put(jax.device_get(variables))

    def outputs(self, x: Any) -> Any:
        """The logits of a classifier, or the standardised targets of a regression.

        It gives a NumPy array `[examples, outputs]`, or a JAX one under `jit`, `grad` or `vmap`.
        """
        if not isinstance(x, jax.core.Tracer):
            return np.concatenate(list(self._in_parts(self._examples(x))))
        self._check_shape(x.shape)
        if self.task.takes_ids:
            return self._forward(self._variables, x)
        mean, std = self._scaling
        rough = mean.astype(np.float32)  # subtracted in two parts, in case it is large
        flat = jax.lax.optimization_barrier(x.reshape(len(x), -1) - rough[None])
        return self._forward(self._variables, (flat - (mean - rough)[None]) / std[None])

    def predict(self, x: Any) -> np.ndarray:
        """Labels, or targets in the data's own units."""
        return np.concatenate([self.task.decode(y) for y in self._in_parts(self._examples(x))])

    def probabilities(self, x: Any) -> Any:
        """A classifier's, `[examples, classes]`, in the order of `task.labels`."""
        return self.task.probabilities(self.outputs(x))

    def evaluate(self, x: Any, y: ArrayLike) -> dict[str, float]:
        """The mean `loss`, and `accuracy` or `mse`."""
        x, targets = self._examples(x), self.task.encode(np.asarray(y))
        if len(targets) != len(x):
            raise ValueError(f"x has {len(x)} examples, but y has {len(targets)}")
        score = jax.jit(self.task.for_devices(self.config.own_loss()).scores)
        parts = np.split(targets, range(self._batch, len(x), self._batch))
        scores = jax.device_get(list(map(score, self._in_parts(x), parts)))
        means = jax.tree.map(lambda *a: float(np.concatenate(a).mean(dtype=float)), *scores)
        return self.task.in_units(means)

    def _examples(self, x: Any) -> Any:
        """A table's columns are matched by name."""
        is_frame = isinstance(x, Mapping) or hasattr(x, "columns")
        if self.columns and is_frame and not isinstance(x, tables.Table):
            from reglab.data.tablefiles import from_frame  # Polars is slow to import

            x = from_frame(x, [i.column for i in self.columns.inputs], self.columns.text_columns)
        if isinstance(x, tables.Table):
            if not self.columns:
                raise ValueError("this run was not trained on a table, so it knows no columns")
            x = self.columns.encode(x)
        x = x if isinstance(x, Lazy) else np.asarray(x)
        self._check_shape(x.shape)
        return x

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        given, wanted = example_shape(shape[1:]), example_shape(self.input_shape)
        if not shape or not math.prod(shape) or given not in (wanted, [math.prod(wanted)]):
            raise ValueError(
                f"x must hold examples of shape {self.input_shape}, got {shape} in all"
            )

    def _in_parts(self, x: Any) -> Iterator[np.ndarray]:
        batch = min(self._batch, 1 << (len(x) - 1).bit_length())  # few sizes, few compilations
        starts = range(0, len(x), batch)
        for start in tracked(starts, len(starts), "Predicting"):
            part = x[start : start + batch]
            if part.dtype.kind not in "biuf" or not np.isfinite(part).all():
                raise ValueError("x must hold finite real numbers")
            padded = np.pad(self.task.inputs(part, self._scaling), ((0, batch - len(part)), (0, 0)))
            with jax.core.eval_context():  # even inside the caller's `jit`
                outputs = np.asarray(self._forward(self._variables, padded))
            yield outputs[: len(part)]


def load_run(folder: str | Path, *, trust_code: bool = False) -> Run:
    """The model that a run's summary describes, or that of its newest sound checkpoint.

    Args:
        folder: the run's.
        trust_code: import the module or the loss that the run names, which runs that code.
    """
    folder = user_path(folder)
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
