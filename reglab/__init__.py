"""What a training run needs, and `penalized_apply` for a loop of your own."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reglab.models.penalties import Penalty, penalized_apply

__all__ = ["Penalty", "penalized_apply"]


def __getattr__(name: str) -> Any:
    """Imports JAX only when it is needed, so that `--help` answers at once."""
    if name not in __all__:
        raise AttributeError(f"module 'reglab' has no attribute {name!r}")
    from reglab.models import penalties

    return getattr(penalties, name)
