"""Brings what an earlier release stored up to date, as it is read. Files are never rewritten.

A file's own layout has a numbered `Format`. The classes inside it belong to plugins, which are
released apart from the core, so each names its own `migrations`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from zoo_core.errors import InputError

Migration: TypeAlias = Callable[[dict[str, Any]], dict[str, Any]]
APPLIED = "$migrations"


@dataclass(frozen=True)
class Format:
    """A kind of file. The first migration leads from version 1 to 2, and so on."""

    name: str
    migrations: Sequence[Migration] = ()

    @property
    def version(self) -> int:
        """The version that this release writes."""
        return len(self.migrations) + 1

    def check(self, path: Path, version: object) -> None:
        """Refuse a file that a newer release wrote."""
        if not isinstance(version, int) or version < 1:
            raise InputError(f"{path} is damaged: it has no valid format version.")
        if version > self.version:
            raise InputError(
                f"{path} has format version {version}, and this release reads up to "
                f"{self.version}. Upgrade zoo to open it."
            )

    def migrate(self, tree: dict[str, Any], version: int) -> dict[str, Any]:
        """The contents of a file of some version, as this release would write them."""
        for migration in self.migrations[version - 1 :]:
            tree = migration(tree)
        return tree


def renamed(**new_names: str) -> Migration:
    """The migration of fields that only changed their names: `renamed(old="new")`."""
    return lambda fields: {new_names.get(name, name): value for name, value in fields.items()}


def added(**defaults: Any) -> Migration:
    """The migration that gives new fields these values."""
    return lambda fields: defaults | fields


def stamp(owner: type) -> dict[str, list[str]]:
    """What to store beside the fields of a class, for `migrate` to know their age."""
    names = list(_declared(owner))
    return {APPLIED: names} if names else {}


def migrate(owner: type, stored: Mapping[str, Any]) -> dict[str, Any]:
    """The stored fields of a class, after each of its migrations that they have not had."""
    fields, declared = dict(stored), _declared(owner)
    applied = fields.pop(APPLIED, [])
    if unknown := [name for name in applied if name not in declared]:
        raise InputError(
            f"A newer release stored this {owner.__name__} (migration {unknown[0]!r}). "
            f"Upgrade the package {owner.__module__.partition('.')[0]} to open it."
        )
    for name, migration in declared.items():
        if name not in applied:
            fields = migration(fields)
    return fields


def _declared(owner: type) -> dict[str, Migration]:
    """Those of base classes come first."""
    tables = (vars(each).get("migrations", {}) for each in reversed(owner.__mro__))
    return {name: migration for table in tables for name, migration in table.items()}
