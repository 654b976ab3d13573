"""What a cell of text means: a number, a flag, a label or nothing."""

import itertools
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

SPACES = " \t\u00a0\u202f"
GROUPED = {
    ".": r"[-+]?[1-9]\d{0,2}([,' \u00a0\u202f]\d{3})+(\.\d*)?",
    ",": r"[-+]?[1-9]\d{0,2}([.' \u00a0\u202f]\d{3})+(,\d*)?",
}
"""A number with its thousands set apart, by decimal mark."""
PLAIN = {mark: rf"[-+]?(\d+[{mark}]?\d*|[{mark}]\d+)([eE][-+]?\d+)?" for mark in GROUPED}
VOTES = 25
"""The mark of most of so many cells holds, and a cell with the other is refused."""
NUMBER_LIKE = re.compile(r"[-+\u2212(]?[$€£¥]?\s?[-+]?[\d.,'\s]*\d\s?[-%)$€£¥]?")
NO_VALUE = re.compile(
    r"(?i)[<(\[]?(n[/.]?a\.?|-?nan|null)[>)\]]?|(?-i:NaT|\\N)|undefined|\((blank|empty|missing)\)"
    r"|#(n/a|na|nv|div/0!|name\?|null!|num!|ref!|value!)|\?+|\.+"
    "|[-\u2013\u2014]+"
)
"""How programs and people write that a value is missing."""
SHORT_LABELS = {"NA", "Na", "na", "None", "-", "--", "?", "."}
"""Of those, the ones that are labels in a column that its source declares to be text."""
NO_NAME = re.compile(r"(?i)[<(\[]?(none|nil|missing|unknown)[>)\]]?")
"""These may be a category, but name no episode."""
TRUTH = {"true": 1, "yes": 1, "false": 0, "no": 0}
USUAL_FLAGS = {"0": 0, "1": 1, "false": 0}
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


def number_sql(cell: str, mark: str, otherwise: str | None = None) -> str:
    """A DOUBLE, or NULL. Each slower reading is tried only where the quicker ones fail.

    `otherwise` takes the place of the reading with thousands set apart.
    """
    tidy = f"replace(trim({cell}, {literal(SPACES)}), '\u2212', '-')"
    pattern = GROUPED[mark].replace(r"\u00a0\u202f", "\u00a0\u202f")
    digits = f"regexp_replace({tidy}, '[^-0-9{mark}]', '', 'g')"
    grouped = f"CASE WHEN regexp_full_match({tidy}, {literal(pattern)}) THEN {digits} END"
    # With a decimal comma, a point that does not set thousands apart must spoil the number.
    to_point = "translate({}, ',.', '.x')" if mark == "," else "{}"
    casts = [f"try_cast({to_point.format(each)} AS DOUBLE)" for each in (cell, tidy, grouped)]
    number = f"coalesce({casts[0]}, {casts[1]}, {otherwise or casts[2]})"
    # DuckDB reads `1_2` as 12.
    return f"CASE WHEN contains({cell}, '_') THEN NULL ELSE {number} END"


@dataclass
class DecimalMarks:
    """A column's own cells show its mark.

    Until they do, only what reads as decimals in the rest of the table is read. Any other cell
    with a digit comes out as infinity, which calls for a look at the whole column.
    """

    given: str | None
    separator: str
    shown: dict[str, str]

    def learn(self, name: str, texts: Iterable[str]) -> None:
        """Take note of the mark that some cells of a column show. `1,234` and `1.234` show none."""
        if name not in self.shown:
            found = (marks_of(cell) for cell in dict.fromkeys(texts) if "," in cell or "." in cell)
            if marks := list(itertools.islice((each for each in found if len(each) == 1), VOTES)):
                self.shown[name] = "." if marks.count({"."}) >= marks.count({","}) else ","

    def of(self, name: str) -> str | None:
        """The column's mark, if it is settled."""
        # Where commas separate and points are decimal, no comma is decimal.
        american = self.separator == "," and set(self.shown.values()) == {"."}
        return self.given or self.shown.get(name) or ("." if american else None)

    @property
    def usual(self) -> str:
        """The table's one mark, or nothing. Semicolons suggest that it is no point."""
        marks = set(self.shown.values()) or {"" if self.separator == ";" else "."}
        return marks.pop() if len(marks) == 1 else ""

    def sql(self, name: str, cell: str, settled: bool) -> str:
        """The number in a cell. `settled` says that no cell of the column reads in two ways."""
        if (mark := self.of(name)) or settled:
            return number_sql(cell, mark or self.usual or ".")
        unsettled = f"CASE WHEN regexp_matches({cell}, '[0-9]') THEN 'inf'::DOUBLE END"
        number = number_sql(cell, self.usual or ".", unsettled)
        if self.usual:
            return number
        return f"CASE WHEN contains({cell}, '.') THEN {unsettled} ELSE {number} END"


def no_number_sql(text: str) -> str:
    """Whether a cell among numbers is empty, or says that its value is missing."""
    pattern = literal(f"None|{NO_VALUE.pattern}|")
    return f"({text} = '' OR regexp_full_match(trim({text}, {literal(SPACES)}), {pattern}))"


def truth_sql(cell: str) -> str:
    """1 or 0 for a word such as `true` or `no`, or NULL."""
    words = " ".join(f"WHEN '{word}' THEN {value}" for word, value in TRUTH.items())
    return f"CASE lower(trim({cell}, {literal(SPACES)})) {words} END::DOUBLE"


def label(cell: str) -> str:
    """A label without what editors and spreadsheets add or change."""
    text = unicodedata.normalize("NFC", cell).strip(SPACES + "\0\r\n")
    if text.startswith("'") and text[1:].startswith(FORMULA_STARTS):
        return text[1:]
    return text.lower() if text.lower() in ("true", "false") else text


def without_value(labels: Iterable[str]) -> set[str]:
    """Those of a column's labels that stand for a missing value."""
    labels = set(labels)
    found = set(filter(NO_VALUE.fullmatch, labels))
    if "+" in labels:
        found -= {"-", "--"}
    # Among `Low` and `High`, or `5mg` and `10mg`, it is a level. Among `low` and `high`, or
    # among numbers, Python wrote it.
    if "None" in labels:
        others = labels - found - {"None"}
        starts = "".join(each[0] for each in others)
        if starts.islower() or all(map(marks_of, others)):
            found.add("None")
    return found


def inert(text: str) -> str:
    """Text that a spreadsheet will not run as a formula. `label` undoes this."""
    risky = text.lstrip(" ").startswith(FORMULA_STARTS) and not marks_of(text)
    return f"'{text}" if risky else text
