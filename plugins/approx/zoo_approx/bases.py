"""Features of numbers: polynomials, Gaussians, cosines and tiles, over scaled columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from zoo_approx.features import Features, SparseFeatures
from zoo_core import Part
from zoo_core.arrays import Array
from zoo_core.spaces import Encoder

SCALING_ROWS = 10_000
"""The most rows that are read to find a range."""
TAIL = 0.001
"""The share of rows at either end that may be outliers."""


@dataclass(eq=False)
class Scaler(Part):
    """Takes some columns of the rows, and maps `low` to -1 and `high` to 1."""

    kind = "scaler"

    encoder: Encoder
    columns: Array
    low: Array
    high: Array
    adaptive: bool = True
    """False where the user gave the range."""
    slack: float = 3.0
    """Declared bounds are kept while they are at most this many times wider than the data."""

    @classmethod
    def of(cls, encoder: Encoder, columns: Array) -> Self:
        """From the declared bounds, and a span of two where there are none."""
        low, high = encoder.low[columns], encoder.high[columns]
        low = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, -1))
        high = np.where(np.isfinite(high) & (high > low), high, low + np.maximum(abs(low), 2))
        return cls(encoder, columns, low, high, not encoder.categorical[columns].all())

    def fitted(self, rows: Array) -> Self:
        """Take the range of the rows wherever the declared bounds are missing or loose."""
        if not self.adaptive or len(rows) == 0:
            return self
        values = rows[:: 1 + len(rows) // SCALING_ROWS, self.columns].astype(np.float64)
        low, high = np.quantile(values, [TAIL, 1 - TAIL], axis=0)
        flat = low == high
        low, high = np.where(flat, values.min(0), low), np.where(flat, values.max(0), high)
        floor, ceiling = self.encoder.low[self.columns], self.encoder.high[self.columns]
        declared, span = ceiling - floor, high - low
        trusted = (
            np.isfinite(declared) & (declared > 0) & ((declared <= self.slack * span) | (span == 0))
        )
        margin = np.where(span > 0, span / 10, np.maximum(abs(low), 1))
        low = np.where(trusted, floor, low - margin)
        return replace(self, low=low, high=np.where(trusted, ceiling, high + margin))

    def __call__(self, rows: Array) -> Array:
        """Float64 of shape `(n, len(columns))`. Rows outside the range land outside -1 to 1."""
        whole = len(self.columns) == rows.shape[1]
        scaled: Array = ((rows if whole else rows[:, self.columns]) - self.middle) * self.factor
        return scaled

    @cached_property
    def middle(self) -> Array:
        """What maps to 0."""
        return np.asarray((self.low + self.high) / 2)

    @cached_property
    def factor(self) -> Array:
        """Scaled units for one of the user's."""
        return np.asarray(2 / (self.high - self.low))


@dataclass(eq=False)
class Scaled(Features):
    """Features of a scaler's outputs, `x`."""

    scaler: Scaler

    @property
    def adaptive(self) -> bool:
        """Whether the scaler is."""
        return self.scaler.adaptive

    def fitted(self, rows: Array) -> Self:
        """With the scaler fitted."""
        return replace(self, scaler=self.scaler.fitted(rows)) if self.adaptive else self


@dataclass(eq=False)
class Polynomial(Scaled):
    """Monomials. Each row of `factors` lists the entries of `(1, *x)` that one multiplies."""

    kind = "polynomial-features"

    factors: Array

    @property
    def size(self) -> int:
        """The number of monomials."""
        return len(self.factors)

    def __call__(self, observations: Array) -> Array:
        """Multiply. With a feature in each row of memory, NumPy works on long runs."""
        entries = np.ones((1 + len(self.scaler.columns), len(observations)))
        entries[1:] = self.scaler(observations).T
        products: Array = entries[self.factors[:, 0]]
        for factor in self.factors.T[1:]:
            products *= entries[factor]
        return products.T


@dataclass(eq=False)
class Gaussians(Scaled):
    """exp(-|(x - centre) / widths|² / 2) for each centre, after a 1 if `constant`."""

    kind = "gaussian-features"

    centres: Array
    widths: Array
    own_units: bool = False
    """The widths are in the units of the rows, and not of `x`."""
    constant: bool = True

    @property
    def size(self) -> int:
        """The centres and the constant."""
        return len(self.centres) + self.constant

    @cached_property
    def scaled_widths(self) -> Array:
        """The widths in the units of `x`."""
        return self.widths * self.scaler.factor if self.own_units else self.widths

    @cached_property
    def _coefficients(self) -> Array:
        coefficients = exponent_coefficients(self.centres / self.scaled_widths)
        return np.pad(coefficients, ((int(self.constant), 0), (0, 0)))

    def __call__(self, observations: Array) -> Array:
        """The constant and the Gaussians."""
        return unit_gaussians(self.scaler(observations) / self.scaled_widths, self._coefficients)


def exponent_coefficients(centres: Array) -> Array:
    """-|z - centre|² / 2 is the product of a row of these with (z, |z|², 1)."""
    squares = (centres**2).sum(axis=1)
    return np.column_stack([centres, np.full(len(centres), -0.5), -0.5 * squares])


def unit_gaussians(points: Array, coefficients: Array) -> Array:
    """Unit Gaussians around many centres, by one matrix product."""
    terms = np.ones((points.shape[1] + 2, len(points)))
    terms[:-2] = points.T
    terms[-2] = np.einsum("dn,dn->n", terms[:-2], terms[:-2])
    exponents: Array = coefficients @ terms
    # The floor keeps products clear of subnormal numbers, which are slow.
    np.maximum(exponents, -200.0, out=exponents)
    return np.exp(exponents, out=exponents).T


@dataclass(eq=False)
class Waves(Scaled):
    """cos(x @ frequencies + phases), with `x` clipped to its range."""

    kind = "wave-features"

    frequencies: Array
    phases: Array

    @property
    def size(self) -> int:
        """The number of waves."""
        return len(self.phases)

    def __call__(self, observations: Array) -> Array:
        """The cosines."""
        inside = np.minimum(np.maximum(self.scaler(observations), -1.0), 1.0)
        angles: Array = inside @ self.frequencies + self.phases
        return np.cos(angles, out=angles)


@dataclass(eq=False)
class Tiles(Scaled, SparseFeatures):
    """An indicator of the cell in each of several shifted grids, with `x` clipped to its range."""

    kind = "tile-features"

    tiles: Array
    """Tiles across each column. A grid has one more, to cover its shift."""
    offsets: Array
    """The shift of each grid along each column, as a share of a tile."""

    @cached_property
    def size(self) -> int:
        """The cells of all grids."""
        return len(self.offsets) * int(np.prod(self.tiles + 1))

    @property
    def active(self) -> int:
        """One for each grid."""
        return len(self.offsets)

    @cached_property
    def strides(self) -> Array:
        """How far one tile along each column moves a cell's number."""
        return np.asarray(np.cumprod(self.tiles + 1) // (self.tiles + 1))

    @cached_property
    def firsts(self) -> Array:
        """The number of each grid's first cell."""
        return np.arange(0, self.size, self.size // self.active)

    def sparse(self, rows: Array) -> tuple[Array, Array]:
        """The cells' numbers."""
        across = np.minimum(np.maximum(self.scaler(rows) + 1.0, 0.0), 2.0) * (self.tiles / 2)
        cells = (across[:, None, :] + self.offsets).astype(np.int64)
        indices = cells @ self.strides + self.firsts
        return indices, np.ones(indices.shape)
