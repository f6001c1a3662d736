"""Trains a model with any mix of the three regularizers: python train.py CONFIG [key=value ...]"""

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from reglab import cli, configfile, data, display
from reglab.config import Config
from reglab.data.tasks import Task
from reglab.errors import RunError, UsageError
from reglab.metrics import MetricsLog, Row, Steps, check_finite
from reglab.model import Model, Variables, diagnostics, penalty_totals
from reglab.summary import summarize
from reglab.workdir import Workdir, open_workdir

AXIS = "devices"
Metrics = dict[str, Array]


class State(NamedTuple):
    """All that a step changes. Every device holds the same copy."""

    step: Int[Array, ""]
    variables: Variables
    optimizer: optax.OptState


class Fixed(NamedTuple):
    """All that a step only reads. These are arguments, so new values need no new compilation."""

    examples: data.Examples
    weights: dict[int, Float[Array, ""]]
    key: PRNGKeyArray


def composed_loss(
    params: Any, model: Model, task: Task, state: State, fixed: Fixed, rows: Int[Array, " batch"]
) -> tuple[Array, tuple[Metrics, list[Any]]]:
    """The task loss plus each block's weighted penalty, with the metrics and next states."""
    variables = state.variables._replace(params=params)
    x, y = fixed.examples.take(rows)
    losses = functools.partial(task.loss, y=y)
    activations = model.activations(variables, x, train=True)
    key = jax.random.fold_in(fixed.key, state.step)
    penalties = model.penalties(variables, activations, losses, key, train=True, axis_name=AXIS)

    task_loss = losses(activations[-1]).mean()
    loss = task_loss + sum(fixed.weights[i] * penalty.value for i, penalty in penalties.items())
    metrics = {"loss": loss, "task_loss": task_loss} | task.scores(activations[-1], y)
    metrics |= penalty_totals(penalties) | diagnostics(penalties)
    states = [penalties[i].info.state if i in penalties else None for i in range(len(params))]
    return loss, (jax.tree.map(jnp.mean, metrics), states)


def train_step(
    model: Model,
    task: Task,
    optimizer: optax.GradientTransformation,
    state: State,
    fixed: Fixed,
    rows: Int[Array, " batch"],
) -> tuple[State, Metrics]:
    """One update, from this device's rows of the global batch."""
    params, constants, _ = state.variables
    gradient = jax.grad(composed_loss, has_aux=True)
    grads, (metrics, penalty_states) = gradient(params, model, task, state, fixed, rows)
    grads, metrics = jax.lax.pmean((grads, metrics), AXIS)
    updates, optimizer_state = optimizer.update(grads, state.optimizer, params)
    variables = Variables(optax.apply_updates(params, updates), constants, penalty_states)
    metrics["grad_norm"] = optax.tree.norm(grads)
    return State(state.step + 1, variables, optimizer_state), metrics


def eval_step(
    model: Model, task: Task, state: State, fixed: Fixed, rows: Int[Array, " batch"]
) -> tuple[State, Metrics]:
    """Sums each score and diagnostic over the global batch, leaving out its padding."""
    x, y = fixed.examples.take(rows)
    losses = functools.partial(task.loss, y=y)
    activations = model.activations(state.variables, x)
    penalties = model.penalties(state.variables, activations, losses, fixed.key, axis_name=AXIS)
    metrics = {"loss": losses(activations[-1])} | task.scores(activations[-1], y)
    sums = {
        name: jnp.where(rows >= 0, values, 0).sum()
        for name, values in (metrics | diagnostics(penalties)).items()
    }
    return state, jax.lax.psum(sums, AXIS)


def parallel(step: Callable, capacity: int) -> Callable[..., tuple[State, Steps]]:
    """Runs `step` on up to `capacity` global batches in one call, each split over the devices.

    The number of batches is an argument, so every call shares one compilation.
    """
    step = jax.jit(step)  # traced once, for its shapes and for the loop

    def loop(state: State, fixed: Fixed, batches: Array, count: Array) -> tuple[State, Metrics]:
        def body(i: Array, carry: tuple[State, Metrics]) -> tuple[State, Metrics]:
            state, metrics = step(carry[0], fixed, batches[i])
            return state, {name: past.at[i].set(metrics[name]) for name, past in carry[1].items()}

        _, names = jax.eval_shape(step, state, fixed, batches[0])
        return jax.lax.fori_loop(0, count, body, (state, dict.fromkeys(names, jnp.zeros(capacity))))

    mapped = jax.pmap(loop, AXIS, in_axes=(None, None, 1, None), out_axes=None, donate_argnums=0)

    def call(state: State, fixed: Fixed, batches: np.ndarray) -> tuple[State, Steps]:
        count = len(batches)
        padded = np.pad(batches.astype(np.int32), ((0, capacity - count), (0, 0)))
        state, metrics = mapped(
            state, fixed, padded.reshape(capacity, jax.device_count(), -1), count
        )
        return state, {name: values[:count] for name, values in jax.device_get(metrics).items()}

    return call


