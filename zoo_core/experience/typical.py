"""The typical values of a log's observations, which stand in for missing and unknown ones."""

import numpy as np

from zoo_core.arrays import Array
from zoo_core.experience.dataset import Dataset
from zoo_core.experience.sharing import episodes_in, round_up

MOST_VALUES = 100_000


def typical_number(values: Array) -> float:
    """The median of `values`, rounded to two digits of their spread so that it is no one's."""
    values = values[np.isfinite(values)]
    if len(values) == 0:
        return 0.0
    low, median, high = np.percentile(values[:: 1 + len(values) // MOST_VALUES], (25, 50, 75))
    return float(round_up(median, high - low, 2))


def typical_value(log: Dataset, column: int) -> float:
    """A column's commonest category or typical number. An episode counts once, however long."""
    encoder, rows = log.spaces.observations, log.transitions.observations
    if encoder.categorical[column]:
        size = int(encoder.high[column]) + 1
        return float(episodes_in(rows[:, column], log.group_numbers(), size).argmax())
    present = ~encoder.missing(rows, column)
    totals, counts = (
        np.add.reduceat(each, log.group_starts, dtype=np.float64)
        for each in (rows[:, column] * present, present)
    )
    return typical_number(totals[counts > 0] / counts[counts > 0])
