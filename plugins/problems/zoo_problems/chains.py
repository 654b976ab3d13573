"""Three MDPs whose states lie on a line."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from zoo_core import InputError, Policy, TabularMDP
from zoo_problems.arguments import Count, Natural, Probability, checked
from zoo_problems.tables import matrix_features, require_room, table_policy, tabulate

LEFT_RIGHT = np.array([-1, 1])


class ChainWalk(TabularMDP):
    """Left or right along a chain, sometimes the other way (Lagoudakis and Parr 2003)."""

    discount = 0.9
    max_episode_steps = 100

    @checked
    def __init__(
        self,
        states: Annotated[Count, Field(ge=2)] = 4,
        success: Probability = 0.9,
        rewarded: tuple[Natural, ...] | None = None,
    ) -> None:
        if rewarded is None:
            rewarded = (1, 2) if states == 4 else (0, states - 1)
        if max(rewarded, default=0) >= states:
            raise InputError(f"rewarded has {max(rewarded)}, and the states are 0 to {states - 1}.")
        require_room(states, 2, 2)
        here = np.arange(states)[:, None, None]
        moves = np.stack([LEFT_RIGHT, -LEFT_RIGHT], axis=1)
        there = (here + moves).clip(0, states - 1)
        super().__init__(tabulate(there, [success, 1 - success], np.isin(here, rewarded)))

    def preset(self, algorithm: str) -> Mapping[str, Any]:
        """The paper's polynomials: of degree 2 on four states, and 4 on longer chains."""
        return {"features": {"kind": "polynomial", "degree": 2 if self.model.n_states <= 4 else 4}}

    def policies(self) -> Mapping[str, Policy]:
        """The two between which LSPI on V swings."""
        return {
            "left": table_policy(self.spaces, [1, 0]),
            "right": table_policy(self.spaces, [0, 1]),
        }


class RandomWalk(TabularMDP):
    """A corridor with an exit at each end (Sutton and Barto 2018)."""

    discount = 1.0

    @checked
    def __init__(self, states: Count = 19) -> None:
        require_room(states, 2, 1)
        right = states + 1
        there = np.arange(right + 1)[:, None, None] + LEFT_RIGHT[:, None]
        reward = 1.0 * (there == right) - (there == 0)
        super().__init__(tabulate(there, 1.0, reward, starts=right // 2, ends=(0, right)))


class BoyanChain(TabularMDP):
    """Down one or two states at a time, with one action (Boyan 2002). V(s) = -2s."""

    discount = 1.0

    @checked
    def __init__(self, states: Annotated[int, Field(ge=5, le=4001)] = 13) -> None:
        if states % 4 != 1:
            raise InputError(
                f"states is {states}: features peak at every fourth state, so it should be "
                "5, 9, 13, 17 and so on."
            )
        here = np.arange(states)[:, None, None]
        there = np.maximum(here - [1, 2], 0)
        reward = np.where(here == 1, -2.0, -3.0)
        super().__init__(tabulate(there, 0.5, reward, starts=states - 1, ends=0))
        peaks = np.arange(states - 1, -1, -4)
        self.features = np.maximum(1 - abs(here[:, 0] - peaks) / 4, 0)

    def preset(self, algorithm: str) -> Mapping[str, Any]:
        """Features that interpolate between every fourth state."""
        return matrix_features(self.features)
