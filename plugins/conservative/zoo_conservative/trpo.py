"""Trust region policy optimisation (Schulman et al. 2015)."""

from collections.abc import Callable
from typing import ClassVar, Literal

from zoo_conservative.natural import NaturalGradient, NaturalSettings
from zoo_core import OnlineSource, setting
from zoo_core.arrays import Array, Rng
from zoo_core.learner import Metrics
from zoo_core.storage import added
from zoo_neural.advantages import standardised
from zoo_neural.agent import Agent
from zoo_neural.episodes import EpisodeCollector
from zoo_neural.learner import AgentLearner
from zoo_neural.weights import Weights

SHRINK = 0.8


class TRPOSettings(NaturalSettings):
    """The line search, and where Q comes from."""

    backtracks: int = setting(10, "Ever shorter steps that are tried before giving up", ge=1)
    q_estimate: Literal["gae", "rollouts"] = setting(
        "gae", "gae, or rollouts: the discounted rewards to the end of whole episodes"
    )


def line_search(weights: Weights, step: Array, acceptable: Callable[[], bool], tries: int) -> float:
    """Take the longest acceptable share of a step. If there is none, restore the weights."""
    start = weights.values
    for attempt in range(tries):
        weights.values = start + SHRINK**attempt * step
        if acceptable():
            return SHRINK**attempt
    weights.values = start
    return 0.0


class TRPO(AgentLearner[TRPOSettings, OnlineSource, Agent]):
    """The natural step, shortened until the surrogate gains and the KL is within the radius."""

    settings_class = TRPOSettings
    remembers = ("episodes",)
    migrations: ClassVar = {"long-episodes": added(episodes={"outlasted": False})}

    def __init__(self, settings: TRPOSettings, source: OnlineSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.agent = settings.build_agent(source, rng)
        self.episodes = EpisodeCollector(self.agent)
        self.natural = NaturalGradient(self.agent.actor, self.agent.head)

    def step(self) -> Metrics:
        """A rollout, one step of the policy, and the critic's fit."""
        settings, agent = self.settings, self.agent
        radius, rate = self.scheduled("kl_radius"), self.scheduled("learning_rate")
        if settings.q_estimate == "gae":
            rollout = agent.collect(settings.rollout_steps, settings.gae_lambda)
        else:
            rollout = self.episodes.collect(settings.rollout_steps)
        advantages = standardised(rollout.advantages)

        def acceptable() -> bool:
            new = agent.distribution(rollout.inputs, rollout.batch.masks)
            within = float(agent.head.kl(rollout.old, new).mean()) <= radius
            return within and bool((agent.ratios(rollout, new) - 1) @ advantages > 0)

        share = 0.0
        if not settings.rests(rollout, self.source):
            step = self.natural.sampled_step(rollout, settings, radius)
            share = line_search(agent.actor, step, acceptable, settings.backtracks)
        agent.fit_critic(rollout, settings.epochs, settings.batch_size, rate)
        return agent.diagnostics(rollout) | {"step_share": share}
