"""Many backups at the cost of one, by adaptive aggregation (Bertsekas and Castañon 1989)."""

import numpy as np

from zoo_approx import BoostedTrees
from zoo_core import Dataset
from zoo_core.arrays import Array, Rng

CELLS, DRAWS, CELL_DRAWS = 64, 20_000, 20
"""The most cells, the visits that are drawn to find them, and the fewest of those in a cell."""
MOST_IMPROVEMENTS = 30


class LoggedStates:
    """A log's states that differ in some `columns` or in their masks, and its steps between them.

    Step `i` goes from `rows[here[i]]` to `rows[there[i]]`.
    """

    def __init__(self, data: Dataset, columns: list[int], rng: Rng) -> None:
        steps, spaces = data.transitions, data.spaces
        rows = np.vstack([steps.observations, steps.next_observations])
        given = [each for each in (steps.masks, steps.next_masks) if each is not None]
        masks = np.vstack(given) if given else None
        keys = np.ascontiguousarray(rows[:, columns]).view(np.uint8)
        keys = keys if masks is None else np.hstack([keys, np.packbits(masks, axis=1)])
        _, first, places, self.visits = np.unique(
            keys.view(f"V{keys.shape[1]}")[:, 0], True, True, True
        )
        self.here, self.there = places.reshape(2, -1)
        self.rows, self.masks = rows[first], None if masks is None else masks[first]
        self.actions, self.inputs = steps.actions, self.rows[:, columns]
        tree = BoostedTrees(spaces.observations.categorical[columns], 1, CELLS, CELL_DRAWS, 1.0)
        self.drawn = rng.choice(places, DRAWS)
        self.partition = tree.prepare(self.inputs[self.drawn])

    def look_ahead(self, q: Array, values: Array, discounts: Array, rng: Rng) -> Array:
        """Where further backups would take `values`, of which `q` is one. Forbidden q are -inf.

        A tree's leaves are cells of similar states. Each cell's values move by the d that solves
        d = mean(max_a [q + γ P d] - values), where P is how the log moved between cells.
        So values that a backup leaves unchanged stay as they are.
        """
        leaves = self.partition(q[self.drawn].max(axis=1), rng)(self.inputs)[:, 0]
        cells = np.unique(leaves, return_inverse=True)[1]
        size, n_actions = cells.max() + 1, q.shape[1]
        pairs = cells[self.here] * n_actions + self.actions
        flows = np.bincount(pairs * size + cells[self.there], discounts, size * n_actions * size)
        flows = flows.reshape(size, n_actions, size)
        counts = np.bincount(pairs, None, size * n_actions).reshape(size, n_actions, 1)
        # With one more step, like the whole log's, a few rows cannot make a cell look absorbing.
        moves = (flows + flows.sum(axis=(0, 1)) / len(pairs)) / (counts + 1)

        shares = self.visits / np.bincount(cells, self.visits)[cells]
        greedy, ahead = np.full(len(q), -1), q
        for _ in range(MOST_IMPROVEMENTS):  # Policy iteration.
            greedy, before = ahead.argmax(axis=1), greedy
            if np.array_equal(greedy, before):
                break
            mix = np.bincount(cells * n_actions + greedy, shares, size * n_actions)
            chain = np.einsum("ca,cad->cd", mix.reshape(size, n_actions), moves)
            residuals = np.bincount(cells, shares * (q[np.arange(len(q)), greedy] - values))
            ahead = q + (moves @ np.linalg.solve(np.eye(size) - chain, residuals))[cells]
        return np.asarray(ahead.max(axis=1))
