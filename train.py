"""Trains a model with any mix of the three regularizers: python train.py CONFIG [key=value ...]"""

from reglab.command import cli

if __name__ == "__main__":
    cli.parse()  # answers --help before JAX is imported

import contextlib
import functools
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
from reglab.base import compiling, devices, progress
from reglab.base.devices import AXIS
from reglab.base.errors import RunError
from reglab.base.scores import Row
from reglab.command import display, scoring
from reglab.config import configfile
from reglab.config.optimizer import OptimizerConfig
from reglab.config.settings import Config
from reglab.evaluation.scores import Evaluator
from reglab.models.model import Model, Variables, by_method
from reglab.run import hosts, lasso
from reglab.run.logs import open_logs
from reglab.run.metrics import Steps, check_finite
from reglab.run.stopping import Stopped, stop_requests
from reglab.run.summary import conclude
from reglab.run.workdir import Workdir, open_workdir

Metrics = dict[str, Array]


class State(NamedTuple):
    """All that a step changes. Every device holds the same copy."""

    step: Int[Array, ""]
    variables: Variables
    optimizer: optax.OptState


class Fixed(NamedTuple):
    """All that a step only reads. Runs that agree in the first two share one compilation."""

    model: Model
    optimizer: OptimizerConfig
    examples: data.Examples
    weights: Mapping[int, ArrayLike]
    key: PRNGKeyArray


def composed_loss(
    params: Any, state: State, fixed: Fixed, rows: Int[Array, " batch"]
) -> tuple[Array, tuple[Metrics, list[Any]]]:
    """The task loss plus each block's weighted penalty, with the metrics and next states."""
    model, task, variables = (
        fixed.model,
        fixed.examples.task,
        state.variables._replace(params=params),
    )
    x, y = fixed.examples.take(rows)
    losses = functools.partial(task.loss, y=y)
    activations = model.activations(variables, x, train=True)
    key = jax.random.fold_in(fixed.key, state.step)
    penalties = model.penalties(variables, activations, losses, key, train=True, axis_name=AXIS)

    task_loss = losses(activations[-1]).mean()
    loss = task_loss + sum(fixed.weights[i] * penalty.value for i, penalty in penalties.items())
    metrics = task.scores(activations[-1], y) | {"loss": loss, "task_loss": task_loss}
    metrics |= by_method((method, info._asdict()) for method, _, info in penalties.values())
    states = [penalties[i].info.state if i in penalties else None for i in range(len(params))]
    return loss, (jax.tree.map(jnp.mean, metrics), states)


@jax.jit  # so that it is traced once, for the names of its metrics and for the loop
def train_step(state: State, fixed: Fixed, rows: Int[Array, " batch"]) -> tuple[State, Metrics]:
    """One update, from this device's rows of the global batch."""
    params, constants, _ = state.variables
    gradient = jax.grad(composed_loss, has_aux=True)
    grads, (metrics, penalty_states) = gradient(params, state, fixed, rows)
    if jax.lax.axis_size(AXIS) > 1:  # on one device it would still copy the gradient
        grads, metrics = jax.lax.pmean((grads, metrics), AXIS)
    updates, optimizer_state = fixed.optimizer.build().update(grads, state.optimizer, params)
    variables = Variables(optax.apply_updates(params, updates), constants, penalty_states)
    metrics["grad_norm"] = optax.tree.norm(grads)
    return State(state.step + 1, variables, optimizer_state), metrics


def many_steps(
    state: State, fixed: Fixed, batches: Int[Array, "capacity batch"], count: Array
) -> tuple[State, Metrics]:
    """Runs the first `count` batches. That is an argument, so all calls share one compilation."""

    def body(i: Array, carry: tuple[State, Metrics]) -> tuple[State, Metrics]:
        state, metrics = train_step(carry[0], fixed, batches[i])
        return state, {name: past.at[i].set(metrics[name]) for name, past in carry[1].items()}

    _, names = jax.eval_shape(train_step, state, fixed, batches[0])
    blank = jnp.zeros(len(batches))
    state, metrics = jax.lax.fori_loop(0, count, body, (state, dict.fromkeys(names, blank)))
    # At the last step alone: on every step it would cost a small model a tenth of its time.
    norm = optax.tree.norm(state.variables.params)
    return state, metrics | {"param_norm": blank.at[count - 1].set(norm)}


parallel_steps = jax.pmap(
    many_steps, AXIS, in_axes=(None, None, 1, None), out_axes=None, donate_argnums=0
)


