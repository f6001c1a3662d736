"""Hands a config's data to the reader of its form."""

import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import NoReturn

import numpy as np

from reglab.base.errors import UsageError, suggest
from reglab.base.home import local_copy
from reglab.base.text import warn
from reglab.data import arrays, embedded, images, originals, splits, tables, tokens
from reglab.data.config import DataConfig
from reglab.data.source import Part, Source, blaming


def read(config: DataConfig, seed: int) -> Source:
    source = _read_path(local_copy(config.path), config) if config.path else _named(config, seed)
    if not isinstance(source.x_train, tables.Table):
        is_npy = str(config.path).lower().endswith(".npy")  # whose target is a file
        keys = {
            "target": config.target and not is_npy,
            "drop": config.drop,
            "categories": config.categories,
            "split": config.group and source.groups is None,
        }
        if key := next(filter(keys.get, keys), None):
            raise UsageError(f"data.{key} names no column of {source.name}")
    if config.test_path:
        source = _with_test(source, local_copy(config.test_path), config)
    is_tokens = config.task == "tokens" or source.y_train is None
    return tokens.examples(source, config) if is_tokens else source


def read_test(path: Path, config: DataConfig, like: tuple, text: Collection[str]) -> Part:
    """The test examples at `path`, or else all of them.

    Images take the shape `like`, and a table's `text` columns are not read as numbers.
    """
    if tables.is_table(path):
        table, y = _read_table(path, config, text), None
        try:
            if config.target and set(config.target) <= set(table.header):
                y = table.targets(config.target, as_numbers=config.target[0] not in text)
        except UsageError as error:  # predictions need no targets
            warn(str(error))
        return Part(table.name, table, y)
    _check_exists(path)
    if arrays.holds_arrays(path):
        return arrays.read_test(path, config)
    if path.is_dir() and not originals.holds_originals(path):
        with blaming(f"cannot read {path}"):
            return images.read_test(path, like) or _unknown(path)
    source = _read_path(path, config)
    pairs = source.pairs()
    return Part(source.name, *pairs.get("test", pairs["train"]))


def _with_test(source: Source, path: Path, config: DataConfig) -> Source:
    train = source.x_train
    if isinstance(train, tables.Table) != tables.is_table(path):
        raise UsageError("data.path and data.test_path must both be tables, or neither")
    if isinstance(train, tables.Table):
        numeric = () if source.y_train.dtype.kind == "U" else config.target
        name, x, y = read_test(path, config, (), set(train.text_columns) - set(numeric))
        if x.sizes.keys() & train.sizes.keys():
            raise UsageError("data.path matches the file of data.test_path; narrow its pattern")
    else:
        name, x, y = read_test(path, config.model_copy(update={"target": ()}), train.shape[1:], ())
        x = x if source.is_sampled else x[:]
    if y is None and source.y_train is not None:
        raise UsageError(
            f"data.test_path: {name} has no targets. Train without it, and then predict "
            "on it with --predictions"
        )
    return dataclasses.replace(source, x_test=x, y_test=y)


def _read_path(path: Path, config: DataConfig) -> Source:
    if tables.is_table(path):
        return _table(path, config)
    _check_exists(path)
    if arrays.holds_arrays(path):
        return arrays.read(path, config)
    if path.is_file() and (config.task == "tokens" or path.suffix.lower() in tokens.SUFFIXES):
        if config.target or config.task not in ("auto", "tokens"):
            raise UsageError(f"{path} is read as text; a table's name ends in .csv or .tsv")
        return tokens.read_text(path, config)
    with blaming(f"cannot read {path}"):
        if originals.holds_originals(path):
            return originals.parse(str(path), originals.unpack(path))
        return (path.is_dir() and images.read(path, config)) or _unknown(path)


def _table(path: Path, config: DataConfig) -> Source:
    if config.task == "tokens":
        raise UsageError(f"{path} is a table, but data.task is tokens; try the table config")
    table = _read_table(path, config, config.categories)
    for key, names in {"drop": config.drop, "categories": config.categories}.items():
        if unknown := [name for name in names if name not in table.header]:
            hint = suggest(unknown[0], table.header)
            raise UsageError(f"data.{key}: there is no column {unknown[0]!r}; {hint}")
    y = table.targets(config.target, as_numbers=config.task == "regression")
    groups = table.groups(config.group) if config.group else None
    words = table.columns[config.target[0]].words if y.ndim == 1 else ()
    return Source(table.name, table, y, standardize="columns", groups=groups, words=words)


def _read_table(path: Path, config: DataConfig, text: Collection[str] = ()) -> tables.Table:
    from reglab.data import tablefiles  # Polars is slow to import

    return tablefiles.read(path, encoding=config.encoding, text=text, drop=config.drop)


def _named(config: DataConfig, seed: int) -> Source:
    if config.name == "digits":
        return embedded.digits()
    if config.name == "teacher":
        return embedded.teacher(config.teacher, np.random.default_rng([splits.TEACHER, seed]))
    from reglab.data import catalog  # TFDS is slow to import

    return catalog.load(config)


def _check_exists(path: Path) -> None:
    if not path.exists():
        hint = "; a pattern must end as a table's name does, such as *.csv" * ("*" in str(path))
        raise UsageError(f"data.path: {path} does not exist{hint}")


def _unknown(path: Path) -> NoReturn:
    raise UsageError(
        f"data.path: {path} is not a .csv, .tsv, .parquet, .npy, .npz or .txt file, a folder of "
        "images, .npy or IDX files, or CIFAR-10's binary archive. For several tables give a "
        "pattern such as 'parts/*.csv', and for any other text set data.task=tokens"
    )
