"""Conservative Q-learning (Kumar et al. 2020), in its log-sum-exp form."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from zoo_core import Critic, DatasetSource, Policy, Range, Stateful, setting
from zoo_core.arrays import Array, Rng, log_softmax, masked
from zoo_core.learner import Metrics
from zoo_core.policies import GreedyPolicy
from zoo_neural.losses import Loss
from zoo_neural.soft_actor import SoftActor, SoftActorLoss, squash
from zoo_pessimistic.critics import SQUARED, ContinuousValues, DiscreteValues, as_strong_as
from zoo_pessimistic.offline import Batch, CriticSettings, Log, OfflineLearner

if TYPE_CHECKING:
    from torch import Tensor


class CQLSettings(CriticSettings):
    """The weight of the penalty, and how it is estimated."""

    conservatism: float = setting(
        0.15,
        "α, the weight of the penalty on values that the log does not support; 0 has none",
        ge=0,
        search=Range(0.01, 10.0, log=True),
    )
    action_samples: int = setting(
        2, "Continuous actions: draws from each of the penalty's three proposals", ge=1, le=1000
    )
    anchor: float = setting(
        1.0,
        "Continuous actions: the logged action's pull on the actor, as a share of the critics'",
        ge=0,
        search=Range(0.0, 2.0),
    )


@dataclass(frozen=True)
class DiscreteLoss(Loss):
    """mean[(Q(s, a) - y)² / 2 + α (log Σ_b exp Q(s, b) - Q(s, a))], over the allowed b."""

    conservatism: float

    def definition(self, outputs: Tensor, actions: Tensor, y: Tensor, *masks: Tensor) -> Tensor:
        """The loss."""
        allowed = outputs.masked_fill(~masks[0], -math.inf) if masks else outputs
        gaps = allowed.logsumexp(1) - outputs.gather(1, actions[:, None])[:, 0]
        return SQUARED.definition(outputs, actions, y) + self.conservatism * gaps.mean()

    def derivative(
        self, outputs: Array, actions: Array, y: Array, *masks: Array
    ) -> tuple[float, Array]:
        """The penalty pushes down in proportion to the softmax, and up at the logged action."""
        error, slopes = SQUARED.derivative(outputs, actions, y)
        logs = log_softmax(masked(outputs, masks[0] if masks else None))
        logged, weight = (np.arange(len(actions)), actions), self.conservatism / len(actions)
        slopes += weight * np.exp(logs)
        slopes[logged] -= weight
        return error - weight * float(logs[logged].sum()), slopes


@dataclass(frozen=True)
class ContinuousLoss(Loss):
    """The same for each twin, with the sum estimated as Σ_b exp Q(s, b) / density(b).

    The outputs are those of the logged actions and then of each draw. The log densities have
    shape `(draws, n)`.
    """

    conservatism: float

    def definition(self, outputs: Tensor, y: Tensor, log_densities: Tensor) -> Tensor:
        """The loss."""
        values = outputs.reshape(2, -1, len(y))
        gaps = (values[:, 1:] - log_densities).logsumexp(1) - values[:, 0]
        return ((values[:, 0] - y).square() / 2 + self.conservatism * gaps).mean()

    def derivative(self, outputs: Array, y: Array, log_densities: Array) -> tuple[float, Array]:
        """As for discrete actions."""
        values, alpha = outputs.reshape(2, -1, len(y)), self.conservatism
        errors, scores = values[:, 0] - y, values[:, 1:] - log_densities
        top = scores.max(axis=1, keepdims=True)
        shares = np.exp(scores - top)
        totals = shares.sum(axis=1, keepdims=True)
        gaps = (top + np.log(totals))[:, 0] - values[:, 0]
        slopes = np.concatenate([errors[:, None] - alpha, alpha * shares / totals], axis=1)
        value = float(np.mean(errors**2 / 2 + alpha * gaps))
        return value, slopes.reshape(outputs.shape) / errors.size


class Discrete(Stateful):
    """Double Q-learning with the penalty. The policy is greedy."""

    remembers = ("q",)

    def __init__(self, settings: CQLSettings, log: Log, rng: Rng) -> None:
        self.log, self.loss = log, DiscreteLoss(settings.conservatism)
        self.q = DiscreteValues(settings, log, rng)

    def update(self, batch: Batch, rate: float) -> Metrics:
        """The network picks the next action, and its target copy values it."""
        best = masked(self.q.network(batch.next_states), batch.next_masks).argmax(axis=1)
        targets = self.log.targets(batch, self.q.trailing(batch.next_states, best))
        return {"critic_loss": self._descend(self.loss, batch, targets, rate)}

    def imitate(self, batch: Batch, values: Array | None, rate: float) -> None:
        """The penalty alone makes the batch's actions the greedy ones."""
        targets = np.zeros(len(batch.actions)) if values is None else values
        self._descend(DiscreteLoss(1.0), batch, targets, rate)

    def _descend(self, loss: Loss, batch: Batch, targets: Array, rate: float) -> float:
        data = (batch.actions, targets, *batch.masks_if_any)
        return self.q.descend(loss, batch.states, *data, rate=rate)

    @property
    def policy(self) -> Policy:
        """In the network's own units, which a large offset in the rewards cannot blur."""
        return GreedyPolicy(self.log.spaces, self.q.network.function())


