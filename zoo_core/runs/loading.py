"""Finds the run or the policy that a user names."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo_core.columns import Columns
from zoo_core.envs.loading import MDPLike, is_safe_name, load_mdp
from zoo_core.envs.wrapping import Wrappers, as_options, code_among
from zoo_core.errors import InputError, did_you_mean
from zoo_core.mdp import MDP
from zoo_core.policy import Policy
from zoo_core.registry import install_command, registry
from zoo_core.runs.config import combine, read_config
from zoo_core.runs.folder import POLICY, Run, find_runs
from zoo_core.runs.permission import allow, code_in, named_code, require_allowed
from zoo_core.runs.plan import place_of
from zoo_core.runs.policy_file import read_policy
from zoo_core.runs.record import RECORD, relocated
from zoo_core.settings import overlay, validate
from zoo_core.storage.parts import Code

RunLike = str | os.PathLike[str]


def locate(run: RunLike) -> Run | Path:
    """The run of a folder or a tracker's id; or a policy file, where there is only that."""
    path = Path(run).expanduser()
    if not path.exists():
        tracked = registry().manager.hook.zoo_find_run(name=os.fspath(run))
        if tracked is None and re.fullmatch("[0-9a-f]{32}", os.fspath(run)):
            raise InputError(
                f"{path} is no file or folder here. To find a run by its MLflow id, install "
                f"tracking with: {install_command('mlflow')}"
            )
        path = tracked or path
    if not path.exists():
        near = [str(other) for other in path.parent.glob("*")] if path.parent.is_dir() else []
        raise InputError(f"There is no run or policy at {path}.{did_you_mean(str(path), near)}")
    if not path.is_dir():
        return path
    return path / POLICY if (path / POLICY).exists() and not (path / RECORD).exists() else Run(path)


def open_run(run: RunLike) -> Run:
    """A run that has its folder on this machine."""
    found = locate(run)
    if not isinstance(found, Run):
        raise InputError(f"{os.fspath(run)} gives only a policy, and this needs the run's folder.")
    return found


def load_policy(run: RunLike, **code: Code) -> Policy:
    """The policy of a run folder, a policy file or an MLflow run id.

    A policy that calls your own function needs it again, by its role: `features=my_features`.
    A run folder remembers where it was; a policy file never names code.
    """
    found = locate(run)
    return read_policy(found, code) if isinstance(found, Path) else found.load_policy(**code)


def trust(run: RunLike) -> list[str]:
    """Let zoo import the code that someone else's run names, and give those names.

    A folder that holds several runs, such as a comparison's, allows them all.
    """
    folder = Path(run).expanduser()
    runs = [Run(each) for each in find_runs(folder)] or [open_run(run)]
    for each in runs:
        allow(each)
    return sorted({name for each in runs for name in named_code(each)})


def load_config(config: RunLike | Mapping[str, Any] | None) -> Mapping[str, Any]:
    """A dict, or a TOML file. One that lies in a run's folder is trusted as far as the run is."""
    if isinstance(config, Mapping):
        return config
    if not config:
        return {}
    values, path = read_config(config), Path(config).expanduser()
    folder = path if path.is_dir() else path.parent
    if (folder / RECORD).exists():
        run = Run(folder)
        values = relocated(values, run.made_in, run.path)
        require_allowed(run, code_in(combine(values)))
    return values


def mdp_of(
    found: Run | Path | None,
    policy: Policy,
    mdp: MDPLike | None = None,
    mdp_args: Mapping[str, Any] | None = None,
    wrap: Wrappers = None,
) -> MDP:
    """The MDP and the wrappers that a policy was trained with, unless others are given."""
    recorded = found.config if isinstance(found, Run) else policy.origin
    name = recorded.get("mdp")
    if wrap is None and not isinstance(mdp, MDP):
        wrap = wrappers_of(found, policy)
    if mdp is not None and mdp != name:
        return load_mdp(mdp, mdp_args, wrap)
    if name is None or not (isinstance(found, Run) or is_safe_name(name, recorded["mdp_args"])):
        instead = ", or evaluate it with `zoo eval --dataset`" if "dataset" in policy.origin else ""
        raise InputError(f"This policy does not say which MDP it is for. Name one{instead}.")
    if isinstance(found, Run) and mdp is None:
        require_allowed(found, code_in({key: recorded[key] for key in ("mdp", "mdp_args")}))
    return load_mdp(name, {**recorded["mdp_args"], **(mdp_args or {})}, wrap)


def wrappers_of(found: Run | Path | None, policy: Policy) -> list[str]:
    """Those that a policy's observations went through, as `load_mdp` takes them."""
    wrappers = list((found.config if isinstance(found, Run) else policy.origin).get("wrap", []))
    if isinstance(found, Run):
        require_allowed(found, code_in({"wrap": wrappers}))
    elif code_among(wrappers):
        raise InputError(
            f"This policy learned with {as_options(wrappers)}. Nothing that a policy file names "
            "is imported, so give that again if you trust it."
        )
    return wrappers


def columns_for(
    found: Run | Path | None,
    policy: Policy,
    dataset: object,
    given: Columns | Mapping[str, Any] | None = None,
) -> Columns:
    """How to read a log for a policy: as the one that it learned from, but for what is `given`."""
    own = isinstance(found, Run) and place_of(dataset) == found.config["dataset"]
    recorded = found.config if own and isinstance(found, Run) else policy.origin
    learned, changes = dict(recorded.get("columns", {})), overlay({}, given or {})
    source = Path(dataset).expanduser() if isinstance(dataset, str | os.PathLike) else dataset
    if any(not each.has_columns and each.accepts(source) for each in registry().formats.all()):
        learned = {}
    # A pattern stands for the columns that it matched then.
    for role, names in policy.origin.get("dataset", {}).get("columns", {}).items():
        if isinstance(names, list) and {*"".join(learned.get(role, ()))} & {*"*?"}:
            learned[role] = names
    # These describe one file.
    stale = [] if own else ["decimal", "encoding", "time_format", "sheet"]
    if changes.keys() & {"reward", "cost"}:
        stale += ["reward", "cost"]
    kept = {role: names for role, names in learned.items() if role not in stale}
    return validate(Columns, kept | changes, "column")
