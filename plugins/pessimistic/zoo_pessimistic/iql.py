"""Implicit Q-learning (Kostrikov, Nair and Levine 2022)."""

import math
from dataclasses import replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from zoo_core import DatasetSource, Policy, Range, setting
from zoo_core.arrays import Rng
from zoo_core.learner import Metrics
from zoo_core.policies import SoftmaxPolicy
from zoo_core.spaces import Spaces
from zoo_core.storage import added
from zoo_neural.adam import Adam
from zoo_neural.network import Network
from zoo_neural.replay import Sample
from zoo_neural.tracing import traced
from zoo_pessimistic.bc import CloningActor
from zoo_pessimistic.critics import SMALL_LOG, CriticLearner, CriticSettings
from zoo_pessimistic.edges import Edges, EdgeSettings
from zoo_pessimistic.screening import Screening, ScreenSettings
from zoo_pessimistic.validation import OFF, Validation, ValidationSettings


class IQLSettings(ValidationSettings, ScreenSettings, EdgeSettings, CriticSettings):
    """How far the values and the policy lean towards the better logged actions."""

    expectile: float = setting(
        0.7,
        "0.5 values the logged policy; near 1, the best logged action",
        gt=0,
        lt=1,
        search=Range(0.6, 0.95),
    )
    sharpness: float | None = setting(
        None,
        "β in the weights exp(β · advantage); by default 5 to 30 as the log grows, or for "
        "continuous actions 1, and less where the advantages are large",
        ge=0,
        search=Range(0.3, 50.0, log=True),
    )
    max_weight: float = setting(100.0, "The most that one logged action can count", ge=1, le=1e6)

    def as_first_released(self, spaces: Spaces) -> Self:
        """With continuous actions, the usual sharpness was 1."""
        fixed = self.sharpness is None and spaces.actions.continuous
        changes = {"sharpness": 1.0} if fixed else {}
        return super().as_first_released(spaces).model_copy(update=changes)


def expectile_loss(gaps: Tensor, expectile: float) -> Tensor:
    """mean[|τ - 1(u < 0)| u²], with u = Q(s, a) - V(s)."""
    return (torch.where(gaps < 0, 1 - expectile, expectile) * gaps.square()).mean()


def advantage_weights(advantages: Tensor, sharpness: float | None, max_weight: float) -> Tensor:
    """min(exp(β A), max_weight). Without a `sharpness`, β is 1 / max(rms(A), 1)."""
    beta = 1 / advantages.square().mean().sqrt().clamp_min(1) if sharpness is None else sharpness
    return (beta * advantages).clamp(max=math.log(max_weight)).exp()


class IQL(CriticLearner[IQLSettings]):
    """V is an upper expectile of Q, Q fits r + γ V(s'), and π clones what has an advantage."""

    settings_class = IQLSettings
    remembers = ("value", "value_adam", "actor", "screening", "validation")
    migrations: ClassVar = {
        "screen": added(screening={"columns": None}),
        "validation": added(validation=OFF),
    }

    def __init__(self, settings: IQLSettings, source: DatasetSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        # Sharp weights on noisy advantages shift a mean much sooner than they change a mode.
        size = len(source.data) / SMALL_LOG
        usual = None if source.spaces.actions.continuous else 5.0 * min(max(size, 1), 6)
        self.sharpness = usual if settings.sharpness is None else settings.sharpness
        self.value = Network(settings, self.inputs, 1, rng, source.device, output_gain=0.1)
        self.value_adam = Adam(self.value)
        self.actor = CloningActor(self)
        self.screening = Screening(source, self.inputs, settings.screen)
        self.edges = Edges(source, wanted=not settings.extrapolate)
        self.replay.data = self.edges.restrict(self.replay.data)
        self.validation = Validation(self, [self.q.network, self.value, self.actor.network])

    def step(self) -> Metrics:
        """Many updates, and then the critic's validation."""
        return {**super().step(), **self.validation.judge(self.held_out)}

    @traced
    def update(self, batch: Sample, learning_rate: Tensor) -> dict[str, Tensor]:
        """No network is ever asked about an action that the log lacks."""
        q = self.q.target_values(batch.observations, batch.actions)
        value_loss = self._fit_value(batch, q, learning_rate)
        with torch.no_grad():
            advantages = q - self.value(batch.observations)[:, 0]
            weights = advantage_weights(advantages, self.sharpness, self.settings.max_weight)
            targets = self.targets(batch, self.next_values(batch))
        return {
            "value_loss": value_loss,
            "critic_loss": self.fit_q(batch, targets, learning_rate),
            "actor_loss": self.actor.fit(batch, learning_rate, weights),
        }

    @traced
    def imitate(self, batch: Sample, values: Tensor | None, learning_rate: Tensor) -> None:
        """The actor, and both kinds of value."""
        self.actor.fit(batch, learning_rate)
        if values is not None:
            self.fit_q(batch, values, learning_rate)
            self._fit_value(batch, values, learning_rate)

    def next_values(self, batch: Sample) -> Tensor:
        """V(s'); or Q of the one action that is left, as beyond an edge of the log."""
        values: Tensor = self.value(batch.next_observations)[:, 0]
        if self.edges and (masks := batch.next_masks) is not None:
            q = self.q.target_values(batch.next_observations, masks.float().argmax(1))
            values = torch.where(masks.sum(1) == 1, q, values)
        return values

    def _fit_value(self, batch: Sample, q: Tensor, learning_rate: Tensor) -> Tensor:
        loss = expectile_loss(q - self.value(batch.observations)[:, 0], self.settings.expectile)
        self.value_adam.minimise(loss, learning_rate)
        return loss

    @property
    def policy(self) -> Policy:
        """The actor's mode."""
        policy = self.actor.policy
        if isinstance(policy, SoftmaxPolicy):
            return replace(policy, logits=self.edges.around(policy.logits))
        return policy
