"""The model that a log's counts give, shared by the tabular algorithms."""

from collections.abc import Callable
from typing import Self

import numpy as np
from scipy import sparse

from zoo_approx import step_weights
from zoo_core import DatasetSource, setting
from zoo_core.arrays import Array, require_memory
from zoo_core.exact import ALMOST_ONE
from zoo_core.functions import Table
from zoo_core.spaces import Spaces
from zoo_pessimistic.edges import Edges, EdgeSettings
from zoo_pessimistic.ranges import ValueRange

SWEEPS = 50
"""Bellman backups in an iteration."""
TOLERANCE = 1e-9
"""Sweeps end once no value moves by more than this share of the rewards' unit."""
DAMPING = 0.15
"""The share of a change that is held back, so that values which go round a cycle even out."""
LEAP_GAIN = 4
"""Values leap to the limit of their sweeps if that should cut the residual this many times."""


class SweepSettings(EdgeSettings):
    """Also how the sweeps approach their limit."""

    accelerate: bool = setting(True, "Damp the sweeps, and leap to their limit once it shows")

    def as_first_released(self, spaces: Spaces) -> Self:
        """They were plain."""
        return super().as_first_released(spaces).model_copy(update={"accelerate": False})


class CountModel:
    """Empirical rewards and transitions. Tables have a row for each state that the log acts in.

    A state that the log enters and never acts in has the value of the worst known state.
    Sweeps have an entry for each `listed` pair, so that they cost no more than the log is long.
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

        self.listed = self.logged | self.forced
        places, self._actions = np.nonzero(self.listed)
        self._starts = np.searchsorted(places, np.arange(len(self.states)))
        self._unlogged = np.flatnonzero(~self.logged[self.listed])

        # An outcome is a pair with a successor. The last two are an unknown state and an ending.
        n_successors = len(self.states) + 2
        successors = positions[self.encoder.indices(steps.next_observations)]
        keys = self.pairs * n_successors + np.where(steps.terminated, n_successors - 1, successors)
        keys, outcomes = np.unique(keys, return_inverse=True)
        pairs, self._successors = np.divmod(keys, n_successors)
        self._owners = (self.listed.cumsum() - 1)[pairs]
        masses = np.bincount(outcomes, self._weights)
        shares = masses / self._totals.ravel()[pairs], (self._owners, np.arange(len(keys)))
        self._average = sparse.csr_array(shares, (len(places), len(keys)))
        # Centred, so that a large offset in the rewards does not swamp their variance.
        rewards = self.scale.unit * self.scale.standard_rewards(steps)
        self._rewards = np.bincount(outcomes, self._weights * rewards) / masses
        self._noise = self.mean((rewards - self._rewards[outcomes]) ** 2)[self.listed]

    def total(self, numbers: Array) -> Array:
        """For each pair, the sum of a number that each transition has."""
        return np.bincount(self.pairs, numbers, self.shape[0] * self.shape[1]).reshape(self.shape)

    def mean(self, numbers: Array) -> Array:
        """For each pair, the weighted mean of such a number; zero for one that the log lacks."""
        totals = self.total(self._weights * numbers)
        return np.asarray(totals / np.where(self.logged, self._totals, 1))

    def by_state(self, operation: np.ufunc, entries: Array) -> Array:
        """Each state's entries, combined by `np.add` or `np.maximum`."""
        return np.asarray(operation.reduceat(entries, self._starts))

    def spread(self, entries: Array, elsewhere: float) -> Array:
        """A row for each state and a column for each action."""
        table = np.full(self.shape, elsewhere, np.float64)
        table[self.listed] = entries
        return table

    def backup(self, values: Array) -> Array:
        """The mean of r + γ V(s') for each listed pair."""
        return self._completed(self._average @ self._targets(values))

    def moments(self, values: Array) -> tuple[Array, Array]:
        """The `backup`, and the variance of r + γ V(s') among each pair's transitions."""
        targets = self._targets(values)
        means = self._average @ targets
        # Not E[y²] - E[y]², whose rounding a square root blows up into a jitter that never settles.
        targets -= means.take(self._owners)
        return self._completed(means), self._noise + self._average @ np.square(targets, out=targets)

    def iterate(
        self, sweep: Callable[[Array], Array], values: Array, accelerate: bool
    ) -> tuple[Array, float]:
        """The values after an iteration's sweeps, and how far the last one moved them.

        Once the log's chain has mixed, each change is ρ times the one before, and the series is
        summed at once (Lyusternik 1947). At γ = 1 values that went too far might never come back.
        """
        change, leaps = np.zeros_like(values), accelerate and self.range.discount < ALMOST_ONE
        for left in reversed(range(SWEEPS)):
            before, earlier, values = values, change, self.range.clip(sweep(values))
            change = values - before
            if leaps and left:
                change *= 1 - DAMPING
                values = before + change
            if leaps and left % 10 == 1 and (size := earlier @ earlier):
                ratio = min(change @ earlier / size, DAMPING + (1 - DAMPING) * self.range.discount)
                misfit = abs(change - ratio * earlier).max()
                if ratio > 0 and LEAP_GAIN * misfit < (1 - ratio) * abs(change).max():
                    values = self.range.clip(values + change * ratio / (1 - ratio))
        return values, float(abs(change).max())

    def settled(self, change: float) -> bool:
        """Whether a sweep that moved the values this little ends the planning."""
        return change <= TOLERANCE * self.scale.unit + 1e-14 * abs(self.scale.centre)

    def table(self, known: Array, elsewhere: Array | float) -> Table:
        """A function of every state, with `elsewhere` in those that the log never acts in."""
        assert self.encoder.n_states is not None
        values = np.full((self.encoder.n_states, self.shape[1]), elsewhere)
        values[self.states] = known
        return Table(self.encoder, values)

    def _completed(self, centred: Array) -> Array:
        """A forced action that the log lacks there gets the worst value that it has anywhere.

        The worst state's value would be its own, and never leave the floor.
        """
        q: Array = self.scale.centre + centred
        if len(self._unlogged):
            q[self._unlogged] = np.delete(q, self._unlogged).max()
            worst = np.full(self.shape[1], q.max())
            np.minimum.at(worst, self._actions, q)
            q[self._unlogged] = worst[self._actions[self._unlogged]]
        return q

    def _targets(self, values: Array) -> Array:
        """r + γ V(s') for each outcome, less the centre."""
        ahead = np.append(values, [values.min(), self.scale.centre]) - self.scale.centre
        targets: Array = (self.range.discount * ahead).take(self._successors)
        targets += self._rewards
        return targets
