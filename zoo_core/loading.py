"""Finds the run or the policy that a user names."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from zoo_core.arrays import Tree
from zoo_core.code import IN_MEMORY
from zoo_core.errors import InputError, did_you_mean
from zoo_core.parts import Code
from zoo_core.permission import require_allowed
from zoo_core.policies import UniformPolicy
from zoo_core.policy import Policy
from zoo_core.policy_file import read_policy
from zoo_core.run import POLICY, RECORD, Run
from zoo_core.spaces import Spaces
from zoo_core.translation import translate

RunLike = str | os.PathLike[str]


def locate(run: RunLike) -> Run | Path:
    """The run of a folder or an MLflow run id; or a policy file, where there is only that."""
    path = Path(run).expanduser()
    if not path.exists() and re.fullmatch("[0-9a-f]{32}", str(run)):
        from zoo_core.tracking import fetch

        path = fetch(str(run))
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
    if isinstance(found, Path):
        return read_policy(found, code)
    if not (found.path / POLICY).exists():
        raise InputError(f"{found.path} has no policy yet: its status is {found.status}.")
    recorded = {role: name for role, name in recorded_code(found).items() if role not in code}
    require_allowed(found, recorded.values())
    return read_policy(found.path / POLICY, recorded | code)


def recorded_code(run: Run) -> dict[str, str]:
    """The user's functions that a run called, where they can be found again."""
    return {role: name for role, name in run.record["code"].items() if IN_MEMORY not in name}


def find_policy(
    name: RunLike | Policy,
    spaces: Spaces,
    named: Mapping[str, Policy],
    notes: Mapping[str, Tree] | None = None,
) -> Policy:
    """`uniform`, one of the `named` policies or a run, acting in `spaces`. See `translate`."""
    if isinstance(name, Policy):
        return translate(name, spaces, notes)
    name = os.fspath(name) if isinstance(name, os.PathLike) else str(name)
    known = {"uniform": UniformPolicy(spaces), **named}
    if name in known:
        return translate(known[name], spaces, notes)
    if not Path(name).expanduser().exists() and re.fullmatch(r"[\w-]{1,31}", name):
        hint = did_you_mean(name, known) or f" Give a run, or one of: {', '.join(known)}."
        raise InputError(f"Unknown policy {name!r}.{hint}")
    return translate(load_policy(name), spaces, notes)
