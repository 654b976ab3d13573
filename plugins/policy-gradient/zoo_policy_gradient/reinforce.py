"""REINFORCE (Williams 1992), with the reward to go."""

from typing import ClassVar

import numpy as np

from zoo_core import OnlineSource, setting
from zoo_core.arrays import Array, Rng
from zoo_core.learner import Metrics
from zoo_core.schedules import Scheduled
from zoo_core.storage import added
from zoo_neural.agent import Rollout
from zoo_neural.episodes import EpisodeCollector, episode_times
from zoo_policy_gradient.ascent import Ascent, AscentSettings, rate_setting

CRITIC_BATCH_SIZE = 256


class ReinforceSettings(AscentSettings):
    """The episodes, and the weight of each step in them."""

    n_envs: int = setting(4, "Environments side by side", ge=1)
    learning_rate: Scheduled = rate_setting(1e-2)
    rollout_steps: int = setting(
        128, "Environments play whole episodes until they have averaged this many steps", ge=1
    )
    baseline: bool = setting(True, "Subtract a learned V(s) from the reward to go")
    discount_states: bool = setting(
        False, "Weigh step t by gamma^t: the exact gradient, which learns little from late steps"
    )
    critic_epochs: int = setting(4, "Passes of V over each batch", ge=1)


def weights(rollout: Rollout, baseline: bool, state_discount: float) -> Array:
    """γ^t (G_t - V(s_t)), where G_t = Σ_k γ^k r_{t+k} ends with V only where the record stops."""
    to_go = rollout.advantages if baseline else rollout.returns
    return np.asarray(state_discount ** episode_times(rollout.batch.ended) * to_go)


class Reinforce(Ascent[ReinforceSettings]):
    """θ ← θ + α · mean[(G_t - V(s_t)) ∇log π(a_t|s_t)], over whole episodes."""

    settings_class = ReinforceSettings
    remembers = ("episodes",)
    migrations: ClassVar = {"long-episodes": added(episodes={"outlasted": False})}

    def __init__(self, settings: ReinforceSettings, source: OnlineSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.episodes = EpisodeCollector(self.agent)

    def step(self) -> Metrics:
        """A batch of episodes, and one step of the actor."""
        settings, agent, source = self.settings, self.agent, self.source
        if settings.discount_states:  # Then nothing after the horizon has any weight.
            rollout = agent.collect_episodes(settings.rollout_steps * source.n_envs)
        else:
            rollout = self.episodes.collect(settings.rollout_steps)
        state_discount = source.discount if settings.discount_states else 1.0
        each = weights(rollout, settings.baseline, state_discount)
        size = np.sqrt(np.square(each).mean()) or 1.0
        self.ascend.once(rollout.steps(each / size), self.rate)  # No two batches have one length.
        agent.fit_critic(rollout, settings.critic_epochs, CRITIC_BATCH_SIZE, self.critic_rate)
        return agent.diagnostics(rollout)
