"""Opens CSV and its relatives as a `Table`."""

import codecs
import contextlib
import glob
import gzip
import re
import shutil
import statistics
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import duckdb

from zoo_core import InputError
from zoo_core.arrays import require_memory
from zoo_core.columns import Columns
from zoo_data import cells
from zoo_data.table import Table, distinct_names, explained

MAX_COLUMNS = 5000
HEADER_WITHIN = 100
# With this `nullstr`, an empty cell is '' and one that its line lacks is NULL.
DIALECT = (
    "auto_detect = false, header = false, null_padding = true, strict_mode = false, "
    "parallel = false, comment = '', hive_partitioning = false, nullstr = '\x02'"
)


@contextlib.contextmanager
def as_utf8(path: Path, encoding: str) -> Iterator[Path]:
    """The file itself if DuckDB can read it, and else an unzipped copy in UTF-8."""
    suffix = path.suffix.lower()
    if codecs.lookup(encoding).name.startswith("utf-8") and suffix != ".zip":
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="zoo-") as folder:
        copy = Path(folder, "text.csv")
        damaged = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
        with explained(path.name, *damaged), contextlib.ExitStack() as files:
            if suffix == ".zip":
                member = _only_member(files.enter_context(zipfile.ZipFile(path)), path.name)
                text = member.open(encoding=encoding, newline="")
            elif suffix == ".gz":
                text = gzip.open(path, "rt", encoding=encoding, newline="")  # noqa: SIM115
            else:
                text = path.open(encoding=encoding, newline="")
            with text, copy.open("w", encoding="utf-8", newline="") as target:
                shutil.copyfileobj(text, target)
        yield copy


def _only_member(archive: zipfile.ZipFile, title: str) -> zipfile.Path:
    found = [
        each
        for each in archive.infolist()
        if not (each.is_dir() or re.search(r"(^|/)(\.|__MACOSX)", each.filename))
    ]
    tables = [each for each in found if each.filename.lower().endswith((".csv", ".tsv"))]
    tables = tables or [each for each in found if Path(each.filename).suffix in ("", ".txt")]
    if len(tables) != 1:
        held = ", ".join(each.filename for each in found[:5]) or "nothing"
        raise InputError(f"{title} should hold one CSV file, and holds {held}. Unzip it.")
    require_memory(tables[0].file_size, title)
    return zipfile.Path(archive, tables[0].filename)


def text_table(
    connection: duckdb.DuckDBPyConnection, title: str, path: Path, options: Columns
) -> Table:
    """Every cell is text, until a reading is asked for."""
    if path.stat().st_size == 0:
        raise InputError(f"{title} is empty.")
    file = f"{cells.literal(glob.escape(str(path.resolve())))}, {DIALECT}"
    lines = f"FROM read_csv({file}, sep = '\x01', quote = '', columns = {{line: 'VARCHAR'}})"
    first_lines = connection.sql(lines).limit(HEADER_WITHIN).fetchall()
    separator, width = _separator(first_lines)
    if width > MAX_COLUMNS:
        raise InputError(f"{title} has over {MAX_COLUMNS:,} columns. Use .npz or Minari.")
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
        [cells.label(cell) for cell in row if cell is not None]
        for row in rows.limit(HEADER_WITHIN).fetchall()
    ]
    at = header_position(title, top)
    quoted = next((line for (line,) in reversed(first_lines) if line), "").startswith('"')
    header = ["", *top[at]] if _has_row_names(top[at], top[at + 1 :], quoted) else top[at]
    header = header[:width]
    names = distinct_names(header)
    named = max(position for position, name in enumerate(header, 1) if name)
    # A quote that is never closed takes the rows below it into its cell.
    row = cells.literal(rf"\n([^\n]*[{separator}]){{{min(named - 1, 100)}}}")
    whole, beyond = (f"concat({', '.join(each)})" for each in (columns, columns[named:]))
    swallowed = f"CASE WHEN contains({whole}, chr(10)) THEN regexp_matches({whole}, {row}) END"
    longer = rf"CASE WHEN cell{len(header)} IS NOT NULL THEN regexp_matches({beyond}, '\S') END"
    return Table(
        title,
        rows.limit(2**62, at + 1),
        dict(zip(names, columns, strict=False)),
        options,
        unnamed=[name for name, given in zip(names, header, strict=True) if not given],
        separator=separator,
        first_row=at + 2,
        blank=rf"CASE WHEN cell0 >= '!' THEN false ELSE NOT regexp_matches({whole}, '\S') END",
        overflow=f"({longer}) IS TRUE OR ({swallowed}) IS TRUE",
    )


def _separator(rows: list[tuple[str | None]]) -> tuple[str, int]:
    """The one that most lines have, and the most cells in a line.

    DuckDB's own guess takes decimal commas for separators, and misreads `"a";"b"`.
    """
    text = "\n".join(row or "" for (row,) in rows)
    lines = re.sub(r'"[^"]*"(?=[,;\t|\n]|$)', "", text).split("\n")
    found = {each: sum(each in line for line in lines) for each in "\t;|,"}
    separator = max(found, key=found.__getitem__) if any(found.values()) else ","
    return separator, 1 + max(line.count(separator) for line in lines)


def header_position(title: str, top: Sequence[Sequence[object]]) -> int:
    """Titles and notes above the header fill few cells."""
    filled = [sum(cell not in ("", None) for cell in row) for row in top]
    if not any(filled):
        raise InputError(f"{title} is empty.")
    usual = statistics.median_high(count for count in filled if count)
    at = next(at for at, count in enumerate(filled) if count > usual / 2)
    # Of two columns, the first may have no header.
    unnamed_first = at > 0 and usual == 2 and len(top[at - 1]) == 2 and top[at - 1][1]
    return at - 1 if unnamed_first else at


def _has_row_names(header: list[str], rows: list[list[str]], quoted: bool) -> bool:
    """R's `write.table` starts each row with its name, for which the header has no cell."""
    rows = [row for row in rows if any(row)]
    if not rows or any(len(row) != len(header) + 1 for row in rows):
        return False
    names = [row[0] for row in rows]
    counted = names == [str(at + 1) for at in range(len(names))] and len(names) > 1
    distinct = len(set(names)) == len(names)
    return distinct and (quoted or counted) and all(header) and any(row[-1] for row in rows)
