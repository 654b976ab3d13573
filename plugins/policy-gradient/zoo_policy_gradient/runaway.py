"""Notices a critic that has left every possible value far behind."""

from zoo_core import OnlineSource, Stateful
from zoo_core.arrays import Array
from zoo_core.errors import Diverged

MARGIN = 1000


class ValueBound(Stateful):
    """No value exceeds the largest reward, earned at every step."""

    remembers = ("largest",)

    def __init__(self, source: OnlineSource) -> None:
        self.source = source
        self.largest = 0.0

    def observe(self, rewards: Array) -> None:
        """Take in more rewards."""
        self.largest = max(self.largest, float(abs(rewards).max()))

    def check(self, values: Array, unit: float, bonus: float = 0.0) -> None:
        """`values`, and a `bonus` that each step may add to its reward, are in this unit."""
        source = self.source
        steps = 1 / (1 - source.discount) if source.discount < 1 else source.steps
        # A new critic gives up to about one unit.
        possible, reached = (self.largest + bonus * unit) * steps + unit, abs(values).max() * unit
        if not reached <= MARGIN * possible:
            raise Diverged(
                f"The learner diverged: its values reached {reached:.3g}, where the rewards "
                f"explain at most {possible:.3g}. Try lower learning rates."
            )
