"""Adam (Kingma and Ba 2015), after clipping the gradient's norm, in a form that can be traced."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from zoo_core import Stateful
from zoo_core.arrays import Array
from zoo_neural.gradients import gradient_of
from zoo_neural.network import Network
from zoo_neural.weights import Weights, shaped_like

__all__ = ["Adam"]

MEAN_DECAY, SQUARE_DECAY = 0.9, 0.999
fused_step: Any = torch._fused_adam_
"""The step of `torch.optim.Adam(fused=True)`, whose first use takes seconds of imports."""


class Adam(Stateful):
    """Trains the `weights` of a module, or any parameters. `mean_decay` is β₁."""

    remembers = ("mean", "square", "count")

    def __init__(
        self,
        weights: nn.Module | Iterable[Tensor],
        max_norm: float | None = None,
        epsilon: float = 1e-8,
        mean_decay: float = MEAN_DECAY,
    ) -> None:
        self.weights, self.max_norm, self.epsilon = weights, max_norm, epsilon
        self.mean_decay = mean_decay
        given = weights.parameters() if isinstance(weights, nn.Module) else weights
        self._trained = [each for each in given if each.requires_grad]
        if not self._trained or not all(each.is_contiguous() for each in self._trained):
            raise ValueError("Adam needs contiguous parameters that require gradients")
        size, device = sum(map(Tensor.numel, self._trained)), self._trained[0].device
        self.mean, self.square = (Weights(torch.zeros(size).numpy(), str(device)) for _ in range(2))
        self._moments = [
            shaped_like(m.flat.detach(), self._trained) for m in (self.mean, self.square)
        ]
        self._steps = torch.zeros((), device=device)
        if isinstance(weights, Network):
            self._descend = weights.traced(self._descent)

    @property
    def count(self) -> int:
        """The steps so far. It stops at 2²⁴, long after it has ceased to matter."""
        return int(self._steps)

    @count.setter
    def count(self, count: int) -> None:
        self._steps.fill_(count)

    def minimise(self, loss: Tensor, learning_rate: float | Tensor) -> None:
        """One step down a scalar. No other weights get a gradient, and its graph stays usable."""
        gradient, scale = gradient_of(loss, self._trained), None
        if self.max_norm is not None:
            scale = ((gradient.norm() + 1e-6) / self.max_norm).clamp_min(1)
        self._steps += 1
        fused_step(
            [each.detach() for each in self._trained],
            shaped_like(gradient, self._trained),
            *self._moments,
            [],
            [self._steps] * len(self._trained),
            lr=learning_rate,
            beta1=self.mean_decay,
            beta2=SQUARE_DECAY,
            weight_decay=0.0,
            eps=self.epsilon,
            amsgrad=False,
            maximize=False,
            grad_scale=scale,
        )

    def descend(
        self,
        loss: Callable[..., Tensor],
        inputs: Array,
        *data: Any,
        learning_rate: float,
        actions: Array | None = None,
    ) -> float:
        """From arrays, a traced step of a `Network` down `loss(network(inputs, actions), *data)`.

        Gives the loss before the step.
        """
        return float(self._descend(loss, inputs, actions, data, float(learning_rate)))

    def _descent(self, loss: Any, inputs: Tensor, actions: Any, data: Any, rate: Tensor) -> Any:
        value = loss(self.weights(inputs, actions), *data)  # type: ignore[operator]
        self.minimise(value, rate)
        return value
