"""What a log says about the size of values, so that no setting depends on the rewards' units."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from zoo_core import Dataset, Transitions
from zoo_core.arrays import Array
from zoo_core.exact import ALMOST_ONE
from zoo_core.experience import min_episodes, round_up


@dataclass(frozen=True)
class ValueScale:
    """The discount to plan with, the bounds of any value, and a centre and unit for values."""

    discount: float
    horizon: float
    """How many steps' worth of reward a value can hold."""
    floor: float
    ceiling: float
    centre: float
    """The constant value that leaves the log's temporal differences with a mean of zero."""
    unit: float
    """The standard deviation of those differences."""
    remark: str | None
    """For the summary, if the discount is not the user's."""

    @classmethod
    def of(cls, data: Dataset, gamma: float) -> Self:
        """Measure a log."""
        steps = data.transitions
        discount, horizon, remark = min(gamma, ALMOST_ONE), data.horizon(gamma), None
        if gamma == 1 and not steps.terminated.any():
            discount = 1 - 1 / horizon
            remark = (
                "No episode in the log terminates, so values with gamma 1 would be infinite. "
                f"The learner used gamma {discount:.6g}."
            )
        going = discount * ~steps.terminated
        centre = float(steps.rewards.mean() / (1 - going.mean()))
        unit = float(np.std(steps.rewards - (1 - going) * centre))
        floor, ceiling = (_bound(steps, horizon, sign) for sign in (-1, 1))
        size = float(abs(steps.rewards).max())
        if unit <= 1e-12 * size:
            # Every logged step is as good as any other, so only the unknown can be worse.
            unit = size or 1.0
            floor = min(floor, centre - unit * horizon)
        return cls(discount, horizon, floor, ceiling, centre, unit, remark)

    def within(self, steps: Transitions, gamma: float, limit: int) -> Self:
        """The scale of values that count the rewards of at most `limit` steps."""
        horizon = limit if gamma == 1 else (1 - gamma**limit) / (1 - gamma)
        floor = min(_bound(steps, horizon, -1), 0.0) - self.unit
        ceiling = max(_bound(steps, horizon, 1), 0.0)
        return replace(
            self, discount=gamma, horizon=horizon, floor=floor, ceiling=ceiling, remark=None
        )

    def stored_floor(self, data: Dataset) -> float:
        """The floor for a saved critic: rounded down, if few episodes had the worst reward."""
        steps = data.transitions
        worst = (
            kind & (steps.rewards == steps.rewards[kind].min())
            for kind in (steps.terminated, ~steps.terminated)
            if kind.any()
        )
        if all(np.logical_or.reduceat(at, data.starts).sum() >= min_episodes(data) for at in worst):
            return self.floor
        depth = (self.centre - self.floor) / self.unit
        return self.centre - self.unit * float(round_up(depth, depth, 1))

    def clip(self, values: Array) -> Array:
        """Values held within the bounds."""
        return values.clip(self.floor, self.ceiling)

    def continuing(self, steps: Transitions) -> Array:
        """The weight of each successor's value. A time limit bootstraps."""
        weights: Array = self.discount * ~steps.terminated
        return weights

    def standard_rewards(self, steps: Transitions) -> Array:
        """The rewards whose values are (value - centre) / unit, so that the same policy is best."""
        rewards: Array = (steps.rewards - (1 - self.continuing(steps)) * self.centre) / self.unit
        return rewards


def _bound(steps: Transitions, horizon: float, sign: int) -> float:
    """The most extreme reward at every step, then the most extreme ending."""
    rewards, ends = sign * steps.rewards, steps.terminated
    if not ends.any():
        return sign * horizon * float(rewards.max())
    return sign * float(horizon * rewards[~ends].max(initial=0) + rewards[ends].max(initial=0))
