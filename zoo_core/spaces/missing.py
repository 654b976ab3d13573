"""Missing observations: how they are written, and the space of numbers that may be missing."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from zoo_core.arrays import Array

MISSING_TEXTS = (
    *("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan"),
    *("NULL", "null", "None", "\\N", "?", "-", "."),
)
"""What stands for a missing value, in a column that has no such label."""


def is_missing(value: Any) -> bool:
    """Whether `value` is None, NaN, pandas' NA or one of `MISSING_TEXTS`."""
    if isinstance(value, str):
        return value.strip() in MISSING_TEXTS
    if isinstance(value, float | np.floating):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


class OptionalBox(Box):
    """A `box` in which the `optional` entries may be NaN.

    A row holds `typical` in place of a NaN, and after the numbers a flag for each optional entry,
    which is 1 where it is missing. So a learner never meets NaN, and still knows where one was.
    """

    def __init__(self, box: Box, optional: Array, typical: Array) -> None:
        super().__init__(box.low, box.high, dtype=box.low.dtype.type)
        self.optional = np.asarray(optional, bool).reshape(self.low.size)
        typical = np.rint(typical) if self.low.dtype.kind != "f" else typical
        self.typical = np.asarray(typical, self.low.dtype).reshape(self.low.size)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, OptionalBox)
            and super().__eq__(other)
            and np.array_equal([self.optional, self.typical], [other.optional, other.typical])
        )

    def __repr__(self) -> str:
        return f"Optional{super().__repr__()}"
