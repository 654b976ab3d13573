"""The format of run.json."""

import platform
import sys
from importlib import metadata
from typing import Any

from zoo_core.registry import registry
from zoo_core.storage.migrations import Format

RECORD = "run.json"
LIBRARIES = {"numpy", "scipy", "gymnasium", "torch", "numba", "sklearn"}


def _with_provenance(record: dict[str, Any]) -> dict[str, Any]:
    """Version 1 noted neither its folder nor its code's files, and pooled nothing of a log.

    It read a table without asking about time limits or outcomes, split none at a gap, and held
    the pieces of a named episode out separately.
    """
    config = record["config"] | ({"min_episodes": 1} if record["config"].get("dataset") else {})
    if (columns := config.get("columns")) is not None and _is_table(config.get("dataset") or ""):
        answers = {"time_limit": 0, "gaps": "keep", "ends": columns.get("ends") or "truncated"}
        config["columns"] = columns | answers | {"pieces": "apart"}
    return record | {"config": config, "folder": None, "sources": {}, "edits": []}


def _is_table(dataset: str) -> bool:
    """Version 1's only other log was a Minari folder, which takes no columns."""
    endings = (".csv", ".tsv", ".txt", ".gz", ".parquet", ".pq", ".npz", ".hdf5", ".h5")
    return dataset.lower().endswith(endings) or dataset.startswith("<python> ")


def versions() -> dict[str, str]:
    """Of Python, the plugins, and the numerical libraries that are in use."""
    found = {plugin.distribution: plugin.version for plugin in registry().plugins}
    for module in sorted(LIBRARIES & set(sys.modules)):
        name = "scikit-learn" if module == "sklearn" else module
        found[name] = metadata.version(name)
    return {"python": platform.python_version(), **found}


FORMAT = Format("run", [_with_provenance])
