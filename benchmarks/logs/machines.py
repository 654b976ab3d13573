"""Machines that wear."""

from typing import Any

import numpy as np
from scipy.special import expit

from benchmarks.logs.simulator import Outcome, Simulator
from zoo_core.arrays import Array, Rng


class Fleet(Simulator):
    """100 months of each engine, and a discount that looks 1,000 ahead.

    Never replacing is cheapest within the records, and many times dearer after them.
    """

    actions, observed = ("keep", "replace"), ("miles",)
    gamma, episodes, rows, scored, logs_propensities = 0.999, 2000, 101, 100, False

    def start(self, n: int, rng: Rng) -> dict[str, Array]:
        """All are new."""
        return {"miles": np.zeros(n)}

    def behaviour(self, s: Any, rng: Rng) -> Array:
        """Crews replace now and then, from about 250 thousand miles."""
        replace = 0.002 + 0.06 * expit(s.miles / 25 - 10)
        return np.c_[1 - replace, replace]

    def step(self, s: Any, actions: Array, rng: Rng) -> Outcome:
        """Upkeep grows with the miles."""
        reward = np.where(actions, -10, -4.6e-4 * s.miles)
        s.miles = (s.miles * (1 - actions) + rng.gamma(6, 0.55, s.n)).round(1)
        return Outcome(reward, reward)
