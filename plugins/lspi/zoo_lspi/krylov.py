"""Solves A w = b by products with A alone, where a factorisation would cost far more."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from zoo_approx import Design, factorise
from zoo_core.arrays import Array

MANY_ACTIONS = 8
"""With fewer, factorising a block for each action saves too little over factorising A."""
RESTART, CYCLES = 150, 2


@dataclass
class Implicit:
    """A matrix that is known by its products, and is written out only on demand."""

    times: Callable[[Array], Array]
    toarray: Callable[[], Array]

    def __matmul__(self, vector: Array) -> Array:
        return self.times(vector)

    def __rmul__(self, factor: float) -> "Implicit":
        return Implicit(lambda w: factor * self.times(w), lambda: factor * self.toarray())

    def __rsub__(self, other: Design) -> "Implicit":
        return Implicit(lambda w: other @ w - self.times(w), lambda: other - self.toarray())


def gmres(a: Design | Implicit, ridge: Array, b: Array, gram: Design) -> tuple[Array, float]:
    """w = (A + ridge)⁻¹ b, and the residual's relative size.

    With ΦᵀΦ as the preconditioner, each product is a projected Bellman backup. So their number
    depends on how quickly the policy mixes the states, and hardly on the number of features.
    """
    project = factorise(gram, ridge)

    def times(moments: Array) -> Array:
        weights = project(moments)
        return np.asarray(a @ weights + ridge * weights)

    operator = sparse.linalg.LinearOperator((len(b), len(b)), times, dtype=np.float64)
    with np.errstate(all="ignore"):
        moments, _ = sparse.linalg.gmres(operator, b, rtol=1e-13, restart=RESTART, maxiter=CYCLES)
        residual = np.linalg.norm(times(moments) - b) / (np.linalg.norm(moments) or 1.0)
    return project(moments), float(residual)
