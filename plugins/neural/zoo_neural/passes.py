"""The compiled passes through stacked MLPs, with the checks that the kernels leave out."""

from typing import NamedTuple

import numpy as np

from zoo_core.arrays import Array
from zoo_neural.layout import Layout

NO_WEIGHTS = np.empty(0, np.float32)
NO_ROWS = np.empty((0, 0), np.float32)


class Record(NamedTuple):
    """What a forward pass leaves for the other passes."""

    inputs: Array
    traces: Array


class Passes:
    """Runs the kernels on live weights, which have a row for each member."""

    def __init__(self, layout: Layout, weights: Array) -> None:
        from zoo_neural.kernels import layers

        self._kernels, self._layout = layers, layout
        shape = (np.array(layout.widths), layers.ACTIVATIONS[layout.activation])
        self._members = [(member, *shape) for member in weights.reshape(-1, layout.size)]
        self._fan_in, *_, self._width = layout.widths
        self._units = sum(layout.widths[1:])
        # This loads SciPy's BLAS now, so that the run can hold it to one thread.
        self.forward(np.zeros((1, self._fan_in)))

    def forward(self, inputs: Array) -> tuple[Array, Record]:
        """The outputs, with a first axis for the members if there are several."""
        count, members = len(inputs), self._members
        inputs = np.ascontiguousarray(inputs, np.float32)
        if inputs.shape != (count, self._fan_in):
            raise ValueError(f"inputs of shape {inputs.shape} are not {self._fan_in} wide")
        traces = np.empty((len(members), count * self._units), np.float32)
        for at, member in enumerate(members):
            self._kernels.forward(*member, inputs, traces[at])
        start = count * (self._units - self._width)
        outputs: Array
        if len(members) == 1:
            outputs = traces[0, start:].reshape(count, self._width)
        else:
            outputs = traces[:, start:].reshape(len(members), count, self._width)
        mix = self._layout.mix
        return (outputs if mix is None else outputs @ mix), Record(inputs, traces)

    def backward(self, record: Record, slopes: Array) -> Array:
        """The flat gradient of a loss that has these slopes at the outputs."""
        gradient = np.empty((len(self._members), self._layout.size), np.float32)
        slopes = self._by_member(record, slopes)
        for at, member in enumerate(self._members):
            done = (record.inputs, record.traces[at], slopes[at])
            self._kernels.backward(*member, *done, gradient[at], NO_ROWS)
            self._layout.hold_constants(gradient[at])
        return gradient.ravel()

    def input_slopes(self, record: Record, slopes: Array) -> Array:
        """The slopes of that loss at the inputs."""
        below = np.empty((len(self._members), *record.inputs.shape), np.float32)
        slopes = self._by_member(record, slopes)
        for at, member in enumerate(self._members):
            done = (record.inputs, record.traces[at], slopes[at])
            self._kernels.backward(*member, *done, NO_WEIGHTS, below[at])
        return np.asarray(below.sum(axis=0))

    def tangent(self, record: Record, direction: Array) -> Array:
        """How fast the outputs of a lone MLP change as its weights move along `direction`."""
        [member], layout = self._members, self._layout
        direction = layout.hold_constants(np.array(direction, np.float32).reshape(layout.size))
        changes = self._kernels.tangent(*member, record.inputs, record.traces[0], direction)
        return changes if layout.mix is None else changes @ layout.mix

    def _by_member(self, record: Record, slopes: Array) -> Array:
        slopes = slopes if self._layout.mix is None else slopes @ self._layout.mix.T
        shape = (len(self._members), len(record.inputs), self._width)
        return np.ascontiguousarray(slopes, np.float32).reshape(shape)
