"""Ridge regressions that know how far a point lies from their data."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from zoo_approx import Chunks, Design, Features, chunk_slices, penalties
from zoo_core import InputError
from zoo_core.arrays import Array, require_memory
from zoo_core.functions import Function

MAX_FEATURES = 5000


def check_size(features: Features, count: int) -> None:
    """Refuse features for which `count` ellipsoids could not be kept or inverted."""
    size, diagonal = features.size, features.active == 1
    if size > MAX_FEATURES and not diagonal:
        raise InputError(
            f"The elliptical penalty takes at most {MAX_FEATURES:,} features, and these "
            f"settings make {size:,}. Use fewer, such as features=random-fourier."
        )
    numbers = count * size * (1 if diagonal else size)
    require_memory(32 * numbers, f"{count:,} ellipsoids over {size:,} features")


def widths(features: Features, inverses: Array, rows: Array) -> Array:
    """u + 3u², with u = √(φᵀ Λ⁻¹ φ), for each row and each inverse (or its diagonal).

    The square matters only where fewer than a few rows lie. An extrapolation
    that far exceeds one standard error too often, and by too much.
    """
    squares = np.empty((len(rows), len(inverses)))
    for at in chunk_slices(len(rows), features.size if inverses.ndim == 3 else 1):
        design = features.matrix(rows[at])
        if inverses.ndim == 2:
            squares[at] = (design * design) @ inverses.T
        else:
            squares[at] = np.stack([(design * (design @ each)).sum(axis=1) for each in inverses], 1)
    squares = squares.clip(min=0)
    return np.asarray(np.sqrt(squares) + 3 * squares)


@dataclass(eq=False)
class LowerBound(Function):
    """φ(s) w + bias - β times the width at φ(s), with a w and a Λ for each output."""

    kind = "lower-bound"

    features: Features
    weights: Array
    """Of shape `(features.size, outputs)`."""
    bias: float
    inverses: Array
    """Of shape `(outputs, features.size, features.size)`, or only their diagonals."""
    beta: float
    floor: float | None = None

    def __call__(self, observations: Array) -> Array:
        """The estimate less its penalty."""
        estimates = self.features.linear(self.weights)(observations) + self.bias
        bounds = estimates - self.beta * widths(self.features, self.inverses, observations)
        return bounds if self.floor is None else np.maximum(bounds, self.floor)


class Regressions:
    """A ridge regression for each group of the rows, factorised once for any targets.

    `inverses` is the covariance of each fit, per unit of noise: Λ⁻¹, or with `row_weights` the
    sandwich Λ⁻¹ (Σ w² φφᵀ + λI) Λ⁻¹, which for a table is one over the effective sample size.
    """

    def __init__(
        self,
        features: Features,
        rows: Array,
        groups: Array,
        n_groups: int,
        ridge: float,
        row_weights: Array | None = None,
    ) -> None:
        self._diagonal, self._size = features.active == 1, features.size
        self.members = [np.flatnonzero(groups == group) for group in range(n_groups)]
        self.chunks = [Chunks(features, rows[at], len(at) / len(rows)) for at in self.members]
        self._row_weights, grams = row_weights, self._grams(row_weights)
        squares = (grams if self._diagonal else grams.diagonal(0, 1, 2)).sum(axis=0) / len(rows)
        # As much as `ridge` typical rows would add in every direction.
        self._prior = ridge * max(int(np.count_nonzero(squares)), 1) * penalties(squares, features)
        prior = self._prior if self._diagonal else np.diag(self._prior)
        solvers = 1 / (grams + prior) if self._diagonal else np.linalg.inv(grams + prior)
        self.inverses = self._solvers = solvers
        if row_weights is not None:
            times = np.multiply if self._diagonal else np.matmul
            self.inverses = times(times(solvers, self._grams(row_weights**2) + prior), solvers)

    def fit(self, targets: Array) -> tuple[Array, float]:
        """The weights, a column for each group, and the root mean square of the residuals."""
        moments = np.zeros(self.inverses.shape[:2])
        weighted = targets if self._row_weights is None else targets * self._row_weights
        for moment, members, chunks in zip(moments, self.members, self.chunks, strict=True):
            for at, design in chunks:
                moment += design.T @ weighted[members[at]]
        product = "gi,gi->gi" if self._diagonal else "gij,gj->gi"
        weights = np.einsum(product, self._solvers, moments)
        # |y - Φw|² = |y|² - wᵀΦᵀy - wᵀ diag(prior) w, by the normal equations.
        errors = targets @ weighted - np.sum(weights * (moments + self._prior * weights))
        return np.ascontiguousarray(weights.T), float(np.sqrt(max(errors, 0) / len(targets)))

    def _grams(self, row_weights: Array | None) -> Array:
        """Σ w φφᵀ for each group, or only its diagonal."""
        grams = np.zeros((len(self.members), *[self._size] * (1 if self._diagonal else 2)))
        for gram, members, chunks in zip(grams, self.members, self.chunks, strict=True):
            for at, design in chunks:
                left = design if row_weights is None else design * row_weights[members[at], None]
                gram += (left * design).sum(axis=0) if self._diagonal else _dense(left.T @ design)
        return grams


def _dense(matrix: Design) -> Array:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)
