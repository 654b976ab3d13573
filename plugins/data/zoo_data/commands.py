"""`zoo collect`, `zoo predict` and `zoo data`. Each loads numerical libraries only when it runs."""

import logging
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

import zoo_core
import zoo_data
from zoo_core import InputError, cli
from zoo_core.cli import MDP, PATH, Output, Subcommand, table
from zoo_core.columns import Columns
from zoo_core.runs import counted, number, shown
from zoo_core.settings import validate

COLLECT_EXAMPLES = """
zoo collect CartPole-v1 --steps 20000 --out random.csv
zoo collect CartPole-v1 --steps 50000 --policy runs/first --epsilon 0.2 --out good.parquet
zoo collect icu-sepsis --episodes 20000 --policy clinicians --out sepsis.parquet
zoo collect Pendulum-v1 --steps 50000 --policy runs/sac --noise 0.3 --out pendulum-v0
"""
OUT_HELP = "A .csv, .tsv or .parquet file; with no ending, a Minari folder"
POLICY_HELP = "A run, path.py:function, one of the MDP's own policies, or uniform (the default)"
NOISE_HELP = "The deviation of Gaussian noise on continuous actions, as a share of half their range"
NO_PROPENSITIES = "  note  these actions have no density, so no propensity is logged"


@click.command(cls=Subcommand, examples=COLLECT_EXAMPLES)
@click.argument("name", type=MDP, help="As for `zoo train`")
@click.option("--out", type=PATH, required=True, metavar="FILE", help=OUT_HELP)
@click.option("--steps", type=int, metavar="N", help="How many transitions")
@click.option("--episodes", type=int, metavar="N", help="How many whole episodes")
@click.option("--policy", type=PATH, default="uniform", metavar="RUN", help=POLICY_HELP)
@click.option("--epsilon", default=0.0, metavar="E", help="The probability of a random action")
@click.option("--noise", default=0.0, metavar="S", help=NOISE_HELP)
@click.option("--stochastic", is_flag=True, help="Sample actions, instead of taking the mode")
@click.option("--seed", default=0, metavar="N", show_default=True, help="The random seed")
@click.option("--overwrite", is_flag=True, help="Replace the file if it exists")
@cli.mdp_arg_option
@cli.wrap_option
def collect(
    name: str, out: str, overwrite: bool, mdp_args: dict[str, Any], wrap: Any, **options: Any
) -> Output:
    """Write a log by running a policy."""
    from zoo_data.collecting import mdp_for
    from zoo_data.writing import LOGS, check_destination, check_spaces, save_dataset

    path = Path(out).expanduser()
    check_destination(path, overwrite, LOGS)
    mdp = mdp_for(options["policy"], name, mdp_args, wrap)
    check_spaces(mdp.spaces, path)
    log = zoo_data.collect(mdp, **options)
    save_dataset(log, path, overwrite)
    mean, logged = float(log.returns().mean()), log.transitions.propensities is not None
    lines = [
        f"{shown(path)}: {_sizes(log.n_episodes, len(log))}, mean return {number(mean)}",
        *([] if logged else [NO_PROPENSITIES]),
        f"  next  zoo data {shown(path)}",
    ]
    result = {"file": str(path), "episodes": log.n_episodes, "transitions": len(log)}
    return Output(result | {"return_mean": mean, "propensities": logged}, "\n".join(lines))


PREDICT_EXAMPLES = """
zoo predict runs/cql-log-seed0 today.csv
zoo predict runs/cql-log-seed0 today.parquet --out advice.csv
zoo predict runs/ppo-CartPole-v1-seed0 states.csv --obs x,speed,angle,spin
"""


