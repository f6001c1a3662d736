"""What a training run needs, `penalized_apply` for a loop of your own, and `SparsePolynomial`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reglab.estimator import SparsePolynomial
    from reglab.models.penalties import Penalty, penalized_apply

__all__ = ["Penalty", "SparsePolynomial", "penalized_apply"]


def __getattr__(name: str) -> Any:
    """Imports JAX only when it is needed, so that `--help` answers at once."""
    if name not in __all__:
        raise AttributeError(f"module 'reglab' has no attribute {name!r}")
    module = "estimator" if name == "SparsePolynomial" else "models.penalties"
    return getattr(importlib.import_module(f"reglab.{module}"), name)
