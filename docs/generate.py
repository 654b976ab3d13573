"""Fills the blocks of the manual that come from the code: settings, options and commands."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from zoo_core import Settings
from zoo_core.cli.group import load_command
from zoo_core.cli.options import COLUMNS
from zoo_core.cli.values import as_typed, settings_of
from zoo_core.plugin import Algorithm
from zoo_core.registry import load_target, registry

DOCS = Path(__file__).parent
BLOCK = re.compile(r"(<!-- (settings|commands|algorithms) -->\n).*?(<!-- /\2 -->)", re.S)


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    """A Markdown table."""
    lines = [header, ["---"] * len(header), *([c.replace("|", "\\|") for c in r] for r in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def settings_table(settings: Settings) -> str:
    """The outer settings. Nested ones, such as `features.centres`, have pages of their own."""
    rows = [
        [f"`{each['name']}`", f"`{as_typed(each['default'])}`", each["description"]]
        for each in settings_of(settings)
        if "." not in each["name"]
    ]
    return table(["Name", "Default", "Meaning"], rows) if rows else "It has none.\n"


def algorithm_block(algorithm: Algorithm) -> str:
    """An algorithm's settings, default budgets and presets."""
    budgets = [
        f"{access}, up to " + " or ".join(f"{n:,} {unit}" for unit, n in vars(budget).items() if n)
        for access, budget in algorithm.access.items()
    ]
    text = settings_table(load_target(algorithm.target).settings_class())
    text += f"\nDefault budget by access: {'; '.join(budgets)}.\n"
    return text + (f"Presets: {', '.join(algorithm.presets)}.\n" if algorithm.presets else "")


def algorithms_block() -> str:
    """Every algorithm, with what it takes."""
    rows = [
        [
            f"[`{a.name}`](algorithms/{a.name}.md)",
            a.family,
            ", ".join(a.access),
            *spaces(a),
            a.summary,
        ]
        for a in sorted(registry().algorithms.all(), key=lambda each: each.family)
    ]
    return table(["Algorithm", "Family", "Learns from", "Observations", "Actions", "Method"], rows)


def spaces(algorithm: Algorithm) -> list[str]:
    """The observations and the actions that it takes."""
    return [
        algorithm.observations,
        {4: "any but mixed", 5: "any"}.get(len(algorithm.actions), ", ".join(algorithm.actions)),
    ]


def commands_block() -> Iterator[str]:
    """Each command's options and examples."""
    for entry in registry().commands.all():
        command = load_command(entry.name)
        ctx = click.Context(command)
        columns = [each for each in command.params if getattr(each, "section", "") == COLUMNS]
        own = [each for each in command.params if each not in columns and each.name != "json"]
        records = (each.get_help_record(ctx) for each in own)
        rows = [[f"`{name}`", " ".join(text.split())] for name, text in records]
        yield f"\n## zoo {entry.name}\n\n{command.help}"
        yield " It also takes the [columns of a log](logs.md).\n\n" if columns else "\n\n"
        yield table(["Argument", "Meaning"], rows)
        yield f"\n```text\n{command.examples.strip()}\n```\n"


def generated(page: Path) -> str:
    """A page, with its blocks made anew."""

    def fill(match: re.Match[str]) -> str:
        blocks = {
            "settings": lambda: algorithm_block(registry().algorithms.get(page.stem)),
            "commands": lambda: "".join(commands_block()),
            "algorithms": algorithms_block,
        }
        return match[1] + blocks[match[2]]() + match[3]

    return BLOCK.sub(fill, page.read_text("utf-8"))


if __name__ == "__main__":
    for path in DOCS.rglob("*.md"):
        if (text := generated(path)) != path.read_text("utf-8"):
            path.write_text(text, "utf-8")
