"""TD3 with behaviour cloning (Fujimoto and Gu 2021)."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from zoo_core import Critic, DatasetSource, Policy, Range, setting
from zoo_core.arrays import Array, Rng
from zoo_core.learner import Metrics
from zoo_core.policies import DeterministicPolicy
from zoo_neural.adam import Adam
from zoo_neural.losses import Loss
from zoo_neural.network import Network
from zoo_pessimistic.critics import ContinuousValues, as_strong_as
from zoo_pessimistic.offline import Batch, CriticSettings, OfflineLearner

if TYPE_CHECKING:
    from torch import Tensor


class TD3BCSettings(CriticSettings):
    """The balance of value and cloning, and TD3's own devices."""

    boldness: float = setting(
        0.8,
        "The critic's pull, as a share of the pull back to the log; 0 clones it",
        ge=0,
        search=Range(0.3, 1.5),
    )
    target_noise: float = setting(0.2, "The deviation of the noise on a target's action", ge=0)
    noise_clip: float = setting(0.5, "The limit of that noise", ge=0)
    policy_delay: int = setting(2, "Updates of the critics for one of the actor", ge=1)


class ActorLoss(Loss):
    """mean[|π(s) - a|² / 2 - pull · π(s)], with π = tanh of the outputs.

    With λ ∂Q/∂a for the pull, it has the gradient of mean[|π(s) - a|² / 2 - λ Q(s, π(s))].
    """

    def definition(self, outputs: Tensor, logged: Tensor, pull: Tensor) -> Tensor:
        """The loss."""
        actions = outputs.tanh()
        return ((actions - logged).square() / 2 - pull * actions).sum(1).mean()

    def derivative(self, outputs: Array, logged: Array, pull: Array) -> tuple[float, Array]:
        """Both pulls, through the tanh."""
        actions = np.tanh(outputs)
        gaps, count = actions - logged, len(actions)
        value = np.vdot(gaps, gaps) / 2 - np.vdot(pull, actions)
        return float(value) / count, (gaps - pull) * (1 - actions**2) / count


def critic_pull(slopes: Array, gaps: Array, boldness: float) -> Array:
    """λ ∂Q/∂a, with λ = boldness · ‖π(s) - a‖ / ‖∂Q/∂a‖ over the batch.

    The paper's λ = α / mean|Q| changes with a constant added to the rewards. This one does not,
    and lets the policy stray only as far as the logged actions themselves vary.
    """
    return boldness * as_strong_as(slopes, gaps)


class TD3BC(OfflineLearner[TD3BCSettings]):
    """A deterministic actor climbs the critics while it is held near the logged actions."""

    settings_class = TD3BCSettings
    remembers = ("q", "actor", "target_actor", "adam", "count")

    def __init__(self, settings: TD3BCSettings, source: DatasetSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.q = ContinuousValues(settings, self.log, rng)
        width = source.spaces.actions.width
        self.actor = Network(settings, self.log.inputs, width, rng, source.device, output_gain=0.01)
        self.target_actor, self.adam = self.actor.clone(), Adam(self.actor)
        self.count = 0

    def update(self, batch: Batch, learning_rate: float) -> Metrics:
        """The critics, and every few times the actor."""
        settings = self.settings
        noise = settings.target_noise * self.rng.standard_normal(batch.actions.shape, np.float32)
        noise = noise.clip(-settings.noise_clip, settings.noise_clip)
        next_actions = (np.tanh(self.target_actor(batch.next_states)) + noise).clip(-1, 1)
        targets = self.log.targets(batch, self.q.trailing(batch.next_states, next_actions))
        metrics = {"critic_loss": self.q.fit(batch, targets, learning_rate)}
        self.count += 1
        if self.count % settings.policy_delay == 0:
            actions = np.tanh(self.actor(batch.states))
            slopes, gaps = (
                self.q.twins.action_slopes(batch.states, actions),
                actions - batch.actions,
            )
            self._fit_actor(batch, critic_pull(slopes, gaps, settings.boldness), learning_rate)
            metrics["distance_from_log"] = float(np.sqrt(np.mean(gaps**2)))
        return metrics

    def imitate(self, batch: Batch, values: Array | None, learning_rate: float) -> None:
        """The actor with no pull from the critics, and those."""
        self._fit_actor(batch, np.zeros_like(batch.actions), learning_rate)
        if values is not None:
            self.q.fit(batch, values, learning_rate)

    def _fit_actor(self, batch: Batch, pull: Array, rate: float) -> None:
        self.adam.descend(ActorLoss(), batch.states, batch.actions, pull, learning_rate=rate)
        self.target_actor.track(self.actor, self.settings.tau)

    @property
    def policy(self) -> Policy:
        """The actor."""
        return DeterministicPolicy(self.source.spaces, self.actor.function(), squash=True)

    @property
    def critic(self) -> Critic:
        """The lesser critic."""
        return self.q.frozen(self.policy)
