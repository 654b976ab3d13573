"""Writes reference.md: every public name of the core and the shared plugins, from its source.

A parameter is described by its docstring, by its field's, or by parameters.toml.
"""

import ast
import dataclasses
import functools
import importlib
import inspect
import pkgutil
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from zoo_core import Settings

DOCS = Path(__file__).parent
PAGE = DOCS / "reference.md"
PACKAGES = ("zoo_core", "zoo_approx", "zoo_neural")
DESCRIBED = tomllib.loads((DOCS / "parameters.toml").read_text("utf-8"))
INTRODUCTION = """\
# Python reference

These are the public names of `zoo_core`, `zoo_approx` and `zoo_neural`. First-party plugins import
nothing else, and anything else may change in any release. `nox -s docs` writes this page from the
source. [Writing a plugin](plugins.md) is the guide.

A parameter with no line of its own is one of the [common parameters](#common-parameters).
"""


def public_modules() -> Iterator[Any]:
    """Each package, and each of its children that declares names."""
    for package in map(importlib.import_module, PACKAGES):
        children = (each.name for each in pkgutil.iter_modules(package.__path__))
        names = [f"{package.__name__}.{name}" for name in children if not name.startswith("_")]
        modules = [package, *map(importlib.import_module, names)]
        yield from (module for module in modules if hasattr(module, "__all__"))


PUBLIC = {name for module in public_modules() for name in module.__all__}


@functools.cache
def body_of(owner: Any) -> list[ast.stmt]:
    """The statements of a module or a class."""
    [*body] = ast.parse(inspect.getsource(owner)).body
    return body[0].body if inspect.isclass(owner) else body


def attributes(body: list[ast.stmt]) -> dict[str, tuple[ast.stmt, str]]:
    """Each assignment, with the text that follows it."""
    found = {}
    for node, after in zip(body, [*body[1:], None], strict=False):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            text = (
                getattr(getattr(after, "value", None), "value", "")
                if isinstance(after, ast.Expr)
                else ""
            )
            target = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
            for name in re.findall(r"\w+", target.replace("self.", "")):
                found[name] = node, one_line(text if isinstance(text, str) else "")
    return found


def one_line(text: str | None) -> str:
    """A docstring that fits a list item."""
    return " ".join((text or "").split())


def parameters(function: Any) -> tuple[str, list[str]]:
    """A signature without its types, and the names in it."""
    found = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    shown = [
        each.replace(
            annotation=each.empty, default=each.default if plain(each.default) else Hidden()
        )
        for each in found
    ]
    return str(inspect.Signature(shown)), [each.name for each in found]


class Hidden:
    """Stands for a default that has no short form."""

    def __repr__(self) -> str:
        return "..."


def plain(value: Any) -> bool:
    """Whether a default can be shown as it is."""
    return value is inspect.Parameter.empty or isinstance(value, str | int | float | tuple | None)


