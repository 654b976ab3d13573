"""A sum of small trees, as tables of bits that need no walk (Lucchese et al. 2015)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zoo_core.arrays import Array
from zoo_core.functions import Function

CHUNK_LEAVES = 2**16
"""So many fit in the processor's cache."""


@dataclass(eq=False)
class Forest(Function):
    """`bias` plus the value of the leaf that a row reaches in each tree.

    `edges[j]` cut the column `columns[j]` into bins, each of which includes its upper edge.
    `reach[j][bin, tree]` has a bit for each leaf that the bin can reach. A row's leaf is the one
    that all its bins can. A label is a bin like any other, so a split may part labels in any way.
    """

    kind = "forest"

    columns: list[int]
    edges: list[Array]
    reach: list[Array]
    values: Array
    """Of shape `(trees, leaves)`."""
    bias: float
    min_episodes: int = 1
    """How many episodes are known to stand behind each value."""

    def __post_init__(self) -> None:
        for _, edges, reach in zip(self.columns, self.edges, self.reach, strict=True):
            if reach.shape != (len(edges) + 1, len(self.values)):
                raise ValueError(f"a table of shape {reach.shape} for {len(edges)} edges")

    def __call__(self, observations: Array) -> Array:
        """In pieces that stay in the cache."""
        outputs = np.full((len(observations), 1), self.bias)
        if self.columns:
            length = 1 + CHUNK_LEAVES // len(self.values)
            for start in range(0, len(observations), length):
                leaves = self.leaves(observations[start : start + length])
                outputs[start : start + length, 0] += self.values.take(leaves).sum(axis=1)
        return outputs

    def leaves(self, rows: Array) -> Array:
        """Positions in the flat `values`, of shape `(n, trees)`."""
        bits = None
        for column, edges, reach in zip(self.columns, self.edges, self.reach, strict=True):
            reachable = reach.take(edges.searchsorted(rows[:, column]), axis=0)
            bits = reachable if bits is None else np.bitwise_and(bits, reachable, out=bits)
        assert bits is not None
        return np.asarray(np.bitwise_count(bits - 1) + self._firsts)

    @cached_property
    def _firsts(self) -> Array:
        return np.arange(0, self.values.size, self.values.shape[1])
