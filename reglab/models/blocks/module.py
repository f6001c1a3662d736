"""The block that holds a user's own Linen module."""

import contextlib
import inspect
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import errors
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field, JsonValue, NonNegativeFloat

from reglab.base import code
from reglab.base.devices import on_one_device
from reglab.base.errors import UsageError, suggest
from reglab.models import sites
from reglab.models.blocks.base import Block, Penalized, Shape, SiteKind
from reglab.models.sites import Variables

# The names under which Flax modules take their mode, with each one's value in training.
MODES = {"train": True, "training": True, "is_training": True, "deterministic": False}


class Module(Block):
    takes = "example"
    type: Literal["module"]
    source: code.Source
    options: dict[str, JsonValue] = Field(default_factory=dict)
    weights: dict[str, NonNegativeFloat | None] = Field(default_factory=dict)

    def build(self, shape: Shape, targets: int) -> nn.Module:
        layer = code.find(self.source)(**_hashable(self.options))
        if not isinstance(layer, nn.Module):
            raise UsageError(f"{self.source} must give a flax.linen module, not {type(layer)}")
        return layer

    def identity(self) -> str:
        return f"{super().identity()}{code.load(self.source).digest}"

    def keywords(self, layer: nn.Module, train: bool) -> dict[str, Any]:
        taken = inspect.signature(type(layer).__call__).parameters
        return {name: value == train for name, value in MODES.items() if name in taken}

    def init(self, layer: nn.Module, key: PRNGKeyArray, x: Array) -> tuple[Any, Any]:
        """In training mode, which may use more variables than evaluation does.

        Every device holds all the variables, so any partitioning is taken off them.
        """
        keywords = self.keywords(layer, train=True)
        variables = on_one_device(lambda: nn.meta.unbox(dict(layer.init(key, x, **keywords))))
        try:
            return layer.apply(variables, x, **self.keywords(layer, train=False)), variables
        except (errors.ModifyScopeVariableError, errors.InvalidRngError) as error:
            raise ValueError(
                "in evaluation a module may neither draw nor update a variable: give its "
                f"__call__ a `train` argument, and do so only if that is true. {error}"
            ) from error

    def sites(self, layer: nn.Module, shape: Shape, dtype: Any) -> dict[str, SiteKind]:
        kinds: dict[str, SiteKind] = {}

        def note(site: sites.Site, _: None) -> tuple[Array, Array]:
            kinds[site.name] = SiteKind(site.method, site.layer.spec, site.inputs.size // 2)
            return site.outputs, site.inputs.sum()

        def trace() -> None:
            key, x = jax.random.key(0), jnp.zeros((2, *shape), dtype)
            _, variables = self.init(layer, key, x)
            keywords = self.keywords(layer, train=True) | training(variables, key)
            updates = sites.visitor_of(layer, variables, x, **keywords)(note, {}).updates
            for name in updates:
                if len(jax.tree.leaves(updates[name])) != len(jax.tree.leaves(variables[name])):
                    raise ValueError(f"it adds to {name!r} on each call, which a run cannot keep")

        jax.eval_shape(lambda: on_one_device(trace))
        known = {key: None for site, kind in kinds.items() for key in _keys(site, kind.method)}
        for key in self.weights.keys() - known:
            hint = suggest(key, known) if known else "it holds none of the three layers"
            raise UsageError(f"weights: {key!r} matches no layer of {self.source}; {hint}")
        return {f"/{site}" * bool(site): kind for site, kind in kinds.items()}

    def weight_of(self, site: str, method: str) -> float | None:
        for key in _keys(site.removeprefix("/"), method):
            if key in self.weights:
                return self.weights[key]
        (block,) = (block for block in Penalized.__subclasses__() if block.method == method)
        return block.model_fields["weight"].default

    def blamed(self, name: str) -> contextlib.AbstractContextManager[None]:  # type: ignore[override]
        return code.blaming(f"{name} ({code.name_of(self.source)})")


def training(variables: Variables, key: PRNGKeyArray) -> dict[str, Any]:
    """The keywords of `apply` for a training step. Flax takes any other stream from "params"."""
    dropout, others = jax.random.split(key)
    mutable = [name for name in variables if name not in ("params", "constants")]
    return {"rngs": {"dropout": dropout, "params": others}, "mutable": mutable}


def _keys(site: str, method: str) -> list[str]:
    """The keys of `weights` that apply to a site, the nearest first."""
    parts = sites.path_of(site).split("/")
    return [*filter(None, [site, *("/".join(parts[:n]) for n in range(len(parts), 0, -1))]), method]


def _hashable(options: Any) -> Any:
    """With tuples for lists, as the fields of a Flax module should be."""
    if isinstance(options, dict):
        return {name: _hashable(value) for name, value in options.items()}
    return tuple(map(_hashable, options)) if isinstance(options, list) else options
