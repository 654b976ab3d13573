"""Observations outside their Box. Many environments declare bounds that they do not keep."""

import functools
from collections.abc import Callable
from typing import Any

from gymnasium import spaces

from zoo_core.arrays import Array
from zoo_core.errors import InputError
from zoo_core.spaces.encoder import Encoder

OUTSIDE = "The environment left the bounds of its Box"


def keep_to_states(encoder: Encoder, rows: Array) -> Array:
    """Where states are numbered, move rows to the nearest one, in place: a table has no other."""
    if encoder.n_states is not None:
        for leaf, block in encoder.layout:
            if isinstance(leaf.space, spaces.Box):
                rows[:, block] = rows[:, block].clip(leaf.low, leaf.high)
    return rows


class Bounds:
    """Encodes what an environment gives. A finite number outside its Box is noted once."""

    def __init__(self, encoder: Encoder, notes: list[str]) -> None:
        self._encoder = encoder
        self._notes = notes
        self._kept = True
        self._bits = [
            at for leaf, at in encoder.layout if isinstance(leaf.space, spaces.MultiBinary)
        ]

    def write(self, observation: Any, rows: Array, position: int) -> None:
        """One observation, into `rows[position]`."""
        fault = None
        if self._kept:
            try:
                return self._encoder.write(observation, rows, position, True)
            except InputError as error:
                fault = error
        self._encoder.write(observation, rows, position, False)
        return self._accept(rows[position : position + 1], fault)

    def writer(self, rows: Array, position: int) -> Callable[[Any], None]:
        """`write` for one row, with a short cut for the usual observation of a simple space."""
        write = functools.partial(self.write, rows=rows, position=position)
        return self._encoder.leaves[0].writer(rows[position], write)

    def encode_batch(self, observations: Any) -> Array:
        """A batch, as rows."""
        fault = None
        if self._kept:
            try:
                return self._encoder.encode_batch(observations, True)
            except InputError as error:
                fault = error
        rows = self._encoder.encode_batch(observations, False)
        self._accept(rows, fault)
        return rows

    def _accept(self, rows: Array, fault: InputError | None) -> None:
        for block in self._bits:
            if (rows[:, block] * (rows[:, block] - 1)).any():
                raise fault or InputError("a MultiBinary observation is neither 0 nor 1")
        keep_to_states(self._encoder, rows)
        self._kept = False
        if fault and not any(note.startswith(OUTSIDE) for note in self._notes):
            taken = "as they are" if self._encoder.n_states is None else "as the nearest bound"
            self._notes.append(
                f"{OUTSIDE}: {' '.join(str(fault).split())}. Such values were taken {taken}. "
                "If they are common, widen the Box."
            )
