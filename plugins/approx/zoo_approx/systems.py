"""Linear systems over features."""

from collections.abc import Callable

import numpy as np

# Loaded with the learner, so that the run's limit on BLAS threads holds for it too.
import scipy.linalg

from zoo_approx.features import Design, Features
from zoo_core import InputError
from zoo_core.arrays import Array, require_memory

MAX_DENSE = 10_000
"""The most dense features that are factorised together."""
ROUNDING = 1e-11
"""A penalty that only keeps singular systems solvable."""


def check_solvable(features: Features, copies: int = 1, dense: bool = False) -> None:
    """Refuse features whose least-squares system would not fit in memory or in a day.

    It has `copies` of them, one for each action. With `dense`, sparse ones save nothing.
    """
    size = features.active if features.is_sparse and not dense else features.size * copies
    if size > MAX_DENSE:
        raise InputError(
            f"A least-squares system takes at most {MAX_DENSE:,} dense features, not {size:,}. "
            f"Use fewer, or {'a ridge above 0' if dense else 'features=tiles'}."
        )
    require_memory(4 * 8 * size**2, f"A least-squares system of {size:,} features")


def penalties(squares: Array, features: Features) -> Array:
    """What a penalty of one means for each weight, given each feature's sum of squares.

    Features on one scale share a penalty, so that one which the data barely touch stays small.
    """
    touched = squares > 0
    typical = squares[touched].mean() if touched.any() else 1.0
    return np.full(len(squares), typical) if features.comparable else np.where(touched, squares, 1)


def factorise(matrix: Design, ridge: Array) -> Callable[[Array], Array]:
    """Solves `(matrix + diag(ridge)) x = b` for any b, from one LU factorisation."""
    if scipy.sparse.issparse(matrix):
        system = (matrix + scipy.sparse.diags_array(ridge)).tocsc()
        solve: Callable[[Array], Array] = scipy.sparse.linalg.splu(system).solve
        return solve
    factors = scipy.linalg.lu_factor(matrix + np.diag(ridge), check_finite=False)
    return lambda targets: scipy.linalg.lu_solve(factors, targets, check_finite=False)
