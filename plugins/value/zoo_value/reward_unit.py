"""The unit that a network measures values in, so that rewards may have any scale."""

from collections.abc import Iterable

import numpy as np

from zoo_core import Stateful
from zoo_core.arrays import Array
from zoo_neural.network import Network

SLACK = 2.0


class RewardUnit(Stateful):
    """`size` follows the root mean square of the rewards that are not zero.

    When it changes, the last layers change the other way, so that no value moves
    (van Hasselt et al. 2016, "Learning values across many orders of magnitude").
    """

    remembers = ("size", "meant", "count", "squares")

    def __init__(self) -> None:
        self.size = 1.0
        self.meant = False
        """Whether the networks' outputs mean anything yet."""
        self.count = 0
        self.squares = 0.0

    def observe(self, rewards: Array, networks: Iterable[Network]) -> None:
        """Take up more rewards, and change the unit if it is off by more than `SLACK` times."""
        self.count += int(np.count_nonzero(rewards))
        self.squares += float(np.square(rewards, dtype=np.float64).sum())
        typical = (self.squares / max(self.count, 1)) ** 0.5
        if typical == 0 or (self.meant and 1 / SLACK < typical / self.size < SLACK):
            return
        for network in networks if self.meant else ():
            values = network.values.copy()
            for layers in network.layout.views(values):
                layers[-1] *= self.size / typical
            network.values = values
        self.size, self.meant = typical, True
