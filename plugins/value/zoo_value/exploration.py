"""ε-greedy exploration."""

from typing import Any

import numpy as np

from zoo_core import Policy, Range, setting
from zoo_core.arrays import Array, Rng
from zoo_core.experience import Actor
from zoo_core.spaces import Decoder


def epsilon_setting(default: float) -> Any:
    """The field `epsilon`."""
    return setting(default, "The chance of a random action", ge=0, le=1, search=Range(0, 0.3))


def exploration_share_setting(default: float) -> Any:
    """The field `exploration_share`."""
    description = "The share of the budget over which that chance falls from 1 to epsilon"
    return setting(default, description, ge=0, le=1, search=Range(0, 0.6))


def falling_epsilon(epsilon: float, share: float, progress: float) -> float:
    """Linear from 1, and `epsilon` once `share` of the run is over."""
    return epsilon if progress >= share else 1 + (epsilon - 1) * progress / share


def epsilon_greedy(greedy: Actor, decoder: Decoder, epsilon: float, rng: Rng) -> Actor:
    """Replaces each action by a random allowed one, with chance `epsilon`."""

    def act(observations: Array, masks: Array | None) -> Array:
        actions = greedy(observations, masks)
        luck = rng.random(len(actions))
        if min(luck.tolist()) >= epsilon:
            return actions
        return np.where(luck < epsilon, decoder.sample(len(actions), rng, masks), actions)

    return act


def exploring(policy: Policy, epsilon: float, rng: Rng) -> Actor:
    """A policy as an actor, ε-greedy if `epsilon` is not 0."""

    def act(observations: Array, masks: Array | None) -> Array:
        return policy.act(observations, masks, rng)

    return epsilon_greedy(act, policy.spaces.actions, epsilon, rng) if epsilon else act
