"""From any observation space to arrays."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import Space, spaces

from zoo_core.arrays import Array, require_memory
from zoo_core.errors import InputError
from zoo_core.spaces.description import SpacePart, rebuild
from zoo_core.spaces.labels import Labels
from zoo_core.spaces.leaves import MAX_STATES, Leaf, leaves_of
from zoo_core.spaces.steps import StepCount, without_step

MASK_KEY = "action_mask"


class Encoder(SpacePart):
    """Turns observations into *rows*, which are what learners, policies and critics take.

    A batch of rows has shape `(n, width)`: a column for each number of a Box, and one for each
    category, counted from zero. From rows, `vectors` gives the input of a network and `indices`
    the position in a table. A number that may be missing has a second column, its flag.

    `stand_ins` has an entry for each of an observation's `n_values`: what a row holds where that
    value is missing or unknown. A run on a log sets them. They are no part of the space.
    """

    kind = "encoder"

    def __init__(
        self, space: Space[Any], role: str = "observation", stand_ins: Array | None = None
    ) -> None:
        self.space = space
        self.leaves = list(leaves_of(space, role))
        edges = [0, *itertools.accumulate(leaf.width for leaf in self.leaves)]
        self.width = edges[-1]
        if self.width == 0:
            raise InputError(f"The {role} space is empty.")
        self.blocks = [slice(*pair) for pair in itertools.pairwise(edges)]
        self.layout = list(zip(self.leaves, self.blocks, strict=True))
        """Each leaf with its columns."""
        edges = [0, *itertools.accumulate(leaf.n_values for leaf in self.leaves)]
        self.n_values, self.stand_ins = edges[-1], stand_ins
        self.value_layout = [
            (leaf, slice(*edges[at : at + 2])) for at, leaf in enumerate(self.leaves)
        ]
        """Each leaf with its values, which are what a table has columns for."""
        for leaf, block in self.value_layout:
            if stand_ins is not None and leaf.stand_ins is None:
                leaf.set_stand_ins(stand_ins.reshape(self.n_values)[block])
        self.flags = {
            block.start + int(value): block.start + leaf.n_values + at
            for leaf, block in self.layout
            for at, value in enumerate(leaf.optional)
        }
        """For the column of each number that may be missing, the column of its flag."""
        self.low = np.concatenate([leaf.low for leaf in self.leaves])
        self.high = np.concatenate([leaf.high for leaf in self.leaves])
        self.categorical = np.concatenate([[leaf.categorical] * leaf.width for leaf in self.leaves])
        self.dtype = _row_dtype(self.leaves)
        self._spaces = [(leaf.path, leaf.space) for leaf in self.leaves]
        self._only = self.leaves[0] if not self.leaves[0].path else None
        self._sizes = [int(high) + 1 for high in self.high[self.categorical]]
        self._hot_starts = np.cumsum([self.width - len(self._sizes), *self._sizes[:-1]])

    def fields(self) -> dict[str, Any]:
        """The space, and any stand-ins."""
        return super().fields() | ({} if self.stand_ins is None else {"stand_ins": self.stand_ins})

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `fields`."""
        return cls(rebuild(fields), stand_ins=fields.get("stand_ins"))

    @cached_property
    def value_columns(self) -> Array:
        """The column of a row that holds each value: all but the flags."""
        return np.delete(np.arange(self.width), list(self.flags.values()))

    @property
    def deadline(self) -> int | None:
        """The H of an MDP's `deadline=H`. The first column then counts the steps."""
        return int(self.high[0]) if isinstance(self.leaves[0].space, StepCount) else None

    @cached_property
    def without_step(self) -> "Encoder":
        """The encoder of the columns after that count; with no deadline, this one."""
        return Encoder(without_step(self.space)) if self.deadline else self

    def missing(self, rows: Array, column: int) -> Array:
        """In which rows the number in `column` is missing, by its flag."""
        flag = self.flags.get(column)
        return np.zeros(len(rows), bool) if flag is None else rows[:, flag] > 0.5

    def encode(self, observation: Any, strict: bool = False) -> Array:
        """One observation, as the environment gives it, as a batch of one row."""
        rows = np.empty((1, self.width), self.dtype)
        self.write(observation, rows, 0, strict)
        return rows

    def write(self, observation: Any, rows: Array, position: int, strict: bool) -> None:
        """Encode into `rows[position]`. `strict` also holds a Box to its bounds."""
        if self._only is not None:
            rows[position] = self._only.encode(observation, strict)
        elif isinstance(self.space, spaces.Dict) and not hasattr(observation, "keys"):
            cells = np.asarray(observation, dtype=object).reshape(-1, 1)
            rows[position] = self.from_columns(list(cells), strict)[0]
        else:
            for leaf, block in self.layout:
                rows[position, block] = leaf.encode(pick(observation, leaf), strict)

    def encode_batch(self, observations: Any, strict: bool = False) -> Array:
        """Rows from a batch as Gymnasium's vector environments give it: arrays at the leaves."""
        if self._only is not None:
            return self._only.encode_batch(observations, strict).astype(self.dtype, order="C")
        blocks = [leaf.encode_batch(pick(observations, leaf), strict) for leaf in self.leaves]
        return np.concatenate(blocks, axis=1, dtype=self.dtype, casting="unsafe")

    def decode_batch(self, rows: Array) -> Any:
        """The inverse of `encode_batch`."""
        return assemble(self.space, self._decoded(rows))

    def decode(self, row: Array) -> Any:
        """One row as the observation that it stands for."""
        decoded = zip(self.leaves, self._decoded(row[None]), strict=True)
        return assemble(self.space, (_single(leaf, batch) for leaf, batch in decoded))

    def to_columns(self, rows: Array) -> list[Array]:
        """An array per value, in the user's own labels and units; NaN or None where missing."""
        flat = (batch.reshape(len(rows), -1) for batch in self._decoded(rows))
        return [column for batch in flat for column in batch.T]

    def from_columns(self, columns: Sequence[Array], strict: bool = False) -> Array:
        """The inverse of `to_columns`."""
        if len(columns) != self.n_values:
            raise InputError(f"expected {self.n_values} values for {self}, got {len(columns)}")
        rows = np.empty((len(columns[0]), self.width), self.dtype)
        for (leaf, at), block in zip(self.value_layout, self.blocks, strict=True):
            values = np.stack(columns[at], axis=1).reshape(len(rows), *leaf.shape)
            rows[:, block] = leaf.encode_batch(values, strict)
        return rows

    def covers(self, columns: Sequence[Array]) -> Array:
        """Which rows have only known categories and, in a finite space, numbers within bounds."""
        known = np.ones(len(columns[0]), bool)
        for leaf, block in self.value_layout:
            if isinstance(leaf.space, Labels):
                labels = columns[block.start].tolist()
                known &= np.array([leaf.space.position(x) is not None for x in labels], bool)
            elif leaf.categorical or self.n_states is not None:
                values = np.stack(columns[block], axis=1)
                if values.dtype == object:
                    values = np.where(np.equal(values, np.array(None)), np.nan, values)
                values, count = (values - leaf.start).astype(np.float64), leaf.n_values
                inside = (leaf.low[:count] <= values) & (values <= leaf.high[:count])
                inside[:, leaf.optional] |= np.isnan(values[:, leaf.optional])
                known &= inside.all(axis=1)
        return known

    def pooled(self, rows: Array) -> Array:
        """Which cells stand for a label that was pooled, in a column that tells others apart."""
        pooled: Array = rows == self.rests
        return pooled

    @cached_property
    def rests(self) -> Array:
        """For each such column, the position of the pooled labels; NaN for the others."""
        rests = np.full(self.width, np.nan)
        for leaf, block in self.layout:
            if isinstance(leaf.space, Labels) and len(leaf.space.labels) > 1:
                rests[block] = np.nan if leaf.space.rest is None else leaf.space.rest
        return rests

    def in_terms_of(self, other: "Encoder", rows: Array) -> Array:
        """Rows with `other`'s order of keys, positions of labels and flags for missing numbers.

        A label that it lacks becomes its stand-in, or -1. Rows that have other keys or widths
        come back as they are.
        """
        own = {leaf.path: (leaf, at) for leaf, at in self.layout}
        widths = [{leaf.path: leaf.n_values for leaf in each.leaves} for each in (self, other)]
        if self == other or widths[0] != widths[1]:
            return rows
        moved = np.zeros((len(rows), other.width), np.result_type(rows, np.int8))
        for theirs, block in other.layout:
            leaf, at = own[theirs.path]
            values = moved[:, block.start : block.start + leaf.n_values]
            values[:] = rows[:, at.start : at.start + leaf.n_values]
            for part in leaf.optional.tolist():
                missing = self.missing(rows, at.start + part)
                if theirs.stand_ins is not None:
                    values[missing, part] = theirs.stand_ins[part]
                if flag := other.flags.get(block.start + part):
                    moved[:, flag] = missing
            if leaf.categorical and theirs.categorical and not leaf.shape and not theirs.shape:
                known = np.array([theirs.position(value) for value in leaf.categories()])
                moved[:, block] = known[rows[:, at].astype(np.int64)]
        return moved

    def with_leaves(self, leaves: Sequence[Space[Any]]) -> "Encoder":
        """The same Dicts and Tuples around other simple spaces."""
        return Encoder(assemble(self.space, iter(leaves), spaces.Dict, spaces.Tuple))

    def some_row(self) -> Array:
        """A batch of one valid row, for trying a function out."""
        return np.asarray(np.clip(0, self.low, self.high), self.dtype)[None]

    @cached_property
    def size(self) -> int:
        """The length of a vector."""
        return self.width - len(self._sizes) + sum(self._sizes)

    def vectors(self, rows: Array, dtype: type[np.floating[Any]] = np.float32) -> Array:
        """Floats of shape `(n, size)`: the numeric columns, then each category one-hot."""
        if not self._sizes:
            return rows.astype(dtype, copy=False)
        if len(rows) * self.size > 10**8:
            require_memory(len(rows) * self.size * 8, f"One-hot vectors for {self}")
        vectors = np.zeros((len(rows), self.size), dtype)
        numeric = self.width - len(self._sizes)
        vectors[:, :numeric] = rows[:, ~self.categorical]
        hot = rows[:, self.categorical].astype(np.int64) + self._hot_starts
        vectors[np.arange(len(rows))[:, None], hot] = 1
        return vectors

    @cached_property
    def n_states(self) -> int | None:
        """How many observations there are, if few enough to number."""
        spans = self.high - self.low + 1
        integral = all(leaf.integral for leaf in self.leaves)
        if not integral or np.log(spans).sum() > math.log(MAX_STATES):
            return None
        return math.prod(int(span) for span in spans)

    def indices(self, rows: Array) -> Array:
        """The state number of each row, from 0 to `n_states - 1`."""
        if self.width == 1 and self._sizes:
            return rows[:, 0]
        try:
            digits = rows.astype(np.int64) - self.low.astype(np.int64)
            return np.asarray(np.ravel_multi_index(tuple(digits.T), self._spans))
        except ValueError:
            outside = (rows < self.low) | (rows > self.high)
            left = [
                f"{leaf.name}, {leaf.space}" for leaf, at in self.layout if outside[:, at].any()
            ]
            where = " and ".join(left) or self
            raise InputError(f"An observation is outside the states of a table: {where}.") from None

    def rows(self, indices: Array | None = None) -> Array:
        """The inverse of `indices`; by default, every state in order."""
        numbers = np.arange(math.prod(self._spans)) if indices is None else indices
        digits = np.stack(np.unravel_index(numbers, self._spans), axis=1)
        return (digits + self.low.astype(np.int64)).astype(self.dtype)

    @cached_property
    def _spans(self) -> tuple[int, ...]:
        if self.n_states is None:
            raise InputError(f"A table needs a finite observation space, not {self}.")
        return tuple(int(span) for span in self.high - self.low + 1)

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """The shape of a lone Box with three or four axes, or of bytes with two: a picture."""
        leaf = self._only
        if leaf is None or not isinstance(leaf.space, spaces.Box) or self.flags:
            return None
        picture = len(leaf.shape) in (3, 4) or (len(leaf.shape) == 2 and leaf.dtype == np.uint8)
        return leaf.shape if picture else None

    @cached_property
    def pictures(self) -> list[tuple["Encoder", slice]]:
        """An encoder for each picture, also within a Dict or Tuple, and its place in a vector."""
        if self._only is not None:
            return [(self, slice(0, self.width))] if self.image_shape else []
        numeric, found = np.cumsum([0, *~self.categorical]).tolist(), []
        for leaf, at in self.layout:
            grid = len(leaf.shape) > 1 and leaf.path[0] != MASK_KEY
            if grid and (own := Encoder(leaf.space)).image_shape:
                found.append((own, slice(numeric[at.start], numeric[at.stop])))
        return found

    @cached_property
    def beside_pictures(self) -> list[slice]:
        """The rest of a vector."""
        edges = [0, *(end for _, at in self.pictures for end in (at.start, at.stop)), self.size]
        return [slice(*at) for at in zip(edges[::2], edges[1::2], strict=True) if at[0] < at[1]]

    def channels_first(self, vectors: Any) -> Any:
        """An array or tensor of pictures as `(n, channels, height, width)`; others unchanged.

        The channels are the shorter of a frame's end axes. Stacked frames add to the channels.
        """
        shape = self.image_shape
        if shape is None:
            return vectors
        frames, *frame = (1,) * (4 - len(shape)) + shape
        pictures = vectors.reshape(len(vectors) * frames, *frame)
        if frame[2] < frame[0]:
            pictures = pictures.swapaxes(1, 3).swapaxes(2, 3)
        return pictures.reshape(len(vectors), frames * pictures.shape[1], *pictures.shape[2:])

    @cached_property
    def pixels(self) -> Array:
        """The column of each pixel of a picture, as `(channels, height, width)`."""
        return np.asarray(self.channels_first(np.arange(self.width)[None])[0])

    def _decoded(self, rows: Array) -> Iterator[Array]:
        return (leaf.decode(rows[:, block]) for leaf, block in self.layout)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Encoder) and self._spaces == other._spaces

    def __hash__(self) -> int:
        return self.width

    def __str__(self) -> str:
        if self._only is None:
            return f"{type(self.space).__name__} of {self.n_values} columns"
        return f"Box{self._only.shape}" if isinstance(self.space, spaces.Box) else str(self.space)


