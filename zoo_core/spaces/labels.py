"""A Gymnasium space of named choices."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import Space

from zoo_core.spaces.missing import is_missing


class Labels(Space[Any]):
    """One of several labels, such as `keep` or `replace`. Labels are text or numbers.

    The label None is the category of missing values.
    """

    def __init__(self, labels: Sequence[str | float | None], rest: int | None = None) -> None:
        super().__init__()
        self.labels = list(labels)
        self.is_text = any(isinstance(label, str) for label in self.labels)
        self.rest = rest
        """The position that every other label takes, if rare ones were pooled. The label there
        only stands in for them."""
        self.positions = {label: position for position, label in enumerate(self.labels)}
        if not self.labels or len(self.positions) < len(self.labels):
            raise ValueError("labels must be distinct, and there must be at least one")
        if rest is not None and rest not in range(len(self.labels)):
            raise ValueError(f"rest is {rest}, and there are {len(self.labels)} labels")

    def position(self, label: Any, stand_in: int | None = None) -> int | None:
        """Where a label lies; an unknown one with the pooled ones, or else at `stand_in`.

        A number in place of text is no label, nor is text in place of a number.
        """
        if self.is_text and isinstance(label, bool | np.bool_):
            label = str(label).lower()  # As the reader spells a DataFrame's flags.
        if (position := self.positions.get(label)) is not None:
            return position
        other = stand_in if self.rest is None else self.rest
        if is_missing(label):
            return self.positions.get(None, other)
        if self.is_text:
            return other if isinstance(label, str) else None
        return other if isinstance(label, Real) and math.isfinite(label) else None

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        """A label, uniformly at random."""
        return self.labels[self.np_random.integers(len(self.labels))]

    def contains(self, x: Any) -> bool:
        """Whether this is one of the labels, or one that is pooled."""
        return x in self.labels or (isinstance(x, str | Real) and self.position(x) is not None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels) and (self.labels, self.rest) == (other.labels, other.rest)

    def __hash__(self) -> int:
        return hash(tuple(self.labels))

    def __repr__(self) -> str:
        named = [repr(label) for at, label in enumerate(self.labels) if at != self.rest]
        shown = named[:8] + ["..."] * (len(named) > 8) + ["any other"] * (self.rest is not None)
        return f"Labels({', '.join(shown)})"
