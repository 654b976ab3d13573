"""The Features interface, linear functions, and the features that need no scaling."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import scipy

from zoo_core import InputError
from zoo_core.arrays import Array
from zoo_core.functions import Function, Table
from zoo_core.spaces import Encoder
from zoo_core.storage import UserCode

Design: TypeAlias = Any
"""A row of features for each sample: a NumPy array or a SciPy CSR array."""
CHUNK_NUMBERS = 2**19


def chunk_slices(count: int, width: int) -> Iterator[slice]:
    """Pieces of `count` rows, each with a bounded amount of numbers."""
    length = max(CHUNK_NUMBERS // width, 1)
    return (slice(start, start + length) for start in range(0, count, length))


def compress(indices: Array, values: Array, size: int) -> Design:
    """A CSR array from rows that hold equally many entries."""
    starts = np.arange(len(indices) + 1) * indices.shape[1]
    return scipy.sparse.csr_array((values.ravel(), indices.ravel(), starts), (len(indices), size))


class Features(Function):
    """φ(s), in float64. Calling it gives every feature of each row."""

    is_sparse = False
    comparable = True
    """Whether the features share one scale. Those that a user writes may not."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many features there are."""

    @property
    def active(self) -> int:
        """How many features of one row can differ from zero."""
        return self.size

    @property
    def numbers(self) -> int:
        """How many numbers a row of `matrix` takes in memory."""
        return max(self.active, 1) * (2 if self.is_sparse else 1)

    @property
    def adaptive(self) -> bool:
        """Whether `fitted` can change anything."""
        return False

    def fitted(self, rows: Array) -> Self:
        """The same features, scaled to where these rows lie."""
        return self

    def sparse(self, rows: Array) -> tuple[Array, Array]:
        """The positions and the values of the active features, each `(n, active)`."""
        indices = np.empty((len(rows), self.size), np.int64)
        indices[:] = np.arange(self.size)
        return indices, np.ascontiguousarray(self(rows))

    def matrix(self, rows: Array) -> Design:
        """The features in the form that is cheapest to multiply."""
        return self(rows)

    def dot(self, rows: Array, weights: Array) -> Array:
        """φ(s) @ weights, for weights of shape `(size, outputs)`."""
        outputs: Array = self(rows) @ weights
        return outputs

    def linear(self, weights: Array) -> Function:
        """The function φ(s) @ weights. It shares the array, of shape `(size, outputs)`."""
        return Linear(self, weights)


class SparseFeatures(Features):
    """Features that are defined by `sparse`."""

    is_sparse = True

    @abstractmethod
    def sparse(self, rows: Array) -> tuple[Array, Array]:
        """The positions and the values of the active features, each `(n, active)`."""

    def __call__(self, observations: Array) -> Array:
        """With the zeros written out."""
        dense = np.zeros((len(observations), self.size))
        np.put_along_axis(dense, *self.sparse(observations), axis=1)
        return dense

    def matrix(self, rows: Array) -> Design:
        """A CSR array."""
        return compress(*self.sparse(rows), self.size)

    def dot(self, rows: Array, weights: Array) -> Array:
        """Only the active weights are read."""
        indices, values = self.sparse(rows)
        outputs: Array = np.einsum("nk,nko->no", values, weights[indices])
        return outputs


@dataclass(eq=False)
class Linear(Function):
    """φ(s) @ weights + bias."""

    kind = "linear"

    features: Features
    weights: Array
    """Of shape `(features.size, outputs)`."""
    bias: Array | float = 0.0

    def __post_init__(self) -> None:
        if self.weights.ndim != 2 or len(self.weights) != self.features.size:
            raise ValueError(f"weights {self.weights.shape} for {self.features.size} features")

    def __call__(self, observations: Array) -> Array:
        """In pieces, so that the features of many rows are never held at once."""
        if len(observations) <= 1:
            return self.features.dot(observations, self.weights) + self.bias
        pieces = chunk_slices(len(observations), self.features.numbers)
        outputs = [self.features.dot(observations[at], self.weights) for at in pieces]
        return np.asarray(np.concatenate(outputs) + self.bias)


