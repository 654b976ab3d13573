"""TD3 with behaviour cloning (Fujimoto and Gu 2021)."""

from collections import defaultdict
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from zoo_core import DatasetSource, Policy, Range, setting
from zoo_core.arrays import Rng
from zoo_core.learner import Metrics
from zoo_core.policies import DeterministicPolicy
from zoo_core.spaces import Spaces
from zoo_neural.adam import Adam
from zoo_neural.network import Network
from zoo_neural.replay import Sample
from zoo_neural.settings import Activation, activation_setting
from zoo_neural.tracing import traced
from zoo_pessimistic.critics import TINY, CriticLearner, CriticSettings, balance

PIECE = 1024
"""Rows of the log that the policy acts on at a time."""


class TD3BCSettings(CriticSettings):
    """The balance of value and cloning, how far a target follows the log, and TD3's own."""

    activation: Activation = activation_setting("layer-norm-relu")
    boldness: float = setting(
        0.7,
        "The norm of Q's gradient, as a share of the cloning term's; 0 clones the log",
        ge=0,
        search=Range(0.3, 1.5),
    )
    q_weight: float | None = setting(
        None, "The paper's α, for its λ = α / mean|Q₁| in place of boldness; it uses 2.5", ge=0
    )
    n_step: int = setting(5, "The most logged rewards in a target", ge=1, le=1000)
    tolerance: float = setting(
        0.7,
        "A target stops before a logged action that is further than this from the policy's: a "
        "root mean square, in half ranges",
        ge=0,
        search=Range(0.3, 1.0),
    )
    target_noise: float = setting(0.2, "The deviation of the noise on a target's action", ge=0)
    noise_clip: float = setting(0.5, "The limit of that noise", ge=0)
    policy_delay: int = setting(2, "Updates of the critics for one of the actor", ge=1)
    delay_targets: bool = setting(False, "Move the target critics only when the actor moves")

    def as_first_released(self, spaces: Spaces) -> Self:
        """A target had one reward."""
        return super().as_first_released(spaces).model_copy(update={"n_step": 1})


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
        # Weights against a hidden cause correct only the first step of a return.
        longest = int(source.data.lengths.max()) if self.weights is None else 1
        self.n_step = min(settings.n_step, longest)

    def step(self) -> Metrics:
        """First marks the logged actions at which a return stops, as in Watkins's Q(λ).

        One-step targets let the critics' errors feed on each other, until they no longer foresee
        an end that every episode met. Returns that never stop would value the logged policy.
        """
        if self.n_step > 1:
            steps, policy = self.replay.data, self.policy
            for rows in (slice(at, at + PIECE) for at in range(0, len(steps), PIECE)):
                gaps = policy.act(steps.observations[rows]) - steps.actions[rows]
                self.replay.exploratory[rows] = np.square(gaps).mean(1) > self.settings.tolerance**2
        return super().step()

    def train(self, count: int, learning_rate: float) -> dict[str, float]:
        """The actor moves in one of every few updates."""
        reports = defaultdict[str, list[float]](list)
        for _ in range(count):
            self.count += 1
            sample = self.replay.sample(self.settings.batch_size, self.rng, self.n_step)
            batch = sample.encoded(self.inputs)
            actor_is_due = self.count % self.settings.policy_delay == 0
            for name, value in self.update(batch, learning_rate, actor_is_due).items():
                reports[name].append(float(value))
        return {name: fmean(values) for name, values in reports.items()}

    @traced
    def update(self, batch: Sample, learning_rate: Tensor, actor_is_due: bool) -> dict[str, Tensor]:
        """The actor minimises mean[|π(s) - a|² / 2 - λ Q(s, π(s))]."""
        settings, states = self.settings, batch.observations
        targets = self.targets(batch, self.next_values(batch))
        metrics = {"critic_loss": self.q.fit(states, batch.actions, targets, learning_rate)}
        if actor_is_due or not settings.delay_targets:
            self.update_target()
        if actor_is_due:
            actions = self.actor(states).tanh()
            gaps = actions - batch.actions
            self._fit_actor(gaps, self._weighted_values(states, actions, gaps), learning_rate)
            metrics["distance_from_log"] = gaps.square().mean().sqrt()
        return metrics

    @torch.no_grad()
    def next_values(self, batch: Sample) -> Tensor:
        """Of the target actor's action, smoothed by noise."""
        limit = self.settings.noise_clip
        noise = (self.settings.target_noise * torch.randn_like(batch.actions)).clamp(-limit, limit)
        actions = (self.target_actor(batch.next_observations).tanh() + noise).clamp(-1, 1)
        return self.value_of_next(batch, actions)

    def value_of_next(self, batch: Sample, actions: Tensor) -> Tensor:
        """The targets' lesser Q(s', a')."""
        return self.q.target_values(batch.next_observations, actions)  # type: ignore[no-any-return]

    def _weighted_values(self, states: Tensor, actions: Tensor, gaps: Tensor) -> Any:
        """λ Q, with λ = boldness · ‖π(s) - a‖ / ‖∂Q/∂a‖, or as in the paper.

        The first does not change with a constant added to the rewards, and lets the policy stray
        only as far as the logged actions themselves vary.
        """
        if (alpha := self.settings.q_weight) is None:
            values = self.q.values(states, actions)
            return self.settings.boldness * balance(values, actions, gaps) * values
        return alpha / 2 * self.paper_values(states, actions)

    def paper_values(self, states: Tensor, actions: Tensor) -> Tensor:
        """Q₁ / mean|Q₁|, times the width: the paper takes a mean of squared gaps, not a sum."""
        return actions.shape[1] * self.relative(self.q.network(states, actions, member=0)[:, 0])

    def relative(self, values: Tensor) -> Tensor:
        """Q / mean|Q| over the batch, where the mean is of the MDP's values and has no gradient."""
        uncentred = values.detach() + self.scale.centre / self.scale.unit
        return values / (uncentred.abs().mean() + TINY)

    @traced
    def imitate(self, batch: Sample, values: Tensor | None, learning_rate: Tensor) -> None:
        """The actor with λ = 0, and the critics."""
        self._fit_actor(self.actor(batch.observations).tanh() - batch.actions, 0, learning_rate)
        if values is not None:
            self.fit_q(batch, values, learning_rate)

    def _fit_actor(self, gaps: Tensor, values: Tensor | float, learning_rate: Tensor) -> None:
        self.adam.minimise((gaps.square().sum(1) / 2 - values).mean(), learning_rate)
        self.target_actor.track(self.actor, self.settings.tau)

    @property
    def policy(self) -> Policy:
        """The actor."""
        return DeterministicPolicy(self.source.spaces, self.actor.function(), squash=True)
