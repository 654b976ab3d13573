"""Whether a resumed run is still the run that it continues."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from zoo_core.arrays import Array, Tree
from zoo_core.envs.wrapping import code_among, listed, shareable
from zoo_core.errors import InputError
from zoo_core.mdp import TabularMDP
from zoo_core.runs.plan import Plan
from zoo_core.runs.summary import shown
from zoo_core.spaces.labels import Labels
from zoo_core.spaces.pair import Spaces
from zoo_core.storage.code import IN_MEMORY
from zoo_core.storage.own_code import code_files, digests

ANEW = "To learn from it as it is now, train anew, perhaps with --init."
FREE = {
    *("algorithm", "mdp", "dataset", "init", "columns", "steps", "iterations", "settings"),
    *("device", "presets", "diagnose", "eval_episodes", "evaluations", "checkpoint_seconds"),
    *("env_processes", "stop_at", "keep_best", "save", "eval_mdp"),
}
"""Options that decide nothing learned so far, or that are checked in another way."""


def fingerprint(plan: Plan) -> dict[str, Tree]:
    """Hashes of what a run learns from, for its checkpoints."""
    found: dict[str, Tree] = {"spaces": spaces_digest(plan.spaces)}
    if plan.split:
        log = plan.split.as_read
        found["episodes"] = int(plan.split.episode_fingerprints.fingerprints.sum())
        found["log"] = spaces_digest(log.spaces) + _digest(log.transitions.arrays().values())
    if plan.mdp:
        found["step limit"] = plan.mdp.max_episode_steps
    if isinstance(plan.mdp, TabularMDP):
        model = getattr(plan.mdp.model, "base", plan.mdp.model)  # The spaces show a deadline.
        outcomes = (model.pair, model.probability, model.next_state, model.reward, model.terminated)
        masks = () if model.masks is None else (model.masks,)
        found["model"] = _digest([*outcomes, model.initial, *masks])
    return found


def spaces_digest(spaces: Spaces) -> str:
    """Of the names, shapes, bounds and labels, however a release stores them."""
    leaves = [*spaces.observations.leaves, *spaces.actions.leaves]
    about = [
        [list(map(str, leaf.path)), leaf.shape, leaf.categorical, leaf.integral]
        + (leaf.space.labels if isinstance(leaf.space, Labels) else [])
        for leaf in leaves
    ]
    bounds = [each for leaf in leaves for each in (leaf.low, leaf.high, leaf.start)]
    return _digest([np.frombuffer(json.dumps(about).encode(), np.uint8), *bounds])


def check_inputs(plan: Plan, before: Mapping[str, Tree], now: Mapping[str, Tree]) -> None:
    """Refuse a log, a model or spaces that differ from a checkpoint's."""
    changed = [key for key in before if before[key] != now.get(key)]
    if plan.split and {"spaces", "episodes", "log"}.intersection(changed):
        log = plan.plain()["dataset"].removeprefix(IN_MEMORY)
        raise InputError(f"The log ({log}) has changed since this run began. {ANEW}")
    if changed and plan.mdp:
        what = f"spaces, which are now {plan.spaces}" if changed[0] == "spaces" else changed[0]
        name = plan.mdp.name.removeprefix(IN_MEMORY)
        raise InputError(f"Since this run began, {name} has changed its {what}. {ANEW}")


def check_config(old: Mapping[str, Any], new: Mapping[str, Any], checkpoint: Tree | None) -> None:
    """Refuse options that would make it another run, and a budget that is already spent."""
    kept = {key: (old[key], new[key]) for key in (old.keys() & new.keys()) - FREE}
    kept["settings"] = old["settings"], _without_additions(new["settings"], old["settings"])
    kept["wrap"] = shareable(old.get("wrap", [])), shareable(new["wrap"])
    for key in ("algorithm", "mdp", "eval_mdp"):
        if not any(map(_is_own, (old.get(key), new[key]))):
            kept[key] = old.get(key), new[key]
    for key, (before, after) in sorted(kept.items()):
        if before != after:
            raise InputError(f"A run keeps its {key}. For a change, train anew with --init.")
    if old["access"] == "dataset" and old["steps"] != new["steps"]:
        raise InputError("A run on a log keeps its transitions: extend it with --iterations.")
    if checkpoint is None:
        return
    for key in ("steps", "iterations"):
        if new[key] is not None and new[key] < (done := checkpoint["source"][key]):
            raise InputError(f"--{key} is the new total, and this run has done {done:,} already.")
    raised = [key for key in ("steps", "iterations") if new[key] != old[key]]
    for key in {"steps", "iterations"}.difference(raised) if raised else ():
        drawn_again = key == "iterations" or old["access"] == "online"
        if drawn_again and new[key] is not None and checkpoint["source"][key] >= new[key]:
            raise InputError(f"This run has used all its {new[key]:,} {key}: raise --{key} too.")


def sources(plan: Plan, code: Iterable[object]) -> dict[str, str]:
    """A hash of each of the user's own files behind the MDP, the learner and their `code`."""
    config, files = plan.config, set[Path]()
    spec = gymnasium.registry.get(plan.mdp.name.rpartition(":")[2]) if plan.mdp else None
    built = type(config.mdp) if config.mdp is plan.mdp else config.mdp
    wrappers = [*code_among(config.wrap), *filter(callable, listed(config.wrap))]
    for each in (
        config.algorithm,
        built,
        spec and spec.entry_point,
        config.eval_mdp,
        *wrappers,
        *code,
    ):
        if callable(each) or (isinstance(each, str) and ":" in each):
            files |= code_files(each)
    return digests(files)


def edits(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """A sentence that names the files which are not as they were, if there are any."""
    known = set(before.values())
    changed = [shown(Path(path)) for path, digest in now.items() if digest not in known]
    if not (before and changed):
        return []
    return [
        f"The run was resumed with edited code, in {', '.join(changed)}: it mixes both versions."
    ]


def _without_additions(new: Any, old: Any) -> Any:
    """A later release may have added settings, at any depth."""
    if not (isinstance(new, Mapping) and isinstance(old, Mapping)):
        return new
    return {name: _without_additions(new.get(name), value) for name, value in old.items()}


def _is_own(name: str | None) -> bool:
    """A file or an object may be given again from another place. Its contents are compared."""
    return name is not None and (":" in name or name.startswith(IN_MEMORY) or name.endswith(".npz"))


def _digest(arrays: Iterable[Array]) -> str:
    """Of the values, whatever their type and layout in memory. Copied in small blocks."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(str(array.shape).encode())
        rows = array.reshape(len(array), -1)
        step = max(2**17 // max(rows.shape[1], 1), 1)
        for start in range(0, len(rows), step):
            wide = np.float64 if rows.dtype.kind == "f" else np.int64
            digest.update(np.ascontiguousarray(rows[start : start + step], wide).data)
    return digest.hexdigest()[:32]
