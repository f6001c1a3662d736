"""Turns a text, or an array of token ids, into examples for next-token prediction."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reglab.base.digest import sha256
from reglab.base.errors import UsageError
from reglab.data.config import DataConfig
from reglab.data.source import Source, blaming, check_size
from reglab.data.splits import how_many
from reglab.tasks import Tokens

SUFFIXES = (".txt", ".text", ".md", ".rst")
MOST_HELD = 2**20  # tokens in a split that is cut by `auto`
MAX_VOCABULARY = 2**22


def read_text(path: Path, config: DataConfig) -> Source:
    """Its bytes in UTF-8, without a byte-order mark, and with any line ending as a newline."""
    check_size(path, path.stat().st_size)
    with blaming(f"cannot read {path} as {config.encoding} text, which data.encoding can change"):
        content = path.read_text(config.encoding).removeprefix("\ufeff").encode()
        if b"\0" in content:
            raise ValueError("it holds zero bytes. Save token ids as an .npy file")
    return Source(str(path), np.frombuffer(content, np.uint8), known=Tokens(256))


def examples(source: Source, config: DataConfig) -> Source:
    """A source of ids as one of examples, each with its next tokens."""
    given, has_targets = source.arrays(), source.y_train is not None
    axes = (2,) if has_targets else (1, 2)
    for name, ids in given.items():
        if ids.dtype.kind not in "iu" or ids.ndim not in axes or not ids.size:
            raise UsageError(
                f"{source.name}: tokens are integers on one axis, or in rows as any targets are, "
                f"but {name} is {ids.dtype}{list(ids.shape)}"
            )
    task = Tokens(_vocabulary(source, config))
    arrays: dict[str, Any] = {}
    if not has_targets:
        for split, ids in _stretches(source, config).items():
            stride = 1 if split == "train" else config.context
            arrays[f"x_{split}"], arrays[f"y_{split}"] = windows(source.name, ids, config, stride)
    digest = None if config.samples(source.x_train.nbytes) else sha256(given)
    return dataclasses.replace(source, **arrays, known=task, digest=digest, is_sampled=True)


def _stretches(source: Source, config: DataConfig) -> dict[str, np.ndarray]:
    """Each split is one stretch of the tokens, so no window has a part in two of them."""
    parts = {split: ids for split, (ids, _) in source.pairs().items()}
    for split, wanted in (("test", config.test), ("val", config.validation)):
        if (ids := parts["train"]).ndim == 1 and split not in parts and wanted:
            held = how_many(wanted, len(ids) / config.context, 0.1, MOST_HELD / config.context)
            parts["train"], parts[split] = np.split(ids, [-max(held, 1) * config.context - 1])
    return parts


def _vocabulary(source: Source, config: DataConfig) -> int:
    size = config.vocabulary or (source.known and source.known.outputs)
    if not size:
        size = 1 + max(int(ids.max()) for ids in source.arrays().values())
        if (least := min(ids.min() for ids in source.arrays().values())) < 0:
            raise UsageError(f"{source.name}: token ids start at 0, but one is {least}")
    if not 1 < size <= MAX_VOCABULARY:
        raise UsageError(f"{source.name}: the vocabulary must have 2 to 2²² ids, not {size:,}")
    return size


def windows(
    name: str, ids: np.ndarray, config: DataConfig, stride: int
) -> tuple[np.ndarray, np.ndarray]:
    """Views of the examples and of their next tokens. A row of ids is one example already."""
    if ids.ndim == 1:
        if len(ids) <= config.context:
            raise UsageError(
                f"{name} leaves {len(ids):,} tokens in a split, too few for "
                f"data.context={config.context}"
            )
        ids = sliding_window_view(ids, config.context + 1)[::stride]
    return ids[:, :-1], ids[:, 1:]
