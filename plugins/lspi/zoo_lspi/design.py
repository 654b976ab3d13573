"""The design matrices Φ and Φ' of fixed samples, multiplied piece by piece."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import linalg, sparse

from zoo_approx import (
    MAX_DENSE,
    Cached,
    Design,
    Joint,
    PairFeatures,
    compress,
    every_pair,
    pair_rows,
)
from zoo_core import Transitions
from zoo_core.arrays import Array
from zoo_lspi.krylov import MANY_ACTIONS, Implicit

MOST_BLOCKS = 64
"""Writing ΦᵀΦ' out takes a product for each pair of actions, so beyond this many it is not."""
CUBE_PER_NUMBER = 10_000
"""GMRES costs about as much as factorising a system whose size³ is this many times that of Φ."""


def scale_rows(design: Design, factors: Array) -> Design:
    """Each row times its factor."""
    return sparse.diags_array(factors, format="csr") @ design


class SampleFeatures:
    """Φ has a row φ(s, a) for each sample, and Φ' a row φ(s', a'), or zeros after a termination.

    Only Φ' depends on the policy, so ΦᵀΦ and Φᵀr are summed once. With a copy of the features for
    each action, a sample touches one block of rows and one of columns, and only that is computed.
    With `weights`, each Φᵀ stands for ΦᵀW.
    """

    def __init__(
        self, pairs: PairFeatures, samples: Transitions, weights: Array | None = None
    ) -> None:
        self.pairs, self.samples, self._weights = pairs, samples, weights
        self._joint = isinstance(pairs, Joint)
        self._sparse = pairs.features.is_sparse
        self._groups = [np.arange(len(samples))]
        if not self._joint:
            self._groups = [np.flatnonzero(samples.actions == a) for a in range(pairs.n_actions)]
        numbers = pairs.features.numbers * (1 + pairs.n_actions if self._joint else 2)
        self._pieces = [self._cache(group, numbers) for group in self._groups]
        size = pairs.features.size
        grams = [self._zeros(size, size) for _ in self._groups]
        moments = np.zeros((len(self._groups), size))
        for block, at, here, _ in self._each():
            weighted = self._weighted(here, at)
            grams[block] += weighted.T @ here
            moments[block] += weighted.T @ samples.rewards[at]
        self.many_blocks = len(grams) >= MANY_ACTIONS
        costly = pairs.size > MAX_DENSE or pairs.size**3 > CUBE_PER_NUMBER * len(samples) * size
        self._implicit = (
            self.many_blocks and not self._sparse and (costly or len(grams) > MOST_BLOCKS)
        )
        compressed = self._sparse or self._implicit
        self.gram = sparse.block_diag(grams, "csr") if compressed else linalg.block_diag(*grams)
        """ΦᵀΦ."""
        self.times_rewards = moments.ravel()
        """Φᵀr."""

    def times_next(self, actions: Array, values: Array) -> tuple[Design | Implicit, Array]:
        """ΦᵀΦ' for these next actions, and Φᵀ values.

        Dense features of many actions make a matrix that grows as their square, so it is left
        implicit. A product with it is a pass over the samples, however many actions there are.
        """
        if not self._implicit:
            return self._written_out(actions, values)
        going, n_actions = ~self.samples.terminated, self.pairs.n_actions

        def times(weights: Array) -> Array:
            blocks = weights.reshape(n_actions, -1)
            return self._times(
                lambda at, after: (
                    going[at] * np.einsum("nk,nk->n", after, blocks.take(actions[at], 0))
                )
            )

        cross = Implicit(times, lambda: self._written_out(actions, values)[0])
        return cross, self._times(lambda at, _: values[at])

    def _times(self, values: Callable[[Array, Design], Array]) -> Array:
        """Φᵀ times a value for each sample, which is made from its position and its φ(s')."""
        moments = np.zeros((len(self._groups), self.pairs.features.size))
        for block, at, here, after in self._each():
            piece = values(at, after)
            moments[block] += (piece if self._weights is None else piece * self._weights[at]) @ here
        return moments.ravel()

    def _written_out(self, actions: Array, values: Array) -> tuple[Design, Array]:
        size, going = self.pairs.features.size, ~self.samples.terminated
        rows = [self._zeros(size, self.pairs.size) for _ in self._groups]
        moments = np.zeros((len(rows), size))
        for block, at, here, after in self._each():
            weighted = self._weighted(here, at)
            rows[block] += self._cross(weighted, after, actions[at], going[at])
            moments[block] += weighted.T @ values[at]
        return sparse.vstack(rows) if self._sparse else np.vstack(rows), moments.ravel()

    def next_values(self, weights: Array) -> Iterator[tuple[Array, Array]]:
        """The positions of some samples and Q(s', a) for each action, until all have come."""
        columns = weights if self._joint else weights.reshape(self.pairs.n_actions, -1).T
        columns = np.ascontiguousarray(columns) if self._sparse else columns
        for _, at, _, after in self._each():
            yield at, (after @ columns).reshape(len(at), -1)

    def _weighted(self, design: Design, at: Array) -> Design:
        return design if self._weights is None else scale_rows(design, self._weights[at])

    def _cross(self, here: Design, after: Design, actions: Array, going: Array) -> Design:
        """ΦᵀΦ' for one block of rows."""
        count, n_actions, size = len(actions), self.pairs.n_actions, self.pairs.features.size
        if self._joint:
            return here.T @ (after[np.arange(count) * n_actions + actions] * going[:, None])
        if self._sparse:
            indices = after.indices.reshape(count, -1) + size * actions[:, None]
            values = after.data.reshape(count, -1) * going[:, None]
            return here.T @ compress(indices, values, self.pairs.size)
        chosen = (np.flatnonzero(going & (actions == action)) for action in range(n_actions))
        return np.hstack([here.take(at, axis=0).T @ after.take(at, axis=0) for at in chosen])

    def _cache(self, group: Array, numbers: int) -> Cached[tuple[Design, Design]]:
        samples, features = self.samples, self.pairs.features
        joint, n_actions = self._joint, self.pairs.n_actions

        def compute(piece: slice) -> tuple[Design, Design]:
            at = group[piece]
            here, after = samples.observations.take(at, 0), samples.next_observations.take(at, 0)
            if joint:
                here, after = pair_rows(here, samples.actions[at]), every_pair(after, n_actions)
            if features.is_sparse:
                return features.matrix(here), features.matrix(after)
            return np.ascontiguousarray(features(here)), np.ascontiguousarray(features(after))

        return Cached(compute, len(group), numbers, len(group) / len(samples))

    def _each(self) -> Iterator[tuple[int, Array, Design, Design]]:
        for block, (group, pieces) in enumerate(zip(self._groups, self._pieces, strict=True)):
            for piece, (here, after) in pieces:
                yield block, group[piece], here, after

    def _zeros(self, *shape: int) -> Any:
        return sparse.csr_array(shape) if self._sparse else np.zeros(shape)
