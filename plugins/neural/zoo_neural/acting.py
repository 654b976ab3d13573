"""A round of a rollout as one traced call: normalise the rows, run the actor, and choose."""

import math

import numpy as np
import torch
from torch import Tensor

from zoo_core.arrays import Array
from zoo_core.experience import Actor
from zoo_neural.heads import Head
from zoo_neural.network import Network


class Sampler:
    """Between an environment's steps, each call of NumPy costs as much as a small network."""

    def __init__(self, network: Network, head: Head) -> None:
        self.network, self.head, self._reads_rows = network, head, False
        self._constants = torch.zeros(5, network.inputs.size, device=network.device)
        self._choose = network.traced(self._choice)

    def actor(self, rows: Array, masks: Array | None, noise: Array, outputs: Array) -> Actor:
        """Round `t` takes `noise[t]` and fills `outputs[t]`, until the inputs are refreshed."""
        inputs, trunk = self.network.inputs, self.network.trunk
        self._reads_rows = self._take_normalisation()
        checked = bool(trunk and trunk.code)
        if self._reads_rows:
            return self._choose.in_turns(rows, masks, noise, outputs, checked)
        turn = self._choose.in_turns(inputs(rows), masks, noise, outputs, checked)
        return lambda rows, masks: turn(inputs(rows), masks)

    def _choice(self, inputs: Tensor, masks: Tensor | None, noise: Tensor) -> tuple[Tensor, Tensor]:
        if self._reads_rows:
            shift, rest_of_shift, scale, low, high = self._constants
            inputs = ((inputs - shift - rest_of_shift) * scale).clamp(low, high)
        with torch.no_grad(), self.network.evaluating():
            outputs = self.network(inputs)
            return self.head.choose(outputs, masks, noise), outputs

    def _take_normalisation(self) -> bool:
        """Whether there is one that loses nothing in float32, with its shift as two numbers."""
        inputs, reader = self.network.inputs, self.network.inputs.reader
        if inputs.features is not None or inputs.encoder.dtype != np.float32:
            return False
        shift, scale = (0.0, 1.0) if reader.shift is None else (reader.shift, reader.scale)
        constants, clip = np.zeros((5, inputs.size), np.float32), reader.clip or math.inf
        with np.errstate(over="ignore"):
            constants[0], constants[2], constants[3], constants[4] = shift, scale, -clip, clip
        constants[1] = shift - constants[0]
        self._constants.copy_(torch.from_numpy(constants))
        return bool(np.isfinite(constants[:3]).all())
