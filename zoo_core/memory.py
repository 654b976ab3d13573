"""Policies and critics with memory: a recurrence over observations, and a head that reads it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn, Self

import numpy as np

from zoo_core.arrays import Array, Rng
from zoo_core.critic import Critic
from zoo_core.errors import InputError
from zoo_core.functions import Function
from zoo_core.policy import Policy
from zoo_core.spaces.pair import Spaces
from zoo_core.storage.parts import Part

__all__ = ["GRU", "Recurrence", "RecurrentCritic", "RecurrentPolicy", "require_no_memory"]


class Recurrence(Part, ABC):
    """Folds each observation into a memory of `size` numbers, which starts at zero."""

    @property
    @abstractmethod
    def size(self) -> int:
        """Of the memory."""

    @abstractmethod
    def __call__(self, observations: Array, memory: Array) -> Array:
        """The next memory."""


@dataclass(eq=False)
class GRU(Recurrence):
    """A gated recurrent unit (Cho et al. 2014), in the form that torch and ONNX use."""

    kind = "gru"

    gates: Function
    """What the observation adds to the reset gate, the update gate and the candidate, in order."""
    weights: Array
    """What the memory adds to them, of shape `(size, 3 * size)`."""
    bias: Array
    """Added with the memory's part."""

    @property
    def size(self) -> int:
        """Of the memory."""
        return len(self.weights)

    def __call__(self, observations: Array, memory: Array) -> Array:
        """h' = z h + (1 - z) tanh(x_n + r h_n), with the gates r and z."""
        size, seen, kept = self.size, self.gates(observations), memory @ self.weights + self.bias
        # The logistic function by way of tanh, which cannot overflow.
        gates = 0.5 + 0.5 * np.tanh(0.5 * (seen[:, : 2 * size] + kept[:, : 2 * size]))
        candidate = np.tanh(seen[:, 2 * size :] + gates[:, :size] * kept[:, 2 * size :])
        return np.asarray(candidate + gates[:, size:] * (memory - candidate), np.float32)


@dataclass(eq=False)
class RecurrentPolicy(Policy):
    """Acts by a `head`, which is any policy whose functions take memories in place of rows."""

    kind = "recurrent"

    spaces: Spaces
    recurrence: Recurrence
    head: Policy

    @cached_property
    def memory_size(self) -> int:  # type: ignore[override]
        """The recurrence's."""
        return self.recurrence.size

    def remember(self, observations: Array, memory: Array) -> Array:
        """One step of the recurrence."""
        return self.recurrence(observations, memory)

    def given(self, memory: Array) -> Policy:
        """The head, reading this memory."""
        return PolicyGiven(self.head, memory)

    def act(self, observations: Array, masks: Array | None = None, rng: Rng | None = None) -> Array:
        """Refused, since a row alone does not settle the action: see `step`."""
        _refuse("policy")

    def probabilities(self, observations: Array, masks: Array | None = None) -> Array:
        """Refused: see `given`."""
        _refuse("policy")

    def log_likelihood(
        self, observations: Array, actions: Array, masks: Array | None = None
    ) -> Array:
        """Refused: see `given`."""
        _refuse("policy")

    def sampling(self) -> Self:
        """The same head, drawn from."""
        sampler = replace(self, head=self.head.sampling())
        sampler.attach(self)
        return sampler


@dataclass(eq=False)
class RecurrentCritic(Critic):
    """A `head` that reads the memory of its policy, such as a `VCritic` or a `QCritic`."""

    kind = "recurrent-critic"

    head: Critic

    def given(self, memory: Array) -> Critic:
        """The head, reading this memory."""
        return CriticGiven(self.head, memory)

    def v(self, observations: Array, masks: Array | None = None) -> Array:
        """Refused: see `given`."""
        _refuse("critic")


class PolicyGiven(Policy):
    """A head with the memories that it reads."""

    def __init__(self, head: Policy, memory: Array) -> None:
        self.spaces, self.head, self.memory = head.spaces, head, memory

    def act(self, observations: Array, masks: Array | None = None, rng: Rng | None = None) -> Array:
        """The head's."""
        return self.head.act(self.memory, masks, rng)

    def probabilities(self, observations: Array, masks: Array | None = None) -> Array:
        """The head's."""
        return self.head.probabilities(self.memory, masks)

    def log_likelihood(
        self, observations: Array, actions: Array, masks: Array | None = None
    ) -> Array:
        """The head's."""
        return self.head.log_likelihood(self.memory, actions, masks)

    def sampling(self) -> Policy:
        """The head, drawn from."""
        return PolicyGiven(self.head.sampling(), self.memory)


class CriticGiven(Critic):
    """A head with the memories that it reads."""

    def __init__(self, head: Critic, memory: Array) -> None:
        self.head, self.memory = head, memory

    def v(self, observations: Array, masks: Array | None = None) -> Array:
        """The head's."""
        return self.head.v(self.memory, masks)

    def q(self, observations: Array, actions: Array) -> Array | None:
        """The head's."""
        return self.head.q(self.memory, actions)

    def action_values(self, observations: Array) -> Array | None:
        """The head's."""
        return self.head.action_values(self.memory)


def require_no_memory(policy: Policy, use: str) -> None:
    """Refuse a policy with memory, for a `use` that takes each row by itself."""
    if policy.memory_size:
        raise InputError(
            f"This policy has memory, so its action depends on the whole episode so far, and {use} "
            "takes each observation by itself. Evaluate, play, collect and export can use it."
        )


def _refuse(what: str) -> NoReturn:
    raise InputError(
        f"This {what} has memory, so it cannot answer an observation by itself. Call "
        "policy(observation) at each step of an episode, or pass policy.predict a memory."
    )