def _row_dtype(leaves: list[Leaf]) -> np.dtype[Any]:
    """The narrowest of four types that holds every column exactly."""
    for narrow in (np.uint8, np.float32):
        if all(leaf.dtype == narrow and not leaf.categorical for leaf in leaves):
            return np.dtype(narrow)
    return np.dtype(np.int64 if all(leaf.integral for leaf in leaves) else np.float64)


def pick(observation: Any, leaf: Leaf) -> Any:
    """What a value, or a batch of them, holds at this leaf."""
    try:
        for key in leaf.path:
            observation = observation[key]
    except (LookupError, TypeError):
        raise InputError(f"{leaf.name} is missing") from None
    return observation


def _single(leaf: Leaf, batch: Array) -> Any:
    return batch.tolist()[0] if leaf.categorical and not leaf.shape else np.asarray(batch[0])


def assemble(
    space: Space[Any], values: Iterator[Any], mapping: Any = dict, sequence: Any = tuple
) -> Any:
    """The values at the leaves of this space's Dicts and Tuples."""
    if isinstance(space, spaces.Dict):
        return mapping([(k, assemble(v, values, mapping, sequence)) for k, v in space.items()])
    if isinstance(space, spaces.Tuple):
        return sequence([assemble(item, values, mapping, sequence) for item in space.spaces])
    return next(values)
