"""A module whose weights can be read, stored and followed as one vector."""

import copy
import itertools
from collections.abc import Iterable
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from zoo_core import Stateful
from zoo_core.arrays import Array
from zoo_core.storage import added
from zoo_neural import devices

__all__ = ["Weights", "flattened", "track"]


def flattened(tensors: Iterable[Tensor]) -> Tensor:
    """End to end, as one vector."""
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def shaped_like(vector: Tensor, tensors: list[Tensor]) -> list[Tensor]:
    """The inverse of `flattened`, as views."""
    pieces = vector.split([tensor.numel() for tensor in tensors])  # type: ignore[no-untyped-call]
    return [piece.view(tensor.shape) for piece, tensor in zip(pieces, tensors, strict=True)]


@torch.no_grad()
def track(target: nn.Module, source: nn.Module, rate: float | Tensor = 1.0) -> None:
    """Polyak averaging: move `target` the share `rate` of the way to `source`, statistics too."""
    tensors = (itertools.chain(each.parameters(), each.buffers()) for each in (target, source))
    for own, theirs in zip(*tensors, strict=True):
        if own.is_floating_point():
            own.lerp_(theirs, rate)


class Weights(nn.Module, Stateful):
    """Given `values`, a bare vector `flat` that `Adam` can train, such as a temperature."""

    remembers = ("values", "statistics")
    migrations: ClassVar = {"statistics": added(statistics={})}

    def __init__(self, values: Array | None = None, device: str = "cpu") -> None:
        devices.check_device(device)
        super().__init__()
        self.device = device
        if values is not None:
            self.flat = nn.Parameter(
                torch.tensor(np.ravel(values), dtype=torch.float32, device=device)
            )

    @property
    def trained(self) -> list[Tensor]:
        """The parameters that learn, in the order of `values`."""
        return [each for each in self.parameters() if each.requires_grad]

    @property
    def values(self) -> Array:
        """A float32 copy of them. It can be assigned to."""
        return np.concatenate([each.numpy(force=True) for each in self.trained], axis=None)

    @values.setter
    def values(self, values: Array) -> None:
        trained, vector = self.trained, torch.tensor(np.ravel(values), dtype=torch.float32)
        if len(vector) != (size := sum(map(Tensor.numel, trained))):
            raise ValueError(f"{len(vector)} weights do not fit a network of {size}")
        for own, piece in zip(trained, shaped_like(vector.to(self.device), trained), strict=True):
            own.detach().copy_(piece)

    @property
    def statistics(self) -> dict[str, Array]:
        """A copy of the buffers, such as those of batch normalisation. It can be assigned to."""
        return {name: each.cpu().numpy().copy() for name, each in self.named_buffers()}

    @statistics.setter
    def statistics(self, arrays: dict[str, Array]) -> None:
        for name, array in arrays.items():
            self.get_buffer(name).detach().copy_(torch.tensor(array))

    def track(self, source: "Weights", rate: float | Tensor = 1.0) -> None:
        """Move the share `rate` of the way to `source`, as a target network does."""
        track(self, source, rate)

    def clone(self) -> Self:
        """An independent copy in evaluation mode, such as a target network."""
        return copy.deepcopy(self).eval()
