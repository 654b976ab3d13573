"""Frozen networks for policy files, where the core's MLP is not enough."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from zoo_core.arrays import Array
from zoo_core.functions import MLP, Function
from zoo_core.storage import UserCode

__all__ = ["last_layer", "with_last_layer"]


@dataclass(eq=False)
class LayersOver(Function):
    """An MLP over the outputs of another function: features, convolutions or a user's module."""

    kind = "layers-over"

    first: Function
    layers: MLP

    def __call__(self, observations: Array) -> Array:
        """One after the other."""
        return self.forward(self.inputs(observations))

    def inputs(self, observations: Array) -> Array:
        """The outputs of the first function."""
        return np.asarray(self.first(observations), np.float32)

    def forward(self, inputs: Array) -> Array:
        """The layers alone."""
        return self.layers.forward(inputs)


def last_layer(network: Function) -> Array | None:
    """The last matrix of a frozen `network`, with its bias as one more row; None if it has none."""
    layers = network.layers if isinstance(network, LayersOver) else network
    return np.vstack([layers.weights[-1], layers.biases[-1]]) if isinstance(layers, MLP) else None


def with_last_layer(network: Any, layer: Array) -> Any:
    """The frozen `network` with another `layer`, in the form that `last_layer` gives."""
    if isinstance(network, LayersOver):
        return replace(network, layers=with_last_layer(network.layers, layer))
    weights, biases = [*network.weights[:-1], layer[:-1]], [*network.biases[:-1], layer[-1]]
    return replace(network, weights=weights, biases=biases)


@dataclass(eq=False)
class Convolutions(Function):
    """Unpadded convolutions with ReLU, in NumPy. Outputs are in the order channel, row, column."""

    kind = "convolutions"

    reader: MLP
    """Has no layers: only its normalisation is used."""
    kernels: list[Array]
    """Each of shape `(outputs, inputs, height, width)`."""
    biases: list[Array]
    strides: list[int]

    def __call__(self, observations: Array) -> Array:
        """In pieces, since the windows of a picture take many times its memory."""
        pieces = np.array_split(observations, 1 + len(observations) // 128)
        return np.concatenate([self._convolve(piece) for piece in pieces])

    def _convolve(self, observations: Array) -> Array:
        maps: Array = self.reader.encoder.channels_first(self.reader.inputs(observations))
        for kernel, bias, stride in zip(self.kernels, self.biases, self.strides, strict=True):
            windows = sliding_window_view(maps, kernel.shape[2:], (2, 3))[:, :, ::stride, ::stride]
            sums = np.tensordot(windows, kernel, ((1, 4, 5), (1, 2, 3))) + bias
            maps = np.maximum(sums, 0).transpose(0, 3, 1, 2)
        return maps.reshape(len(maps), np.prod(maps.shape[1:]))


@dataclass(eq=False)
class Pictures(Function):
    """The convolutions of each picture in a Dict or Tuple, and then its other inputs."""

    kind = "pictures"

    reader: MLP
    stacks: list[Convolutions]
    """One for each of the encoder's `pictures`. They take what `reader` has normalised."""

    def __call__(self, observations: Array) -> Array:
        """Side by side."""
        encoder, inputs = self.reader.encoder, self.reader.inputs(observations)
        stacks = zip(self.stacks, encoder.pictures, strict=True)
        seen = [stack(inputs[:, at]) for stack, (_, at) in stacks]
        return np.hstack([*seen, *(inputs[:, at] for at in encoder.beside_pictures)])


@dataclass(eq=False)
class UserModule(Function):
    """The weights of a user's `nn.Module`. The user supplies its code again, to load it."""

    kind = "user-module"

    reader: MLP
    code: UserCode
    tensors: dict[str, Array]

    @cached_property
    def _trunk(self) -> Any:
        from zoo_neural.trunks import Trunk

        trunk = Trunk(self.code, self.reader.encoder, seed=0)
        trunk.load(self.tensors)
        return trunk.eval().requires_grad_(False)

    def __call__(self, observations: Array) -> Array:
        """Run the module on a CPU."""
        import torch

        return np.asarray(self._trunk(torch.tensor(self.reader.inputs(observations))))
