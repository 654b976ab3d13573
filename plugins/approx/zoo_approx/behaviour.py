"""Where a log's actions are taken."""

import math

from zoo_approx.boosting import BoostedTrees
from zoo_core import Dataset
from zoo_core.arrays import Array, Rng
from zoo_core.experience import min_episodes
from zoo_core.functions import Function

MOST_ROWS, LEAVES, SIGNIFICANCE = 30_000, 64, 25.0
"""Noise reaches that χ² in few columns."""


def leaf_episodes(data: Dataset) -> int:
    """The episodes of `data` that a leaf must hold; one, if that would leave hardly any splits."""
    return min_episodes(data) if data.n_groups >= 5 * min_episodes(data) else 1


def behaviour_trees(data: Dataset, targets: Array, rng: Rng) -> Function:
    """One tree for each column of `targets`, which describe the action of each step of `data`."""
    some, categorical = rng.permutation(len(data))[:MOST_ROWS], data.spaces.observations.categorical
    tree = BoostedTrees(categorical, 1, LEAVES, math.isqrt(len(some)), 1.0, SIGNIFICANCE)
    tree = tree.on_episodes(data.group_numbers()[some], leaf_episodes(data))
    return tree.prepare(data.transitions.observations[some])(targets[some], rng)
