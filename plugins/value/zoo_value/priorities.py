"""Prioritised replay (Schaul et al. 2016), in its proportional form."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from zoo_approx import compiled
from zoo_core import Source, Transitions
from zoo_core.arrays import Array, Rng, Tree
from zoo_neural.inputs import Inputs
from zoo_neural.replay import Replay
from zoo_neural.tracing import Traced

LEAST_ERROR = 1e-3
"""Added to each error, so that every transition can be drawn again."""


def _assign(sums: Array, rows: Array, values: Array) -> None:
    for at in range(len(rows)):
        node = len(sums) // 2 + rows[at]
        sums[node] = values[at]
        # Summing afresh leaves no drift, so the leaves alone restore the tree exactly.
        while node > 1:
            node //= 2
            sums[node] = sums[2 * node] + sums[2 * node + 1]


def _find(sums: Array, shares: Array) -> Array:
    rows, leaves = np.empty(len(shares), np.int64), len(sums) // 2
    for at in range(len(shares)):
        node, rest = 1, shares[at] * sums[1]
        while node < leaves:
            node *= 2
            if rest >= sums[node] and sums[node + 1] > 0:  # Rounding must not reach an empty row.
                rest -= sums[node]
                node += 1
        rows[at] = node - leaves
    return rows


class PrioritisedReplay(Replay):
    """Draws a transition in proportion to its last |error| to the power `exponent`, which is α.

    A new one gets the highest priority so far. Drawing one, or changing its priority, takes time
    logarithmic in the capacity. A log's `weights` multiply the priorities, and are not corrected.
    """

    remembers = ("highest",)

    def __init__(
        self,
        source: Source,
        capacity: int = 1_000_000,
        weights: Array | None = None,
        exponent: float = 0.6,
    ) -> None:
        super().__init__(source, capacity)
        self.exponent, self.highest = exponent, 1.0
        self.importance_exponent = 1.0
        """β: at 1, the importance weights undo all the bias of the priorities."""
        self.priorities = np.zeros(len(self.data))
        self._sums = np.zeros(2 << (len(self.data) - 1).bit_length())
        """A binary tree, whose node i is the sum of the nodes 2i and 2i + 1."""
        self.priorities[: len(self)] = self.highest
        self.weigh(weights)

    def weigh(self, weights: Array | None) -> None:
        """From now on, multiply the priorities of a log's steps by these."""
        super().weigh(weights)
        self._shares = None if weights is None else weights / weights.mean(dtype=np.float64)
        self._prioritise(np.arange(len(self)), self.priorities[: len(self)])

    def add(self, batch: Transitions, exploratory: Array | None = None) -> None:
        """With the highest priority, so that each is soon drawn."""
        rows = np.arange(self.added, self.added + len(batch)) % self.capacity
        super().add(batch, exploratory)
        self._prioritise(rows, np.full(len(rows), self.highest))

    def draw(self, count: int, rng: Rng) -> tuple[Array, Array]:
        """Times for `rows`, one from each of `count` equal strata; and their weights (N P)^-β."""
        rows = compiled(_find)(self._sums, (np.arange(count) + rng.random(count)) / count)
        weights = (self._sums[1] / len(self) / self.priorities[rows]) ** self.importance_exponent
        newest = self.added - 1
        return newest - (newest - rows) % self.capacity, weights.astype(np.float32)

    def record(self, times: Array, errors: Array) -> None:
        """Give these transitions the priorities of their new errors."""
        if np.isfinite(errors).all():  # Otherwise the run is about to be stopped as diverged.
            priorities = (abs(errors.astype(np.float64)) + LEAST_ERROR) ** self.exponent
            self.highest = max(self.highest, float(priorities.max()))
            self._prioritise(times % self.capacity, priorities)

    def train(
        self,
        update: Traced,
        count: int,
        batch_size: int,
        inputs: Inputs,
        *numbers: float,
        n_step: int = 1,
    ) -> dict[str, float]:
        """As `Replay`'s, by `update(batch, *numbers, weights)`, which also gives the `errors`."""
        totals = Counter[str]()
        for _ in range(count):
            times, weights = self.draw(batch_size, update.rng)
            metrics = update(self.rows(times, n_step).encoded(inputs), *numbers, weights)
            self.record(times, metrics.pop("errors"))
            totals.update({name: float(value) / count for name, value in metrics.items()})
        return dict(totals)

    def state(self) -> dict[str, Tree]:
        """Also the priorities, of a log too."""
        return super().state() | {"priorities": self.priorities[: len(self)].copy()}

    def restore(self, state: Mapping[str, Tree]) -> None:
        """The tree is built anew."""
        super().restore(state)
        self.highest, self._sums[:] = state["highest"], 0
        self._prioritise(np.arange(len(self)), np.reshape(state["priorities"], len(self)))

    def _prioritise(self, rows: Array, priorities: Array) -> None:
        self.priorities[rows] = priorities
        shares = 1.0 if self._shares is None else self._shares[rows]
        compiled(_assign)(self._sums, rows, shares * self.priorities[rows])
