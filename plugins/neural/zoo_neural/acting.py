"""A round of a rollout as one traced call: normalise the rows, run the actor, and choose."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo_core.arrays import Array
from zoo_core.experience import Actor
from zoo_neural.network import Network
from zoo_neural.sharing import SharedCritic


class Sampler:
    """Between an environment's steps, each call of NumPy costs as much as a small network.

    `choose(outputs, masks, noise)` gives the actions. The values of a `critic` that shares the
    network's body come nearly free, as one more output.
    """

    def __init__(
        self, network: Network, choose: Callable[..., Any], critic: SharedCritic | None = None
    ) -> None:
        self.network, self.choose, self.critic, self._reads_rows = network, choose, critic, False
        self._reader: object = None
        """The normalisation that the constants hold."""
        self._constants = torch.zeros(5, network.inputs.size, device=network.device)
        self._choose = network.traced(self._choice)

    def actor(self, rows: Array, masks: Array | None, noise: Array) -> tuple[Actor, Array]:
        """Round `t` takes `noise[t]` and fills `outputs[t]`, until the inputs are refreshed."""
        inputs, trunk = self.network.inputs, self.network.trunk
        width = self.network.layout.widths[-1] + (self.critic is not None)
        outputs = np.empty((*noise.shape[:2], width), np.float32)
        if self._reader is not inputs.reader:
            self._reader, self._reads_rows = inputs.reader, self._take_normalisation()
        checked = bool(trunk and trunk.code)
        if self._reads_rows:
            return self._choose.in_turns(rows, masks, noise, outputs, checked), outputs
        turn = self._choose.in_turns(inputs(rows), masks, noise, outputs, checked)
        return lambda rows, masks: turn(inputs(rows), masks), outputs

    def _choice(self, inputs: Tensor, masks: Tensor | None, noise: Tensor) -> tuple[Tensor, Tensor]:
        if self._reads_rows:
            shift, rest_of_shift, scale, low, high = self._constants
            inputs = ((inputs - shift - rest_of_shift) * scale).clamp(low, high)
        with torch.no_grad(), self.network.evaluating():
            if self.critic is None:
                kept = outputs = self.network(inputs)
            else:
                outputs = self.network(body := self.network.body(inputs))
                kept = torch.cat([outputs, self.critic(body)], dim=1)
            return self.choose(outputs, masks, noise), kept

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
