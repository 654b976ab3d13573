"""Reads the files that give a row at a time: Excel's workbooks, and JSON Lines."""

import contextlib
import datetime
import itertools
import json
import warnings
import zipfile
from pathlib import Path
from typing import Any

from zoo_core import InputError
from zoo_core.arrays import require_memory
from zoo_data import cells
from zoo_data.objects import Gathered, Numeral
from zoo_data.table import explained
from zoo_data.text_files import HEADER_WITHIN, header_position

EXPANSION = 4
"""About how many bytes of Python objects a byte of JSON or XML becomes."""


def add_lines(gathered: Gathered, path: Path) -> None:
    """An object in each line. Numbers keep their spelling, as in a CSV file."""
    require_memory(EXPANSION * path.stat().st_size, path.name)
    decoder = json.JSONDecoder(parse_float=Numeral, parse_int=Numeral)
    columns: dict[str, list[Any]] = {}
    count = 0
    with path.open(encoding=gathered.options.encoding) as file:
        for count, line in enumerate(file, 1):
            try:
                row = decoder.decode(line.lstrip("\ufeff").strip() or "{}")
            except (ValueError, RecursionError) as error:
                row = getattr(error, "msg", error)
            if not isinstance(row, dict):
                why = f" ({row})" if isinstance(row, str) else ""
                raise InputError(f"{path.name}, line {count} is not one whole JSON object{why}.")
            for name, cell in row.items():
                column = columns.setdefault(name, [])
                if len(column) < count - 1:
                    column += [None] * (count - 1 - len(column))
                column.append(cell)
    for name in list(columns):
        column = columns.pop(name)
        gathered.add_cells(cells.label(name), column + [None] * (count - len(column)))
    gathered.first_row, gathered.blank_rows = 1, True


def add_sheet(gathered: Gathered, path: Path) -> None:
    """The values that Excel last computed. No formula or macro is run."""
    import openpyxl  # type: ignore[import-untyped]

    damaged = (zipfile.BadZipFile, KeyError, ValueError, TypeError, SyntaxError)
    # openpyxl warns of the styles and extensions that it passes over.
    with explained(path.name, *damaged), warnings.catch_warnings(action="ignore"):
        with zipfile.ZipFile(path) as archive:
            require_memory(EXPANSION * sum(each.file_size for each in archive.filelist), path.name)
        book = openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)
        with contextlib.closing(book):
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs state a wrong size.
            rows = list(_chosen(book.worksheets, gathered.options.sheet, path.name).values)
    at = header_position(path.name, rows[:HEADER_WITHIN])
    for name, *column in itertools.zip_longest(*rows[at:]):
        if name is not None or any(cell is not None for cell in column):
            gathered.add_cells(cells.label("" if name is None else str(name)), _days(column))
    gathered.first_row, gathered.blank_rows = at + 2, True


def _chosen(sheets: list[Any], wanted: str | None, title: str) -> Any:
    if wanted is None:
        sheets = [each for each in sheets if each.sheet_state == "visible"] or sheets
        # A sheet of notes has one cell in a row.
        tables = ([each for each in sheets if _has_rows(each, width)] for width in (2, 1))
        found = next(filter(None, tables), sheets[:1])
    else:
        found = [each for each in sheets if each.title == wanted]
    if len(found) != 1:
        names = ", ".join(repr(each.title) for each in found or sheets)
        raise InputError(f"{title} has the sheets {names}. Choose one with --sheet.")
    return found[0]


def _has_rows(sheet: Any, width: int) -> bool:
    """A table has a header and a row."""
    filled = (row for row in sheet.values if sum(cell is not None for cell in row) >= width)
    return len(list(itertools.islice(filled, 2))) == 2


def _days(column: list[Any]) -> list[Any]:
    """Excel has one type for dates and times: a column without a time of day holds dates."""
    if any(isinstance(c, datetime.datetime) and c.time() != datetime.time() for c in column):
        return column
    return [cell.date() if isinstance(cell, datetime.datetime) else cell for cell in column]
