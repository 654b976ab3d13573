"""Puts a container, an array, an object's slots, or a module or class back as it was."""

import types
from typing import Any

import numpy as np

from zoo_neural.tracing.watch import same

MISSING = object()


def restore(name: str, it: Any, before: Any) -> str | None:
    """From a shallow copy. Gives the name of what differed, if anything did."""
    if isinstance(before, dict) and not isinstance(it, dict):
        # New names do not count, since a module gains its submodules as they are imported.
        namespace = isinstance(it, types.ModuleType | type)
        now = vars(it) if namespace else {key: getattr(it, key, None) for key in before}
        keys = [k for k in before if k != "__getattribute__" and not same(now.get(k), before[k])]
        for key in keys:
            setattr(it, key, before[key])
        return keys[0] if keys else None
    if isinstance(it, np.ndarray):
        if it.tobytes() == before.tobytes():
            return None
        it[...] = before
        return name
    if isinstance(it, dict):
        keys = [k for k in (*it, *before) if not same(it.get(k, MISSING), before.get(k, MISSING))]
        if not keys:
            return None
        name = str(keys[0])
    elif len(it) == len(before) and all(map(same, it, before)):
        return None
    it.clear()
    (it.update if isinstance(it, dict | set) else it.extend)(before)
    return name
