"""Figures as PNG files, in which a user's names stay plain text."""

import io
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,
    "text.usetex": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}


def png(draw: Callable[..., None], *arguments: Any) -> bytes:
    """What `draw(figure, *arguments)` puts on a new figure, or no bytes if that is nothing."""
    import matplotlib.figure  # slow to import

    with matplotlib.rc_context(STYLE):
        draw(figure := matplotlib.figure.Figure((6, 4), layout="constrained"), *arguments)
        if figure.axes:
            figure.savefig(buffer := io.BytesIO(), format="png", dpi=90)
    return buffer.getvalue() if figure.axes else b""


def scale(panel: Any, axis: Literal["x", "y"], values: np.ndarray) -> None:
    """Logarithmic, if the values span more than a factor of ten."""
    values = values[np.isfinite(values)]
    if len(values) and 0 < 10 * values.min() < values.max():
        panel.set(**{f"{axis}scale": "log", f"{axis}lim": (values.min() / 1.3, values.max() * 1.3)})
        getattr(panel, f"{axis}axis").set_major_formatter("{x:g}")
        getattr(panel, f"{axis}axis").set_minor_formatter("")
    else:
        panel.locator_params(axis, nbins=5)
