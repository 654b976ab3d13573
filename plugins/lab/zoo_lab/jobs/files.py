"""The user's files that a job needs: finding them, telling when they change, and moving them."""

import contextlib
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo_core import InputError
from zoo_core.arrays import require_memory
from zoo_core.runs import POLICY, RECORD
from zoo_core.storage import IN_MEMORY, code_files, import_folders, matching_paths, name_of


def convert(tree: Any, leaf: Callable[[Any], Any]) -> Any:
    """A config with each of its leaves converted."""
    if isinstance(tree, Mapping):
        return {key: convert(item, leaf) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return [convert(item, leaf) for item in tree]
    return leaf(tree)


def by_name(options: Mapping[str, Any]) -> dict[str, Any]:
    """A config that names its paths and its code in full, wherever they have a name."""

    def named(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, str):
            return str(Path(value).expanduser()) if value.startswith("~/") else value
        return name_of(value) if callable(value) and IN_MEMORY not in name_of(value) else value

    # An MDP's arguments reach its factory as they are.
    return {k: v if k.endswith("mdp_args") else convert(v, named) for k, v in options.items()}


def find_files(options: Mapping[str, Any], extra: Iterable[str | os.PathLike[str]]) -> set[Path]:
    """The files that a config names, the user's modules that its code imports, and `extra`."""
    found: set[Path] = set()

    def visit(value: Any) -> None:
        if isinstance(value, str | os.PathLike):
            if ":" in str(value):
                found.update(code_files(str(value)))
            paths = [str(value), f"{value}/{POLICY}", f"{value}/{RECORD}"]
            found.update(_absolute(path) for path in paths if value and os.path.isfile(path))  # noqa: PTH113 - any text may come here.
        elif callable(value):
            found.update(code_files(value) - {_defined_in(value)})

    convert({key: value for key, value in options.items() if key != "columns"}, visit)
    log = [_absolute(options["dataset"])] if isinstance(options.get("dataset"), str) else []
    for path in [*(log and (matching_paths(log[0]) or log)), *map(_absolute, extra)]:
        if not path.exists():
            raise InputError(f"There is no file or folder {path} to send.")
        found.update(filter(Path.is_file, [path, *path.rglob("*")]))
    return {path for path in found if "__pycache__" not in path.parts}


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 - links keep their place.


def _defined_in(code: object) -> Path | None:
    """An object travels pickled, so the rest of its own file decides nothing."""
    file = getattr(inspect.getmodule(code), "__file__", None)
    return Path(file).absolute() if file else None


@dataclass(eq=False)
class Parcel:
    """Files for a worker. An executor may keep a parcel near its workers, as every job has it."""

    files: dict[str, bytes]
    folders: list[str]
    """Where imports look, the working folder first."""

    @classmethod
    def of(cls, files: set[Path]) -> "Parcel":
        """Read the files."""
        require_memory(3 * sum(path.stat().st_size for path in files), "Sending the files")
        return cls({str(p): p.read_bytes() for p in files}, list(map(str, import_folders())))

    @contextlib.contextmanager
    def unpacked(self, root: Path) -> Iterator[dict[str, str]]:
        """Work in a copy of the caller's folders under `root`. It gives each file's new name."""
        places = {
            name: root.joinpath(*Path(name).parts[1:]) for name in [*self.files, *self.folders]
        }
        for name in self.folders:
            places[name].mkdir(parents=True, exist_ok=True)
        for name, content in self.files.items():
            places[name].parent.mkdir(parents=True, exist_ok=True)
            places[name].write_bytes(content)
        search_path, modules = list(sys.path), set(sys.modules)
        # First, since the worker may have been started beside an older copy of the code.
        sys.path[:0] = [str(places[name]) for name in self.folders]
        try:
            with contextlib.chdir(places[self.folders[0]]):
                yield {name: str(places[name]) for name in self.files}
        finally:
            # A worker lives on, and the next parcel may hold other code under the same names.
            for name in sys.modules.keys() - modules:
                if str(root) in str(getattr(sys.modules[name], "__spec__", "")):
                    del sys.modules[name]
            sys.path[:] = search_path
