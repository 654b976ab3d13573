"""Behaviour cloning: maximum likelihood of the logged actions."""

from zoo_core import DatasetSource, Policy
from zoo_core.arrays import Array, Rng
from zoo_core.learner import Metrics
from zoo_pessimistic.cloning import Clone
from zoo_pessimistic.offline import Batch, OfflineLearner, OfflineSettings


class BC(OfflineLearner[OfflineSettings]):
    """Maximises mean[log π(a | s)], and ignores the rewards."""

    settings_class = OfflineSettings
    remembers = ("actor",)

    def __init__(self, settings: OfflineSettings, source: DatasetSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.actor = Clone(settings, self.log, rng)

    def update(self, batch: Batch, learning_rate: float) -> Metrics:
        """One step of the actor."""
        return {"actor_loss": self.actor.fit(batch, learning_rate)}

    def imitate(self, batch: Batch, values: Array | None, learning_rate: float) -> None:
        """The same."""
        self.update(batch, learning_rate)

    @property
    def policy(self) -> Policy:
        """The likeliest action."""
        return self.actor.policy