@functools.partial(jax.jit, compiler_options=compiling.QUICKLY)
def initial_state(
    model: Model, optimizer: OptimizerConfig, seed: ArrayLike
) -> tuple[State, PRNGKeyArray]:
    """The state of a new run, and the key of its steps."""
    init_key, step_key = jax.random.split(jax.random.key(seed))
    variables = model.init(init_key)
    return State(jnp.int32(0), variables, optimizer.build().init(variables.params)), step_key


class Trainer:
    """The state and the data on the devices."""

    def __init__(self, workdir: Workdir, model: Model) -> None:
        self.config, self.data = config, dataset = workdir.config, workdir.data
        state, key = initial_state(model, config.optimizer, np.uint32(config.seed))
        weights = {index: np.float32(block.weight) for index, block in model.penalized.items()}
        fixed = Fixed(model, config.optimizer, dataset.examples, weights, key)
        self.fixed, self.state = jax.device_put((fixed, workdir.restore(state)), devices.sharding())
        self.advance(np.zeros((0, config.batch_size)))  # compiles, outside the timed calls

    def arguments(self, batches: Int[np.ndarray, "steps batch"]) -> tuple[Any, ...]:
        count, capacity = len(batches), self.config.steps_per_call
        padded = np.pad(batches.astype(np.int32), ((0, capacity - count), (0, 0)))
        shares = padded.reshape(capacity, jax.process_count(), jax.local_device_count(), -1)
        return self.state, self.fixed, shares[:, jax.process_index()], count

    def advance(self, batches: Int[np.ndarray, "steps batch"]) -> Steps:
        self.state, metrics = parallel_steps(*self.arguments(batches))
        return {name: values[: len(batches)] for name, values in jax.device_get(metrics).items()}

    def cost(self) -> Row:
        """The FLOPs of a step on all the devices, if the compiler gives a count."""
        lowered = parallel_steps.lower(*self.arguments(np.zeros((0, self.config.batch_size))))
        analysis = lowered.cost_analysis()
        return {"step_flops": analysis["flops"] * jax.device_count()} if analysis else {}


def fit(workdir: Workdir, model: Model) -> dict[str, Any]:
    """Trains from the newest checkpoint to the last step, and returns the summary."""
    config, dataset, step, tally = workdir.config, workdir.data, workdir.step, workdir.tally
    display.opening(config, dataset, step)
    with (
        progress.progress_bar(step, config.steps) as show,
        open_logs(config.workdir, step) as log,
        stop_requests() as requested_stop,
    ):
        trainer, scores = Trainer(workdir, model), Row()
        evaluator = Evaluator(config, dataset, trainer.fixed.examples, model)
        while step < config.steps:
            start, step, began = step, config.next_stop(step), time.perf_counter()
            metrics = trainer.advance(dataset.train_batches(start, step, config.batch_size))
            seconds = time.perf_counter() - began
            check_finite(metrics, start)
            tally.add(metrics, seconds, unsettled=config.settling_steps - start)
            row = {}
            if config.is_due(step, config.eval_every):
                row = scores = evaluator.evaluate(trainer.state.variables, "validation")
            if row or config.is_due(step, config.log_every):
                log(step, row := tally.pop_means() | row)
            if (signal := requested_stop()) or config.is_due(step, config.checkpoint_every):
                workdir.save(step, trainer.state)
                signal = signal or requested_stop()  # one during the last save must stop a study
            show(step, row)
            if signal:
                raise Stopped(signal, step)
    return conclude(workdir, evaluator, trainer.state.variables, scores | trainer.cost())


def run(config: Config, dataset: data.Dataset | None = None) -> dict[str, Any]:
    """Starts or resumes the run in `config.workdir`, and returns its summary."""
    dataset = dataset or data.load(config.data, config.seed)
    model = config.build_model(dataset)
    with open_workdir(config, dataset) as workdir:
        if summary := workdir.finished_summary():
            return summary
        workdir.write_config()
        return (lasso.fit if config.lasso else fit)(workdir, model)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = cli.parse(argv)
    try:
        if arguments.evaluate or arguments.predictions:
            scoring.evaluate(arguments.config, arguments.overrides, arguments.predictions)
            return 0
        tree = configfile.read(arguments.config, arguments.overrides)
        job = study.load(tree) if "arms" in tree else configfile.validate(Config, tree)
        if arguments.copy:
            configfile.copy(arguments.config, arguments.overrides, arguments.copy)
            return 0
        if job.hosts:
            job.hosts.connect()
        with contextlib.redirect_stdout(sys.stdout if hosts.is_first() else None):
            if isinstance(job, Config):
                display.closing(job, run(job))
            else:
                study.run(job, run, [arguments.config, *arguments.overrides])
    except RunError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes from the newest checkpoint.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    compiling.keep_on_disk()
    sys.exit(main())
