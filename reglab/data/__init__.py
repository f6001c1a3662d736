"""Turns a data source into splits that are ready to train on."""

from reglab.data.config import DataConfig
from reglab.data.dataset import Dataset, Examples, load, load_test

__all__ = ["DataConfig", "Dataset", "Examples", "load", "load_test"]
