"""A module's output together with the penalty, or the diagnostics, of each site in it."""

import zlib
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import Any

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from reglab.models import sites
from reglab.models.sites import Site, Variables

Keys = PRNGKeyArray | Mapping[str, PRNGKeyArray]
LEFT_OUT: Any = object()


class Penalty(flax.struct.PyTreeNode):
    """One site's unweighted penalty.

    Attributes:
        method: "bh", "frames" or "poisson".
        value: the penalty, summed over the layers if `nn.scan` stacks several.
        info: its package's `Info`, which under `nn.scan` has an axis for the layers.
    """

    method: str = flax.struct.field(pytree_node=False)
    value: Float[Array, ""]
    info: Any


def penalized_apply(
    module: nn.Module,
    variables: Variables,
    *args: Any,
    key: Keys | None = None,
    state: Mapping[str, Any] | None = LEFT_OUT,
    task_loss: Callable[[Any], Array] | None = None,
    mask: ArrayLike | None = None,
    axis_name: Hashable | None = None,
    skip: Collection[str] = (),
    **keywords: Any,
) -> tuple[Any, dict[str, Penalty]]:
    """`module.apply(variables, *args, **keywords)`, and the penalty of each of our layers in it.

    Args:
        module: any Linen module.
        variables: its collections.
        *args: its inputs.
        key: for the penalties that draw; or one for each site. Give every device the same.
        state: each site's `info.state` of the last call, or None at the start.
        task_loss: from the module's output to each example's loss, for frames' gradient term.
        mask: true for the examples that count.
        axis_name: the mapped axis over which the batch is split, if any.
        skip: the sites to leave out.
        **keywords: for `module.apply`, such as `train`, `rngs` and `mutable`.

    Returns:
        What `module.apply` returns, and the penalties by site: the layer's path, with `#2` after it
        for a second call of the same layer.
    """
    run = sites.visitor_of(module, variables, *args, **keywords)
    if task_loss is not None:
        run = sites.with_gradients(run, task_loss, _has_gradient_term)

    def penalize(site: Site, last: Any) -> tuple[Array, Penalty | None]:
        if site.name in skip:
            return site.outputs, None
        options = _options(site) | ({} if state is LEFT_OUT else {"state": last})
        options |= {"key": _key_of(site, key), "mask": mask, "axis_name": axis_name}
        return site.outputs, Penalty(site.method, *site.layer.penalty(site.inputs, **options))

    outputs, updates, found = run(penalize, {} if state is LEFT_OUT else state or {})
    penalties = {name: p.replace(value=p.value.sum()) for name, p in found.items() if p}
    return outputs if keywords.get("mutable", False) is False else (outputs, updates), penalties


def _has_gradient_term(site: Site) -> bool:
    return site.method == "frames" and site.layer.spec.gradient_weight > 0


def diagnose(run: sites.Run, keys: Keys, task_loss: Callable[[Any], Array] | None) -> sites.Visit:
    """Finds each site's diagnostics, whether or not its penalty is on."""

    def measure(site: Site, _: None) -> tuple[Array, dict[str, Array]]:
        key = _key_of(site, keys)
        return site.outputs, site.layer.diagnostics(site.inputs, key, **_options(site))

    if task_loss is not None:
        run = sites.with_gradients(run, task_loss, lambda site: site.method == "frames")
    return run(measure, {})


def by_method(groups: Iterable[tuple[str, Mapping[str, Any]]]) -> dict[str, Array]:
    """Names sites' figures `method/name`. A method's penalties add up; the rest are averaged."""
    figures: dict[tuple[str, str], list[Array]] = {}
    for method, values in groups:
        for name, value in values.items():
            if name != "state" and value is not None:
                figures.setdefault((method, name), []).append(jnp.ravel(value))
    return {
        f"{method}/{name}": (jnp.sum if name == "penalty" else jnp.mean)(jnp.concatenate(values))
        for (method, name), values in figures.items()
    }


def site_number(name: str) -> int:
    return zlib.crc32(name.encode()) >> 1


def _options(site: Site) -> dict[str, Any]:
    """Those that only some of the layers take."""
    options = {"output_gradient": site.gradient, "call_keywords": site.keywords or None}
    return {name: value for name, value in options.items() if value is not None}


def _key_of(site: Site, key: Keys | None) -> PRNGKeyArray | None:
    if isinstance(key, Mapping):
        return key[site.name]
    return None if key is None else jax.random.fold_in(key, site_number(site.name))
