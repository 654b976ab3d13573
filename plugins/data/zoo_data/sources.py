"""Opens each kind of source as a `Table`. Nothing in a source can name code or another file."""

import contextlib
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from zoo_core import InputError
from zoo_core.arrays import Array, require_memory
from zoo_core.columns import Columns
from zoo_data import objects, records
from zoo_data.formats import format_of
from zoo_data.table import Table, connect, explained
from zoo_data.text_files import as_utf8, text_table


@contextlib.contextmanager
def open_table(source: Any, options: Columns) -> Iterator[Table]:
    """From a file, a DataFrame or a dict of arrays."""
    title = source.name if isinstance(source, Path) else "The data"
    with contextlib.ExitStack() as stack:
        with explained(title):
            if format_of(source) == "csv":
                path = stack.enter_context(as_utf8(source, options.encoding))
                table = text_table(stack.enter_context(connect()), title, path, options)
            else:
                table = _typed(stack.enter_context(connect()), title, source, options)
        yield table


def _typed(
    connection: duckdb.DuckDBPyConnection, title: str, source: Any, options: Columns
) -> Table:
    gathered = objects.Gathered(title, options)
    match format_of(source):
        case "parquet":
            from zoo_data.parquet import parquet_table

            return parquet_table(connection, source, options)
        case "xlsx":
            records.add_sheet(gathered, source)
        case "jsonl":
            records.add_lines(gathered, source)
        case "dataframe":
            gathered.add_frame(source)
        case "npz":
            gathered.add_arrays(_npz(source))
        case "hdf5":
            gathered.add_arrays(_hdf5(source))
        case "arrays":
            gathered.add_arrays(source)
        case _:
            what = source if isinstance(source, Path) else f"A {type(source).__name__}"
            raise InputError(
                f"{what} is no table: give CSV, TSV, .xlsx, JSON Lines, Parquet, .npz or HDF5."
            )
    return gathered.table(connection)


def _npz(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            require_memory(sum(member.file_size for member in archive.infolist()), path.name)
        with np.load(path, allow_pickle=False) as file:
            return dict(file)
    except (ValueError, zipfile.BadZipFile, EOFError, MemoryError) as error:
        raise InputError(f"{path.name} is not an .npz file of plain arrays: {error}") from error


def _hdf5(path: Path) -> dict[str, Array]:
    import h5py

    with h5py.File(path, "r") as file:
        check_hdf5(file, path.name)
        found = {name: item for name, item in file.items() if isinstance(item, h5py.Dataset)}
        if not found:
            raise InputError(
                f"{path.name} has no arrays at its top level. If it is Minari's, give its folder."
            )
        return {
            name: (item.asstr() if h5py.check_string_dtype(item.dtype) else item)[()]
            for name, item in found.items()
        }


def check_hdf5(file: Any, title: str) -> None:
    """Refuse an open HDF5 file that reaches into other files, or would not fit in memory."""
    import h5py

    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    total = 0
    for name, link in links.items():
        item: Any = file[name] if isinstance(link, h5py.HardLink) else None
        stored = isinstance(item, h5py.Dataset)
        if isinstance(link, h5py.ExternalLink) or (stored and (item.external or item.is_virtual)):
            raise InputError(f"{title}: {name!r} points into another file. Copy the data in.")
        total += item.nbytes if stored else 0
    require_memory(total, title)
