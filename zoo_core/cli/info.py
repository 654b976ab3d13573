"""`zoo info`."""

import argparse
import inspect
import json
from collections.abc import Iterator
from typing import Any

from zoo_core.cli.listing import describe
from zoo_core.cli.options import add_mdp_arguments, mdp_arguments
from zoo_core.cli.output import Output, table
from zoo_core.errors import InputError, did_you_mean
from zoo_core.plugin import Algorithm
from zoo_core.registry import first_party, load_target, registry
from zoo_core.runs.folder import finite_json
from zoo_core.runs.summary import number
from zoo_core.settings import Settings, plain

EXAMPLES = """
zoo info ppo          its settings, with their defaults
zoo info Taxi-v4      its spaces, and the algorithms that fit
"""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the arguments."""
    parser.add_argument("name", metavar="ALGO|MDP")
    add_mdp_arguments(parser)


def main(arguments: argparse.Namespace) -> Output:
    """Describe whichever it is."""
    name, algorithms = arguments.name, registry().algorithms
    if name in algorithms or name in first_party("algorithm"):
        return _algorithm(algorithms.get(name))
    try:
        return _mdp(name, mdp_arguments(arguments))
    except InputError as error:
        hint = did_you_mean(name, algorithms.claims)
        if hint and str(error).startswith("Unknown"):
            raise InputError(f"Unknown algorithm or MDP {name!r}.{hint}") from None
        raise


def settings_of(settings: Settings, prefix: str = "") -> Iterator[dict[str, Any]]:
    """The name, value and description of each setting, nested ones as `outer.inner`."""
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        if isinstance(value, Settings):
            kind = plain(getattr(value, "kind", None))
            yield {"name": prefix + name, "default": kind, "description": field.description}
            yield from settings_of(value, f"{prefix}{name}.")
        else:
            yield {"name": prefix + name, "default": plain(value), "description": field.description}


def as_typed(value: Any) -> str:
    """A value as `--set` takes it."""
    if value is None:
        return "none"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _algorithm(algorithm: Algorithm) -> Output:
    settings = list(settings_of(load_target(algorithm.target).settings_class()))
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


def _mdp(name: str, arguments: dict[str, Any]) -> Output:
    from zoo_core.envs.loading import load_mdp
    from zoo_core.mdp import TabularMDP
    from zoo_core.runs.matching import fitting, offered_access

    mdp = load_mdp(name, arguments)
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
    return Output(
        finite_json(data), f"{name}{': ' if summary else ''}{summary}\n{table(rows, '  ')}"
    )
