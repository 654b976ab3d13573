"""The returns and rewards that a run met while it learned, in a fixed amount of memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from zoo_core import Transitions
from zoo_core.arrays import Array, Tree

BINS = 128


@dataclass(frozen=True)
class Level:
    """A mean return, over so many episodes, with its standard error."""

    mean: float
    error: float = 0.0
    episodes: float = math.inf

    def above(self, other: "Level", errors: float = 0.0) -> float:
        """By how much this exceeds the other, less so many standard errors of the difference."""
        return self.mean - other.mean - (errors and errors * math.hypot(self.error, other.error))


class History:
    """Sums over bins of steps, which double in width as the run grows. `state` is a plain tree."""

    def __init__(self, state: dict[str, Tree]) -> None:
        self.state = state
        if not state:
            state |= {"steps": 0, "width": 1, "origin": None, "best": -math.inf, "ends": 0}
            state |= {"sums": np.zeros((BINS, 3)), "rewards": [math.inf, -math.inf]}
        self._counted = 0

    def add(self, batch: Transitions, returns: Sequence[float]) -> None:
        """Take note of a batch, and of those of this iteration's `returns` that are new."""
        state, (low, high) = self.state, self.state["rewards"]
        state["steps"] += len(batch)
        state["ends"] += int(np.count_nonzero(batch.terminated))
        state["rewards"] = [
            float(batch.rewards.min(initial=low)),
            float(batch.rewards.max(initial=high)),
        ]
        while state["steps"] > BINS * state["width"]:
            halved = state["sums"].reshape(-1, 2, 3).sum(axis=1)
            state["sums"], state["width"] = np.vstack([halved, 0 * halved]), 2 * state["width"]
        if len(returns) > self._counted:
            new, self._counted = np.array(returns[self._counted :]), len(returns)
            if state["origin"] is None:  # Squares about a typical return keep their digits.
                state["origin"] = float(new[0])
            state["best"], new = max(state["best"], float(new.max())), new - state["origin"]
            state["sums"][(state["steps"] - 1) // state["width"]] += len(new), new.sum(), new @ new

    def next_iteration(self) -> None:
        """The source has forgotten the returns so far."""
        self._counted = 0

    def level(self, start: float, stop: float) -> Level | None:
        """Of the episodes that ended between these shares of the run, if there are a few."""
        sums: Array = self.state["sums"]
        used = -(-self.state["steps"] // self.state["width"])
        count, total, squares = sums[round(start * used) : round(stop * used)].sum(axis=0)
        if count < 3:
            return None
        variance = max(squares - total**2 / count, 0) / (count - 1)
        return Level(self.state["origin"] + total / count, math.sqrt(variance / count), count)
