"""Adam (Kingma and Ba 2015) on one flat buffer, after clipping the gradient's norm."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from zoo_core import Stateful
from zoo_core.arrays import Array, Rng
from zoo_neural.kernels import kernel
from zoo_neural.losses import Loss, Tensor
from zoo_neural.network import Network
from zoo_neural.weights import Weights

__all__ = ["Adam", "batches_of"]

MEAN_DECAY, SQUARE_DECAY = 0.9, 0.999
TINY = 1e-30
"""Moments below this become zero: arithmetic on subnormal numbers is many times slower."""


def batches_of(
    data: Sequence[Array], batch_size: int, epochs: int, rng: Rng
) -> Iterator[Sequence[Array]]:
    """The same rows of each array, `epochs` times over, in shuffled and nearly equal parts."""
    count = len(data[0])
    parts = math.ceil(count / batch_size)
    for _ in range(epochs):
        if parts == 1:
            yield data
            continue
        order = rng.permutation(count)
        shuffled = [array.take(order, axis=0) for array in data]
        for part in range(parts):
            start, stop = part * count // parts, (part + 1) * count // parts
            yield [array[start:stop] for array in shuffled]


class Adam(Stateful):
    """Trains one network, or one vector of `Weights`."""

    remembers = ("mean", "square", "count")

    def __init__(
        self, weights: Weights, max_norm: float | None = None, epsilon: float = 1e-8
    ) -> None:
        self.weights = weights
        self.max_norm = math.inf if max_norm is None else float(max_norm)
        self.epsilon = epsilon
        self.mean = Weights(np.zeros_like(weights.values), weights.device)
        self.square = Weights(np.zeros_like(weights.values), weights.device)
        self.count = 0

    def descend(
        self,
        loss: Loss,
        inputs: Array,
        *data: Array,
        learning_rate: float,
        actions: Array | None = None,
    ) -> float:
        """One step down `loss(network(inputs, actions), *data)`. Gives the loss before the step."""
        network = self.weights
        assert isinstance(network, Network)
        if not network.compiled:
            defined = network.loss_tensor(loss, inputs, *data, actions=actions)
            self.minimise(defined, learning_rate)
            return defined.item()
        value, gradient = network.gradient(loss, inputs, *data, actions=actions)
        self.step(gradient, learning_rate)
        return value

    def minimise(self, loss: Tensor, learning_rate: float) -> None:
        """One step down a torch scalar. No other network's gradient is computed."""
        import torch

        [gradient] = torch.autograd.grad(loss, self.weights.flat)
        self.step(gradient.contiguous(), learning_rate)

    def step(self, gradient: Array | Tensor, learning_rate: float) -> None:
        """One step against a flat gradient."""
        self.count += 1
        # The corrections of both moments' bias, folded into the step size and epsilon.
        root = math.sqrt(1 - SQUARE_DECAY**self.count)
        size, epsilon = learning_rate * root / (1 - MEAN_DECAY**self.count), self.epsilon * root
        weights = self.weights
        if weights.compiled:
            flat = np.asarray(gradient, np.float32).reshape(weights.values.shape)
            moments = (self.mean.values, self.square.values)
            _step(weights.values, flat, *moments, size, epsilon, self.max_norm)
            return
        clipped = weights.put(gradient) if isinstance(gradient, np.ndarray) else gradient
        if self.max_norm < math.inf:
            clipped = clipped * (self.max_norm / (clipped.norm() + 1e-6)).clamp(max=1)
        mean = self.mean.writable().lerp_(clipped, 1 - MEAN_DECAY)
        square = self.square.writable().mul_(SQUARE_DECAY)
        square.addcmul_(clipped, clipped, value=1 - SQUARE_DECAY)
        weights.writable().addcdiv_(mean, square.sqrt().add_(epsilon), value=-size)
        if self.count % 64 == 0:
            for moment in (mean, square):
                moment.masked_fill_(moment.abs() < TINY, 0)


@kernel
def _step(
    weights: Array,
    gradient: Array,
    mean: Array,
    square: Array,
    size: float,
    epsilon: float,
    max_norm: float,
) -> None:
    f32 = np.float32
    shrink = f32(1)
    if max_norm < math.inf:
        total = f32(0)
        for at in range(len(gradient)):
            total += gradient[at] * gradient[at]
        if math.sqrt(total) + 1e-6 > max_norm:
            shrink = f32(max_norm / (math.sqrt(total) + 1e-6))
    for at in range(len(weights)):
        clipped = shrink * gradient[at]
        first = mean[at] + f32(1 - MEAN_DECAY) * (clipped - mean[at])
        second = f32(SQUARE_DECAY) * square[at] + f32(1 - SQUARE_DECAY) * (clipped * clipped)
        mean[at] = f32(0) if abs(first) < f32(TINY) else first
        square[at] = f32(0) if second < f32(TINY) else second
        weights[at] -= f32(size) * first / (math.sqrt(second) + f32(epsilon))
