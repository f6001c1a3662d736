"""Finds the three methods' layers in any Flax module, and carries values to and from them.

A site is one call of such a layer. It is named by the layer's path, with `#2` for a second call.
Values travel in a collection of variables, so `nn.scan` and `nn.vmap` stack them as they do the
layer's own, and `nn.remat` lets them through.
"""

import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.core
import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array

import bhreg
import frames
import poissonrf

LAYERS = {
    "bh": bhreg.Polynomial,
    "frames": frames.FrameAverage,
    "poisson": poissonrf.PoissonFeatures,
}
# A transform drops each collection that it was not told of, and every one is told of the second.
CARRIERS = ("penalties", "params")
GIVEN, FOUND = "<given>", "<found>"
# What Flax and JAX say of a value that varies where it may not, or that one branch lacks.
BLOCKED = re.compile("data dependency|out_axes|" + FOUND)
Variables = dict[str, Any]
_visits = itertools.count()


class Site(NamedTuple):
    """One call of a layer, which is bound to its variables."""

    name: str
    method: str
    layer: Any
    inputs: Array
    keywords: dict[str, Any]
    outputs: Array
    gradient: Array | None = None


class Visit(NamedTuple):
    """A module's outputs, its `mutable` collections, and what was found at each site."""

    outputs: Any
    updates: Variables
    found: dict[str, Any]


# From a site and the value given to it, to the layer's outputs and a value to bring back.
Action = Callable[[Site, Any], tuple[Array, Any]]
Run = Callable[[Action, Mapping[str, Any]], Visit]


def _method_of(context: Any) -> str | None:
    """The method whose layer an intercepted call enters. A subclass's own call comes before it."""
    for method, layer in LAYERS.items():
        if isinstance(context.module, layer):
            is_own = context.orig_method.func.__qualname__ == f"{layer.__name__}.__call__"
            return method if is_own else None
    return None


def path_of(site: str) -> str:
    return site.partition("#")[0]


def visit(
    apply: Callable,
    variables: Variables,
    action: Action,
    given: Mapping[str, Any],
    mutable: Any = False,
) -> Visit:
    """Calls `apply(variables, mutable=...)`, and `action` at each site with `given[site]`."""
    for carrier in CARRIERS:
        visitor = _Visitor(action, carrier)
        entries = {_slot(GIVEN, site): (value,) for site, value in given.items()}
        own = flatten_dict(dict(variables.get(carrier, {})), keep_empty_nodes=True)
        try:
            with nn.intercept_methods(visitor):
                outputs, updates = apply(
                    {**variables, carrier: unflatten_dict(own | entries)},
                    mutable=flax.core.scope.union_filters(mutable, carrier),
                )
        except (ValueError, TypeError) as error:
            if visitor.seen and BLOCKED.search(str(error)):
                raise _out_of_reach(visitor.seen[-1:]) from error
            raise
        carried = flatten_dict(dict(updates[carrier]))
        missed = [site for site in visitor.seen if _slot(FOUND, site) not in carried]
        if not missed:
            found = {_site(slot): carried[slot][0] for slot in carried if FOUND in slot[-1]}
            return Visit(outputs, {k: v for k, v in updates.items() if k != carrier}, found)
    raise _out_of_reach(missed)


def with_gradients(run: Run, loss: Callable[[Any], Array], wanted: Callable[[Site], bool]) -> Run:
    """A `run` whose wanted sites have the gradient of the summed loss at their outputs.

    A first visit takes that gradient, which can itself be differentiated. The second acts on the
    first's arrays, so its own forward pass is dead code.
    """

    def outputs(site: Site, _: None) -> tuple[Array, Array | None]:
        return site.outputs, site.outputs if wanted(site) else None

    def nudge(site: Site, change: Array | None) -> tuple[Array, Array]:
        return site.outputs if change is None else site.outputs + change, site.inputs

    def total(changes: dict[str, Array | None]) -> tuple[Array, Visit]:
        return loss((first := run(nudge, changes)).outputs).sum(), first

    def run_twice(action: Action, given: Mapping[str, Any]) -> Visit:
        def act(site: Site, values: tuple) -> tuple[Array, Any]:
            inputs, gradient, own = values
            return action(site._replace(inputs=inputs, gradient=gradient), own)

        zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: run(outputs, {}).found))
        gradients, first = jax.grad(total, has_aux=True)(zeros)
        values = {site: (x, gradients[site], given.get(site)) for site, x in first.found.items()}
        return first._replace(found=run(act, values).found)

    return run_twice


def visitor_of(module: nn.Module, variables: Variables, *args: Any, **keywords: Any) -> Run:
    """`visit` for one call of a module, left to take an action and the values given."""
    mutable, method = keywords.pop("mutable", False), keywords.pop("method", None) or "__call__"

    def call(bound: Any, *args: Any, **keywords: Any) -> Any:
        # `nn.jit` would reuse the trace of another visit, unless the scope's flags differ.
        bound.scope.flags = flax.core.freeze({**bound.scope.flags, "visit": next(_visits)})
        if isinstance(method, str):
            return getattr(bound, method)(*args, **keywords)
        return getattr(method, "__func__", method)(bound, *args, **keywords)

    def apply(variables: Variables, mutable: Any) -> Any:
        return module.apply(variables, *args, mutable=mutable, method=call, **keywords)

    return functools.partial(visit, apply, variables, mutable=mutable)


@dataclasses.dataclass
class _Visitor:
    action: Action
    carrier: str
    seen: list[str] = dataclasses.field(default_factory=list)
    is_acting: bool = False  # an action may call layers too, and those are no sites

    def __call__(self, call: Callable, args: Any, keywords: Any, context: Any) -> Any:
        outputs, layer = call(*args, **keywords), context.module
        if self.is_acting or not (method := _method_of(context)):
            return outputs
        # Counted in the variables, since a transform may trace one call several times.
        names = ("/".join(layer.path) + f"#{n}" * (n > 1) for n in itertools.count(1))
        name = next(n for n in names if not layer.has_variable(self.carrier, _slot(FOUND, n)[-1]))
        self.seen.append(name)
        if not layer.is_mutable_collection(self.carrier):
            return outputs
        keywords = dict(keywords)
        inputs = args[0] if args else keywords.pop("x" if method == "frames" else "h")
        (given,) = layer.get_variable(self.carrier, _slot(GIVEN, name)[-1], (None,))
        self.is_acting = True
        outputs, found = self.action(Site(name, method, layer, inputs, keywords, outputs), given)
        self.is_acting = False
        layer.put_variable(self.carrier, _slot(FOUND, name)[-1], (found,))
        return outputs


def _slot(kind: str, site: str) -> tuple[str, ...]:
    path = path_of(site)
    return *filter(None, path.split("/")), kind + site.removeprefix(path)


def _site(slot: tuple[str, ...]) -> str:
    return "/".join(slot[:-1]) + slot[-1].removeprefix(FOUND)


def _out_of_reach(sites: list[str]) -> ValueError:
    return ValueError(
        f"the penalty of {', '.join(sites)} cannot leave the transform around it. Add "
        '"penalties": 0 to the variable_axes of an nn.scan or nn.vmap; move the layer out of an '
        "nn.cond, nn.WeightNorm or other transform"
    )
