"""Fits an algorithm's defaults to the size of a `VectorEnv`."""

import math
from collections.abc import Mapping
from typing import Any

from zoo_core.settings import Settings

MOST_GROWTH = 16
SHORTEST_ROLLOUT = 16
"""For a method that estimates advantages or returns along its rollouts."""


def for_batch(
    settings: Settings, steps: int | None, size: int, given: Mapping[str, Any]
) -> dict[str, Any]:
    """Defaults that use all `size` environments, and learn about as much from each step.

    Rollouts shorten. Where an iteration grows all the same, so do its updates, or else the budget.
    """
    values = dict(settings)
    if "n_envs" not in values or "n_envs" in given:
        return {}
    fitted: dict[str, Any] = {"n_envs": size}
    if not (usual := values.get("rollout_steps")) or "rollout_steps" in given:
        return fitted
    shortest = min(usual, SHORTEST_ROLLOUT) if values.keys() & {"gae_lambda", "epochs"} else 1
    fitted["rollout_steps"] = max(round(values["n_envs"] * usual / size), shortest)
    growth = size * fitted["rollout_steps"] / (values["n_envs"] * usual)
    if values.get("updates"):
        fitted["updates"] = math.ceil(values["updates"] * growth)
    elif "updates" not in values and steps and growth >= 2:
        fitted["steps"] = steps * min(round(growth), MOST_GROWTH)
    return fitted
