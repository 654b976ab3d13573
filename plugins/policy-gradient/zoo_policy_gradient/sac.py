"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018)."""

import torch
from torch import Tensor

from zoo_core import OnlineSource
from zoo_core.arrays import Rng
from zoo_neural.replay import Sample
from zoo_neural.soft_actor import SoftActor
from zoo_neural.tracing import traced
from zoo_neural.twins import TwinCritics
from zoo_policy_gradient.replaying import (
    tau_setting,
)
from zoo_policy_gradient.soft import Soft, SoftSettings


class SACSettings(SoftSettings):
    """Also the pace of the targets."""

    tau: float = tau_setting(0.02)


class SAC(Soft[SACSettings]):
    """Twin critics regress on soft targets; the actor maximises min Q(s, a) - T log π(a|s)."""

    settings_class = SACSettings
    critics: TwinCritics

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
            targets = self.soft_targets(batch, unit, next_q, log_density)
        loss = critics.fit(batch.observations, batch.actions, targets, rate)
        critics.target.track(critics.network, settings.tau)
        return {"critic_loss": loss, "target_variance": targets.var(correction=0)}

    @traced
    def update(self, batch: Sample, unit: Tensor, rate: Tensor) -> dict[str, Tensor]:
        """The critics, and then the actor and the temperature."""
        return {**self.update_critics(batch, unit, rate), **self.climb(batch.observations, rate)}

    def improve(self, updates: int) -> dict[str, float]:
        """Each update is of all three."""
        return self.train(self.update, updates)
