"""A log of episodes."""

import glob
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from zoo_core.arrays import Array, Tree
from zoo_core.catalogue import install_command
from zoo_core.code import refuse_in_memory
from zoo_core.columns import Columns
from zoo_core.errors import InputError
from zoo_core.registry import load_target, registry
from zoo_core.spaces import Spaces
from zoo_core.transitions import Transitions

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


def load_dataset(
    source: object, columns: Columns | None = None, spaces: Spaces | None = None
) -> Dataset:
    """Read a file, a folder, a glob, a DataFrame or arrays, through the plugin that knows it."""
    if isinstance(source, Dataset):
        from zoo_core.pooling import recode

        return source if spaces is None else recode(source, spaces)
    if isinstance(source, str | os.PathLike):
        refuse_in_memory(str(source))
        source = Path(source).expanduser()
        if not (source.exists() or any(glob.iglob(str(source), recursive=True))):  # noqa: PTH207 - it may be absolute.
            raise InputError(f"There is no dataset at {source}.")
    formats = registry().formats.all()
    if not formats:
        raise InputError(f"Reading a dataset needs the data plugin: {install_command('data')}")
    for candidate in formats:
        if candidate.accepts(source):
            dataset: Dataset = load_target(candidate.target)(source, columns or Columns(), spaces)
            return dataset
    if isinstance(source, Path) and not source.exists():
        raise InputError(f"{source} matches no Parquet files, and only those are read as parts.")
    what = source if isinstance(source, Path) else f"A {type(source).__name__}"
    raise InputError(f"{what} is in no known format: {', '.join(f.name for f in formats)}.")
