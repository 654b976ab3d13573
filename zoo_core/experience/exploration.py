"""ε-greedy exploration: its draws, and their probabilities."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from zoo_core.arrays import Array, Rng
from zoo_core.policies import UniformPolicy
from zoo_core.policy import DiscretePolicy, Policy
from zoo_core.spaces.decoder import Decoder

Actor: TypeAlias = Callable[[Array, Array | None], Array]
"""Actions for rows and their masks. The arrays may be reused, so copy what you keep."""


@dataclass
class EpsilonGreedy:
    """An actor that takes a uniformly random allowed action with probability `epsilon`."""

    actor: Actor
    decoder: Decoder
    epsilon: float
    rng: Rng

    @classmethod
    def of(cls, policy: Policy, epsilon: float, rng: Rng) -> Self:
        """Explore around a policy. With an `epsilon` of 0, this is the policy as an actor."""
        decoder = policy.spaces.actions
        return cls(lambda rows, masks: policy.act(rows, masks, rng), decoder, epsilon, rng)

    def __call__(self, observations: Array, masks: Array | None) -> Array:
        """An action for each row."""
        if not self.epsilon:
            return self.actor(observations, masks)
        return self.draw(observations, masks)[0]

    def draw(self, observations: Array, masks: Array | None) -> tuple[Array, Array]:
        """The actions, and which of them are random."""
        actions = self.actor(observations, masks)
        explores = self.rng.random(len(actions)) < self.epsilon
        if any(explores.tolist()):
            uniform = self.decoder.sample(len(actions), self.rng, masks)
            actions = np.where(explores, uniform.T, actions.T).T
        return actions, explores


class EpsilonMixture(DiscretePolicy):
    """(1 - `epsilon`) π + `epsilon` uniform: ε-greedy as a policy, which has probabilities."""

    def __init__(self, policy: Policy, epsilon: float) -> None:
        self.spaces, self.policy, self.epsilon = policy.spaces, policy, epsilon

    def probabilities(self, observations: Array, masks: Array | None = None) -> Array:
        """Of each discrete action."""
        own = self.policy.probabilities(observations, masks)
        if not self.epsilon:
            return own
        uniform = UniformPolicy(self.spaces).probabilities(observations, masks)
        return np.asarray((1 - self.epsilon) * own + self.epsilon * uniform)
