"""Batches of whole episodes, one after another, for the methods that learn from returns."""

import numpy as np

from zoo_core import Transitions
from zoo_core.arrays import Array
from zoo_neural.advantages import discounted_sums


def episode_returns(batch: Transitions, discount: float, start: int = 0) -> Array:
    """The discounted return of each episode from step `start`; zero if it ended before."""
    times = episode_times(batch.ended)
    to_go = discounted_sums(batch.rewards, discount * ~batch.ended)
    return np.asarray(np.add.reduceat(to_go * (times == start), np.flatnonzero(times == 0)))


def episode_times(ended: Array) -> Array:
    """The step of each row within its episode."""
    rows = np.arange(len(ended))
    return np.asarray(rows - np.maximum.accumulate(rows * np.roll(ended, 1)))
