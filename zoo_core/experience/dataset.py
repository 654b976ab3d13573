"""A log of episodes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from zoo_core.arrays import Array, Tree
from zoo_core.envs.transitions import Transitions
from zoo_core.errors import InputError
from zoo_core.experience.horizons import effective_horizon
from zoo_core.spaces.naming import row_names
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
    groups: Array | None = None
    """For each episode, a rising number for its name in the log, where some share a name.

    The reader splits a person's rows at gaps and marked ends. The pieces are held out together,
    and count as one episode wherever enough of them must stand behind a figure.
    """
    calendar: Array | None = None
    """The time of each transition, where the log has one: a number, or a `datetime64`."""

    def __post_init__(self) -> None:
        if len(self.transitions) == 0:
            raise InputError("The dataset holds no transitions.")
        self.transitions = self.transitions[:]
        if not self.transitions.ended[-1]:
            self.transitions.truncated = np.append(self.transitions.truncated[:-1], True)
        for array in self.transitions.arrays().values():
            array.flags.writeable = False
        if self.groups is not None:
            self.groups = self.groups[: self.n_episodes]  # The transitions may have been cut short.
        if self.calendar is not None:
            self.calendar = self.calendar[: len(self)]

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

    @cached_property
    def group_starts(self) -> Array:
        """The position of each group's first transition. With no `groups`, that is `starts`."""
        if self.groups is None:
            return self.starts
        return self.starts[np.flatnonzero(np.diff(self.groups, prepend=-1))]

    @property
    def n_groups(self) -> int:
        """How many episodes the log names."""
        return len(self.group_starts)

    @property
    def guessed(self) -> bool:
        """Whether the spaces were made for a table's columns, where nothing declared them."""
        return "columns" in self.notes and not self.notes.get("declared")

    def column_name(self, column: int) -> str:
        """What the user calls a column of the observations' rows; a flag is `x is missing`."""
        return self._column_names[column]

    @cached_property
    def _column_names(self) -> list[str]:
        return row_names(self.spaces.observations, self.notes.get("columns", {}).get("obs", ()))

    def episode_numbers(self) -> Array:
        """The episode of each transition."""
        return np.repeat(np.arange(self.n_episodes), self.lengths)

    def group_numbers(self) -> Array:
        """The group of each transition, from 0."""
        return np.repeat(np.arange(self.n_groups), np.diff(self.group_starts, append=len(self)))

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
        steps = self.transitions[np.repeat(chosen, self.lengths)]
        groups = None if self.groups is None else self.groups[chosen]
        calendar = None if self.calendar is None else self.calendar[np.repeat(chosen, self.lengths)]
        return replace(self, transitions=steps, groups=groups, calendar=calendar)

    def held_out(self, share: float) -> Array:
        """Which episodes to keep from a learner: the same for every seed and algorithm.

        It is a `share` of the groups, unless they are too few to divide.
        """
        whole = self.n_groups >= MIN_EPISODES_TO_SPLIT
        units = self.group_numbers()[self.starts] if whole else np.arange(self.n_episodes)
        chosen = np.zeros(total := units[-1] + 1, bool)
        if share > 0 and total >= MIN_EPISODES_TO_SPLIT:
            count = min(max(round(share * total), 1), total - 1)
            chosen[np.random.default_rng(0).permutation(total)[:count]] = True
        return chosen[units]
