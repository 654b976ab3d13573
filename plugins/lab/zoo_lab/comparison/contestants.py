"""Who takes part in a comparison, and the equal terms on which they do."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from zoo_core import InputError
from zoo_core.cli import parse_pairs
from zoo_core.errors import did_you_mean
from zoo_core.registry import load_target
from zoo_core.runs import Plan, combine, find_algorithm, load_config, make_plan
from zoo_lab.jobs.files import by_name

Contestants = Sequence[object] | Mapping[str, object]
OWN = ("algorithm", "settings", "gamma", "access", "iterations", "init", "presets", "device")
"""What contestants may differ in. The comparison decides the rest, for all of them."""
NEXT_SETTING = re.compile(r",(?=\s*[\w.-]+=)(?![^{]*})")


class Entry(NamedTuple):
    """One contestant on one problem: its config but for the seed, and that config resolved."""

    options: dict[str, Any]
    plan: Plan


def read_contestants(contestants: Contestants) -> dict[str, dict[str, Any]]:
    """The own config of each, by its label."""
    if isinstance(contestants, str) or not contestants:
        raise InputError("Give a list of algorithms to compare: `zoo list` shows them.")
    if isinstance(contestants, Mapping):
        return {str(label): _read(each) for label, each in contestants.items()}
    labels = [_label(each) for each in contestants]
    for label in labels:
        if labels.count(label) > 1:
            raise InputError(f"{label} is there twice. Give each a setting of its own, or a label.")
    return dict(zip(labels, map(_read, contestants), strict=True))


def _label(contestant: object) -> str:
    if isinstance(contestant, Mapping):
        raise InputError("A contestant that is a dict needs a label: give {label: contestant}.")
    if isinstance(contestant, str | os.PathLike):
        return os.fspath(contestant)
    return find_algorithm(contestant).name


def _read(contestant: object) -> dict[str, Any]:
    if isinstance(contestant, str | os.PathLike):
        name, *pairs = NEXT_SETTING.split(os.fspath(contestant))
        # A file, such as that of `zoo tune`, also says where it was tuned and for how long.
        base = combine(load_config(name)) if name.endswith(".toml") else {"algorithm": name}
        base = {key: value for key, value in base.items() if key in OWN}
        own = combine(base, *({key: value} for key, value in parse_pairs(pairs, "A contestant")))
    else:
        own = combine(contestant if isinstance(contestant, Mapping) else {"algorithm": contestant})
    for key, value in own.items():
        if key not in OWN and value != {}:
            raise InputError(f"Every contestant gets the same {key}: give it to the comparison.")
    if own.get("algorithm") is None:
        raise InputError(f"{contestant} names no algorithm.")
    return own


def share_settings(
    contestants: Mapping[str, dict[str, Any]], common: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Each contestant's whole config. A common setting goes to those that have it."""
    known = {
        label: load_target(find_algorithm(own["algorithm"]).target).settings_class.model_fields
        for label, own in contestants.items()
    }
    every = {name for names in known.values() for name in names}
    for name in common["settings"].keys() - every:
        raise InputError(f"No contestant has the setting {name!r}.{did_you_mean(name, every)}")
    configs = {}
    for label, own in contestants.items():
        shared = {key: value for key, value in common["settings"].items() if key in known[label]}
        configs[label] = combine({**common, "settings": shared}, own)
    return configs


def enter(configs: Mapping[str, dict[str, Any]], mdp: object) -> dict[str, Entry]:
    """Check every contestant on a problem, and give all the largest budget that any would take."""
    options = {label: by_name(config | {"mdp": mdp}) for label, config in configs.items()}
    plans = {label: make_plan(each) for label, each in options.items()}
    steps = _common_budget(list(plans.values()), next(iter(options.values())).get("steps"))
    if any(plan.config.steps != steps for plan in plans.values()):
        options = {label: each | {"steps": steps} for label, each in options.items()}
        plans = {label: make_plan(each) for label, each in options.items()}
    return {label: Entry(options[label], plans[label]) for label in options}


def _common_budget(plans: Sequence[Plan], given: int | None) -> int | None:
    drawing = [plan for plan in plans if plan.config.access in ("online", "generative")]
    if given is not None or not drawing:
        return given and plans[0].config.steps
    usual = [
        p.config.steps or p.algorithm.access[p.config.access or "online"].steps for p in drawing
    ]
    if not any(usual):
        raise InputError("No contestant has a budget of samples for all to share: give --steps.")
    return max(filter(None, usual))