class Reference:
    """Collects the page, and what it found no description of."""

    def __init__(self) -> None:
        self.missing: list[str] = []
        self.used: set[tuple[str, str]] = set()
        self.lines = [INTRODUCTION]
        written: set[str] = set()
        for module in public_modules():
            self.lines += [f"## {module.__name__}\n", f"{module.__doc__.splitlines()[0]}\n"]
            names = sorted(module.__all__, key=str.lower)
            if again := [
                f"`{name}`" for name in names if name in written and self.is_top(module, name)
            ]:
                self.lines.append(f"Also in [`zoo_core`](#zoo_core): {', '.join(again)}.\n")
            for name in names:
                if f"`{name}`" not in again:
                    self.entry(module, name)
            written |= set(names)
            self.lines.append("")
        common = sorted(DESCRIBED["common"].items())
        self.lines += ["## Common parameters\n", "| Name | Meaning |", "|---|---|"]
        self.lines += [f"| `{name}` | {text} |" for name, text in common]

    @staticmethod
    def is_top(module: Any, name: str) -> bool:
        """Whether `zoo_core` itself has this name."""
        return getattr(importlib.import_module("zoo_core"), name, None) is getattr(module, name)

    @property
    def unused(self) -> set[tuple[str, str]]:
        """Descriptions of parameters that no longer exist."""
        tables = DESCRIBED["own"] | {"common": DESCRIBED["common"]}
        return {(key, name) for key, table in tables.items() for name in table} - self.used

    @property
    def text(self) -> str:
        """The page."""
        return "\n".join(self.lines) + "\n"

    def entry(self, module: Any, name: str) -> None:
        """A class, a function or a constant."""
        value = getattr(module, name)
        ours = getattr(value, "__module__", "").startswith(PACKAGES)
        if inspect.isclass(value) and ours:
            self.klass(name, value)
        elif inspect.isroutine(inspect.unwrap(value)) and ours:
            self.callable("", name, name, value, one_line(value.__doc__))
        else:
            stub = Path(module.__file__).with_suffix(".pyi")
            home = stub.exists() and re.search(rf"from (\S+) import {name} ", stub.read_text())
            owner = importlib.import_module(home[1], module.__name__) if home else module
            node, text = attributes(body_of(owner))[name]
            source = ast.unparse(node.value)
            self.lines.append(
                f"- **`{name}`**{f' = `{source}`' * (len(source) < 70)}. {text}".rstrip()
            )

    def callable(
        self, indent: str, name: str, key: str, function: Any, doc: str, own: Any = None
    ) -> None:
        """A signature, its docstring, and a line for each parameter that needs one."""
        signature, names = parameters(function)
        self.lines.append(f"{indent}- **`{name}{signature}`**: {doc}")
        if not doc or doc == "The same.":
            self.missing.append(key)
        for each in names:
            text = DESCRIBED["own"].get(key, {}).get(each) or (own or {}).get(each)
            if text:
                self.used.add((key, each))
                self.lines.append(f"{indent}  - `{each}`: {text}")
            elif not re.search(rf"`{each}\b", doc):
                self.used.add(("common", each))
                if each not in DESCRIBED["common"]:
                    self.missing.append(f"{key}: {each}")

    def klass(self, name: str, owner: type) -> None:
        """Its constructor, described attributes and methods."""
        doc = one_line(re.sub(r"(?m)^ *\|.*$", "", owner.__doc__ or ""))
        bases = [base for base in owner.__mro__ if base.__module__.startswith(PACKAGES)]
        if len(bases) > 1 and bases[1].__name__ in PUBLIC:
            doc += f" Extends `{bases[1].__name__}`."
        body = body_of(owner)
        init = next((n.body for n in body if getattr(n, "name", "") == "__init__"), [])
        texts = {k: v for base in bases[::-1] for k, (_, v) in attributes(body_of(base)).items()}
        taken: list[str] = []
        if issubclass(owner, Settings):
            self.lines.append(f"- **`{name}`**: {doc}")
            for field, about in owner.model_fields.items():
                self.lines.append(f"  - `{field}`: {about.description}")
        elif init or (dataclasses.is_dataclass(owner) and "__init__" in vars(owner)):
            self.callable("", name, name, owner, doc, texts)
            taken = parameters(owner)[1]
        else:
            self.lines.append(f"- **`{name}`**: {doc}")
        for field, (_, text) in (attributes(body) | attributes(init)).items():
            if text and field not in taken and not field.startswith("_"):
                self.lines.append(f"  - `.{field}`: {text}")
        for node in body:
            # What a base class declares is described there.
            inherited = any(hasattr(base, getattr(node, "name", "")) for base in bases[1:])
            hidden = (
                getattr(node, "name", "_").startswith("_")
                and getattr(node, "name", "") != "__call__"
            )
            variant = "overload" in map(ast.unparse, getattr(node, "decorator_list", ()))
            if isinstance(node, ast.FunctionDef) and not (hidden or inherited or variant):
                text, member = one_line(ast.get_docstring(node)), getattr(owner, node.name)
                if callable(member):
                    self.callable("  ", f".{node.name}", f"{name}.{node.name}", member, text)
                elif text:
                    self.lines.append(f"  - `.{node.name}`: {text}")


if __name__ == "__main__":
    reference = Reference()
    PAGE.write_text(reference.text, "utf-8")
    print("\n".join(f"Not described: {each}" for each in reference.missing))
    print("\n".join(f"No such parameter: {each}" for each in reference.unused))
