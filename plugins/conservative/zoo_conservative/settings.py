"""The settings that NPG, TRPO and PPO share."""

from typing import Self

import pydantic

from zoo_approx import FeatureSettings
from zoo_core import OnlineSource, Range, Source, setting
from zoo_core.arrays import Rng
from zoo_core.functions import Function
from zoo_neural.advantages import check_rollout
from zoo_neural.agent import Agent, AgentSettings


class OnPolicySettings(AgentSettings):
    """The policy, and how experience is gathered for it."""

    features: FeatureSettings | None = setting(
        None, "Features that the networks read in place of the observation; see docs/features.md"
    )
    n_envs: int = setting(8, "Environments that run side by side", ge=1)
    rollout_steps: int = setting(
        256, "Steps of each environment in an iteration", ge=1, search=[32, 128, 256, 1024]
    )
    gae_lambda: float = setting(
        0.95, "GAE's λ: 0 trusts the critic, 1 the rewards", ge=0, le=1, search=Range(0.8, 1.0)
    )

    @pydantic.model_validator(mode="after")
    def _has_steps_to_compare(self) -> Self:
        check_rollout(self.n_envs, self.rollout_steps)
        return self

    def build_features(self, source: Source, rng: Rng) -> Function | None:
        """The features, if any were asked for."""
        return self.features and self.features.build(source.spaces.observations, rng)

    def build_agent(self, source: OnlineSource, rng: Rng) -> Agent:
        """Open the environments, and make the actor and the critic."""
        count = min(source.open(self.n_envs) * self.rollout_steps, source.remaining)
        agent = Agent(self, source, rng, self.build_features(source, rng))
        agent.inputs.require_room(count)
        return agent
