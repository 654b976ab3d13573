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
from zoo_neural.functions import Convolutions, Pictures, UserModule

LARGE_PICTURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
"""Channels, kernel and stride (Mnih et al. 2015), for sides of 36 and more."""
MEDIUM_PICTURE = ((16, 4, 2), (32, 3, 2))
SMALL_PICTURE = ((16, 3, 1),)


class ChannelsLast(nn.Conv2d):
    """Its outputs lie with their channels last, which is quickest on either path."""

    def forward(self, pictures: Tensor) -> Tensor:
        """torch gives them the layout of the weights."""
        weight = self.weight.to(memory_format=torch.channels_last)
        return nn.functional.conv2d(pictures, weight, self.bias, self.stride)


def convolutions(shape: tuple[int, ...]) -> nn.Module:
    """A stack that suits pictures of `(channels, height, width)`."""
    channels, *sides = shape
    side = min(sides)
    plan = LARGE_PICTURE if side >= 36 else MEDIUM_PICTURE if side >= 16 else SMALL_PICTURE
    layers: list[nn.Module] = []
    for width, kernel, stride in plan:
        layer = ChannelsLast(
            channels, width, (min(kernel, sides[0]), min(kernel, sides[1])), stride
        )
        nn.init.kaiming_normal_(layer.weight)
        layers += [layer, nn.ReLU()]
        channels = width
    return nn.Sequential(*layers)


class Branches(nn.Module):
    """`convolutions` for each picture in a Dict or Tuple, beside its other inputs."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.pictures, self.rest = encoder.pictures, encoder.beside_pictures
        self.stacks = nn.ModuleList(convolutions(each.pixels.shape) for each, _ in self.pictures)

    def forward(self, inputs: Tensor) -> Tensor:
        """Side by side."""
        seen = [
            stack(picture.channels_first(inputs[:, at])).flatten(1)
            for stack, (picture, at) in zip(self.stacks, self.pictures, strict=True)
        ]
        return torch.cat([*seen, *(inputs[:, at] for at in self.rest)], dim=1)


def _frozen(stack: nn.Module, reader: MLP) -> Convolutions:
    arrays = [each.detach().cpu().numpy().copy() for each in stack.parameters()]
    strides = [each.stride[0] for each in stack.children() if isinstance(each, nn.Conv2d)]
    return Convolutions(reader, arrays[::2], arrays[1::2], strides)


class Trunk(nn.Module):
    """Gives a module inputs in their own shape, and flattens its outputs."""

    def __init__(self, code: UserCode | None, encoder: Encoder, seed: int) -> None:
        super().__init__()
        self.code = code
        self.encoder = encoder
        example = encoder.channels_first(torch.zeros(2, encoder.size))
        shape = tuple(example.shape[1:])
        try:
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                torch.default_generator.manual_seed(seed)
                if code is not None:
                    module = code.function(shape)
                else:
                    module = convolutions(shape) if encoder.image_shape else Branches(encoder)
                if not isinstance(module, nn.Module):
                    raise TypeError(f"it gave a {type(module).__name__}")
                self.size = math.prod(module.eval()(example).reshape(2, -1).shape[1:])
                """The length of its output."""
        except Exception as error:
            raise InputError(
                f"network should take the shape of an input, here {shape}, and give an nn.Module "
                f"that turns a batch of them into one tensor. {type(error).__name__}: {error}"
            ) from error
        self.module = module.train()

    def forward(self, inputs: Tensor) -> Tensor:
        """The module's outputs, flat."""
        shaped = self.encoder.channels_first(inputs)
        outputs: Tensor = self.module(shaped.contiguous() if self.code else shaped)
        return outputs.reshape(len(inputs), self.size)

    def function(self, reader: MLP) -> Function:
        """A frozen copy."""
        if self.code is not None:
            tensors = {n: each.detach().cpu().numpy().copy() for n, each in self._tensors().items()}
            return UserModule(reader, self.code, tensors)
        if not isinstance(self.module, Branches):
            return _frozen(self.module, reader)
        stacks = zip(self.module.stacks, self.module.pictures, strict=True)
        return Pictures(reader, [_frozen(stack, MLP(own, [], [])) for stack, (own, _) in stacks])

    def tensors_of(self, saved: Function) -> dict[str, Array] | None:
        """What `load` takes, if a saved trunk has this shape."""
        own = self._tensors()
        if self.code is None and isinstance(saved, Convolutions | Pictures):
            stacks = saved.stacks if isinstance(saved, Pictures) else [saved]
            layers = (pair for s in stacks for pair in zip(s.kernels, s.biases, strict=True))
            arrays = itertools.chain(*layers)
            tensors = dict(itertools.zip_longest(own, arrays))
        elif self.code is not None and isinstance(saved, UserModule):
            tensors = saved.tensors
        else:
            return None
        # Frozen parameters are not in a checkpoint, so they have to be the same already.
        frozen = [name for name, each in self.module.named_parameters() if not each.requires_grad]
        fits = self._fits(tensors) and all(np.array_equal(own[n].cpu(), tensors[n]) for n in frozen)
        return tensors if fits else None

    @torch.no_grad()
    def load(self, tensors: dict[str, Array]) -> None:
        """Take the parameters and buffers of a saved module."""
        if not self._fits(tensors):
            raise InputError("This network has other parameters than the one that was trained.")
        for name, tensor in self._tensors().items():
            tensor.copy_(torch.tensor(tensors[name]))

    def _fits(self, tensors: dict[str, Array]) -> bool:
        own = {name: tuple(each.shape) for name, each in self._tensors().items()}
        return own == {name: np.shape(each) for name, each in tensors.items()}

    def _tensors(self) -> dict[str, Tensor]:
        return dict(itertools.chain(self.module.named_parameters(), self.module.named_buffers()))
