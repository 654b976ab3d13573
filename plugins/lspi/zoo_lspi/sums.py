"""The running sums of LSTD, whose size does not depend on the number of samples."""

import copy
from collections.abc import Mapping

import numpy as np
from scipy import sparse

from zoo_approx import Design
from zoo_core import Stateful
from zoo_core.arrays import Array, Tree

FADED = 1e-12


def scale_rows(design: Design, factors: Array) -> Design:
    """Each row times its factor."""
    return sparse.diags_array(factors, format="csr") @ design


def traces(inputs: Design, carries: Array, before: Design | None = None) -> Design:
    """z_t = inputs_t + carries_t z_(t-1), where `before` is the z that precedes the first.

    With the carries below the diagonal of M, this is (I - M)⁻¹ = (I + M)(I + M²)(I + M⁴)...,
    which takes a few products in place of a loop over steps.
    """
    if not carries.any():
        return inputs
    before = inputs[:1] * 0 if before is None else before
    pair = [before, inputs]
    sums = sparse.vstack(pair, "csr") if sparse.issparse(inputs) else np.vstack(pair)
    shift = 1
    while carries.any():
        sums = sums + sparse.diags_array(carries, offsets=-shift, format="csr") @ sums
        carries = carries[shift:] * carries[:-shift]
        carries[carries < FADED] = 0
        shift *= 2
    return sums[1:]


class Sums(Stateful):
    """A = Σ z dᵀ and b = Σ z r, with each feature's sum of squares to scale the ridge."""

    remembers = ("vector", "squares")

    def __init__(self, size: int, is_sparse: bool) -> None:
        self.is_sparse = is_sparse
        self.matrix: Design = (
            sparse.csr_array((size, size)) if is_sparse else np.zeros((size, size))
        )
        self.vector, self.squares = np.zeros(size), np.zeros(size)

    def add(self, eligibility: Design, differences: Design, rewards: Array, squares: Array) -> None:
        """Add a row of z, d and r for each sample."""
        self.matrix = self.matrix + eligibility.T @ differences
        self.vector += eligibility.T @ rewards
        self.squares += squares

    def state(self) -> dict[str, Tree]:
        """A sparse matrix is its three arrays."""
        matrix = self.matrix.copy()
        parts = [matrix.data, matrix.indices, matrix.indptr] if self.is_sparse else matrix
        return super().state() | {"matrix": parts}

    def restore(self, state: Mapping[str, Tree]) -> None:
        """The inverse of `state`."""
        super().restore(state)
        parts, shape = copy.deepcopy(state["matrix"]), self.matrix.shape
        self.matrix = sparse.csr_array(tuple(parts), shape) if self.is_sparse else parts
