"""Two tiny MDPs, each built to defeat a method."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from zoo_core import Policy, TabularMDP
from zoo_problems.arguments import checked
from zoo_problems.tables import matrix_features, table_policy, tabulate


class Baird(TabularMDP):
    """Baird's star (Sutton and Barto 2018). Every value is zero.

    Action 0 jumps to one of the first six states, and action 1 to the last.
    """

    max_episode_steps = 100

    def __init__(self) -> None:
        jumps = np.broadcast_to([range(6), [6] * 6], (7, 2, 6))
        super().__init__(tabulate(jumps, 1 / 6, 0.0))
        self.features = np.column_stack([np.diag([2.0] * 6 + [1.0]), [1.0] * 6 + [2.0]])

    def preset(self, algorithm: str) -> Mapping[str, Any]:
        """The book's features, policies and first weights."""
        setup = {"policy": "target", "behaviour": "behaviour", "initial_weights": [1] * 6 + [10, 1]}
        return matrix_features(self.features) | setup

    def policies(self) -> Mapping[str, Policy]:
        """The behaviour visits all states equally; the target stays in the last."""
        return {
            "behaviour": table_policy(self.spaces, [6 / 7, 1 / 7]),
            "target": table_policy(self.spaces, [0, 1]),
        }


class Plateau(TabularMDP):
    """Stay (action 0) or switch. Staying pays 1 in state 0 and 2 in state 1 (Kakade 2001)."""

    max_episode_steps = 200

    @checked
    def __init__(self, share: Annotated[float, Field(gt=0, lt=1)] = 0.9) -> None:
        there, reward = np.array([[0, 1], [1, 0]]), np.array([[1, 0], [2, 0]])
        super().__init__(tabulate(there[..., None], 1.0, reward[..., None], starts=0))
        self.share = share

    def policies(self) -> Mapping[str, Policy]:
        """The start, which spends `share` of its time in the poorer state."""
        probabilities = [self.share, 1 - self.share]
        return {"start": table_policy(self.spaces, [probabilities, probabilities[::-1]])}
