"""Finds rows to scale features to."""

from zoo_approx.features import Features
from zoo_approx.pairs import PairFeatures
from zoo_core import Source, Transitions
from zoo_core.arrays import Array, Rng


def survey(features: Features | PairFeatures, source: Source, rng: Rng) -> Array:
    """Rows that show where states lie; none if the features need none.

    Online, this acts at random for up to 1,000 steps and a tenth of the budget, so call it in the
    first `step`, and not in a constructor.
    """
    if features.adaptive:
        return source.sample_observations(1000, rng)
    return Transitions.empty(0, source.spaces).observations
