"""Opens each kind of source as a `Table`. Nothing in a source can name code or another file."""

import glob
import re
import statistics
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import duckdb
import numpy as np

from zoo_core.arrays import Array, require_memory
from zoo_core.columns import Columns
from zoo_core.errors import InputError
from zoo_data import cells
from zoo_data.formats import format_of
from zoo_data.roles import has_role
from zoo_data.table import Table, explained

MAX_COLUMNS = 5000
HEADER_WITHIN = 100
DIALECT = (
    "auto_detect = false, header = false, null_padding = true, strict_mode = false, "
    "parallel = false, comment = '', hive_partitioning = false"
)


def open_table(source: Any, options: Columns) -> Table:
    """From a file, a DataFrame or a dict of arrays."""
    kind = format_of(source)
    title = source.name if isinstance(source, Path) else "The data"
    with explained(title):
        match kind:
            case "csv":
                return _text_file(source, options)
            case "parquet":
                rows = _connect().read_parquet(_exactly(source), hive_partitioning=False)
                texts = rows.select_types(["VARCHAR"]).columns if "VARCHAR" in rows.types else []
                return _typed(title, rows, options, first_row=1, categorical=texts)
            case "dataframe":
                connection = _connect().register("frame", source)
                types = zip(
                    getattr(source, "columns", []), getattr(source, "dtypes", []), strict=False
                )
                labelled = [
                    str(name) for name, kind in types if str(kind).lower().startswith("categor")
                ]
                return _typed(title, connection.table("frame"), options, categorical=labelled)
            case "npz":
                return _arrays(title, _npz(source), options)
            case "hdf5":
                return _arrays(title, _hdf5(source), options)
            case "arrays":
                return _arrays(title, source, options)
    raise InputError(f"{source} is no table: give CSV, TSV, Parquet, .npz or HDF5.")


def _connect() -> duckdb.DuckDBPyConnection:
    # Without these, DuckDB may download extensions and spill into the working folder.
    quiet = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    frugal: dict[str, Any] = {
        "threads": 1,
        "temp_directory": "",
        "enable_external_file_cache": False,
    }
    connection = duckdb.connect(config=quiet | frugal)
    return connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")


def _exactly(path: Path) -> str:
    """DuckDB takes a name for a pattern."""
    return glob.escape(str(path.resolve()))


def _typed(title: str, rows: duckdb.DuckDBPyRelation, options: Columns, **more: Any) -> Table:
    names = {name: cells.identifier(name) for name in rows.columns}
    return Table(title, rows, names, options, **more)


def _text_file(path: Path, options: Columns) -> Table:
    if path.stat().st_size == 0:
        raise InputError(f"{path.name} is empty.")
    connection = _connect()
    file = f"{cells.literal(_exactly(path))}, encoding = '{options.encoding}', {DIALECT}"
    lines = f"FROM read_csv({file}, sep = '\x01', quote = '', columns = {{line: 'VARCHAR'}})"
    separator, width = _separator(connection.sql(lines).limit(HEADER_WITHIN).fetchall())
    if width > MAX_COLUMNS:
        raise InputError(f"{path.name} has over {MAX_COLUMNS:,} columns. Use .npz or Minari.")
    if path.suffix.lower() != ".gz":
        # DuckDB keeps what it has read until it meets a limit. It cannot let go of unzipped text.
        connection.execute(f"SET memory_limit = '{200 + width // 2}MB'")
    # One column to spare catches a row with too many cells, wherever in the file it is.
    columns = [f"cell{at}" for at in range(width + 1)]
    types = ", ".join(f"{column}: 'VARCHAR'" for column in columns)
    rows = connection.sql(
        f"FROM read_csv({file}, sep = '{separator}', quote = '\"', escape = '\"', "
        f"columns = {{{types}}})"
    )
    top = [
        [cells.label(cell or "") for cell in row] for row in rows.limit(HEADER_WITHIN).fetchall()
    ]
    at = _header_position(path, top)
    named = [(name, column) for name, column in zip(top[at], columns, strict=True) if name]
    names: dict[str, str] = {}
    for name, column in named:
        # A second column of one name stays visible, so that using the name can be refused.
        while name in names:
            name += " "
        names[name] = column
    width = columns.index(named[-1][1]) + 1
    # A quote that is never closed takes the rows below it into its cell.
    row = cells.literal(rf"\n([^\n]*[{separator}]){{{min(width - 1, 100)}}}")
    whole, beyond = (f"concat({', '.join(each)})" for each in (columns, columns[width:]))
    swallowed = f"CASE WHEN contains({whole}, chr(10)) THEN regexp_matches({whole}, {row}) END"
    return Table(
        path.name,
        rows.limit(2**62, at + 1),
        names,
        options,
        separator=separator,
        first_row=at + 2,
        blank=rf"NOT regexp_matches({whole}, '\S')",
        overflow=rf"regexp_matches({beyond}, '\S') OR ({swallowed}) IS TRUE",
    )


def _separator(rows: list[tuple[str | None]]) -> tuple[str, int]:
    """The one that most lines have, and the most cells in a line.

    DuckDB's own guess takes decimal commas for separators, and misreads `"a";"b"`.
    """
    lines = re.sub(r'"[^"]*"(?=[,;\t|\n]|$)', "", "\n".join(row or "" for (row,) in rows)).split(
        "\n"
    )
    found = {each: sum(each in line for line in lines) for each in "\t;|,"}
    separator = max(found, key=found.__getitem__) if any(found.values()) else ","
    return separator, 1 + max(line.count(separator) for line in lines)


def _header_position(path: Path, top: list[list[str]]) -> int:
    """Titles and notes above the header fill few cells."""
    filled = [sum(map(bool, row)) for row in top]
    if not any(filled):
        raise InputError(f"{path.name} is empty.")
    usual = statistics.median_high(count for count in filled if count)
    return next(at for at, count in enumerate(filled) if count > usual / 2)


def _arrays(title: str, given: Mapping[Any, Any], options: Columns) -> Table:
    try:
        arrays = {str(name): np.asarray(values) for name, values in given.items()}
    except ValueError as error:
        raise InputError(f"{title}: the rows of an array differ in shape. {error}") from error
    lengths = {name: len(array) for name, array in arrays.items() if array.ndim}
    count = statistics.mode(lengths.values() or [0])
    # Arrays of another length, such as a file's metadata, are left alone unless they have a role.
    if count == 0 or any(size != count and has_role(name) for name, size in lengths.items()):
        found = ", ".join(f"{name} {size:,}" for name, size in lengths.items()) or "none"
        raise InputError(f"{title}: each array needs a row per step, and the lengths are {found}.")
    scalars, wide = {}, {}
    for name in (name for name, size in lengths.items() if size == count):
        array = arrays[name]
        if array.size == count:
            scalars[name] = _for_duckdb(array.reshape(count))
        elif array.dtype.kind in "biuf":
            wide[name] = array
    if not scalars:
        wide_only = _connect().sql(f"FROM range({count})")
        return Table(title, wide_only, {}, options, arrays=wide)
    return _typed(title, _connect().register("f", scalars).table("f"), options, arrays=wide)


def _for_duckdb(array: Array) -> Array:
    if array.dtype.kind in "biuf":
        return np.ascontiguousarray(array, np.float64 if array.dtype.kind == "f" else np.int64)
    texts = array.astype(str).astype(object)
    texts[np.isin(texts, ("None", "nan", "NaT")) & (array.dtype.kind in "OM")] = ""
    return texts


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
