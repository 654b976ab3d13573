"""Rollouts for the methods that learn from the rewards to go, in every state of an episode."""

import numpy as np

from zoo_core import Stateful
from zoo_neural.advantages import horizon
from zoo_neural.agent import Agent, Rollout

__all__ = ["EpisodeCollector"]


class EpisodeCollector(Stateful):
    """Whole episodes, until one outlasts the discount's horizon.

    From then on a rollout is a horizon long, and the next goes on where it stopped. So late
    states are seen, and endless episodes still give an update now and then.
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
