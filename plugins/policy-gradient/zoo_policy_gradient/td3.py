"""Twin delayed deep deterministic policy gradient (Fujimoto, van Hoof and Meger 2018)."""

import numpy as np
import torch
from torch import Tensor

from zoo_core import OnlineSource, Policy, Range, setting
from zoo_core.arrays import Array, Rng
from zoo_core.experience import Actor
from zoo_core.policies import DeterministicPolicy
from zoo_neural.adam import Adam
from zoo_neural.imitation import regress
from zoo_neural.network import Network
from zoo_neural.replay import Sample
from zoo_neural.tracing import traced
from zoo_neural.twins import TwinCritics
from zoo_policy_gradient.replaying import (
    Replaying,
    ReplaySettings,
    policy_delay_setting,
    tau_setting,
)


class TD3Settings(ReplaySettings):
    """Also the noise and the delay. Actions run from -1 to 1."""

    tau: float = tau_setting(0.005)
    noise: float = setting(
        0.1, "The deviation of the noise that explores", ge=0, search=Range(0.05, 0.5)
    )
    target_noise: float = setting(0.2, "The deviation of the noise on a target's action", ge=0)
    noise_clip: float = setting(0.5, "The limit of that noise", ge=0)
    policy_delay: int = policy_delay_setting(2)


class TD3(Replaying[TD3Settings]):
    """Twin critics regress on smoothed targets, and less often the actor climbs the first."""

    settings_class = TD3Settings
    remembers = ("actor", "target_actor", "adam", "count")
    critics: TwinCritics

    def __init__(self, settings: TD3Settings, source: OnlineSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.actor = Network(
            settings, self.inputs, self.width, rng, source.device, output_gain=0.01
        )
        self.target_actor, self.adam, self.count = self.actor.clone(), Adam(self.actor), 0

    @traced
    def update_critics(self, batch: Sample, unit: Tensor, rate: Tensor) -> dict[str, Tensor]:
        """y = r + γ min Q⁻(s', π⁻(s') + clipped noise)."""
        settings, limit = self.settings, self.settings.noise_clip
        noise = (settings.target_noise * torch.randn_like(batch.actions)).clamp(-limit, limit)
        actions = (self.target_actor(batch.next_observations).tanh() + noise).clamp(-1, 1)
        next_q = self.critics.target_values(batch.next_observations, actions)
        targets = batch.rewards / unit + batch.discounts * next_q
        loss = self.critics.fit(batch.observations, batch.actions, targets, rate)
        return {"critic_loss": loss, "target_variance": targets.var(correction=0)}

    @traced
    def update_actor(self, batch: Sample, _: Tensor, rate: Tensor) -> None:
        """Maximises Q₁(s, π(s)). The targets follow."""
        states, critics, settings = batch.observations, self.critics, self.settings
        loss = -critics.network(states, self.actor(states).tanh(), member=0).mean()
        self.adam.minimise(loss, rate)
        critics.target.track(critics.network, settings.tau)
        self.target_actor.track(self.actor, settings.tau)

    def explorer(self) -> Actor:
        """The actor, with Gaussian noise."""
        outputs = self.actor.acting(self.source.n_envs)
        return lambda rows, _: self.rng.normal(np.tanh(outputs(rows)), self.settings.noise).clip(
            -1, 1
        )

    def learn(self, states: Array, updates: int) -> dict[str, float]:
        """The actor follows every `policy_delay` updates."""
        before, self.count = self.count, self.count + updates
        return self.train_delayed(self.update_actor, self.settings.policy_delay, before, updates)

    def adopt(self, teacher: Policy, rows: Array) -> bool:
        """Only another squashed, deterministic policy has weights that fit."""
        alike = isinstance(teacher, DeterministicPolicy) and teacher.squash
        if not (adopted := alike and self.actor.adopt(teacher.function)):  # type: ignore[attr-defined]
            data = self.inputs(rows), teacher.act(rows, rng=self.rng).clip(-1, 1)
            regress(self.actor, lambda sums, a: (sums.tanh() - a).square().mean(), *data, self.rng)
        self.target_actor.track(self.actor)
        return adopted

    @property
    def actor_policy(self) -> Policy:
        """tanh of the outputs."""
        return DeterministicPolicy(self.source.spaces, self.actor.function(), squash=True)
