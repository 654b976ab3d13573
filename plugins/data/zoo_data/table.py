"""Named columns from any source, fetched in one pass as numbers or labels."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NoReturn, TypeAlias

import duckdb
import numpy as np
import pyarrow

from zoo_core.arrays import Array
from zoo_core.columns import Columns
from zoo_core.errors import InputError
from zoo_data import cells
from zoo_data.column import Arrays, Column, Numbers, Sink, Texts

Reading: TypeAlias = Literal["number", "label", "moment"]
SAMPLE_ROWS, SAMPLE_CELLS = 1000, 20_000
BATCH_ROWS = 100_000


@dataclass
class Table:
    """A DuckDB relation whose columns have `names`, and `arrays` whose cells are arrays."""

    title: str
    relation: duckdb.DuckDBPyRelation
    names: dict[str, str]
    """The SQL for each column of the relation, by the user's name for it."""
    options: Columns
    arrays: Mapping[str, Array] = field(default_factory=dict)
    categorical: Sequence[str] = ()
    """The columns that the source itself declares to be labels."""
    separator: str = ""
    """Of a text file."""
    first_row: int = 0
    """What the user calls the first row of the relation."""
    blank: str = "false"
    """SQL for a row that holds nothing."""
    overflow: str = "false"
    """SQL for a row with more cells than the header."""

    def __post_init__(self) -> None:
        self._types = dict(zip(self.names, self._select(self.names.values()).types, strict=False))
        self._filled: Array | None = None
        self._mark: str = self.options.decimal or "."
        rows = min(SAMPLE_ROWS, max(SAMPLE_CELLS // len(self.header), 20))
        with explained(self.title):
            texts = [f"{sql}::VARCHAR" for sql in self.names.values()]
            top = self._select([self.blank, *texts]).limit(rows).fetchall()
        if all(row[0] for row in top):
            raise InputError(f"{self.title} has no rows of data.")
        self._sample = {
            name: [cell for row in top if (cell := (row[at] or "").strip())]
            for at, name in enumerate(self.names, 1)
        }

    @property
    def header(self) -> list[str]:
        """Every column's name."""
        return [*self.names, *self.arrays]

    def guess(self, name: str) -> Reading:
        """Numbers if any of the first cells is one, so that a stray word is an error."""
        if name in self.arrays or self._holds_arrays(name):
            return "number"
        sample = set(self._sample[name])
        return "number" if not sample or any(map(cells.marks_of, sample)) else "label"

    def looks_like(self, name: str, pattern: re.Pattern[str]) -> bool:
        """Whether the first cells all have this form."""
        sample = self._sample.get(name, [])
        return bool(sample) and all(map(pattern.fullmatch, sample))

    def fetch(self, wanted: Mapping[str, Reading]) -> dict[str, Column]:
        """These columns, without the rows that hold nothing."""
        scalars = {name: reading for name, reading in wanted.items() if name in self.names}
        self._settle_mark([name for name in scalars if scalars[name] == "number"])
        sinks: list[Sink] = [Numbers(), Numbers(), *map(self._sink, scalars, scalars.values())]
        checks = [f"({check})::TINYINT" for check in (self.blank, self.overflow)]
        selected = [*checks, *map(self._sql, scalars, scalars.values())]
        with explained(self.title):
            for batch in self._select(selected).to_arrow_reader(BATCH_ROWS):
                for sink, chunk in zip(sinks, batch.columns, strict=True):
                    sink.add(chunk)
        empty, overflowing = (sink.column("").values != 0 for sink in sinks[:2])
        if empty.any():
            self._filled = np.flatnonzero(~empty)
        for position in np.flatnonzero(overflowing[self._kept])[:1]:
            raise InputError(
                f"{self.place(position)} has more cells than the header, or a quote that is never "
                f"closed. A cell that holds a {self.separator!r} needs a pair of quotes."
            )
        fetched = {name: Column(name, self.arrays[name]) for name in wanted if name in self.arrays}
        for name in scalars:
            column = fetched[name] = sinks.pop(2).column(name)
            column.values = column.values[self._kept]
        return fetched

    def texts(self) -> dict[str, Array]:
        """Every column as it is written, in the rows that `fetch` gives."""
        with explained(self.title):
            rows = self._select(f"coalesce({sql}::VARCHAR, '')" for sql in self.names.values())
            found = rows.fetchnumpy().values()
        return {name: texts[self._kept] for name, texts in zip(self.names, found, strict=False)}

    def place(self, position: int) -> str:
        """Where a fetched row is, for a message."""
        return f"{self.title}, row {self.row_number(position)}"

    def row_number(self, position: int) -> int:
        """What the user calls a fetched row."""
        return self.first_row + int(position if self._filled is None else self._filled[position])

    def refuse(self, name: str, position: int, complaint: str, if_empty: str = "") -> NoReturn:
        """Stop at a cell, quoting it before the complaint."""
        where = f"{self.place(position)}, column {name!r}"
        if name in self.arrays:
            cell = np.array2string(self.arrays[name][position], threshold=8)
        else:
            at = self.row_number(position) - self.first_row
            [(cell,)] = self._select([f"{self.names[name]}::VARCHAR"]).limit(1, at).fetchall()
        if not (cell or "").strip():
            raise InputError(f"{where} is empty. {if_empty or 'Fill it in.'}")
        raise InputError(f"{where}: {cell[:60]!r} {complaint}")

    @property
    def _kept(self) -> Array | slice:
        return slice(None) if self._filled is None else self._filled

    def _select(self, expressions: Iterable[str]) -> duckdb.DuckDBPyRelation:
        named = [f"{sql} AS c{at}" for at, sql in enumerate(expressions)]
        return self.relation.project(", ".join(named or ["*"]))

    def _holds_arrays(self, name: str) -> bool:
        return self._types[name].id in ("list", "array")

    def _is_text(self, name: str) -> bool:
        return self._types[name].id in ("varchar", "enum")

    def _settle_mark(self, names: Sequence[str]) -> None:
        if self.options.decimal is not None:
            return
        texts = list(filter(self._is_text, names))
        sample = {cell: name for name in texts for cell in self._sample[name]}
        if texts and not {*"".join(sample)} & {*".,"}:
            sample = self._first_marked(texts)
        mark = cells.decimal_mark(sample, self.separator)
        if mark is None:
            cell = next(each for each in sample if cells.marks_of(each) and {*each} & {*".,"})
            raise InputError(
                f"{self.title}, column {sample[cell]!r}: {cell!r} could have decimals or "
                "thousands. Give the decimal mark: --decimal . or --decimal ,"
            )
        self._mark = mark

    def _first_marked(self, names: Sequence[str]) -> dict[str, str]:
        """The cells of the first rows with a point or a comma, which may be far down."""
        texts = [f"{self.names[name]}::VARCHAR" for name in names]
        row = f"concat({', '.join(f'c{at}' for at in range(len(names)))})"
        with explained(self.title):
            marked = self._select(texts).filter(f"regexp_matches({row}, '[.,]')")
            rows = marked.limit(max(SAMPLE_CELLS // len(names), 20)).fetchall()
        return {cell: name for each in rows for name, cell in zip(names, each, strict=True) if cell}

    def _sql(self, name: str, reading: Reading) -> str:
        sql = self.names[name]
        if self._holds_arrays(name):
            if reading != "number":
                raise InputError(f"{self.title}: column {name!r} holds arrays, not single values.")
            return sql
        if reading == "label":
            return f"coalesce({sql}::VARCHAR, '')"
        if reading == "moment":
            moment = cells.moment_sql(f"{sql}::VARCHAR", self.options.time_format)
            return f"coalesce({moment}, 'nan')"
        if self._is_text(name):
            return f"coalesce({cells.number_sql(f'{sql}::VARCHAR', self._mark)}, 'nan')"
        return f"coalesce(try_cast({sql} AS DOUBLE), 'nan')"

    def _sink(self, name: str, reading: Reading) -> Sink:
        if self._holds_arrays(name):
            return Arrays()
        return Texts() if reading == "label" else Numbers()


@contextlib.contextmanager
def explained(title: str) -> Iterator[None]:
    """Turn a library's complaint about a source into an input error."""
    try:
        yield
    except InputError:
        raise
    except (duckdb.Error, pyarrow.ArrowException, OSError) as error:
        lines = str(error).partition("Possible ")[0].splitlines()
        cause = " ".join(line for line in lines[:4] if not line.startswith("Original Line"))
        if "not utf-8 encoded" in str(error) or "UTF-16" in str(error):
            cause = "it is in another encoding. Save it as CSV UTF-8, or give --encoding."
        raise InputError(
            f"Cannot read {title}: {cause.removeprefix('Invalid Input Error: ')[:300]}"
        ) from error
