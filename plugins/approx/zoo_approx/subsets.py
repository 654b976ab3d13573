"""Functions that read only some columns of a row."""

from dataclasses import dataclass, replace

import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple

from zoo_core import Dataset
from zoo_core.arrays import Array
from zoo_core.functions import Function
from zoo_core.spaces import Encoder, Spaces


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


def with_columns(data: Dataset, columns: list[int]) -> Dataset:
    """The same `data`, with only these columns observed."""
    steps, encoder = data.transitions, column_encoder(data.spaces.observations, columns)
    now, then = (
        rows[:, columns].astype(encoder.dtype)
        for rows in (steps.observations, steps.next_observations)
    )
    notes = {key: value for key, value in data.notes.items() if key != "columns"}
    steps = replace(steps, observations=now, next_observations=then)
    return replace(
        data, transitions=steps, spaces=Spaces(encoder, data.spaces.actions), notes=notes
    )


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
