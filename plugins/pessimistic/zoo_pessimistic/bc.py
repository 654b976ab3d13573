"""Behaviour cloning: maximum likelihood of the logged actions, which IQL also weighs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo_core import DatasetSource, Policy, Stateful
from zoo_core.arrays import Array, Rng
from zoo_core.learner import Metrics
from zoo_neural.adam import Adam
from zoo_neural.heads import Head, head_for
from zoo_neural.losses import Loss, Tensor
from zoo_neural.replay import Sample
from zoo_pessimistic.offline import OfflineLearner, OfflineSettings, masks_of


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
        gradients = self.head.score(distribution, taken) * (weights[:, None] / -len(weights))
        return float(self._loss(distribution, taken, weights)), gradients

    def _loss(self, distribution: Any, taken: Any, weights: Any) -> Any:
        return -(weights * self.head.log_probability(distribution, taken)).mean()


class CloningActor(Stateful):
    """A softmax or a Gaussian over the log's actions."""

    remembers = ("network", "adam")

    def __init__(self, learner: OfflineLearner[Any]) -> None:
        self.head, device = head_for(learner.source.spaces), learner.source.device
        self.network = self.head.actor(learner.settings, learner.inputs, learner.rng, device, 0.5)
        self.adam = Adam(self.network)

    def fit(self, batch: Sample, learning_rate: float, weights: Array | None = None) -> float:
        """One step up the likelihood of the batch's actions. Gives the loss."""
        weights = np.ones(len(batch.actions), np.float32) if weights is None else weights
        data = (batch.observations, self.head.encode(batch.actions), weights, *masks_of(batch))
        return self.adam.descend(Likelihood(self.head), *data, learning_rate=learning_rate)

    @property
    def policy(self) -> Policy:
        """A frozen copy that takes the mode."""
        return self.head.policy(self.network)


class BC(OfflineLearner[OfflineSettings]):
    """Maximises mean[log π(a | s)], and ignores the rewards."""

    settings_class = OfflineSettings
    remembers = ("actor",)

    def __init__(self, settings: OfflineSettings, source: DatasetSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.actor = CloningActor(self)

    def update(self, batch: Sample, learning_rate: float) -> Metrics:
        """One step of the actor."""
        return {"actor_loss": self.actor.fit(batch, learning_rate)}

    def imitate(self, batch: Sample, values: Array | None, learning_rate: float) -> None:
        """An ordinary update, since there is no critic."""
        self.update(batch, learning_rate)

    @property
    def policy(self) -> Policy:
        """The likeliest action."""
        return self.actor.policy
