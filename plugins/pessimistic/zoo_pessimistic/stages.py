"""Finite horizons, where one column of the observation counts the steps."""

from dataclasses import dataclass

import numpy as np

from zoo_core import InputError, Part, Transitions
from zoo_core.arrays import Array
from zoo_core.errors import did_you_mean
from zoo_core.functions import Function
from zoo_core.spaces import Encoder


@dataclass(eq=False)
class Clock(Part):
    """A column that rises by one at every step, from `first`, through `length` stages."""

    kind = "clock"

    column: int
    first: float
    length: int

    def __call__(self, rows: Array) -> Array:
        """The stage of each row, from 0. It may lie outside the horizon."""
        return np.asarray(np.rint(rows[:, self.column] - self.first).astype(np.int64))


def find_clock(name: int | str, encoder: Encoder, steps: Transitions, horizon: int | None) -> Clock:
    """The clock that a setting names, by its position or its key, checked against the log."""
    leaves = zip(encoder.leaves, encoder.blocks, strict=True)
    keys = {str(leaf.path[-1]): at.start for leaf, at in leaves if leaf.path and leaf.width == 1}
    column = name if isinstance(name, int) else keys.get(name, -1)
    if not 0 <= column < encoder.width:
        hint = did_you_mean(str(name), keys)
        raise InputError(
            f"clock is {name!r}, and the observation has no such column.{hint} "
            f"Give its name, or its position from 0 to {encoder.width - 1}."
        )
    now, then = steps.observations[:, column], steps.next_observations[:, column]
    ticks = np.unique(now)
    if (np.diff(ticks) != 1).any() or (then != now + 1)[~steps.ended].any():
        raise InputError(f"The clock, column {name!r}, has to rise by one at every step.")
    if horizon is not None and horizon > len(ticks):
        raise InputError(f"horizon is {horizon}, and the log's clock covers {len(ticks)} steps.")
    return Clock(column, float(ticks[0]), horizon or len(ticks))


@dataclass(eq=False)
class Staged(Function):
    """A function for each of the last stages. The nearest one serves any other stage."""

    kind = "staged"

    clock: Clock
    functions: list[Function]

    def __call__(self, observations: Array) -> Array:
        """Give each row to its stage's function."""
        count = len(self.functions)
        stages = (self.clock(observations) - self.clock.length + count).clip(0, count - 1)
        order = np.argsort(stages, kind="stable")
        outputs = [self.functions[each](observations[stages == each]) for each in np.unique(stages)]
        return np.concatenate(outputs)[np.argsort(order)]
