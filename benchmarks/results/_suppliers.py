"""A stock problem with a choice and an amount, and its optimum by dynamic programming."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

DAYS, CAPACITY, MOST_DEMAND = 20, 20.0, 6.0
PRICE, HOLDING, CLOSED = 3.0, 0.2, 0.3
FIXED, UNIT = np.array([0.0, 1.0, 6.0]), np.array([0.0, 1.8, 0.5])
"""The costs of no order, of the shop, and of the wholesaler, who is closed on some days."""


class Suppliers(gymnasium.Env[Any, Any]):
    """Each day, choose a supplier and a quantity. Demand is uniform, and lost if it is not met."""

    observation_space = spaces.Dict(
        stock=spaces.Box(0, CAPACITY, ()),
        day=spaces.Box(0, DAYS, ()),
        action_mask=spaces.MultiBinary(3),
    )
    action_space = spaces.Dict(supplier=spaces.Discrete(3), quantity=spaces.Box(0, CAPACITY, ()))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """With no stock."""
        super().reset(seed=seed)
        self.stock, self.day = 0.0, 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Order, and sell."""
        supplier = action["supplier"]
        bought = min(float(action["quantity"]), CAPACITY - self.stock) * (supplier > 0)
        sold = min(self.stock + bought, self.np_random.uniform(0, MOST_DEMAND))
        self.stock, self.day = self.stock + bought - sold, self.day + 1
        cost = FIXED[supplier] + UNIT[supplier] * bought + HOLDING * self.stock
        return self._observe(), PRICE * sold - cost, self.day == DAYS, False, {}

    def _observe(self) -> dict[str, Any]:
        mask = np.array([1, 1, self.np_random.random() > CLOSED], np.int8)
        return {"stock": self.stock, "day": self.day, "action_mask": mask}


def optimum() -> float:
    """The best expected return, on a grid of 401 stock levels."""
    levels = np.linspace(0, CAPACITY, 401)
    sold = np.minimum(levels[:, None], (np.arange(600) + 0.5) * MOST_DEMAND / 600)
    left, bought = levels[:, None] - sold, levels - levels[:, None]
    values = np.zeros_like(levels)
    for _ in range(DAYS):
        stocked = (PRICE * sold - HOLDING * left + np.interp(left, levels, values)).mean(axis=1)
        shop, wholesale = (
            np.where(bought >= 0, stocked - FIXED[at] - UNIT[at] * bought, -np.inf).max(axis=1)
            for at in (1, 2)
        )
        without = np.maximum(stocked, shop)
        values = CLOSED * without + (1 - CLOSED) * np.maximum(without, wholesale)
    return float(values[0])
