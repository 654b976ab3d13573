"""What the neural methods but BC share: action values with a target copy, in the log's units."""

from abc import abstractmethod
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from zoo_approx import step_weights
from zoo_core import Critic, DatasetSource, Policy, Range, Stateful, setting
from zoo_core.arrays import Array, Rng
from zoo_core.critic import QCritic
from zoo_core.learner import Metrics
from zoo_neural.adam import Adam
from zoo_neural.advantages import RewardScale
from zoo_neural.losses import ActionValueError
from zoo_neural.network import Network
from zoo_neural.replay import Sample
from zoo_neural.tracing import traced
from zoo_neural.twins import TwinCritics
from zoo_pessimistic.offline import OfflineLearner, OfflineSettings
from zoo_pessimistic.ranges import ValueRange

SMALL_LOG = 20_000
"""Beyond this many steps of discrete actions, the default pessimism falls."""
TINY = 1e-12
SQUARED = ActionValueError(threshold=np.inf)
"""A Huber loss would play down rare disasters, which are what a log is asked about."""


class CriticSettings(OfflineSettings):
    """Those of a method that bootstraps."""

    tau: float = setting(
        0.05, "The Polyak rate of target networks", gt=0, le=1, search=Range(0.005, 0.2, log=True)
    )
    normalise_rewards: bool = setting(True, "Learn values that are centred and scaled to the log")
    clip_targets: bool = setting(True, "Hold next values to what the log's rewards make possible")

    def of_critics(self) -> Self:
        """The settings that shape the critics of continuous actions."""
        return self


def balance(values: Tensor, actions: Tensor, gaps: Tensor) -> Tensor:
    """‖gaps‖ / ‖∂Q/∂a‖ over a batch: the weight at which Q pulls as hard as cloning does."""
    [gradients] = torch.autograd.grad(values.sum(), actions, retain_graph=True)
    return (gaps.norm() + TINY).detach() / (gradients.norm() + TINY)  # type: ignore[no-any-return]


class DiscreteCritic(Stateful):
    """One network with an output for each action, and the methods of `TwinCritics`."""

    remembers = ("network", "target", "adam")

    def __init__(self, network: Network) -> None:
        self.network, self.target, self.adam = network, network.clone(), Adam(network)

    def values(self, states: Tensor, actions: Tensor) -> Tensor:
        """Q(s, a)."""
        return self.network(states).gather(1, actions[:, None])[:, 0]  # type: ignore[no-any-return]

    @torch.no_grad()
    def target_values(self, states: Tensor, actions: Tensor) -> Tensor:
        """The target network's values."""
        return self.target(states).gather(1, actions[:, None])[:, 0]  # type: ignore[no-any-return]

    def fit(
        self, states: Tensor, actions: Tensor, targets: Tensor, learning_rate: Tensor
    ) -> Tensor:
        """One step down the squared error."""
        loss = SQUARED(self.network(states), actions, targets)
        self.adam.minimise(loss, learning_rate)
        return loss

    def frozen(self, policy: Policy, scale: float, shift: float) -> Critic:
        """A copy for the policy file."""
        return QCritic(self.network.function(scale, shift), policy)


def unwrap_twins(old: dict[str, Any]) -> dict[str, Any]:
    """The migration of a state whose twin critics lay one level deeper."""
    return old | {"q": old["q"].get("twins", old["q"])}


SettingsT = TypeVar("SettingsT", bound=CriticSettings)


class CriticLearner(OfflineLearner[SettingsT]):
    """Has `q`, which learns (value - centre) / unit from rewards that are changed to suit."""

    remembers: ClassVar[tuple[str, ...]] = ("q",)
    migrations: ClassVar[dict[str, Any]] = {"bare-twins": unwrap_twins}

    def __init__(self, settings: SettingsT, source: DatasetSource, rng: Rng) -> None:
        super().__init__(settings, source, rng, step_weights(source))
        self.range = ValueRange.of_source(source)
        self.replay.discount = self.range.discount
        self.scale = self.range.scale if settings.normalise_rewards else RewardScale(0.0)
        self.replay.data.rewards = self.scale.standard_rewards(self.replay.data)
        self.limits = self.standardise(np.array([-np.inf, np.inf])).tolist()
        actions, device = source.spaces.actions, source.device
        self.q: Any
        if actions.continuous:
            self.q = TwinCritics(settings.of_critics(), self.inputs, actions.width, rng, device)
        else:
            outputs = actions.n_actions
            self.q = DiscreteCritic(
                Network(settings, self.inputs, outputs, rng, device, output_gain=0.1)
            )

    def standardise(self, values: Array) -> Array:
        """From the MDP's units to the networks', after any clipping."""
        possible = self.range.clip(values) if self.settings.clip_targets else values
        return (possible - self.scale.centre) / self.scale.unit

    def targets(self, batch: Sample, next_values: Tensor) -> Tensor:
        """r + γ V(s'), with V held to the limits."""
        return batch.rewards + batch.discounts * next_values.detach().clamp(*self.limits)  # type: ignore[no-any-return]

    @abstractmethod
    def next_values(self, batch: Sample) -> Tensor:
        """V(s')."""

    @traced
    def held_out(self, batch: Sample) -> tuple[Tensor, Tensor]:
        """Q of the logged actions, and their targets."""
        with torch.no_grad():
            values = self.q.values(batch.observations, batch.actions)
            return values, self.targets(batch, self.next_values(batch))

    def fit_q(self, batch: Sample, targets: Tensor, learning_rate: Tensor) -> Tensor:
        """One step down the squared error at the batch's actions, and one of the target copy."""
        loss: Tensor = self.q.fit(batch.observations, batch.actions, targets, learning_rate)
        self.update_target()
        return loss

    def update_target(self) -> None:
        """Polyak averaging."""
        self.q.target.track(self.q.network, self.settings.tau)

    def step(self) -> Metrics:
        """Also tells the divergence guard the size of the critic's errors."""
        metrics = super().step()
        self.critic_error = self.scale.unit * abs(metrics["critic_loss"]) ** 0.5
        return metrics

    @property
    def critic(self) -> Critic:
        """Q in the MDP's units; of twins, the lesser."""
        critic: Critic = self.q.frozen(self.policy, self.scale.unit, self.scale.centre)
        return critic
