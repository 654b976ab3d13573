"""What a cell of text means, as SQL for DuckDB: a number, a moment or a label."""

import re
import unicodedata
from collections.abc import Iterable

SPACES = " \t\u00a0\u202f"
GROUPED = {
    ".": r"[-+]?[1-9]\d{0,2}([,' \u00a0\u202f]\d{3})+(\.\d*)?",
    ",": r"[-+]?[1-9]\d{0,2}([.' \u00a0\u202f]\d{3})+(,\d*)?",
}
"""A number with its thousands set apart, by decimal mark."""
PLAIN = {mark: rf"[-+]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?" for mark in GROUPED}
NUMBER_LIKE = re.compile(r"[-+\u2212(]?[$€£¥]?\s?[-+]?[\d.,'\s]*\d\s?[-%)$€£¥]?")
NO_VALUE = re.compile(r"n/?a|nan|null|#(n/a|div/0!|name\?|null!|num!|ref!|value!)")
TRUTH = {"true": 1, "yes": 1, "false": 0, "no": 0}
TIME_FORMATS = (
    *("%Y-%m", "%Y/%m", "%m.%Y", "%b %Y"),
    *(day + hour for day in ("%d.%m.%Y", "%d %b %Y") for hour in ("", " %H:%M", " %H:%M:%S")),
)
"""Beside ISO 8601, the ways to write a date that cannot be read in two ways."""
MONTH = re.compile(r"(0?[1-9]|1[0-2])\.(19|20)\d\d")
"""A date that would pass for a number, and sort by its month."""
TIME_OF_DAY = re.compile(r"\d\d?:[^/-]+")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def literal(text: str) -> str:
    """Text as an SQL constant."""
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    """A name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def marks_of(cell: str) -> set[str]:
    """The decimal marks under which this cell is a number."""
    cell = cell.strip(SPACES).replace("\u2212", "-")
    return {mark for mark in GROUPED if re.fullmatch(f"{PLAIN[mark]}|{GROUPED[mark]}", cell)}


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """The mark that these cells use, or None where they could be read both ways.

    `1,234` is open to both. So is `1.234`, but only where semicolons suggest a decimal comma.
    """
    marks = {cell: marks_of(cell) for cell in set(cells) if "," in cell or "." in cell}
    votes = [sum(found == {mark} for found in marks.values()) for mark in ".,"]
    if any(votes):
        return "." if votes[0] >= votes[1] else ","
    doubtful = any(found and ("," in cell or separator == ";") for cell, found in marks.items())
    return None if doubtful else "."


def number_sql(cell: str, mark: str) -> str:
    """A DOUBLE, or NULL. Each slower reading is tried only where the quicker ones fail."""
    tidy = f"replace(trim({cell}, {literal(SPACES)}), '\u2212', '-')"
    pattern = GROUPED[mark].replace(r"\u00a0\u202f", "\u00a0\u202f")
    digits = f"regexp_replace({tidy}, '[^-0-9{mark}]', '', 'g')"
    grouped = f"CASE WHEN regexp_full_match({tidy}, {literal(pattern)}) THEN {digits} END"
    # With a decimal comma, a point that does not set thousands apart must spoil the number.
    to_point = "translate({}, ',.', '.x')" if mark == "," else "{}"
    truth = " ".join(f"WHEN '{word}' THEN {value}" for word, value in TRUTH.items())
    casts = [f"try_cast({to_point.format(each)} AS DOUBLE)" for each in (cell, tidy, grouped)]
    slower = f"coalesce(CASE lower({tidy}) {truth} END, {casts[1]}, {casts[2]})"
    return f"CASE WHEN {casts[0]} IS NULL THEN {slower} ELSE {casts[0]} END"


def moment_sql(cell: str, time_format: str | None) -> str:
    """Microseconds since 1970, or since midnight, as a DOUBLE; or NULL."""
    cell = f"trim({cell})"
    if time_format is not None:
        return f"epoch_us(try_strptime({cell}, {literal(time_format)}))::DOUBLE"
    readings = {
        # Left to itself, DuckDB reads 15/01/24 as a day in the year 15.
        r"^\d{4}[-/]\d+[-/]": f"try_cast({cell} AS TIMESTAMPTZ)",
        r"\d{4}": f"try_strptime({cell}, [{', '.join(map(literal, TIME_FORMATS))}])",
        r"^\d+:": f"try_cast({cell} AS TIME)",
    }
    cases = (
        f"CASE WHEN regexp_matches({cell}, '{shape}') THEN epoch_us({reading}) END"
        for shape, reading in readings.items()
    )
    return f"coalesce({', '.join(cases)})::DOUBLE"


def label(cell: str) -> str:
    """A label without what editors and spreadsheets add or change."""
    text = unicodedata.normalize("NFC", cell).strip(SPACES + "\0\r\n")
    if text.startswith("'") and text[1:].startswith(FORMULA_STARTS):
        return text[1:]
    return text.lower() if text.lower() in ("true", "false") else text


def inert(text: str) -> str:
    """Text that a spreadsheet will not run as a formula. `label` undoes this."""
    risky = text.lstrip(" ").startswith(FORMULA_STARTS) and not marks_of(text)
    return f"'{text}" if risky else text
