"""Bellman backups through a regression on fixed samples: one, and all those up to a deadline."""

from dataclasses import replace

import numpy as np

from zoo_approx import PairRegressor, Probe, by_step, state_rows, value_range
from zoo_core import Transitions
from zoo_core.arrays import Array, Rng, small_reward
from zoo_core.exact import ALMOST_ONE
from zoo_core.experience import SampleSource
from zoo_core.functions import Function
from zoo_core.spaces import Encoder
from zoo_value.values import best_values


class Backup:
    """A prepared regression on (s, a). `places` says which distinct successor each sample has."""

    def __init__(
        self,
        batch: Transitions,
        regressor: PairRegressor,
        source: SampleSource,
        weights: Array | None = None,
    ) -> None:
        encoder = source.spaces.observations.without_step
        self.limits = value_range(batch, source.discount, source.horizon)
        self.small_reward = small_reward(batch.rewards)
        distinct, self.places = _distinct_successors(batch, encoder)
        self.probe = Probe(batch.next_observations[distinct])
        self.masks = None if batch.next_masks is None else batch.next_masks[distinct]
        if len(distinct) < len(batch) and regressor.features is not None:
            # To least squares, repeats of a transition are one, with their mean reward.
            states = np.unique(encoder.indices(batch.observations), return_inverse=True)[1]
            keys = (states * regressor.n_actions + batch.actions) * len(distinct) + self.places
            _, first, owners = np.unique(keys, True, True)
            totals = np.bincount(owners, batch.rewards * (1 if weights is None else weights))
            weights = np.bincount(owners, weights)
            batch, self.places = batch[first], self.places[first]
            batch.rewards = totals / weights
        self.fit = regressor.prepare(batch.observations, batch.actions, weights)
        self.rewards = batch.rewards
        self.discounts = min(source.discount, ALMOST_ONE) * ~batch.terminated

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


def fit_backward(
    batch: Transitions,
    regressor: PairRegressor,
    source: SampleSource,
    weights: Array | None,
    rng: Rng,
    stationary: bool,
) -> Function:
    """Q_t ← regress r + γ clip(max Q_{t+1}(s', ·)) on (s, a), from the last step to the first.

    If the problem is `stationary` every sample serves every step, except that those of the last
    serve no other: they hide whether the episode would have gone on.
    """
    encoder, last = source.spaces.observations, (source.deadline or 0) - 1
    steps = batch.observations[:, 0]
    here, there = (state_rows(r, encoder) for r in (batch.observations, batch.next_observations))
    batch = replace(batch, observations=here, next_observations=there)
    fits: dict[int, Function] = {}
    backup, q, limits = None, None, value_range(batch, source.discount, source.horizon)
    for step in range(last, -1, -1):
        if not stationary or step >= last - 1:
            chosen = steps <= step if stationary else steps == step
            own = None if weights is None else weights[chosen]
            backup = Backup(batch[chosen], regressor, source, own) if chosen.any() else None
        if backup is None:
            continue
        targets = backup.rewards
        if q is not None:
            values = backup.successor_values(q).clip(*limits)
            targets = targets + backup.discounts * values[backup.places]
        q = fits[step] = backup.fit(targets, rng)
    return by_step(encoder, list(fits.values())[::-1], list(fits)[::-1])
