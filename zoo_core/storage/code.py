"""The user's own code, named as `path.py:name` or `module:name`."""

import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from zoo_core.errors import InputError, did_you_mean

IN_MEMORY = "<python> "
"""Starts the recorded name of an object that no later process can find."""


def load_code(reference: str | Callable[..., Any]) -> Callable[..., Any]:
    """The function or class that a user named. Never call this on text from a policy file."""
    if callable(reference):
        return reference
    refuse_in_memory(reference)
    place, _, name = reference.rpartition(":")
    if not names_code(reference):
        raise InputError(f"{reference!r} does not name code: write path.py:name or module:name.")
    module = load_module(place)
    found: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(found):
        hint = did_you_mean(name, dir(module))
        raise InputError(f"{place} has no function or class {name!r}.{hint}")
    return found


def names_code(text: str) -> bool:
    """Whether `load_code` would import anything for this text."""
    place, _, name = text.rpartition(":")
    return bool(place) and name.isidentifier()


def refuse_in_memory(reference: str) -> None:
    """Explain that a run was given a Python object which it could not record."""
    if reference.startswith(IN_MEMORY):
        raise InputError(
            f"This run was given {reference.removeprefix(IN_MEMORY)} as a Python object, "
            "which no file can name. Give it again."
        )


def load_module(place: str) -> ModuleType:
    """Import a file or a module, which may lie in the working folder."""
    try:
        if place.endswith(".py"):
            return _load_file(Path(place).expanduser().resolve())
        _let_import_from(Path.cwd())
        return importlib.import_module(place)
    except Exception as error:
        raise InputError(f"Could not load {place}: {type(error).__name__}: {error}") from error


def name_of(code: object) -> str:
    """A name from which `load_code` finds this again in any folder, if there is one."""
    if isinstance(code, str):
        place, _, name = code.rpartition(":")
        return f"{Path(place).expanduser().resolve()}:{name}" if place.endswith(".py") else code
    name = getattr(code, "__name__", type(code).__name__)
    module = sys.modules.get(getattr(code, "__module__", ""))
    if module is None or module.__name__ == "__main__" or getattr(module, name, None) is not code:
        return IN_MEMORY + name
    from_file = module.__name__.startswith("zoo_user_")
    return f"{module.__file__ if from_file else module.__name__}:{name}"


def _load_file(path: Path) -> ModuleType:
    source = path.read_bytes()
    name = "zoo_user_" + hashlib.sha256(bytes(path) + source).hexdigest()[:16]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        _let_import_from(path.parent)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            # Cached bytecode misses an edit that keeps the size, within the same second.
            exec(compile(source, path, "exec", dont_inherit=True), vars(sys.modules[name]))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _let_import_from(folder: Path) -> None:
    # Last on the path, so that a stray file never shadows an installed package.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
