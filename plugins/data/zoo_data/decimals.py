"""Which decimal mark each column of text has."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from zoo_data import cells

TWO_WAYS = r"^\s*[-+−]?[1-9]\d?\d?[{}]\d\d\d\s*$"
"""With these marks, a number that has either decimals or thousands."""


@dataclass
class DecimalMarks:
    """A column's own cells show its mark.

    Until they do, only what reads as decimals in the rest of the table is read. Any other cell
    with a digit comes out as infinity, which calls for a look at the whole column.
    """

    given: str | None
    separator: str
    shown: dict[str, str] = field(default_factory=dict)

    def learn(self, name: str, texts: Iterable[str]) -> None:
        """Take note of the mark that some cells of a column show."""
        if name not in self.shown and (mark := cells.decimal_mark(texts)):
            self.shown[name] = mark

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
            return cells.number_sql(cell, mark or self.usual or ".")
        unsettled = f"CASE WHEN regexp_matches({cell}, '[0-9]') THEN 'inf'::DOUBLE END"
        number = cells.number_sql(cell, self.usual or ".", unsettled)
        if self.usual:
            return number
        return f"CASE WHEN contains({cell}, '.') THEN {unsettled} ELSE {number} END"
