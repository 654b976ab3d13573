"""Action values in a log's units, behind one interface for either sort of action."""

from abc import ABC, abstractmethod

import numpy as np

from zoo_core import Critic, Policy, Stateful
from zoo_core.arrays import Array, Rng
from zoo_core.critic import QCritic
from zoo_neural.adam import Adam
from zoo_neural.losses import ActionValueError, Loss, SquaredError
from zoo_neural.network import Network
from zoo_neural.twins import TwinCritics
from zoo_pessimistic.offline import Batch, CriticSettings, Log

SQUARED = ActionValueError(threshold=np.inf)
"""A Huber loss would play down rare disasters, which are what a log is asked about."""


def as_strong_as(pull: Array, other: Array) -> Array:
    """A pull on a batch of actions, scaled to the norm of another."""
    return pull * (float(np.linalg.norm(other)) / (float(np.linalg.norm(pull)) or 1.0))


class ActionValues(Stateful, ABC):
    """Q(s, a), with a target copy that trails it."""

    def __init__(self, settings: CriticSettings, log: Log) -> None:
        self.tau, self.log = settings.tau, log

    @abstractmethod
    def trailing(self, states: Array, actions: Array) -> Array:
        """The target copy's values."""

    @abstractmethod
    def fit(self, batch: Batch, targets: Array, learning_rate: float) -> float:
        """One step down the squared error at the batch's actions, and one of the target copy."""

    @abstractmethod
    def frozen(self, policy: Policy) -> Critic:
        """A copy in the MDP's units."""


class DiscreteValues(ActionValues):
    """One network, with an output for each action."""

    remembers = ("network", "target", "adam")

    def __init__(self, settings: CriticSettings, log: Log, rng: Rng) -> None:
        super().__init__(settings, log)
        n_actions = log.spaces.actions.n_actions
        self.network = Network(settings, log.inputs, n_actions, rng, log.device, output_gain=0.1)
        self.target, self.adam = self.network.clone(), Adam(self.network)

    def trailing(self, states: Array, actions: Array) -> Array:
        """The target copy's values."""
        values: Array = self.target(states)[np.arange(len(actions)), actions]
        return values

    def fit(self, batch: Batch, targets: Array, learning_rate: float) -> float:
        """One step down the squared error."""
        return self.descend(SQUARED, batch.states, batch.actions, targets, rate=learning_rate)

    def descend(self, loss: Loss, states: Array, *data: Array, rate: float) -> float:
        """One step down any loss, and one of the target copy."""
        value = self.adam.descend(loss, states, *data, learning_rate=rate)
        self.target.track(self.network, self.tau)
        return value

    def frozen(self, policy: Policy) -> Critic:
        """A copy in the MDP's units."""
        return QCritic(self.log.in_own_units(self.network), policy)


class ContinuousValues(ActionValues):
    """The lesser of two networks over a state and an action."""

    remembers = ("twins",)

    def __init__(self, settings: CriticSettings, log: Log, rng: Rng) -> None:
        super().__init__(settings, log)
        self.twins = TwinCritics(settings, log.inputs, log.spaces.actions.width, rng, log.device)

    def trailing(self, states: Array, actions: Array) -> Array:
        """The target copy's values."""
        return self.twins.target_values(states, actions)

    def fit(self, batch: Batch, targets: Array, learning_rate: float) -> float:
        """One step down the squared error."""
        return self.descend(
            SquaredError(), batch.states, batch.actions, targets, rate=learning_rate
        )

    def descend(
        self, loss: Loss, states: Array, actions: Array, *data: Array, rate: float
    ) -> float:
        """One step down any loss, and one of the target copy."""
        value = self.twins.adam.descend(loss, states, *data, actions=actions, learning_rate=rate)
        self.twins.target.track(self.twins.network, self.tau)
        return value

    def frozen(self, policy: Policy) -> Critic:
        """A copy in the MDP's units."""
        return self.twins.frozen(policy, self.log.scale.unit, self.log.scale.centre)
