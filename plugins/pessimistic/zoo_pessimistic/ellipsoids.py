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
    """A ridge regression for each group of the rows, factorised once for any targets."""

    def __init__(
        self, features: Features, rows: Array, groups: Array, n_groups: int, ridge: float
    ) -> None:
        diagonal, size = features.active == 1, features.size
        self.members = [np.flatnonzero(groups == group) for group in range(n_groups)]
        self.chunks = [Chunks(features, rows[at], len(at) / len(rows)) for at in self.members]
        grams = np.zeros((n_groups, size) if diagonal else (n_groups, size, size))
        for gram, chunks in zip(grams, self.chunks, strict=True):
            for _, design in chunks:
                gram += (design * design).sum(axis=0) if diagonal else _dense(design.T @ design)
        squares = (grams if diagonal else grams.diagonal(0, 1, 2)).sum(axis=0) / len(rows)
        # As much as `ridge` typical rows would add in every direction.
        prior = ridge * max(int(np.count_nonzero(squares)), 1) * penalties(squares, features)
        self.inverses = 1 / (grams + prior) if diagonal else np.linalg.inv(grams + np.diag(prior))
        self._prior = prior

    def fit(self, targets: Array) -> tuple[Array, float]:
        """The weights, a column for each group, and the root mean square of the residuals."""
        moments = np.zeros(self.inverses.shape[:2])
        for moment, members, chunks in zip(moments, self.members, self.chunks, strict=True):
            for at, design in chunks:
                moment += design.T @ targets[members[at]]
        product = "gi,gi->gi" if self.inverses.ndim == 2 else "gij,gj->gi"
        weights = np.einsum(product, self.inverses, moments)
        # |y - Φw|² = |y|² - wᵀΦᵀy - wᵀ diag(prior) w, by the normal equations.
        errors = targets @ targets - np.sum(weights * (moments + self._prior * weights))
        return np.ascontiguousarray(weights.T), float(np.sqrt(max(errors, 0) / len(targets)))


def _dense(matrix: Design) -> Array:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)
