"""Behaviour cloning: maximum likelihood of the logged actions, which IQL also weighs."""

from typing import Any

from torch import Tensor

from zoo_core import DatasetSource, Policy, Stateful
from zoo_core.arrays import Rng
from zoo_neural.adam import Adam
from zoo_neural.heads import head_for
from zoo_neural.replay import Sample
from zoo_neural.tracing import traced
from zoo_pessimistic.offline import OfflineLearner, OfflineSettings


class CloningActor(Stateful):
    """A softmax or a Gaussian over the log's actions."""

    remembers = ("network", "adam")

    def __init__(self, learner: OfflineLearner[Any]) -> None:
        self.head, device = head_for(learner.source.spaces), learner.source.device
        self.network = self.head.actor(learner.settings, learner.inputs, learner.rng, device, 0.5)
        self.adam = Adam(self.network)

    def fit(self, batch: Sample, learning_rate: Tensor, weights: Tensor | float = 1.0) -> Tensor:
        """One step down -mean[w log π(a | s)]. Gives that loss."""
        policy = self.head.distribution(self.network(batch.observations), batch.masks)
        likelihoods = self.head.log_probability(policy, self.head.encode(batch.actions))
        loss: Tensor = -(weights * likelihoods).mean()
        self.adam.minimise(loss, learning_rate)
        return loss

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

    @traced
    def update(self, batch: Sample, learning_rate: Tensor) -> dict[str, Tensor]:
        """One step of the actor."""
        return {"actor_loss": self.actor.fit(batch, learning_rate)}

    @traced
    def imitate(self, batch: Sample, values: Tensor | None, learning_rate: Tensor) -> None:
        """An ordinary update, since there is no critic."""
        self.update(batch, learning_rate)

    @property
    def policy(self) -> Policy:
        """The likeliest action."""
        return self.actor.policy
