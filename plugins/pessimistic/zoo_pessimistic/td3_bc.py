"""TD3 with behaviour cloning (Fujimoto and Gu 2021)."""

import numpy as np

from zoo_core import DatasetSource, Policy, Range, setting
from zoo_core.arrays import Array, Rng
from zoo_core.learner import Metrics
from zoo_core.policies import DeterministicPolicy
from zoo_neural.adam import Adam
from zoo_neural.losses import Loss, Tensor
from zoo_neural.network import Network
from zoo_neural.replay import Sample
from zoo_pessimistic.critics import CriticLearner, CriticSettings, with_norm_of


class TD3BCSettings(CriticSettings):
    """The balance of value and cloning, and TD3's smoothing and delay."""

    boldness: float = setting(
        0.8,
        "The norm of Q's gradient, as a share of the cloning term's; 0 clones the log",
        ge=0,
        search=Range(0.3, 1.5),
    )
    q_weight: float | None = setting(
        None, "The paper's α, for its λ = α / mean|Q₁| in place of boldness; it uses 2.5", ge=0
    )
    target_noise: float = setting(0.2, "The deviation of the noise on a target's action", ge=0)
    noise_clip: float = setting(0.5, "The limit of that noise", ge=0)
    policy_delay: int = setting(2, "Updates of the critics for one of the actor", ge=1)
    delay_targets: bool = setting(False, "Move the target critics only when the actor moves")


class ActorLoss(Loss):
    """mean[|π(s) - a|² / 2 - g · π(s)], with π = tanh of the outputs.

    With λ ∂Q/∂a for g, it has the gradient of mean[|π(s) - a|² / 2 - λ Q(s, π(s))].
    """

    def definition(self, outputs: Tensor, logged: Tensor, q_gradients: Tensor) -> Tensor:
        """The loss."""
        actions = outputs.tanh()
        return ((actions - logged).square() / 2 - q_gradients * actions).sum(1).mean()

    def derivative(self, outputs: Array, logged: Array, q_gradients: Array) -> tuple[float, Array]:
        """Both terms, through the tanh."""
        actions = np.tanh(outputs)
        gaps, count = actions - logged, len(actions)
        value = np.vdot(gaps, gaps) / 2 - np.vdot(q_gradients, actions)
        return float(value) / count, (gaps - q_gradients) * (1 - actions**2) / count


class TD3BC(CriticLearner[TD3BCSettings]):
    """A deterministic actor maximises λ Q(s, π(s)) while it is held near the logged actions."""

    settings_class = TD3BCSettings
    remembers = ("actor", "target_actor", "adam", "count")

    def __init__(self, settings: TD3BCSettings, source: DatasetSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        width = source.spaces.actions.width
        self.actor = Network(settings, self.inputs, width, rng, source.device, output_gain=0.01)
        self.target_actor, self.adam = self.actor.clone(), Adam(self.actor)
        self.count = 0

    def update(self, batch: Sample, learning_rate: float) -> Metrics:
        """The critics, and every few times the actor."""
        settings, states, next_states = self.settings, batch.observations, batch.next_observations
        noise = settings.target_noise * self.rng.standard_normal(batch.actions.shape, np.float32)
        noise = noise.clip(-settings.noise_clip, settings.noise_clip)
        next_actions = (np.tanh(self.target_actor(next_states)) + noise).clip(-1, 1)
        targets = self.targets(batch, self.q.target_values(next_states, next_actions))
        metrics = {"critic_loss": self.q.fit(states, batch.actions, targets, learning_rate)}
        self.count += 1
        actor_is_due = self.count % settings.policy_delay == 0
        if actor_is_due or not settings.delay_targets:
            self.update_target()
        if actor_is_due:
            actions = np.tanh(self.actor(states))
            gaps = actions - batch.actions
            self._fit_actor(batch, self._weighted_gradients(states, actions, gaps), learning_rate)
            metrics["distance_from_log"] = float(np.sqrt(np.mean(gaps**2)))
        return metrics

    def _weighted_gradients(self, states: Array, actions: Array, gaps: Array) -> Array:
        """λ ∂Q/∂a, with λ = boldness · ‖π(s) - a‖ / ‖∂Q/∂a‖, or the paper's α / mean|Q₁|.

        The first does not change with a constant added to the rewards, and lets the policy stray
        only as far as the logged actions themselves vary.
        """
        alpha, scale = self.settings.q_weight, self.scale
        gradients: Array = self.q.action_gradients(states, actions, first=alpha is not None)
        if alpha is None:
            return self.settings.boldness * with_norm_of(gradients, gaps)
        size = float(abs(self.q.network(states, actions)[0] + scale.centre / scale.unit).mean())
        # The paper's cloning term is the mean square of the gaps, where ours is half their sum.
        return np.asarray(alpha / (size or 1.0) * gaps.shape[1] / 2 * gradients)

    def imitate(self, batch: Sample, values: Array | None, learning_rate: float) -> None:
        """The actor with λ = 0, and the critics."""
        self._fit_actor(batch, np.zeros_like(batch.actions), learning_rate)
        if values is not None:
            self.fit_q(batch, self.standardise(values), learning_rate)

    def _fit_actor(self, batch: Sample, q_gradients: Array, learning_rate: float) -> None:
        data = (batch.observations, batch.actions, q_gradients)
        self.adam.descend(ActorLoss(), *data, learning_rate=learning_rate)
        self.target_actor.track(self.actor, self.settings.tau)

    @property
    def policy(self) -> Policy:
        """The actor."""
        return DeterministicPolicy(self.source.spaces, self.actor.function(), squash=True)
