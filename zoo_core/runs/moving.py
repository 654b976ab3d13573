"""Finds the files that a run names after the project around it has been moved or copied."""

import glob
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

NAMED_FILE = re.compile(r"(?s)(.*?)(:\w[\w.-]*)?")


def relocated(tree: Any, old: str | None, new: Path) -> Any:
    """A record's absolute paths, for a run folder that was at `old` and is now at `new`."""
    if isinstance(tree, dict):
        return {key: relocated(item, old, new) for key, item in tree.items()}
    if isinstance(tree, list):
        return [relocated(item, old, new) for item in tree]
    if not (isinstance(tree, str) and Path(tree).is_absolute()):
        return tree
    place, name = NAMED_FILE.fullmatch(tree).groups("")  # type: ignore[union-attr]
    pattern = glob.escape(place) != place and not os.path.lexists(place)
    literal: Callable[[str], str] = glob.escape if pattern else str
    if old is None:
        # Format 1 did not record its folder: look for ever shorter ends of the path above the run.
        parts = () if exists(place) else Path(place).parts
        ends = [Path(*parts[start:]) for start in range(1, len(parts))]
        candidates = [str(folder / end) for end in ends for folder in new.parents]
    elif Path(old).anchor == Path(place).anchor:
        beside = os.path.normpath(Path(literal(str(new)), os.path.relpath(place, literal(old))))
        # A copy works with its own files. A folder above the run, such as /, stays if it is there.
        candidates = [] if new.is_relative_to(beside) and exists(place) else [beside]
    else:
        candidates = []
    return next(filter(exists, candidates), place) + name


def exists(place: str) -> bool:
    """Whether there is such a path, or one that matches it as a glob."""
    return os.path.exists(place) or any(glob.iglob(place, recursive=True))  # noqa: PTH110, PTH207 - any text may come here.
