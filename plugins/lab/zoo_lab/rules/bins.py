"""The columns of a log in a few bins each, and the questions that those can answer."""

import itertools
from dataclasses import dataclass

import numpy as np

from zoo_core import Dataset
from zoo_core.arrays import Array
from zoo_core.experience import min_episodes, reached_range
from zoo_lab.rules.tree import Question

BINS, TAIL = 36, 2.5
"""Of equal counts. Towards either end they shrink by this factor, for the sake of rare rules."""
MOST_LABELS, ALL_SUBSETS = 24, 5
"""The commonest labels that a rule may name, and up to how many it tries every set of."""


@dataclass(frozen=True)
class Binned:
    """One column. Its last bin holds the missing numbers, or the labels that are never named."""

    column: int
    codes: Array
    edges: Array | None = None
    labels: Array | None = None
    flag: int | None = None

    @property
    def size(self) -> int:
        """How many bins there are."""
        return len(self.edges) + 2 if self.edges is not None else len(self._labels) + 1

    @property
    def _labels(self) -> Array:
        assert self.labels is not None
        return self.labels

    def histogram(self, rows: Array, statistics: Array) -> Array:
        """The sums of `statistics`, which has a column for each of the `rows`, by bin."""
        codes = self.codes[rows].astype(np.intp)
        return np.stack([np.bincount(codes, each, self.size) for each in statistics])

    def splits(self, histogram: Array) -> Array:
        """For each question worth asking of these rows, which bins say yes."""
        counts, bins = histogram[0], np.arange(self.size)
        filled = np.flatnonzero(counts[:-1])
        if self.edges is not None:
            splits = bins <= filled[:, None]
            if counts[-1]:
                splits = np.vstack([splits, splits | (bins == bins[-1])])
        elif len(filled) <= ALL_SUBSETS:
            splits = np.zeros((2 ** len(filled), self.size), bool)
            splits[:, filled] = list(itertools.product((False, True), repeat=len(filled)))
        else:  # For two actions, the best set is a run of the labels in the order of their gains.
            means = histogram[1:, filled] / counts[filled]
            means = means[np.argsort(-means.std(axis=1))[:3]]
            ranks = np.argsort(np.argsort(np.vstack([means, -means]), axis=1), axis=1)
            runs = (ranks[:, None] <= np.arange(len(filled))[:, None]).reshape(-1, len(filled))
            splits = np.zeros((len(runs), self.size), bool)
            splits[:, filled] = runs
        if self.edges is None and len(filled) and not counts[-1]:
            # The commonest label stays unnamed, so that a rare one is treated as it is.
            splits ^= splits[:, [counts.argmax()]] & (counts > 0)
            splits = np.unique(splits, axis=0)
        yes = splits @ counts
        return np.asarray(splits[(yes > 0) & (yes < counts.sum())])

    def question(self, split: Array) -> Question:
        """One of `splits`, about a row."""
        if self.edges is None:
            return Question(self.column, labels=sorted(self._labels[split[:-1]].tolist()))
        threshold = np.append(self.edges, np.inf)[split[:-1].sum() - 1]
        return Question(self.column, float(threshold), None, self.flag, bool(split[-1]))


def binned(data: Dataset, least: int, only: list[int] | None = None) -> list[Binned]:
    """Every column that varies, or `only` these. A label needs `least` rows to be named."""
    encoder, rows = data.spaces.observations, data.transitions.observations
    columns, pooled = [], encoder.pooled(rows)
    reach = np.array(reached_range(rows, data.group_starts, min_episodes(data)))
    for at in encoder.value_columns.tolist() if only is None else only:
        if encoder.categorical[at]:
            values = rows[:, at].astype(np.int64)
            counts = np.bincount(values, ~pooled[:, at])
            labels = np.argsort(-counts, kind="stable")[:MOST_LABELS]
            labels = labels[counts[labels] >= least]
            codes = np.full(len(counts), len(labels), np.uint8)
            codes[labels] = np.arange(len(labels))
            columns.append(Binned(at, codes[values], labels=labels))
        else:
            values, missing = rows[:, at].astype(np.float64), encoder.missing(rows, at)
            edges = _edges(values[~missing].clip(*np.sort(reach[:, at])), least)
            codes = np.where(missing, len(edges) + 1, edges.searchsorted(values)).astype(np.uint8)
            columns.append(Binned(at, codes, edges, flag=encoder.flags.get(at)))
    return [each for each in columns if np.ptp(each.codes)]


def _edges(values: Array, least: int) -> Array:
    """Round numbers near the quantiles. A bin includes its upper edge.

    The values stop where too few episodes go, so a rule can begin there and no further out.
    """
    sample = np.sort(values)
    points = np.unique(sample)
    if len(points) > BINS:
        tail = (len(sample) / BINS / TAIL ** np.arange(12)).astype(int)
        tail = np.append(tail[tail >= least / 2], 0)
        middle = (np.arange(BINS) + 0.5) * len(sample) / BINS
        points = np.unique(sample[np.r_[tail, middle[1:-1].astype(int), -1 - tail]])
    return np.array([round_between(*pair) for pair in itertools.pairwise(points.tolist())])


def round_between(low: float, high: float) -> float:
    """The number with the fewest digits, from `low` up to but not including `high`."""
    if low >= high:
        return low
    coarsest = int(np.floor(np.log10(high - low))) + 1
    rounded = (round((low + high) / 2, digits - coarsest) for digits in range(4))
    return next((each + 0.0 for each in rounded if low <= each < high), low)
