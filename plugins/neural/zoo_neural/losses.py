"""Losses and targets that several algorithms share."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from torch import Tensor

__all__ = ["ActionValueError", "Loss", "SquaredError", "greedy_actions", "greedy_values"]


def greedy_actions(values: Tensor, masks: Tensor | None = None) -> Tensor:
    """The allowed action with the highest value, in each row."""
    return (values if masks is None else values.masked_fill(~masks, -math.inf)).argmax(1)


def greedy_values(values: Tensor, choosing: Tensor, masks: Tensor | None = None) -> Tensor:
    """`values` at the allowed action that is best by `choosing`, as in double Q-learning."""
    return values.gather(1, greedy_actions(choosing, masks)[:, None])[:, 0]


class Loss(ABC):
    """A function of a network's outputs and of data, with settings of its own."""

    @abstractmethod
    def definition(self, outputs: Tensor, *data: Any, **named: Any) -> Tensor:
        """The number to minimise."""

    def __call__(self, outputs: Tensor, *data: Any) -> Tensor:
        """Its `definition`, so that it can stand for a plain function."""
        return self.definition(outputs, *data)


@dataclass(frozen=True)
class SquaredError(Loss):
    """The mean of (output - target)² / 2. Targets are `(n,)` or `(n, outputs)`."""

    def definition(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The loss."""
        return (outputs - targets.reshape(len(targets), -1)).square().mean() / 2


@dataclass(frozen=True)
class ActionValueError(Loss):
    """The mean Huber loss of Q(s, a) - target: quadratic within `threshold`, linear beyond."""

    threshold: float = 1.0
    """Infinity gives the squared error."""

    def definition(self, outputs: Tensor, actions: Tensor, targets: Tensor) -> Tensor:
        """The loss."""
        return self.each(outputs.gather(1, actions[:, None])[:, 0] - targets).mean()

    def each(self, errors: Tensor) -> Tensor:
        """The loss of each error."""
        clipped = errors.detach().clamp(-self.threshold, self.threshold)
        return clipped * (errors - clipped / 2)
