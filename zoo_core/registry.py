"""Finds plugins and what they offer. A broken plugin is reported, and the rest work."""

import functools
import gc
import json
import pkgutil
import sys
from collections import defaultdict
from dataclasses import dataclass
from importlib import metadata
from typing import Any, Generic, TypeVar

import pluggy

from zoo_core import hooks, plugin
from zoo_core.errors import InputError, did_you_mean

__all__ = ["core_version", "install_command", "load_target", "registry"]

Entry = TypeVar("Entry")
OFFERS = {
    "value": {
        "algorithm": "value-iteration policy-iteration fqi api td gtd gtd2 tdc q-learning sarsa gq "
        "dqn pqn"
    },
    "lspi": {"algorithm": "lstd lspi"},
    "policy-gradient": {
        "algorithm": "reinforce actor-critic a2c sac crossq td3 finite-difference cem"
    },
    "conservative": {"algorithm": "cpi npg trpo ppo"},
    "pessimistic": {"algorithm": "vi-lcb pevi fqi-lcb spibb cql iql td3-bc rebrac bc"},
    "problems": {
        "MDP": "chain-walk pendulum-balance car-on-the-hill baird boyan-chain plateau garnet "
        "icu-sepsis gridworld random-walk mountain-car inventory"
    },
    "data": {"command": "collect data predict"},
    "lab": {"algorithm": "advise", "command": "advise compare tune report play"},
    "deploy": {"command": "export"},
    "mlflow": {"command": "sync"},
    "ui": {"command": "ui"},
}


@dataclass
class Plugin:
    """An entry point of the group `zoo`, and why it is out of use if it is."""

    name: str
    distribution: str
    version: str
    module: str
    error: str | None = None


class Catalog(Generic[Entry]):
    """Everything of one sort that plugins offer, by name."""

    def __init__(self, what: str, sort: type[Entry], plugins: list[Plugin]) -> None:
        self.what = what
        self.sort = sort
        self.claims: dict[str, list[tuple[Plugin, Entry]]] = defaultdict(list)
        self._plugins = plugins

    def __contains__(self, name: str) -> bool:
        return name in self.claims

    def all(self) -> list[Entry]:
        """The entries whose name only one plugin claims."""
        return [claims[0][1] for claims in self.claims.values() if len(claims) == 1]

    def conflict(self, name: str) -> str | None:
        """A message if several plugins claim this name."""
        owners = [owner.distribution for owner, _ in self.claims.get(name, [])]
        if len(owners) < 2:
            return None
        return f"The {self.what} {name!r} is claimed by {' and '.join(owners)}. Uninstall one."

    def get(self, name: str) -> Entry:
        """The entry of this name, or an error that says how to get it."""
        if name not in self:
            raise InputError(self.missing(name))
        if conflict := self.conflict(name):
            raise InputError(conflict)
        return self.claims[name][0][1]

    def missing(self, name: str, others: tuple[str, ...] = ()) -> str:
        """Why nothing has this name. `others` are more names to suggest."""
        extras = first_party(self.what)
        if name in extras:
            command = install_command(extras[name])
            message = f"The {self.what} {name!r} is not installed. Install it with: {command}"
        else:
            hint = did_you_mean(name, [*self.claims, *extras, *others])
            message = f"Unknown {self.what} {name!r}.{hint}"
        if broken := [each.distribution for each in self._plugins if each.error]:
            message += f"\nCould not load {', '.join(broken)}: see `zoo list plugins`."
        return message


