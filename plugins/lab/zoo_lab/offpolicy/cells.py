"""Divides a log's states and actions into cells, in which a model is constant or linear."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.cluster.vq import kmeans2, vq

from zoo_core.arrays import Array, Rng
from zoo_lab.offpolicy.log import Choices, Log, States, distinct

SAMPLE_ROWS = 20_000
MOST_COLUMNS = 24
FEW = 2
"""With fewer steps than this, a cell's noise cannot be measured, so the cell is unknown."""
SMALLEST = 0.25
MOST_LEVELS = 200
"""Real-valued observations with no more distinct values than this may get a table."""
REACH = 1.25
"""How many of its radii an action may lie from the centre of its cell."""
EXACT_STEPS, CONSTANT_STEPS, LINEAR_STEPS = 5, 20, 15
"""The steps that each parameter of a model should have."""
MOST_CONSTANT, MOST_LINEAR, MOST_ACTION_CELLS = 400, 100, 16


@dataclass(frozen=True)
class Partition:
    """The cell of each point (-1 for none), and where in its cell the point lies."""

    cells: Array
    offsets: Array
    unexplained: float = 0.0
    """The largest share of a column's variance that the cells do not explain."""

    @classmethod
    def exact(cls, cells: Array) -> "Partition":
        """Each distinct point is a cell."""
        return cls(cells, np.empty((len(cells), 0)))

    @classmethod
    def clustered(cls, points: Array, logged: Array, count: int, rng: Rng) -> "Partition":
        """By k-means on the points at the positions `logged`."""
        sample = points[rng.choice(logged, min(len(logged), SAMPLE_ROWS), replace=False)]
        with warnings.catch_warnings(action="ignore"):  # An empty cluster does no harm.
            centres, _ = kmeans2(sample, sample[: max(count, 1)], iter=6, minit="matrix")
        # A cell far smaller than the rest would lack actions by accident.
        sizes = np.bincount(vq(sample, centres)[0], minlength=len(centres))
        centres = centres[sizes >= SMALLEST * sizes.mean()]
        cells = vq(points, centres)[0].astype(np.int64)
        offsets = points - centres[cells]
        variances, squares = points[logged].var(axis=0), np.mean(offsets[logged] ** 2, axis=0)
        unexplained = float(np.max(squares / np.where(variances > 1e-12, variances, 1)))
        typical = np.sqrt(squares)
        return cls(cells, offsets / np.where(typical > 1e-6, typical, np.inf), unexplained)

    def within_reach(self, logged: Array) -> "Partition":
        """With no cell for a point that is further out than any logged one of its cell."""
        distances = np.linalg.norm(self.offsets, axis=1)
        radii = np.zeros(self.cells.max() + 1)
        np.maximum.at(radii, self.cells[logged], distances[logged])
        near = distances <= REACH * radii[self.cells] + 1e-9
        return Partition(np.where(near, self.cells, -1), self.offsets, self.unexplained)


@dataclass(frozen=True)
class Design:
    """Sparse features with a block of `width` columns for each pair of cells.

    A block holds a one, and then the offsets if the model is linear. Block 0 is every pair
    that the log has too little of.
    """

    taken: Any
    """φ(s, a) of each step."""
    chosen: Any
    """The policy's mean φ(s, ·) in each state."""
    width: int
    unexplained: float


