"""Features of a state and an action."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from gymnasium.spaces import Box, Tuple

from zoo_approx.features import Design, Features, compress
from zoo_core import Part
from zoo_core.arrays import Array
from zoo_core.functions import Function
from zoo_core.spaces import Encoder, Spaces


def pair_encoder(spaces: Spaces) -> Encoder:
    """The encoder of an observation followed by a learner's action, of any sort."""
    decoder = spaces.actions
    actions = Box(-np.inf, np.inf, (decoder.width,)) if decoder.continuous else decoder.space
    return Encoder(Tuple([spaces.observations.space, actions]))


def pair_rows(rows: Array, actions: Array) -> Array:
    """The rows of `pair_encoder`."""
    return np.column_stack([rows, actions])


def every_pair(rows: Array, n_actions: int) -> Array:
    """Each row with each action in turn."""
    return pair_rows(rows.repeat(n_actions, axis=0), np.tile(np.arange(n_actions), len(rows)))


@dataclass(eq=False)
class EveryAction(Function):
    """An output for each action, from a function of pairs."""

    kind = "every-action"

    function: Function
    n_actions: int

    def __call__(self, observations: Array) -> Array:
        """Try each action."""
        return self.function(every_pair(observations, self.n_actions)).reshape(-1, self.n_actions)


@dataclass(eq=False)
class PairFeatures(Part, ABC):
    """φ(s, a) for discrete actions."""

    features: Features
    n_actions: int

    @property
    @abstractmethod
    def size(self) -> int:
        """How many features there are."""

    @property
    def active(self) -> int:
        """How many features of one pair can differ from zero."""
        return self.features.active

    @property
    def adaptive(self) -> bool:
        """Whether `fitted` can change anything."""
        return self.features.adaptive

    @abstractmethod
    def fitted(self, rows: Array) -> Self:
        """The same features, scaled to where these rows lie."""

    @abstractmethod
    def matrix(self, rows: Array, actions: Array) -> Design:
        """The features of each pair: a CSR array if `features.is_sparse`, else an array."""

    @abstractmethod
    def sparse(self, rows: Array) -> tuple[Array, Array]:
        """Positions and values for every action, each `(n, n_actions, active)`."""

    @abstractmethod
    def linear(self, weights: Array) -> Function:
        """φ(s, a) @ weights for every action. It may share the array, of shape `(size,)`."""


@dataclass(eq=False)
class PerAction(PairFeatures):
    """A copy of φ(s) for each action, one after another."""

    kind = "per-action-features"

    @property
    def size(self) -> int:
        """Of all copies."""
        return self.features.size * self.n_actions

    def fitted(self, rows: Array) -> Self:
        """With φ(s) fitted."""
        return replace(self, features=self.features.fitted(rows))

    def matrix(self, rows: Array, actions: Array) -> Design:
        """φ(s) in the action's block."""
        if self.features.is_sparse:
            indices, values = self.features.sparse(rows)
            return compress(indices + actions[:, None] * self.features.size, values, self.size)
        blocks = np.zeros((len(rows), self.n_actions, self.features.size))
        blocks[np.arange(len(rows)), actions] = self.features(rows)
        return blocks.reshape(len(rows), self.size)

    def sparse(self, rows: Array) -> tuple[Array, Array]:
        """φ(s), moved to each block."""
        indices, values = self.features.sparse(rows)
        return indices[:, None] + self._starts, values[:, None].repeat(self.n_actions, axis=1)

    @cached_property
    def _starts(self) -> Array:
        return np.arange(0, self.size, self.features.size)[:, None]

    def linear(self, weights: Array) -> Function:
        """A column of weights for each action."""
        return self.features.linear(np.ascontiguousarray(weights.reshape(self.n_actions, -1).T))


@dataclass(eq=False)
class Joint(PairFeatures):
    """Features of `pair_rows`, which generalise across actions."""

    kind = "joint-features"

    @property
    def size(self) -> int:
        """That of the features."""
        return self.features.size

    def fitted(self, rows: Array) -> Self:
        """With the actions dealt out in turn."""
        actions = np.arange(len(rows)) * self.n_actions // max(len(rows), 1)
        return replace(self, features=self.features.fitted(pair_rows(rows, actions)))

    def matrix(self, rows: Array, actions: Array) -> Design:
        """The features of the pairs."""
        return self.features.matrix(pair_rows(rows, actions))

    def sparse(self, rows: Array) -> tuple[Array, Array]:
        """Try each action."""
        indices, values = self.features.sparse(every_pair(rows, self.n_actions))
        shape = (len(rows), self.n_actions, self.active)
        return indices.reshape(shape), values.reshape(shape)

    def linear(self, weights: Array) -> Function:
        """Try each action."""
        return EveryAction(self.features.linear(weights[:, None]), self.n_actions)
