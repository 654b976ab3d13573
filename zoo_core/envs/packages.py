"""Gymnasium ids that exist only once their own package has registered them."""

import contextlib
import importlib
import re
from importlib import metadata

import gymnasium

PACKAGES = {
    r"ALE/|\w+NoFrameskip-v": "ale_py",
    r"MiniGrid-|BabyAI-": "minigrid",
    r"MinAtar/": "minatar",
    r"popgym-": "popgym",
}
"""A run may name any id, so nothing is imported on the strength of a name alone."""


def is_registered(gym_id: str) -> bool:
    """Whether Gymnasium knows this id, once the package that it belongs to has had its turn."""
    with contextlib.suppress(Exception):  # `why_unregistered` reports it.
        _register(gym_id)
    return gym_id in gymnasium.registry


def why_unregistered(gym_id: str) -> str | None:
    """What keeps a package from registering an id, if that is known."""
    try:
        _register(gym_id)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in PACKAGES.values():
            return f"{gym_id} needs its package: pip install {str(error.name).replace('_', '-')}"
        return f"Could not load the package of {gym_id}: {type(error).__name__}: {error}"
    return None


def _register(gym_id: str) -> None:
    for pattern, module in PACKAGES.items():
        if gym_id not in gymnasium.registry and re.match(pattern, gym_id):
            importlib.import_module(module)
    namespace = re.match(r"(\w+)/[^/]+-v\d+$", gym_id)
    if namespace and not any(each.startswith(f"{namespace[1]}/") for each in gymnasium.registry):
        # Gymnasium itself stopped reading these entry points in 1.0.
        for entry in metadata.entry_points(group="gymnasium.envs", name=namespace[1]):
            if callable(register := entry.load()):
                register()
