"""The setting `features`, for a learner that can also read the observation itself."""

from zoo_approx.feature_settings import FeatureSettings
from zoo_approx.features import Features
from zoo_core import Settings, Source, setting
from zoo_core.arrays import Rng


class OptionalFeatures(Settings):
    """Inherit from it for a setting `features` that is off by default."""

    features: FeatureSettings | None = setting(
        None, "Features to read in place of the observation; see docs/features.md"
    )

    def build_features(self, source: Source, rng: Rng) -> Features | None:
        """The features, if any were asked for."""
        return self.features.build(source.spaces.observations, rng) if self.features else None
