"""What the encoder makes of rows: state numbers and vectors."""

import numpy as np

from zoo_core.arrays import Array
from zoo_core.spaces import Encoder
from zoo_deploy.graphs.builder import Tensor, beside


def states(encoder: Encoder, rows: Tensor) -> Tensor:
    """`encoder.indices`, as a column."""
    spans = encoder.high - encoder.low + 1
    strides: Array = (np.prod(spans) / np.cumprod(spans))[:, None]
    inside = rows.within(encoder.low, encoder.high, "an observation is outside the table")
    return ((inside - encoder.low) @ strides).astype(np.int64)


def one_hot(column: Tensor, size: int) -> Tensor:
    """Float64 indicators of a column of positions."""
    return column.astype(np.int64).equals(np.arange(size)).astype(np.float64)


def vectors(encoder: Encoder, rows: Tensor) -> Tensor:
    """`encoder.vectors`."""
    if not encoder.categorical.any():
        return rows
    indicators = [
        one_hot(rows.columns([column]), int(encoder.high[column]) + 1)
        for column in np.flatnonzero(encoder.categorical)
    ]
    numeric = np.flatnonzero(~encoder.categorical)
    return beside([rows.columns(numeric), *indicators] if len(numeric) else indicators)
