"""A regression of action values that tells actions apart only as far as held-out rows agree."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from zoo_approx import Mixed, Probe, Regressor, Stack, leaf_episodes
from zoo_core import Dataset
from zoo_core.arrays import Array, Rng
from zoo_core.functions import Function

EVIDENCE = 2.0
"""The standard errors that a slope must exceed to count at all."""
LEAST_EPISODES = 50
"""With fewer, the halves are of rows."""


def shrunk_slope(inputs: Array, outputs: Array, weights: Array) -> float:
    """The least-squares slope b, times 1 - (EVIDENCE se / b)² if positive (Breiman's garrote)."""
    count = len(inputs)
    if count < 4 or np.ptp(inputs) <= 1e-9 * abs(inputs).max():
        return 0.0
    inputs, outputs = (each - np.average(each, None, weights) for each in (inputs, outputs))
    influence = weights * inputs / (weights @ inputs**2)
    slope = float(influence @ outputs)
    variance = np.sum((influence * (outputs - slope * inputs)) ** 2) * count / (count - 3)
    doubt = EVIDENCE**2 * float(variance)
    return slope - doubt / slope if slope**2 > doubt else 0.0


@dataclass(frozen=True)
class Estimate:
    """Q, its `values` in the log's states, the size σ of its held-out errors, and its λ."""

    q: Function
    values: Array
    noise: float
    trust: float


class CrossFit:
    """Q(s, a) = m(s) + c_a + b_a m(s) + λ f_a(s), with m and f fitted to each half of a log.

    m is for all actions together, and f for what an action leaves over. Each half's fits are
    tested on the other, so b and λ are zero unless the columns show where an action is better.
    Step `i` starts in `states[places[i]]`. `shares` are the logged policy's in each state.
    """

    def __init__(
        self,
        regressor: Regressor,
        data: Dataset,
        states: Array,
        places: Array,
        shares: Array,
        weights: Array | None,
        rng: Rng,
    ) -> None:
        self.places, self.shares, self.actions = places, shares, data.transitions.actions
        self.weights = np.ones(len(data)) if weights is None else weights
        self.taken = [np.flatnonzero(self.actions == each) for each in range(shares.shape[1])]
        episodes, least = data.group_numbers(), leaf_episodes(data)
        units = episodes if data.n_groups >= LEAST_EPISODES else np.arange(len(data))
        self.halves = rng.permutation(units[-1] + 1)[units] % 2

        def prepare(at: Array, half: int) -> Callable[[Array, Rng], Function | float]:
            at = at[self.halves[at] == half]
            if len(np.unique(episodes[at])) < least:
                return lambda targets, rng: float(targets.mean())
            rows, weights = states[places[at]], self.weights[at]
            fit = regressor.on_episodes(episodes[at], least).prepare(rows, weights)
            return lambda targets, rng: fit(targets[at], rng, float(targets.mean()))

        self.shared = [prepare(np.arange(len(data)), half) for half in (0, 1)]
        self.own = [prepare(at, half) for at in self.taken for half in (0, 1)]
        self.probes = Probe(states, 0.5), Probe(states, 0.5)

    def __call__(self, targets: Array, rng: Rng) -> Estimate:
        """Fit m, then b and c to what it leaves, then f, and last λ."""
        places, actions, weights, other = self.places, self.actions, self.weights, 1 - self.halves
        shared = Stack([fit(targets, rng) for fit in self.shared])
        m = self.probes[0](shared)
        held = m[places, other]
        left = targets - held
        slopes = np.array([shrunk_slope(held[at], left[at], weights[at]) for at in self.taken])
        left -= slopes[actions] * held
        left -= self._means(left)[actions]

        own = Stack([fit(left, rng) for fit in self.own])
        f = self.probes[1](own).reshape(len(m), -1, 2)
        tested = f[places, actions, other]
        # What all actions have in common would pass the test, and says nothing of which is better.
        common = np.einsum("sa,sah->sh", self.shares, f)[places, other]
        trust = float(np.clip(shrunk_slope(tested - common, left, weights), 0, 1))
        noise = float(np.sqrt(np.mean((weights * (left - trust * tested)) ** 2)))
        trust *= 2 / (1 + trust)  # The mean of two halves has half the noise (Spearman and Brown).

        mix = np.vstack([1 + slopes, trust * np.eye(len(slopes))]).repeat(2, axis=0) / 2
        values = np.hstack([m, f.reshape(len(m), -1)]) @ mix
        levels = self._means(targets - values[places, actions])
        used = Stack([shared, own]) if trust else shared
        q = Mixed(used, mix if trust else mix[:2], levels)
        return Estimate(q, values + levels, noise, trust)

    def _means(self, values: Array) -> Array:
        """For each action; zero for one that the log lacks."""
        weights = self.weights
        return np.array([weights[at] @ values[at] / (weights[at].sum() or 1) for at in self.taken])
