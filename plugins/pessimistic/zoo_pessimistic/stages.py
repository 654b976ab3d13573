"""Finds the column of a log that counts the steps."""

import numpy as np

from zoo_approx import Clock
from zoo_core import InputError, Transitions
from zoo_core.errors import did_you_mean
from zoo_core.spaces import Encoder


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
