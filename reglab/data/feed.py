"""Gives this process's share of the batch of any step."""

import contextlib
import itertools
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any

import jax
import numpy as np

from reglab.data.dataset import Batch, Dataset

CALL_BYTES = 2**25  # of streamed examples in one call of the devices
AHEAD_BYTES, AHEAD_BATCHES = 2**27, 200  # read before they are needed
READERS = 8  # threads, on any number of cores, since they mostly wait for the disk


class Resident:
    """Row numbers into the examples on the devices.

    Attributes:
        most_steps: that one call of the devices should take.
    """

    most_steps = 2**31

    def __init__(self, dataset: Dataset, batch_size: int) -> None:
        self.data, self.size = dataset, batch_size

    def read(self, start: int, stop: int) -> Batch:
        """Those of steps `start` to `stop`, with the axes `[steps, local devices, examples]`."""
        rows = self.data.train_batches(start, stop, self.size)
        shares = rows.reshape(len(rows), jax.process_count(), jax.local_device_count(), -1)
        return self.data.batch(shares[:, jax.process_index()])

    def batches(self, start: int, stop: int) -> Batch:
        """The same, for a caller who will go on from `stop`."""
        return self.read(start, stop)

    def close(self) -> None:
        pass


class Streamed(Resident):
    """The examples themselves, which Grain's threads read ahead of the step."""

    def __init__(self, dataset: Dataset, batch_size: int, steps: int) -> None:
        super().__init__(dataset, batch_size)
        self.most_steps = max(CALL_BYTES // _bytes_of(dataset, batch_size), 1)
        self._steps, self._next = steps, -1
        self._ahead = read_ahead(dataset, batch_size, self._one, ())

    def batches(self, start: int, stop: int) -> Batch:
        if start != self._next:
            self.close()
            steps = range(start, max(stop, self._steps))
            self._ahead = read_ahead(self.data, self.size, self._one, steps)
        self._next, taken = stop, list(itertools.islice(self._ahead, stop - start))
        return jax.tree.map(lambda *parts: np.concatenate(parts), *taken)

    def close(self) -> None:
        self._ahead.close()

    def _one(self, step: int) -> Batch:
        return self.read(step, step + 1)


def feed_for(dataset: Dataset, batch_size: int, steps: int) -> Resident:
    if dataset.streams:
        return Streamed(dataset, batch_size, steps)
    return Resident(dataset, batch_size)


def read_ahead(
    dataset: Dataset, batch_size: int, read: Callable[[Any], Batch], items: Sequence[Any]
) -> Generator[Batch, None, None]:
    """`map(read, items)`, in the background if the data streams."""
    if not dataset.streams or not len(items):
        yield from map(read, items)
        return
    import grain  # slow to import

    buffer = int(np.clip(AHEAD_BYTES // _bytes_of(dataset, batch_size), 2, AHEAD_BATCHES))
    options = grain.ReadOptions(min(READERS, buffer), buffer)
    batches = grain.MapDataset.source(items).map(read).to_iter_dataset(options)
    with contextlib.closing(iter(batches)) as iterator:
        yield from iterator


def _bytes_of(dataset: Dataset, batch_size: int) -> int:
    """Of this process's share of a batch, as floats."""
    return 4 * math.prod(dataset.input_shape) * math.ceil(batch_size / jax.process_count())
