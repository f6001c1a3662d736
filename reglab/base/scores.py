"""Figures by name."""

Row = dict[str, float]
