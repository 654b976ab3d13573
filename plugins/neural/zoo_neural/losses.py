"""Losses on the outputs of a network: each is defined in torch, and derived in closed form."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from zoo_core.arrays import Array
from zoo_neural.kernels import kernel

if TYPE_CHECKING:
    import torch

__all__ = ["ActionValueError", "Loss", "SquaredError", "Tensor"]

Tensor: TypeAlias = "torch.Tensor"
"""For annotations, without the seconds that importing torch takes."""


class Loss(ABC):
    """A number to minimise, from a network's outputs and arrays of data with a row for each."""

    @abstractmethod
    def definition(self, outputs: Tensor, *data: Any, **named: Any) -> Tensor:
        """The loss, on tensors. Tensor methods alone need no import of torch."""

    @abstractmethod
    def derivative(self, outputs: Array, *data: Any, **named: Any) -> tuple[float, Array]:
        """The loss, and its gradient at each output: in NumPy or a `kernel`."""


class SquaredError(Loss):
    """The mean of (output - target)² / 2. Targets are `(n,)` or `(n, outputs)`."""

    def definition(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The loss."""
        return (outputs - targets.reshape(len(targets), -1)).square().mean() / 2

    def derivative(self, outputs: Array, targets: Array) -> tuple[float, Array]:
        """The errors, averaged."""
        gradients = np.subtract(outputs, targets.reshape(len(targets), -1), order="C")
        return _averaged(gradients.ravel()), gradients


@kernel
def _averaged(errors: Array) -> float:
    """Divides the errors by their number, and gives half their mean square."""
    total = 0.0
    for at in range(len(errors)):
        total += np.float64(errors[at]) ** 2
        errors[at] /= len(errors)
    return total / (2 * len(errors))


@dataclass(frozen=True)
class ActionValueError(Loss):
    """The mean Huber loss of Q(s, a) - target: quadratic within `threshold`, linear beyond."""

    threshold: float = 1.0
    """Infinity gives the squared error."""

    def definition(self, outputs: Tensor, actions: Tensor, targets: Tensor) -> Tensor:
        """The loss."""
        errors = outputs.gather(1, actions[:, None])[:, 0] - targets
        clipped = errors.clamp(-self.threshold, self.threshold)
        return (clipped * (errors - clipped / 2)).mean()

    def derivative(self, outputs: Array, actions: Array, targets: Array) -> tuple[float, Array]:
        """The clipped errors, at the actions taken."""
        gradients = np.zeros(outputs.shape, np.float32)
        targets = np.ascontiguousarray(targets, np.float32)
        return _huber(outputs, actions, targets, float(self.threshold), gradients), gradients


@kernel
def _huber(
    outputs: Array, actions: Array, targets: Array, threshold: float, gradients: Array
) -> float:
    total = 0.0
    for row in range(len(outputs)):
        if not 0 <= actions[row] < outputs.shape[1]:
            raise IndexError("an action is outside the network's outputs")
        error = outputs[row, actions[row]] - targets[row]
        clipped = math.copysign(threshold, error) if abs(error) > threshold else error
        total += clipped * (error - clipped / 2)
        gradients[row, actions[row]] = clipped / len(outputs)
    return total / len(outputs)
