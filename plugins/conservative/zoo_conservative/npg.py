"""Natural policy gradient (Kakade 2001), with the length of a step set by a KL radius."""

from zoo_conservative.exact_gradient import ExactAgent
from zoo_conservative.exact_step import improvement
from zoo_conservative.natural import NaturalSettings, natural_step, sampled_step
from zoo_core import ModelSource, OnlineSource
from zoo_core.arrays import Rng
from zoo_core.learner import Metrics
from zoo_neural.agent import Agent
from zoo_neural.learner import AgentLearner


class NPG(AgentLearner[NaturalSettings, OnlineSource | ModelSource, Agent | ExactAgent]):
    """θ <- θ + √(2δ / x F x) x, where F x = ∇J. Nothing checks the step."""

    settings_class = NaturalSettings

    def __init__(
        self, settings: NaturalSettings, source: OnlineSource | ModelSource, rng: Rng
    ) -> None:
        super().__init__(settings, source, rng)
        if isinstance(source, ModelSource):
            self.agent = ExactAgent(settings, source, rng)
        else:
            self.agent = settings.build_agent(source, rng)

    def step(self) -> Metrics:
        """One step of the policy."""
        agent = self.agent
        return self._from_samples(agent) if isinstance(agent, Agent) else self._on_model(agent)

    def _from_samples(self, agent: Agent) -> Metrics:
        settings = self.settings
        rollout = agent.collect(settings.rollout_steps, settings.gae_lambda)
        agent.actor.values = agent.actor.values + sampled_step(agent, rollout, settings)
        agent.fit_critic(rollout, settings.epochs, settings.batch_size, settings.learning_rate)
        return agent.diagnostics(rollout)

    def _on_model(self, agent: ExactAgent) -> Metrics:
        old, before = agent.distribution(), agent.evaluation()
        step = natural_step(agent.gradient(before), agent.fisher(before), self.settings, exact=True)
        agent.actor.values = agent.actor.values + step
        new = agent.distribution()
        return improvement(before, agent.evaluation()) | {
            "kl": float(before.state_distribution @ agent.head.kl(old, new)),
            "entropy": float(before.state_distribution @ agent.head.entropy(new)),
        }
