"""A config's blocks as a function of their variables, with its penalties and diagnostics."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from reglab.base.devices import AXIS, on_one_device
from reglab.models import penalties, sites
from reglab.models.blocks.base import Block, Shape, SiteKind
from reglab.models.blocks.module import training
from reglab.models.network import Network, arrange
from reglab.models.penalties import Penalty
from reglab.models.sites import Variables
from reglab.tasks import Task

MAX_NUMBERS = 2**32  # in a model's variables; every device holds a copy
# Products that must be exact, such as frames, phases and sums that cancel, set their own precision.
Precision = Literal["auto", "float32", "mixed", "bfloat16"]
MATMUL_PRECISIONS = {"float32": "highest", "mixed": "BF16_BF16_F32"}
Losses = Callable[[Array], Array]  # from the model's outputs to the loss of each example


@jax.tree_util.register_static
class Model:
    """Maps flattened examples to `[batch, targets]`, or token ids to `[batch, positions, targets]`.

    Models that differ only in their penalty weights are equal, and so share their compilations.

    Attributes:
        stages: the blocks, each with its layer.
        sites: the method and spec of each penalty site, by name.
        weights: of the sites whose penalty is on.
    """

    def __init__(
        self, blocks: Sequence[Block], shape: Shape, task: Task, precision: Precision
    ) -> None:
        self.precision = MATMUL_PRECISIONS.get(precision)
        self._dtype = jnp.bfloat16 if precision == "bfloat16" else None
        self._outputs = (math.prod(shape), task.outputs) if task.takes_ids else (task.outputs,)
        self.stages, self._last_shape = arrange(blocks, shape, self._outputs, self._dtype)
        self.sites: dict[str, SiteKind] = {}
        self.weights: dict[str, float] = {}
        self._numbers: dict[str, int] = {}
        for index, (name, block, layer, _, taken, dtype, _) in enumerate(self.stages):
            with block.blamed(name):
                found = block.sites(layer, taken, dtype)
            for site, kind in found.items():
                self.sites[name + site] = kind
                self._numbers[name + site] = penalties.site_number(name + site) if site else index
                if (weight := block.weight_of(site, kind.method)) is not None:
                    self.weights[name + site] = weight
        identities = (block.identity() for block in blocks)
        self._identity = (*identities, *self.weights, shape, self._outputs, precision)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def init(self, key: PRNGKeyArray, x: Float[Array, "batch inputs"]) -> Variables:
        """New variables. A block's key follows from its position alone, so arms start alike."""
        variables: Variables = {"params": {}}
        for index, stage in enumerate(self.stages):
            with stage.block.blamed(stage.name), jax.default_matmul_precision(self.precision):
                y, own = stage.block.init(
                    stage.layer, jax.random.fold_in(key, index), stage.receive(x)
                )
                x, variables = stage.block.activate(y), with_block(variables, stage.name, own)
                if (size := sum(map(jnp.size, jax.tree.leaves(variables)))) > MAX_NUMBERS:
                    raise ValueError(f"the model reaches {size:,} numbers, past the limit of 2^32")
        return variables

    def outputs(self, variables: Variables, x: Array, start: int = 0) -> Array:
        """In evaluation, from the input of block `start`."""
        network = Network(self.stages[start:], self.precision)
        return self._flat(network.apply(self._cast(variables), x))

    def inputs_of(self, variables: Variables, x: Array, index: int) -> Array:
        """What arrives at block `index`, in evaluation."""
        network = Network(self.stages[:index], self.precision)
        return jnp.asarray(network.apply(self._cast(variables), x))

    def penalized(
        self,
        variables: Variables,
        x: Array,
        losses: Losses,
        key: PRNGKeyArray,
        states: dict[str, Any] | None,
    ) -> tuple[Array, Variables, dict[str, Penalty]]:
        """In training: the outputs, the collections that they changed, and each site's penalty."""
        specs = [kind.spec for site, kind in self.sites.items() if site in self.weights]
        needs_loss = any(getattr(spec, "gradient_weight", 0) for spec in specs)
        # The penalties' keys are the same on every device, and dropout's differ.
        own_key = jax.random.fold_in(key, -1 - jax.lax.axis_index(AXIS))
        (y, updates), found = penalties.penalized_apply(
            Network(self.stages, self.precision),
            self._cast(variables),
            x,
            True,
            key=self._keys(key),
            state=states,
            task_loss=(lambda y: losses(self._flat(y))) if needs_loss else None,
            axis_name=AXIS,
            skip=self.sites.keys() - self.weights,
            **training(variables, own_key),
        )
        return self._flat(y), updates, found

    def first_states(self, variables: Variables, x: Array, losses: Losses) -> dict[str, Any]:
        """Every penalty's state starts as zeros."""

        def states() -> dict[str, Any]:
            *_, found = self.penalized(variables, x, losses, jax.random.key(0), None)
            return {site: penalty.info.state for site, penalty in found.items()}

        return jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: on_one_device(states)))

    def convolves(self, variables: Variables) -> bool:
        if all(stage.block.takes in ("vector", "any") for stage in self.stages):
            return False
        program = jax.make_jaxpr(self.outputs)(variables, jnp.zeros((2, *self.stages[0].given)))
        return "conv_general_dilated" in str(program)

    def diagnostics(
        self, variables: Variables, x: Array, losses: Losses, key: PRNGKeyArray
    ) -> dict[str, Array]:
        """Each method's statistics on the batch `x`, whether or not its penalty is on."""
        run = sites.visitor_of(
            Network(self.stages, self.precision), self._cast(variables), x, mutable=["figures"]
        )
        needs_loss = any(kind.method == "frames" for kind in self.sites.values())
        _, updates, found = penalties.diagnose(
            run, self._keys(key), (lambda y: losses(self._flat(y))) if needs_loss else None
        )
        plain = [(s.block.type, updates["figures"][f"{s.name}."]) for s in self.stages]
        return penalties.by_method([*plain, *((self.sites[s].method, found[s]) for s in found)])

    def audit(self, variables: Variables, key: PRNGKeyArray) -> dict[str, Array]:
        """The statistics of the weights that are computed only at the end of a run."""
        return penalties.by_method(
            (self.sites[stage.name].method, stage.block.closing_audit(self.bind(variables, i), key))
            for i, stage in enumerate(self.stages)
            if stage.name in self.sites
        )

    def bind(self, variables: Variables, index: int) -> Any:
        name, _, layer, *_ = self.stages[index]
        return layer.bind({kind: tree[name] for kind, tree in variables.items() if name in tree})

    def for_prediction(self, variables: Variables, rows: int) -> tuple[Callable, Variables]:
        """A cheaper form of `outputs` for `rows` examples at once, and the variables it takes."""
        stages, cheaper = [], Variables()
        for index, stage in enumerate(self.stages):
            layer, own = stage.block.for_prediction(self.bind(variables, index), rows)
            stages.append(stage._replace(layer=layer))
            cheaper = with_block(cheaper, stage.name, own)
        network = Network(tuple(stages), self.precision)
        return lambda variables, x: self._flat(network.apply(variables, x)), self._cast(cheaper)

    def _cast(self, variables: Variables) -> Variables:
        """A layer's output has the type of its input and its parameters, where those agree."""
        if not self._dtype or "params" not in variables:
            return variables
        return variables | {"params": optax.tree.cast(variables["params"], self._dtype)}

    def _flat(self, y: Any) -> Array:
        batch = y.shape[: y.ndim - len(self._last_shape)]
        return y.reshape(*batch, *self._outputs).astype(jnp.promote_types(y.dtype, jnp.float32))

    def _keys(self, key: PRNGKeyArray) -> dict[str, PRNGKeyArray]:
        return {site: jax.random.fold_in(key, number) for site, number in self._numbers.items()}


def with_block(variables: Variables, name: str, own: Variables) -> Variables:
    """A copy with these collections for one block."""
    return variables | {kind: {**variables.get(kind, {}), name: own[kind]} for kind in own}
