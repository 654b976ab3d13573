"""Maxima of action values, how far ahead they look, and how many samples they need."""

import functools
import math

import numpy as np

from zoo_approx import suits_a_table
from zoo_core import Source
from zoo_core.arrays import Array, masked, require_memory
from zoo_core.experience import steps_to_forget
from zoo_core.spaces import Spaces


def best_values(q: Array, masks: Array | None) -> Array:
    """V(s) = max_a Q(s, a). Column by column, since NumPy is slow along a short axis."""
    values: Array = functools.reduce(np.maximum, masked(q, masks).T)
    return values


def lookahead(source: Source, share: float) -> int:
    """The steps after which only this share of a value is left."""
    return steps_to_forget(source.discount, share) or math.ceil(source.horizon)


def count_samples(wanted: int | None, spaces: Spaces, usual: int, for_each_pair: int) -> int:
    """What the user wants; or the usual count, and more where a table has many cells to fill."""
    encoder = spaces.observations
    pairs = (encoder.n_states or 0) * spaces.actions.n_actions * suits_a_table(encoder)
    count = wanted or max(usual, min(for_each_pair * pairs, 100 * usual))
    require_memory(count * (32 * encoder.width + 64), f"{count:,} samples")
    return count
