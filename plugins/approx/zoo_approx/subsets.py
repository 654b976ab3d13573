"""Functions that read only some columns of a row."""

from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple

from zoo_core.arrays import Array
from zoo_core.functions import Function
from zoo_core.spaces import Encoder


def column_encoder(encoder: Encoder, columns: list[int]) -> Encoder:
    """The encoder of `rows[:, columns]`."""
    if columns == list(range(encoder.width)):
        return encoder
    integral = np.concatenate([[leaf.integral] * leaf.width for leaf in encoder.leaves])
    spaces = [
        Discrete(int(encoder.high[at]) + 1)
        if encoder.categorical[at]
        else Box(encoder.low[at], encoder.high[at], (), np.int64 if integral[at] else np.float64)
        for at in columns
    ]
    return Encoder(Tuple(spaces))


@dataclass(eq=False)
class OnColumns(Function):
    """A function of some `columns`, whose rows are those of `encoder`."""

    kind = "on-columns"

    function: Function
    columns: list[int]
    encoder: Encoder

    def __call__(self, observations: Array) -> Array:
        """Leave the others out."""
        return self.function(observations[:, self.columns].astype(self.encoder.dtype))
