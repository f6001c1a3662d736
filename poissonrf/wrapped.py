"""Calls the module that a layer wraps."""

import inspect
from collections.abc import Mapping
from typing import Any

import flax.core
import flax.linen as nn
import jax
from flax.linen.transforms import get_module_scopes, set_module_scopes
from jax.typing import DTypeLike
from jaxtyping import ArrayLike, PRNGKeyArray


def keywords_for(module: nn.Module, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords to pass on: all of them, less `train` if the module does not take it."""
    takes_train = "train" in inspect.signature(type(module).__call__).parameters
    return {name: value for name, value in keywords.items() if name != "train" or takes_train}


def call_copy(
    module: nn.Module, key: PRNGKeyArray | None, keywords: Mapping[str, Any], x: Any
) -> Any:
    """Calls a bound module as a pure function: what it updates or sows is thrown away.

    It has the module's own random streams, and `key` for dropout if there is none for that.
    `unbind` would lose the parts, such as a `Sequential`'s, that belong to a parent.
    """

    def copy(scope: flax.core.Scope) -> flax.core.Scope:
        variables = flax.core.unfreeze(dict(scope.variables()))
        rngs: Any = {**({} if key is None else {"dropout": key}), **scope.rngs}
        mutable = set(variables) - {"params", "penalties"}
        return flax.core.Scope(variables, rngs, mutable=mutable, path=scope.path)

    scopes = [copy(scope) for scope in get_module_scopes(module)[0]]
    return set_module_scopes(module, (), {}, scopes)[0](x, **keywords_for(module, keywords))


def output_dtype(module: nn.Module, x: ArrayLike, dtype: DTypeLike | None) -> DTypeLike:
    """`dtype`, or else the module's own, or else that of `x` with its parameters, as in Flax."""
    params = [scope.variables().get("params") for scope in get_module_scopes(module)[0]]
    dtype = getattr(module, "dtype", None) if dtype is None else dtype
    return nn.dtypes.canonicalize_dtype(x, *jax.tree.leaves(params), dtype=dtype)
