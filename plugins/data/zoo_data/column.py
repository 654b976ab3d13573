"""A column of a log, and how one is built from the Arrow chunks that DuckDB streams."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo_core import InputError
from zoo_core.arrays import Array
from zoo_data import cells


@dataclass
class Column:
    """Numbers, with NaN where a cell holds none; or positions in `labels`, with -1 if empty.

    Numbers may have more axes, where each cell is an array.
    """

    name: str
    values: Array
    labels: list[str] | None = None
    written: "Column | None" = None
    """The same numbers as labels, if they were fetched that way too."""

    @property
    def width(self) -> int:
        """How many numbers each cell holds."""
        return math.prod(self.values.shape[1:])

    @property
    def missing(self) -> Array:
        """The cells that hold no usable value."""
        if self.labels is not None:
            return self.values < 0
        finite: Array = np.isfinite(self.values)
        if finite.ndim > 1:
            finite = np.asarray(finite.reshape(-1, self.width).all(axis=1))
        return ~finite

    @property
    def empty(self) -> Array:
        """For each row, which of its `width` values are missing. Infinity is not."""
        empty = np.isnan(self.values) if self.labels is None else self.values < 0
        return np.asarray(empty).reshape(len(empty), self.width)

    def only(self, kept: Array) -> "Column":
        """With every other cell empty, and without the labels that only those held."""
        if self.labels is None:
            return Column(self.name, np.where(kept, self.values.T, np.nan).T)
        counts = np.bincount(self.values[kept] + 1, minlength=len(self.labels) + 1)
        present = np.flatnonzero(counts[1:])
        positions = np.full(len(self.labels) + 1, -1, np.int32)
        positions[present] = np.arange(len(present))
        codes = np.where(kept, positions[self.values], np.int32(-1))
        return Column(self.name, codes, [self.labels[at] for at in present])

    def without(self, labels: Collection[str]) -> "Column":
        """With the cells that hold these labels empty."""
        if not labels:
            return self
        dropped = np.array([each in labels for each in self.labels or []] + [True])
        return self.only(~dropped[self.values])


class Numbers:
    """Numbers in one growing buffer, which can go back to the system whole, unlike chunks."""

    def __init__(self) -> None:
        self.buffer = bytearray()
        self.dtype: np.dtype[Any] = np.dtype(np.float64)

    def add(self, chunk: Any) -> None:
        """Arrow's own `to_numpy` would import pandas."""
        values = np.from_dlpack(chunk)
        self.buffer += values.data
        self.dtype = values.dtype

    def column(self, name: str) -> Column:
        """A view of the buffer."""
        return Column(name, np.frombuffer(self.buffer, self.dtype))


class Texts:
    """Each distinct text once, and a number for each cell."""

    def __init__(self) -> None:
        self.codes = Numbers()
        self.texts: dict[str, int] = defaultdict(itertools.count().__next__)

    def add(self, chunk: Any) -> None:
        """Number the texts that are new."""
        encoded = chunk.dictionary_encode()
        codes = np.fromiter(map(self.texts.__getitem__, encoded.dictionary.to_pylist()), np.int32)
        positions: Array = np.from_dlpack(encoded.indices)
        self.codes.add(codes[positions])

    def column(self, name: str) -> Column:
        """Texts that are alike once tidied are one label."""
        tidy = list(map(cells.label, self.texts))
        labels = sorted(set(tidy) - {""})
        positions = {label: at for at, label in enumerate(labels)}
        codes = np.array([positions.get(label, -1) for label in tidy], np.int32)
        return Column(name, codes[self.codes.column(name).values], labels)


class Arrays:
    """Cells that are lists of numbers, as Parquet and DataFrames can hold."""

    def __init__(self) -> None:
        self.rows: list[Any] = []

    def add(self, chunk: Any) -> None:
        """Keep the lists."""
        self.rows += chunk.to_pylist()

    def column(self, name: str) -> Column:
        """One array, with NaN for the empty cells."""
        try:
            gap = np.full(np.shape(next(filter(None, self.rows), [0])), np.nan)
            return Column(name, np.array([row or gap for row in self.rows], np.float64))
        except (TypeError, ValueError):
            raise InputError(f"The column {name!r} needs as many numbers in every row.") from None
