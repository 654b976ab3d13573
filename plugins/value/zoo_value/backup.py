"""The work on a set of samples that all the fits of fqi share."""

import numpy as np

from zoo_approx import OnFeatures, PairRegressor, Probe, value_range
from zoo_core import Source, Transitions, exact
from zoo_core.arrays import Array, small_reward
from zoo_core.functions import Function
from zoo_core.spaces import Encoder
from zoo_value.values import best_values


class Backup:
    """A prepared regression on (s, a). `places` says which distinct successor each sample has."""

    def __init__(self, batch: Transitions, regressor: PairRegressor, source: Source) -> None:
        encoder = source.spaces.observations
        self.limits = value_range(batch, source.discount, source.horizon)
        self.small_reward = small_reward(batch.rewards)
        distinct, self.places = _distinct_successors(batch, encoder)
        self.probe = Probe(batch.next_observations[distinct])
        self.masks = None if batch.next_masks is None else batch.next_masks[distinct]
        counts = None
        if len(distinct) < len(batch) and isinstance(regressor.regressor, OnFeatures):
            # To least squares, repeats of a transition are one, with their mean reward.
            states = np.unique(encoder.indices(batch.observations), return_inverse=True)[1]
            keys = (states * regressor.n_actions + batch.actions) * len(distinct) + self.places
            _, first, owners, counts = np.unique(keys, True, True, True)
            rewards = np.bincount(owners, batch.rewards) / counts
            batch, self.places = batch[first], self.places[first]
            batch.rewards = rewards
        self.fit = regressor.prepare(batch.observations, batch.actions, counts)
        self.rewards = batch.rewards
        self.discounts = min(source.discount, exact.ALMOST_ONE) * ~batch.terminated

    def successor_values(self, q: Function) -> Array:
        """max Q(s', ·) over the allowed actions, for each distinct successor."""
        return best_values(self.probe(q), self.masks)


def _distinct_successors(batch: Transitions, encoder: Encoder) -> tuple[Array, Array]:
    """One transition for each distinct successor, and which of those each transition leads to."""
    if encoder.n_states is not None:
        keys = 2 * encoder.indices(batch.next_observations) + batch.terminated
        _, first, places = np.unique(keys, return_index=True, return_inverse=True)
        masks = batch.next_masks
        if masks is None or np.array_equal(masks[first][places], masks):
            return first, places
    return np.arange(len(batch)), np.arange(len(batch))
