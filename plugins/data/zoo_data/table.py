"""Named columns from any source, fetched in one pass as numbers or labels."""

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn, TypeAlias

import duckdb
import numpy as np
import pyarrow

from zoo_core import InputError
from zoo_core.arrays import Array
from zoo_core.columns import Columns
from zoo_data import cells, dates
from zoo_data.column import Arrays, Column, Numbers, Texts

Reading: TypeAlias = Literal["number", "number or code", "flag", "label", "moment"]
"""`number or code` gives minus infinity for a cell such as `007` or `1E2`."""
NUMERIC = ("number", "number or code")
SAMPLE_ROWS, SAMPLE_CELLS = 1000, 20_000
BATCH_ROWS = 100_000
TWO_WAYS = r"^\s*[-+−]?[1-9]\d?\d?[{}]\d\d\d\s*$"
"""With these marks, a number that has either decimals or thousands."""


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
    unnamed: Sequence[str] = ()
    """The columns that the source gives no name."""
    mixed: Sequence[str] = ()
    """The columns of text in which the source has numbers, written here with a decimal point."""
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
        self._kept: Array | slice = slice(None)
        self._observed: dict[str, list[str]] = {}
        shown = dict.fromkeys(self.mixed, ".")
        self._marks = cells.DecimalMarks(self.options.decimal, self.separator, shown)
        rows = min(SAMPLE_ROWS, max(SAMPLE_CELLS // max(len(self.header), 1), 20))
        with explained(self.title):
            top = self._select([self.blank, *map(self._text, self.names)]).limit(rows).fetchall()
        if not (top := [row for row in top if not row[0]]):
            raise InputError(f"{self.title} has no rows of data.")
        self.top = {name: [row[at].strip() for row in top] for at, name in enumerate(self.names, 1)}
        """The first cells of each column. They suggest a reading, which every cell must fit."""

    @property
    def header(self) -> list[str]:
        """Every column's name."""
        return [*self.names, *self.arrays]

    def observe(self, names: Iterable[str]) -> None:
        """Take these as observations, which may be missing.

        As numbers they then have NaN only for a missing value, and infinity for a word. If all the
        first cells are missing, later ones are the sample.
        """
        for name in (name for name in names if name in self.names and not self.holds_arrays(name)):
            self._observed[name] = []
            if not self.sample(name):
                with explained(self.title):
                    filled = self._select([self._text(name)]).filter(
                        f"NOT {cells.no_number_sql('c0')}"
                    )
                    self._observed[name] = [cell.strip() for (cell,) in filled.limit(20).fetchall()]

    def sample(self, name: str) -> set[str]:
        """The different values among a column's first cells."""
        found = {*self.top.get(name, ()), *self._observed.get(name, ())} - {""}
        return found - cells.without_value(found)

    def guess(self, name: str) -> Reading:
        """Numbers if any of the first cells is one, so that a stray word is an error."""
        if self.holds_arrays(name):
            return "number"
        sample = self.sample(name)
        return "number" if not sample or any(map(cells.marks_of, sample)) else "label"

    def looks_like(self, name: str, pattern: re.Pattern[str]) -> bool:
        """Whether the first cells all have this form."""
        sample = self.sample(name)
        return bool(sample) and all(map(pattern.fullmatch, sample))

    def holds_arrays(self, name: str) -> bool:
        """Whether each cell is several numbers."""
        return name in self.arrays or self._types[name].id in ("list", "array")

    def is_text(self, name: str) -> bool:
        """Whether the source leaves it open what the cells are."""
        return name in self.names and self._types[name].id in ("varchar", "enum")

    def is_real(self, name: str) -> bool:
        """Whether the source declares the cells to be floats."""
        return name in self.names and self._types[name].id in ("float", "double")

    def fetch(
        self, wanted: Mapping[str, Reading], written: Collection[str] = ()
    ) -> dict[str, Column]:
        """These columns, without the rows that hold nothing. `written` ones also as labels."""
        for name, reading in wanted.items():
            if reading in ("label", "moment") and self.holds_arrays(name):
                raise InputError(f"{self.title}: column {name!r} holds arrays, not single values.")
        scalars = [(name, reading) for name, reading in wanted.items() if name in self.names]
        texts = [name for name, reading in scalars if reading in NUMERIC and self.is_text(name)]
        for name in texts:
            self._marks.learn(name, self.top[name])
        columns = self._stream([*scalars, *((name, "label") for name in written)], settled=False)
        fetched = {column.name: column for column in columns[: len(scalars)]}
        unsettled = [name for name in texts if self._marks.of(name) is None]
        if again := [name for name in unsettled if np.isposinf(fetched[name].values).any()]:
            self._settle_marks(again)
            second = self._stream([(name, wanted[name]) for name in again], settled=True)
            fetched |= {column.name: column for column in second}
        for column in columns[len(scalars) :]:
            fetched[column.name].written = column
        return fetched | {n: Column(n, self.arrays[n]) for n in wanted if n in self.arrays}

    def texts(self) -> dict[str, pyarrow.ChunkedArray]:
        """Every column as it is written, in the rows that `fetch` gives."""
        with explained(self.title):
            found = self._select(map(self._text, self.names)).to_arrow_reader(BATCH_ROWS).read_all()
        return {
            name: texts if isinstance(self._kept, slice) else texts.take(self._kept)
            for name, texts in zip(self.names, found.columns, strict=False)
            if name not in self.unnamed or any(map(str.strip, texts.unique().to_pylist()))
        }

    def place(self, position: int) -> str:
        """Where a fetched row is, for a message."""
        return f"{self.title}, row {self.row_number(position)}"

    def row_number(self, position: int) -> int:
        """What the user calls a fetched row."""
        at = position if isinstance(self._kept, slice) else self._kept[position]
        return self.first_row + int(at)

    def cell(self, name: str, position: int) -> str:
        """A fetched cell as it is written."""
        if name in self.arrays:
            return np.array2string(self.arrays[name][position], threshold=8)
        at = self.row_number(position) - self.first_row
        [(cell,)] = self._select([f"{self.names[name]}::VARCHAR"]).limit(1, at).fetchall()
        return str(cell or "")

    def refuse(self, name: str, position: int, complaint: str, if_empty: str = "") -> NoReturn:
        """Stop at a cell, quoting it before the complaint."""
        where, cell = f"{self.place(position)}, column {name!r}", self.cell(name, position)
        if not cell.strip():
            raise InputError(f"{where} is empty. {if_empty or 'Fill it in.'}")
        raise InputError(f"{where}: {cell[:60]!r} {complaint}")

    def refuse_any(self, name: str, wrong: Array, complaint: str, if_empty: str = "") -> None:
        """Refuse the first of a column's cells that are `wrong`, if there is one."""
        if wrong.any():
            self.refuse(name, int(wrong.argmax()), complaint, if_empty)

    def _select(self, expressions: Iterable[str]) -> duckdb.DuckDBPyRelation:
        named = [f"{sql} AS c{at}" for at, sql in enumerate(expressions)]
        return self.relation.project(", ".join(named or ["*"]))

    def _text(self, name: str) -> str:
        sql = self.names[name]
        if self.is_real(name):
            sql = f"CASE WHEN NOT isnan({sql}) THEN {sql} END"
        return f"coalesce({sql}::VARCHAR, '')"

    def _stream(self, wanted: Sequence[tuple[str, Reading]], settled: bool) -> list[Column]:
        sinks = [Numbers(), Numbers(), *(self._sink(*each) for each in wanted)]
        checks = [f"({check})::TINYINT" for check in (self.blank, self.overflow)]
        selected = [*checks, *(self._sql(*each, settled) for each in wanted)]
        with explained(self.title):
            for batch in self._select(selected).to_arrow_reader(BATCH_ROWS):
                for sink, chunk in zip(sinks, batch.columns, strict=True):
                    sink.add(chunk)
        empty, overflowing = (sink.column("").values != 0 for sink in sinks[:2])
        if empty.any():
            self._kept = np.flatnonzero(~empty)
        for position in np.flatnonzero(overflowing[self._kept])[:1]:
            raise InputError(
                f"{self.place(position)} has more cells than the header, or a quote that is never "
                f"closed. A cell that holds a {self.separator!r} needs a pair of quotes."
            )
        columns = []
        for name, _ in wanted:
            columns.append(column := sinks.pop(2).column(name))
            column.values = column.values[self._kept]
        return columns

    def _settle_marks(self, names: Sequence[str]) -> None:
        """Look through these columns for a cell that shows the mark, and else ask for it."""
        for name in names:
            self._marks.learn(name, self._matching(name, r"\d[.,]|[.,]\d", TWO_WAYS.format(".,")))
        ambiguous = TWO_WAYS.format(".,".replace(self._marks.usual, ""))
        for name in names:
            if self._marks.of(name) is None and (found := self._matching(name, ambiguous)):
                raise InputError(
                    f"{self.title}, column {name!r}: {found[0]!r} could have decimals or "
                    "thousands. Give the decimal mark: --decimal . or --decimal ,"
                )

    def _matching(self, name: str, pattern: str, but: str = "^$") -> list[str]:
        test = f"regexp_matches(c0, '{pattern}') AND NOT regexp_matches(c0, '{but}')"
        with explained(self.title):
            found = self._select([self._text(name)]).filter(test).limit(20).fetchall()
        return [cell for (cell,) in found]

    def _sql(self, name: str, reading: Reading, settled: bool) -> str:
        sql, text = self.names[name], f"{self.names[name]}::VARCHAR"
        if self.holds_arrays(name):
            return sql
        if reading == "label":
            return self._text(name)
        if reading == "moment":
            timed = self._types[name].id.startswith(("date", "timestamp", "interval"))
            written = dates.moment_sql(text, self.options.time_format)
            value = f"epoch_us({sql})::DOUBLE" if timed else written
        elif not self.is_text(name):
            value = f"try_cast({sql} AS DOUBLE)"
        elif reading == "flag":
            number = f"try_cast(replace({text}, ',', '.') AS DOUBLE)"
            # A mask has a flag for each action, and comparing is far quicker than parsing.
            usual = (
                f"WHEN {text} = '{word}' THEN {flag}" for word, flag in cells.USUAL_FLAGS.items()
            )
            value = f"CASE {' '.join(usual)} ELSE coalesce({number}, {cells.truth_sql(text)}) END"
        elif (words := {cell.lower() for cell in self.sample(name)}) and words <= {*cells.TRUTH}:
            value = cells.truth_sql(text)
        else:
            value = self._marks.sql(name, text, settled)
            if reading == "number or code":
                # Comparisons are much quicker than the pattern, and rule most cells out.
                likely = f"{text} < '!' OR ({text} >= '00' AND {text} < '0:')"
                letter = f"contains({text}, 'E') OR contains({text}, 'e')"
                likely += f" OR (({letter}) AND NOT contains({text}, '.'))"
                code = rf"regexp_matches({text}, '^\s*(0\d|\d+[eE]\d+\s*$)')"
                padded = f"CASE WHEN {likely} THEN {code} END"
                value = f"CASE WHEN {padded} THEN '-inf'::DOUBLE ELSE {value} END"
        if name in self._observed and reading in NUMERIC:
            spelt = self.is_text(name)
            missing = cells.no_number_sql(self._text(name)) if spelt else f"{sql} IS NULL"
            return f"coalesce({value}, CASE WHEN {missing} THEN 'nan' ELSE 'inf' END::DOUBLE)"
        return f"coalesce({value}, 'nan')"

    def _sink(self, name: str, reading: Reading) -> Numbers | Texts | Arrays:
        if self.holds_arrays(name):
            return Arrays()
        return Texts() if reading == "label" else Numbers()


def connect() -> duckdb.DuckDBPyConnection:
    """A database of its own, in memory."""
    # Without these, DuckDB may download extensions and spill into the working folder.
    quiet = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    frugal: dict[str, Any] = {
        "threads": 1,
        "temp_directory": "",
        "enable_external_file_cache": False,
    }
    connection = duckdb.connect(config=quiet | frugal)
    return connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")


def distinct_names(header: Iterable[str]) -> list[str]:
    """A name for every column. A second of one name stays visible, so that its use is refused."""
    given, names = list(header), dict[str, None]()
    for at, name in enumerate(given, 1):
        if not name:
            name = f"column_{at}"
            while name in given:
                name += "_"
        while name in names:
            name += " "
        names[name] = None
    return list(names)


@contextlib.contextmanager
def explained(title: str, *more: type[Exception]) -> Iterator[None]:
    """Turn a library's complaint about a source into an input error."""
    try:
        yield
    except InputError:
        raise
    except (duckdb.Error, pyarrow.ArrowException, OSError, UnicodeError, *more) as error:
        lines = str(error).partition("Possible ")[0].splitlines()
        cause = " ".join(line for line in lines[:4] if not line.startswith("Original Line"))
        if isinstance(error, UnicodeError) or re.search("not utf-8 encoded|UTF-16", str(error)):
            cause = (
                "it is in another encoding. Save it as CSV UTF-8, or give --encoding: cp1252 for "
                "Excel's plain CSV, utf-16 for its Unicode text."
            )
        raise InputError(
            f"Cannot read {title}: {cause.removeprefix('Invalid Input Error: ')[:300]}"
        ) from error
