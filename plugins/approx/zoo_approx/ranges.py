"""The ranges that samples show: of values, to clip to, and of states, to scale features to."""

from zoo_approx.features import Features
from zoo_approx.pairs import PairFeatures
from zoo_core import Source, Transitions
from zoo_core.arrays import Array, Rng


def value_range(batch: Transitions, discount: float, horizon: float) -> tuple[float, float]:
    """The lowest and highest value that the batch's rewards allow, within `horizon` if γ is 1.

    A reward at a termination comes once, and the others can recur.
    """

    def highest(rewards: Array) -> float:
        ongoing = float(rewards[~batch.terminated].max(initial=0))
        final = float(rewards[batch.terminated].max(initial=0))
        if discount == 1:
            return ongoing * horizon + final
        return max(ongoing / (1 - discount), final)

    return -highest(-batch.rewards), highest(batch.rewards)


def survey(features: Features | PairFeatures, source: Source, rng: Rng) -> Array:
    """Rows that show where states lie; none if the features need none.

    Online, this acts at random for up to 1,000 steps and a tenth of the budget, so call it in the
    first `step`, and not in a constructor.
    """
    if features.adaptive:
        return source.sample_observations(1000, rng)
    return Transitions.empty(0, source.spaces).observations
