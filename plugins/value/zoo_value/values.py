"""What values can be, and how to take the best of them."""

import functools
import math

import numpy as np

from zoo_core import DatasetSource, Source
from zoo_core.arrays import Array, masked
from zoo_core.errors import Diverged
from zoo_core.mdp import EPISODE_CAP

RUNAWAY = 100
"""Estimates have diverged once they are this many times what any value could be."""


def best_values(q: Array, masks: Array | None) -> Array:
    """V(s) = max_a Q(s, a). Column by column, since NumPy is slow along a short axis."""
    values: Array = functools.reduce(np.maximum, masked(q, masks).T)
    return values


def horizon(source: Source) -> float:
    """The sum of all discounts, or with no discount the length of a long episode."""
    return 1 / (1 - source.discount) if source.discount < 1 else EPISODE_CAP


def steps_to_forget(source: Source, share: float) -> int:
    """The K with discount^K <= share, or with no discount the length of an episode."""
    if source.discount == 1:
        return source.episode_limit or EPISODE_CAP
    return math.ceil(math.log(share) / math.log(source.discount)) if source.discount else 1


def longest_episode(source: Source) -> int:
    """The steps of the log's longest episode, or the MDP's own limit; 0 if it states none."""
    if isinstance(source, DatasetSource):
        return int(source.data.lengths.max())
    return 0 if source.episode_limit == EPISODE_CAP else source.episode_limit or 0


def check_bounded(estimate: float, possible: float, cure: str) -> None:
    """Stop a learner whose estimates have left what is `possible` far behind."""
    if not estimate <= RUNAWAY * possible:
        size = f"reached {estimate:.3g}" if math.isfinite(estimate) else "overflowed"
        raise Diverged(
            f"The learner diverged: its values {size}, where the rewards and the initial values "
            f"explain at most {possible:.3g}. {cure}"
        )
