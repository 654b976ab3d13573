"""The files of a user's own code, found without importing any."""

import contextlib
import hashlib
import inspect
import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path

INSTALLED = {"site-packages", "dist-packages"}
IMPORT = re.compile(r"^[ \t]*(?:from +(\w+)|import +([^#\n]+))", re.MULTILINE)


def code_files(code: object) -> set[Path]:
    """The file behind `path.py:name`, `module:name` or a function, and what it imports nearby."""
    waiting: list[Path] = []
    if isinstance(code, str):
        place = re.sub(r"(?s)(:\w+)\s*\(.*\)$", r"\1", code).rpartition(":")[0]  # A wrapper's call.
        if place.endswith(".py"):
            waiting.append(Path(place).expanduser().absolute())
        else:
            waiting += _files_of(place, _found_in(place))
    else:
        with contextlib.suppress(TypeError):
            file = Path(inspect.getfile(getattr(code, "func", code)))  # type: ignore[arg-type]
            if not INSTALLED & set(file.parts):
                waiting.append(file.absolute())
    found, searched = set[Path](), set[tuple[str, Path]]()
    while waiting:
        if (file := waiting.pop()) not in found and os.path.isfile(file):  # noqa: PTH113 - it never raises.
            found.add(file)
            places = set(itertools.product(imported_by(file), [file.parent, *import_folders()]))
            waiting += [each for name, at in places - searched for each in _files_of(name, [at])]
            searched |= places
    return found


def digests(files: Iterable[Path]) -> dict[str, str]:
    """A hash of each file, by its path."""
    return {str(file): hashlib.sha256(file.read_bytes()).hexdigest() for file in sorted(files)}


def import_folders() -> list[Path]:
    """Where the user's own modules lie: the working folder, and beside the running script."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    beside = script and Path(script).name != "__main__.py"
    return [Path.cwd(), *([Path(script).absolute().parent] if script and beside else [])]


def _found_in(module: str) -> list[Path]:
    """Also where an editable package lies. Looking for a top-level name imports nothing."""
    with contextlib.suppress(ImportError, ValueError):
        spec = find_spec(module.partition(".")[0])
        if spec and spec.origin and spec.has_location:
            origin = Path(spec.origin)
            return [] if INSTALLED & set(origin.parts) else [origin.parents[bool(spec.parent)]]
    return import_folders()


def imported_by(file: Path) -> set[str]:
    """The top-level modules that a source file imports."""
    lines = IMPORT.findall(file.read_text("utf-8", "replace"))
    return {name for line in lines for name in re.findall(r"(?:^|,) *(\w+)", "".join(line))}


def _files_of(name: str, folders: list[Path]) -> Iterator[Path]:
    top = name.partition(".")[0]
    for folder in folders if top.isidentifier() and top != "zoo_core" else ():
        yield folder / f"{top}.py"
        # A virtual environment is often called env, as is an environment's module.
        if not (folder / top / "pyvenv.cfg").exists():
            yield from (folder / top).rglob("*.py")
