"""A policy that gives a capped action only to those who gain most from it."""

from dataclasses import dataclass

import numpy as np

from zoo_core import Part, Policy
from zoo_core.arrays import Array, masked
from zoo_core.functions import Function
from zoo_core.policy import DiscretePolicy
from zoo_core.spaces import Spaces


@dataclass(eq=False)
class Cap(Part):
    """An action stands where it gains more than `high`, and with `lottery` if more than `low`."""

    kind = "cap"

    action: int
    low: float
    high: float
    lottery: float = 0.0

    def kept(self, gains: Array) -> Array:
        """The probability that the action stands."""
        return np.where(gains > self.high, 1.0, self.lottery * (gains > self.low))


@dataclass(eq=False)
class Limited(DiscretePolicy):
    """`policy`, under one cap after another. Where an action is refused, it chooses again.

    An action's gain is how far its entry of `values` exceeds that of the best action with no cap.
    """

    kind = "limited"

    spaces: Spaces
    policy: Policy
    values: Function | None
    caps: list[Cap]
    limits: list[float]
    """The share that was asked for, for each action; 1 for one that is free."""

    def probabilities(self, observations: Array, masks: Array | None = None) -> Array:
        """Those of the policy, with what each cap refuses moved to the next choice."""
        allowed = np.ones((len(observations), len(self.limits)), bool) if masks is None else masks
        chosen = self.policy.probabilities(observations, masks).astype(np.float64)
        if not self.caps:
            return chosen
        values = None if self.values is None else self.values(observations)
        capped = [cap.action for cap in self.caps]
        gains = gains_over_free(values, allowed, capped)
        for at, cap in enumerate(self.caps):
            others = without(allowed, capped[: at + 1])
            chosen = refuse(
                chosen, cap, gains[:, at], self.policy.probabilities(observations, others)
            )
        return chosen


def without(allowed: Array, actions: list[int]) -> Array:
    """Masks that forbid these actions too, except where that would leave none."""
    fewer = allowed.copy()
    fewer[:, actions] = False
    return np.where(fewer.any(axis=1, keepdims=True), fewer, allowed)


def gains_over_free(values: Array | None, allowed: Array, capped: list[int]) -> Array:
    """Of each capped action. They are infinite where no free action is allowed."""
    values = np.zeros(allowed.shape) if values is None else values.astype(np.float64)
    free = allowed & ~np.isin(np.arange(allowed.shape[1]), capped)
    return np.asarray(values[:, capped] - masked(values, free).max(axis=1, keepdims=True))


def refuse(chosen: Array, cap: Cap, gains: Array, instead: Array) -> Array:
    """The probabilities after a cap."""
    refused = chosen[:, cap.action] * (1 - cap.kept(gains))
    after = chosen + refused[:, None] * instead
    after[:, cap.action] -= refused
    return np.asarray(after)
