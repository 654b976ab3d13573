"""Gaussians whose centres follow the samples, where a grid would be too large or mostly empty."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from zoo_approx.bases import Gaussians, unit_gaussians
from zoo_approx.features import Features, Linear
from zoo_core.arrays import Array, Rng
from zoo_core.functions import Function

PLACING_ROWS = 3000
OVERLAP = 3.0
"""A width, in units of the typical distance from a sample to its nearest centre."""
LEAST_DEVIATION = 0.1
"""Of a column scaled from -1 to 1, so that a rare value is not infinitely far from the rest."""
LEAST_RELEVANCE = 0.25
"""A column that does not matter yet may matter to a better policy."""
SMOOTHING = 1e-3
"""The ridge that suits these features. They overlap so much that a smaller one fits the noise."""


@dataclass(eq=False)
class PlacedGaussians(Gaussians):
    """Gaussians on samples, after a 1 if `constant`. Unlike polynomials, they are bounded."""

    kind = "placed-gaussian-features"

    deviations: Array | float = 1.0
    """Of each column of `x` in the samples."""
    relevance: Array | float = 1.0
    """What a deviation of each column counts for in distances, at most 1."""

    @property
    def adaptive(self) -> bool:
        """The centres are, even in a given range."""
        return True

    def fitted(self, rows: Array) -> Self:
        """Centres among the rows, in deviations of each column. The same rows give the same."""
        if len(rows) == 0:
            return self
        rng, scaler = np.random.default_rng(0), self.scaler.fitted(rows)
        some = rng.choice(len(rows), min(len(rows), max(PLACING_ROWS, 10 * self.size)), False)
        points = scaler(rows[some]).clip(-1, 1)
        deviations = np.maximum(points.std(axis=0), LEAST_DEVIATION)
        units = deviations / self.relevance
        chosen, distance = spread_out(points / units, len(self.centres), rng)
        centres, widths = points[chosen], OVERLAP * distance * units
        return replace(self, scaler=scaler, centres=centres, widths=widths, deviations=deviations)

    def sensitivities(self, weights: Array) -> Array:
        """How much φ @ `weights` changes over one deviation of each column, around the centres."""

        def at(points: Array) -> Array:
            return np.asarray(unit_gaussians(points / self.widths, self._coefficients) @ weights)

        steps = np.eye(self.centres.shape[1]) * self.deviations / 2
        changes = [at(self.centres + step) - at(self.centres - step) for step in steps]
        return np.asarray(np.sqrt(np.mean(np.square(changes), axis=(1, 2))))


def following(features: Features, q: Function | None, adapt: bool = True) -> Features:
    """The `features` for the fit after `q`. Placed ones resolve best the columns that `q` uses.

    Without `adapt`, they weigh the columns as those of `q` did.
    """
    if not (isinstance(q, Linear) and isinstance(q.features, PlacedGaussians)):
        return features
    changes = q.features.sensitivities(q.weights)
    if not (adapt and changes.max() > 0):
        return q.features
    relevance = np.maximum(np.sqrt(changes / changes.max()), LEAST_RELEVANCE)
    return replace(q.features, relevance=relevance)


def spread_out(points: Array, count: int, rng: Rng) -> tuple[Array, float]:
    """The seeds of k-means++, and the root mean square distance from a point to the nearest.

    With few distinct points, seeds repeat, and the distance is that with half of them chosen.
    """
    chosen, squares = np.zeros(count, np.int64), np.full(len(points), np.inf)
    distances = [1.0]
    for position in range(count):
        offsets = points - points[chosen[position]]
        np.minimum(squares, np.einsum("nd,nd->n", offsets, offsets), out=squares)
        totals = squares.cumsum()
        if totals[-1] == 0:
            return chosen, distances[len(distances) // 2]
        distances.append(float(np.sqrt(totals[-1] / len(points))))
        chosen[position + 1 : position + 2] = totals.searchsorted(rng.random() * totals[-1])
    return chosen, distances[-1]
