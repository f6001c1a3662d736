"""Tunes named arms on validation data, compares them on test data, and reports a verdict."""

from reglab.study.plan import Plan, load
from reglab.study.runner import run

__all__ = ["Plan", "load", "run"]
