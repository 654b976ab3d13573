"""Random MDPs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo_core import InputError, TabularMDP
from zoo_core.arrays import Array, Rng, require_memory
from zoo_problems.arguments import Count, Natural, checked
from zoo_problems.tables import matrix_features, require_room, tabulate


class Garnet(TabularMDP):
    """Each action leads to a few random states, and pays a number between 0 and 1."""

    discount = 0.95
    max_episode_steps = 100

    @checked
    def __init__(
        self,
        states: Count = 50,
        actions: Count = 4,
        successors: Count = 2,
        n_features: Natural = 6,
        seed: Natural = 0,
    ) -> None:
        if successors > states:
            raise InputError(f"successors is {successors}, and there are only {states} states.")
        require_room(states, actions, successors)
        require_memory(states * n_features * 50, f"{n_features:,} features of {states:,} states")
        rng = np.random.default_rng(seed)
        there = distinct(states, successors, states * actions, rng).reshape(states, actions, -1)
        probabilities = rng.dirichlet(np.ones(successors), (states, actions))
        super().__init__(tabulate(there, probabilities, rng.random((states, actions, 1))))
        self.features = rng.random((states, n_features))

    def preset(self, algorithm: str) -> Mapping[str, Any]:
        """The random features, which are poor on purpose."""
        return matrix_features(self.features) if self.features.size else {}


def distinct(population: int, size: int, count: int, rng: Rng) -> Array:
    """`count` uniform subsets of `size` numbers each, by Floyd's algorithm."""
    chosen = np.empty((count, size), np.int64)
    for column, top in enumerate(range(population - size, population)):
        drawn = rng.integers(top + 1, size=count)
        taken = (chosen[:, :column] == drawn[:, None]).any(axis=1)
        chosen[:, column] = np.where(taken, top, drawn)
    return chosen
