"""Conservative Q-learning (Kumar et al. 2020), in its log-sum-exp form."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from zoo_core import DatasetSource, InputError, Policy, Range, setting
from zoo_core.arrays import Array, Rng, log_softmax, masked
from zoo_core.learner import Metrics
from zoo_core.policies import GreedyPolicy
from zoo_core.storage import added
from zoo_neural.adam import Adam
from zoo_neural.learner import margin_with_bonus
from zoo_neural.losses import Loss, Tensor
from zoo_neural.replay import Sample
from zoo_neural.soft_actor import SoftActor, SoftActorLoss, squash
from zoo_neural.weights import Weights
from zoo_pessimistic.critics import (
    SMALL_LOG,
    SQUARED,
    CriticLearner,
    CriticSettings,
    unwrap_twins,
    with_norm_of,
)
from zoo_pessimistic.edges import Edges, EdgeSettings
from zoo_pessimistic.offline import LEARNING_RATE, masks_of
from zoo_pessimistic.screening import Screening, ScreenSettings

MOST_ALPHA = 1e6


class CQLSettings(ScreenSettings, EdgeSettings, CriticSettings):
    """The weight of the penalty, and how it is estimated."""

    learning_rate: float | None = setting(  # type: ignore[assignment]
        None,
        "Adam's step size; by default 0.002, and less on a large log of discrete actions",
        gt=0,
        search=Range(1e-4, 5e-3, log=True),
    )
    conservatism: float | None = setting(
        None,
        "α, the weight of the penalty on values that the log does not support; 0 has none. By "
        "default 0.15, and less on a large log of discrete actions",
        ge=0,
        search=Range(0.01, 10.0, log=True),
    )
    double: bool = setting(True, "Discrete actions: the network picks what its target copy values")
    action_samples: int = setting(
        2, "Continuous actions: draws from each of the penalty's three proposals", ge=1, le=1000
    )
    anchor: float = setting(
        1.0,
        "Continuous actions: the norm of a cloning gradient for the actor, as a share of Q's",
        ge=0,
        search=Range(0.0, 2.0),
    )
    actor_learning_rate: float | None = setting(
        None, "Continuous actions: of the actor and its temperature; by default learning_rate", gt=0
    )
    initial_temperature: float = setting(
        0.3, "Continuous actions: the first entropy coefficient", gt=0
    )
    lagrange_threshold: float | None = setting(
        None, "Continuous actions: α adapts to hold the penalty at this; by default α is fixed"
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
        error, gradients = SQUARED.derivative(outputs, actions, y)
        logs = log_softmax(masked(outputs, masks[0] if masks else None))
        logged, weight = (np.arange(len(actions)), actions), self.conservatism / len(actions)
        gradients += weight * np.exp(logs)
        gradients[logged] -= weight
        return error - weight * float(logs[logged].sum()), gradients


@dataclass(frozen=True)
class ContinuousLoss(Loss):
    """That loss for each twin, with the sum estimated as Σ_b exp Q(s, b) / density(b).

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
        gradients = np.concatenate([errors[:, None] - alpha, alpha * shares / totals], axis=1)
        value = float(np.mean(errors**2 / 2 + alpha * gaps))
        return value, gradients.reshape(outputs.shape) / errors.size


def _flatten(old: dict[str, Any]) -> dict[str, Any]:
    return unwrap_twins({"actor": None, "log_alpha": None, "alpha_adam": None} | old | old["form"])


