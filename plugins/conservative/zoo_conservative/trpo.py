"""Trust region policy optimisation (Schulman et al. 2015)."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import numpy as np

from zoo_conservative.natural import NaturalGradient, natural_step
from zoo_conservative.penalised import PenalisedAgent
from zoo_conservative.state_weights import sampled_weights, weighted_advantages
from zoo_conservative.vine import VineAgent, VineSettings
from zoo_core import Source, setting
from zoo_core.arrays import Array, Rng
from zoo_core.learner import Metrics
from zoo_core.storage import added
from zoo_neural.agent import Agent
from zoo_neural.episodes import EpisodeCollector
from zoo_neural.learner import AgentLearner
from zoo_neural.weights import Weights

SHRINK = 0.8


class TRPOSettings(VineSettings):
    """The line search, and where Q comes from."""

    backtracks: int = setting(10, "Ever shorter steps that are tried before giving up", ge=1)
    q_estimate: Literal["gae", "rollouts"] = setting(
        "gae", "gae, or rollouts: the discounted rewards to the end of whole episodes"
    )
    tv_penalty: float | None = setting(
        None, "Model: C, on the largest total variation squared; by default the safe one", ge=0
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


class TRPO(AgentLearner[TRPOSettings, Source, Agent | VineAgent | PenalisedAgent]):
    """The natural step, shortened until the surrogate gains and the KL is within the radius.

    The access chooses among the paper's forms: single paths online, the vine on a generative MDP,
    and on a model the penalised surrogate from which both derive.
    """

    settings_class = TRPOSettings
    remembers = ("episodes",)
    migrations: ClassVar = {"long-episodes": added(episodes={"outlasted": False})}

    def __init__(self, settings: TRPOSettings, source: Any, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.episodes: EpisodeCollector | None = None
        if source.access == "model":
            self.agent = PenalisedAgent(source, settings.tv_penalty, settings.discount_states)
            return
        if source.access == "generative":
            self.agent = VineAgent(settings, source, rng)
        else:
            self.agent = settings.build_agent(source, rng)
            self.episodes = EpisodeCollector(self.agent)
        self.natural = NaturalGradient(self.agent.actor, self.agent.head)

    def step(self) -> Metrics:
        """One step of the policy."""
        if isinstance(agent := self.agent, PenalisedAgent):
            metrics, self.converged = agent.improve()
            return metrics
        return self._vine(agent) if isinstance(agent, VineAgent) else self._single_paths(agent)

    def _single_paths(self, agent: Agent) -> Metrics:
        """A rollout, the step, and the critic's fit."""
        settings = self.settings
        radius, rate = self.scheduled("kl_radius"), self.scheduled("learning_rate")
        if self.episodes and settings.q_estimate == "rollouts":
            rollout = self.episodes.collect(settings.rollout_steps)
        else:
            rollout = agent.collect(settings.rollout_steps, settings.gae_lambda)
        weights = sampled_weights(rollout.batch, self.source.discount)
        advantages, shares = weighted_advantages(rollout, weights), weights.astype(np.float32)

        def acceptable() -> bool:
            new = agent.distribution(rollout.inputs, rollout.batch.masks)
            within = float((shares * agent.head.kl(rollout.old, new)).mean()) <= radius
            return within and bool((agent.ratios(rollout, new) - 1) @ advantages > 0)

        share = 0.0
        if not settings.rests(rollout, self.source):
            step = self.natural.sampled_step(rollout, weights, settings, radius)
            share = line_search(agent.actor, step, acceptable, settings.backtracks)
        agent.fit_critic(rollout, settings.epochs, settings.batch_size, rate)
        return agent.diagnostics(rollout) | {"step_share": share}

    def _vine(self, agent: VineAgent) -> Metrics:
        """Rollouts from chosen states, and the step."""
        vine, head, radius = agent.grow(), agent.head, self.scheduled("kl_radius")
        before, count = vine.values(head, vine.old), len(vine.states)

        def measures() -> dict[str, float]:
            new = head.distribution(agent.actor(vine.states), vine.masks)
            return {
                "kl": float(head.kl(vine.old, new).mean()),
                "entropy": float(head.entropy(new).mean()),
                "surrogate_gain": float((vine.values(head, new) - before).mean()),
            }

        def acceptable() -> bool:
            return (found := measures())["kl"] <= radius and found["surrogate_gain"] > 0

        fisher = self.natural.fisher(vine.states, vine.masks, np.full(count, 1 / count))
        step = natural_step(self.natural.gradient(vine.steps(head)), fisher, self.settings, radius)
        share = line_search(agent.actor, step, acceptable, self.settings.backtracks)
        return measures() | {"step_share": share}