class Layout:
    """A log's states and actions as points, from which designs are made."""

    def __init__(self, log: Log, states: States, choices: Choices, rng: Rng) -> None:
        self.here, self.choices, self.rng = states.here, choices, rng
        self.n_steps, self.n_states = len(log.steps), len(states.rows)
        encoder, decoder = log.dataset.spaces.observations, log.dataset.spaces.actions
        # The logged actions, then the policy's.
        actions = np.concatenate([log.steps.actions, choices.actions])
        self.logged = np.arange(self.n_steps)
        self.action_numbers = distinct(actions)[1] if decoder.shape else actions
        self.action_points = _standardised(actions, self.logged) if decoder.continuous else None
        highest = self.action_numbers.max()
        taken = np.bincount(self.action_numbers[: self.n_steps], minlength=highest + 1)
        self.n_actions = int(np.count_nonzero(taken))
        if decoder.continuous:
            self.n_actions = int(np.clip(self.n_steps**0.25, 2, MOST_ACTION_CELLS))
        never = (taken[self.action_numbers[self.n_steps :]] == 0) & (not decoder.continuous)
        self.untried = np.bincount(choices.states, choices.probabilities * never)[self.here].mean()
        """The policy's probability of an action that the log never takes, in the log's states."""
        nameless = encoder.width == 1 and encoder.categorical[0]
        well_known = self.n_states * self.n_actions * EXACT_STEPS <= self.n_steps
        well_known &= encoder.n_states is not None or self.n_states <= MOST_LEVELS
        self.points: Array | None = None
        """None where each state is a cell of its own."""
        self.projected = False
        numeric = int(np.sum(~encoder.categorical)) + log.clocked
        kinds = min(np.prod(encoder.high[encoder.categorical] + 1), self.n_steps)
        self.enough = int(2 * kinds * (self.n_steps / kinds) ** (numeric / (numeric + 2)))
        """The cells beyond which noise grows faster than bias shrinks."""
        if not (nameless or well_known):
            self.projected = encoder.size > MOST_COLUMNS
            self.points = self._points(log, states)

    @property
    def exact(self) -> bool:
        """Whether a model needs no approximation."""
        return self.points is None and self.action_points is None

    def design(self, linear: bool, with_actions: bool = True) -> Design:
        """Many cells with a constant each, or fewer with a linear function each.

        Without actions it describes the logged policy, whatever that was.
        """
        real = self.action_points if with_actions else None
        n_actions = max(self.n_actions // 3, 1) if linear and real is not None else self.n_actions
        varying = [each for each in (self.points, real) if linear and each is not None]
        width = 1 + sum(each.shape[1] for each in varying)
        if self.points is None:
            state_cells = Partition.exact(np.arange(self.n_states))
        else:
            share = n_actions * width * (LINEAR_STEPS if linear else CONSTANT_STEPS)
            most = MOST_LINEAR if linear else MOST_CONSTANT
            count = min(self.n_steps // share, self.enough, most)
            state_cells = Partition.clustered(self.points, self.here, count, self.rng)
        if real is None:
            actions = Partition.exact(self.action_numbers * with_actions)
        else:
            actions = Partition.clustered(real, self.logged, n_actions, self.rng)
            actions = actions.within_reach(self.logged)
        at = np.concatenate([self.here, self.choices.states])
        pairs = state_cells.cells[at] * (actions.cells.max() + 1) + actions.cells
        pairs_logged, counts = np.unique(pairs[: self.n_steps], return_counts=True)
        known = np.append(-1, pairs_logged[counts >= FEW])
        blocks = np.searchsorted(known, pairs).clip(max=len(known) - 1)
        blocks[(known[blocks] != pairs) | (actions.cells < 0)] = 0
        values = np.ones((len(at), 1))
        if linear:
            values = np.hstack([values, state_cells.offsets[at], actions.offsets])
        features = _block_rows(values, blocks, len(known))
        places = (self.choices.states, np.arange(len(at) - self.n_steps))
        chosen = sparse.csr_array((self.choices.probabilities, places)) @ features[self.n_steps :]
        unexplained = max(state_cells.unexplained, actions.unexplained)
        return Design(features[: self.n_steps], chosen, width, unexplained)

    def _points(self, log: Log, states: States) -> Array:
        """Numbers in units of their deviation, and categories one-hot."""
        encoder = log.dataset.spaces.observations
        sample = states.rows[self.rng.choice(self.here, min(self.n_steps, 2000))]
        numbers = sample[:, ~encoder.categorical].astype(np.float64)
        centre, scale = np.zeros(encoder.size), np.ones(encoder.size)
        centre[: numbers.shape[1]], scale[: numbers.shape[1]] = _moments(numbers)
        axes = np.eye(encoder.size) if not self.projected else None
        if axes is None:
            vectors = (encoder.vectors(sample[:500], np.float64) - centre) / scale
            axes = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)[2][:MOST_COLUMNS].T
        pieces = np.array_split(states.rows, 1 + self.n_states * encoder.size // 10**7)
        points = np.vstack(
            [(encoder.vectors(p, np.float64) - centre) / scale @ axes for p in pieces]
        )
        if states.times is None:
            return points
        return np.hstack([points, _standardised(states.times[:, None], self.here)])


def _moments(numbers: Array) -> tuple[Array, Array]:
    deviations = numbers.std(axis=0)
    return numbers.mean(axis=0), np.where(np.ptp(numbers, axis=0) > 0, deviations, 1.0)


def _standardised(numbers: Array, logged: Array) -> Array:
    centre, scale = _moments(numbers[logged].astype(np.float64))
    points: Array = (numbers - centre) / scale
    return points


def _block_rows(values: Array, blocks: Array, n_blocks: int) -> Any:
    count, width = values.shape
    columns = (blocks[:, None] * width + np.arange(width)).ravel()
    starts = np.arange(count + 1) * width
    return sparse.csr_array((values.ravel(), columns, starts), shape=(count, n_blocks * width))
