"""The model that a log's counts give, shared by the tabular algorithms."""

import numpy as np
from scipy import sparse

from zoo_approx import step_weights
from zoo_core import DatasetSource
from zoo_core.arrays import Array, require_memory
from zoo_core.functions import Table
from zoo_pessimistic.edges import Edges
from zoo_pessimistic.ranges import ValueRange

SWEEPS = 50
"""Bellman backups in an iteration."""
TOLERANCE = 1e-9
"""Sweeps end once no value moves by more than this share of the rewards' unit."""


class CountModel:
    """Empirical rewards and transitions. Tables have a row for each state that the log acts in.

    A state that the log enters and never acts in has the value of the worst known state.
    """

    def __init__(self, source: DatasetSource, extrapolate: bool = True) -> None:
        steps, self.encoder = source.data.transitions, source.spaces.observations
        n_states, n_actions = self.encoder.n_states, source.spaces.actions.n_actions
        assert n_states is not None
        require_memory(32 * n_states * n_actions, f"Tables for {source.spaces}")
        self.range = ValueRange.of_source(source)
        self.scale = self.range.scale
        visited = self.encoder.indices(steps.observations)
        self.states = np.flatnonzero(np.bincount(visited))
        self.shape = (len(self.states), n_actions)
        positions = np.full(n_states, len(self.states))
        positions[self.states] = np.arange(len(self.states))
        self.pairs = positions[visited] * n_actions + steps.actions
        self.counts = self.total(np.ones(len(steps)))
        self.logged = self.counts > 0
        self.action_shares = self.counts.sum(axis=0) / len(steps)
        """The share of the whole log that each action has."""
        weights = step_weights(source)
        self._weights = np.ones(len(steps)) if weights is None else weights
        self._totals = self.total(self._weights)
        squares = np.where(self.logged, self.total(self._weights**2), 1)
        self.sizes = (self._totals**2 / squares).round(6)
        """The effective sample size of each pair, (Σw)² / Σw²: its count, with no weights."""
        self.edges, rows = Edges(source, not extrapolate), self.encoder.rows(self.states)
        known = source.known_masks
        masks = known(rows) if known and known.table is not None else np.ones(self.shape, bool)
        self.forced = self.edges.masks(rows, masks) & self.edges.beyond(rows)[:, None]
        """The one action of each state beyond an edge."""

        # Centred, so that a large offset in the rewards does not swamp their variance.
        rewards = self.scale.unit * self.scale.standard_rewards(steps)
        self._rewards, self._squares = self.mean(rewards), self.mean(rewards**2)
        going = ~steps.terminated
        places = (
            self.pairs[going],
            positions[self.encoder.indices(steps.next_observations[going])],
        )
        probabilities = self._weights[going] / self._totals.ravel()[places[0]]
        shape = (self.counts.size, len(self.states) + 1)
        self._transitions = sparse.csr_array((probabilities, places), shape)
        self._rewarded = sparse.csr_array((probabilities * rewards[going], places), shape)

    def total(self, numbers: Array) -> Array:
        """For each pair, the sum of a number that each transition has."""
        return np.bincount(self.pairs, numbers, self.shape[0] * self.shape[1]).reshape(self.shape)

    def mean(self, numbers: Array) -> Array:
        """For each pair, the weighted mean of such a number; zero for one that the log lacks."""
        totals = self.total(self._weights * numbers)
        return np.asarray(totals / np.where(self.logged, self._totals, 1))

    def backup(self, values: Array) -> Array:
        """The mean of r + γ V(s') for each pair; the worst value for one that the log lacks."""
        future = (self._transitions @ self._ahead(values)).reshape(self.shape)
        q: Array = np.where(self.logged, self.scale.centre + self._rewards + future, values.min())
        if self.edges:  # The worst state's value would be its own there, and never leave the floor.
            worst = np.where(self.logged, q, q.max()).min(axis=0)
            return np.where(self.forced & ~self.logged, worst, q)
        return q

    def variances(self, values: Array) -> Array:
        """The variance of r + γ V(s') among each pair's transitions."""
        ahead = self._ahead(values)
        means = self._rewards + (self._transitions @ ahead).reshape(self.shape)
        future = self._transitions @ ahead**2 + 2 * (self._rewarded @ ahead)
        squares = self._squares + future.reshape(self.shape)
        # A square root would blow rounding up into a jitter that never settles.
        return np.where(squares > (1 + 1e-12) * means**2, squares - means**2, 0.0)

    def settled(self, change: float) -> bool:
        """Whether a sweep that moved the values this little ends the planning."""
        return change <= TOLERANCE * self.scale.unit + 1e-14 * abs(self.scale.centre)

    def table(self, known: Array, elsewhere: Array | float) -> Table:
        """A function of every state, with `elsewhere` in those that the log never acts in."""
        assert self.encoder.n_states is not None
        values = np.full((self.encoder.n_states, self.shape[1]), elsewhere)
        values[self.states] = known
        return Table(self.encoder, values)

    def _ahead(self, values: Array) -> Array:
        ahead: Array = self.range.discount * (np.append(values, values.min()) - self.scale.centre)
        return ahead
