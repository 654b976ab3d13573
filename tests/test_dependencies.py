"""A library that only happens to be installed may go, or be too old."""

import ast
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import ROOT
from zoo_core.registry import OFFERS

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


@pytest.mark.parametrize("family", [name for name in OFFERS if "algorithm" in OFFERS[name]])
def test_a_familys_extra_brings_tracking_and_every_sibling_that_it_needs(family):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    names = {text.partition(" ")[0] for text in extras["optional-dependencies"][family]}
    needed = {each for name in names for each in declared(ROOT / "plugins" / name[4:])}
    assert names >= {"zoo-mlflow", *(n for n in needed - {"zoo-core"} if n.startswith("zoo-"))}


CORE_ALONE = """
import importlib, importlib.metadata as metadata, pkgutil, sys
find = metadata.entry_points
metadata.entry_points = lambda **which: [each for each in find(**which) if each.name == "core"]
import zoo_core, zoo_core.cli
for module in pkgutil.walk_packages(zoo_core.__path__, "zoo_core."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
for words in (["ui"], ["sync"], ["eval", "0f" * 16]):
    assert zoo_core.cli.main(words) == 2
assert not {"mlflow", "sqlalchemy", "alembic"} & set(sys.modules)
"""


def test_the_core_alone_imports_no_mlflow_and_says_how_to_get_tracking():
    done = subprocess.run([sys.executable, "-c", CORE_ALONE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line, extra in zip(done.stderr.splitlines(), ["ui", "mlflow", "mlflow"], strict=True):
        assert f'pip install "zoo-core[{extra}] @ ' in line
