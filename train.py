"""Trains a model with any mix of the three regularizers: python train.py CONFIG [key=value ...]"""

from reglab.command import cli

if __name__ == "__main__":
    cli.parse()  # answers --help before JAX is imported

import contextlib
import functools
import logging
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from reglab import data, study
from reglab.base import compiling, devices, memory, progress
from reglab.base.devices import AXIS
from reglab.base.errors import RunError, storage_errors
from reglab.base.scores import Row
from reglab.base.text import printable
from reglab.command import display, scoring
from reglab.config import configfile
from reglab.config.settings import Config
from reglab.data.augment import Augmentation
from reglab.data.feed import feed_for
from reglab.models.model import Model
from reglab.models.optimizer import Optimizer
from reglab.models.penalties import by_method
from reglab.models.sites import Variables
from reglab.run import hosts, launch, solving, stopping
from reglab.run.logs import open_logs
from reglab.run.metrics import Steps, check_finite
from reglab.run.summary import conclude
from reglab.run.workdir import Workdir, open_workdir

Metrics = dict[str, Array]


class State(NamedTuple):
    """All that a step changes. Every device holds the same copy."""

    step: Int[Array, ""]
    variables: Variables
    penalties: dict[str, Any]
    optimizer: optax.OptState


class Fixed(NamedTuple):
    """All that a step only reads. Runs that differ in its arrays alone share one compilation."""

    model: Model
    optimizer: Optimizer
    examples: data.Examples
    augment: Augmentation
    weights: Mapping[str, ArrayLike]
    key: PRNGKeyArray


def composed_loss(
    params: Any, state: State, fixed: Fixed, batch: data.Batch
) -> tuple[Array, tuple[Metrics, Variables, dict[str, Any]]]:
    """The task loss plus each site's weighted penalty, with the metrics and what else changed."""
    task, (x, y) = fixed.examples.task, fixed.examples.take(batch)
    variables = state.variables | {"params": fixed.optimizer.trained(params)}
    losses, key = functools.partial(task.loss, y=y), jax.random.fold_in(fixed.key, state.step)
    x = fixed.augment(key, x)
    outputs, changed, penalties = fixed.model.penalized(variables, x, losses, key, state.penalties)

    task_loss = losses(outputs).mean()
    loss = task_loss + sum(fixed.weights[site] * p.value for site, p in penalties.items())
    metrics = task.scores(outputs, y) | {"loss": loss, "task_loss": task_loss}
    metrics |= by_method((p.method, p.info._asdict()) for p in penalties.values())
    states = {site: p.info.state for site, p in penalties.items()}
    return loss, (jax.tree.map(jnp.mean, metrics), changed, states)


@jax.jit  # so that it is traced once, for the names of its metrics and for the loop
def train_step(state: State, fixed: Fixed, batch: data.Batch) -> tuple[State, Metrics]:
    """One update, from this device's share of the global batch."""
    params, gradient = state.variables["params"], jax.grad(composed_loss, has_aux=True)
    grads, (metrics, changed, penalties) = gradient(params, state, fixed, batch)
    grads, metrics, changed = devices.average((grads, metrics, changed))
    updates, optimizer = fixed.optimizer.build().update(grads, state.optimizer, params)
    variables = state.variables | changed | {"params": optax.apply_updates(params, updates)}
    # As a product: `optax.tree.norm` would first write out every square.
    metrics["grad_norm"] = jnp.sqrt(optax.tree.vdot(grads, grads))
    return State(state.step + 1, variables, penalties, optimizer), metrics


