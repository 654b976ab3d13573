"""An actor that is fitted to logged actions, each with a weight."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo_core import Policy, Stateful
from zoo_core.arrays import Array, Rng
from zoo_neural.adam import Adam
from zoo_neural.heads import Head, head_for
from zoo_neural.losses import Loss
from zoo_pessimistic.offline import Batch, Log, OfflineSettings

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Likelihood(Loss):
    """-mean[w log π(a | s)]."""

    head: Head

    def definition(self, outputs: Tensor, taken: Tensor, weights: Tensor, *masks: Tensor) -> Tensor:
        """The loss."""
        loss: Tensor = self._loss(self.head.distribution(outputs, *masks), taken, weights)
        return loss

    def derivative(
        self, outputs: Array, taken: Array, weights: Array, *masks: Array
    ) -> tuple[float, Array]:
        """The weighted score."""
        distribution = self.head.distribution(outputs, *masks)
        slopes = self.head.score(distribution, taken) * (weights[:, None] / -len(weights))
        return float(self._loss(distribution, taken, weights)), slopes

    def _loss(self, distribution: Any, taken: Any, weights: Any) -> Any:
        return -(weights * self.head.log_probability(distribution, taken)).mean()


class Clone(Stateful):
    """A softmax or a Gaussian over the log's actions."""

    remembers = ("network", "adam")

    def __init__(self, settings: OfflineSettings, log: Log, rng: Rng) -> None:
        self.head = head_for(log.spaces)
        self.network = self.head.actor(settings, log.inputs, rng, log.device, std=0.5)
        self.adam = Adam(self.network)

    def fit(self, batch: Batch, learning_rate: float, weights: Array | None = None) -> float:
        """One step up the likelihood of the batch's actions. Gives the loss."""
        weights = np.ones(len(batch.states), np.float32) if weights is None else weights
        data = (self.head.encode(batch.actions), weights, *batch.masks_if_any)
        return self.adam.descend(
            Likelihood(self.head), batch.states, *data, learning_rate=learning_rate
        )

    @property
    def policy(self) -> Policy:
        """A frozen copy that takes the mode."""
        return self.head.policy(self.network)
