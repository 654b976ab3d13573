"""Options that several commands share, those of plugins too."""

import argparse
import datetime
import tomllib
from collections.abc import Iterable
from typing import Any

from zoo_core.columns import Columns
from zoo_core.errors import InputError
from zoo_core.runs.config import Config, combine

RUN_HELP = "a run folder, a policy file or an MLflow run id"
METAVARS = {
    **dict.fromkeys(("steps", "iterations", "seed", "eval_episodes", "evaluations"), "N"),
    "dataset": "FILE",
    "gamma": "G",
    "device": "D",
    "init": "RUN",
    "holdout": "SHARE",
    "min_episodes": "N",
    "access": "KIND",
    "checkpoint_seconds": "S",
    "env_processes": "N",
}


def parse_value(text: str) -> Any:
    """As TOML, else as text. Nothing is evaluated."""
    source = text.lower() if text in ("True", "False") else text
    try:
        parsed = tomllib.loads(f"value = {source}")
    except (tomllib.TOMLDecodeError, RecursionError):
        return text
    dated = isinstance(parsed["value"], datetime.date | datetime.time)
    return text if dated or len(parsed) > 1 else parsed["value"]


def parse_pairs(pairs: Iterable[str], flag: str) -> list[tuple[str, Any]]:
    """`KEY=VALUE` words, in order."""
    parsed = []
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{flag} takes KEY=VALUE, not {pair!r}.")
        parsed.append((key.strip().replace("-", "_"), parse_value(value.strip())))
    return parsed


def add_config_options(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    """A flag for each of these fields of `Config`, which also validates its value."""
    for name in names:
        field = Config.model_fields[name]
        text = f"{field.description}"
        default = "" if field.default is None else f" (default: {field.default})"
        flag = "--" + name.replace("_", "-")
        parser.add_argument(flag, metavar=METAVARS[name], help=text[0].lower() + text[1:] + default)


def config_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The values of the flags from `add_config_options` that were given."""
    given = {name: getattr(arguments, name, None) for name in METAVARS}
    return {
        name: parse_value(text) if METAVARS[name] in ("N", "G", "S", "SHARE") else text
        for name, text in given.items()
        if isinstance(text, str)
    }


def add_mdp_arguments(parser: argparse.ArgumentParser) -> None:
    """`--mdp-arg`."""
    text = "an argument of the MDP; repeatable"
    parser.add_argument("--mdp-arg", action="append", default=[], metavar="KEY=VALUE", help=text)


def mdp_arguments(arguments: argparse.Namespace) -> dict[str, Any]:
    """The values of `--mdp-arg`. `None` is Python's."""
    pairs = parse_pairs(arguments.mdp_arg, "--mdp-arg")
    return {key: None if value == "None" else value for key, value in pairs}


def add_column_options(parser: argparse.ArgumentParser) -> None:
    """`--obs`, `--action` and the other roles of a log's columns."""
    group = parser.add_argument_group("columns of a log (conventional headers need none)")
    for name, field in Columns.model_fields.items():
        text, flag = f"{field.description}", "--" + name.replace("_", "-")
        metavar = field.title or ("A,B" if field.default == () else "C")
        text = text[0].lower() + text[1:].replace("%", "%%")
        group.add_argument(flag, dest=f"column_{name}", metavar=metavar, help=text)


def column_options(arguments: argparse.Namespace) -> dict[str, str]:
    """The roles that were given."""
    given = {name: getattr(arguments, f"column_{name}", None) for name in Columns.model_fields}
    return {name: value for name, value in given.items() if value is not None}


def add_run_options(parser: argparse.ArgumentParser, leave_out: Iterable[str] = ()) -> None:
    """Everything that decides a run, but its algorithm and its MDP."""
    text = "a setting of the algorithm (`zoo info ALGO` lists them); repeatable"
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=text)
    parser.add_argument("--config", metavar="FILE", help="a TOML file, such as a run's config.toml")
    add_mdp_arguments(parser)
    add_config_options(parser, [n for n in Config.model_fields if n in METAVARS.keys() - leave_out])
    parser.add_argument("--no-preset", action="store_true", help="ignore settings shipped for MDP")
    parser.add_argument("--no-diagnose", action="store_true", help="skip the diagnosis")
    parser.add_argument("--no-track", action="store_true", help="do not record in MLflow")
    add_column_options(parser)


def run_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """`--config`, then `--set`, then the other flags of `add_run_options`, as one config."""
    from zoo_core.runs.loading import load_config

    switches = {"presets": arguments.no_preset, "diagnose": arguments.no_diagnose}
    return combine(
        load_config(arguments.config),
        *({key: value} for key, value in parse_pairs(arguments.set, "--set")),
        config_options(arguments),
        {name: False for name, off in switches.items() if off},
        {"mdp_args": mdp_arguments(arguments), "columns": column_options(arguments)},
    )
