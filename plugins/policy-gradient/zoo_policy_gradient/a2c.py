"""The batched advantage actor-critic (Mnih et al. 2016), with GAE (Schulman et al. 2016)."""

from zoo_core import Range, setting
from zoo_core.learner import Metrics
from zoo_neural.advantages import standardised
from zoo_neural.agent import RolloutSettings
from zoo_policy_gradient.ascent import Ascent, AscentSettings


class A2CSettings(AscentSettings, RolloutSettings):
    """The rollout and its advantages."""

    rollout_steps: int = setting(
        16, "Steps of each environment between updates", ge=1, search=[4, 8, 16, 32, 64]
    )
    gae_lambda: float = setting(
        0.9, "GAE's λ: 0 trusts the critic, 1 the rewards", ge=0, le=1, search=Range(0.7, 1)
    )
    critic_epochs: int = setting(4, "The critic's steps on each rollout", ge=1)


class A2C(Ascent[A2CSettings]):
    """θ ← θ + α · mean[A_t ∇log π(a_t|s_t)], once for each short rollout."""

    settings_class = A2CSettings

    def step(self) -> Metrics:
        """One rollout, and one step of the actor."""
        settings, agent = self.settings, self.agent
        rollout = agent.collect(settings.rollout_steps, settings.gae_lambda)
        self.ascend(rollout.steps(standardised(rollout.advantages)), self.rate)
        agent.fit_critic(rollout, settings.critic_epochs, len(rollout), self.critic_rate)
        return agent.diagnostics(rollout)
