"""A Gymnasium space of named choices."""

from collections.abc import Sequence
from typing import Any

from gymnasium import Space


class Labels(Space[Any]):
    """One of several labels, such as `keep` or `replace`. Labels are text or numbers."""

    def __init__(self, labels: Sequence[str | int | float], rest: int | None = None) -> None:
        super().__init__()
        self.labels = list(labels)
        self.rest = rest
        """The position that every other label takes, if rare ones were pooled."""
        self.positions = {label: position for position, label in enumerate(self.labels)}
        if not self.labels or len(self.positions) < len(self.labels):
            raise ValueError("labels must be distinct, and there must be at least one")

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        """A label, uniformly at random."""
        return self.labels[self.np_random.integers(len(self.labels))]

    def contains(self, x: Any) -> bool:
        """Whether this is one of the labels."""
        return x in self.labels

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels) and self.labels == other.labels

    def __hash__(self) -> int:
        return hash(tuple(self.labels))

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self.labels[:8]))
        return f"Labels({shown}{', ...' if len(self.labels) > 8 else ''})"
