"""The Critic interface, and the critics that every family shares.

A critic speaks in the MDP's own units of discounted reward, whatever scale its learner used.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from zoo_core.arrays import Array, masked
from zoo_core.functions import MLP, Function
from zoo_core.storage.parts import Part

__all__ = ["ContinuousCritic", "Critic", "QCritic", "VCritic"]


class Critic(Part, ABC):
    """What a learner believes about values. A belief is not a result."""

    @abstractmethod
    def v(self, observations: Array, masks: Array | None = None) -> Array:
        """V(s) for each row."""

    def q(self, observations: Array, actions: Array) -> Array | None:
        """Q(s, a) for each pair, or None if this critic has no Q."""
        values = self.action_values(observations)
        return None if values is None else values[np.arange(len(values)), actions]

    def action_values(self, observations: Array) -> Array | None:
        """Q(s, a) for every discrete action, of shape `(n, n_actions)`, or None."""
        return None

    def given(self, memory: Array) -> "Critic":
        """As `Policy.given`, with the memory of its policy."""
        return self


class Acting(Protocol):
    """What a critic needs of a `Policy`."""

    def act(self, observations: Array, masks: Array | None = None) -> Array:
        """An action for each row."""

    def probabilities(self, observations: Array, masks: Array | None = None) -> Array:
        """The probability of each action."""


@dataclass(eq=False)
class VCritic(Critic):
    """State values alone, from a function with one output."""

    kind = "v-critic"

    function: Function

    def v(self, observations: Array, masks: Array | None = None) -> Array:
        """The function's output."""
        return self.function(observations)[:, 0]


@dataclass(eq=False)
class QCritic(Critic):
    """A value for each discrete action. V is the mean under `policy`, or else the best."""

    kind = "q-critic"

    function: Function
    policy: Acting | None = None

    def v(self, observations: Array, masks: Array | None = None) -> Array:
        """The mean under the policy, or the best allowed value."""
        values = self.function(observations)
        if self.policy is None:
            return np.asarray(masked(values, masks).max(axis=1))
        return np.asarray((self.policy.probabilities(observations, masks) * values).sum(axis=1))

    def action_values(self, observations: Array) -> Array:
        """The function's outputs."""
        return self.function(observations)


@dataclass(eq=False)
class ContinuousCritic(Critic):
    """The least of some networks over an observation and a continuous action, in that order."""

    kind = "continuous-critic"

    networks: list[MLP]
    policy: Acting

    def v(self, observations: Array, masks: Array | None = None) -> Array:
        """Q at the policy's action."""
        return self.q(observations, self.policy.act(observations))

    def q(self, observations: Array, actions: Array) -> Array:
        """The least estimate."""
        inputs = np.hstack([self.networks[0].inputs(observations), actions], dtype=np.float32)
        return np.asarray(np.min([net.forward(inputs)[:, 0] for net in self.networks], axis=0))
