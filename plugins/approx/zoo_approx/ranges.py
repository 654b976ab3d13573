"""The range that fitted values are held to."""

from zoo_core import Transitions
from zoo_core.arrays import Array
from zoo_core.mdp import EPISODE_CAP


def value_range(batch: Transitions, discount: float) -> tuple[float, float]:
    """What any policy can earn from these rewards: a last one comes once, and the others recur."""

    def highest(rewards: Array) -> float:
        ongoing = float(rewards[~batch.terminated].max(initial=0))
        final = float(rewards[batch.terminated].max(initial=0))
        if discount == 1:
            return ongoing * EPISODE_CAP + final
        return max(ongoing / (1 - discount), final)

    return -highest(-batch.rewards), highest(batch.rewards)
