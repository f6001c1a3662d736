"""A list of blocks, as one function with its penalties."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from reglab.base.errors import UsageError
from reglab.models.blocks import Block, Penalized

MAX_NUMBERS = 2**32  # in a model's variables; every device holds a copy
# Products that must be exact, such as frames, phases and sums that cancel, set their own precision.
Precision = Literal["auto", "float32", "mixed"]
MATMUL_PRECISIONS = {"auto": None, "float32": "highest", "mixed": "BF16_BF16_F32"}


class Variables(NamedTuple):
    """An entry for each block, in each of three lists."""

    params: list[Any]
    constants: list[Any]  # drawn once and never trained, such as frames and counts
    penalty_states: list[Any]

    def with_params(self, index: int, params: Any) -> "Variables":
        """A copy with other parameters in one block."""
        return self._replace(params=[*self.params[:index], params, *self.params[index + 1 :]])


class Penalty(NamedTuple):
    """One block's unweighted penalty."""

    method: str
    value: Float[Array, ""]
    info: Any


@jax.tree_util.register_static
class Model:
    """Maps `[..., inputs]` to `[..., targets]`.

    In training a block may put new axes in front, such as one for its frames. The blocks after it
    treat them as batch axes, and the loss is averaged over them.

    Models that differ only in their penalty weights are equal, and so share their compilations.
    """

    def __init__(
        self, blocks: Sequence[Block], inputs: int, targets: int, precision: Precision
    ) -> None:
        self.blocks, self.inputs, self.precision = blocks, inputs, MATMUL_PRECISIONS[precision]
        self.layers: list[nn.Module] = []
        width = inputs
        for index, block in enumerate(blocks):
            with self._running(index):
                self.layers.append(block.build(width, targets))
            width = getattr(self.layers[-1], "features", width)
        if width != targets:
            raise UsageError(
                f"model.{len(blocks) - 1} gives {width} outputs, but the data needs {targets}: "
                "end the model with a block that omits features, such as {type: dense}"
            )
        self.penalized = {
            index: block
            for index, block in enumerate(blocks)
            if isinstance(block, Penalized) and block.penalty is not None
        }
        shapes = (block.model_dump_json(exclude={"weight", "prune"}) for block in blocks)
        self._identity = (*shapes, inputs, targets, precision)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def init(self, key: PRNGKeyArray) -> Variables:
        """New variables. Every penalty's state starts as zeros."""
        variables = Variables([], [], [None] * len(self.layers))
        x = blank = jnp.zeros((1, self.inputs))
        for index, layer in enumerate(self.layers):
            with self._running(index):
                x, collections = layer.init_with_output(jax.random.fold_in(key, index), x)
                size = sum(leaf.size for leaf in jax.tree.leaves((variables, collections)))
                if size > MAX_NUMBERS:
                    raise ValueError(f"the model reaches {size:,} numbers, past the limit of 2^32")
            variables.params.append(collections.get("params", {}))
            variables.constants.append(collections.get("constants", {}))

        def states() -> dict[int, Any]:
            activations = self.activations(variables, blank)
            penalties = self.penalties(variables, activations, lambda y: y.sum(-1), key)
            return {index: penalty.info.state for index, penalty in penalties.items()}

        for index, state in jax.eval_shape(states).items():
            variables.penalty_states[index] = jax.tree.map(jnp.zeros_like, state)
        return variables

    def activations(
        self, variables: Variables, x: Array, *, train: bool = False, start: int = 0
    ) -> list[Array]:
        """The input of each block from `start` on, and then the model's output."""
        activations = [x]
        for index, block in list(enumerate(self.blocks))[start:]:
            with self._running(index):
                x = block.activate(block.call(self.bind(variables, index), x, train=train))
            activations.append(x)
        return activations

    def penalties(
        self,
        variables: Variables,
        activations: list[Array],
        loss: Callable[[Array], Array],
        key: PRNGKeyArray,
        *,
        train: bool = False,
        axis_name: Hashable | None = None,
    ) -> dict[int, Penalty]:
        """The penalty of each block that has one. `loss` maps the model's output to losses."""
        penalties = {}
        for index, block in self.penalized.items():
            task_loss = functools.partial(self.loss_after, variables, index, loss, train=train)
            with self._running(index):
                value, info = block.penalize(
                    self.bind(variables, index),
                    activations[index],
                    task_loss=task_loss,
                    key=jax.random.fold_in(key, index),
                    state=variables.penalty_states[index],
                    axis_name=axis_name,
                )
            penalties[index] = Penalty(block.method, value, info)
        return penalties

    def diagnostics(
        self, variables: Variables, x: Array, loss: Callable[[Array], Array], key: PRNGKeyArray
    ) -> dict[str, Array]:
        """Each method's statistics on the batch `x`, whether or not its penalty is on."""
        activations = self.activations(variables, x)
        groups = []
        for index, block in enumerate(self.blocks):
            layer, block_key = self.bind(variables, index), jax.random.fold_in(key, index)
            task_loss = functools.partial(self.loss_after, variables, index, loss)
            figures = block.diagnose(layer, activations[index], block_key, task_loss)
            groups.append((block.method, figures))
        return by_method(groups)

    def audit(self, variables: Variables, key: PRNGKeyArray) -> dict[str, Array]:
        """The statistics of the weights that are computed only at the end of a run."""
        return by_method(
            (block.method, block.closing_audit(self.bind(variables, index), key))
            for index, block in enumerate(self.blocks)
        )

    def loss_after(
        self,
        variables: Variables,
        index: int,
        loss: Callable[[Array], Array],
        y: Array,
        *,
        train: bool = False,
    ) -> Array:
        """The loss of each example, given the output `y` of block `index`'s layer."""
        x = self.blocks[index].activate(y)
        losses = loss(self.activations(variables, x, train=train, start=index + 1)[-1])
        return losses.reshape(-1, *y.shape[:-1]).mean(0)

    def bind(self, variables: Variables, index: int) -> nn.Module:
        collections = {"params": variables.params[index], "constants": variables.constants[index]}
        return self.layers[index].bind(collections)

    @contextlib.contextmanager
    def _running(self, index: int) -> Iterator[None]:
        """Sets the precision, and names the block if a method refuses its settings."""
        try:
            with jax.default_matmul_precision(self.precision):
                yield
        except ValueError as error:
            raise UsageError(f"model.{index} ({self.blocks[index].type}): {error}") from error


def by_method(groups: Iterable[tuple[str, Mapping[str, Any]]]) -> dict[str, Array]:
    """Names blocks' figures `method/name`. A method's penalties add up; the rest are averaged."""
    figures: dict[str, list[Array]] = {}
    for method, values in groups:
        for name, value in values.items():
            if name != "state" and value is not None:
                figures.setdefault(f"{method}/{name}", []).append(value)
    return {
        name: jnp.stack(values).sum() / (1 if name.endswith("/penalty") else len(values))
        for name, values in figures.items()
    }
