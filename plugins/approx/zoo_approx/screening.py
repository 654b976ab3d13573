"""Which columns of a log matter, by forward selection for an additive model of each action."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from zoo_approx.censoring import evenly_censored
from zoo_core import Dataset
from zoo_core.arrays import Array

MOST_KEPT, MOST_FOLLOWED, MOST_MASKS = 30, 12, 8
FALSE_ALARMS = 0.01
"""The probability that an outcome brings in a column which does not matter."""
LEAST_EFFECT = 1e-4
"""The share of an outcome's variance that a column has to explain."""
KNOT_SIDE = 10
"""The rows that a knot needs on either side."""
MOST_LEVELS, MOST_GROUPS, LEVEL_ROWS = 24, 16, 50
KNOT_ROWS = (300, 3000, 3000, 30_000, 30_000)
"""The rows from which a spline gets each further knot."""


@dataclass(frozen=True)
class Spline:
    """A few functions of one column: a line with hinges, or indicators of the common labels."""

    centre: float = 0.0
    scale: float = 1.0
    knots: Array | None = None
    levels: Array | None = None

    @classmethod
    def of(cls, values: Array, categorical: bool, rows: int | None = None) -> "Spline":
        """As flexible as a fit to that many `rows` can afford."""
        rows = len(values) if rows is None else rows
        if categorical:
            shares = np.bincount(values.astype(np.int64)) / len(values)
            order = np.argsort(-shares, kind="stable")[:MOST_LEVELS]
            common = order[shares[order] * rows >= min(LEVEL_ROWS, rows / 10)]
            return cls(levels=common[1:] if shares[common].sum() > 1 - 1e-9 else common)
        count = sum(rows >= each for each in KNOT_ROWS)
        knots = np.unique(np.quantile(values, np.linspace(0, 1, count + 2)[1:-1], method="lower"))
        if len(levels := np.unique(values[:: 1 + len(values) // 20_000])) <= count + 2:
            knots = levels
        sides = [min(np.mean(values < knot), np.mean(values > knot)) for knot in knots]
        knots = knots[np.array(sides) * rows >= KNOT_SIDE]
        return cls(float(values.mean()), float(values.std()) or 1.0, knots)

    def __call__(self, values: Array) -> Array:
        """Float32 of shape `(n, k)`. The line comes first."""
        if self.knots is None:
            return np.asarray(values[:, None] == self.levels, np.float32)
        columns = [values - self.centre, *(np.maximum(values - knot, 0) for knot in self.knots)]
        return np.asarray(np.stack(columns, axis=1) / self.scale, np.float32)


@dataclass(frozen=True)
class Outcome:
    """Something that each step leads to."""

    values: Array
    needs_successor: bool = False


class Screen:
    """The columns that predict the reward, the end, the masks, or the next value of such a column.

    Their positions in a row are `kept`, in the order in which they were found.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, steps = dataset, dataset.transitions
        self.categorical = dataset.spaces.observations.categorical
        self.kept: list[int] = []
        self.outcomes: list[Outcome] = []
        self._basis = [np.ones((len(steps), 1), np.float32)]
        self._solvers: dict[bool, list[tuple[Array, Array, Array]]] = {}
        actions = steps.actions.reshape(len(steps), -1)
        if dataset.spaces.actions.continuous:
            self._basis += [Spline.of(part, False)(part) for part in actions.T]
            self.groups = _bins(actions[:, 0], False) // 3
        else:
            keys = actions if actions.shape[1] > 1 else actions[:, 0]
            self.groups = _bins(np.unique(keys, axis=0, return_inverse=True)[1].ravel(), True)
            self.groups = self.groups.clip(max=MOST_GROUPS - 1)
        offsets = self.groups.astype(np.uint16) * (MOST_LEVELS + 1)
        self._cells = [
            offsets + each for each in map(_bins, steps.observations.T, self.categorical)
        ]
        """For each column, the group and the bin of each step."""
        self._counts: dict[bool, Array] = {}
        for outcome in self._outcomes():
            if len(outcome.values) and np.ptp(outcome.values):
                self.outcomes.append(outcome)
                self._explain(outcome)
                if len(self.outcomes) == 1:  # Columns that act only together show in the spread.
                    self._explain(replace(outcome, values=abs(self.residuals(outcome))))

    def rows(self, outcome: Outcome) -> Array | slice:
        """The steps that have this outcome."""
        return ~self.dataset.transitions.terminated if outcome.needs_successor else slice(None)

    def residuals(self, outcome: Outcome) -> Array:
        """What the additive model of the kept columns leaves of an outcome, or of rows of them."""
        if outcome.needs_successor not in self._solvers:
            design = np.hstack(self._basis)[self.rows(outcome)]
            groups, solvers = self.groups[self.rows(outcome)], []
            for members in (np.flatnonzero(groups == each) for each in np.unique(groups)):
                part = design[members].astype(np.float64)
                inverse = np.linalg.pinv(part.T @ part, 1e-12, hermitian=True)
                solvers.append((members, part, inverse))
            self._solvers[outcome.needs_successor] = solvers
        residuals = outcome.values.astype(np.float64)
        for members, part, inverse in self._solvers[outcome.needs_successor]:
            own = residuals.take(members, axis=-1)
            residuals[..., members] = own - (part @ (inverse @ (own @ part).T)).T
        return residuals

    def _outcomes(self) -> Iterator[Outcome]:
        steps = self.dataset.transitions
        yield Outcome(steps.rewards)
        yield Outcome(steps.terminated.astype(np.float64))
        if steps.terminated.all():
            return
        going = ~steps.terminated
        if steps.masks is not None and steps.next_masks is not None:
            varying = np.flatnonzero(steps.masks.any(axis=0) & ~steps.masks.all(axis=0))
            for at in varying[:MOST_MASKS]:
                yield Outcome(steps.next_masks[going, at] * 1.0, True)
        for rank, at in enumerate(self.kept):  # It grows meanwhile.
            if rank == MOST_FOLLOWED:
                return
            now, then = steps.observations[going, at], steps.next_observations[going, at]
            if not self.categorical[at]:
                changes = then.astype(np.float64) - now
                if np.ptp(changes) > 1e-6 * abs(changes).max():
                    yield Outcome(changes, True)
            else:
                for level in np.argsort(-np.bincount(now.astype(np.int64)), kind="stable")[:3]:
                    yield Outcome((then == level) * 1.0 - (now == level), True)

    def _explain(self, outcome: Outcome) -> None:
        observations = self.dataset.transitions.observations
        while len(self.kept) < min(MOST_KEPT, len(self._cells)):
            others = [at for at in range(len(self._cells)) if at not in self.kept]
            strengths = self._strengths(outcome, self.residuals(outcome), others)
            if not strengths.any():
                return
            # One at a time keeps proxies out. Many causes come in together, which saves passes.
            together = 1 + len(self.kept) // 8
            room = min(together, MOST_KEPT - len(self.kept), np.count_nonzero(strengths))
            for at in (others[each] for each in np.argsort(-strengths)[:room]):
                values = observations[:, at].astype(np.float64)
                self._basis.append(Spline.of(values, self.categorical[at])(values))
                self.kept.append(at)
            self._solvers.clear()

    def _strengths(self, outcome: Outcome, residuals: Array, columns: Sequence[int]) -> Array:
        """χ² of the residuals' means and trend by bin, pooled and for each action; 0 if noise."""
        rows, squares = self.rows(outcome), residuals**2
        groups, n_groups = self.groups[rows].astype(np.int64), int(self.groups.max()) + 1
        variances = np.bincount(groups, squares, n_groups) / np.bincount(
            groups, None, n_groups
        ).clip(1)
        variances = variances.clip(min=squares.mean() / 100)  # Below that lies rounding.
        least = max(LEAST_EFFECT * outcome.values.var() / max(squares.mean(), 1e-300), 0.0)
        threshold = ndtri(1 - FALSE_ALARMS / (4 * max(len(columns), 1)))
        if outcome.needs_successor not in self._counts:
            self._counts[outcome.needs_successor] = self._sums(range(len(self._cells)), rows, 1)[0]
        counts = self._counts[outcome.needs_successor][list(columns)]
        sums, spreads = self._sums(columns, rows, residuals, squares)
        # A bin without a rare event has no spread of its own.
        spreads = np.maximum(spreads, counts * variances[:, None])
        ranks = np.arange(MOST_LEVELS + 1)
        ranks = (ranks - (counts.sum(axis=1) @ ranks / len(residuals))[:, None])[..., None]
        tests = [(sums, spreads), (sums @ ranks, spreads @ ranks**2)]
        tests += [(a.sum(axis=1, keepdims=True), b.sum(axis=1, keepdims=True)) for a, b in tests]
        strengths = np.zeros(len(columns))
        for each, spread in tests:
            chi2 = np.sum(each**2 / np.where(spread > 0, spread, np.inf), axis=(1, 2))
            free = np.sum(spread > 0, axis=(1, 2)).clip(min=1)
            # Wilson and Hilferty's normal form of χ².
            z = (np.cbrt(chi2 / free) - 1 + 2 / (9 * free)) / np.sqrt(2 / (9 * free))
            shown = (chi2 - free > least * len(residuals)) & (z > threshold)
            strengths = np.maximum(strengths, np.where(shown, chi2 - free, 0.0))
        return strengths

    def _sums(self, columns: Sequence[int], rows: Array | slice, *values: Array | int) -> Array:
        """Of each of the `values` of these rows, by column, group and bin."""
        padded = np.zeros((len(values), len(self.groups)))
        for each, own in zip(padded, values, strict=True):
            each[rows] = own
        sums = np.empty((len(values), len(columns), int(self.groups.max()) + 1, MOST_LEVELS + 1))
        for at, column in enumerate(columns):
            cells = self._cells[column].astype(np.intp)
            for own, each in zip(sums[:, at], padded, strict=True):
                own.flat = np.bincount(cells, each, own.size)
        return sums


def relevant_columns(dataset: Dataset) -> list[int]:
    """The positions in a row of the columns that a `Screen` keeps.

    Learn from `evenly_censored(dataset)` too, or the records' end passes for a true one.
    """
    return Screen(evenly_censored(dataset)).kept


def _bins(values: Array, categorical: bool) -> Array:
    """The commonest labels and the rest; or eighths, with the far ends apart."""
    if categorical:
        labels = values.astype(np.int64)
        ranks = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))
        return np.asarray(ranks.clip(max=MOST_LEVELS)[labels], np.uint8)
    sample = values[:: 1 + len(values) // 20_000].astype(np.float64)
    edges = np.quantile(sample, [0.01, *np.arange(1, 8) / 8, 0.99], method="lower")
    edges = np.unique(np.append(edges, sample.min()))
    bins, values = np.zeros(len(values), np.uint8), np.ascontiguousarray(values)
    for edge in edges.astype(values.dtype):  # For so few, quicker than a search.
        bins += values > edge
    return bins