@click.command(cls=Subcommand, examples=PREDICT_EXAMPLES)
@cli.run_argument
@click.argument("file", type=PATH, help="A table with the columns that the policy observes")
@click.option("--out", type=PATH, metavar="FILE", help="Write this .csv, .tsv or .parquet file")
@click.option("--overwrite", is_flag=True, help="Replace that file if it exists")
@click.option("--seed", default=0, metavar="N", help="For a policy that samples its actions")
@cli.column_options("obs", "mask", "decimal", "encoding", "sheet")
def predict(
    run: str, file: str, out: str | None, overwrite: bool, seed: int, columns: dict[str, str]
) -> Output:
    """Recommend an action for each row of a file. Without --out, print them as CSV."""
    from zoo_data.predicting import predictions
    from zoo_data.text_rows import csv_pieces
    from zoo_data.writing import check_destination, save_table

    path = Path(out).expanduser() if out else None
    if path is not None:
        check_destination(path, overwrite)
    if seed < 0:
        raise InputError("--seed cannot be negative.")
    as_json = path is None and cli.wants_json()
    advice = (zoo_data.predict if as_json else predictions)(run, file, columns, seed)
    count = len(next(iter(advice.values())))
    unfamiliar = int(advice["unfamiliar"].sum()) if "unfamiliar" in advice else None
    if unfamiliar:
        warning = f"Unlike the training data: {unfamiliar:,} of {counted(count, 'row')}."
        logging.getLogger("zoo").warning(f"{warning} See the columns unfamiliar and reason.")
    if path is not None:
        save_table(advice, path)
        result = {"file": str(path), "rows": count, "unfamiliar": unfamiliar}
        return Output(result, f"{shown(path)}: {counted(count, 'row')}")
    if as_json:
        rows = zip(*(map(_finite, column.tolist()) for column in advice.values()), strict=True)
        return Output([dict(zip(advice, row, strict=True)) for row in rows], "")
    return Output(None, b"".join(csv_pieces(advice)).decode().removesuffix("\n"), exact=True)


def _finite(cell: object) -> object:
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell


DATA_EXAMPLES = """
zoo data log.csv
zoo data fleet.csv --episode bus --time month --obs miles --action decision --cost cost
zoo data taxi.parquet --mdp Taxi-v4
"""
FORMATS = "CSV, TSV, .xlsx, JSON Lines, Parquet, .npz, D4RL's HDF5 or a Minari folder"
MOST_LABELS, MOST_ACTIONS = 8, 30


@click.command(cls=Subcommand, examples=DATA_EXAMPLES)
@click.argument("file", type=PATH, help=FORMATS)
@click.option("--mdp", type=MDP, help="Read it in the spaces of this MDP")
@cli.mdp_arg_option
@cli.wrap_option
@cli.column_options()
def data(
    file: str, mdp: str | None, mdp_args: dict[str, Any], wrap: Any, columns: dict[str, str]
) -> Output:
    """Show how a log is read, and where its coverage is thin."""
    roles = validate(Columns, columns, "column")
    spaces = zoo_core.load_mdp(mdp, mdp_args, wrap).spaces if mdp else None
    logging.getLogger("zoo").setLevel(logging.ERROR)  # The reader's remarks are in the result.
    facts = zoo_data.describe(zoo_core.load_dataset(file, roles, spaces))
    sizes = _sizes(facts["episodes"], facts["transitions"])
    rows = f" from {counted(facts['rows'], 'row')}" if facts["rows"] else ""
    sections = [f"{file}: {sizes}{rows}", table(_columns(facts), "  ")]
    ends = f"{facts['terminated']:,} reach a true end, {facts['truncated']:,} are cut off"
    spreads = [("length", _range(facts["lengths"])), ("return", _range(facts["returns"]))]
    sections.append(table([("episodes", ends), *spreads], "  "))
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
        share = f"; {number(100 * column['missing'], 2)}% missing" if "missing" in column else ""
        if column["type"] == "number":
            yield "observation", column["name"], f"number, {_range(column)}{share}"
        else:
            yield "observation", column["name"], f"category: {_some(column['values'])}{share}"
    for name, now in zip(roles.get("next_obs", []), roles.get("obs", []), strict=False):
        yield "next observation", name, f"as {now}"
    if labels := list(actions.get("counts", [])):
        yield "action", ", ".join(roles.get("action", [])), f"choice: {_some(labels)}"
    for at, part in enumerate(actions.get("parts", [])):
        names = roles.get("action") or [""]
        yield (
            "action",
            names[min(part.get("column", at), len(names) - 1)],
            f"real number, {_range(part)}",
        )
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


def _sizes(episodes: int, transitions: int) -> str:
    return f"{counted(episodes, 'episode')}, {counted(transitions, 'transition')}"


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
