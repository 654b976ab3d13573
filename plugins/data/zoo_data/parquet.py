"""Opens a Parquet file, or several parts of one table, as a `Table`."""

import glob
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import duckdb
import pyarrow.parquet

from zoo_core import InputError
from zoo_core.columns import Columns
from zoo_data import cells
from zoo_data.formats import parts_of
from zoo_data.table import Table, distinct_names

PERIODS = {
    "D": "DATE '1970-01-01' + {0}::INT",
    "M": "strftime(DATE '1970-01-01' + to_months({0}::INT), '%Y-%m')",
    "Q": "(1970 + floor({0} / 4)::INT) || 'Q' || ({0} % 4 + 4) % 4 + 1",
    "Y": "1970 + {0}",
}
"""pandas stores a period as its number since 1970."""


def parquet_table(connection: duckdb.DuckDBPyConnection, source: Path, options: Columns) -> Table:
    """The names come from Arrow, since DuckDB changes those that differ only in case."""
    parts = parts_of(source)
    if source.is_dir() and (source / "_delta_log").exists():
        raise InputError(
            f"{source.name} is a Delta table, with old rows among its parts. Export it."
        )
    schemas = [pyarrow.parquet.read_schema(part) for part in parts]
    fields = _fields(source.name, schemas)
    folders = _partitions(source, parts)
    files = ", ".join(cells.literal(glob.escape(str(part.resolve()))) for part in parts)
    how = f"union_by_name = true, hive_partitioning = {bool(folders)}"
    how += ", hive_types_autocast = false" if folders else ""
    stored = {field.name for field in fields}
    ranges = _range_indexes(schemas, stored)
    added = "".join(f", {sql} AS zoo_range_{at}" for at, sql in enumerate(ranges.values()))
    rows = connection.sql(f"SELECT *{added} FROM read_parquet([{files}], {how})")
    found = [(name, f"zoo_range_{at}", False) for at, name in enumerate(ranges)]
    for field, name, kind in zip(fields, rows.columns, rows.types, strict=False):
        found += _leaves(field, field.name, cells.identifier(name), kind)
    found += [(name, cells.identifier(name), False) for name in folders if name not in stored]
    header = [re.sub(r"^__index_level_\d+__$", "", name) for name, _, _ in found]
    names = distinct_names(header)
    return Table(
        source.name,
        rows,
        {name: sql for name, (_, sql, _) in zip(names, found, strict=True)},
        options,
        categorical=[name for name, (_, _, text) in zip(names, found, strict=True) if text],
        unnamed=[name for name, given in zip(names, header, strict=True) if not given],
        first_row=1,
    )


def _fields(title: str, schemas: Sequence[Any]) -> list[Any]:
    """Every column of any part, in the order in which DuckDB gives them."""
    if all(schema.names == schemas[0].names for schema in schemas):
        return list(schemas[0])
    fields = {field.name: field for schema in schemas for field in schema}
    spellings: dict[str, str] = {}
    for name in fields:
        if (other := spellings.setdefault(name.lower(), name)) != name:
            raise InputError(
                f"The parts of {title} differ in their columns, among which are {other!r} and "
                f"{name!r}. Give every part the same columns, in the same order."
            )
    return list(fields.values())


def _leaves(field: Any, name: str, sql: str, kind: Any) -> Iterator[tuple[str, str, bool]]:
    """The name and SQL of each column in this one, and whether it is text."""
    noted = (field.metadata or {}).get(b"ARROW:extension:metadata", b"")
    extension = getattr(field.type, "freq", None) or noted.decode(errors="replace")
    if kind.id == "struct" and pyarrow.types.is_struct(field.type):
        for child, (inner, inner_kind) in zip(field.type, kind.children, strict=False):
            path = f"struct_extract({sql}, {cells.literal(inner)})"
            yield from _leaves(child, f"{name}.{child.name}", path, inner_kind)
    elif period := re.fullmatch(r'(?:\{"freq": ")?([DMQY])(-DEC)?(?:"\})?', extension):
        yield name, f"({PERIODS[period[1]].format(sql)})", False
    else:
        yield name, sql, kind.id == "varchar"


def _partitions(source: Path, parts: Sequence[Path]) -> list[str]:
    """The columns that are kept in folders such as `year=2024`."""
    root = next(each for each in (source, *source.parents) if each.exists())
    below = parts[0].relative_to(root).parts[:-1]
    return [folder.partition("=")[0] for folder in below if "=" in folder]


def _range_indexes(schemas: Sequence[Any], stored: set[str]) -> dict[str, str]:
    """pandas stores an index of evenly spaced whole numbers as just its start and its step."""
    cases: dict[str, str] = defaultdict(str)
    for at, schema in enumerate(schemas):
        notes = json.loads((schema.metadata or {}).get(b"pandas", "{}"))
        for index in notes.get("index_columns", []):
            if isinstance(index, dict) and (index["name"] or index["start"] or index["step"] != 1):
                value = f"{int(index['start'])} + {int(index['step'])} * file_row_number"
                cases[str(index["name"] or "")] += f" WHEN {at} THEN {value}"
    return {name: f"CASE file_index{sql} END" for name, sql in cases.items() if name not in stored}
