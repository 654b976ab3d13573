"""The compiled passes through an MLP, with the checks that the kernels leave out."""

from typing import NamedTuple

import numpy as np

from zoo_core.arrays import Array
from zoo_neural.layout import Layout

NOTHING = np.empty(0, np.float32)
NO_ROWS = np.empty((0, 0), np.float32)


class Pass(NamedTuple):
    """What a forward pass leaves for the backward one."""

    inputs: Array
    trace: Array
    outputs: Array


class Passes:
    """Runs the kernels for one shape of MLP."""

    def __init__(self, layout: Layout, activation: str) -> None:
        from zoo_neural.kernels import layers

        self._kernels = layers
        self._shape = (np.array(layout.widths), layers.ACTIVATIONS[activation])
        self._fan_in, *_, self._outputs = layout.widths
        self._units = sum(layout.widths[1:])
        # This loads SciPy's BLAS now, so that the run can hold it to one thread.
        self.forward(np.zeros(layout.size, np.float32), np.zeros((1, self._fan_in)))

    def forward(self, weights: Array, inputs: Array) -> Pass:
        """Run the layers."""
        count = len(inputs)
        inputs = np.ascontiguousarray(inputs, np.float32)
        if inputs.shape != (count, self._fan_in):
            raise ValueError(f"inputs of shape {inputs.shape} are not {self._fan_in} wide")
        trace = np.empty(count * self._units, np.float32)
        if count:
            self._kernels.forward(weights, *self._shape, inputs, trace)
        outputs = trace[len(trace) - count * self._outputs :].reshape(count, self._outputs)
        return Pass(inputs, trace, outputs)

    def backward(
        self,
        weights: Array,
        done: Pass,
        slopes: Array,
        gradient: Array = NOTHING,
        input_slopes: Array = NO_ROWS,
    ) -> None:
        """Fill `gradient`, `input_slopes` or both, from the slopes of a loss at the outputs."""
        slopes = np.ascontiguousarray(slopes, np.float32).reshape(done.outputs.shape)
        self._kernels.backward(
            weights, *self._shape, done.inputs, done.trace, slopes, gradient, input_slopes
        )

    def tangent(self, weights: Array, done: Pass, direction: Array) -> Array:
        """How fast the outputs change as the weights move along `direction`."""
        direction = np.ascontiguousarray(direction, np.float32).reshape(weights.shape)
        return self._kernels.tangent(weights, *self._shape, done.inputs, done.trace, direction)
