"""Gathers columns that are in memory, as arrays or Python objects, into a `Table`."""

import datetime
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import duckdb
import numpy as np
import pyarrow

from zoo_core import InputError
from zoo_core.arrays import Array
from zoo_core.columns import Columns
from zoo_data.roles import has_role
from zoo_data.table import Table, distinct_names

NOTHING = ("NoneType", "NAType", "NaTType", "MaskedConstant")
"""The types that only stand for a missing value. pandas need not be installed."""


class Numeral(str):
    """A number as its source spells it."""

    __slots__ = ()


class Gathered:
    """Each cell keeps its value: a column of several types becomes text."""

    def __init__(self, title: str, options: Columns) -> None:
        self.title, self.options = title, options
        self.first_row = 0
        self.blank_rows = False
        """Whether a row without any value is no row."""
        self._header: list[str] = []
        self._columns: list[Any] = []
        self._wide: dict[str, Array] = {}
        self._categorical: list[int] = []
        self._mixed: list[int] = []

    def add_arrays(self, given: Mapping[Any, Any]) -> None:
        """Arrays or lists with a row per step."""
        arrays = dict(_flattened(given))
        lengths = {name: len(each) for name, each in arrays.items() if _has_rows(each)}
        count = statistics.mode(lengths.values() or [0])
        # Those of another length, such as a file's metadata, are left out unless they have a role.
        if count == 0 or any(size != count and has_role(name) for name, size in lengths.items()):
            found = ", ".join(f"{name} {size:,}" for name, size in lengths.items()) or "none"
            raise InputError(
                f"{self.title}: each array needs a row per step, and the lengths are {found}."
            )
        for name in (name for name, size in lengths.items() if size == count):
            self._add_array(name, arrays[name])

    def add_frame(self, frame: Any) -> None:
        """A table of pandas, with its index, or any that Arrow can take."""
        if not hasattr(frame, "iloc"):
            table = pyarrow.table(frame)
            for name, column in zip(table.column_names, table.columns, strict=True):
                self._add(name, column)
            return
        frame = frame.to_frame() if frame.ndim == 1 else frame
        names, index = list(map(_name, frame.columns)), frame.index
        if any(index.names) or not index.equals(frame.reset_index(drop=True).index):
            for level, name in enumerate(map(_name, index.names)):
                if not name or name not in names:
                    self._add_series(name, index.get_level_values(level))
        for at, name in enumerate(names):
            self._add_series(name, frame.iloc[:, at])

    def add_cells(self, name: str, cells: Sequence[Any]) -> None:
        """Python objects. Dicts give a column for each key."""
        kinds = {kind for kind in set(map(type, cells)) if kind.__name__ not in NOTHING}
        if any(issubclass(kind, Mapping) for kind in kinds):
            rows = [cell if isinstance(cell, Mapping) else {} for cell in cells]
            for key in dict.fromkeys(key for row in rows for key in row):
                self.add_cells(f"{name}.{key}", [row.get(key) for row in rows])
        elif (typed := _typed(cells, kinds)) is not None:
            self._add(name, typed)
        else:
            if any(issubclass(kind, float | np.floating | Numeral) for kind in kinds):
                self._mixed.append(len(self._header))
            mark = self.options.decimal or "."
            self._add(name, pyarrow.array([_text(cell, mark) for cell in cells], pyarrow.string()))

    def table(self, connection: duckdb.DuckDBPyConnection) -> Table:
        """All that was added. DuckDB sees only positions, since it ignores the case of names."""
        names, own = distinct_names(self._header), [f"cell{at}" for at in range(len(self._header))]
        if own:
            rows = connection.from_arrow(pyarrow.table(self._columns, names=own))
        else:
            rows = connection.sql(f"FROM range({max(map(len, self._wide.values()), default=0)})")
        blank = " AND ".join(f"coalesce(trim({each}::VARCHAR), '') = ''" for each in own)
        return Table(
            self.title,
            rows,
            dict(zip(names, own, strict=True)),
            self.options,
            arrays=self._wide,
            categorical=[names[at] for at in self._categorical],
            unnamed=[name for name, given in zip(names, self._header, strict=True) if not given],
            mixed=[names[at] for at in self._mixed],
            first_row=self.first_row,
            blank=blank if self.blank_rows and own else "false",
        )

    def _add(self, name: str, column: Any) -> None:
        if pyarrow.types.is_struct(column.type):
            for field, child in zip(column.type, column.flatten(), strict=True):
                self._add(f"{name}.{field.name}", child)
            return
        if pyarrow.types.is_dictionary(column.type):
            self._categorical.append(len(self._header))
        if pyarrow.types.is_float16(column.type):
            column = column.cast(pyarrow.float32())
        if pyarrow.types.is_null(column.type):
            column = column.cast(pyarrow.string())
        self._header.append(name)
        self._columns.append(column)

    def _add_series(self, name: str, series: Any) -> None:
        if str(series.dtype) == "category":
            self._categorical.append(len(self._header))
        if str(series.dtype).startswith(("Sparse", "category")) or series.dtype.kind in "Oc":
            self.add_cells(name, series.to_numpy(object))
        else:
            self._add(name, pyarrow.array(series, from_pandas=True))

    def _add_array(self, name: str, given: Any) -> None:
        if hasattr(given, "iloc") and given.ndim == 1 and str(given.dtype) != "bool":
            return self._add_series(name, given)
        # Left to itself, NumPy would give a list one type, and round its long whole numbers.
        listed = isinstance(given, list | tuple)
        if listed and not _has_rows(given[0]) and set(map(type, given)) != {bool}:
            return self.add_cells(name, given)
        try:
            array = np.asanyarray(given)
        except ValueError:
            return self.add_cells(name, given)
        hidden = np.ma.getmaskarray(array) if np.ma.is_masked(array) else None
        array, kind = np.asarray(array), array.dtype.kind
        if array.size != len(array):
            if kind not in "biuf":
                return self.add_cells(name, array.tolist())
            self._wide[name] = array if hidden is None else np.where(hidden, np.nan, array)
            return None
        array = array.reshape(len(array))
        if kind in "biuf":
            wide = {"b": np.int64, "i": np.int64, "u": np.uint64}.get(kind)
            array = array.astype(wide or ("f4" if array.itemsize < 8 else "f8"), copy=False)
            mask = None if hidden is None else hidden.ravel()
            return self._add(name, pyarrow.array(array, mask=mask))
        if kind in "Mm":
            unit = np.datetime_data(array.dtype)[0]
            if unit not in ("Y", "M"):
                array = array if (kind, unit) == ("M", "D") else array.astype(f"{kind}8[us]")
                return self._add(name, pyarrow.array(array))
            array = np.where(np.isnat(array), "", array.astype(str))
        cells = array.astype(object)
        if hidden is not None:
            cells[hidden.ravel()] = None
        return self.add_cells(name, cells.tolist())


