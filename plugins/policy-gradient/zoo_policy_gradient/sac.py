"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

import numpy as np
import torch
from torch import Tensor

from zoo_core import OnlineSource, Policy, setting
from zoo_core.arrays import Array, Rng
from zoo_core.experience import Actor
from zoo_core.policies import GaussianPolicy
from zoo_neural.heads import Gaussian
from zoo_neural.imitation import imitate, teacher_distribution
from zoo_neural.learner import margin_with_bonus
from zoo_neural.replay import Sample
from zoo_neural.settings import Hidden, hidden_setting
from zoo_neural.soft_actor import SoftActor
from zoo_neural.tracing import traced
from zoo_policy_gradient.replaying import (
    Replaying,
    ReplaySettings,
    batch_size_setting,
    tau_setting,
)

ALMOST_BOUND = 0.995
"""How close to a bound a teacher's action is imitated. tanh never reaches the bound itself."""


class SACSettings(ReplaySettings):
    """Also the temperature."""

    hidden: Hidden = hidden_setting(128, 128)
    batch_size: int = batch_size_setting(128)
    tau: float = tau_setting(0.02)
    initial_temperature: float = setting(0.2, "The first entropy coefficient", gt=0)


class SAC(Replaying[SACSettings]):
    """Twin critics regress on soft targets; the actor maximises min Q(s, a) - T log π(a|s)."""

    settings_class = SACSettings
    remembers = ("actor",)

    def __init__(self, settings: SACSettings, source: OnlineSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        first = settings.initial_temperature
        self.actor = SoftActor(settings, self.inputs, source.spaces, rng, source.device, first)

    @traced
    def update_critics(self, batch: Sample, unit: Tensor, rate: Tensor) -> dict[str, Tensor]:
        """y = r + γ (Q(s', a') - T log π(a'|s')), with a' drawn from π."""
        critics, settings = self.critics, self.settings
        with torch.no_grad():
            actions, log_density = self.actor.sample(batch.next_observations)
            next_q = critics.target_values(batch.next_observations, actions)
            soft_values = next_q - self.actor.temperature * log_density
            targets = batch.rewards / unit + batch.discounts * soft_values
        loss = critics.fit(batch.observations, batch.actions, targets, rate)
        critics.target.track(critics.network, settings.tau)
        return {"critic_loss": loss, "target_variance": targets.var(correction=0)}

    @traced
    def update(self, batch: Sample, unit: Tensor, rate: Tensor) -> dict[str, Tensor]:
        """The critics, the actor and the temperature."""
        actor, metrics = self.actor, self.update_critics(batch, unit, rate)
        actions, log_density = actor.sample(batch.observations)
        values = self.critics.values(batch.observations, actions)
        actor.adam.minimise((actor.temperature * log_density - values).mean(), rate)
        actor.adapt_temperature(entropy := -log_density.mean(), rate)
        return {**metrics, "entropy": entropy}

    def explorer(self) -> Actor:
        """Draws from the actor."""
        outputs = self.actor.network.acting(self.source.n_envs)
        return lambda rows, _: self.actor.draw(outputs(rows))

    def learn(self, states: Array, updates: int) -> dict[str, float]:
        """tanh does not change a KL, so it is that of the Gaussians."""
        before = np.hstack(self.actor.gaussian(states))
        metrics = self.train(self.update, updates)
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
