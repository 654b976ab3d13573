"""The format of run.json, and the files that it names once its project has been moved or copied."""

import functools
import glob
import os
import platform
import re
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

from zoo_core.registry import registry
from zoo_core.storage.migrations import Format

RECORD = "run.json"
LIBRARIES = {"numpy", "scipy", "gymnasium", "torch", "numba", "sklearn"}
UNSETTLED = re.compile(r"^(Divergence|Oscillation):|policies cycle|kept moving|far beyond what")
"""The findings of version 1 that contradict convergence."""
NAMED_FILE = re.compile(r"(?s)(.*?)(:\w[\w.-]*(?:\(.*\))?)?")


def _with_provenance(record: dict[str, Any]) -> dict[str, Any]:
    """Version 1 noted neither its folder nor its code's files, and pooled nothing of a log.

    It read a table without asking about time limits or outcomes, split none at a gap, and held
    the pieces of a named episode out separately. It called a run converged that only cycled.
    It always saved the mode.
    """
    config = record["config"] | ({"min_episodes": 1} if record["config"].get("dataset") else {})
    config |= {"save": "mode"} if "algorithm" in config else {}
    if (columns := config.get("columns")) is not None and _is_table(config.get("dataset") or ""):
        answers = {"time_limit": 0, "gaps": "keep", "ends": columns.get("ends") or "truncated"}
        config["columns"] = columns | answers | {"pieces": "apart", "dates": "labels"}
    if record["result"].get("converged") and any(map(UNSETTLED.search, record["findings"])):
        record = record | {"result": record["result"] | {"converged": False}}
    return record | {"config": config, "folder": None, "sources": {}, "edits": []}


def _is_table(dataset: str) -> bool:
    """Version 1's only other log was a Minari folder, which takes no columns."""
    endings = (".csv", ".tsv", ".txt", ".gz", ".parquet", ".pq", ".npz", ".hdf5", ".h5")
    return dataset.lower().endswith(endings) or dataset.startswith("<python> ")


FORMAT = Format("run", [_with_provenance])


_version = functools.cache(metadata.version)
"""Each look takes milliseconds, and a library that is loaded stays as it is."""


def versions() -> dict[str, str]:
    """Of Python, the plugins, and the numerical libraries that are in use."""
    found = {plugin.distribution: plugin.version for plugin in registry().plugins}
    for module in sorted(LIBRARIES & set(sys.modules)):
        name = "scikit-learn" if module == "sklearn" else module
        found[name] = _version(name)
    return {"python": platform.python_version(), **found}


def relocated(tree: Any, old: str | None, new: Path) -> Any:
    """A record's absolute paths, for a run folder that was at `old` and is now at `new`."""
    if isinstance(tree, dict):
        return {key: relocated(item, old, new) for key, item in tree.items()}
    if isinstance(tree, list):
        return [relocated(item, old, new) for item in tree]
    if not (isinstance(tree, str) and Path(tree).is_absolute()):
        return tree
    place, name = NAMED_FILE.fullmatch(tree).groups("")  # type: ignore[union-attr]
    pattern = glob.escape(place) != place and not os.path.lexists(place)
    literal: Callable[[str], str] = glob.escape if pattern else str
    if old is None:
        # Format 1 did not record its folder: look for ever shorter ends of the path above the run.
        parts = () if exists(place) else Path(place).parts
        ends = [Path(*parts[start:]) for start in range(1, len(parts))]
        candidates = [str(folder / end) for end in ends for folder in new.parents]
    elif Path(old).anchor == Path(place).anchor:
        beside = os.path.normpath(Path(literal(str(new)), os.path.relpath(place, literal(old))))
        # A copy works with its own files. A folder above the run, such as /, stays if it is there.
        candidates = [] if new.is_relative_to(beside) and exists(place) else [beside]
    else:
        candidates = []
    return next(filter(exists, candidates), place) + name


def exists(place: str) -> bool:
    """Whether there is such a path, or one that matches it as a glob."""
    return os.path.exists(place) or any(glob.iglob(place, recursive=True))  # noqa: PTH110, PTH207 - any text may come here.
