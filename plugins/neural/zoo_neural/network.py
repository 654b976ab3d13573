"""A network: an optional torch trunk and then an MLP, with all weights in one flat buffer."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from gymnasium.spaces import Box

from zoo_core import InputError
from zoo_core.arrays import Array, Rng, require_memory
from zoo_core.functions import MLP, Function
from zoo_core.spaces import Encoder
from zoo_core.storage import UserCode
from zoo_neural import devices
from zoo_neural.functions import LayersOver
from zoo_neural.inputs import Inputs
from zoo_neural.layout import Layout
from zoo_neural.losses import Loss, Tensor
from zoo_neural.passes import Passes, Record, StackedPasses
from zoo_neural.settings import BUILT_IN, NetworkSettings
from zoo_neural.weights import Weights

if TYPE_CHECKING:
    from zoo_neural.trunks import Trunk

__all__ = ["Network"]

PIECE = 1024
"""Rows that torch takes at a time when no gradient is needed, which bounds its memory."""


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
        self.inputs, self.members = inputs, members
        self.trunk = _trunk_for(settings, inputs, rng)
        self._below = self.trunk.size if self.trunk else inputs.size
        widths = [self._below + actions, *settings.hidden, outputs]
        self.layout = Layout(widths, settings.activation, constants, dueling)
        self._own = members * self.layout.size
        require_memory(self._own * 32, f"A network with layers of {widths}")
        gain = output_gain if settings.hidden or self.trunk else 0.0
        pieces = [self.layout.initial(gain, rng) for _ in range(members)]
        if self.trunk:
            pieces.append(self.trunk.initial_weights())
        self._hold(np.concatenate(pieces), device, settings.compiled and not self.trunk)
        if self.trunk:
            self.trunk.module.to(device)

    def _hold(self, values: Array, device: str, compiled: bool) -> None:
        Weights.__init__(self, values, device, compiled)
        if self.compiled:
            passes = Passes if self.members == 1 else StackedPasses
            self._passes = passes(self.layout, self.values)

    def act(self, observations: Array) -> Array:
        """The outputs for a few rows. Only a trunk needs torch, or the device, for this."""
        inputs = self.inputs(observations)
        if self.compiled:
            return self._passes.forward(inputs)[0]
        if self.trunk:
            return self(inputs)
        layers = self.layout.plain(self.values)
        return MLP(self.inputs.encoder, *layers, self.layout.activation).forward(inputs)

    def __call__(self, inputs: Array, actions: Array | None = None) -> Array:
        """The outputs for a batch of inputs, with no gradient."""
        if self.compiled:
            return self.forward(inputs, actions)[0]
        outputs = []
        for start in range(0, max(len(inputs), 1), PIECE):
            rows = slice(start, start + PIECE)
            extra = None if actions is None else self.put(actions[rows])
            outputs.append(self.tensor(self.put(inputs[rows]), extra, frozen=True).cpu().numpy())
        return np.concatenate(outputs, axis=-2)

    def tensor(self, inputs: Tensor, actions: Tensor | None = None, frozen: bool = False) -> Tensor:
        """The definition, in torch. If `frozen`, gradients reach only the arguments."""
        import torch

        devices.claim(len(inputs) * (self._own + (self.trunk.work if self.trunk else 0)))
        flat = self.flat.detach() if frozen else self.flat
        if self.trunk:
            flat, trunk_weights = torch.split(flat, [self._own, self.trunk.n_weights])
            inputs = self.trunk(trunk_weights, inputs)
        if actions is not None:
            inputs = torch.cat([inputs, actions], dim=1)
        return self.layout.definition(flat.view(self.members, -1), inputs).squeeze(0)

    def twice_differentiable(self, inputs: Array) -> Tensor:
        """The definition, without the fused attention that has no second derivative."""
        from torch.nn.attention import SDPBackend, sdpa_kernel

        with sdpa_kernel(SDPBackend.MATH):
            return self.tensor(self.put(inputs))

    def gradient(
        self, loss: Loss, inputs: Array, *data: Array, actions: Array | None = None
    ) -> tuple[float, Array]:
        """The value and the flat gradient of `loss(outputs, *data)`."""
        if self.compiled:
            outputs, record = self.forward(inputs, actions)
            value, upstream = loss.derivative(outputs, *data)
            return value, self.backward(record, upstream)
        import torch

        defined = self.loss_tensor(loss, inputs, *data, actions=actions)
        return defined.item(), torch.autograd.grad(defined, self.flat)[0].cpu().numpy()

    def loss_tensor(
        self, loss: Loss, inputs: Array, *data: Array, actions: Array | None = None
    ) -> Tensor:
        """The definition of that loss."""
        outputs = self.tensor(self.put(inputs), None if actions is None else self.put(actions))
        return loss.definition(outputs, *map(self.put, data))

    def directional_derivative(self, inputs: Array, direction: Array) -> Array:
        """How fast the outputs change as the weights move along `direction`."""
        if self.compiled:
            return self.tangent(self.forward(inputs)[1], direction)
        import torch

        # The gradient is Jᵀu for an upstream gradient u, so its derivative in u gives J v.
        outputs = self.twice_differentiable(inputs)
        upstream = torch.zeros_like(outputs, requires_grad=True)
        [gradient] = torch.autograd.grad(outputs, self.flat, upstream, create_graph=True)
        return torch.autograd.grad(gradient, upstream, self.put(direction))[0].cpu().numpy()

    def forward(self, inputs: Array, actions: Array | None = None) -> tuple[Array, Record]:
        """Compiled only: the outputs, and the record that the next three methods take."""
        if actions is not None:
            inputs = np.concatenate([inputs, actions], axis=1, dtype=np.float32)
        return self._passes.forward(inputs)

    def backward(self, record: Record, upstream: Array) -> Array:
        """The weights' flat gradient, from the `upstream` gradient of a loss at the outputs."""
        return self._passes.backward(record, upstream)

    def input_gradients(self, record: Record, upstream: Array) -> Array:
        """The gradient at the inputs and then the actions, from a `record` and the `upstream`."""
        return self._passes.input_gradients(record, upstream)

    def tangent(self, record: Record, direction: Array) -> Array:
        """`directional_derivative`, without another forward pass."""
        assert isinstance(self._passes, Passes), "a stack has no tangent"
        return self._passes.tangent(record, direction)

    @property
    def output_bias(self) -> Array:
        """The last layer's bias, of the first member. It can be assigned to."""
        return self.layout.views(self.values)[1][-1].copy()

    @output_bias.setter
    def output_bias(self, bias: Array) -> None:
        values = self.values.copy()
        self.layout.views(values)[1][-1][:] = bias
        self.values = values

    def scale_outputs(self, factor: float) -> None:
        """Multiply the first member's outputs by `factor`, through its last layer."""
        values = self.values.copy()
        for layers in self.layout.views(values):
            layers[-1] *= factor
        self.values = values

    def clone(self) -> Self:
        """An independent copy that shares the `inputs`, such as a target network."""
        twin = copy.copy(self)
        vars(twin).pop("flat", None)
        twin._hold(self.values, self.device, self.compiled)  # noqa: SLF001
        return twin

    def function(self, scale: float = 1.0, shift: float = 0.0, member: int = 0) -> Function:
        """A frozen copy, from rows to `scale * outputs + shift`, without the constant outputs.

        It is the core's `MLP` unless there are features or a trunk.
        """
        values, layout = self.values.copy(), self.layout
        matrices, biases = layout.plain(values[member * layout.size :])
        matrices[-1] = matrices[-1][:, : layout.varying] * np.float32(scale)
        biases[-1] = biases[-1][: layout.varying] * np.float32(scale) + np.float32(shift)
        reader, first = self.inputs.reader, self.inputs.features
        if self.trunk:
            first = self.trunk.function(reader, values[self._own :])
        if first is None:
            return replace(reader, weights=matrices, biases=biases, activation=layout.activation)
        return LayersOver(first, MLP(self._inner_encoder, matrices, biases, layout.activation))

    def adopt(self, saved: Function, scale: float = 1.0, member: int = 0) -> bool:
        """Become `saved / scale`, with its normalisation or features, if it has the same shape."""
        values = self.values.copy()
        first, layers = (
            (saved.first, saved.layers) if isinstance(saved, LayersOver) else [saved] * 2
        )
        own = values[member * self.layout.size :]
        if not isinstance(layers, MLP) or not self.layout.fill(own, layers, scale):
            return False
        if self.trunk:
            if (reader := self.trunk.fill(values[self._own :], first)) is None:
                return False
            first = reader
        if not self.inputs.adopt(first):
            return False
        self.values = values
        return True

    @cached_property
    def _inner_encoder(self) -> Encoder:
        return Encoder(Box(-np.inf, np.inf, (self._below,)))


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
