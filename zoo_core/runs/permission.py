"""A run names the code that it used. That is imported only for a user who made or allowed the run.

The permission is an empty file in the user's own state folder, which no run can bring along.
"""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import platformdirs

from zoo_core.envs.loading import is_safe_name
from zoo_core.envs.packages import is_registered
from zoo_core.envs.wrapping import code_among, shareable
from zoo_core.errors import InputError
from zoo_core.runs.summary import shown
from zoo_core.storage.code import IN_MEMORY, names_code
from zoo_core.storage.own_code import code_files, digests

TRUST_ALL = "ZOO_TRUST_ALL_RUNS"

_allowed_here: set[Path] = set()
"""Serves this process where the user's folder cannot be written."""


class Run(Protocol):
    """What is needed of a run folder."""

    path: Path
    record: dict[str, Any]


def code_in(config: Mapping[str, Any]) -> list[str]:
    """The code that following this config, or a part of one, would run."""
    texts = _texts([config.get("algorithm"), config.get("settings")])
    names = list(filter(names_code, texts))
    for mdp, arguments in _mdps(config):
        imports = isinstance(mdp, str) and (":" in mdp or is_registered(mdp))
        if imports and not mdp.endswith(".npz") and not is_safe_name(mdp, arguments):
            names.append(mdp)
    names += code_among(config.get("wrap"))
    return [name for name in names if not name.startswith(IN_MEMORY)]


def _mdps(config: Mapping[str, Any]) -> Iterator[tuple[Any, Any]]:
    """The name and the arguments of each MDP that it would load."""
    yield config.get("mdp"), config.get("mdp_args") or {}
    if config.get("eval_mdp") or config.get("eval_mdp_args"):
        yield config.get("eval_mdp") or config.get("mdp"), config.get("eval_mdp_args") or {}


def named_code(run: Run) -> list[str]:
    """All the code that a run names."""
    return sorted({*code_in(run.record["config"]), *code_in({"settings": run.record["code"]})})


def allow(run: Run) -> None:
    """Let this user's zoo import the code that a run names."""
    for marker in _markers(run):
        _allowed_here.add(marker)
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def allow_own(run: Run) -> None:
    """`allow`, for a run that this user is making, which must not fail for lack of a home."""
    with contextlib.suppress(OSError):
        allow(run)


def require_allowed(run: Run, names: Iterable[str]) -> None:
    """Refuse to go on if these names came from a run that this user has not allowed."""
    names = sorted(set(names))
    if not names or os.environ.get(TRUST_ALL) == "1":
        return
    if not any(each in _allowed_here or each.exists() for each in _markers(run)):
        raise InputError(
            f"The run {shown(run.path)} names code: {', '.join(map(repr, names))}. Nothing here "
            "shows that you made the run, so that was not imported. If you trust it: "
            f"zoo trust {shown(run.path)}"
        )


def _markers(run: Run) -> Iterator[Path]:
    """One for the files where they are, however edited; one for their contents, wherever."""
    names, folder = named_code(run), platformdirs.user_state_path("zoo") / "trusted"
    files = {name: code_files(name) for name in names}
    places = [[name, _entry(name, files[name])] for name in names]
    contents = [[Path(name).name, sorted(digests(files[name]).values())] for name in names]
    wrappers = shareable(run.record["config"].get("wrap", []))
    others = [arguments for _, arguments in _mdps(run.record["config"])][1:]
    for code in (places + wrappers + others, contents + wrappers + others):
        about = json.dumps(
            [run.record["started"], run.record["config"].get("mdp_args"), code], sort_keys=True
        )
        yield folder / hashlib.sha256(about.encode()).hexdigest()


def _entry(name: str, files: set[Path]) -> list[str]:
    """`env:make` is another file in another working folder."""
    top = re.split("[.:]", name)[0]
    homes = (each for file in files for each in (file.with_suffix(""), *file.parents))
    return sorted({str(each) for each in homes if each.name == top})


def _texts(tree: Any) -> Iterator[str]:
    if isinstance(tree, str):
        yield tree
    elif isinstance(tree, Mapping | list):
        for item in tree.values() if isinstance(tree, Mapping) else tree:
            yield from _texts(item)
