"""A log of episodes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from zoo_core.arrays import Array, Tree
from zoo_core.errors import InputError
from zoo_core.experience.horizons import effective_horizon
from zoo_core.experience.transitions import Transitions
from zoo_core.spaces.pair import Spaces

MIN_EPISODES_TO_SPLIT = 5


@dataclass(eq=False)
class Dataset:
    """Whole episodes, one after another, each in order and ending terminated or truncated.

    Its arrays are read-only.
    """

    transitions: Transitions
    spaces: Spaces
    notes: Mapping[str, Tree] = field(default_factory=dict)
    """How it was read, as a plain tree. Policies learned from it keep this in their origin."""

    def __post_init__(self) -> None:
        if len(self.transitions) == 0:
            raise InputError("The dataset holds no transitions.")
        self.transitions = self.transitions[:]
        if not self.transitions.ended[-1]:
            self.transitions.truncated = np.append(self.transitions.truncated[:-1], True)
        for array in self.transitions.arrays().values():
            array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.transitions)

    @cached_property
    def lengths(self) -> Array:
        """The number of transitions in each episode."""
        return np.diff(np.flatnonzero(self.transitions.ended), prepend=-1)

    @cached_property
    def starts(self) -> Array:
        """The position of each episode's first transition."""
        starts: Array = np.cumsum(self.lengths) - self.lengths
        return starts

    @property
    def n_episodes(self) -> int:
        """How many episodes there are."""
        return len(self.lengths)

    def times(self) -> Array:
        """The step number of each transition within its episode."""
        times: Array = np.arange(len(self)) - np.repeat(self.starts, self.lengths)
        return times

    def returns(self, discount: float = 1.0) -> Array:
        """The return of each episode."""
        return np.add.reduceat(self.transitions.rewards * discount ** self.times(), self.starts)

    def horizon(self, discount: float) -> float:
        """The `effective_horizon`, as these episodes show it."""
        rate = float(self.transitions.terminated.mean())
        return effective_horizon(discount, int(self.lengths.max()), rate)

    def select(self, chosen: Array) -> "Dataset":
        """The episodes for which `chosen` is true."""
        return replace(self, transitions=self.transitions[np.repeat(chosen, self.lengths)])

    def held_out(self, share: float) -> Array:
        """Which episodes to keep from a learner: the same for every seed and algorithm."""
        chosen = np.zeros(self.n_episodes, bool)
        if share > 0 and self.n_episodes >= MIN_EPISODES_TO_SPLIT:
            count = min(max(round(share * self.n_episodes), 1), self.n_episodes - 1)
            chosen[np.random.default_rng(0).permutation(self.n_episodes)[:count]] = True
        return chosen