def _flattened(given: Mapping[Any, Any], prefix: str = "") -> list[tuple[str, Any]]:
    found = []
    for key, each in given.items():
        name = f"{prefix}{key}"
        found += _flattened(each, f"{name}.") if isinstance(each, Mapping) else [(name, each)]
    return found


def _has_rows(given: Any) -> bool:
    sized = hasattr(given, "__len__") and getattr(given, "ndim", 1) > 0
    return sized and not isinstance(given, str | bytes | Mapping)


def _name(label: Any) -> str:
    parts = label if isinstance(label, tuple) else (label,)
    return ".".join(str(part) for part in parts if part not in (None, ""))


def _typed(cells: Sequence[Any], kinds: set[type]) -> Any:
    """An Arrow array, if the cells have one type that it holds exactly."""
    try:
        if any(issubclass(kind, list | tuple | np.ndarray) for kind in kinds):
            lists = [np.asarray(c, np.float64).tolist() if _has_rows(c) else None for c in cells]
            return pyarrow.array(lists)
        plain = (str, int, float, bool, datetime.date, datetime.timedelta)
        if len(kinds) == 1 and kinds <= {*plain}:
            return pyarrow.array(cells, from_pandas=True)
    except (ValueError, TypeError, OverflowError):
        pass  # As text it can be shown, and is refused if it is used as numbers.
    return None


def _text(cell: Any, mark: str) -> str | None:
    if type(cell).__name__ in NOTHING or (isinstance(cell, float | np.floating) and np.isnan(cell)):
        return None
    if isinstance(cell, float | np.floating | Numeral):
        return str(cell).replace(".", mark)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return str(cell).lower() if isinstance(cell, bool | np.bool_) else str(cell)
