"""Conservative Q-learning (Kumar et al. 2020), in its log-sum-exp form."""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from zoo_core import DatasetSource, InputError, Policy, Range, setting
from zoo_core.arrays import Rng
from zoo_core.learner import Metrics
from zoo_core.policies import GreedyPolicy
from zoo_core.schedules import Scheduled
from zoo_core.storage import added
from zoo_neural.adam import Adam
from zoo_neural.learner import margin_with_bonus
from zoo_neural.losses import greedy_values
from zoo_neural.replay import Sample
from zoo_neural.soft_actor import SoftActor
from zoo_neural.tracing import traced
from zoo_neural.weights import Weights
from zoo_pessimistic.critics import SMALL_LOG, CriticLearner, CriticSettings, balance, unwrap_twins
from zoo_pessimistic.edges import Edges, EdgeSettings
from zoo_pessimistic.offline import LEARNING_RATE
from zoo_pessimistic.screening import Screening, ScreenSettings
from zoo_pessimistic.validation import OFF, Validation, ValidationSettings

MOST_ALPHA = 1e6


class CQLSettings(ValidationSettings, ScreenSettings, EdgeSettings, CriticSettings):
    """The weight of the penalty, and how it is estimated."""

    learning_rate: Scheduled | None = setting(  # type: ignore[assignment]
        None,
        "Adam's step size; by default 0.002, and less on a large log of discrete actions",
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
    actor_learning_rate: Scheduled | None = setting(
        None, "Continuous actions: of the actor and its temperature; by default learning_rate"
    )
    initial_temperature: float = setting(
        0.3, "Continuous actions: the first entropy coefficient", gt=0
    )
    lagrange_threshold: float | None = setting(
        None, "Continuous actions: α adapts to hold the penalty at this; by default α is fixed"
    )


def discrete_loss(q: Tensor, batch: Sample, targets: Tensor, alpha: float) -> Tensor:
    """mean[(Q(s, a) - y)² / 2 + α (log Σ_b exp Q(s, b) - Q(s, a))], over the allowed b."""
    logged = q.gather(1, batch.actions[:, None])[:, 0]
    allowed = q if batch.masks is None else q.masked_fill(~batch.masks, -math.inf)
    return ((logged - targets).square() / 2 + alpha * (allowed.logsumexp(1) - logged)).mean()


def _flatten(old: dict[str, Any]) -> dict[str, Any]:
    return unwrap_twins({"actor": None, "log_alpha": None, "alpha_adam": None} | old | old["form"])


class CQL(CriticLearner[CQLSettings]):
    """Q-learning, or SAC, that pushes down the value of every action and up that of the logged."""

    settings_class = CQLSettings
    remembers = ("actor", "log_alpha", "alpha_adam", "screening", "validation")
    migrations: ClassVar = {
        "bare-twins": _flatten,
        "screen": added(screening={"columns": None}),
        "validation": added(validation=OFF),
    }

    def __init__(self, settings: CQLSettings, source: DatasetSource, rng: Rng) -> None:
        super().__init__(settings, source, rng)
        # The penalty guards against errors that fall as the root of the log's size.
        size = 1 if source.spaces.actions.continuous else len(source.data) / SMALL_LOG
        usual = 0.15 / math.sqrt(min(max(size, 1), 25))
        self.conservatism = usual if settings.conservatism is None else settings.conservatism
        # Over many updates, the max turns the noise of large steps into overestimates.
        if settings.learning_rate is None:
            self.learning_rate = LEARNING_RATE / min(max(size, 1), 4)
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
            self.log_alpha = Weights(np.log([self.conservatism]), source.device)
            self.alpha_adam = Adam(self.log_alpha)
        self.validation = Validation(
            self, [self.q.network, *([self.actor.network] if self.actor else [])]
        )

    def step(self) -> Metrics:
        """Many updates, and then the critic's validation."""
        return {**super().step(), **self.validation.judge(self.held_out)}

    def train(self, count: int, learning_rate: float) -> dict[str, float]:
        """The actor may have a step size of its own."""
        rates = [learning_rate, learning_rate]
        if self.actor and self.settings.actor_learning_rate is not None:
            rates[1] = self.scheduled("actor_learning_rate", "cosine")
        return self.replay.train(self.update, count, self.settings.batch_size, self.inputs, *rates)

    @traced
    def update(self, batch: Sample, learning_rate: Tensor, actor_rate: Tensor) -> dict[str, Tensor]:
        """With discrete actions, a step of Q-learning on the penalised loss."""
        if self.actor:
            metrics = self._update_critics(self.actor, batch, learning_rate)
            return metrics | self._update_actor(self.actor, batch, actor_rate)
        targets = self.targets(batch, self.next_values(batch))
        return {"critic_loss": self._fit_discrete(batch, targets, self.conservatism, learning_rate)}

    @torch.no_grad()
    def next_values(self, batch: Sample) -> Tensor:
        """The target's Q of the best allowed action, or of one that the actor draws."""
        after, q = batch.next_observations, self.q
        if self.actor:
            return q.target_values(after, self.actor.sample(after)[0])  # type: ignore[no-any-return]
        target_q = q.target(after)
        return greedy_values(
            target_q, q.network(after) if self.settings.double else target_q, batch.next_masks
        )

    def _fit_discrete(self, batch: Sample, targets: Tensor, alpha: float, rate: Tensor) -> Tensor:
        loss = discrete_loss(self.q.network(batch.observations), batch, targets, alpha)
        self.q.adam.minimise(loss, rate)
        self.update_target()
        return loss

    def _update_critics(self, actor: SoftActor, batch: Sample, rate: Tensor) -> dict[str, Tensor]:
        """That loss for each twin, with the sum estimated as Σ_b exp Q(s, b) / density(b).

        The proposals are the actor here, the actor in the next state, and uniform.
        """
        draws, count = self.settings.action_samples, len(batch.actions)
        with torch.no_grad():
            here, there = (
                actor.sample(s, draws) for s in (batch.observations, batch.next_observations)
            )
            targets = self.targets(
                batch, self.q.target_values(batch.next_observations, there[0][0])
            )
            uniform = (
                2 * torch.rand_like(here[0]) - 1,
                torch.full_like(here[1], -actor.width * math.log(2)),
            )
            drawn, log_densities = map(torch.cat, zip(here, there, uniform, strict=True))
        actions = torch.cat([batch.actions, drawn.flatten(0, 1)])
        q = self.q.network(torch.cat([batch.observations] * (1 + 3 * draws)), actions).view(
            2, -1, count
        )
        gap = ((q[:, 1:] - log_densities).logsumexp(1) - q[:, 0]).mean()
        metrics = self._adapt_alpha(gap.detach() - math.log(3 * draws), rate)
        alpha = metrics.get("conservatism", self.conservatism)
        loss = (q[:, 0] - targets).square().mean() / 2 + alpha * gap
        self.q.adam.minimise(loss, rate)
        self.update_target()
        return metrics | {"critic_loss": loss}

    def _adapt_alpha(self, penalty: Tensor, rate: Tensor) -> dict[str, Tensor]:
        """If asked, one step of log α up α (penalty - threshold). Gives the α from before it."""
        if self.log_alpha is None or self.alpha_adam is None:
            return {}
        alpha = self.log_alpha.flat[0].exp()
        self.alpha_adam.minimise(alpha * (self.settings.lagrange_threshold - penalty), rate)  # type: ignore[operator]
        self.log_alpha.flat.detach().clamp_(max=math.log(MOST_ALPHA))
        return {"conservatism": alpha.detach(), "penalty": penalty}

    def _update_actor(self, actor: SoftActor, batch: Sample, rate: Tensor) -> dict[str, Tensor]:
        """SAC's, with a cloning term: Q alone can leave it on a lesser peak, far from the log."""
        actions, log_density = actor.sample(batch.observations)
        values, gaps = self.q.values(batch.observations, actions), actions - batch.actions
        cloning = self.settings.anchor / balance(values, actions, gaps) * gaps.square().sum(1) / 2
        actor.adam.minimise((actor.temperature * log_density - values + cloning).mean(), rate)
        actor.adapt_temperature(entropy := -log_density.mean(), rate)
        return {"entropy": entropy, "temperature": actor.temperature}

    @traced
    def imitate(self, batch: Sample, values: Tensor | None, learning_rate: Tensor) -> None:
        """The penalty makes discrete actions greedy. An actor takes -|a - batch's|² / 2 for Q."""
        if self.actor is None:
            targets = torch.zeros_like(batch.rewards) if values is None else values
            self._fit_discrete(batch, targets, 1.0, learning_rate)
            return
        actions, log_density = self.actor.sample(batch.observations)
        loss = 0.01 * log_density + (actions - batch.actions).square().sum(1) / 2
        self.actor.adam.minimise(loss.mean(), learning_rate)
        if values is not None:
            self.fit_q(batch, values, learning_rate)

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
