"""Turns columns into the small codes that trees split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from zoo_approx.growing import MOST_CODES
from zoo_core.arrays import Array

MOST_LABELS = 8 * (MOST_CODES - 1)


@dataclass(frozen=True)
class Input:
    """What the trees see of a column: a code for each bin between `edges`."""

    column: int
    edges: Array
    codes: Array
    categorical: bool

    def __call__(self, rows: Array) -> Array:
        """The code of each row."""
        return self.codes[self.edges.searchsorted(rows[:, self.column])]


def inputs_of(rows: Array, categorical: Array, rounded: bool = True) -> list[Input]:
    """Labels come first, and so win ties. Edges that are not `rounded` lie halfway."""
    found = [each for at in np.flatnonzero(categorical) for each in _labels(int(at), rows[:, at])]
    return found + [_numbers(int(at), rows[:, at], rounded) for at in np.flatnonzero(~categorical)]


def codes_of(rows: Array, inputs: Sequence[Input]) -> Array:
    """Of shape `(rows, inputs)`."""
    return np.column_stack([each(rows) for each in inputs])


def _numbers(column: int, values: Array, rounded: bool) -> Input:
    """Bins of equal mass. An edge is a round number between two values, and so is no one's."""
    points = np.unique(values).astype(np.float64)
    if len(points) > MOST_CODES:
        ranks = (np.arange(MOST_CODES) + 0.5) * len(values) / MOST_CODES
        points = np.unique(np.sort(values)[ranks.astype(np.int64)]).astype(np.float64)
    halves = np.diff(points) / 2
    steps = 10.0 ** np.floor(np.log10(halves).clip(min=-300))
    middles = np.round((points[:-1] + halves) / steps) * steps if rounded else points[:-1] + halves
    edges = np.where((points[:-1] <= middles) & (middles < points[1:]), middles, points[:-1])
    return Input(column, edges, np.arange(len(points), dtype=np.uint8), False)


def _labels(column: int, values: Array) -> Iterator[Input]:
    """The commonest labels, in as many inputs as they need. Code 0 stands for all others."""
    labels, counts = np.unique(values, return_counts=True)
    labels = labels[np.argsort(-counts, kind="stable")[:MOST_LABELS]]
    for start in range(0, len(labels), MOST_CODES - 1):
        some = labels[start : start + MOST_CODES - 1]
        edges = np.union1d(some - 0.5, some + 0.5)
        codes = np.zeros(len(edges) + 1, np.uint8)
        codes[edges.searchsorted(some)] = np.arange(1, len(some) + 1)
        yield Input(column, edges, codes, True)
