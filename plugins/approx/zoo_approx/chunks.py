"""Features of fixed rows, computed once as far as a cache of fixed size allows."""

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import numpy as np

from zoo_approx.features import Design, Features, Linear, Stack, chunk_slices
from zoo_approx.pairs import EveryAction, every_pair
from zoo_core.arrays import Array
from zoo_core.functions import Function

CACHE_BYTES = 2**27
Piece = TypeVar("Piece")


class Cached(Generic[Piece]):
    """Yields `(slice, compute(slice))` over `count` samples, as often as it is asked.

    A sample takes `numbers` floats. The first pieces are kept, up to `share` of `CACHE_BYTES`,
    and the rest are computed each time.
    """

    def __init__(
        self, compute: Callable[[slice], Piece], count: int, numbers: int, share: float = 1.0
    ) -> None:
        self._compute = compute
        self._slices = list(chunk_slices(count, numbers))
        self._room = share * CACHE_BYTES / (8 * numbers)
        self._count = count
        self._kept: dict[int, Piece] = {}

    def __iter__(self) -> Iterator[tuple[slice, Piece]]:
        for at in self._slices:
            piece = self._kept[at.start] if at.start in self._kept else self._compute(at)
            if min(at.stop, self._count) <= self._room:
                self._kept[at.start] = piece
            yield at, piece


class Chunks(Cached[Design]):
    """Yields `(slice, features.matrix(rows[slice]))`."""

    def __init__(self, features: Features, rows: Array, share: float = 1.0) -> None:
        super().__init__(lambda at: features.matrix(rows[at]), len(rows), features.numbers, share)
        self.features = features


class Probe:
    """Evaluates one function after another on the same rows, reusing features that stay."""

    def __init__(self, rows: Array, share: float = 1.0) -> None:
        self.rows = rows
        self._share = share
        self._chunks: Chunks | None = None
        self._inner: list[Probe] = []

    def __call__(self, function: Function) -> Array:
        """`function(rows)`, up to rounding."""
        match function:
            case Linear() if len(self.rows):
                if self._chunks is None or self._chunks.features is not function.features:
                    self._chunks = Chunks(function.features, self.rows, self._share)
                outputs = [design @ function.weights for _, design in self._chunks]
                return np.asarray(np.concatenate(outputs) + function.bias)
            case Stack(functions):
                share = self._share / len(functions)
                if len(self._inner) != len(functions):
                    self._inner = [Probe(self.rows, share) for _ in functions]
                pairs = zip(self._inner, functions, strict=True)
                shape = (len(self.rows), 1)
                return np.hstack([p(f) if callable(f) else np.full(shape, f) for p, f in pairs])
            case EveryAction(inner, n_actions):
                if not self._inner or len(self._inner[0].rows) != len(self.rows) * n_actions:
                    self._inner = [Probe(every_pair(self.rows, n_actions), self._share)]
                return self._inner[0](inner).reshape(-1, n_actions)
        return function(self.rows)
