"""The settings that NPG, TRPO and PPO share."""

from zoo_approx import OptionalFeatures
from zoo_conservative.state_weights import discount_states_setting
from zoo_core import OnlineSource
from zoo_core.arrays import Rng
from zoo_neural.agent import Agent, RolloutSettings


class OnPolicySettings(OptionalFeatures, RolloutSettings):
    """The policy, and how experience is gathered for it."""

    discount_states: bool | None = discount_states_setting()

    def build_agent(self, source: OnlineSource, rng: Rng, kind: type[Agent] = Agent) -> Agent:
        """Open the environments, and make the actor and the critic."""
        count = min(source.open(self.n_envs) * self.rollout_steps, source.remaining)
        if self.discount_states:
            source.count_times()
        agent = kind(self, source, rng, self.build_features(source, rng))
        agent.inputs.require_room(count)
        return agent
