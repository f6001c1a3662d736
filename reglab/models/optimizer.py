"""An Optax optimizer with its schedule, clipping, weight decay and frozen parameters."""

import fnmatch
import inspect
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike

from reglab.base.errors import UsageError, suggest


class Optimizer(flax.struct.PyTreeNode):
    """Its numbers are leaves, so that runs which differ in them share one compilation."""

    name: str = flax.struct.field(pytree_node=False)
    schedule: str = flax.struct.field(pytree_node=False)
    switches: tuple[tuple[str, bool], ...] = flax.struct.field(pytree_node=False)
    frozen: tuple[str, ...] = flax.struct.field(pytree_node=False)
    lr: float
    options: dict[str, float]
    warmup_steps: int
    horizon: int
    final_fraction: float
    clip_norm: float | None
    weight_decay: float | None

    def learning_rate(self, step: ArrayLike) -> Array:
        """A linear warm-up to `lr`, then a decay to `final_fraction` of it at `horizon`."""
        final, step = self.final_fraction, jnp.asarray(step)
        done = jnp.clip((step - self.warmup_steps) / (self.horizon - self.warmup_steps), 0, 1)
        decay: Any = {
            "constant": 1.0,
            "cosine": final + (1 - final) * (1 + jnp.cos(jnp.pi * done)) / 2,
            "linear": final + (1 - final) * (1 - done),
            "exponential": final**done,
        }[self.schedule]
        # From above 0, so that a run of one step still trains.
        return self.lr * jnp.minimum((step + 1) / (self.warmup_steps + 1), 1) * decay

    def build(self) -> optax.GradientTransformation:
        make, options = getattr(optax, self.name), dict[str, Any](self.switches, **self.options)
        before = [] if self.clip_norm is None else [optax.clip_by_global_norm(self.clip_norm)]
        after = []
        if "mask" in inspect.signature(make).parameters:
            options |= {"weight_decay": self.weight_decay, "mask": _is_decayed}
        elif (strength := self.weight_decay) is not None:
            decay = optax.inject_hyperparams(optax.add_decayed_weights, static_args="mask")
            after = [decay(lambda step: -strength * self.learning_rate(step), _is_decayed)]
        if self.frozen:
            after.append(optax.masked(optax.set_to_zero(), self.is_frozen))
        return optax.chain(*before, make(self.learning_rate, **options), *after)

    def trained(self, params: Any) -> Any:
        """`params`, with no gradient for those that are frozen."""
        stop = jax.lax.stop_gradient
        return jax.tree.map(lambda p, no: stop(p) if no else p, params, self.is_frozen(params))

    def is_frozen(self, params: Any) -> Any:
        """For each leaf, whether a frozen path is its own or leads to it."""
        paths, structure = jax.tree.flatten_with_path(params)
        names = [jax.tree_util.keystr(path, simple=True, separator="/") for path, _ in paths]
        for pattern in self.frozen:
            if not any(_matches(name, pattern) for name in names):
                layers = {name.rpartition("/")[0]: None for name in names}
                raise UsageError(f"freeze: {pattern!r} is no path; {suggest(pattern, layers)}")
        frozen = [any(_matches(name, pattern) for pattern in self.frozen) for name in names]
        return jax.tree.unflatten(structure, frozen)


def _matches(name: str, pattern: str) -> bool:
    """A path may leave out `model.`, or the whole of its block's name."""
    forms = name, name.removeprefix("model."), name.partition("/")[2]
    below = pattern.replace(".", "/").strip("/") + "/*"
    return any(fnmatch.fnmatchcase(form.replace(".", "/") + "/", below) for form in forms)


def _is_decayed(params: Any) -> Any:
    """Biases and gains are spared. They have more than one axis under `nn.scan`."""
    return jax.tree.map_with_path(
        lambda path, leaf: leaf.ndim > 1 and getattr(path[-1], "key", "") not in ("bias", "scale"),
        params,
    )
