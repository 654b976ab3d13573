"""The torch modules that may come before the hidden layers: convolutions, or the user's own."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor, nn

from zoo_core import InputError
from zoo_core.arrays import Array
from zoo_core.functions import MLP, Function
from zoo_core.spaces import Encoder
from zoo_core.storage import UserCode
from zoo_neural.functions import Convolutions, UserModule

LARGE_PICTURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
"""Channels, kernel and stride (Mnih et al. 2015), for sides of 36 and more."""
MEDIUM_PICTURE = ((16, 4, 2), (32, 3, 2))
SMALL_PICTURE = ((16, 3, 1),)


def convolutions(shape: tuple[int, ...]) -> nn.Module:
    """A stack that suits pictures of `(channels, height, width)`."""
    channels, *sides = shape
    side = min(sides)
    plan = LARGE_PICTURE if side >= 36 else MEDIUM_PICTURE if side >= 16 else SMALL_PICTURE
    layers: list[nn.Module] = []
    for width, kernel, stride in plan:
        layer = nn.Conv2d(channels, width, (min(kernel, sides[0]), min(kernel, sides[1])), stride)
        nn.init.kaiming_normal_(layer.weight)
        layers += [layer, nn.ReLU()]
        channels = width
    return nn.Sequential(*layers)


class Trunk:
    """A module whose trainable parameters are kept elsewhere, in one flat vector.

    It stays in evaluation mode, so that it is a function of its input and those parameters alone.
    """

    def __init__(self, code: UserCode | None, encoder: Encoder, seed: int) -> None:
        self.code = code
        self.encoder = encoder
        example = encoder.channels_first(torch.zeros(2, encoder.size))
        shape = tuple(example.shape[1:])
        try:
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                torch.default_generator.manual_seed(seed)
                self.module = (convolutions if code is None else code.function)(shape)
                if not isinstance(self.module, nn.Module):
                    raise TypeError(f"it gave a {type(self.module).__name__}")
                self.size = math.prod(self.module.eval()(example).reshape(2, -1).shape[1:])
                """The length of its output."""
        except Exception as error:
            raise InputError(
                f"network should take the shape of an input, here {shape}, and give an nn.Module "
                f"that turns a batch of them into one tensor. {type(error).__name__}: {error}"
            ) from error
        self._trained = {n: p for n, p in self.module.named_parameters() if p.requires_grad}
        self._lengths = [parameter.numel() for parameter in self._trained.values()]
        self.n_weights = sum(self._lengths)
        self.work = self.n_weights + (300 * encoder.size if encoder.image_shape else 0)
        """Roughly the multiply-adds for one input. Convolutions reuse their weights."""

    def initial_weights(self) -> Array:
        """The module's own parameters, flat."""
        return _flat([parameter.detach().cpu().numpy() for parameter in self._trained.values()])

    def __call__(self, weights: Tensor, inputs: Tensor) -> Tensor:
        """The module's outputs, flat, with these parameters."""
        pairs = zip(self._trained.items(), torch.split(weights, self._lengths), strict=True)
        named = {name: piece.view_as(parameter) for (name, parameter), piece in pairs}
        shaped = self.encoder.channels_first(inputs).contiguous()
        outputs: Tensor = torch.func.functional_call(self.module, named, shaped)
        return outputs.reshape(len(inputs), self.size)

    @torch.no_grad()
    def evaluate(self, inputs: Array) -> Array:
        """The module's outputs with the parameters that it holds itself."""
        outputs = self.module(self.encoder.channels_first(torch.tensor(inputs)).contiguous())
        return np.asarray(outputs.reshape(len(inputs), self.size).numpy())

    def function(self, reader: MLP, weights: Array) -> Function:
        """A storable function that keeps `weights`."""
        pairs = zip(
            self._trained.items(), np.split(weights, np.cumsum(self._lengths)), strict=False
        )
        trained = {name: piece.reshape(parameter.shape) for (name, parameter), piece in pairs}
        if self.code is None:
            arrays = list(trained.values())
            strides = [
                each.stride[0] for each in self.module.children() if isinstance(each, nn.Conv2d)
            ]
            return Convolutions(reader, arrays[::2], arrays[1::2], strides)
        return UserModule(reader, self.code, trained | self._fixed())

    def fill(self, weights: Array, saved: Function) -> MLP | None:
        """Write the parameters of a saved trunk of this shape, and give its normalisation."""
        if self.code is None and isinstance(saved, Convolutions):
            arrays = list(itertools.chain(*zip(saved.kernels, saved.biases, strict=True)))
        elif self.code is not None and isinstance(saved, UserModule):
            arrays = [saved.tensors[name] for name in self._trained if name in saved.tensors]
            # What is not trained is not in a checkpoint, so it has to be the same already.
            fixed = self._fixed().items()
            if not all(np.array_equal(array, saved.tensors.get(n, ())) for n, array in fixed):
                return None
        else:
            return None
        if [array.shape for array in arrays] != [tuple(p.shape) for p in self._trained.values()]:
            return None
        weights[:] = _flat(arrays)
        return saved.reader

    @torch.no_grad()
    def load(self, tensors: dict[str, Array]) -> None:
        """Take the parameters and buffers of a saved module."""
        own = self._tensors()
        if {n: tuple(t.shape) for n, t in own.items()} != {n: t.shape for n, t in tensors.items()}:
            raise InputError("This network has other parameters than the one that was trained.")
        for name, tensor in own.items():
            tensor.copy_(torch.tensor(tensors[name]))

    def _tensors(self) -> dict[str, Tensor]:
        return dict(itertools.chain(self.module.named_parameters(), self.module.named_buffers()))

    def _fixed(self) -> dict[str, Array]:
        tensors = self._tensors().items()
        return {name: t.cpu().numpy().copy() for name, t in tensors if name not in self._trained}


def _flat(arrays: list[Array]) -> Array:
    return np.concatenate([np.zeros(0, np.float32), *(array.ravel() for array in arrays)])
