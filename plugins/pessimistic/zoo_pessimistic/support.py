"""What a log can vouch for: how many samples of an action lie near a state."""

from dataclasses import dataclass

import numpy as np

from zoo_approx import Forest, behaviour_trees
from zoo_core import Dataset
from zoo_core.arrays import Array, Rng
from zoo_core.experience import parts_of
from zoo_core.functions import Function, Table


@dataclass(eq=False)
class Penalised(Function):
    """`estimate - noise / √n - scale / n`, where `counts` gives n: a bound like Bernstein's."""

    kind = "penalised"

    estimate: Function
    counts: Function
    noise: float
    scale: float
    floor: float | None = None
    least: float = 1e-3
    """Stands in for a count of zero, so that penalties are finite."""

    def __call__(self, observations: Array) -> Array:
        """A lower bound for each action."""
        bounds = self.estimate(observations) - self.penalties(self.counts(observations))
        return np.asarray(bounds if self.floor is None else np.maximum(bounds, self.floor))

    def penalties(self, counts: Array) -> Array:
        """A standard error, and a term for samples that are too few to show one."""
        counts = np.maximum(counts, self.least)
        return np.asarray(self.noise / np.sqrt(counts) + self.scale / counts)


def local_counts(data: Dataset, rng: Rng) -> tuple[Function, list[int]]:
    """n(s, a), and the columns that it reads. For one column of labels, it is the plain count.

    Otherwise it is the action's share of N^⅔ rows, in a leaf of a tree that predicts the action.
    That may use any column, since one that decides only the action still limits the evidence.
    """
    steps, encoder = data.transitions, data.spaces.observations
    n_actions = data.spaces.actions.n_actions
    if encoder.width == 1 and encoder.categorical[0] and encoder.n_states:
        pairs = encoder.indices(steps.observations) * n_actions + steps.actions
        table = np.bincount(pairs, None, encoder.n_states * n_actions).reshape(-1, n_actions)
        return Table(encoder, table), [0]
    taken = steps.actions[:, None] == np.arange(n_actions)
    counts = behaviour_trees(data, taken * len(steps) ** (2 / 3), rng)
    forests = [part for part in parts_of(counts) if isinstance(part, Forest)]
    return counts, [column for forest in forests for column in forest.columns]
