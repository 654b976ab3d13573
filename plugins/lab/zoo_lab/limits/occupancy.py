"""How often a policy will take each action once it has been followed for a while.

Its decisions change the states that it meets. The log's states are put into cells, and the steps
that took the policy's action say where each cell leads. That is a Markov chain, which is run from
the log's first states.
"""

import warnings
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse
from scipy.cluster.vq import kmeans2, vq

from zoo_approx import relevant_columns
from zoo_core import Dataset, Policy
from zoo_core.arrays import Array

CELL_ROWS, MOST_CELLS, MOST_SAMPLED = 300, 300, 20_000
REPLICATES, SURE = 12, 1.0
MOST_STEPS = 1000
_known: WeakKeyDictionary[Dataset, Array] = WeakKeyDictionary()
"""The cells of each log in use. They serve every policy, and finding them costs the most."""


class Occupancy:
    """For any policy on one log."""

    def __init__(self, data: Dataset) -> None:
        self.data, steps = data, data.transitions
        self.steps = min(int(data.lengths.max()), MOST_STEPS)
        self.usable = np.flatnonzero(steps.terminated | ~steps.truncated)
        """The steps whose successor is the next row, or the end."""
        if self.steps > 1 and data not in _known:
            _known[data] = _clusters(data)

    def shares(self, chosen: Array, weights: Array | None = None) -> Array:
        """Over as many steps as the longest record has. `chosen` are the probabilities by row."""
        if self.steps == 1:
            return np.asarray(chosen.mean(axis=0))
        steps, at = self.data.transitions, self.usable
        weights = np.ones(len(chosen)) if weights is None else weights
        n_actions = chosen.shape[1]
        cells = np.unique(_known[self.data] * n_actions + chosen.argmax(axis=1), False, True)[1]
        size = int(cells.max()) + 1
        sizes = np.bincount(cells, weights, size)
        mix = np.stack([np.bincount(cells, weights * each, size) / sizes for each in chosen.T], 1)
        # Where a cell never shows an action, all the steps with that action stand in for it.
        pairs, ends = cells[at] * n_actions + steps.actions[at], steps.terminated[at]
        counts = weights[at] * (chosen[at, steps.actions[at]] + 1e-6)
        counts /= 1 if steps.propensities is None else steps.propensities[at].clip(min=1e-3)
        after = np.where(ends, size, cells[np.minimum(at + 1, len(cells) - 1)])
        totals = np.bincount(pairs, counts, mix.size)
        moves = sparse.csr_array(
            (counts * mix.ravel()[pairs] / totals[pairs], (after, cells[at])), (size + 1, size)
        )[:size]
        unseen = mix * (totals.reshape(mix.shape) == 0)
        pooled = np.bincount(
            after * n_actions + steps.actions[at], weights[at], (size + 1) * n_actions
        ).reshape(-1, n_actions)
        pooled = (pooled / pooled.sum(axis=0).clip(min=1e-300))[:size]
        starts = self.data.starts
        here, visits = np.bincount(cells[starts], weights[starts], size), np.zeros(size)
        for _ in range(self.steps):
            visits += here
            here = moves @ here + pooled @ (here @ unseen)
        return np.asarray(visits @ mix / visits.sum())

    def upper_shares(self, chosen: Array) -> Array:
        """With a margin for their error, by a bootstrap over the episodes."""
        if self.steps == 1:
            return self.shares(chosen)
        rng, groups = np.random.default_rng(0), self.data.group_numbers()
        draws = [
            self.shares(chosen, rng.exponential(size=self.data.n_groups)[groups])
            for _ in range(REPLICATES)
        ]
        return np.asarray(self.shares(chosen) + SURE * np.std(draws, axis=0))


def own_shares(policy: Policy, data: Dataset) -> Array | None:
    """The share of each action in the states that the policy leads to; None for lone decisions."""
    steps = data.transitions
    if data.lengths.max() == 1:
        return None
    return Occupancy(data).shares(policy.probabilities(steps.observations, steps.masks))


def _clusters(data: Dataset) -> Array:
    encoder, rows = data.spaces.observations, data.transitions.observations
    if encoder.width == 1 and encoder.categorical[0]:
        return rows[:, 0].astype(np.int64)
    parts = [np.zeros((len(rows), 1))]
    for column in relevant_columns(data):
        if encoder.categorical[column]:
            labels = rows[:, column].astype(np.int64)
            parts.append(labels[:, None] == np.argsort(-np.bincount(labels))[:8])
        else:
            parts.append((rows[:, [column]] - rows[0, column]) / (rows[:, column].std() or 1.0))
    points = np.hstack(parts, dtype=np.float64)
    sample = points[np.random.default_rng(0).permutation(len(points))[:MOST_SAMPLED]]
    first = np.unique(sample[: np.clip(len(points) // CELL_ROWS, 10, MOST_CELLS)], axis=0)
    with warnings.catch_warnings(action="ignore"):  # An empty cluster does no harm.
        centres, _ = kmeans2(sample, first, iter=5, minit="matrix")
    return np.asarray(vq(points, centres)[0], np.int64)
