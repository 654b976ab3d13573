"""CrossQ (Bhatt et al. 2024): SAC with batch renormalisation in place of target networks."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from zoo_core import OnlineSource, Policy, setting
from zoo_core.arrays import Rng
from zoo_neural.losses import SquaredError
from zoo_neural.renormalisation import Renormalised
from zoo_neural.replay import Sample
from zoo_neural.settings import Hidden
from zoo_neural.soft_actor import SoftActor
from zoo_neural.tracing import traced
from zoo_neural.twins import Twins
from zoo_policy_gradient.replaying import batch_size_setting, n_step_setting, policy_delay_setting
from zoo_policy_gradient.soft import Soft, SoftSettings

MEAN_DECAY = 0.5
"""Adam's β₁."""
CALIBRATION_ROWS = 512


class CrossQSettings(SoftSettings):
    """Also the critics' own widths, annealing, the delay and the start of renormalisation."""

    hidden: Hidden = setting((128, 128), "The widths of the actor's hidden layers")
    critic_hidden: Hidden = setting((128, 128), "The widths of the critics' hidden layers")
    batch_size: int = batch_size_setting(128, least=2)
    n_step: int = n_step_setting(3)
    anneal: bool = setting(True, "Lower a step size that has no schedule linearly, to zero")
    policy_delay: int = policy_delay_setting(3)
    renorm_warmup: int = setting(
        100_000, "A network's first updates, which use plain batch normalisation", ge=0, le=10**7
    )


class CrossQ(Soft[CrossQSettings]):
    """The critics give their own targets, from one batch that holds (s, a) and (s', a')."""

    settings_class = CrossQSettings
    remembers = ("count",)
    anneals = "linear"

    def __init__(self, settings: CrossQSettings, source: OnlineSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        given = settings, self.inputs, source.spaces, rng, source.device
        self.actor = SoftActor(
            *given, settings.initial_temperature, build=self._build, mean_decay=MEAN_DECAY
        )
        self.count = 0

    def _build(self, *arguments: Any, **options: Any) -> Renormalised:
        return Renormalised(*arguments, warmup=self.settings.renorm_warmup, **options)

    def make_critics(self) -> Twins:
        """With no target networks."""
        wide = self.settings.model_copy(update={"hidden": self.settings.critic_hidden})
        given = wide, self.inputs, self.width, self.rng, self.source.device
        return Twins(*given, build=self._build, mean_decay=MEAN_DECAY)

    @traced
    def update_critics(self, batch: Sample, unit: Tensor, rate: Tensor) -> dict[str, Tensor]:
        """Both halves are normalised by the moments of their mixture, so Q is one function."""
        with torch.no_grad(), self.actor.network.evaluating():
            next_actions, log_density = self.actor.sample(batch.next_observations)
        states = torch.cat([batch.observations, batch.next_observations])
        actions = torch.cat([batch.actions, next_actions])
        q, next_q = self.critics.network(states, actions).chunk(2, dim=1)
        targets = self.soft_targets(batch, unit, next_q.detach().amin(0)[:, 0], log_density)
        self.critics.adam.minimise(loss := SquaredError()(q, targets), rate)
        return {"critic_loss": loss, "target_variance": targets.var(correction=0)}

    @traced
    def update_actor(self, batch: Sample, _: Tensor, rate: Tensor) -> dict[str, Tensor]:
        """As in SAC, against critics that use their running moments."""
        with self.critics.network.evaluating():
            return self.climb(batch.observations, rate)

    def improve(self, updates: int) -> dict[str, float]:
        """The actor follows every `policy_delay` updates."""
        before, self.count = self.count, self.count + updates
        return self.train_delayed(self.update_actor, self.settings.policy_delay, before, updates)

    def take_over(self, teacher: Policy) -> None:
        """A saved network has no moments, so they are measured on the warm-up."""
        super().take_over(teacher)
        batch = self.replay.sample(CALIBRATION_ROWS, self.rng).encoded(self.inputs)
        next_actions = self.actor.draw(self.actor.network(batch.next_observations))
        cast(Renormalised, self.actor.network).calibrate(batch.observations)
        cast(Renormalised, self.critics.network).calibrate(
            np.vstack([batch.observations, batch.next_observations]),
            np.vstack([batch.actions, next_actions]),
        )
