"""Scores, diagnostics, and the steps that follow training."""