@dataclass(eq=False)
class Stack(Function):
    """The outputs of several functions side by side. A number stands for a constant."""

    kind = "stack"

    functions: list[Function | float]

    def __call__(self, observations: Array) -> Array:
        """Call each."""
        shape = (len(observations), 1)
        return np.hstack(
            [f(observations) if callable(f) else np.full(shape, f) for f in self.functions]
        )


@dataclass(eq=False)
class Mixed(Function):
    """Another function's outputs @ weights + bias."""

    kind = "mixed"

    function: Function
    weights: Array
    """Of shape `(the function's outputs, outputs)`."""
    bias: Array
    """One for each output."""

    def __call__(self, observations: Array) -> Array:
        """Multiply."""
        return np.asarray(self.function(observations) @ self.weights + self.bias)


@dataclass(eq=False)
class Tabular(SparseFeatures):
    """An indicator of each state."""

    kind = "tabular-features"

    encoder: Encoder

    @property
    def size(self) -> int:
        """The number of states."""
        return self.encoder.n_states or 0

    @property
    def active(self) -> int:
        """One."""
        return 1

    def sparse(self, rows: Array) -> tuple[Array, Array]:
        """The state's number."""
        return self.encoder.indices(rows).astype(np.int64)[:, None], np.ones((len(rows), 1))

    def linear(self, weights: Array) -> Function:
        """A table, which loads with the core alone."""
        return Table(self.encoder, weights)


@dataclass(eq=False)
class Matrix(Features):
    """A given row of features for each state."""

    kind = "matrix-features"
    comparable = False

    encoder: Encoder
    values: Array

    @property
    def size(self) -> int:
        """The number of columns."""
        return int(self.values.shape[1])

    def __call__(self, observations: Array) -> Array:
        """Look the states up."""
        features: Array = self.values[self.encoder.indices(observations)]
        return features


@dataclass(eq=False)
class UserFeatures(Features):
    """A user's function of an observation as the environment gives it, or of a batch of them."""

    kind = "user-features"
    comparable = False

    encoder: Encoder
    code: UserCode
    batched: bool = False
    joint: bool = False
    """The rows are pairs, and the function takes an observation and an action."""
    count: int = 0
    """The size; if 0, it is found by a call."""

    def __post_init__(self) -> None:
        if not self.count:
            low, high = self.encoder.low, self.encoder.high
            bounded = np.isfinite(low) & np.isfinite(high)
            middle = (np.where(bounded, low, 0) + np.where(bounded, high, 0)) / 2
            row = np.where(bounded, middle, np.clip(1.0, low, high))
            self.count = self._call(row.astype(self.encoder.dtype)[None]).shape[1]

    @property
    def size(self) -> int:
        """How many numbers the function gives."""
        return self.count

    def __call__(self, observations: Array) -> Array:
        """Call the function and check its answer."""
        if len(observations) == 0:
            return np.empty((0, self.count))
        features = self._call(observations)
        if features.shape[1] != self.count:
            raise self._fault(f"gave {self.count} numbers at first and then {features.shape[1]}")
        if not np.isfinite(features).all():
            row = observations[np.isfinite(features).all(axis=1).argmin()]
            raise self._fault(f"gave a number that is not finite for {self.encoder.decode(row)}")
        return features

    def _call(self, rows: Array) -> Array:
        inputs = (
            [self.encoder.decode_batch(rows)] if self.batched else map(self.encoder.decode, rows)
        )
        function = self.code.function
        try:
            answers = [function(*each) if self.joint else function(each) for each in inputs]
            features = np.array(answers[0] if self.batched else answers, np.float64)
        except Exception as error:
            raise self._fault(f"failed with {type(error).__name__}: {error}") from error
        if features.size == 0 or features.shape[:1] != (len(rows),):
            raise self._fault(f"gave shape {features.shape} for {len(rows)} observations")
        return features.reshape(len(rows), -1)

    def _fault(self, what: str) -> InputError:
        given = "a batch of observations" if self.batched else "one observation"
        return InputError(
            f"The features function {self.code.name} {what}. It takes {given}"
            f"{' and the action' if self.joint else ''}, and returns equally many numbers for each."
        )
