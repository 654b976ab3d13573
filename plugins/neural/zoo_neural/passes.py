"""The compiled passes through MLPs, with the checks that the kernels leave out."""

from typing import Any, TypeAlias

import numpy as np

from zoo_core.arrays import Array
from zoo_neural.layout import Layout

NO_WEIGHTS = np.empty(0, np.float32)
NO_ROWS = np.empty((0, 0), np.float32)

Record: TypeAlias = tuple[Any, ...]
"""What a forward pass leaves for the other passes: the inputs and the trace of each member."""


class Passes:
    """Runs the kernels on the live weights of one MLP."""

    def __init__(self, layout: Layout, weights: Array) -> None:
        from zoo_neural.kernels import layers

        self._kernels, self._layout, self._mix = layers, layout, layout.mix
        self._mlp = (weights, np.array(layout.widths), layers.ACTIVATIONS[layout.activation])
        self._fan_in, *_, self._width = layout.widths
        self._units = sum(layout.widths[1:])
        # This loads SciPy's BLAS now, so that the run can hold it to one thread.
        self.forward(np.zeros((1, self._fan_in)))

    def forward(self, inputs: Array) -> tuple[Array, Record]:
        """The outputs."""
        count, width = len(inputs), self._width
        inputs = np.ascontiguousarray(inputs, np.float32)
        if inputs.shape != (count, self._fan_in):
            raise ValueError(f"inputs of shape {inputs.shape} are not {self._fan_in} wide")
        trace = np.empty(count * self._units, np.float32)
        self._kernels.forward(*self._mlp, inputs, trace)
        outputs = trace[count * (self._units - width) :].reshape(count, width)
        return (outputs if self._mix is None else outputs @ self._mix), (inputs, trace)

    def backward(self, record: Record, upstream: Array) -> Array:
        """The weights' flat gradient, from the `upstream` gradient of a loss at the outputs."""
        gradient = np.empty(self._layout.size, np.float32)
        self._back(record, upstream, gradient, NO_ROWS)
        return self._layout.hold_constants(gradient)

    def input_gradients(self, record: Record, upstream: Array) -> Array:
        """That loss's gradient at the inputs."""
        below: Array = np.empty_like(record[0])
        self._back(record, upstream, NO_WEIGHTS, below)
        return below

    def tangent(self, record: Record, direction: Array) -> Array:
        """How fast the outputs change as the weights move along `direction`."""
        layout, (inputs, trace) = self._layout, record
        direction = layout.hold_constants(np.array(direction, np.float32).reshape(layout.size))
        changes = self._kernels.tangent(*self._mlp, inputs, trace, direction)
        return changes if self._mix is None else changes @ self._mix

    def _back(self, record: Record, upstream: Array, gradient: Array, below: Array) -> None:
        inputs, trace = record
        upstream = upstream if self._mix is None else upstream @ self._mix.T
        upstream = np.ascontiguousarray(upstream, np.float32).reshape(len(inputs), self._width)
        self._kernels.backward(*self._mlp, inputs, trace, upstream, gradient, below)


class StackedPasses:
    """The same for several MLPs, whose outputs and gradients have a first axis for the members."""

    def __init__(self, layout: Layout, weights: Array) -> None:
        self._members = [Passes(layout, member) for member in weights.reshape(-1, layout.size)]

    def forward(self, inputs: Array) -> tuple[Array, Record]:
        """Each member's outputs."""
        outputs, records = zip(*(member.forward(inputs) for member in self._members), strict=True)
        return np.array(outputs), records

    def backward(self, record: Record, upstream: Array) -> Array:
        """The members' gradients, end to end."""
        members = zip(self._members, record, upstream, strict=True)
        return np.concatenate([Passes.backward(*each) for each in members])

    def input_gradients(self, record: Record, upstream: Array) -> Array:
        """Summed over the members."""
        members = zip(self._members, record, upstream, strict=True)
        return np.asarray(sum(Passes.input_gradients(*each) for each in members))