class Trainer:
    """The state on the devices, and the two compiled calls that use it."""

    def __init__(self, workdir: Workdir, model: Model) -> None:
        self.config, self.data = config, dataset = workdir.config, workdir.data
        optimizer = config.optimizer.build()

        @jax.jit
        def initial_state(key: PRNGKeyArray) -> State:
            variables = model.init(key)
            return State(jnp.int32(0), variables, optimizer.init(variables.params))

        init_key, step_key = jax.random.split(jax.random.key(config.seed))
        weights = {index: jnp.float32(block.weight) for index, block in model.penalized.items()}
        everywhere = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), AXIS), jax.P())
        self.fixed = jax.device_put(Fixed(dataset.examples, weights, step_key), everywhere)
        self.state = jax.device_put(workdir.restore(initial_state(init_key)), everywhere)
        steps = (
            functools.partial(train_step, model, dataset.task, optimizer),
            functools.partial(eval_step, model, dataset.task),
        )
        self._train, self._eval = (parallel(step, config.steps_per_call) for step in steps)
        # No batches: this compiles the step outside the timed calls.
        self.state, _ = self._train(self.state, self.fixed, np.zeros((0, config.batch_size)))

    def train(self, start: int, stop: int) -> Steps:
        batches = self.data.train_batches(start, stop, self.config.batch_size)
        self.state, metrics = self._train(self.state, self.fixed, batches)
        return metrics

    def evaluate(self, split: str) -> Row:
        """The mean of each score over the split, as `split_name`. An empty split has none."""
        means: Row = {}
        size, group = self.config.batch_size, self.config.steps_per_call
        for batches in self.data.eval_batches(split, size, group):
            self.state, sums = self._eval(self.state, self.fixed, batches)
            for name, values in sums.items():
                means[name] = means.get(name, 0.0) + float(values.sum(dtype=np.float64))
        return {f"{split}_{name}": v / len(self.data.splits[split]) for name, v in means.items()}


def fit(workdir: Workdir, model: Model) -> dict[str, Any]:
    """Trains from the newest checkpoint to the last step, and returns the summary."""
    config, step, tally = workdir.config, workdir.step, workdir.tally
    display.opening(config, workdir.data, step)
    workdir.write_config()
    with display.progress_bar(step, config.steps) as show:
        trainer = Trainer(workdir, model)
        with contextlib.closing(MetricsLog(config.workdir, step)) as log:
            while step < config.steps:
                start, step, began = step, config.next_stop(step), time.perf_counter()
                metrics = trainer.train(start, step)
                tally.add(metrics, time.perf_counter() - began)
                check_finite(metrics, start)
                row = (
                    trainer.evaluate("validation") if config.is_due(step, config.eval_every) else {}
                )
                if row or config.is_due(step, config.log_every):
                    log.write(step, row := tally.pop_means() | row)
                if config.is_due(step, config.checkpoint_every):
                    workdir.save(step, trainer.state)
                show(step, row)
    scores = trainer.evaluate("validation") | trainer.evaluate("test")
    summary = summarize(step, scores, trainer.state.variables.params, tally.step_ms())
    workdir.write_summary(summary)
    return summary


def run(config: Config) -> dict[str, Any]:
    """Starts or resumes the run in `config.workdir`, and returns its summary."""
    if config.batch_size % (devices := jax.device_count()):
        raise UsageError(f"batch_size {config.batch_size} does not divide among {devices} devices")
    dataset = data.load(config.data, config.seed)
    model = Model(config.model, dataset.inputs, dataset.task.outputs)
    with open_workdir(config, dataset) as workdir:
        return workdir.finished_summary() or fit(workdir, model)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = cli.parse(argv)
    try:
        config = configfile.load(arguments.config, arguments.overrides)
        display.closing(config, run(config))
    except RunError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes from the newest checkpoint.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
