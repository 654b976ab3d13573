"""Settings that several algorithms of the family have."""

from typing import Any

from zoo_approx import Features, FeatureSettings
from zoo_core import OnlineSource, Range, setting
from zoo_core.arrays import Rng

LINEAR_BOOST = 10
"""Adam moves each weight by about its step size, and a linear model has few that add up."""


def rate_setting(default: float, whose: str = "actor", boost: int = LINEAR_BOOST) -> Any:
    """A learning rate of Adam."""
    meaning = f"The {whose}'s step size; with hidden=[], the default is {boost} times this"
    return setting(default, meaning, gt=0, search=Range(3e-5, 3e-2, log=True))


def entropy_setting(default: float) -> Any:
    """The field `entropy_bonus`."""
    return setting(default, "The weight of the policy's entropy, beside advantages of size 1", ge=0)


def n_envs_setting(default: int) -> Any:
    """The field `n_envs`."""
    return setting(default, "Environments side by side", ge=1)


def optional_features() -> Any:
    """The field `features`, which is off by default."""
    return setting(None, "Features to read in place of the observation; see docs/features.md")


def build_features(
    settings: FeatureSettings | None, source: OnlineSource, rng: Rng
) -> Features | None:
    """The features, if any were asked for."""
    return None if settings is None else settings.build(source.spaces.observations, rng)
