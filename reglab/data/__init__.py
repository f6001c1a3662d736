"""Turns a data source into splits that are ready to train on."""

from reglab.data.config import DataConfig
from reglab.data.dataset import Dataset, Examples, load

__all__ = ["DataConfig", "Dataset", "Examples", "load"]
