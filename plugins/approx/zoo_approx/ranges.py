"""The range that fitted values are held to."""

from zoo_core import Transitions
from zoo_core.arrays import Array


def value_range(batch: Transitions, discount: float, horizon: float) -> tuple[float, float]:
    """What any policy can earn from these rewards: a last one comes once, and the others recur."""

    def highest(rewards: Array) -> float:
        ongoing = float(rewards[~batch.terminated].max(initial=0))
        final = float(rewards[batch.terminated].max(initial=0))
        if discount == 1:
            return ongoing * horizon + final
        return max(ongoing / (1 - discount), final)

    return -highest(-batch.rewards), highest(batch.rewards)
