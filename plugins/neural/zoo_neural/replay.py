"""Minibatches from a ring of transitions, which is allocated once, or from a log."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from zoo_core import Source, Stateful, Transitions
from zoo_core.arrays import Array, Rng, Tree, require_memory
from zoo_core.storage import renamed
from zoo_neural.inputs import Inputs
from zoo_neural.tracing.calls import BLOCK_NUMBERS, Traced

__all__ = ["Replay", "Sample"]


class Sample(NamedTuple):
    """Transitions of one or more steps: the target is `rewards + discounts * V(next)`.

    They are arrays, and tensors within a traced function.
    """

    observations: Any
    actions: Any
    rewards: Any
    next_observations: Any
    discounts: Any
    """The discount to the power of the steps taken, and zero after a termination."""
    masks: Any
    next_masks: Any
    next_actions: Any = None
    """Only if the replay was given them."""

    def encoded(self, inputs: Inputs) -> "Sample":
        """With a network's `inputs` in place of both kinds of observations."""
        now, then = inputs(self.observations), inputs(self.next_observations)
        return self._replace(observations=now, next_observations=then)


def _edges(weights: Array | None) -> Array | None:
    return None if weights is None else np.cumsum(weights)[:-1] / weights.sum()


class Replay(Stateful):
    """The latest `capacity` transitions of `source.draw`, or the whole of a source's log.

    Make it after `source.open`. A log's steps are drawn in proportion to `weights`, if given.
    """

    remembers = ("added",)
    migrations: ClassVar = {
        "exploratory": lambda old: old | {"data": renamed(strayed="exploratory")(old["data"])}
    }

    def __init__(
        self, source: Source, capacity: int = 1_000_000, weights: Array | None = None
    ) -> None:
        self._edges = _edges(weights)
        self.source, self.discount, self.stride = source, source.discount, source.n_envs
        if source.log is not None:
            self.data, self.added, self.capacity = source.log, len(source.log), len(source.log)
        else:
            self.added, self.capacity = 0, capacity
            room = min(capacity, source.budget.steps or capacity)
            with_masks = source.current_states()[1] is not None
            row = Transitions.empty(1, source.spaces, with_masks)
            n_bytes = room * sum(array.nbytes for array in row.arrays().values())
            require_memory(n_bytes, f"A buffer_size of {room:,} transitions")
            self.data = Transitions.empty(room, source.spaces, with_masks)
        self.exploratory = np.zeros(len(self.data), bool)
        self.next_actions: Array | None = None
        """For each step of a log, the action that followed it, if a learner needs that."""

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def weigh(self, weights: Array | None) -> None:
        """From now on, draw a log's steps in proportion to these, or else uniformly."""
        self._edges = _edges(weights)

    def add(self, batch: Transitions, exploratory: Array | None = None) -> None:
        """Write over the oldest transitions. `exploratory` marks actions that were not greedy."""
        rows = np.arange(self.added, self.added + len(batch))[-self.capacity :] % self.capacity
        for name, array in self.data.arrays().items():
            array[rows] = getattr(batch, name)[-self.capacity :]
        self.exploratory[rows] = False if exploratory is None else exploratory[-self.capacity :]
        self.added += len(batch)

    def sample(self, count: int, rng: Rng, n_step: int = 1) -> Sample:
        """With replacement; uniformly, unless there are weights.

        An n-step return stops at an end, at the newest step, and before an exploratory action.
        """
        if self._edges is None:
            times = rng.integers(self.added - len(self), self.added, count)
        else:
            times = self._edges.searchsorted(rng.random(count), "right")
        return self.rows(times, n_step)

    def rows(self, times: Array, n_step: int = 1) -> Sample:
        """The transitions that began at these steps, counted from the first that was added."""
        data, count = self.data, len(times)
        first = last = times % self.capacity
        rewards, discounts = data.rewards[first], np.full(count, self.discount)
        for _ in range(n_step - 1):
            going = ~(data.terminated[last] | data.truncated[last])
            going &= times + self.stride < self.added
            going &= ~self.exploratory[(times + going * self.stride) % self.capacity]
            times = times + going * self.stride
            last = times % self.capacity
            rewards += going * discounts * data.rewards[last]
            discounts[going] *= self.discount
        return Sample(
            data.observations.take(first, axis=0),
            data.actions.take(first, axis=0),
            rewards.astype(np.float32),
            data.next_observations.take(last, axis=0),
            (discounts * ~data.terminated[last]).astype(np.float32),
            None if data.masks is None else data.masks.take(first, axis=0),
            None if data.next_masks is None else data.next_masks.take(last, axis=0),
            None if self.next_actions is None else self.next_actions.take(last, axis=0),
        )

    def train(
        self,
        update: Traced,
        count: int,
        batch_size: int,
        inputs: Inputs,
        *numbers: float,
        n_step: int = 1,
    ) -> dict[str, float]:
        """`update(batch, *numbers)` on `count` encoded samples. Gives the mean of its metrics."""
        most, totals = max(BLOCK_NUMBERS // (batch_size * inputs.size), 1), Counter[str]()
        for done in range(0, count, most):
            block = min(most, count - done)
            batch = self.sample(block * batch_size, update.rng, n_step).encoded(inputs)
            metrics = update.minibatches(batch_size, batch, *numbers) or {}
            totals.update({name: float(mean) * block / count for name, mean in metrics.items()})
        return dict(totals)

    def state(self) -> dict[str, Tree]:
        """Only the part that is filled, and nothing of a log."""
        arrays = self._arrays() if self.source.log is None else {}
        return super().state() | {"data": {n: a[: len(self)].copy() for n, a in arrays.items()}}

    def restore(self, state: Mapping[str, Tree]) -> None:
        """Into the same arrays."""
        if self.source.log is not None:
            return
        super().restore(state)
        for name, array in self._arrays().items():
            # A run of format 1 has no masks if they came from anywhere but `info`.
            if name in state["data"] or "masks" not in name:
                array[: len(self)] = np.reshape(state["data"][name], array[: len(self)].shape)
        self.data[: len(self)].check(self.source.spaces)

    def _arrays(self) -> dict[str, Array]:
        return self.data.arrays() | {"exploratory": self.exploratory}
