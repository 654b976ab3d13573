"""The features of linear functions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo_core.arrays import Array
from zoo_deploy.graphs.builder import Tensor, beside
from zoo_deploy.graphs.kinds import translation
from zoo_deploy.graphs.rows import states, vectors

FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Active:
    """The values of features, with their positions if they are not all there in order."""

    size: int
    values: Tensor
    indices: Tensor | None = None

    def positions(self) -> Tensor:
        """Of each value."""
        return self.indices or self.values.repeat(np.arange(self.size))

    def dense(self) -> Tensor:
        """With the zeros written out."""
        if self.indices is None:
            return self.values
        zeros = self.values.repeat(np.zeros(self.size))
        return zeros.apply("ScatterElements", self.indices, self.values, axis=1)

    def dot(self, weights: Array) -> Tensor:
        """φ @ weights."""
        if self.indices is None:
            return self.values @ weights
        chosen = self.indices.look_up(weights).astype(np.float64)
        return (chosen * self.values.unsqueeze(2)).sum(keepdims=False)


def features(part: Any, rows: Tensor) -> Active:
    """φ of each row."""
    translate = translation(part, FEATURES)
    return Active(part.size, *translate(part, rows))


def _scaled(scaler: Any, rows: Tensor) -> Tensor:
    scaled: Tensor = (rows.columns(scaler.columns) - scaler.middle) * scaler.factor
    return scaled


def _indicators(indices: Tensor, count: int, value: float = 1.0) -> tuple[Tensor, Tensor]:
    return indices.repeat(np.full(count, value)), indices


def _bumps(points: Tensor, centres: Array) -> Tensor:
    """exp(-|point - centre|² / 2), by one matrix product."""
    squares: Tensor = (points * points).sum() + (centres**2).sum(axis=1)
    return (points @ centres.T - squares * 0.5).apply("Max", -200.0).apply("Exp")


def _polynomial(part: Any, rows: Tensor) -> tuple[Tensor]:
    ones = rows.repeat([1.0])
    entries = beside([ones, _scaled(part.scaler, rows)]) if len(part.scaler.columns) else ones
    products, *others = map(entries.columns, part.factors.T)
    for factor in others:
        products *= factor
    return (products,)


def _gaussians(part: Any, rows: Tensor) -> tuple[Tensor]:
    widths = part.scaled_widths
    bumps = _bumps(_scaled(part.scaler, rows) / widths, part.centres / widths)
    return (beside([rows.repeat([1.0]), bumps]) if part.constant else bumps,)


def _kernels(part: Any, rows: Tensor) -> tuple[Tensor]:
    inputs = part.inputs
    standard = (vectors(inputs.encoder, rows) - inputs.shift) * inputs.scale
    return (_bumps(standard / part.width, part.points / part.width),)


def _waves(part: Any, rows: Tensor) -> tuple[Tensor]:
    # A shifted sine, since not every runtime has a cosine of float64.
    angles = _scaled(part.scaler, rows).clip(-1, 1) @ part.frequencies + (part.phases + np.pi / 2)
    return (angles.apply("Sin"),)


def _tiles(part: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
    across = (_scaled(part.scaler, rows) + 1).clip(0, 2) * (part.tiles / 2)
    cells = (across.unsqueeze(1) + part.offsets).astype(np.int64)
    return _indicators((cells * part.strides).sum(2, keepdims=False) + part.firsts, part.active)


def _leaves(part: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Every row steps down every tree, as often as the deepest needs. Leaf i is -1 - i."""
    inputs = _scaled(part.scaler, rows).clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)
    nodes, level = rows.repeat(part.roots.astype(np.int64)), part.roots
    while len(splits := level[level >= 0]):
        level = part.children[splits].ravel()
        walking = nodes > -1
        at = walking.where(nodes, 0)
        tested = inputs.apply("GatherElements", at.look_up(part.columns).astype(np.int64), axis=1)
        right = (tested > at.look_up(part.thresholds)).astype(np.int64)
        children = (at * 2 + right).look_up(part.children.ravel()).astype(np.int64)
        nodes = walking.where(children, nodes)
    return _indicators(nodes * -1 - 1, part.active, 1 / part.active)


def _separate(part: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
    inner = features(part.features, rows)
    strides = np.cumprod(part.sizes) // part.sizes * inner.size
    copies = (rows.columns(part.columns).astype(np.int64) * strides).sum()
    return inner.values, inner.positions() + copies


def _added(part: Any, rows: Tensor) -> tuple[Tensor, Tensor]:
    inner = features(part.features, rows)
    starts = inner.size + np.cumsum(part.sizes) - part.sizes
    ones, hot = _indicators(rows.columns(part.columns).astype(np.int64) + starts, len(starts))
    return beside([inner.values, ones]), beside([inner.positions(), hot])


FEATURES: dict[str, Callable[[Any, Tensor], tuple[Tensor, ...]]] = {
    "tabular-features": lambda part, rows: _indicators(states(part.encoder, rows), 1),
    "matrix-features": lambda part, rows: (
        states(part.encoder, rows).reshape().look_up(part.values.astype(np.float64)),
    ),
    "polynomial-features": _polynomial,
    "gaussian-features": _gaussians,
    "placed-gaussian-features": _gaussians,
    "kernel-features": _kernels,
    "wave-features": _waves,
    "tile-features": _tiles,
    "leaf-features": _leaves,
    "separate-categories": _separate,
    "added-categories": _added,
}
