"""The Policy interface."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, TypeAlias, overload

import numpy as np

from zoo_core.arrays import Array, Rng, Tree, sample_rows
from zoo_core.critic import Critic
from zoo_core.errors import InputError
from zoo_core.spaces.bounds import keep_to_states
from zoo_core.spaces.masks import KnownMasks
from zoo_core.spaces.pair import Spaces
from zoo_core.storage.parts import Part

__all__ = ["DiscretePolicy", "Policy"]

Batch: TypeAlias = Sequence[Any] | Array


class Policy(Part, ABC):
    """Chooses actions.

    Users call it, or `predict`, in the environment's own terms. Learners and tools call `act`
    and `probabilities` with the rows and learner actions of `spaces`.
    """

    spaces: Spaces
    memory_size = 0
    """How many numbers it carries from one step of an episode to the next."""
    _memory: Array | None = None

    # The core attaches these three when it saves a policy.
    critic: Critic | None = None
    known_masks: KnownMasks | None = None
    origin: Mapping[str, Tree] = MappingProxyType({})
    """The algorithm, MDP and discount that it came from, and what plugins attached."""

    @abstractmethod
    def act(self, observations: Array, masks: Array | None = None, rng: Rng | None = None) -> Array:
        """An action for each row. A stochastic policy draws from `rng`, or from its own."""

    def probabilities(self, observations: Array, masks: Array | None = None) -> Array:
        """The probability that `act` takes each action, of shape `(n, n_actions)`."""
        raise InputError(f"A {self.kind} policy gives no probabilities for {self.spaces.actions}.")

    def log_likelihood(
        self, observations: Array, actions: Array, masks: Array | None = None
    ) -> Array:
        """The log of the probability, or density, that `act` takes these actions."""
        if self.spaces.actions.sort == "mixed":
            raise InputError(f"A {self.kind} policy gives no density for {self.spaces.actions}.")
        probabilities = self.probabilities(observations, masks)
        positions = self.spaces.actions.slots(actions)
        with np.errstate(divide="ignore"):
            total: Array = np.log(np.take_along_axis(probabilities, positions, 1)).sum(axis=1)
        return total

    def initial_memory(self, count: int) -> Array:
        """The memory of `count` episodes that have not begun: zeros."""
        return np.zeros((count, self.memory_size), np.float32)

    def remember(self, observations: Array, memory: Array) -> Array:
        """The memory after seeing these rows."""
        return memory

    def given(self, memory: Array) -> Policy:
        """A policy without memory, for just the rows from which `remember` gave this one."""
        return self

    def step(
        self, observations: Array, memory: Array, masks: Array | None = None, rng: Rng | None = None
    ) -> tuple[Array, Array]:
        """`act` for any policy, with or without memory: the actions and the next memory."""
        memory = self.remember(observations, memory)
        return self.given(memory).act(observations, masks, rng or self.rng), memory

    def reset(self) -> None:
        """Forget what `policy(observation)` has seen. Call it when an episode starts."""
        vars(self).pop("_memory", None)

    def sampling(self) -> Policy:
        """The policy that draws from the learned distribution, where this one takes its mode."""
        return self

    @cached_property
    def rng(self) -> Rng:
        """The generator used when none is given. Assign one for repeatable draws."""
        return np.random.default_rng()

    def __call__(self, observation: Any, action_mask: Any = None) -> Any:
        """One action that the environment accepts, for one observation as it gives it."""
        masks = None if action_mask is None else [action_mask]
        if not self.memory_size:
            rows = self._usable(self.spaces.observations.encode(observation))
            return self.spaces.actions.decode(self.act(rows, self._masks(rows, masks)))[0]
        memory = self.initial_memory(1) if self._memory is None else self._memory
        actions, self._memory = self.predict([observation], masks, memory=memory)
        return actions[0]

    @overload
    def predict(self, observations: Batch, action_masks: Batch | None = None) -> Sequence[Any]: ...

    @overload
    def predict(
        self, observations: Batch, action_masks: Batch | None = None, *, memory: Array
    ) -> tuple[Sequence[Any], Array]: ...

    def predict(
        self, observations: Batch, action_masks: Batch | None = None, *, memory: Array | None = None
    ) -> Any:
        """An action for each of several observations; or for a table, such as a DataFrame.

        With a row of `memory` for each, it gives the actions and the next memory. A policy that
        learned from a table also answers missing values and unknown labels.
        """
        encoder, decoder = self.spaces.observations, self.spaces.actions
        if hasattr(observations, "keys"):
            rows = encoder.encode_batch(observations)
        else:
            rows = np.empty((len(observations), encoder.width), encoder.dtype)
            for position, observation in enumerate(observations):
                encoder.write(observation, rows, position, strict=False)
        masks = self._masks(self._usable(rows), action_masks)
        if memory is None:
            return decoder.decode(self.act(rows, masks))
        if np.shape(memory) != (len(rows), self.memory_size):
            raise InputError(
                f"memory has shape {np.shape(memory)}, not {(len(rows), self.memory_size)}: start "
                f"from policy.initial_memory({len(rows)}), and then pass what predict gave."
            )
        actions, memory = self.step(rows, np.asarray(memory, np.float32), masks)
        return decoder.decode(actions), memory

    def _usable(self, rows: Array) -> Array:
        return rows if "dataset" in self.origin else keep_to_states(self.spaces.observations, rows)

    def _masks(self, rows: Array, given: Batch | None) -> Array | None:
        decoder, observed = self.spaces.actions, self.known_masks and self.known_masks.observed
        if given is None and not observed:
            return self.allowed(rows)
        if given is not None and len(given) != len(rows):
            raise InputError(f"There are {len(rows)} observations and {len(given)} action masks.")
        masks = observed(rows) if observed else np.ones((len(rows), decoder.n_actions), bool)
        for position, mask in enumerate(() if given is None else given):
            masks[position] &= decoder.read_mask(mask)
        if not all(map(decoder.allows_some, masks)):
            raise InputError("action_mask allows no action")
        return masks

    def allowed(self, observations: Array) -> Array | None:
        """The masks that training saw in these states, for a caller who has none."""
        return None if self.known_masks is None else self.known_masks(observations)

    def attach(self, other: Policy) -> None:
        """Take over the critic, masks and origin of another policy."""
        self.critic, self.known_masks, self.origin = other.critic, other.known_masks, other.origin


class DiscretePolicy(Policy):
    """A policy over discrete or multi-discrete actions that is defined by its probabilities."""

    @abstractmethod
    def probabilities(self, observations: Array, masks: Array | None = None) -> Array:
        """The probability that `act` takes each action, of shape `(n, n_actions)`."""

    def act(self, observations: Array, masks: Array | None = None, rng: Rng | None = None) -> Array:
        """Draw from the probabilities."""
        decoder = self.spaces.actions
        probabilities = self.probabilities(observations, masks)
        choices = [sample_rows(probabilities[:, at], rng or self.rng) for at in decoder.blocks]
        return np.stack(choices, axis=1).reshape(len(observations), *decoder.shape)
