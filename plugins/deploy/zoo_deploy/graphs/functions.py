"""Tables, linear functions and networks."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from zoo_core.functions import MLP
from zoo_deploy.graphs.builder import Tensor, beside
from zoo_deploy.graphs.features import FEATURES, Active, features
from zoo_deploy.graphs.kinds import translation
from zoo_deploy.graphs.rows import states, vectors

ACTIVATIONS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "tanh": lambda units, _: units.apply("Tanh"),
    "relu": lambda units, _: units.apply("Relu"),
    "layer-norm-relu": lambda units, n: units.apply("LayerNormalization", np.ones(n)).apply("Relu"),
}


def outputs(part: Any, rows: Tensor) -> Tensor:
    """What a function gives for each row."""
    if part.kind in FEATURES:
        return features(part, rows).dense()
    return translation(part, FUNCTIONS)(part, rows)


def _inputs(network: MLP, rows: Tensor) -> Tensor:
    inputs = vectors(network.encoder, rows)
    if network.shift is not None and network.scale is not None:
        inputs = (inputs - network.shift) * network.scale
        inputs = inputs if network.clip is None else inputs.clip(-network.clip, network.clip)
    return inputs.astype(np.float32)


def _layers(network: MLP, inputs: Tensor) -> Tensor:
    for layer, (weight, bias) in enumerate(zip(network.weights, network.biases, strict=True)):
        inputs = ACTIVATIONS[network.activation](inputs, len(weight)) if layer else inputs
        inputs = inputs.astype(np.result_type(inputs.dtype, weight, bias)) @ weight + bias
    return inputs


def _convolutions(part: Any, rows: Tensor) -> Tensor:
    maps = _inputs(part.reader, rows).columns(part.reader.encoder.pixels)
    for kernel, bias, stride in zip(part.kernels, part.biases, part.strides, strict=True):
        maps = maps.apply("Conv", kernel, bias, strides=[stride, stride]).apply("Relu")
    return maps.apply("Flatten")


def _pictures(part: Any, rows: Tensor) -> Tensor:
    encoder, inputs = part.reader.encoder, _inputs(part.reader, rows)
    stacks = zip(part.stacks, encoder.pictures, strict=True)
    seen = [_convolutions(stack, inputs.columns(at)) for stack, (_, at) in stacks]
    return beside([*seen, *map(inputs.columns, encoder.beside_pictures)])


def _stack(part: Any, rows: Tensor) -> Tensor:
    return beside([outputs(f, rows) if callable(f) else rows.repeat([f]) for f in part.functions])


def _forest(part: Any, rows: Tensor) -> Tensor:
    reachable = [
        (rows.columns([column]) > edges).astype(np.int32).sum(keepdims=False).look_up(reach)
        for column, edges, reach in zip(part.columns, part.edges, part.reach, strict=True)
    ]
    if not reachable:
        return rows.repeat([part.bias])
    bit = functools.reduce(lambda left, right: left.apply("BitwiseAnd", right), reachable)
    leaves = (bit.astype(np.float32).apply("Log") / np.log(2)).apply("Round").astype(np.int64)
    firsts = np.arange(0, part.values.size, part.values.shape[1])
    total: Tensor = (leaves + firsts).look_up(part.values.ravel()).sum() + part.bias
    return total


def _every_action(part: Any, rows: Tensor) -> Tensor:
    pairs = (beside([rows, rows.repeat([action])]) for action in range(part.n_actions))
    return beside([outputs(part.function, each) for each in pairs])


def _lower_bound(part: Any, rows: Tensor) -> Tensor:
    active = features(part.features, rows)
    if part.inverses.ndim == 2:
        squared = Active(active.size, active.values * active.values, active.indices)
        squares = squared.dot(part.inverses.T)
    else:
        dense = active.dense()
        squares = beside([(dense @ inverse * dense).sum() for inverse in part.inverses])
    squares = squares.apply("Max", 0)
    widths = squares.apply("Sqrt") + squares * 3
    bounds: Tensor = active.dot(part.weights) + part.bias - widths * part.beta
    return bounds if part.floor is None else bounds.apply("Max", part.floor)


def _penalised(part: Any, rows: Tensor) -> Tensor:
    inverses = outputs(part.counts, rows).apply("Max", part.least).apply("Reciprocal")
    penalties = inverses.apply("Sqrt") * part.noise + inverses * part.scale
    bounds: Tensor = outputs(part.estimate, rows) - penalties
    return bounds if part.floor is None else bounds.apply("Max", part.floor)


def _staged(part: Any, rows: Tensor) -> Tensor:
    clock, (first, *later) = part.clock, part.functions
    ticks = (rows.columns([clock.column]) - clock.first).apply("Round")
    result = outputs(first, rows).astype(np.float64)
    for start, function in zip(part.first_stages[1:], later, strict=True):
        result = (ticks > start - 1).where(outputs(function, rows).astype(np.float64), result)
    return result


def _rules(part: Any, rows: Tensor) -> Tensor:
    if (question := part.question) is None:
        return rows.repeat(part.outputs)
    values = rows.columns([question.column]).astype(np.float64)
    refusals: Tensor
    if question.labels is None:
        refusals = (values > question.threshold).astype(np.float64)
    else:
        refusals = values.equals(question.labels).astype(np.float64).sum().equals(0)
    if question.flag is not None:
        known = rows.columns([question.flag]).equals(0)
        refusals = known.where(refusals, not question.if_missing)
    yes, no = (_rules(branch, rows) for branch in part.branches)
    return refusals.astype(bool).where(no, yes)


FUNCTIONS: dict[str, Callable[[Any, Tensor], Tensor]] = {
    "table": lambda part, rows: states(part.encoder, rows).reshape().look_up(part.values),
    "linear": lambda part, rows: features(part.features, rows).dot(part.weights) + part.bias,
    "mlp": lambda part, rows: _layers(part, _inputs(part, rows)),
    "layers-over": lambda part, rows: _layers(
        part.layers, outputs(part.first, rows).astype(np.float32)
    ),
    "convolutions": _convolutions,
    "pictures": _pictures,
    "truncated": lambda part, rows: outputs(part.function, rows).clip(part.low, part.high),
    "stack": _stack,
    "forest": _forest,
    "every-action": _every_action,
    "lower-bound": _lower_bound,
    "penalised": _penalised,
    "mixed": lambda part, rows: (
        outputs(part.function, rows).astype(np.float64) @ part.weights + part.bias
    ),
    "on-columns": lambda part, rows: outputs(part.function, rows.columns(part.columns)),
    "staged": _staged,
    "rules": _rules,
}
