"""The simple spaces at the ends of a Tuple or Dict, each as a block of numeric columns."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from zoo_core.arrays import Array, Tiled
from zoo_core.errors import InputError, did_you_mean
from zoo_core.spaces.labels import Labels
from zoo_core.spaces.missing import OptionalBox, is_missing

Path = tuple[Any, ...]
HUGE = 1e30
"""Bounds beyond this, such as the largest float32, mean that there is no bound."""
SHORT = 32
"""Up to this many numbers, a Python loop checks faster than NumPy."""
INTEGERS = (int, np.int64, np.int32)
MAX_STATES = 10**8
SIMPLE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, Labels)


class Leaf:
    """A Box, Discrete, MultiDiscrete or MultiBinary. Categories are counted from zero."""

    stand_ins: Array | None = None
    """For each value, what takes the place of a missing or unknown one. Else those are refused."""
    optional: Array = np.zeros(0, np.int64)
    """The values that have a flag for being missing. The flags are the last columns."""

    def __init__(self, space: Space[Any], path: Path, role: str) -> None:
        self.space = space
        self.path = path
        self.name = role + "".join(f"[{key!r}]" for key in path)
        self.shape: tuple[int, ...] = space.shape or ()
        self.width = self.n_values = math.prod(self.shape)
        self.dtype = np.dtype(space.dtype or np.int64)
        self.integral = self.dtype.kind != "f"
        self.categorical = not isinstance(space, spaces.Box | spaces.MultiBinary)
        self.start = np.ravel(getattr(space, "start", 0)).astype(np.int64)
        low, high = (np.ravel(bound).astype(np.float64) for bound in self._bounds())
        self.low: Array = np.where(low < -HUGE, -np.inf, low)
        self.high: Array = np.where(high > HUGE, np.inf, high)
        largest = np.full(self.width, np.finfo("f8" if self.integral else self.dtype.name).max)
        # Rounding to float32 may put an honest value a little past its bound.
        slack = 0.0 if self.integral else 1e-5
        declared = (
            np.maximum(self.low - slack * np.maximum(abs(low), 1), -largest),
            np.minimum(self.high + slack * np.maximum(abs(high), 1), largest),
        )
        if self.categorical:  # In integers, since a float holds no code beyond 2**53.
            declared = (self.start + low.astype(np.int64), self.start + high.astype(np.int64))
        elif self.integral and ((abs(low) >= 2**53) & (high - low < MAX_STATES)).any():
            raise InputError(
                f"{self.name} is {space}, whose numbers are too large to tell apart as "
                "quantities. If they are codes, use Discrete or MultiDiscrete with a start."
            )
        self._limits = {
            True: declared,
            False: declared if self.categorical else (-largest, largest),
        }
        # Two types compare slowly.
        narrow = (
            self.dtype if self.dtype in (np.float32, np.uint8) and not self.categorical else None
        )
        self._tiled = Tiled(*(np.asarray(each, narrow) for each in declared))
        self._short_limits = {
            strict: list(zip(low.tolist(), high.tolist(), strict=True))
            for strict, (low, high) in self._limits.items()
            if self.width <= SHORT
        }
        self._discrete = isinstance(space, spaces.Discrete)
        self._first = int(self.start[0]) if self._discrete else 0

    def set_stand_ins(self, stand_ins: Array) -> None:
        """From now on, answer missing values and unknown categories with these `stand_ins`."""
        self.stand_ins = stand_ins
        if self.integral:
            self._limits[False] = self._limits[True]
            if self._short_limits:
                self._short_limits[False] = self._short_limits[True]

    def admit(self, values: Array, at: int | slice = slice(None)) -> Array:
        """`values` for the entries `at`, with a stand-in for each one that the space lacks.

        A quantity off a grid goes to the nearest point. Infinity stays, to be refused.
        """
        assert self.stand_ins is not None
        stand_ins = (self.stand_ins + self.start)[at]
        if self.integral:
            low, high = self._limits[True]
            nearest = np.rint(values.astype(np.float64)).clip(low[at], high[at])
            kept = (nearest == values) | np.isinf(values)
            values = np.where(kept, values, stand_ins if self.categorical else nearest)
        return np.where(np.isnan(values), stand_ins, values)

    def _bounds(self) -> tuple[Any, Any]:
        match self.space:
            case spaces.Box():
                return self.space.low, self.space.high
            case spaces.Discrete():
                return 0, self.space.n - 1
            case spaces.MultiDiscrete():
                return np.zeros(self.width), self.space.nvec - 1
            case Labels():
                return 0, len(self.space.labels) - 1
        return np.zeros(self.width), np.ones(self.width)

    def encode(self, value: Any, strict: bool) -> Any:
        """One value as its columns. `strict` also holds a Box to its bounds."""
        if self._discrete and isinstance(value, int | np.integer):
            [(low, high)] = self._short_limits[strict]
            if low <= value <= high:
                return int(value) - self._first
        elif (
            self._short_limits
            and type(value) is np.ndarray
            and value.shape == self.shape
            and value.dtype == self.dtype
        ):
            flat = value.ravel()
            for number, (low, high) in zip(flat.tolist(), self._short_limits[strict]):  # noqa: B905
                if not low <= number <= high:
                    break
            else:
                return flat - self.start if self.categorical else flat
        return self.encode_batch([value], strict)[0]

    def writer(self, row: Array, otherwise: Callable[[Any], None]) -> Callable[[Any], None]:
        """Writes a plain value within its bounds into `row`, and leaves any other to `otherwise`.

        It is called at every step of an environment, so it looks nothing up.
        """
        if type(self) is not Leaf or self.path or not self._short_limits:
            return otherwise
        lows, highs = zip(*self._short_limits[True], strict=True)
        numbers, dtype, shape, ndarray = row.data, self.dtype, self.shape, np.ndarray

        def write_state(value: Any) -> None:
            if type(value) in INTEGERS and lows[0] <= (state := int(value)) <= highs[0]:
                numbers[0] = state - lows[0]
            else:
                otherwise(value)

        def write_vector(value: Any) -> None:
            if type(value) is not ndarray or value.dtype is not dtype or value.shape != shape:
                return otherwise(value)
            at = 0
            for number in value.tolist():
                if not lows[at] <= number <= highs[at]:
                    return otherwise(value)
                numbers[at] = number
                at += 1  # noqa: SIM113 - quicker than enumerate.
            return None

        if self._discrete:
            return write_state if row.dtype.kind in "iu" else otherwise
        return write_vector if len(shape) == 1 and not self.categorical else otherwise

    def encode_batch(self, values: Any, strict: bool) -> Array:
        """Values stacked on a first axis, as a row each."""
        given = batch = self.numbers(values)
        valid = self._valid(batch, strict)
        if self.stand_ins is not None and not valid.all():
            valid = self._valid(batch := self.admit(batch), strict)
        if np.count_nonzero(valid) < valid.size:
            row, column = np.argwhere(~valid)[0]
            where = self.name + (f"[{column}]" if self.shape else "")
            raise InputError(f"{where} is {batch[row, column]}, which is outside {self.space}")
        if len(self.optional):
            return np.hstack([batch, np.isnan(given[:, self.optional])])
        return batch.astype(np.int64) - self.start if self.categorical else batch

    def numbers(self, values: Any) -> Array:
        """Stacked `values` as a row of numbers each, with NaN for a missing one."""
        try:
            batch = np.asarray(values)
            if self.stand_ins is not None and batch.dtype.kind in "OU":
                cells = np.array(batch.tolist(), object)
                batch = np.where(np.vectorize(is_missing, [bool])(cells), np.nan, cells)
            if batch.dtype == object:  # Python's integers stay exact.
                batch = np.array(batch.tolist())
            if batch.dtype.kind not in "biuf":
                batch = batch.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.name} is not an array of numbers: {error}") from error
        if batch.shape[1:] != self.shape and not (self.n_values == 1 and batch.size == len(batch)):
            raise InputError(f"{self.name} has shape {batch.shape[1:]}, not {self.shape}")
        return batch.reshape(len(batch), self.n_values)

    def _valid(self, batch: Array, strict: bool) -> Array:
        low, high = self._tiled[len(batch)] if strict else self._limits[strict]
        valid: Array = (batch >= low) & (batch <= high)
        if self.integral and batch.dtype != self.dtype:
            with np.errstate(invalid="ignore"):
                valid &= batch.astype(self.dtype) == batch
        return valid

    def decode(self, columns: Array) -> Array:
        """Rows as the space's own values, stacked on a first axis."""
        values = columns.astype(np.int64, copy=False) + self.start if self.categorical else columns
        return values.astype(self.dtype).reshape(len(columns), *self.shape)

    def categories(self) -> list[Any]:
        """The value at each position of a single category."""
        values: list[Any] = self.decode(np.arange(int(self.high[0]) + 1)[:, None]).tolist()
        return values

    def position(self, value: Any) -> int:
        """The inverse of `categories`; for any other value the stand-in, or else -1."""
        if isinstance(value, int) and 0 <= value - self._first <= self.high[0]:
            return value - self._first
        return -1 if self.stand_ins is None or isinstance(value, str) else int(self.stand_ins[0])


