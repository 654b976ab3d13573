"""The user's files that a job needs: finding them, telling when they change, and moving them."""

import ast
import contextlib
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo_core.arrays import require_memory
from zoo_core.code import IN_MEMORY, name_of
from zoo_core.errors import InputError
from zoo_core.run import POLICY, RECORD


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
    return {k: v if k == "mdp_args" else convert(v, named) for k, v in options.items()}


def find_files(options: Mapping[str, Any], extra: Iterable[str | os.PathLike[str]]) -> set[Path]:
    """The files that a config names, the user's modules that its code imports, and `extra`."""
    found: set[Path] = set()

    def visit(value: Any) -> None:
        if isinstance(value, str | os.PathLike):
            place = str(value).rpartition(":")[0]
            if place.endswith(".py"):
                _add_code(_absolute(place), found)
            elif place:
                _add_module(place, _import_folders(), found)
            paths = [str(value), f"{value}/{POLICY}", f"{value}/{RECORD}"]
            found.update(_absolute(path) for path in paths if value and os.path.isfile(path))  # noqa: PTH113 - any text may come here.
        elif callable(value):
            with contextlib.suppress(TypeError, OSError):
                _add_imports(Path(inspect.getfile(value)), found)

    convert({key: value for key, value in options.items() if key != "columns"}, visit)
    log = [options["dataset"]] if isinstance(options.get("dataset"), str) else []
    for path in map(_absolute, [*log, *extra]):
        if not path.exists():
            raise InputError(f"There is no file or folder {path} to send.")
        found.update(filter(Path.is_file, [path, *path.rglob("*")]))
    return {path for path in found if "__pycache__" not in path.parts}


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 - links keep their place.


def _import_folders() -> list[Path]:
    """Where the user's own modules lie: the working folder, and beside the running script."""
    script = getattr(sys.modules["__main__"], "__file__", None)
    beside = [_absolute(script).parent] if script and Path(script).name != "__main__.py" else []
    return [Path.cwd(), *beside]


def _add_code(file: Path, found: set[Path]) -> None:
    if file not in found and file.is_file():
        found.add(file)
        _add_imports(file, found)


def _add_imports(file: Path, found: set[Path]) -> None:
    folders = [file.parent, *_import_folders()]
    with contextlib.suppress(SyntaxError):  # Importing it will say so.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    _add_module(alias.name, folders, found)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                _add_module(node.module, folders, found)


def _add_module(name: str, folders: list[Path], found: set[Path]) -> None:
    if (top := name.partition(".")[0]).isidentifier():
        for folder in folders:
            for file in (folder / f"{top}.py", *(folder / top).rglob("*.py")):
                _add_code(file, found)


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
        return cls({str(p): p.read_bytes() for p in files}, list(map(str, _import_folders())))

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
