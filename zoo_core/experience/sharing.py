"""Arithmetic for figures that may be shared: those that enough episodes of a log stand behind."""

from collections.abc import Iterator, Mapping

import numpy as np

from zoo_core.arrays import Array
from zoo_core.experience.dataset import Dataset
from zoo_core.storage.parts import Part

THRESHOLD = "min_episodes"
"""The key, in a dataset's notes, of `min_episodes`."""


def min_episodes(log: Dataset) -> int:
    """How many episodes must stand behind what is kept of a run's log; 1 for any other log."""
    return int(log.notes.get(THRESHOLD, 1))


def episodes_in(cells: Array, episodes: Array, size: int) -> Array:
    """How many different `episodes` have a row in each of the `cells`, from 0 to `size - 1`."""
    pairs = np.sort(episodes.astype(np.int64) * size + cells.astype(np.int64))
    return np.bincount(pairs[np.diff(pairs, prepend=-1) != 0] % size, minlength=size)


def reached_range(values: Array, starts: Array, count: int) -> tuple[Array, Array]:
    """For each column, how low and high `count` of the episodes at `starts` go. They may cross."""
    at = min(count, len(starts)) - 1
    low = np.partition(np.minimum.reduceat(values, starts), at, axis=0)[at]
    high = np.partition(np.maximum.reduceat(values, starts), -1 - at, axis=0)[-1 - at]
    return low.astype(np.float64), high.astype(np.float64)


def round_up(values: Array | float, size: Array | float, digits: int) -> Array:
    """`values` up to the precision of the first `digits` of `size`; unchanged where it is zero."""
    size = np.abs(size)
    step = 10.0 ** (np.floor(np.log10(np.where(size > 0, size, 1))) + 1 - digits)
    # A value that is a multiple but for rounding stays as it is.
    rounded = np.ceil(values / step - 1e-9) * step
    return np.where((size > 0) & (abs(rounded - values) > 1e-9 * step), rounded, values)


def round_inwards(low: Array, high: Array) -> tuple[Array, Array]:
    """The range from `low` to `high`, at most a hundredth narrower, to end on no one's value."""
    return round_up(low, high - low, 3), 0.0 - round_up(-high, high - low, 3)


def parts_of(value: object) -> Iterator[Part]:
    """Every part inside a part, a list or a mapping."""
    if isinstance(value, Part):
        yield value
        value = value.fields()
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from parts_of(item)
