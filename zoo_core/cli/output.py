"""What a command answers."""

import io
import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Output:
    """A command's result: `data` is printed under `--json`, and `text` otherwise.

    `exit_code` is the command's status, and `error` tells standard error why it failed. Set `exact`
    if the text is data, such as CSV: a pipe or file then gets it as UTF-8, with nothing escaped.
    """

    data: Any
    text: str
    exit_code: int = 0
    error: str | None = None
    exact: bool = False

    def show(self, as_json: bool) -> int:
        """Print the data if `as_json`, or else the text, and give the exit status."""
        if self.exact and not as_json:
            use_utf8_in_pipes()
        if text := json.dumps(self.data, indent=2, allow_nan=False) if as_json else self.text:
            print(text, flush=True)
        if self.error:
            print(f"zoo: {self.error}", file=sys.stderr)
        return self.exit_code


def use_utf8_in_pipes() -> None:
    """Write standard output as zoo writes files, unless it is a terminal. Windows uses cp1252."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors, newline="\n")


def table(rows: Iterable[Sequence[object]], indent: str = "") -> str:
    """`rows` as text in left-aligned columns, each line after `indent`."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(c.ljust(w) for c, w in zip(row, widths, strict=True)) for row in cells)
    return "\n".join(indent + line.rstrip() for line in lines)
