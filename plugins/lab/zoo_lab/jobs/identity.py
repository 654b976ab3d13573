"""Tells whether work is the same as before: by its configs, its files and the code that runs."""

import contextlib
import hashlib
import importlib.util
import io
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium

from zoo_core import InputError, Run
from zoo_core.registry import registry
from zoo_core.runs import CONFIG, RECORD, Plan
from zoo_core.storage import IN_MEMORY, INSTALLED, imported_by, name_of
from zoo_lab.jobs.files import convert

CODE = "installed code"
READING = ("time_limit", "gaps", "pieces", "ends", "min_episodes", "save")
"""Options that a migration fills in, for a run to go on as an earlier release began it."""
COPY_SECONDS = 10


@dataclass(frozen=True)
class Work:
    """A comparison or a tuning, wherever its project lies."""

    about: Mapping[str, Any]
    """Its `command`, `contestants`, `problems` and any `search`."""
    plans: Mapping[str, Plan]
    """Of each contestant on each problem, by the name of its first run."""
    files: set[Path]
    """The user's, which workers need."""
    prune: bool = False

    @cached_property
    def hashes(self) -> dict[str, str]:
        """Of all that decides its runs. Code in an editable package counts as the user's."""
        code = _installed_code(self.plans.values(), self.files)
        installed = {path for path in code if INSTALLED & set(path.parts)}
        own = self.files | (code - installed)
        recipes = {name: _recipe(self.plans[name]) for name in sorted(self.plans)}
        return {
            "settings": _hash([self.about, self.prune, recipes]),
            "files or editable packages": _hash(sorted(map(_file_hash, own))),
            CODE: _hash(sorted(map(_file_hash, installed))),
        }

    @property
    def identity(self) -> str:
        """One hash of it all."""
        return _hash(self.hashes)

    def differences(self, parent: Run) -> list[str]:
        """In what the work in this folder differs."""
        if changed := [key for key in self.about if parent.config.get(key) != self.about[key]]:
            return changed
        if "hashes" in parent.record:
            return [key for key in self.hashes if parent.record["hashes"][key] != self.hashes[key]]
        # The first release stored one hash, which took in its own code. Its runs tell the rest.
        runs = [Run(path.parent) for path in parent.path.glob(f"*/{RECORD}")]
        changed = [
            key
            for run in runs
            if run.name in self.plans
            for key in _config_changes(run.config, self.plans[run.name])
        ]
        if any(_recipe(plan)[1] for plan in self.plans.values()):
            changed.append("Python objects, for all that its release recorded of them")
        if later := _written_later(self.files, runs):
            changed.append(f"files ({', '.join(later[:3])}: written after its runs began)")
        return list(dict.fromkeys(changed)) or [CODE]


def _config_changes(old: Mapping[str, Any], plan: Plan) -> list[str]:
    """The options in which a stored config differs from a plan's."""
    new, usual = _portable(plan.plain()), type(plan.config)().plain()
    old = _portable({**usual, **old, "columns": usual["columns"] | old["columns"]})
    old |= {key: new[key] for key in ("seed", "checkpoint_seconds")}
    for stored, given, default in ((old, new, usual), [c["columns"] for c in (old, new, usual)]):
        stored.update({k: given[k] for k in READING if k in given and given[k] == default[k]})
    # A setting that is newer than the run counts only if it is given.
    own = {k: v for k, v in new["settings"].items() if k in plan.config.settings}
    new["settings"] = {k: new["settings"].get(k) for k in old["settings"]} | own
    return [key for key in old if old[key] != new.get(key)]


def _written_later(files: set[Path], runs: list[Run]) -> list[str]:
    """The files that are newer than these runs. A copy may have given all of them new dates."""
    configs = {run: run.path / CONFIG for run in runs}
    dated = [(run, path.stat().st_mtime) for run, path in configs.items() if path.exists()]
    since = max((time for _, time in dated), default=float("inf"))
    copied = any(time > (run.record["ended"] or time) for run, time in dated)
    since += COPY_SECONDS * copied
    return sorted(path.name for path in files if path.stat().st_mtime > since)


def _recipe(plan: Plan) -> list[Any]:
    """What decides a run: its resolved config, and the Python objects that this cannot name."""
    objects: list[Any] = []

    def keep(value: Any) -> None:
        if not (value is None or isinstance(value, str | int | float)):
            objects.append(_relative(str(value)) if isinstance(value, Path) else value)

    config = plan.config
    convert([config.algorithm, config.mdp, config.dataset, config.init, config.wrap], keep)
    convert([config.mdp_args, config.settings, config.eval_mdp, config.eval_mdp_args], keep)
    return [_portable(plan.plain()) | {"checkpoint_seconds": None}, objects]


def _portable(config: Mapping[str, Any]) -> dict[str, Any]:
    """Without the folders that a move would change. The contents of files are hashed apart."""
    named = ("algorithm", "mdp", "eval_mdp", "dataset", "init")
    inputs = {key: Path(config[key] or "") for key in named}
    names = {key: path.name for key, path in inputs.items() if path.is_absolute()}
    return dict(convert(config, _relative)) | names


def _relative(value: Any) -> Any:
    inside = isinstance(value, str) and Path(value).is_relative_to(Path.cwd())
    return Path(value).relative_to(Path.cwd()).as_posix() if inside else value


def _installed_code(plans: Iterable[Plan], own_files: Iterable[Path]) -> set[Path]:
    """The sources of the packages behind these algorithms and MDPs.

    Also of what they and the user's files import, if it is a plugin or is installed editable.
    """
    named = {package for plan in plans for package in _named_packages(plan)}
    plugins = {plugin.module.partition(".")[0] for plugin in registry().plugins}
    found: set[Path] = set()
    visited, waiting = {"__main__", *sys.stdlib_module_names}, named | _imports(own_files)
    while waiting := waiting - visited:
        visited.add(package := waiting.pop())
        sources = _sources(package, package in named | plugins)
        found.update(sources)
        waiting |= _imports(sources)
    return found


def _imports(files: Iterable[Path]) -> set[str]:
    return {name for file in files if file.suffix == ".py" for name in imported_by(file)}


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
    convert([config["mdp"], config["eval_mdp"], config["wrap"], config["settings"]], targets.append)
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


def _file_hash(path: Path) -> list[str]:
    """With its name, and with folders such as `site=north`, which are columns of a log."""
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return [digest, path.name, *(folder for folder in path.parts if "=" in folder)]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def persistent_id(self, value: Any) -> bytes | None:
        """A function is the same wherever its script lies."""
        script = type(value) is str and value.endswith(".py") and Path(value).is_absolute()
        return Path(value).name.encode() if script else None


def _hash(tree: Any) -> str:
    """Of plain values, and of any Python objects among them."""

    def content(value: Any) -> Any:
        if value is None or isinstance(value, str | int | float):
            return value
        try:
            _Pickler(buffer := io.BytesIO()).dump(value)
        except Exception as error:
            raise InputError(
                f"{name_of(value).removeprefix(IN_MEMORY)} cannot be sent to another process "
                f"({error}). Put it in a file, and give it as path.py:name."
            ) from error
        # cloudpickle gives each class a random tag in each process.
        return hashlib.sha256(re.sub(rb"[0-9a-f]{32}", b"", buffer.getvalue())).digest()

    return hashlib.sha256(repr(convert(tree, content)).encode()).hexdigest()
