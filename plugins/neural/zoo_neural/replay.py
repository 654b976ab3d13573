"""A ring of transitions, allocated once and sampled by index."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from zoo_core import OnlineSource, Stateful, Transitions
from zoo_core.arrays import Array, Rng, Tree, require_memory

__all__ = ["Replay", "Sample"]


class Sample(NamedTuple):
    """Transitions of one or more steps: the target is `rewards + discounts * V(next)`."""

    observations: Array
    actions: Array
    rewards: Array
    next_observations: Array
    discounts: Array
    """The discount to the power of the steps taken, and zero after a termination."""
    masks: Array | None
    next_masks: Array | None

    @classmethod
    def of(cls, data: Transitions, rows: Array, discount: float) -> "Sample":
        """Single steps at these rows, as of a log."""
        return cls.spanning(data, rows, rows, data.rewards[rows], discount)

    @classmethod
    def spanning(
        cls, data: Transitions, first: Array, last: Array, rewards: Array, discounts: Array | float
    ) -> "Sample":
        """From the start of the rows `first` to the end of the rows `last`."""
        return cls(
            data.observations.take(first, axis=0),
            data.actions.take(first, axis=0),
            rewards.astype(np.float32),
            data.next_observations.take(last, axis=0),
            (discounts * ~data.terminated[last]).astype(np.float32),
            None if data.masks is None else data.masks.take(first, axis=0),
            None if data.next_masks is None else data.next_masks.take(last, axis=0),
        )


class Replay(Stateful):
    """The latest `capacity` transitions of `source.collect`. Make it after `source.open`."""

    remembers = ("added",)

    def __init__(self, source: OnlineSource, capacity: int) -> None:
        self.capacity, self.spaces = capacity, source.spaces
        self.discount, self.stride = source.discount, source.n_envs
        self.added = 0
        room = min(capacity, source.budget.steps or capacity)
        row = Transitions.empty(1, source.spaces, source.masks is not None)
        n_bytes = room * sum(array.nbytes for array in row.arrays().values())
        require_memory(n_bytes, f"A buffer_size of {room:,} transitions")
        self.data = Transitions.empty(room, source.spaces, source.masks is not None)
        self.strayed = np.zeros(room, bool)

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, batch: Transitions, strayed: Array | None = None) -> None:
        """Write over the oldest transitions. `strayed` marks actions that were not the policy's."""
        rows = np.arange(self.added, self.added + len(batch))[-self.capacity :] % self.capacity
        for name, array in self.data.arrays().items():
            array[rows] = getattr(batch, name)[-self.capacity :]
        self.strayed[rows] = False if strayed is None else strayed[-self.capacity :]
        self.added += len(batch)

    def sample(self, count: int, rng: Rng, n_step: int = 1) -> Sample:
        """Uniformly, with replacement.

        An n-step return stops at an end, at the newest step, and before an action that strayed.
        """
        data, times = self.data, rng.integers(self.added - len(self), self.added, count)
        first = last = times % self.capacity
        rewards, discounts = data.rewards[first], np.full(count, self.discount)
        for _ in range(n_step - 1):
            going = ~(data.terminated[last] | data.truncated[last])
            going &= times + self.stride < self.added
            going &= ~self.strayed[(times + going * self.stride) % self.capacity]
            times = times + going * self.stride
            last = times % self.capacity
            rewards += going * discounts * data.rewards[last]
            discounts[going] *= self.discount
        return Sample.spanning(data, first, last, rewards, discounts)

    def state(self) -> dict[str, Tree]:
        """Only the part that is filled."""
        filled = {name: array[: len(self)].copy() for name, array in self._arrays().items()}
        return super().state() | {"data": filled}

    def restore(self, state: Mapping[str, Tree]) -> None:
        """Into the same arrays."""
        super().restore(state)
        for name, array in self._arrays().items():
            # A run of format 1 has no masks if they came from anywhere but `info`.
            if name in state["data"] or "masks" not in name:
                array[: len(self)] = np.reshape(state["data"][name], array[: len(self)].shape)
        self.data[: len(self)].check(self.spaces)

    def _arrays(self) -> dict[str, Array]:
        return self.data.arrays() | {"strayed": self.strayed}
