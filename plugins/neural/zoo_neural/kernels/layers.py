"""The passes through an MLP.

`weights` holds each layer's matrix, `(inputs, outputs)`, and then its bias. `sizes` has the widths
from the input to the output. A *trace* holds the outputs of every layer, one after another.
"""

from typing import Any

import numpy as np

from zoo_core.arrays import Array
from zoo_neural.kernels import helper, kernel
from zoo_neural.kernels.products import multiply, multiply_turned

TANH, RELU = 1, 2
ACTIVATIONS = {"tanh": TANH, "relu": RELU}
f32 = np.float32
i64: Any = np.int64
"""Wraps the literals that helpers are given, or numba would compile them again for each."""


@helper
def _tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction, cut after eleven terms: within 1e-6, and vectorised."""
    x = f32(7.6) if x > f32(7.6) else x
    x = f32(-7.6) if x < f32(-7.6) else x
    s = x * x
    above = (((s + f32(2145)) * s + f32(675675)) * s + f32(64324260)) * s + f32(1964187225)
    below = (((f32(66) * s + f32(45045)) * s + f32(7567560)) * s + f32(413513100)) * s
    return x * (above * s + f32(13749310575)) / ((below + f32(6547290750)) * s + f32(13749310575))


@helper
def _block(flat: Array, start: int, rows: int, columns: int) -> Array:
    return flat[start : start + rows * columns].reshape(rows, columns)


@helper
def _activate(sums: Array, activation: int) -> None:
    flat = sums.reshape(sums.size)
    if activation == TANH:
        for at in range(len(flat)):
            flat[at] = _tanh(flat[at])
    else:
        for at in range(len(flat)):
            flat[at] *= f32(1) if flat[at] > 0 else f32(0)  # A conditional store is far slower.


@helper
def _times_derivative(changes: Array, outputs: Array, activation: int) -> None:
    flat, at_output = changes.reshape(changes.size), outputs.reshape(outputs.size)
    if activation == TANH:
        for at in range(len(flat)):
            flat[at] *= f32(1) - at_output[at] * at_output[at]
    else:
        for at in range(len(flat)):
            flat[at] *= f32(1) if at_output[at] > 0 else f32(0)


@kernel
def forward(weights: Array, sizes: Array, activation: int, inputs: Array, trace: Array) -> None:
    """Fill the trace."""
    count, below, at, used = len(inputs), inputs, i64(0), i64(0)
    for layer in range(1, len(sizes)):
        fan_in, width = sizes[layer - 1], sizes[layer]
        sums = _block(trace, used, count, width)
        multiply(below, _block(weights, at, fan_in, width), weights[at + fan_in * width :], sums)
        if layer < len(sizes) - 1:
            _activate(sums, activation)
        below, at, used = sums, at + (fan_in + 1) * width, used + count * width


@kernel
def backward(
    weights: Array,
    sizes: Array,
    activation: int,
    inputs: Array,
    trace: Array,
    upstream: Array,
    gradient: Array,
    input_gradients: Array,
) -> None:
    """From the `upstream` gradient at the outputs, fill those of the last two that have room."""
    count, at, used = len(inputs), len(weights), len(trace)
    for layer in range(len(sizes) - 1, 0, -1):
        fan_in, width = sizes[layer - 1], sizes[layer]
        at, used = at - (fan_in + 1) * width, used - count * width
        below = _block(trace, used - count * fan_in, count, fan_in) if layer > 1 else inputs
        if len(gradient):
            multiply(below.T, upstream, weights[:0], _block(gradient, at, fan_in, width))
            bias = gradient[at + fan_in * width :]
            for unit in range(width):
                bias[unit] = 0
            for row in range(count):
                for unit in range(width):
                    bias[unit] += upstream[row, unit]
        if layer > 1 or len(input_gradients):
            lower = np.empty((count, fan_in), f32) if layer > 1 else input_gradients
            multiply_turned(upstream, _block(weights, at, fan_in, width), lower)
            if layer > 1:
                _times_derivative(lower, below, activation)
            upstream = lower


@kernel
def tangent(
    weights: Array, sizes: Array, activation: int, inputs: Array, trace: Array, direction: Array
) -> Array:
    """How fast the outputs change as the weights move along `direction`."""
    count, below, changes, at, used = len(inputs), inputs, inputs, i64(0), i64(0)
    for layer in range(1, len(sizes)):
        fan_in, width = sizes[layer - 1], sizes[layer]
        sums = np.empty((count, width), f32)
        bias = direction[at + fan_in * width :]
        multiply(below, _block(direction, at, fan_in, width), bias, sums)
        if layer > 1:
            carried = np.empty((count, width), f32)
            multiply(changes, _block(weights, at, fan_in, width), weights[:0], carried)
            for row in range(count):
                for unit in range(width):
                    sums[row, unit] += carried[row, unit]
        below = _block(trace, used, count, width)
        if layer < len(sizes) - 1:
            _times_derivative(sums, below, activation)
        changes, at, used = sums, at + (fan_in + 1) * width, used + count * width
    return changes
