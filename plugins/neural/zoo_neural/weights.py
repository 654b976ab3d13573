"""One flat buffer of numbers, shared by NumPy and torch."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from zoo_core import Stateful
from zoo_core.arrays import Array
from zoo_neural import devices, kernels
from zoo_neural.losses import Tensor

__all__ = ["Weights"]


class Weights(Stateful):
    """A float32 vector. On a CPU `values` and `flat` are the same memory."""

    remembers = ("values",)

    def __init__(self, values: Array, device: str = "cpu", compiled: bool = False) -> None:
        devices.check_device(device)
        self.device = device
        self.compiled = compiled and device == "cpu"
        """Whether the kernels work on it, and not torch."""
        self._host = np.array(values, np.float32).ravel()
        self._host_is_stale = False

    @property
    def values(self) -> Array:
        """The live numbers: copy what you keep, and change them only by assigning to this."""
        if self._host_is_stale:
            self._host[:] = self.flat.detach().cpu().numpy()
            self._host_is_stale = False
        return self._host

    @values.setter
    def values(self, values: Array) -> None:
        self._host[:] = np.reshape(values, self._host.shape)
        self._host_is_stale = False
        if self.device != "cpu":
            self.flat.detach().copy_(self.put(self._host))

    @cached_property
    def flat(self) -> Tensor:
        """The numbers on the device, as a leaf of autograd."""
        return self.put(self._host).requires_grad_()

    def writable(self) -> Tensor:
        """`flat`, for a change in place that follows at once."""
        self._host_is_stale = self.device != "cpu"
        return self.flat.detach()

    def put(self, array: Array) -> Tensor:
        """An array on this device. Floats become float32."""
        import torch

        dtype = np.float32 if array.dtype.kind == "f" else None
        return torch.from_numpy(np.require(array, dtype, ["C", "W"])).to(self.device)

    def track(self, source: Weights, rate: float = 1.0) -> None:
        """Polyak averaging: move the share `rate` of the way to `source`, as a target does."""
        if not self.compiled:
            self.writable().lerp_(source.flat.detach(), rate)
        elif rate == 1:
            self.values = source.values
        else:
            _interpolate(self._host, source.values, np.float32(rate))


@kernels.kernel
def _interpolate(values: Array, source: Array, rate: np.float32) -> None:
    for at in range(len(values)):
        values[at] += rate * (source[at] - values[at])
