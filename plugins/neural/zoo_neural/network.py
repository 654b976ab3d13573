"""A network: an optional torch trunk and then an MLP, with all weights in one flat buffer."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from gymnasium.spaces import Box

from zoo_core.arrays import Array, Rng, require_memory
from zoo_core.errors import InputError
from zoo_core.functions import MLP, Function
from zoo_core.parts import UserCode
from zoo_core.spaces import Encoder
from zoo_neural import devices
from zoo_neural.functions import LayersOver
from zoo_neural.inputs import Inputs
from zoo_neural.layout import Layout
from zoo_neural.passes import Pass, Passes
from zoo_neural.settings import BUILT_IN, NetworkSettings
from zoo_neural.weights import Weights

if TYPE_CHECKING:
    from torch import Tensor

    from zoo_neural.losses import Loss
    from zoo_neural.trunks import Trunk

PIECE = 512
"""Rows that a trunk takes at a time when no gradient is needed."""


class Network(Weights):
    """Maps `inputs(rows)` to `outputs` numbers.

    - `output_gain` scales the last layer at the start. A linear model starts at zero.
    - `actions` more inputs join after the trunk, for Q(s, a).
    - `members` stacks that many MLPs over one trunk; outputs are then `(members, n, outputs)`.
    - The last `constants` outputs ignore the input, as a Gaussian's log deviation may.
    - `dueling` makes the outputs a value plus advantages less their mean (Wang et al. 2016).
    """

    def __init__(
        self,
        settings: NetworkSettings,
        inputs: Inputs,
        outputs: int,
        rng: Rng,
        device: str = "cpu",
        *,
        output_gain: float = 1.0,
        actions: int = 0,
        members: int = 1,
        constants: int = 0,
        dueling: bool = False,
    ) -> None:
        self.inputs, self.members, self.activation = inputs, members, settings.activation
        self.trunk = _trunk_for(settings, inputs, rng)
        self._below = self.trunk.size if self.trunk else inputs.size
        self._varying = outputs - constants if constants else None
        self._mix = _dueling_mix(outputs) if dueling else None
        self.layout = Layout([self._below + actions, *settings.hidden, outputs + dueling])
        self._own = members * self.layout.size
        require_memory(self._own * 32, f"A network with layers of {list(self.layout.widths)}")
        gain = output_gain if settings.hidden or self.trunk else 0.0
        pieces = [self.layout.initial(self.activation, gain, rng) for _ in range(members)]
        if self.trunk:
            pieces.append(self.trunk.initial_weights())
        super().__init__(np.concatenate(pieces), device, settings.compiled and not self.trunk)
        self._hold_constants(self.values)
        if self.trunk:
            self.trunk.module.to(device)
        self._passes = Passes(self.layout, self.activation) if self.compiled else None

    def act(self, observations: Array) -> Array:
        """The outputs for a few rows. Only a trunk needs torch, or the device, for this."""
        inputs = self.inputs(observations)
        if self.compiled or self.trunk:
            return self(inputs)
        matrices, biases = self._layers(self.values, 0)
        return MLP(self.inputs.encoder, matrices, biases, self.activation).forward(inputs)

    def __call__(self, inputs: Array, actions: Array | None = None) -> Array:
        """The outputs for a batch of inputs, with no gradient."""
        if self.compiled:
            return self.forward(inputs, actions)[0]
        outputs = []
        for start in range(0, max(len(inputs), 1), step := PIECE if self.trunk else 2**30):
            given = [self.put(a[start : start + step]) for a in (inputs, actions) if a is not None]
            outputs.append(self.tensor(*given, frozen=True).cpu().numpy())
        return np.concatenate(outputs, axis=-2)

    def tensor(self, inputs: Tensor, actions: Tensor | None = None, frozen: bool = False) -> Tensor:
        """The definition, in torch. If `frozen`, gradients reach only the arguments."""
        import torch

        devices.claim(len(inputs) * (self._own + (self.trunk.work if self.trunk else 0)))
        flat = self.flat.detach() if frozen else self.flat
        if self.trunk:
            flat, trunk_weights = flat.split([self._own, self.trunk.n_weights])
            inputs = self.trunk(trunk_weights, inputs)
        units = inputs if actions is None else torch.cat([inputs, actions], dim=1)
        units = units.expand(self.members, -1, -1)
        *hidden, (matrix, bias) = self.layout.stacked_layers(flat.view(self.members, -1))
        for lower_matrix, lower_bias in hidden:
            units = torch.baddbmm(lower_bias, units, lower_matrix)
            units = units.tanh_() if self.activation == "tanh" else units.relu_()
        if self._varying is not None:
            matrix = matrix * (torch.arange(bias.shape[-1], device=self.device) < self._varying)
        outputs = torch.baddbmm(bias, units, matrix)
        outputs = outputs if self._mix is None else outputs @ self.put(self._mix)
        return outputs if self.members > 1 else outputs.squeeze(0)

    def forward(self, inputs: Array, actions: Array | None = None) -> tuple[Array, list[Pass]]:
        """Compiled: the outputs, and the record that `backward` and `tangent` need."""
        assert self._passes is not None
        if actions is not None:
            inputs = np.concatenate([inputs, actions], axis=1, dtype=np.float32)
        record = [self._passes.forward(weights, inputs) for weights in self._each_member]
        outputs = record[0].outputs if self.members == 1 else np.stack([p.outputs for p in record])
        return (outputs if self._mix is None else outputs @ self._mix), record

    def backward(self, record: list[Pass], slopes: Array) -> Array:
        """Compiled: the flat gradient of a loss that has these slopes at the outputs."""
        assert self._passes is not None
        gradient = np.empty((self.members, self.layout.size), np.float32)
        for member, own in enumerate(self._slopes_by_member(slopes)):
            self._passes.backward(self._each_member[member], record[member], own, gradient[member])
        return self._hold_constants(gradient.ravel())

    def input_slopes(self, record: list[Pass], slopes: Array) -> Array:
        """Compiled: the slopes of that loss at the inputs and then the actions."""
        assert self._passes is not None
        each = np.empty((self.members, *record[0].inputs.shape), np.float32)
        for member, own in enumerate(self._slopes_by_member(slopes)):
            weights = self._each_member[member]
            self._passes.backward(weights, record[member], own, input_slopes=each[member])
        total: Array = each.sum(axis=0)
        return total

    def tangent(self, record: list[Pass], direction: Array) -> Array:
        """Compiled: how fast a lone MLP's outputs change as its weights move along `direction`."""
        assert self._passes is not None
        direction = self._hold_constants(np.array(direction, np.float32))
        changes = self._passes.tangent(self.values, record[0], direction)
        return changes if self._mix is None else changes @ self._mix

    def gradient(self, loss: Loss, inputs: Array, *data: Array) -> tuple[float, Array]:
        """The value and the flat gradient of `loss(outputs, *data)`, on either path."""
        if self.compiled:
            outputs, record = self.forward(inputs)
            value, slopes = loss.derivative(outputs, *data)
            return value, self.backward(record, slopes)
        import torch

        defined = self.loss_tensor(loss, inputs, *data)
        return defined.item(), torch.autograd.grad(defined, self.flat)[0].cpu().numpy()

    def loss_tensor(self, loss: Loss, inputs: Array, *data: Array) -> Tensor:
        """The definition of that loss."""
        return loss.definition(self.tensor(self.put(inputs)), *map(self.put, data))

    @property
    def output_bias(self) -> Array:
        """The last layer's bias, of the first member. It can be assigned to."""
        return self.layout.layers(self.values)[1][-1].copy()

    @output_bias.setter
    def output_bias(self, bias: Array) -> None:
        values = self.values.copy()
        self.layout.layers(values)[1][-1][:] = bias
        self.values = values

    def clone(self) -> Self:
        """An independent copy that shares the `inputs`, such as a target network."""
        twin = copy.copy(self)
        for cached in ("flat", "_each_member"):
            vars(twin).pop(cached, None)
        Weights.__init__(twin, self.values, self.device, self.compiled)
        return twin

    def function(self, scale: float = 1.0, shift: float = 0.0, member: int = 0) -> Function:
        """A frozen copy, from rows to `scale * outputs + shift`, without the constant outputs.

        It is the core's `MLP` unless there are features or a trunk.
        """
        values = self.values.copy()
        matrices, biases = self._layers(values, member)
        matrices[-1] = matrices[-1][:, : self._varying] * np.float32(scale)
        biases[-1] = biases[-1][: self._varying] * np.float32(scale) + np.float32(shift)
        reader, first = self.inputs.reader, self.inputs.features
        if self.trunk:
            first = self.trunk.function(reader, values[self._own :])
        if first is None:
            return replace(reader, weights=matrices, biases=biases, activation=self.activation)
        return LayersOver(first, MLP(self._inner_encoder, matrices, biases, self.activation))

    def adopt(self, saved: Function, scale: float = 1.0, member: int = 0) -> bool:
        """Become `saved / scale`, normalisation included, if that is an MLP of the same shape."""
        plain = self.trunk is None and self.inputs.features is None
        if not plain or not isinstance(saved, MLP) or saved.encoder != self.inputs.encoder:
            return False
        matrices, biases = self._layers(self.values, member)
        shapes = [m.shape for m in (*matrices[:-1], matrices[-1][:, : self._varying])]
        same_activation = saved.activation == self.activation or len(shapes) == 1
        if not same_activation or [matrix.shape for matrix in saved.weights] != shapes:
            return False
        values = self.values.copy()
        matrices, biases = self.layout.layers(values[member * self.layout.size :])
        for own, theirs in ((matrices, saved.weights), (biases, saved.biases)):
            for layer, taken in zip(own[:-1], theirs, strict=False):
                layer[:] = taken
            last = theirs[-1] / scale
            last = last if self._mix is None else last @ np.linalg.pinv(self._mix)
            own[-1][..., : self._varying] = last
        self.values = values
        self.inputs.adopt(saved)
        return True

    @cached_property
    def _each_member(self) -> list[Array]:
        return list(self.values.reshape(self.members, -1))

    @cached_property
    def _inner_encoder(self) -> Encoder:
        return Encoder(Box(-np.inf, np.inf, (self._below,)))

    def _layers(self, values: Array, member: int) -> tuple[list[Array], list[Array]]:
        matrices, biases = self.layout.layers(values[member * self.layout.size :])
        if self._mix is not None:
            matrices[-1], biases[-1] = matrices[-1] @ self._mix, biases[-1] @ self._mix
        return matrices, biases

    def _slopes_by_member(self, slopes: Array) -> Any:
        slopes = slopes if self._mix is None else slopes @ self._mix.T
        return slopes if self.members > 1 else (slopes,)

    def _hold_constants(self, flat: Array) -> Array:
        """Zero what would make the constant outputs depend on the input."""
        if self._varying is not None:
            rows, columns = self.layout.shapes[-1]
            start = self.layout.size - (rows + 1) * columns
            flat[start : start + rows * columns].reshape(rows, columns)[:, self._varying :] = 0
        return flat


def _dueling_mix(outputs: int) -> Array:
    return np.vstack([np.ones(outputs), np.eye(outputs) - 1 / outputs]).astype(np.float32)


def _trunk_for(settings: NetworkSettings, inputs: Inputs, rng: Rng) -> Trunk | None:
    network, picture = settings.network, inputs.encoder.image_shape is not None
    suits_convolutions = picture and inputs.features is None and bool(settings.hidden)
    if network == "mlp" or (network == "auto" and not suits_convolutions):
        return None
    if inputs.features is not None:
        raise InputError("Give features or a network, not both: each reads the observation.")
    if network == "cnn" and not picture:
        raise InputError(f"A cnn needs pictures, and the observations are {inputs.encoder}.")
    from zoo_neural.trunks import Trunk

    code = None if network in BUILT_IN else UserCode("network", network)
    return Trunk(code, inputs.encoder, int(rng.integers(2**63)))
