"""Real-valued prices, week after week."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.stats import norm

from benchmarks.logs.simulator import Outcome, Simulator
from zoo_core.arrays import Array, Rng


class Prices(Simulator):
    """Shops set a price, whose density is logged. They charge too little where demand is high.

    A low price also sells what next weeks would have sold, which no column shows. So a cut looks
    good in its own week, and loses.
    """

    actions, observed = (), ("demand", "rival", "town")
    gamma, episodes, rows = 0.92, 1500, 27
    spread = 1.5

    def start(self, n: int, rng: Rng) -> dict[str, Array]:
        """Customers have no stock at home."""
        market = {"demand": rng.normal(size=n), "rival": rng.normal(10, 1, n)}
        return market | {"town": rng.choice(["large", "medium", "small"], n), "stock": np.zeros(n)}

    def behaviour(self, s: Any, rng: Rng) -> Array:
        """The mean price follows the rival's."""
        return np.asarray(7 + 0.3 * s.rival)

    def draw(self, behaviour: Array, rng: Rng) -> tuple[Array, Array]:
        """Gaussian."""
        prices = rng.normal(behaviour, self.spread)
        return prices, norm.pdf(prices, behaviour, self.spread)

    def observe(self, s: Any, rng: Rng) -> Mapping[str, Any]:
        """To the cent."""
        return {"demand": s.demand.round(2), "rival": s.rival.round(2), "town": s.town}

    def step(self, s: Any, actions: Array, rng: Rng) -> Outcome:
        """An item costs 4."""
        size = np.where(s.town == "large", 1.3, 1.0)
        sold = size * (20 + 4 * s.demand - 4 * (actions - 10) + s.rival - 10) - s.stock
        s.stock = 0.5 * s.stock + 0.8 * (10 - actions)
        s.demand, s.rival = rng.normal(0.8 * s.demand, 0.6), rng.normal(3 + 0.7 * s.rival, 0.7)
        return Outcome((actions - 4) * sold, (actions - 4) * rng.normal(sold, 3))