class OptionalLeaf(Leaf):
    """An `OptionalBox`: its numbers, and then the flags."""

    def __init__(self, space: OptionalBox, path: Path, role: str) -> None:
        super().__init__(space, path, role)
        self.optional = np.flatnonzero(space.optional)
        self.width += len(self.optional)
        self.low = np.append(self.low, np.zeros(len(self.optional)))
        self.high = np.append(self.high, np.ones(len(self.optional)))
        self._short_limits = {}  # That path writes no flags.
        self.set_stand_ins(space.typical)

    def decode(self, columns: Array) -> Array:
        """As floats, with NaN where a value is missing."""
        values = columns[:, : self.n_values].astype(np.float64 if self.integral else self.dtype)
        flagged = columns[:, self.n_values :] > 0.5
        values[:, self.optional] = np.where(flagged, np.nan, values[:, self.optional])
        return values.reshape(len(columns), *self.shape)


class LabelLeaf(Leaf):
    """A `Labels` space: one column of positions."""

    space: Labels

    def encode(self, value: Any, strict: bool) -> Any:
        """The position of one label."""
        return self.encode_batch([np.asarray(value, dtype=object).tolist()], strict)[0]

    def encode_batch(self, values: Any, strict: bool) -> Array:
        """The position of each label."""
        labels = np.asarray(values, dtype=object).ravel().tolist()
        positions = list(map(self.position, labels))
        if -1 in positions:
            unknown = labels[positions.index(-1)]
            hint = did_you_mean(str(unknown), map(str, self.space.labels))
            message = f"{self.name} is {unknown!r}, which is outside {self.space}"
            raise InputError(message + (f".{hint}" if hint else ""))
        return np.array(positions, dtype=np.int64).reshape(-1, 1)

    def decode(self, columns: Array) -> Array:
        """The label at each position."""
        return np.array(self.space.labels, dtype=object)[columns[:, 0].astype(np.int64)]

    def position(self, value: Any) -> int:
        """A pooled label has one too."""
        stand_in = None if self.stand_ins is None else int(self.stand_ins[0])
        position = self.space.position(value, stand_in)
        return -1 if position is None else position


def leaves_of(space: Space[Any], role: str, path: Path = ()) -> Iterator[Leaf]:
    """The simple spaces inside `space`, in the order of their columns."""
    match space:
        case spaces.Dict():
            for key, item in space.spaces.items():
                yield from leaves_of(item, role, (*path, key))
        case spaces.Tuple():
            for position, item in enumerate(space.spaces):
                yield from leaves_of(item, role, (*path, position))
        case Labels():
            yield LabelLeaf(space, path, role)
        case OptionalBox():
            yield OptionalLeaf(space, path, role)
        case _ if isinstance(space, SIMPLE):
            yield Leaf(space, path, role)
        case _:
            where = f", at {list(path)}" if path else ""
            raise InputError(
                f"The {role} space holds a {type(space).__name__}{where}, which has no fixed size. "
                "Wrap the environment so that it uses Box, Discrete, MultiDiscrete or MultiBinary."
            )