class Continuous(Stateful):
    """SAC's actor on penalised twin critics."""

    remembers = ("q", "actor")

    def __init__(self, settings: CQLSettings, log: Log, rng: Rng) -> None:
        self.log, self.rng, self.loss = log, rng, ContinuousLoss(settings.conservatism)
        self.draws, self.anchor = settings.action_samples, settings.anchor
        self.q = ContinuousValues(settings, log, rng)
        self.actor = SoftActor(settings, log.inputs, log.spaces, rng, log.device, temperature=0.3)

    def update(self, batch: Batch, rate: float) -> Metrics:
        """The proposals are the actor here, the actor in the next state, and uniform."""
        here, there = (self.actor.sample(s, self.draws) for s in (batch.states, batch.next_states))
        targets = self.log.targets(batch, self.q.trailing(batch.next_states, there[0][0]))
        anywhere = 2 * self.rng.random(here[0].shape, np.float32) - 1
        flat = np.full_like(here[1], -self.actor.width * math.log(2))
        actions = np.concatenate([batch.actions, *here[0], *there[0], *anywhere])
        states = np.concatenate([batch.states] * (1 + 3 * self.draws))
        log_densities = np.concatenate([here[1], there[1], flat])
        loss = self.q.descend(self.loss, states, actions, targets, log_densities, rate=rate)

        def anchored(drawn: Array, slopes: Array) -> Array:
            # Slopes alone can leave the actor on a lesser peak of Q, far from any logged action.
            return np.asarray(slopes + self.anchor * as_strong_as(batch.actions - drawn, slopes))

        entropy = self.actor.improve(self.q.twins, batch.states, rate, rate, anchored)
        return {"critic_loss": loss, "entropy": entropy, "temperature": self.actor.temperature}

    def imitate(self, batch: Batch, values: Array | None, rate: float) -> None:
        """The actor climbs -|a - batch's action|² / 2, as if that were Q."""
        noise = self.rng.standard_normal(batch.actions.shape, np.float32)
        pull = batch.actions - squash(self.actor.network(batch.states), noise)[0]
        self.actor.adam.descend(SoftActorLoss(0.01), batch.states, noise, pull, learning_rate=rate)
        if values is not None:
            self.q.fit(batch, values, rate)

    @property
    def policy(self) -> Policy:
        """The actor's mean."""
        return self.actor.policy


class CQL(OfflineLearner[CQLSettings]):
    """Q-learning that pushes down the value of every action, and up that of the logged one."""

    settings_class = CQLSettings
    remembers = ("form",)

    def __init__(self, settings: CQLSettings, source: DatasetSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        self.form: Continuous | Discrete
        if source.spaces.actions.continuous:
            self.require_room(settings.batch_size * (1 + 3 * settings.action_samples))
            self.form = Continuous(settings, self.log, rng)
        else:
            self.form = Discrete(settings, self.log, rng)

    def update(self, batch: Batch, learning_rate: float) -> Metrics:
        """In the form that suits the actions."""
        return self.form.update(batch, learning_rate)

    def imitate(self, batch: Batch, values: Array | None, learning_rate: float) -> None:
        """Likewise."""
        self.form.imitate(batch, values, learning_rate)

    @property
    def policy(self) -> Policy:
        """Greedy, or the actor's mean."""
        return self.form.policy

    @property
    def critic(self) -> Critic:
        """The penalised values."""
        return self.form.q.frozen(self.policy)
