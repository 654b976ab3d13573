"""`zoo data`."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import click

from zoo_core.cli import (
    MDP,
    PATH,
    Output,
    Subcommand,
    column_options,
    mdp_arg_option,
    table,
)
from zoo_core.columns import Columns
from zoo_core.runs import counted, number
from zoo_core.settings import validate

EXAMPLES = """
zoo data log.csv
zoo data fleet.csv --episode bus --time month --obs miles --action decision --cost cost
zoo data taxi.parquet --mdp Taxi-v4
"""
FORMATS = "CSV, TSV, .xlsx, JSON Lines, Parquet, .npz, D4RL's HDF5 or a Minari folder"
MOST_LABELS, MOST_ACTIONS = 8, 30


@click.command(cls=Subcommand, examples=EXAMPLES)
@click.argument("file", type=PATH, help=FORMATS)
@click.option("--mdp", type=MDP, help="Read it in the spaces of this MDP")
@mdp_arg_option
@column_options()
def main(file: str, mdp: str | None, mdp_args: dict[str, Any], columns: dict[str, str]) -> Output:
    """Show how a log is read, and where its coverage is thin."""
    from zoo_core import load_dataset, load_mdp
    from zoo_data.describing import describe

    roles = validate(Columns, columns, "column")
    spaces = load_mdp(mdp, mdp_args).spaces if mdp else None
    logging.getLogger("zoo").setLevel(logging.ERROR)  # The reader's remarks are in the result.
    facts = describe(load_dataset(file, roles, spaces))
    sizes = (
        f"{counted(facts['episodes'], 'episode')}, {counted(facts['transitions'], 'transition')}"
    )
    rows = f" from {counted(facts['rows'], 'row')}" if facts["rows"] else ""
    sections = [f"{file}: {sizes}{rows}", table(_columns(facts), "  ")]
    sections.append(table(_episodes(facts), "  "))
    if counts := facts["actions"].get("counts"):
        sections.append(table(_counts(counts, facts["transitions"]), "  "))
    thin = facts["thin"] or ["Nowhere that a single column or a cluster of rows shows."]
    sections.append("\n  ".join(["Where coverage is thin:", *thin]))
    sections += [f"Note: {remark}" for remark in facts["remarks"]]
    return Output(facts, _printable("\n\n".join(sections)))


def _columns(facts: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    roles, actions = facts["columns"] or {}, facts["actions"]
    yield "role", "column", "read as"
    for column in facts["observations"]:
        if column["type"] == "number":
            yield "observation", column["name"], f"number, {_range(column)}"
        else:
            yield "observation", column["name"], f"category: {_some(column['values'])}"
    for name, now in zip(roles.get("next_obs", []), roles.get("obs", []), strict=False):
        yield "next observation", name, f"as {now}"
    labels = list(actions.get("counts", []))
    if labels:
        yield "action", ", ".join(roles.get("action", [])), f"choice: {_some(labels)}"
    for at, part in enumerate(actions.get("parts", [])):
        names = roles.get("action") or [""]
        yield "action", names[min(at, len(names) - 1)], f"real number, {_range(part)}"
    if roles.get("cost"):
        negated = {name: 0.0 - value for name, value in facts["rewards"].items()}
        costs = {"min": negated["max"], "mean": negated["mean"], "max": negated["min"]}
        yield "cost", roles["cost"], f"number, {_range(costs)}; the reward is its negative"
    else:
        yield "reward", roles.get("reward", ""), f"number, {_range(facts['rewards'])}"
    for role in ("episode", "time", "terminated", "truncated"):
        if roles.get(role):
            yield role, roles[role], {"episode": "name", "time": "order"}.get(role, "flag")
    for name, label in zip(masks := roles.get("mask", []), labels, strict=False):
        yield "mask", name, f"allows {label}" if len(masks) == len(labels) else "flags"
    for name in facts["next_masks"]:
        yield "next mask", name, "flag"
    if facts["propensities"]:
        yield "propensity", roles.get("propensity", ""), _range(facts["propensities"])
    for name in facts["unused_columns"]:
        yield "not used", name, ""


def _episodes(facts: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield (
        "episodes",
        f"{facts['terminated']:,} reach a true end, {facts['truncated']:,} are cut off",
    )
    yield "length", _range(facts["lengths"])
    yield "return", _range(facts["returns"])


def _counts(counts: Mapping[str, int], total: int) -> Iterator[tuple[str, str, str]]:
    yield "action", "taken", "share"
    for label, count in list(counts.items())[:MOST_ACTIONS]:
        yield label, f"{count:,}", f"{count / total:.1%}"
    if len(counts) > MOST_ACTIONS:
        yield f"and {len(counts) - MOST_ACTIONS:,} more", "", ""


def _range(spread: Mapping[str, float]) -> str:
    return f"{number(spread['min'])} to {number(spread['max'])}, mean {number(spread['mean'])}"


def _some(items: list[Any]) -> str:
    more = f", ... ({len(items):,})" if len(items) > MOST_LABELS else ""
    return ", ".join(map(str, items[:MOST_LABELS])) + more


def _printable(text: str) -> str:
    """A label must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
