"""A library that only happens to be installed may go, or be too old."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT

PROJECTS = [ROOT, *sorted(path.parent for path in ROOT.glob("plugins/*/pyproject.toml"))]


def declared(project):
    texts = tomllib.loads((project / "pyproject.toml").read_text())["project"]["dependencies"]
    return {canonicalize_name(Requirement(text).name) for text in texts}


def imported(project):
    for file in project.glob("zoo_*/**/*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


@pytest.fixture(scope="module")
def providers():
    return packages_distributions()


@pytest.mark.parametrize(
    "project", PROJECTS, ids=lambda path: path.relative_to(ROOT).name or "core"
)
def test_every_import_is_declared(project, providers):
    own = {path.name for path in project.glob("zoo_*")}
    promised = declared(project) | declared(ROOT)  # A plugin pins the core exactly.
    missing = {
        name
        for name in set(imported(project)) - own - sys.stdlib_module_names
        if not promised & set(map(canonicalize_name, [name, *providers.get(name, [])]))
    }
    assert not missing
