"""What values can be, and how to take the best of them."""

import functools
import math

import numpy as np

from zoo_core import DatasetSource, Source
from zoo_core.arrays import Array, masked
from zoo_core.experience import steps_to_forget
from zoo_core.mdp import EPISODE_CAP


def best_values(q: Array, masks: Array | None) -> Array:
    """V(s) = max_a Q(s, a). Column by column, since NumPy is slow along a short axis."""
    values: Array = functools.reduce(np.maximum, masked(q, masks).T)
    return values


def lookahead(source: Source, share: float) -> int:
    """The steps after which only this share of a value is left."""
    return steps_to_forget(source.discount, share) or math.ceil(source.horizon)


def longest_episode(source: Source) -> int:
    """The steps of the log's longest episode, or the MDP's own limit; 0 if it states none."""
    if isinstance(source, DatasetSource):
        return int(source.data.lengths.max())
    return 0 if source.episode_limit == EPISODE_CAP else source.episode_limit or 0
