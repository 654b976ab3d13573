"""Natural policy gradient (Kakade 2001), with the length of a step set by a KL radius."""

from typing import Any

from zoo_conservative.exact import improvement
from zoo_conservative.exact_agent import ExactAgent
from zoo_conservative.natural import NaturalGradient, NaturalSettings, natural_step
from zoo_conservative.state_weights import exact_weights, sampled_weights
from zoo_core import Source
from zoo_core.arrays import Rng
from zoo_core.learner import Metrics
from zoo_neural.agent import Agent
from zoo_neural.learner import AgentLearner


class NPG(AgentLearner[NaturalSettings, Source, Agent | ExactAgent]):
    """θ <- θ + √(2δ / x F x) x, where F x = ∇J. Nothing checks the step."""

    settings_class = NaturalSettings

    def __init__(self, settings: NaturalSettings, source: Any, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        if source.access == "model":
            self.agent = ExactAgent(settings, source, rng)
        else:
            self.agent = settings.build_agent(source, rng)
        self.natural = NaturalGradient(self.agent.actor, self.agent.head)

    def step(self) -> Metrics:
        """One step of the policy, with the gradient and the Fisher matrix of a rollout."""
        settings, agent = self.settings, self.agent
        if isinstance(agent, ExactAgent):
            return self._step_on_model(agent)
        radius, rate = self.scheduled("kl_radius"), self.scheduled("learning_rate")
        rollout = agent.collect(settings.rollout_steps, settings.gae_lambda)
        if not settings.rests(rollout, self.source):
            weights = sampled_weights(rollout.batch, self.source.discount)
            step = self.natural.sampled_step(rollout, weights, settings, radius)
            agent.actor.values = agent.actor.values + step
        agent.fit_critic(rollout, settings.epochs, settings.batch_size, rate)
        return agent.diagnostics(rollout)

    def _step_on_model(self, agent: ExactAgent) -> Metrics:
        """With the exact ones."""
        old, before = agent.distribution(), agent.evaluation()
        visits = exact_weights(before, self.settings.discount_states)
        shares = visits / visits.sum()
        fisher = self.natural.fisher(agent.states, agent.masks, shares)
        radius = self.scheduled("kl_radius")
        step = natural_step(
            agent.gradient(before, visits), fisher, self.settings, radius, exact=True
        )
        agent.actor.values = agent.actor.values + step
        new = agent.distribution()
        return improvement(before, agent.evaluation()) | {
            "kl": float(shares @ agent.head.kl(old, new)),
            "entropy": float(shares @ agent.head.entropy(new)),
        }
