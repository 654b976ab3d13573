"""The least-squares fit S of fitted Q evaluation. It works in pieces, and so copies no design."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from zoo_core.arrays import Array
from zoo_lab.offpolicy.designs import Design, ridge
from zoo_lab.offpolicy.log import Log, pieces

FEW = 2
"""With fewer steps than this, a cell's noise cannot be measured, so the cell is unknown."""
BORROWED = 0.03
"""The weight of the fit to all episodes, as a share of the chosen episodes' own."""


class Piece(NamedTuple):
    """Some steps, all of them own or all borrowed."""

    at: Array
    """Among the rows of the fit."""
    steps: Array
    taken: Any
    weights: Array
    borrowed: int


class Regression:
    """Of anything on φ(s, a), at these `rows` of a log. S = inverse · Φᵀ diag(weights).

    Rows that are `borrowed` have an inverse of their own. `ahead` are features of states.
    """

    def __init__(
        self, log: Log, design: Design, rows: Array, borrowed: Array | None, ahead: Sequence[Any]
    ) -> None:
        self.log, self.design, self.rows = log, design, rows
        self.table, self.size = sparse.issparse(design.taken), design.taken.shape[1]
        kinds = [np.ones(len(rows), bool)] if borrowed is None else [~borrowed, borrowed]
        self._kinds = [np.flatnonzero(each) for each in kinds]
        self._whole: Piece | None = None
        # Against φ itself, the reward, and each kind of successor.
        sums: list[list[Any]] = [[0] * (2 + len(ahead)) for _ in kinds]
        self.totals = np.zeros((1 + len(ahead), self.size))
        """The plain sums of φ, and of each kind of successor."""
        for piece in self.pieces():
            weighted = _scaled(piece.taken, piece.weights).T
            blocks = [piece.taken, *(self.successors(piece, each) for each in ahead)]
            for at, block in enumerate([log.steps.rewards[piece.steps], *blocks]):
                sums[piece.borrowed][at] += weighted @ block
            self.totals += [np.ones(len(piece.at)) @ block for block in blocks]
        self.unknown = (self.totals[0] < FEW) & self.table
        """The cells of a table that the log has too little of."""
        self.inverses = self._inverses([each[1] for each in sums])
        self.rewards, _, *self.flows = (
            sum(inverse @ each for inverse, each in zip(self.inverses, own, strict=True))
            for own in zip(*sums, strict=True)
        )
        """S r, and S γ φ(s', π) for each of `ahead`."""

    def pieces(self) -> Iterator[Piece]:
        """Each kind has at least one, though it be empty. A table is small, and stays whole."""
        if self._whole:
            yield self._whole
            return
        for kind, members in enumerate(self._kinds):
            for part in [slice(None)] if self.table else pieces(len(members), self.size):
                steps = self.rows[at := members[part]]
                taken, weights = _rows(self.design.taken, steps), self.design.weights[steps]
                piece = Piece(at, steps, taken, weights, kind)
                self._whole = piece if self.table else None
                yield piece

    def successors(self, piece: Piece, chosen: Any, times: Array | None = None) -> Any:
        """γ φ(s', π), or its product with a matrix."""
        log = self.log
        ahead = _rows(chosen, self.design.numbers[log.there[piece.steps]])
        going = log.discount * ~log.steps.terminated[piece.steps]
        return _scaled(ahead if times is None else ahead @ times, going)

    def transposed(self, piece: Piece, features: Array) -> Array:
        """Sᵀ times columns: weights on the steps, under which φ has those sums."""
        products = piece.taken @ (self.inverses[piece.borrowed].T @ features)
        return np.asarray(products * piece.weights[:, None])

    def weights_for(self, features: Array) -> Array:
        """Sᵀ times one vector, for every row."""
        weights = np.empty(len(self.rows))
        for piece in self.pieces():
            weights[piece.at] = self.transposed(piece, features[:, None])[:, 0]
        return weights

    def inflation(self, piece: Piece) -> Array:
        """A fit follows its own data, so residuals are too small where data are few."""
        if np.isnan(self._inflation[piece.at[:1]]).any():
            taken, moved = piece.taken, piece.taken @ self.inverses[piece.borrowed]
            own = moved.sum(axis=1) if self.table else np.einsum("ij,ij->i", moved, taken)
            self._inflation[piece.at] = 1 / (1 - (own * piece.weights).clip(max=0.9))
        return np.asarray(self._inflation[piece.at])

    @cached_property
    def _inflation(self) -> Array:
        return np.full(len(self.rows), np.nan)

    def _inverses(self, grams: list[Any]) -> list[Any]:
        if self.table:
            return [sparse.diags_array(1 / np.where(self.unknown, np.inf, grams[0].diagonal()))]
        pooled = np.linalg.inv(sum(grams) + ridge(self.size))
        if len(grams) == 1:
            return [pooled]
        second, fourth = np.zeros((2, self.size))
        for piece in self.pieces():
            squares = (piece.taken - self.totals[0] / max(len(self.rows), 1)) ** 2
            second += np.ones(len(squares)) @ squares
            fourth += np.einsum("ij,ij->j", squares, squares)
        # In units of a feature's large values, so that one which is mostly small yields.
        units = (fourth / (3 * second + 1e-9)).clip(min=1)
        pull = BORROWED * self.design.weights[self.rows[self._kinds[0]]].sum() * units + 1e-6
        own = np.linalg.inv(grams[0] + np.diag(pull))
        borrowed = own @ (pull[:, None] * pooled)
        return [own + borrowed, borrowed]


def _rows(features: Any, at: Array) -> Any:
    return features[at] if sparse.issparse(features) else features.take(at, 0).astype(np.float64)


def _scaled(features: Any, factors: Array) -> Any:
    """Each row by its factor."""
    if sparse.issparse(features):
        return sparse.diags_array(factors) @ features
    return features * factors[:, None]
