"""Estimates that carry their bootstrap draws, so that any two can be compared in pairs."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, stdtrit

from zoo_core.arrays import Array, Rng

CONFIDENCE = 0.9
DRAWS = 1000
MOST_GROUPS = 500
FURTHEST = 2.6
"""So many draws show no percentile beyond this z-score, so an arm grows in proportion there."""


@dataclass(frozen=True)
class Estimate:
    """A value, and what it would have been on each resampled log."""

    value: float
    draws: Array
    size: float
    """The effective number of independent episodes."""
    bias_bound: float = 0.0
    """How far errors that resampling cannot see could move it."""

    def interval(self, confidence: float = CONFIDENCE) -> tuple[float, float]:
        """The longer arm of the percentile interval on both sides, plus the bound on the bias.

        A small log's draws vary too little, so the percentiles are moved out to those of
        Student's t (Hesterberg 2015). Skewed weights leave one arm too short, and a log that
        lacks their rare large values understates its own error: Edgeworth's term for the
        studentised mean makes up for that (Hall 1992).
        """
        size = max(self.size, 2.0)
        z = np.sqrt(size / (size - 1)) * stdtrit(size - 1, (1 - confidence) / 2)
        shown = min(-z, FURTHEST) if confidence > CONFIDENCE else -z
        ends = np.quantile(self.draws, [ndtr(-shown), ndtr(shown)])
        spread = float(self.draws.std())
        skew = abs(np.mean(((self.draws - self.draws.mean()) / spread) ** 3)) if spread else 0.0
        arm = abs(ends - self.value).max() * (-z / shown) + spread * skew * (z**2 + 2) / 6
        arm = float(arm) + self.bias_bound
        return self.value - arm, self.value + arm

    def widened(self, factor: float) -> "Estimate":
        """With that many times the standard error."""
        return replace(self, draws=self.value + factor * (self.draws - self.value))

    def __add__(self, other: "Estimate") -> "Estimate":
        return self - replace(other, value=-other.value, draws=-other.draws)

    def __sub__(self, other: "Estimate") -> "Estimate":
        size, bias_bound = min(self.size, other.size), self.bias_bound + other.bias_bound
        return Estimate(self.value - other.value, self.draws - other.draws, size, bias_bound)


class Bootstrap:
    """Resamples whole episodes; in groups if there are many, so that its cost is bounded."""

    def __init__(self, units: Array, rng: Rng) -> None:
        """Episodes with the same number in `units` are resampled together."""
        self.size = int(units.max()) + 1
        self.n_groups = min(self.size, MOST_GROUPS)
        self.groups = rng.permutation(self.size)[units] % self.n_groups
        """The group of each episode."""
        drawn = rng.multinomial(self.n_groups, np.full(self.n_groups, 1 / self.n_groups), DRAWS)
        self.counts = np.vstack([np.ones(self.n_groups), drawn])
        """How often each group is in the log itself, and then in each resampled log."""
        self.normal = np.append(0, rng.standard_normal(DRAWS))

    def estimate(self, values: Array) -> Estimate:
        """From a value for each row of `counts`."""
        return Estimate(float(values[0]), values[1:], self.size)

    def mean(self, per_episode: Array, error: float = 0.0) -> Estimate:
        """The mean of a number that each episode has, with a further standard `error`."""
        totals = self.counts @ np.bincount(self.groups, per_episode)
        return self.estimate(
            totals / (self.counts @ np.bincount(self.groups)) + error * self.normal
        )
