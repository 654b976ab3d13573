"""What SAC and CrossQ share: the soft target, the actor's update and its temperature."""

from abc import abstractmethod
from typing import ClassVar, TypeVar

import numpy as np
from torch import Tensor

from zoo_core import Policy, setting
from zoo_core.arrays import Array
from zoo_core.experience import Actor
from zoo_core.policies import GaussianPolicy
from zoo_neural.heads import Gaussian
from zoo_neural.imitation import imitate, teacher_distribution
from zoo_neural.learner import margin_with_bonus
from zoo_neural.replay import Sample
from zoo_neural.settings import Hidden, hidden_setting
from zoo_neural.soft_actor import SoftActor
from zoo_policy_gradient.replaying import (
    Replaying,
    ReplaySettings,
    batch_size_setting,
)

ALMOST_BOUND = 0.995
"""How close to a bound a teacher's action is imitated. tanh never reaches the bound itself."""


class SoftSettings(ReplaySettings):
    """Also the temperature."""

    hidden: Hidden = hidden_setting(128, 128)
    batch_size: int = batch_size_setting(128)
    initial_temperature: float = setting(0.2, "The first entropy coefficient", gt=0)


SettingsT = TypeVar("SettingsT", bound=SoftSettings)


class Soft(Replaying[SettingsT]):
    """A learner of soft values. Set `actor` in the constructor."""

    remembers: ClassVar[tuple[str, ...]] = ("actor",)
    actor: SoftActor

    @abstractmethod
    def improve(self, updates: int) -> dict[str, float]:
        """So many updates of the critics, with those of the actor."""

    def soft_targets(
        self, batch: Sample, unit: Tensor, next_q: Tensor, log_density: Tensor
    ) -> Tensor:
        """y = r + γ (Q(s', a') - T log π(a'|s'))."""
        soft_values = next_q - self.actor.temperature * log_density
        return batch.rewards / unit + batch.discounts * soft_values  # type: ignore[no-any-return]

    def climb(self, states: Tensor, rate: Tensor) -> dict[str, Tensor]:
        """The actor maximises min Q(s, a) - T log π(a|s), and the temperature adapts."""
        actor = self.actor
        actions, log_density = actor.sample(states)
        values = self.critics.values(states, actions)
        actor.adam.minimise((actor.temperature * log_density - values).mean(), rate)
        actor.adapt_temperature(entropy := -log_density.mean(), rate)
        return {"entropy": entropy}

    def explorer(self) -> Actor:
        """Draws from the actor."""
        return self.actor.explorer(self.source, self.settings.rollout_steps)

    def learn(self, states: Array, updates: int) -> dict[str, float]:
        """tanh does not change a KL, so it is that of the Gaussians."""
        before = np.hstack(self.actor.gaussian(states))
        metrics = self.improve(updates)
        kl = Gaussian(self.source.spaces).kl(before, np.hstack(self.actor.gaussian(states))).mean()
        return metrics | {
            "kl": kl,
            "temperature": float(self.actor.temperature) * self.rewards.unit,
        }

    def adopt(self, teacher: Policy, rows: Array) -> bool:
        """Only another squashed Gaussian has weights that fit."""
        actor, head = self.actor.network, Gaussian(teacher.spaces)
        if isinstance(teacher, GaussianPolicy) and teacher.squash and actor.adopt(teacher.function):
            return True
        means, log_std = np.hsplit(
            teacher_distribution(teacher, head, rows, None, 1.0, self.rng), 2
        )
        targets = np.hstack([np.arctanh(means.clip(-ALMOST_BOUND, ALMOST_BOUND)), log_std])
        imitate(actor, head, self.inputs(rows), targets, self.rng)
        return False

    @property
    def divergence_margin(self) -> float:  # type: ignore[override]
        """Soft values also hold the entropy bonus, which can far exceed the rewards."""
        bonus = self.settings.initial_temperature * self.width * self.rewards.unit
        return margin_with_bonus(self.source, bonus)

    @property
    def actor_policy(self) -> Policy:
        """The mean."""
        return self.actor.policy
