"""The values that a log's rewards make possible, and the discount to plan with."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from zoo_approx import value_range
from zoo_core import Dataset, DatasetSource, Transitions
from zoo_core.arrays import Array
from zoo_core.exact import ALMOST_ONE
from zoo_core.experience import min_episodes, round_up
from zoo_neural.advantages import RewardScale

ENDLESS_HORIZON = 100
"""The least that stands in for gamma 1 where nothing ends. At 1,000, networks often collapse."""


@dataclass(frozen=True)
class ValueRange:
    """From the worst, or best, logged reward at every step of the horizon, and then an ending."""

    scale: RewardScale
    discount: float
    horizon: float
    floor: float
    ceiling: float
    remark: str | None
    """For the summary, if the discount is not the user's."""

    @classmethod
    def of(cls, data: Dataset, gamma: float) -> Self:
        """Measure a log."""
        steps = data.transitions
        discount, horizon, remark = min(gamma, ALMOST_ONE), data.horizon(gamma), None
        floor, ceiling = value_range(steps, 1.0, horizon)
        if not steps.terminated.any():  # Then no policy can earn zero by ending an episode.
            if gamma == 1:
                horizon = float(max(data.lengths.max(), ENDLESS_HORIZON))
                discount = 1 - 1 / horizon
                remark = (
                    "No episode in the log terminates, so values with gamma 1 would be infinite. "
                    f"The learner used gamma {discount:.6g}."
                )
            floor, ceiling = horizon * steps.rewards.min(), horizon * steps.rewards.max()
        scale = RewardScale.of_log(steps, discount)
        if not scale.calibrated:
            # Every logged step is as good as any other, so only the unknown can be worse.
            floor = min(floor, scale.centre - scale.unit * horizon)
        return cls(scale, discount, horizon, float(floor), float(ceiling), remark)

    @classmethod
    def of_source(cls, source: DatasetSource) -> Self:
        """Measure a learner's log, and tell the user if the discount is not theirs."""
        measured = cls.of(source.data, source.discount)
        source.notes += filter(None, [measured.remark])
        return measured

    def within(self, steps: Transitions, gamma: float, limit: int) -> Self:
        """The range of values that count the rewards of at most `limit` steps."""
        horizon = limit if gamma == 1 else (1 - gamma**limit) / (1 - gamma)
        floor, ceiling = value_range(steps, 1.0, horizon)
        return type(self)(self.scale, gamma, horizon, floor - self.scale.unit, ceiling, None)

    def stored_floor(self, data: Dataset) -> float:
        """The floor for a saved critic: rounded down, if few episodes had the worst reward."""
        steps, centre, unit = data.transitions, self.scale.centre, self.scale.unit
        worst = (
            kind & (steps.rewards == steps.rewards[kind].min())
            for kind in (steps.terminated, ~steps.terminated)
            if kind.any()
        )
        counts = (np.logical_or.reduceat(at, data.group_starts).sum() for at in worst)
        if min(counts) >= min_episodes(data):
            return self.floor
        depth = (centre - self.floor) / unit
        return centre - unit * float(round_up(depth, depth, 1))

    def clip(self, values: Array) -> Array:
        """Values held within the range."""
        return values.clip(self.floor, self.ceiling)
