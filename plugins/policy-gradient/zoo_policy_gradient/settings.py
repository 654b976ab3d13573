"""Settings that several algorithms of the family have."""

from typing import Any

from zoo_approx import Features, FeatureSettings
from zoo_core import OnlineSource, Settings, setting
from zoo_core.arrays import Rng


def n_envs_setting(default: int) -> Any:
    """The field `n_envs`."""
    return setting(default, "Environments side by side", ge=1)


class WithFeatures(Settings):
    """A policy that may read features."""

    features: FeatureSettings | None = setting(
        None, "Features to read in place of the observation; see docs/features.md"
    )

    def build_features(self, source: OnlineSource, rng: Rng) -> Features | None:
        """The features, if any were asked for."""
        return self.features and self.features.build(source.spaces.observations, rng)
