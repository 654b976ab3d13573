"""Finds rows to scale features to, whatever the access."""

from zoo_approx.features import Features
from zoo_approx.pairs import PairFeatures
from zoo_core import DatasetSource, GenerativeSource, OnlineSource, Source, Transitions
from zoo_core.arrays import Array, Rng

SURVEY_STEPS = 1000


def survey(features: Features | PairFeatures, source: Source, rng: Rng) -> Array:
    """Rows that show where states lie; none if the features need none.

    Online, this acts at random for up to 1,000 steps and a tenth of the budget, so call it in the
    first `step`, and not in a constructor.
    """
    if features.adaptive and isinstance(source, DatasetSource):
        return source.data.transitions.observations
    if features.adaptive and isinstance(source, GenerativeSource):
        return source.sample_states(SURVEY_STEPS)
    if features.adaptive and isinstance(source, OnlineSource):
        rounds = min(SURVEY_STEPS, source.remaining // 10) // max(source.n_envs, 1)
        sample = source.spaces.actions.sample
        if rounds:
            batch = source.collect(lambda rows, masks: sample(len(rows), rng, masks), rounds)
            return batch.next_observations
    return Transitions.empty(0, source.spaces).observations
