"""The settings and the schedule of ε-greedy exploration."""

from typing import Any

from zoo_core import Range, setting


def epsilon_setting(default: float) -> Any:
    """The field `epsilon`."""
    return setting(default, "The probability of a random action", ge=0, le=1, search=Range(0, 0.3))


def exploration_share_setting(default: float) -> Any:
    """The field `exploration_share`."""
    description = "The share of the budget over which ε falls from 1 to epsilon"
    return setting(default, description, ge=0, le=1, search=Range(0, 0.6))


def falling_epsilon(epsilon: float, share: float, progress: float) -> float:
    """Linear from 1, and `epsilon` once `share` of the run is over."""
    return epsilon if progress >= share else 1 + (epsilon - 1) * progress / share
