"""A network: an optional trunk, such as convolutions, and then an MLP."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from zoo_core import InputError
from zoo_core.arrays import Array, Rng, require_memory
from zoo_core.functions import MLP, Function
from zoo_core.spaces import Encoder
from zoo_core.storage import UserCode
from zoo_neural.functions import LayersOver
from zoo_neural.inputs import Inputs
from zoo_neural.layout import Layers, Layout
from zoo_neural.settings import BUILT_IN, NetworkSettings
from zoo_neural.tracing import Traced
from zoo_neural.trunks import Trunk
from zoo_neural.weights import Weights

__all__ = ["Network"]

PIECE = 512
"""Rows that are evaluated at a time, which bounds the memory."""
MOST_PADDED = 2048
"""With more inputs than this, spare rows cost more than another trace."""


class Body(NamedTuple):
    """What `Network.body` gives. The network takes it in place of inputs, to go on from there."""

    units: Tensor


class Network(Weights):
    """Maps `inputs(rows)` to `outputs` numbers.

    - `output_gain` scales the last layer at the start. A linear model starts at zero.
    - `actions` more inputs join after the trunk, for Q(s, a).
    - `members` stacks that many MLPs over one trunk; outputs are then `(members, n, outputs)`.
    - The last `constants` outputs ignore the input, as a Gaussian's log deviation may.
    - `dueling` makes the outputs a value plus advantages less their mean (Wang et al. 2016).
    - `below` is the size of what it reads, if that is another network's units.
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
        below: int | None = None,
    ) -> None:
        super().__init__(device=device)
        self.inputs, self.rng, self.compiled = inputs, rng, settings.compiled
        trunk = _trunk_for(settings, inputs, rng)
        self._below = below or (trunk.size if trunk else inputs.size)
        widths = [self._below + actions, *settings.hidden, outputs]
        self.layout = layout = Layout(widths, settings.activation, constants, dueling)
        self._own = members * layout.size
        require_memory(self._own * 32, f"A network with layers of {widths}")
        gain = output_gain if settings.hidden or trunk else 0.0
        self.members = nn.ModuleList(
            Layers(layout, layout.initial(gain, rng)) for _ in range(members)
        )
        self.trunk = trunk
        self.to(device)
        self._evaluate = self.traced(self._evaluation)
        self._pads = self._evaluate.compiled and inputs.size <= MOST_PADDED

    def forward(
        self, inputs: Tensor | Body, actions: Tensor | None = None, member: int | None = None
    ) -> Tensor:
        """The outputs, or those of one `member`."""
        if isinstance(inputs, Body):
            return cast(Layers, self.members[0]).forward(inputs.units, after_first=True)
        units = inputs
        if self.trunk is not None:
            # One row, such as the last of a budget, has no batch statistics.
            with self.evaluating() if len(inputs) == 1 else contextlib.nullcontext():
                units = self.trunk(inputs)
        if actions is not None:
            units = torch.cat([units, actions], dim=1)
        members = range(len(self.members)) if member is None else [member]
        outputs = [self._through(each, units) for each in members]
        return torch.stack(outputs) if len(outputs) > 1 else outputs[0]

    def _through(self, member: int, units: Tensor) -> Tensor:
        return cast(Layers, self.members[member]).forward(units)

    def body(self, inputs: Tensor) -> Body:
        """The trunk and the first hidden layer, which are nearly all of the work for pictures."""
        return Body(
            cast(Layers, self.members[0]).first(self.trunk(inputs) if self.trunk else inputs)
        )

    def __call__(self, inputs: Any, actions: Any = None, **named: Any) -> Any:
        """Tensors give a tensor. Arrays give an array, in evaluation mode and with no gradient."""
        if named or not isinstance(inputs, np.ndarray):
            return super().__call__(inputs, actions, **named)
        count, arrays = len(inputs), [inputs] if actions is None else [inputs, actions]
        if count > PIECE:
            # A GPU gets one piece at a time.
            whole = count - count % PIECE if self._evaluate.compiled else 0
            pieces = self._evaluate.pieces(PIECE, *(a[:whole] for a in arrays)) if whole else ()
            rest = (
                self(*(a[at : at + PIECE] for a in arrays)) for at in range(whole, count, PIECE)
            )
            return np.concatenate([*pieces, *rest], axis=-2)
        if count.bit_count() <= 1 or not self._pads:
            return self._evaluate(*arrays)
        # Each shape is traced, so the rows are repeated up to a power of two.
        rows = np.arange(1 << count.bit_length())
        return self._evaluate(*(each.take(rows, 0, mode="wrap") for each in arrays))[..., :count, :]

    def act(self, observations: Array) -> Array:
        """The outputs for some rows, which are normalised first."""
        return self(self.inputs(observations))  # type: ignore[no-any-return]

    def acting(self, count: int) -> Callable[[Array], Array]:
        """`act` on `count` rows at a time, with no checks, until the `inputs` are refreshed."""
        if self.trunk and self.trunk.code:
            return self.act
        outputs = self._evaluate.unchecked(np.zeros((count, self.inputs.size), np.float32))
        inputs = self.inputs.reader.inputs if self.inputs.features is None else self.inputs
        return lambda observations: outputs(inputs(observations))

    def traced(self, function: Callable[..., Any]) -> Traced:
        """A function of tensors, made to run on this network's device and path."""
        return Traced(function, self.rng, self.device, self.compiled)

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Within it, dropout is off and batch statistics are fixed."""
        modes = [(each, each.training) for each in self._modal()]
        try:
            for module, _ in modes:
                module.training = False
            yield
        finally:
            for module, mode in modes:
                module.training = mode

    def _modal(self) -> Iterator[nn.Module]:
        """The modules whose mode can matter."""
        return self.trunk.modules() if self.trunk else iter(())

    @contextlib.contextmanager
    def twice_differentiable(self) -> Iterator[None]:
        """`evaluating`, without the fused attention and RNNs that have no second derivative."""
        with self.evaluating(), contextlib.ExitStack() as contexts:
            if self.trunk and self.trunk.code:
                from torch.nn.attention import SDPBackend, sdpa_kernel

                contexts.enter_context(sdpa_kernel(SDPBackend.MATH))
                contexts.enter_context(
                    torch.backends.cudnn.flags(enabled=False, deterministic=True)
                )
            yield

    def _evaluation(self, inputs: Tensor, actions: Tensor | None = None) -> Tensor:
        with torch.no_grad(), self.evaluating():
            return self.forward(inputs, actions)

    @property
    def output_bias(self) -> Array:
        """The last layer's bias, of the first member. It can be assigned to."""
        return self.layout.views(self.values)[1][-1]

    @output_bias.setter
    def output_bias(self, bias: Array) -> None:
        values = self.values
        self.layout.views(values)[1][-1][:] = bias
        self.values = values

    def scale_outputs(self, factor: float | Array) -> None:
        """Multiply the first member's outputs by `factor`, through its last layer."""
        values = self.values
        for layers in self.layout.views(values):
            layers[-1] *= factor
        self.values = values

    def clone(self) -> Self:
        """An independent copy that shares the `inputs`, in evaluation mode, such as a target."""
        shared = {id(each): each for each in (self.inputs, self.inputs.encoder, self.rng)}
        return copy.deepcopy(self, shared).to(self.device).eval()  # `to` packs an RNN's weights.

    def function(self, scale: float = 1.0, shift: float = 0.0, member: int = 0) -> Function:
        """A frozen copy, from rows to `scale * outputs + shift`, without the constant outputs.

        It is the core's `MLP` unless there are features or a trunk.
        """
        layout, (matrices, biases) = self.layout, self._plain(scale, shift, member)
        reader, first = self.inputs.reader, self.inputs.features
        if self.trunk:
            first = self.trunk.function(reader)
        if first is None:
            return replace(reader, weights=matrices, biases=biases, activation=layout.activation)
        return LayersOver(first, MLP(self._inner_encoder, matrices, biases, layout.activation))

    def _plain(self, scale: float, shift: float, member: int) -> tuple[list[Array], list[Array]]:
        layout = self.layout
        matrices, biases = layout.plain(cast(Layers, self.members[member]).flat())
        matrices[-1] = matrices[-1][:, : layout.varying] * np.float32(scale)
        biases[-1] = biases[-1][: layout.varying] * np.float32(scale) + np.float32(shift)
        return matrices, biases

    def adopt(self, saved: Function, scale: float = 1.0, member: int = 0) -> bool:
        """Become `saved / scale`, with its normalisation or features, if it has the same shape."""
        values = self.values
        first, layers = (
            (saved.first, saved.layers) if isinstance(saved, LayersOver) else [saved] * 2
        )
        own = values[member * self.layout.size :]
        if not isinstance(layers, MLP) or not self.layout.fill(own, layers, scale):
            return False
        tensors = self.trunk.tensors_of(first) if self.trunk else {}
        if tensors is None or not self.inputs.adopt(first.reader if self.trunk else first):  # type: ignore[attr-defined]
            return False
        self.values = values
        if self.trunk:
            self.trunk.load(tensors)
        return True

    @cached_property
    def _inner_encoder(self) -> Encoder:
        return Encoder(Box(-np.inf, np.inf, (self._below,)))


def _trunk_for(settings: NetworkSettings, inputs: Inputs, rng: Rng) -> Trunk | None:
    network, picture = settings.network, bool(inputs.encoder.pictures)
    suits_convolutions = picture and inputs.features is None and bool(settings.hidden)
    if network == "mlp" or (network == "auto" and not suits_convolutions):
        return None
    if inputs.features is not None:
        raise InputError("Give features or a network, not both: each reads the observation.")
    if network == "cnn" and not picture:
        raise InputError(f"A cnn needs pictures, and the observations are {inputs.encoder}.")
    code = None if network in BUILT_IN else UserCode("network", network)
    return Trunk(code, inputs.encoder, int(rng.integers(2**63)))
