"""Batches of whole episodes, one after another, for the methods that learn from returns."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from zoo_core import Stateful, Transitions
from zoo_core.arrays import Array
from zoo_neural.advantages import discounted_sums, horizon

if TYPE_CHECKING:  # It imports torch.
    from zoo_neural.agent import Agent, Rollout

__all__ = ["EpisodeCollector", "episode_returns", "episode_times"]


def episode_returns(batch: Transitions, discount: float, start: int = 0) -> Array:
    """The discounted return of each episode from step `start`; zero if it ended before."""
    times = episode_times(batch.ended)
    to_go = discounted_sums(batch.rewards, discount * ~batch.ended)
    return np.asarray(np.add.reduceat(to_go * (times == start), np.flatnonzero(times == 0)))


def episode_times(ended: Array) -> Array:
    """The step of each row within its episode, given where episodes `ended`."""
    rows = np.arange(len(ended))
    return np.asarray(rows - np.maximum.accumulate(rows * np.roll(ended, 1)))


class EpisodeCollector(Stateful):
    """Whole episodes, until one outlasts the discount's horizon.

    From then on a rollout is a horizon long, and the next goes on where it stopped. So late
    states are visited, and endless episodes still give an update now and then.
    """

    remembers = ("outlasted",)

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.outlasted = False

    def collect(self, rounds: int) -> Rollout:
        """At least `rounds` steps for each environment, on average."""
        agent, limit = self.agent, horizon(self.agent.source.discount)
        if limit and self.outlasted:
            return agent.collect(max(rounds, limit), gae_lambda=1.0)
        rollout = agent.collect_episodes(rounds * agent.source.n_envs)
        ends = np.flatnonzero(rollout.batch.ended)
        cut = (np.diff(ends, prepend=-1) == limit) & rollout.batch.truncated[ends]
        self.outlasted = bool(cut.any())
        return rollout