class CQL(CriticLearner[CQLSettings]):
    """Q-learning, or SAC, that pushes down the value of every action and up that of the logged."""

    settings_class = CQLSettings
    remembers = ("actor", "log_alpha", "alpha_adam", "screening")
    migrations: ClassVar = {"bare-twins": _flatten, "screen": added(screening={"columns": None})}

    def __init__(self, settings: CQLSettings, source: DatasetSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        # The penalty guards against errors that fall as the root of the log's size.
        size = 1 if source.spaces.actions.continuous else len(source.data) / SMALL_LOG
        usual = 0.15 / math.sqrt(min(max(size, 1), 25))
        self.conservatism = usual if settings.conservatism is None else settings.conservatism
        # Over many updates, the max turns the noise of large steps into overestimates.
        self.learning_rate = settings.learning_rate or LEARNING_RATE / min(max(size, 1), 4)
        self.screening = Screening(source, self.inputs, settings.screen)
        self.edges = Edges(source, wanted=self.conservatism > 0 and not settings.extrapolate)
        self.replay.data = self.edges.restrict(self.replay.data)
        self.actor = self.log_alpha = self.alpha_adam = None
        if source.spaces.actions.continuous:
            self.require_room(settings.batch_size * (1 + 3 * settings.action_samples))
            spaces, temperature = source.spaces, settings.initial_temperature
            self.actor = SoftActor(settings, self.inputs, spaces, rng, source.device, temperature)
        if settings.lagrange_threshold is not None:
            if not (self.actor and self.conservatism):
                raise InputError(
                    "lagrange_threshold needs continuous actions, and a conservatism above 0 "
                    "for α to start from."
                )
            self.log_alpha = Weights(np.log([self.conservatism]), compiled=settings.compiled)
            self.alpha_adam = Adam(self.log_alpha)

    def update(self, batch: Sample, learning_rate: float) -> Metrics:
        """With discrete actions, a step of Q-learning on the penalised loss."""
        if self.actor:
            return self._update_continuous(self.actor, batch, learning_rate)
        chooser = self.q.network if self.settings.double else self.q.target
        best = masked(chooser(batch.next_observations), batch.next_masks).argmax(axis=1)
        targets = self.targets(batch, self.q.target_values(batch.next_observations, best))
        loss = self._fit_discrete(batch, targets, self.conservatism, learning_rate)
        return {"critic_loss": loss}

    def _fit_discrete(self, batch: Sample, targets: Array, alpha: float, rate: float) -> float:
        data = (batch.observations, batch.actions, targets, *masks_of(batch))
        loss: float = self.q.adam.descend(DiscreteLoss(alpha), *data, learning_rate=rate)
        self.update_target()
        return loss

    def _update_continuous(self, actor: SoftActor, batch: Sample, rate: float) -> Metrics:
        """The penalty's proposals are the actor here, the actor in the next state, and uniform."""
        settings, draws = self.settings, self.settings.action_samples
        here = actor.sample(batch.observations, draws)
        there = actor.sample(batch.next_observations, draws)
        targets = self.targets(batch, self.q.target_values(batch.next_observations, there[0][0]))
        uniform = 2 * self.rng.random(here[0].shape, np.float32) - 1
        flat = np.full_like(here[1], -actor.width * math.log(2))
        actions = np.concatenate([batch.actions, *here[0], *there[0], *uniform])
        states = np.concatenate([batch.observations] * (1 + 3 * draws))
        log_densities = np.concatenate([here[1], there[1], flat])
        metrics = self._adapt_alpha(states, actions, log_densities, rate)
        loss = ContinuousLoss(metrics.get("conservatism", self.conservatism))
        metrics["critic_loss"] = self.q.adam.descend(
            loss, states, targets, log_densities, actions=actions, learning_rate=rate
        )
        self.update_target()

        def anchored(drawn: Array, gradients: Array) -> Array:
            # ∂Q/∂a alone can leave the actor on a lesser peak of Q, far from any logged action.
            cloning = with_norm_of(batch.actions - drawn, gradients)
            return np.asarray(gradients + settings.anchor * cloning)

        rate *= (settings.actor_learning_rate or self.learning_rate) / self.learning_rate
        entropy = actor.improve(self.q, batch.observations, rate, rate, anchored)
        return metrics | {"entropy": entropy, "temperature": actor.temperature}

    def _adapt_alpha(
        self, states: Array, actions: Array, log_densities: Array, rate: float
    ) -> dict[str, float]:
        """If asked, one step of log α up α (penalty - threshold). Gives the α from before it."""
        threshold = self.settings.lagrange_threshold
        if threshold is None or self.log_alpha is None or self.alpha_adam is None:
            return {}
        alpha, (draws, count) = math.exp(self.log_alpha.values[0]), log_densities.shape
        values = self.q.network(states, actions).reshape(2, -1, count)
        integrals = np.logaddexp.reduce(values[:, 1:] - log_densities, axis=1) - math.log(draws)
        penalty = float((integrals - values[:, 0]).mean())
        self.alpha_adam.step(np.array([alpha * (threshold - penalty)], np.float32), rate)
        self.log_alpha.values = self.log_alpha.values.clip(max=math.log(MOST_ALPHA))
        return {"conservatism": alpha, "penalty": penalty}

    def imitate(self, batch: Sample, values: Array | None, learning_rate: float) -> None:
        """The penalty makes discrete actions greedy. An actor takes -|a - batch's|² / 2 for Q."""
        targets = np.zeros(len(batch.actions)) if values is None else self.standardise(values)
        if self.actor is None:
            self._fit_discrete(batch, targets, 1.0, learning_rate)
            return
        noise = self.rng.standard_normal(batch.actions.shape, np.float32)
        gradients = batch.actions - squash(self.actor.network(batch.observations), noise)[0]
        data = (batch.observations, noise, gradients)
        self.actor.adam.descend(SoftActorLoss(0.01), *data, learning_rate=learning_rate)
        if values is not None:
            self.fit_q(batch, targets, learning_rate)

    @property
    def divergence_margin(self) -> float:  # type: ignore[override]
        """The penalty moves each backup by about α, which can far exceed raw rewards."""
        return margin_with_bonus(self.source, self.conservatism * self.scale.unit)

    @property
    def policy(self) -> Policy:
        """The actor's mean; or greedy in the network's units, which an offset cannot blur."""
        if self.actor:
            return self.actor.policy
        return GreedyPolicy(self.source.spaces, self.edges.around(self.q.network.function()))
