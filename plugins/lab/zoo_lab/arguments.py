"""Checks on a command's arguments that several commands share."""

import operator
import os
from pathlib import Path
from typing import Any

from zoo_core import InputError


def require_count(value: Any, flag: str, most: int = 10_000) -> None:
    """Refuse what is not a sensible number of seeds, trials or episodes."""
    whole = hasattr(value, "__index__") and not isinstance(value, bool)
    if not whole or not 1 <= operator.index(value) <= most:
        raise InputError(f"{flag} is {value!r}: it should be a whole number from 1 to {most:,}.")


def output_path(out: str | os.PathLike[str], suffix: str, mark: bytes) -> Path:
    """Where to write a file. Only one that zoo made, and so begins with `mark`, is replaced."""
    path = Path(out).expanduser().resolve()
    if path.suffix.lower() != suffix or path.is_dir():
        raise InputError(f"--out is {os.fspath(out)!r}: it should name a {suffix} file.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} to write in.")
    if path.exists():
        with path.open("rb") as file:
            if mark not in file.read(2000):
                raise InputError(
                    f"{path} is there already, and zoo did not make it. Choose another --out."
                )
    return path
