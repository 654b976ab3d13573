"""Implicit Q-learning (Kostrikov, Nair and Levine 2022)."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from zoo_core import DatasetSource, Policy, Range, setting
from zoo_core.arrays import Array, Rng
from zoo_core.learner import Metrics
from zoo_core.policies import SoftmaxPolicy
from zoo_core.storage import added
from zoo_neural.adam import Adam
from zoo_neural.losses import Loss, Tensor
from zoo_neural.network import Network
from zoo_neural.replay import Sample
from zoo_pessimistic.bc import CloningActor
from zoo_pessimistic.critics import SMALL_LOG, CriticLearner, CriticSettings
from zoo_pessimistic.edges import Edges, EdgeSettings
from zoo_pessimistic.screening import Screening, ScreenSettings


class IQLSettings(ScreenSettings, EdgeSettings, CriticSettings):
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
        "β in the weights exp(β · advantage); by default 5 to 30 as the log grows, or 1 for "
        "continuous actions",
        ge=0,
        search=Range(0.3, 50.0, log=True),
    )
    max_weight: float = setting(100.0, "The most that one logged action can count", ge=1, le=1e6)


@dataclass(frozen=True)
class ExpectileError(Loss):
    """mean[|τ - 1(u < 0)| u²], with u = Q(s, a) - V(s)."""

    expectile: float

    def definition(self, outputs: Tensor, q: Tensor) -> Tensor:
        """The loss."""
        gaps = q - outputs[:, 0]
        loss: Tensor = (self._weights(gaps) * gaps.square()).mean()
        return loss

    def derivative(self, outputs: Array, q: Array) -> tuple[float, Array]:
        """The weighted gaps."""
        gaps = q - outputs[:, 0]
        weighted = self._weights(gaps) * gaps / len(gaps)
        return float(weighted @ gaps), -2 * weighted[:, None]

    def _weights(self, gaps: Any) -> Any:
        return self.expectile + (1 - 2 * self.expectile) * (gaps < 0)


def advantage_weights(advantages: Array, sharpness: float, max_weight: float) -> Array:
    """min(exp(β A), max_weight)."""
    return np.asarray(np.exp(np.minimum(sharpness * advantages, math.log(max_weight))))


class IQL(CriticLearner[IQLSettings]):
    """V is an upper expectile of Q, Q fits r + γ V(s'), and π clones what has an advantage."""

    settings_class = IQLSettings
    remembers = ("value", "value_adam", "actor", "screening")
    migrations: ClassVar = {"screen": added(screening={"columns": None})}

    def __init__(self, settings: IQLSettings, source: DatasetSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        # Sharp weights on noisy advantages shift a mean much sooner than they change a mode.
        size = len(source.data) / SMALL_LOG
        usual = 1.0 if source.spaces.actions.continuous else 5.0 * min(max(size, 1), 6)
        self.sharpness = usual if settings.sharpness is None else settings.sharpness
        self.value = Network(settings, self.inputs, 1, rng, source.device, output_gain=0.1)
        self.value_adam = Adam(self.value)
        self.actor = CloningActor(self)
        self.screening = Screening(source, self.inputs, settings.screen)
        self.edges = Edges(source, wanted=not settings.extrapolate)
        self.replay.data = self.edges.restrict(self.replay.data)

    def update(self, batch: Sample, learning_rate: float) -> Metrics:
        """No network is ever asked about an action that the log lacks."""
        q = self.q.target_values(batch.observations, batch.actions)
        value_loss = self._fit_value(batch, q, learning_rate)
        values = self.value(batch.observations)[:, 0]
        targets = self.targets(batch, self._next_values(batch))
        weights = advantage_weights(q - values, self.sharpness, self.settings.max_weight)
        return {
            "value_loss": value_loss,
            "critic_loss": self.fit_q(batch, targets, learning_rate),
            "actor_loss": self.actor.fit(batch, learning_rate, weights),
        }

    def imitate(self, batch: Sample, values: Array | None, learning_rate: float) -> None:
        """The actor, and both kinds of value."""
        self.actor.fit(batch, learning_rate)
        if values is not None:
            values = self.standardise(values)
            self.fit_q(batch, values, learning_rate)
            self._fit_value(batch, values, learning_rate)

    def _next_values(self, batch: Sample) -> Array:
        """V(s'); or Q of the one action that is left, as beyond an edge of the log."""
        values, masks = self.value(batch.next_observations)[:, 0], batch.next_masks
        if self.edges and masks is not None and (forced := masks.sum(axis=1) == 1).any():
            q = self.q.target_values(batch.next_observations, masks.argmax(axis=1))
            values = np.where(forced, q, values)
        return np.asarray(values)

    def _fit_value(self, batch: Sample, q: Array, learning_rate: float) -> float:
        loss = ExpectileError(self.settings.expectile)
        return self.value_adam.descend(loss, batch.observations, q, learning_rate=learning_rate)

    @property
    def policy(self) -> Policy:
        """The actor's mode."""
        policy = self.actor.policy
        if isinstance(policy, SoftmaxPolicy):
            return replace(policy, logits=self.edges.around(policy.logits))
        return policy
