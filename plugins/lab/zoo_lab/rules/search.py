"""The best trees of each size, by dynamic programming.

The last two levels are searched exactly, from joint histograms. Above them only a few questions
are followed: the best by that search of two levels, and the best for a regression tree. A greedy
search would not do, since a first question often changes no action until a second is asked.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from zoo_core.arrays import Array
from zoo_lab.rules.bins import Binned
from zoo_lab.rules.tree import Question, Rules

MOST_COLUMNS, FALSE_ALARMS, SCREEN_DEPTH = 7, 0.05, 5
FOLLOWED = 2
Found = dict[int, tuple[float, Rules]]
"""For a number of leaves, the best objective and its tree, whose outputs are still empty."""
LEAF = Rules(np.zeros(0))


def explained(sums: Array) -> Array:
    """The sum of squares that a leaf's means explain. The first of the `sums` counts the rows."""
    return np.asarray(np.square(sums[1:]).sum(axis=0) / np.maximum(sums[0], 1))


@dataclass(frozen=True)
class Search:
    """`statistics` has a row of ones, and then rows whose sums `objective` values a leaf by."""

    columns: Sequence[Binned]
    statistics: Array
    objective: Callable[[Array], Array]
    least: int
    """The fewest rows of a leaf."""
    most: int
    """The most leaves."""

    def best(self, rows: Array, depth: int) -> Found:
        """For these rows."""
        statistics = self.statistics[:, rows]
        found: Found = {1: (float(self.objective(statistics.sum(axis=1))), LEAF)}
        options = [
            (column, splits, histogram)
            for column in (self.columns if len(rows) >= 2 * self.least else ())
            if len(splits := column.splits(histogram := column.histogram(rows, statistics)))
        ]
        if not options:
            return found
        promises = []
        for (column, splits, histogram), sides in zip(
            options, self._second_questions(options, rows, statistics), strict=True
        ):
            own = [self._value(each) for each in _sides(histogram, splits)]
            for deeper in itertools.product((False, True), repeat=2):
                totals = sum(sides[i][0] if d else own[i] for i, d in enumerate(deeper))
                at = int(np.argmax(totals))
                if np.isfinite(value := np.asarray(totals)[at]):
                    branches = [
                        _stump(options, *sides[i][1][:, at]) if d else LEAF
                        for i, d in enumerate(deeper)
                    ]
                    self._offer(
                        found, 2 + sum(deeper), value, column.question(splits[at]), branches
                    )
            promises.append(np.maximum(own, [values for values, _ in sides]).sum(axis=0))
        if depth > 2:
            for column, split in self._followed(options, promises):
                answers = split[column.codes[rows]]
                yes, no = (self.best(rows[side], depth - 1) for side in (answers, ~answers))
                for (m, left), (n, right) in itertools.product(yes.items(), no.items()):
                    branches = [left[1], right[1]]
                    self._offer(found, m + n, left[0] + right[0], column.question(split), branches)
        return found

    def _offer(
        self, found: Found, size: int, value: float, question: Question, branches: list[Rules]
    ) -> None:
        if size <= self.most and value > found.get(size, (-np.inf,))[0]:
            found[size] = float(value), Rules(LEAF.outputs, question, branches)

    def _value(self, sums: Array) -> Array:
        return np.where(sums[0] >= self.least, self.objective(sums), -np.inf)

    def _second_questions(
        self, options: "Options", rows: Array, statistics: Array
    ) -> list[list[tuple[Array, Array]]]:
        """For each column, answer and split: the best value after one more question, and which."""
        best = [
            [(np.full(len(splits), -np.inf), np.zeros((2, len(splits)), int)) for _ in range(2)]
            for _, splits, _ in options
        ]
        codes = [column.codes[rows].astype(np.intp) for column, _, _ in options]
        for i, j in itertools.combinations_with_replacement(range(len(options)), 2):
            (one, down, one_sums), (other, across, other_sums) = options[i], options[j]
            cells, size = codes[i] * other.size + codes[j], one.size * other.size
            joint = np.stack([np.bincount(cells, each, size) for each in statistics])
            both = (down * 1.0) @ joint.reshape(-1, one.size, other.size) @ (across.T * 1.0)
            first, rest = (each[:, :, None] for each in _sides(one_sums, down))
            second = _sides(other_sums, across)[0][:, None]
            quarters = (both, first - both, second - both, rest - second + both)
            yy, yn, ny, nn = map(self._value, quarters)
            for own, partner, pair in (
                (i, j, (yy + yn, ny + nn)),
                (j, i, ((yy + ny).T, (yn + nn).T)),
            ):
                for (values, which), table in zip(best[own], pair, strict=True):
                    better = table.max(axis=1) > values
                    values[better] = table.max(axis=1)[better]
                    which[0, better], which[1, better] = partner, table.argmax(axis=1)[better]
        return best

    def _followed(self, options: "Options", promises: list[Array]) -> list[tuple[Binned, Array]]:
        order = np.argsort([-each.max() for each in promises], kind="stable")[:FOLLOWED]
        chosen = [(int(at), int(promises[at].argmax())) for at in order]
        fits = [_fit(histogram, splits, self.least) for _, splits, histogram in options]
        at = int(np.argmax([each.max() for each in fits]))
        return [
            (options[column][0], options[column][1][split])
            for column, split in dict.fromkeys([*chosen, (at, int(fits[at].argmax()))])
            if np.isfinite(promises[column][split])
        ]


