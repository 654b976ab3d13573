"""A shop that orders one product."""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import pdtr

from zoo_core import Policy, TabularMDP
from zoo_core.arrays import one_hot
from zoo_problems.arguments import Amount, Count, checked
from zoo_problems.tables import require_room, table_policy, tabulate


class Inventory(TabularMDP):
    """The state is the stock, and the action an order, which arrives before the day's demand.

    Demand is Poisson, and what cannot be served is lost. Orders that would not fit are masked.
    """

    discount = 0.95
    max_episode_steps = 100

    @checked
    def __init__(
        self,
        capacity: Count = 20,
        demand: Annotated[Amount, Field(gt=0)] = 4.0,
        price: Amount = 4.0,
        unit_cost: Amount = 2.0,
        order_cost: Amount = 5.0,
        holding_cost: Amount = 0.25,
    ) -> None:
        require_room(*[capacity + 1] * 3)
        amounts = np.arange(capacity + 1)
        stock, order, wanted = np.ix_(amounts, amounts, amounts)
        # Any demand from `capacity` up empties the shop, so it counts as one outcome.
        probabilities = np.diff(pdtr(amounts[:-1], demand), prepend=0, append=1).clip(min=0)
        bought = np.minimum(order, capacity - stock)
        sold = np.minimum(wanted, stock + bought)
        left = stock + bought - sold
        profit = price * sold - unit_cost * bought - order_cost * (bought > 0) - holding_cost * left
        super().__init__(
            tabulate(left, probabilities, profit, starts=0, masks=(bought == order)[..., 0])
        )

    def policies(self) -> Mapping[str, Policy]:
        """A rule of thumb to improve on: fill the shop every day."""
        room = np.arange(self.model.n_states)[::-1]
        return {"refill": table_policy(self.spaces, one_hot(room, len(room)))}
