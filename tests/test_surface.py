"""First-party plugins, the example and the template use only what any plugin may."""

import ast
import importlib

import pytest

from tests.support import ROOT

SHARED = ("zoo_core", "zoo_approx", "zoo_neural")
USERS = [*ROOT.glob("plugins/*/zoo_*"), ROOT / "examples", ROOT / "zoo_core/cli/template"]


def is_public(path):
    """A name in the `__all__` of a shared package or of one of its children; or such a child."""
    module, _, name = path.rpartition(".")
    if module.count(".") > 1:
        return False
    if not module or name in getattr(importlib.import_module(module), "__all__", ()):
        return True
    is_child = module in SHARED and importlib.util.find_spec(path)
    return bool(is_child) and hasattr(importlib.import_module(path), "__all__")


def used_by(source):
    """Each name that is imported, or read from an imported module."""
    nodes, bound = list(ast.walk(ast.parse(source))), {}
    for node in nodes:
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            bound[alias.asname or alias.name] = prefix + alias.name
            yield prefix + alias.name
    for node in nodes:
        owner = isinstance(node, ast.Attribute) and bound.get(ast.unparse(node.value), "")
        if owner and owner.startswith(SHARED) and owner.rpartition(".")[2].islower():
            yield f"{owner}.{node.attr}"


def private_uses(source, own=None):
    shared = tuple(name for name in SHARED if name != own)
    return sorted(
        {path for path in used_by(source) if path.startswith(shared) and not is_public(path)}
    )


@pytest.mark.parametrize("folder", USERS, ids=lambda folder: folder.name)
def test_only_public_names_are_used(folder):
    for file in [*folder.rglob("*.py"), *folder.glob("*.py.txt")]:
        source = file.read_text("utf-8").replace("$", "").replace("{Name}", "Name")
        assert private_uses(source, folder.name) == [], file


@pytest.mark.parametrize(
    "source",
    [
        "from zoo_core.runs.folder import Run",
        "from zoo_core.runs import journal",
        "from zoo_core.registry import Shelf",
        "from zoo_core import exact\nexact.DENSE_LIMIT",
        "import zoo_approx.trees",
    ],
)
def test_a_private_name_is_found(source):
    assert private_uses(source)
