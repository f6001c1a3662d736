"""Hands a config's data to the reader of its form."""

import dataclasses
from collections.abc import Collection
from pathlib import Path

import numpy as np

from reglab.base.errors import UsageError, suggest
from reglab.base.home import local_copy
from reglab.base.text import warn
from reglab.data import arrays, embedded, images, originals, splits, tables, tokens
from reglab.data.config import DataConfig
from reglab.data.source import Source, reading


def read(config: DataConfig, seed: int) -> Source:
    source = _read_path(local_copy(config.path), config) if config.path else _named(config, seed)
    is_table = isinstance(source.x_train, tables.Table)
    unused = {
        "target": not is_table and not str(config.path).lower().endswith(".npy"),
        "drop": not is_table,
        "categories": not is_table,
        "group": source.groups is None,
    }
    if key := next((key for key in unused if unused[key] and getattr(config, key)), None):
        raise UsageError(f"data.{key.replace('group', 'split')} names no column of {source.name}")
    if config.test_path:
        like, text = ((), source.x_train.text_columns) if is_table else (source.x_train.shape, ())
        own = config if is_table else config.model_copy(update={"target": ()})
        test = read_test(local_copy(config.test_path), own, like[1:], text)
        if isinstance(test.x_train, tables.Table) != is_table:
            raise UsageError("data.path and data.test_path must both be tables, or neither")
        if is_table and test.x_train.sizes.keys() & source.x_train.sizes.keys():
            raise UsageError("data.path matches the file of data.test_path; narrow its pattern")
        if test.y_train is None and source.y_train is not None:
            raise UsageError(
                f"data.test_path: {test.name} has no targets. Train without it, and then predict "
                "on it with --predictions"
            )
        x_test = test.x_train if is_table or source.is_sampled else test.x_train[:]
        source = dataclasses.replace(source, x_test=x_test, y_test=test.y_train)
    is_tokens = config.task == "tokens" or source.y_train is None
    return tokens.examples(source, config) if is_tokens else source


def read_test(path: Path, config: DataConfig, like: tuple, text: Collection[str]) -> Source:
    """As `x_train` and `y_train`: the test examples at `path`, or else all, with any targets.

    Images take the shape `like`, and a table's `text` columns are not read as numbers.
    """
    if tables.is_table(path):
        table, y = _read_table(path, config, text), None
        try:
            if config.target and set(config.target) <= set(table.header):
                y = table.targets(config.target)
        except UsageError as error:  # predictions need no targets
            warn(str(error))
        return Source(table.name, table, y)
    _check_exists(path)
    if arrays.holds_arrays(path):
        return arrays.read_test(path, config)
    if path.is_dir() and not originals.holds_originals(path):
        with reading(path):
            return images.read_test(path, like) or _unknown(path)
    source = _read_path(path, config)
    if source.x_test is None:
        return source
    return Source(source.name, source.x_test, source.y_test)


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
    with reading(path):
        if originals.holds_originals(path):
            return originals.parse(str(path), originals.unpack(path))
        return (path.is_dir() and images.read(path, config)) or _unknown(path)


def _table(path: Path, config: DataConfig) -> Source:
    if config.task == "tokens":
        raise UsageError(f"{path} is a table, but data.task is tokens; try the table config")
    table = _read_table(path, config, config.categories)
    for key in ("drop", "categories"):
        for name in set(getattr(config, key)) - set(table.header):
            raise UsageError(
                f"data.{key}: there is no column {name!r}; {suggest(name, table.header)}"
            )
    y, groups = table.targets(config.target), table.groups(config.group) if config.group else None
    return Source(table.name, table, y, standardize="columns", groups=groups)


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


def _unknown(path: Path) -> Source:
    raise UsageError(
        f"data.path: {path} is not a .csv, .tsv, .parquet, .npy, .npz or .txt file, a folder of "
        "images, .npy or IDX files, or CIFAR-10's binary archive. For several tables give a "
        "pattern such as 'parts/*.csv', and for any other text set data.task=tokens"
    )
