"""Reads a log, through the plugin that knows its format."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from zoo_core.columns import Columns
from zoo_core.errors import InputError
from zoo_core.experience.dataset import Dataset
from zoo_core.experience.pooling import recode
from zoo_core.registry import install_command, load_target, registry
from zoo_core.settings import validate
from zoo_core.spaces.pair import Spaces
from zoo_core.storage.code import refuse_in_memory
from zoo_core.storage.patterns import matching_paths


def load_dataset(
    source: object,
    columns: Columns | Mapping[str, Any] | None = None,
    spaces: Spaces | None = None,
) -> Dataset:
    """Read a file, a folder, a glob, a DataFrame or arrays, through the plugin that knows it."""
    if not isinstance(columns, Columns):
        columns = validate(Columns, columns or {}, "columns")
    log = _read(source, columns, spaces)
    return replace(log, groups=None) if columns.pieces == "apart" else log


def _read(source: object, columns: Columns, spaces: Spaces | None) -> Dataset:
    if isinstance(source, Dataset):
        return source if spaces is None else recode(source, spaces)
    if isinstance(source, str | os.PathLike):
        refuse_in_memory(str(source))
        source = Path(source).expanduser()
        if not matching_paths(source):
            raise InputError(f"There is no dataset at {source}.")
    formats = registry().formats.all()
    if not formats:
        raise InputError(f"Reading a dataset needs the data plugin: {install_command('data')}")
    for candidate in formats:
        if candidate.accepts(source):
            dataset: Dataset = load_target(candidate.target)(source, columns, spaces)
            return dataset
    if isinstance(source, Path) and not source.exists():
        raise InputError(f"{source} matches no Parquet files, and only those are read as parts.")
    what = source if isinstance(source, Path) else f"A {type(source).__name__}"
    raise InputError(f"{what} is in no known format: {', '.join(f.name for f in formats)}.")
