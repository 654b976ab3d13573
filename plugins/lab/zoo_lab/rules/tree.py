"""A tree of questions about single columns, as a function that a policy can be made of."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from zoo_core import Part, Policy
from zoo_core.arrays import Array
from zoo_core.functions import Function


@dataclass(eq=False)
class Question(Part):
    """Whether a number is at most `threshold`, or a label is among the positions in `labels`."""

    kind = "question"

    column: int
    threshold: float = 0.0
    labels: list[int] | None = None
    flag: int | None = None
    """The column that marks the number as missing, if it may be."""
    if_missing: bool = False

    def __call__(self, rows: Array) -> Array:
        """The answer for each row."""
        values = rows[:, self.column].astype(np.float64)
        if self.labels is not None:
            return np.isin(values, self.labels)
        below = values <= self.threshold
        if self.flag is None:
            return below
        return np.where(rows[:, self.flag] > 0.5, self.if_missing, below)


@dataclass(eq=False)
class Rules(Function):
    """A leaf with its `outputs`; or a `question`, with a tree for either answer.

    The outputs are a score for each discrete action, or a real action.
    """

    kind = "rules"

    outputs: Array
    question: Question | None = None
    branches: list[Rules] | None = None
    """For yes, and for no."""

    def __call__(self, observations: Array) -> Array:
        """The outputs of the leaf that each row reaches."""
        outputs = np.empty((len(observations), len(self.outputs)))
        for leaf, _, reached in self.leaves(observations):
            outputs[reached] = leaf.outputs
        return outputs

    def leaves(self, rows: Array) -> Iterator[tuple[Rules, list[tuple[Question, bool]], Array]]:
        """Each leaf, the answers that lead to it, and which of the rows give them."""
        if self.question is None or self.branches is None:
            yield self, [], np.ones(len(rows), bool)
            return
        answers = self.question(rows)
        for answer, branch in zip((True, False), self.branches, strict=True):
            for leaf, path, reached in branch.leaves(rows):
                yield leaf, [(self.question, answer), *path], reached & (answers == answer)


def tree_of(policy: Policy) -> Rules | None:
    """The tree that a policy follows, if it is one."""
    function = getattr(policy, "scores", None) or getattr(policy, "function", None)
    return function if isinstance(function, Rules) else None
