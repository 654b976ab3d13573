"""Tells whether work is the same as before: by its configs, its files and the code that runs."""

import contextlib
import hashlib
import importlib.util
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium

from zoo_core import InputError
from zoo_core.registry import registry
from zoo_core.runs import Plan
from zoo_core.storage import IN_MEMORY, INSTALLED, imported_by, name_of
from zoo_lab.jobs.files import convert


def identity(plans: Sequence[Plan], files: set[Path], more: Any) -> str:
    """A hash of all that decides the runs of these plans. `more` is any further plain values."""
    return _fingerprint(
        [[_recipe(plan) for plan in plans], more], files | _installed_code(plans, files)
    )


def _recipe(plan: Plan) -> list[Any]:
    """What decides a run: its resolved config, and the Python objects that this cannot name."""
    objects: list[Any] = []

    def keep(value: Any) -> None:
        if not (value is None or isinstance(value, str | int | float)):
            objects.append(value)

    config = plan.config
    convert([config.algorithm, config.mdp, config.dataset, config.init], keep)
    convert([config.mdp_args, config.settings], keep)
    return [plan.plain() | {"checkpoint_seconds": None}, objects]


def _installed_code(plans: Sequence[Plan], own_files: Iterable[Path]) -> set[Path]:
    """The sources of the packages behind these algorithms and MDPs.

    Also of what they and the user's files import, if it is a plugin or is installed editable.
    """
    named = {package for plan in plans for package in _named_packages(plan)}
    plugins = {plugin.module.partition(".")[0] for plugin in registry().plugins}
    found: set[Path] = set()
    seen = {"__main__", *sys.stdlib_module_names}

    def add(package: str) -> None:
        if package not in seen:
            seen.add(package)
            sources = _sources(package, package in named | plugins)
            found.update(sources)
            follow(sources)

    def follow(files: Iterable[Path]) -> None:
        for name in set().union(*(imported_by(file) for file in files if file.suffix == ".py")):
            add(name)

    for package in named:
        add(package)
    follow(own_files)
    return found


def _named_packages(plan: Plan) -> set[str]:
    config = plan.plain()
    targets: list[Any] = [plan.algorithm.target]
    if config["mdp"] in registry().mdps:
        targets.append(registry().mdps.get(config["mdp"]).target)
    elif spec := gymnasium.registry.get((config["mdp"] or "").rpartition(":")[2]):
        targets.append(spec.entry_point)
    if plan.split:
        targets += [each.target for each in registry().formats.all()]
        targets += [each.target for each in registry().evaluators.all()]
    convert([config["mdp"], config["settings"]], targets.append)
    matches = (re.match(r"(\w+)[\w.]*:", name_of(each)) for each in targets)
    return {match[1] for match in matches if match}


def _sources(package: str, wherever: bool) -> list[Path]:
    with contextlib.suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(package)
        if spec and spec.origin and spec.has_location:
            origin = Path(spec.origin)
            if wherever or not INSTALLED & set(origin.parts):
                return list(origin.parent.rglob("*.py")) if spec.parent else [origin]
    return []


def _fingerprint(tree: Any, files: Iterable[Path]) -> str:
    """A hash of configs, of the Python objects in them and of the contents of files."""

    def content(value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        try:
            # cloudpickle gives each class a random tag in each process.
            return re.sub(rb"[0-9a-f]{32}", b"", cloudpickle.dumps(value))
        except Exception as error:
            raise InputError(
                f"{name_of(value).removeprefix(IN_MEMORY)} cannot be sent to another process "
                f"({error}). Put it in a file, and give it as path.py:name."
            ) from error

    digest = hashlib.sha256()
    convert(tree, lambda value: digest.update(repr(content(value)).encode()))
    digest.update(repr(convert(tree, lambda value: None)).encode())
    for path in sorted(files):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