class Registry:
    """The installed plugins."""

    def __init__(self) -> None:
        self.manager = pluggy.PluginManager("zoo")
        self.manager.add_hookspecs(hooks.Hooks)
        self.plugins: list[Plugin] = []
        self._catalogs: dict[str, Catalog[Any]] = {}
        self.algorithms = self._catalog("zoo_algorithms", "algorithm", plugin.Algorithm)
        self.mdps = self._catalog("zoo_mdps", "MDP", plugin.Problem)
        self.kinds = self._catalog("zoo_policy_kinds", "policy kind", plugin.Kind)
        self.formats = self._catalog("zoo_dataset_formats", "dataset format", plugin.DatasetFormat)
        self.evaluators = self._catalog("zoo_evaluators", "evaluator", plugin.Evaluator)
        self.commands = self._catalog("zoo_commands", "command", plugin.Command)
        self.executors = self._catalog("zoo_executors", "executor", plugin.Executor)
        points = metadata.entry_points(group="zoo")
        for point in sorted(points, key=lambda point: (point.name, point.value)):
            self._load(point)

    def conflicts(self, involving: Plugin | None = None) -> list[str]:
        """A message for each name that several plugins claim."""
        found = (
            catalog.conflict(name)
            for catalog in self._catalogs.values()
            for name, claims in catalog.claims.items()
            if involving is None or any(owner is involving for owner, _ in claims)
        )
        return [message for message in found if message]

    def _catalog(self, hook: str, what: str, sort: type[Entry]) -> Catalog[Entry]:
        return self._catalogs.setdefault(hook, Catalog(what, sort, self.plugins))

    def _load(self, point: metadata.EntryPoint) -> None:
        assert point.dist is not None
        about = point.dist.metadata
        found = Plugin(point.name, about["Name"], about["Version"], point.module)
        self.plugins.append(found)
        key = f"{found.distribution}:{found.name}"
        try:
            _check_core_version(about.get_all("Requires-Dist") or [])
            module = point.load()
            self.manager.register(module, key)
            self.manager.check_pending()
            for name in filter(vars(self.manager.hook).__contains__, dir(module)):
                if self.manager.parse_hookimpl_opts(module, name) is None:
                    raise TypeError(f"{name} lacks @hookimpl, so it would never be called")
            offers = [
                (catalog, entry)
                for hook, catalog in self._catalogs.items()
                for offer in getattr(self.manager.hook, hook).get_hookimpls()
                if offer.plugin is module
                for entry in offer.function()
            ]
            for catalog, entry in offers:
                if not isinstance(entry, catalog.sort):
                    raise TypeError(f"expected a {catalog.sort.__name__}, got {entry!r}")
        except (Exception, SystemExit) as error:
            found.error = f"{type(error).__name__}: {error}"
            if self.manager.has_plugin(key):
                self.manager.unregister(name=key)
        else:
            for catalog, entry in offers:
                catalog.claims[entry.name].append((found, entry))


def _check_core_version(requirements: list[str]) -> None:
    installed = core_version()
    for line in requirements:
        # The exact pin of a first-party plugin needs no parser, which keeps listing quick.
        if line.lower().startswith(("zoo-core", "zoo_core")) and line != f"zoo-core=={installed}":
            from packaging.requirements import Requirement

            wanted = Requirement(line).specifier
            if not wanted.contains(installed, prereleases=True):
                raise ImportError(f"it wants zoo-core{wanted}, and {installed} is installed")


@functools.cache
def core_version() -> str:
    """The installed version of zoo-core."""
    return metadata.version("zoo-core")


@functools.cache
def registry() -> Registry:
    """The installed plugins, and their algorithms, MDPs, commands and other offers by name."""
    return Registry()


freeze_imports = False
"""The command sets it. Then no collection, and no exit, walks the objects that torch is made of."""


def load_target(target: str | type) -> Any:
    """Import the `module:name` that a plugin gives as a `target`. A class comes back as it is."""
    try:
        count = len(sys.modules)
        found = pkgutil.resolve_name(target) if isinstance(target, str) else target
        if freeze_imports and len(sys.modules) > count:
            gc.freeze()
        return found
    except (ImportError, AttributeError) as error:
        raise InputError(f"A plugin's {target} could not be imported: {error}") from error


def first_party(what: str) -> dict[str, str]:
    """The extra that brings each first-party algorithm, MDP or command."""
    return {name: extra for extra, offer in OFFERS.items() for name in offer.get(what, "").split()}


def install_command(extra: str) -> str:
    """How to add an `extra` from wherever the core came from: the names are on no index."""
    origin = json.loads(metadata.distribution("zoo-core").read_text("direct_url.json") or "{}")
    if "vcs_info" in origin:
        source = f"{origin['vcs_info']['vcs']}+{origin['url']}@{origin['vcs_info']['commit_id']}"
        return f'pip install "zoo-core[{extra}] @ {source}"'
    if "dir_info" in origin:
        return f'pip install "zoo-core[{extra}] @ {origin["url"]}"'
    return f'pip install ".[{extra}]" (in a clone of zoo)'