Options = Sequence[tuple[Binned, Array, Array]]
"""Columns, each with its splits and its histogram."""


def screened(
    columns: Sequence[Binned], sample: Array, statistics: Array, least: int
) -> list[Binned]:
    """All if they are few. Else those that a regression tree splits on beyond chance, by effect."""
    if len(columns) <= MOST_COLUMNS:
        return list(columns)
    effects, nodes = np.zeros(len(columns)), [sample]
    for _ in range(SCREEN_DEPTH):
        parents, nodes = nodes, []
        for rows in parents:
            part = statistics[:, rows]
            histograms = [column.histogram(rows, part) for column in columns]
            splits = [c.splits(each) for c, each in zip(columns, histograms, strict=True)]
            fits = [_fit(*pair, least) for pair in zip(histograms, splits, strict=True)]
            # χ² with as many degrees of freedom as the statistics' covariance has directions.
            covariance = np.atleast_2d(np.cov(part[1:]))
            unit = np.square(covariance).sum() / max(np.trace(covariance), 1e-300)
            free = max(np.trace(covariance) / max(unit, 1e-300), 1)
            needed = unit * chdtri(free, FALSE_ALARMS / (len(columns) * 10))
            gains = [
                fit.max(initial=-np.inf)
                - unit * (np.count_nonzero(each[0]) - 2) * (c.edges is None)
                for c, fit, each in zip(columns, fits, histograms, strict=True)
            ]
            if gains[at := int(np.argmax(gains))] > max(needed, 1e-9 * effects.sum()):
                effects[at] += gains[at]
                answers = splits[at][fits[at].argmax()][columns[at].codes[rows]]
                nodes += [rows[side] for side in (answers, ~answers) if side.sum() >= 2 * least]
    return [columns[at] for at in np.argsort(-effects)[:MOST_COLUMNS] if effects[at] > 0]


def _sides(histogram: Array, splits: Array) -> tuple[Array, Array]:
    yes = histogram @ (splits.T * 1.0)
    return yes, histogram.sum(axis=1, keepdims=True) - yes


def _fit(histogram: Array, splits: Array, least: int) -> Array:
    """What each split explains, as in a regression tree."""
    yes, no = _sides(histogram, splits)
    gains = explained(yes) + explained(no) - explained(histogram.sum(axis=1))
    return np.where(np.minimum(yes[0], no[0]) >= least, gains, -np.inf)


def _stump(options: Options, column: int, split: int) -> Rules:
    binned, splits, _ = options[column]
    return Rules(LEAF.outputs, binned.question(splits[split]), [LEAF, LEAF])
