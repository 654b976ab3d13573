"""Public names that are imported on first use, so that `zoo list` loads no numerical library."""

import importlib
import sys
from collections.abc import Mapping
from typing import Any


def exports(package: str, names_by_module: Mapping[str, str]) -> None:
    """Give a package these names. Repeat them under `TYPE_CHECKING`, for type checkers."""
    homes = {name: module for module, names in names_by_module.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{homes[name]}"), name)

    public = sorted(homes)
    vars(sys.modules[package]).update(__getattr__=find, __all__=public, __dir__=lambda: public)
