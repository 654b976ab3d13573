"""Finite horizons: a function for each step, and the regression that fits them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from zoo_approx.features import Features, Stack
from zoo_approx.regressors import Regressor, Solver
from zoo_approx.subsets import OnColumns
from zoo_core import Part
from zoo_core.arrays import Array, Rng
from zoo_core.functions import Function, Table
from zoo_core.spaces import Encoder

STEP_SAMPLES = 500
"""From samples, a step with fewer than this shares its fit with those that follow it."""


@dataclass(eq=False)
class Clock(Part):
    """A `column` that rises by one at every step, from `first`, through `length` stages."""

    kind = "clock"

    column: int
    first: float
    length: int

    def __call__(self, rows: Array) -> Array:
        """The stage of each row, from 0. It may lie outside the horizon."""
        return np.asarray(np.rint(rows[:, self.column] - self.first).astype(np.int64))


@dataclass(eq=False)
class Staged(Function):
    """One of the `functions` for each stage of the `clock`. The nearest serves any other stage.

    `starts` has the first stage of each; by default they serve the last stages, one each.
    """

    kind = "staged"

    clock: Clock
    functions: list[Function]
    starts: list[int] | None = None

    @property
    def first_stages(self) -> Sequence[int]:
        """The `starts`, or their default."""
        return self.starts or range(self.clock.length - len(self.functions), self.clock.length)

    def __call__(self, observations: Array) -> Array:
        """Give each row to its stage's function."""
        stages = np.searchsorted(self.first_stages[1:], self.clock(observations), "right")
        order = np.argsort(stages, kind="stable")
        used = np.unique(stages) if len(stages) else [0]
        outputs = [self.functions[each](observations[stages == each]) for each in used]
        return np.concatenate(outputs)[np.argsort(order)]


def state_rows(rows: Array, encoder: Encoder) -> Array:
    """The rows of `encoder.without_step`, from `rows` with a deadline."""
    return rows[:, 1:].astype(encoder.without_step.dtype)


def by_step(encoder: Encoder, functions: Sequence[Function], starts: Sequence[int]) -> Function:
    """One function of rows with a deadline, from `functions` of the state alone.

    `starts` has the first step of each. Tables merge into one, which loads with the core alone.
    """
    length, states = (encoder.deadline or 0) + 1, encoder.without_step
    tables = [each.values for each in functions if isinstance(each, Table)]
    if len(tables) == len(functions) and encoder.n_states:
        owners = np.searchsorted(starts[1:], np.arange(length), "right")
        return Table(encoder, np.concatenate([tables[each] for each in owners]))
    columns = list(range(1, encoder.width))
    stages: list[Function] = [OnColumns(each, columns, states) for each in functions]
    return Staged(Clock(0, 0.0, length), stages, list(starts))


@dataclass(frozen=True)
class ByStep(Regressor):
    """Fits a `regressor` of the state to each step, or to neighbours that have `least` rows."""

    regressor: Regressor
    encoder: Encoder
    least: int
    starts: tuple[int, ...] = (0,)

    @property
    def features(self) -> Features | None:
        """What each step's fit is linear in, if it is."""
        return getattr(self.regressor, "features", None)

    def fitted(self, rows: Array) -> Self:
        """Groups the steps once for all actions, whose values must be of the same steps."""
        starts, held, left = [0], 0, len(rows)
        for step, count in enumerate(np.bincount(rows[:, 0].astype(np.int64)).tolist()):
            if min(held, left) >= self.least:
                starts, held = [*starts, step], 0
            held, left = held + count, left - count
        regressor = self.regressor.fitted(state_rows(rows, self.encoder))
        return replace(self, regressor=regressor, starts=tuple(starts))

    def solver(self, rows: Array, weights: Array, share: float) -> Solver:
        """One for each group that has rows."""
        owners = np.searchsorted(self.starts[1:], rows[:, 0], "right")
        edges = np.bincount(owners, minlength=len(self.starts)).cumsum()[:-1]
        groups = np.split(np.argsort(owners, kind="stable"), edges)
        states = state_rows(rows, self.encoder)
        solvers = [
            self.regressor.solver(
                states[at], weights[at] / weights[at].mean(), share * len(at) / len(rows)
            )
            if len(at)
            else None
            for at in groups
        ]

        def fit(targets: Array, rng: Rng, unseen: float | None) -> Function:
            mean = np.average(targets, axis=0, weights=weights)
            constant = Stack((mean if unseen is None else np.full(len(mean), unseen)).tolist())
            pairs = zip(solvers, groups, strict=True)
            fits = [solve(targets[at], rng, unseen) if solve else constant for solve, at in pairs]
            return by_step(self.encoder, fits, self.starts)

        return fit
