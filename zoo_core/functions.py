"""The functions of an observation that policies and critics are made of."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zoo_core.arrays import Array, Tiled
from zoo_core.spaces.encoder import Encoder
from zoo_core.storage.parts import Part

__all__ = ["ACTIVATIONS", "MLP", "Function", "Table"]

ZERO = np.zeros((), np.float32)


def _layer_norm_relu(units: Array) -> Array:
    """LayerNorm (Ba et al. 2016) has no gain or bias of its own here."""
    centred = units - units.mean(axis=-1, keepdims=True)
    deviation = np.sqrt(np.square(centred).mean(axis=-1, keepdims=True) + 1e-5)
    return np.asarray(np.maximum(centred, ZERO) / deviation)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": np.tanh,
    "relu": lambda inputs: np.maximum(inputs, ZERO),
    "layer-norm-relu": _layer_norm_relu,
}


class Function(Part, ABC):
    """Maps rows to a few numbers each: action values, logits, a mean or a state value."""

    @abstractmethod
    def __call__(self, observations: Array) -> Array:
        """Outputs of shape `(n, outputs)` for rows of shape `(n, width)`."""


@dataclass(eq=False)
class Table(Function):
    """A row of `values` for each state."""

    kind = "table"

    encoder: Encoder
    values: Array

    def __post_init__(self) -> None:
        if self.values.ndim != 2 or len(self.values) != self.encoder.n_states:
            raise ValueError(f"a table of shape {self.values.shape} does not fit {self.encoder}")

    def __call__(self, observations: Array) -> Array:
        """Look the states up."""
        return self.values[self.encoder.indices(observations)]


@dataclass(eq=False)
class MLP(Function):
    """A multilayer perceptron in NumPy. With one layer it is linear."""

    kind = "mlp"

    encoder: Encoder
    weights: list[Array]
    """Each of shape `(inputs, outputs)`."""
    biases: list[Array]
    activation: str = "tanh"
    shift: Array | None = None
    scale: Array | None = None
    clip: float | None = None
    """The input is `(vector - shift) * scale`, clipped to plus or minus `clip`."""

    def __post_init__(self) -> None:
        if self.activation not in ACTIVATIONS:
            raise ValueError(f"unknown activation {self.activation!r}")

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        for stale in ("_wide", "_narrow"):
            vars(self).pop(stale, None)

    def __call__(self, observations: Array) -> Array:
        """Normalise the observations and run the layers."""
        return self.forward(self.inputs(observations))

    def inputs(self, observations: Array) -> Array:
        """Normalised float32 vectors."""
        if self.shift is None or self.scale is None:
            return self.encoder.vectors(observations)
        # Shifting in the wider type keeps the detail of large numbers, such as timestamps.
        wide = observations.itemsize > 1
        shift, scale, low, high = (self._wide if wide else self._narrow)[len(observations)]
        inputs = self.encoder.vectors(observations, np.float64 if wide else np.float32) - shift
        inputs *= scale
        narrow: Array = inputs.astype(np.float32, copy=False)
        # For a few numbers, it is quicker to see that none needs clipping.
        if self.clip is not None and not (
            narrow.size < 64 and np.vdot(narrow, narrow) < self.clip**2
        ):
            np.minimum(np.maximum(narrow, low, out=narrow), high, out=narrow)
        return narrow

    def _constants(self, dtype: type) -> Tiled:
        size = self.encoder.size
        shift: Array = np.full(size, self.shift, dtype)
        scale: Array = np.full(size, self.scale, dtype)
        limit = np.full(size, self.clip or 0, np.float32)
        return Tiled(shift, scale, -limit, limit)

    _wide = cached_property(lambda self: self._constants(np.float64))
    _narrow = cached_property(lambda self: self._constants(np.float32))

    def forward(self, inputs: Array) -> Array:
        """The layers alone. One row goes as a vector, which needs no broadcasting."""
        activation, single = ACTIVATIONS[self.activation], len(inputs) == 1
        units = (inputs[0] if single else inputs).dot(self.weights[0]) + self.biases[0]
        for layer in range(1, len(self.weights)):
            units = activation(units).dot(self.weights[layer]) + self.biases[layer]
        outputs: Array = units[None] if single else units
        return outputs