def many_steps(
    state: State, fixed: Fixed, batches: data.Batch, count: ArrayLike | None
) -> tuple[State, Metrics]:
    """Runs the first `count` batches, or all. Calls with any count share one compilation."""

    def batch(i: ArrayLike) -> data.Batch:
        return jax.tree.map(lambda array: array[i], batches)

    def body(i: ArrayLike, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, metrics = train_step(carry[0], fixed, batch(i))
        return state, carry[1].at[i].set(jnp.stack([metrics[name] for name in names]))

    _, names = jax.eval_shape(train_step, state, fixed, batch(0))
    capacity = len(jax.tree.leaves(batches)[0])
    count, first = capacity if count is None else count, (state, jnp.zeros((capacity, len(names))))
    state, table = jax.lax.fori_loop(0, count, body, first) if capacity > 1 else body(0, first)
    # At the last step alone: on every step it would cost a small model a tenth of its time.
    norms = jnp.zeros(capacity).at[count - 1].set(optax.tree.norm(state.variables["params"]))
    return state, dict(zip(names, table.T, strict=True), param_norm=norms)


parallel_steps = jax.pmap(
    many_steps, AXIS, in_axes=(None, None, 1, None), out_axes=None, donate_argnums=0
)


@functools.partial(jax.jit, compiler_options=compiling.QUICKLY)
def initial_state(
    model: Model, optimizer: Optimizer, examples: data.Examples, batch: data.Batch, seed: ArrayLike
) -> tuple[State, PRNGKeyArray]:
    """The state of a new run, and the key of its steps. A layer may measure the `batch`."""
    init_key, step_key = jax.random.split(jax.random.key(seed))
    x, y = examples.take(batch)
    variables = model.init(init_key, x)
    penalties = model.first_states(variables, x, functools.partial(examples.task.loss, y=y))
    moments = optimizer.build().init(variables["params"])
    return State(jnp.int32(0), variables, penalties, moments), step_key


class Trainer:
    """The state and the data on the devices."""

    def __init__(self, workdir: Workdir) -> None:
        self.config, self.data = config, dataset = workdir.config, workdir.data
        model, examples = workdir.model, workdir.evaluator.examples
        optimizer = config.optimizer.planned(config.steps, config.freeze)
        sample = dataset.batch(workdir.evaluator.training_sample())
        state, key = initial_state(model, optimizer, examples, sample, np.uint32(config.seed))
        augment = Augmentation(config.data.augment, dataset.input_shape)
        fixed = Fixed(model, optimizer, examples, augment, model.weights, key)
        self.fixed, self.state = jax.device_put(fixed, devices.sharding()), workdir.begin(state)
        self.feed = feed_for(dataset, config.batch_size, config.steps)
        self.capacity = min(config.steps_per_call, self.feed.most_steps)
        if not devices.is_cpu():
            self.capacity = min(self.capacity, config.steps, *config.intervals)
        elif model.convolves(state.variables):
            self.capacity = 1  # a convolution is several times slower inside a compiled loop
            memory.keep_freed()
        self.lowered = parallel_steps.lower(*self.arguments(self.feed.read(0, self.capacity)))
        self.lowered.compile()  # outside the timed calls

    def arguments(self, batches: data.Batch) -> tuple[Any, ...]:
        """Of a call, whose batches are padded to one shape."""

        def padded(array: np.ndarray) -> np.ndarray:
            room = np.zeros((self.capacity - len(array), *array.shape[1:]), array.dtype)
            return np.concatenate([array, room]) if len(room) else array

        count = len(jax.tree.leaves(batches)[0])
        if count == self.capacity and not devices.is_cpu():
            return self.state, self.fixed, batches, None  # or each step would wait for the host
        return self.state, self.fixed, jax.tree.map(padded, batches), count

    def advance(self, start: int, stop: int) -> Steps:
        calls: list[Metrics] = []
        for first in range(start, stop, self.capacity):
            arguments = self.arguments(self.feed.batches(first, min(first + self.capacity, stop)))
            jax.block_until_ready(calls[-2:-1])  # or batches would pile up ahead of the devices
            self.state, metrics = parallel_steps(*arguments)
            calls.append(metrics)
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: stop - start], *calls)


def fit(workdir: Workdir) -> dict[str, Any]:
    """Trains from the newest checkpoint to the last step, and returns the summary."""
    config, dataset, step, tally = workdir.config, workdir.data, workdir.step, workdir.tally
    display.opening(config, dataset, step)
    with progress.progress_bar(step, config.steps) as show:
        trainer, scores = Trainer(workdir), Row()
        with (
            open_logs(config.workdir, step) as logs,
            contextlib.closing(trainer.feed),
            stopping.stop_requests() as requested_stop,
        ):
            while step < config.steps:
                start, step, began = step, config.next_stop(step), time.perf_counter()
                metrics = trainer.advance(start, step)
                seconds = time.perf_counter() - began
                check_finite(metrics, start)
                tally.add(metrics, seconds, unsettled=config.settling_steps - start)
                row = {}
                if config.is_due(step, config.eval_every):
                    row = scores = workdir.validate(step, trainer.state.variables)
                if row or config.is_due(step, config.log_every):
                    logs.write(step, row := dataset.task.in_units(tally.pop_means()) | row)
                if (signal := requested_stop()) or config.is_due(step, config.checkpoint_every):
                    logs.upload()
                    workdir.save(step, trainer.state)
                    signal = signal or requested_stop()  # one during the last save stops a study
                show(step, row)
                if signal:
                    raise stopping.Stopped(signal, step)
    flops = compiling.flops(trainer.lowered) * jax.device_count()
    return conclude(workdir, trainer.state.variables, scores, {"step_flops": flops})


def solve(workdir: Workdir) -> dict[str, Any]:
    display.describe(workdir.config, workdir.data)
    return solving.fit(workdir)


def run(config: Config, dataset: data.Dataset | None = None) -> dict[str, Any]:
    """Starts or resumes the run in `config.workdir`, and returns its summary."""
    with open_workdir(config, dataset) as workdir:
        return workdir.finished_summary() or (solve if config.solver else fit)(workdir)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = cli.parse(argv)
    try:
        if arguments.evaluate or arguments.predictions:
            scoring.evaluate(
                arguments.config, arguments.overrides, arguments.predictions, arguments.trust_code
            )
            return 0
        tree = configfile.read(arguments.config, arguments.overrides)
        job = study.load(tree) if "arms" in tree else configfile.validate(Config, tree)
        if arguments.copy:
            configfile.copy(arguments.config, arguments.overrides, arguments.copy)
            return 0
        launch.connect(job.hosts, is_study=not isinstance(job, Config))
        output = contextlib.redirect_stdout(sys.stdout if hosts.is_first() else None)
        with output, stopping.handling(stopping.stop), hosts.together():
            if isinstance(job, Config):
                display.closing(job, run(job))
            else:
                study.run(job, run, [arguments.config, *arguments.overrides])
    except (RunError, stopping.Stopped) as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    except storage_errors() as error:
        print(printable(f"error: {type(error).__name__}: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")  # before Orbax sets a format of its own
    compiling.keep_on_disk()
    compiling.repeatably()
    sys.exit(main())
