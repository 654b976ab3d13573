"""Imported only by the MLflow models of version 1, in a program that had imported zoo already.

Such a model puts its own copy of zoo first on the path, and that copy does not fit this core.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from zoo_core.errors import InputError
from zoo_core.registry import registry
from zoo_core.storage import code

if (_copy := getattr(sys.modules.get("zoo_deploy"), "__file__", None)) is not None:
    _path, _folder = sys.path, Path(_copy).parents[1]
    sys.path = sorted(_path, key=lambda entry: Path(entry) == _folder)
    try:
        registry()  # Imports the installed plugins, and not their copies.
    finally:
        sys.path = _path


def load_code(name: str) -> Callable[..., Any] | None:
    """A class that a model names. The registry finds those of zoo that have moved since."""
    try:
        return code.load_code(name)
    except InputError:
        if name.startswith("zoo_"):
            return None
        raise
