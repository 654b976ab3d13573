"""`zoo info`."""

import hashlib
import inspect
import json
import re
import sys
from pathlib import Path
from typing import Any

import click

from zoo_core.cli.completion import Name, algorithms, mdps
from zoo_core.cli.listing import describe
from zoo_core.cli.options import mdp_arg_option, wrap_option
from zoo_core.cli.output import Output, table
from zoo_core.cli.subcommand import Subcommand
from zoo_core.cli.values import as_typed, settings_of
from zoo_core.errors import InputError, did_you_mean
from zoo_core.plugin import Algorithm
from zoo_core.registry import first_party, load_target, registry
from zoo_core.runs.folder import finite_json
from zoo_core.runs.summary import number
from zoo_core.settings import plain
from zoo_core.storage.cache import cached

EXAMPLES = """
zoo info ppo          its settings, with their defaults
zoo info Taxi-v4      its spaces, and the algorithms that fit
"""


@click.command(cls=Subcommand, examples=EXAMPLES)
@click.argument("name", type=Name("ALGO|MDP", lambda: algorithms() | mdps()))
@mdp_arg_option
@wrap_option
def main(name: str, mdp_args: dict[str, Any], wrap: list[str] | None) -> Output:
    """Describe an algorithm and its settings, or an MDP."""
    installed = registry().algorithms
    if name in installed or name in first_party("algorithm"):
        return _algorithm(installed.get(name))
    try:
        return _mdp(name, mdp_args, wrap)
    except InputError as error:
        hint = did_you_mean(name, installed.claims)
        if hint and str(error).startswith("Unknown"):
            raise InputError(f"Unknown algorithm or MDP {name!r}.{hint}") from None
        raise


def _algorithm(algorithm: Algorithm) -> Output:
    settings = _settings(algorithm)
    budgets = {access: vars(budget) for access, budget in algorithm.access.items()}
    limits = {
        access: ", ".join(f"{limit:,} {unit}" for unit, limit in budget.items() if limit)
        for access, budget in budgets.items()
    }
    facts = [
        ("family", algorithm.family),
        ("learns from", "; ".join(f"{access} (up to {text})" for access, text in limits.items())),
        ("observations", algorithm.observations),
        ("actions", ", ".join(algorithm.actions)),
        ("devices", ", ".join(algorithm.devices)),
        ("presets", ", ".join(algorithm.presets) or "none"),
    ]
    rows = [(each["name"], as_typed(each["default"]), each["description"]) for each in settings]
    text = f"{algorithm.name}: {algorithm.summary}\n{table(facts, '  ')}\n\n"
    text += f"Settings (--set KEY=VALUE):\n{table(rows, '  ')}" if rows else "It has no settings."
    more = {"budgets": budgets, "presets": plain(algorithm.presets), "settings": settings}
    return Output(describe(algorithm) | more, text)


def _settings(algorithm: Algorithm) -> Any:
    """Those of zoo's own algorithms are kept, since reading them may import torch."""

    def read() -> bytes:
        settings = load_target(algorithm.target).settings_class()
        return json.dumps(list(settings_of(settings))).encode()

    if algorithm.name not in first_party("algorithm") or not str(algorithm.target).startswith(
        "zoo_"
    ):
        return json.loads(read())
    packages = sorted(name for name in sys.modules if re.fullmatch(r"zoo_\w+", name))
    folders = [folder for name in packages for folder in getattr(sys.modules[name], "__path__", ())]
    files = sorted(file for folder in folders for file in Path(folder).rglob("*.py"))
    stamps = [(file, (stat := file.stat()).st_mtime_ns, stat.st_size) for file in files]
    key = hashlib.sha256(repr([algorithm.target, stamps]).encode()).hexdigest()
    return json.loads(cached(f"settings/{key[:32]}.json", read))


def _mdp(name: str, arguments: dict[str, Any], wrap: list[str] | None) -> Output:
    from zoo_core.envs.loading import load_mdp
    from zoo_core.mdp import TabularMDP
    from zoo_core.runs.matching import fitting, offered_access

    mdp = load_mdp(name, arguments, wrap)
    optimum = mdp.optimal_value(mdp.discount) if isinstance(mdp, TabularMDP) else None
    summary, defaults = "", {}
    if name in registry().mdps:
        problem = registry().mdps.get(name)
        parameters = inspect.signature(load_target(problem.target)).parameters.values()
        summary, defaults = problem.summary, {each.name: plain(each.default) for each in parameters}
    facts: dict[str, Any] = {
        "observations": str(mdp.spaces.observations),
        "actions": str(mdp.spaces.actions),
        "gamma": mdp.discount,
        "max_episode_steps": mdp.max_episode_steps,
        "optimal_value": optimum,
        "access": offered_access(mdp),
        "policies": list(mdp.policies()),
        "algorithms": [each.name for each in fitting(mdp.spaces, offered_access(mdp))],
    }
    shown = {k: ", ".join(v) if isinstance(v, list) else v for k, v in facts.items()}
    shown["max_episode_steps"] = mdp.max_episode_steps or f"none; cut at {mdp.episode_limit:,}"
    shown["optimal_value"] = None if optimum is None else number(optimum, 7)
    shown["--mdp-arg"] = " ".join(f"{key}={as_typed(value)}" for key, value in defaults.items())
    rows = [(key, value) for key, value in shown.items() if value not in (None, "")]
    data = {"name": name, "summary": summary, "arguments": defaults, **facts}
    heading = f"{name}: {summary}" if summary else name
    return Output(finite_json(data), f"{heading}\n{table(rows, '  ')}")
