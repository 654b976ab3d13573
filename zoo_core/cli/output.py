"""What a command answers."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Output:
    """The same result for programs and for people."""

    data: Any
    text: str
    exit_code: int = 0
    error: str | None = None
    """Why the command failed, for standard error."""

    def show(self, as_json: bool) -> int:
        """Print it, and give the exit status."""
        if text := json.dumps(self.data, indent=2, allow_nan=False) if as_json else self.text:
            print(text, flush=True)
        if self.error:
            print(f"zoo: {self.error}", file=sys.stderr)
        return self.exit_code


def table(rows: Iterable[Sequence[object]], indent: str = "") -> str:
    """Left-aligned columns."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(c.ljust(w) for c, w in zip(row, widths, strict=True)) for row in cells)
    return "\n".join(indent + line.rstrip() for line in lines)
