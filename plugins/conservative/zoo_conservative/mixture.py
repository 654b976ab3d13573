"""A policy that draws, at every step, which of several policies acts."""

from dataclasses import dataclass

import numpy as np

from zoo_core import Policy
from zoo_core.arrays import Array, Rng
from zoo_core.functions import Table
from zoo_core.policies import ProbabilityPolicy
from zoo_core.spaces import Spaces

NEGLIGIBLE = 1e-9


def tabular(spaces: Spaces, probabilities: Array) -> Policy:
    """The policy with these probabilities in each state."""
    return ProbabilityPolicy(spaces, Table(spaces.observations, probabilities))


@dataclass(eq=False)
class Mixture(Policy):
    """Σ weight · component. A row costs one component to act on, however many there are."""

    kind = "mixture"

    spaces: Spaces
    components: list[Policy]
    weights: Array

    def __post_init__(self) -> None:
        valid = self.weights.shape == (len(self.components),) and (self.weights >= 0).all()
        if not valid or not abs(self.weights.sum() - 1) < 1e-6:
            raise ValueError("a mixture needs a weight for each component, and they must sum to 1")

    @classmethod
    def of(cls, policy: Policy) -> "Mixture":
        """One policy alone."""
        return cls(policy.spaces, [policy], np.ones(1))

    def act(self, observations: Array, masks: Array | None = None, rng: Rng | None = None) -> Array:
        """Each row gets the action of a component that is drawn for it."""
        rng, decoder = rng or self.rng, self.spaces.actions
        edges = self.weights.cumsum()
        drawn = edges.searchsorted(rng.random(len(observations)) * edges[-1], side="right")
        actions = np.empty((len(observations), *decoder.shape), decoder.dtype)
        for position in np.unique(drawn):
            rows = drawn == position
            allowed = None if masks is None else masks[rows]
            actions[rows] = self.components[position].act(observations[rows], allowed, rng)
        return actions

    def probabilities(self, observations: Array, masks: Array | None = None) -> Array:
        """The weighted sum of the components' own."""
        pairs = zip(self.weights, self.components, strict=True)
        return np.asarray(sum(w * each.probabilities(observations, masks) for w, each in pairs))

    def toward(self, policy: Policy, alpha: float) -> "Mixture":
        """(1 - α) · this + α · policy."""
        return self._keeping(
            [*self.components, policy], np.append((1 - alpha) * self.weights, alpha)
        )

    def thinned(self, most: int, rng: Rng) -> "Mixture":
        """With no more than `most` components, and on average the same probabilities.

        One of the two lightest is drawn, in proportion to their weights, and gets both weights.
        """
        weights = self.weights.copy()
        while np.count_nonzero(weights) > most:
            pair = np.argsort(np.where(weights > 0, weights, np.inf), kind="stable")[:2]
            total = weights[pair].sum()
            weights[pair] = (total, 0) if rng.random() * total < weights[pair[0]] else (0, total)
        return self._keeping(self.components, weights)

    def _keeping(self, components: list[Policy], weights: Array) -> "Mixture":
        kept = np.flatnonzero(weights > NEGLIGIBLE)
        chosen = [components[position] for position in kept]
        return Mixture(self.spaces, chosen, weights[kept] / weights[kept].sum())
