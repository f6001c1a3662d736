"""Turns a data source into splits that are ready to train on."""

from reglab.data.config import DataConfig
from reglab.data.dataset import Batch, Dataset, Examples, load

__all__ = ["Batch", "DataConfig", "Dataset", "Examples", "load"]
