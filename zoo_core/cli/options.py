"""Options that commands share. Each decorator hands the function their values, parsed."""

import functools
from collections.abc import Callable, Collection
from typing import Any, TypeAlias

import click

from zoo_core.cli.completion import MDP, PATH, setting_keys
from zoo_core.cli.subcommand import SectionOption
from zoo_core.cli.values import parse_pairs, parse_value
from zoo_core.columns import Columns
from zoo_core.runs.config import Config, combine

Function: TypeAlias = Callable[..., Any]
Decorator: TypeAlias = Callable[[Function], Function]

SECTIONS = {
    "The algorithm": "set config no_preset init seed device",
    "The budget": "steps iterations stop_at",
    "The MDP": "mdp_arg wrap gamma access env_processes",
    "Evaluation": "eval_episodes evaluations keep_best save eval_mdp eval_mdp_arg",
    "Records": "no_diagnose checkpoint_seconds no_track",
    "Learning from a log": "dataset holdout min_episodes",
}
COLUMNS = "Columns of a log (conventional headers need none)"
# Flags for fields of `Config`, which validates their values. Any other field is a count, N.
TEXTS = {"dataset": "FILE", "init": "RUN", "device": "D", "access": "KIND"}
TEXTS |= {"eval_mdp": "MDP", "save": "FORM"}
REALS = {"gamma": "G", "holdout": "SHARE", "checkpoint_seconds": "S", "stop_at": "RETURN"}
PAIRS = {"multiple": True, "metavar": "KEY=VALUE"}
OTHERS: dict[str, dict[str, Any]] = {
    "set": {
        **PAIRS,
        "shell_complete": setting_keys,
        "help": "A setting of the algorithm (`zoo info ALGO` lists them); repeatable",
    },
    "config": {"type": PATH, "metavar": "FILE", "help": "A TOML file, such as a run's config.toml"},
    "mdp_arg": {**PAIRS, "help": "An argument of the MDP; repeatable"},
    "wrap": {
        "multiple": True,
        "metavar": "WRAPPER",
        "help": 'A Gymnasium wrapper, such as "FrameStackObservation(4)"; repeatable',
    },
    "eval_mdp_arg": {
        **PAIRS,
        "help": "An argument of --eval-mdp, or a change to MDP's; repeatable",
    },
    "keep_best": {"is_flag": True, "help": Config.model_fields["keep_best"].description},
    "no_preset": {"is_flag": True, "help": "Ignore the settings shipped for this MDP"},
    "no_diagnose": {"is_flag": True, "help": "Skip the diagnosis"},
    "no_progress": {"is_flag": True, "help": "Show no progress on standard error"},
    "no_track": {"is_flag": True, "help": "Do not record in MLflow"},
}


def run_argument(function: Function) -> Function:
    """Give a click command's `function` the argument RUN, as `run`."""
    text = "A run folder, a policy file or an MLflow run id"
    return click.argument("run", type=PATH, help=text)(function)


def mdp_arg_option(function: Function) -> Function:
    """Give a click command's `function` the option `--mdp-arg`, as the dict `mdp_args`."""
    return _gather({"mdp_arg": "Options"}, lambda given: {"mdp_args": _mdp_args(given)})(function)


def progress_option(function: Function) -> Function:
    """Give a click command's `function` the flag `--no-progress`, as `progress`."""
    flag = _gather({"no_progress": "Options"}, lambda given: {"progress": not any(given.values())})
    return flag(function)


def wrap_option(function: Function) -> Function:
    """Give a click command's `function` the option `--wrap`, as the list `wrap`, or None."""
    return _gather({"wrap": "Options"}, lambda given: {"wrap": _wrap(given).get("wrap")})(function)


def column_options(*names: str) -> Decorator:
    """Add `--obs`, `--action` and the other `Columns`, or only `names`, as the dict `columns`."""
    sections = dict.fromkeys(names or Columns.model_fields, COLUMNS)
    return _gather(sections, lambda given: {"columns": given})


def config_options(*names: str) -> Decorator:
    """Add a flag for each of these fields of `Config`, as the dict `config`."""
    return _gather(dict.fromkeys(names, "Options"), lambda given: {"config": _fields(given)})


def run_options(leave_out: Collection[str] = ()) -> Decorator:
    """Add the options of `zoo train` that decide a run, as `config` and `track` for `train`.

    `leave_out` names those to omit, such as "seed".
    """
    sections = {name: section for section, names in SECTIONS.items() for name in names.split()}
    sections |= dict.fromkeys(Columns.model_fields, COLUMNS)
    kept = {name: section for name, section in sections.items() if name not in leave_out}
    return _gather(kept, _run_keywords)


def _run_keywords(given: dict[str, Any]) -> dict[str, Any]:
    """`--config`, then `--set`, then the other flags."""
    from zoo_core.runs.loading import load_config

    switches = {"presets": given.get("no_preset"), "diagnose": given.get("no_diagnose")}
    config = combine(
        load_config(given.get("config")),
        *({key: value} for key, value in parse_pairs(given.get("set", ()), "--set")),
        _fields(given),
        {name: False for name, off in switches.items() if off},
        {"keep_best": True} if given.get("keep_best") else {},
        {"mdp_args": _mdp_args(given), "eval_mdp_args": _mdp_args(given, "eval_mdp_arg")},
        {"columns": {name: given[name] for name in given if name in Columns.model_fields}},
    )
    return {"config": config, "track": not given.get("no_track")}


def _fields(given: dict[str, Any]) -> dict[str, Any]:
    fields = {name: given[name] for name in given if name in Config.model_fields.keys() - OTHERS}
    parsed = {name: text if name in TEXTS else parse_value(text) for name, text in fields.items()}
    return parsed | _wrap(given)


def _wrap(given: dict[str, Any]) -> dict[str, Any]:
    return {"wrap": list(given["wrap"])} if given.get("wrap") else {}


def _mdp_args(given: dict[str, Any], option: str = "mdp_arg") -> dict[str, Any]:
    pairs = parse_pairs(given.get(option, ()), "--" + option.replace("_", "-"))
    return {key: None if value == "None" else value for key, value in pairs}


def _flag(name: str, section: str) -> dict[str, Any]:
    """click's keywords for one option."""
    if name in OTHERS:
        return OTHERS[name] | {"section": section}
    field = (Columns if section == COLUMNS else Config).model_fields[name]
    if section == COLUMNS:
        metavar, default = field.title or ("A,B" if field.default == () else "C"), ""
    else:
        metavar = (TEXTS | REALS).get(name, "N")
        default = "" if field.default is None else f"  [default: {field.default}]"
    kind = {"FILE": PATH, "RUN": PATH, "MDP": MDP}.get(metavar, str)
    text = f"{field.description}{default}"
    return {"section": section, "metavar": metavar, "type": kind, "help": text}


def _gather(sections: dict[str, str], keywords: Function) -> Decorator:
    """Add an option for each name, and pass on `keywords(those given)` in place of their values."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def gathered(*args: Any, **values: Any) -> Any:
            taken = {name: values.pop(f"zoo_{name}") for name in sections}
            given = {name: value for name, value in taken.items() if value is not None}
            return function(*args, **values, **keywords(given))

        for name, section in reversed(sections.items()):
            flag = "--" + name.replace("_", "-")
            click.option(flag, f"zoo_{name}", cls=SectionOption, **_flag(name, section))(gathered)
        return gathered

    return decorate
