"""Tables and tiles as plain arrays, so that compiled code finds a row's features itself."""

from typing import NamedTuple

import numpy as np

from zoo_approx import Features, PairFeatures, PerAction, Separate, Tabular, Tiles, compilable
from zoo_core.arrays import Array


class Grids(NamedTuple):
    """Shifted grids over some columns, as in `Tiles`. A table is one grid, with a tile a state."""

    columns: Array
    middles: Array
    factors: Array
    tiles: Array
    offsets: Array
    """Of shape `(columns, grids)`."""
    strides: Array
    firsts: Array
    """The position of each grid's first cell, for each action."""


def grids_of(pairs: PairFeatures) -> Grids:
    """With no columns, unless these features are indicators of cells."""
    axes, firsts = _axes(pairs.features) if isinstance(pairs, PerAction) else ([], np.zeros(1))
    table = np.array(axes, np.float64).reshape(len(axes), 5 + len(firsts))
    columns, middles, factors, tiles, strides = table[:, :5].T.copy()
    starts = firsts + pairs.features.size * np.arange(pairs.n_actions)[:, None]
    columns, strides, starts = (each.astype(np.int64) for each in (columns, strides, starts))
    return Grids(columns, middles, factors, tiles, table[:, 5:].copy(), strides, starts)


def _axes(features: Features) -> tuple[list[tuple[float, ...]], Array]:
    """Each column with its middle, factor, tiles, stride and offsets; and the first cells."""

    def whole(column: int, low: float, count: int, stride: int, grids: int) -> tuple[float, ...]:
        return column, low + count / 2, 2 / count, count, stride, *[0.5] * grids

    if type(features) is Tiles:
        scaler = features.scaler
        parts = scaler.columns, scaler.middle, scaler.factor, features.tiles, features.strides
        return list(zip(*parts, *features.offsets, strict=True)), features.firsts
    if type(features) is Tabular:
        low, counts = features.encoder.low, features.encoder.high - features.encoder.low + 1
        strides = counts.prod() // counts.cumprod()
        return [whole(at, low[at], counts[at], strides[at], 1) for at in range(len(low))], np.zeros(
            1
        )
    if type(features) is Separate and type(features.features) is Tiles:
        (axes, firsts), counts = _axes(features.features), features.sizes
        strides = counts.cumprod() // counts * features.features.size
        labels = zip(features.columns, counts, strides, strict=True)
        return axes + [whole(at, 0, count, by, len(firsts)) for at, count, by in labels], firsts
    return [], np.zeros(1)


def cells(grids: Grids, row: Array, positions: Array) -> None:
    """Write the `positions` of a row's active features, for each action."""
    for action in range(len(positions)):
        for grid in range(positions.shape[1]):
            positions[action, grid] = grids.firsts[action, grid]
    for at in range(len(grids.columns)):
        scaled = (row[grids.columns[at]] - grids.middles[at]) * grids.factors[at]
        across = min(max(scaled + 1.0, 0.0), 2.0) * (grids.tiles[at] / 2)
        for grid in range(positions.shape[1]):
            shift = int(across + grids.offsets[at, grid]) * grids.strides[at]
            for action in range(len(positions)):
                positions[action, grid] += shift


# A row on the edge of a tile must fall on the same side as it does for the saved policy.
compilable(cells, exact=True)
