"""A function whose outputs stay within what a value can be."""

from dataclasses import dataclass

from zoo_core.arrays import Array
from zoo_core.functions import Function


@dataclass(eq=False)
class Truncated(Function):
    """Another function's outputs, clipped from `low` to `high`."""

    kind = "truncated"

    function: Function
    low: float
    high: float

    def __call__(self, observations: Array) -> Array:
        """Clip."""
        return self.function(observations).clip(self.low, self.high)
