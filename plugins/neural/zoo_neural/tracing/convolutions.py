"""Convolutions and their gradients as matrix products, which read each window where it lies.

Results are computed with their channels last, and are copied if torch lays them out otherwise.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from zoo_neural.tracing.tape import BLOCK, NotTraceable, Tape, View, Walk


def convolution(
    tape: Tape, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any
) -> None:
    """out[position, filter] = Σ window[position, entry] weight[filter, entry] + bias[filter]."""
    if options[3]:
        return _transposed(tape, out, x, weight, bias, *options)
    stride, padding, dilation = _geometry(x, *options)
    windows = _windows(_padded(tape, x, padding), weight, stride, dilation)
    result = _channels_last(tape, out, filled=False)
    filters = _channels_last(tape, weight).flatten(1).T
    terms = _matrix(tape, windows, x.ndim - 1)
    tape.product(result.flatten(0, -2), terms, filters, 0.0 if bias is None else bias)
    return _copy(tape, out.movedim(1, -1), result)


def _transposed(
    tape: Tape, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any
) -> None:
    """It is the gradient of a convolution's input, and so a part of its second derivative."""
    *geometry, _, spare, groups = options
    if any(map(operator.ge, spare, itertools.cycle(geometry[0]))):
        raise NotTraceable("a transposed convolution has more output padding than its stride")
    ordinary = (*geometry, False, spare, groups, None)
    convolution_backward(tape, (out, None, None), x, out, weight, None, *ordinary)
    if bias is not None:
        tape.emit("add_product", last := out.movedim(1, -1), last, bias, 1.0)


def convolution_backward(
    tape: Tape, outs: Sequence[Any], upstream: Tensor, x: Tensor, weight: Tensor, _: Any, *rest: Any
) -> None:
    """The gradients of the input, the weight and the bias, where they are wanted."""
    (stride, padding, dilation), (of_x, of_weight, of_bias) = _geometry(x, *rest[:-1]), outs
    lines = _channels_last(tape, upstream).flatten(0, -2)
    if of_bias is not None:
        tape.reduce("dot", tape.view(of_bias[None]), lines)
    if of_weight is not None:
        windows = _windows(_padded(tape, x, padding), weight, stride, dilation)
        terms, sums = (
            _matrix(tape, windows, x.ndim - 1),
            _new(tape, [weight[0].numel(), len(weight)]),
        )
        tape.product(sums, View(*terms[:2], terms.shape[::-1], terms.strides[::-1]), lines)
        tape.emit("copy", last := of_weight.movedim(1, -1), sums.T.view(last.shape))
    if of_x is not None:
        gradient = _channels_last(tape, of_x, filled=False)
        shape, inner = _margins(x, padding)
        sums = _new(tape, shape) if any(padding) else gradient
        tape.emit("copy", sums, 0.0)
        filters = _channels_last(tape, weight)
        _spread(tape, _windows(sums, weight, stride, dilation), lines, filters)
        _copy(tape, of_x.movedim(1, -1), sums[inner])


def _spread(tape: Tape, windows: Tensor, lines: Tensor, filters: Tensor) -> None:
    """Add each position's share to its window. At one place of the kernel, no two overlap."""
    positions = len(lines) // len(windows)
    count = max(BLOCK // positions, 1)
    for first in range(0, len(windows), count):
        own = lines[first * positions : (first + count) * positions]
        for place in itertools.product(*map(range, filters.shape[1:-1])):
            at: Any = (..., *place, slice(None))
            sums = _matrix(tape, windows[first : first + count][at], filters.ndim - 1)
            tape.product(sums, own, filters[at], sums)


def _geometry(x: Tensor, *options: Any) -> list[list[int]]:
    """The stride, the padding and the dilation of each axis."""
    *geometry, transposed, _, groups = options
    if transposed or groups > 1 or not x.numel():
        raise NotTraceable("a convolution is grouped or empty, or is transposed and learns")
    return [list(each) * ((x.ndim - 2) // len(each)) for each in geometry]


def _new(tape: Tape, shape: Sequence[int]) -> Tensor:
    tape.own(tensor := torch.empty(*shape))
    return tensor


def _copy(tape: Tape, out: Tensor, x: Tensor) -> None:
    if out.data_ptr() != x.data_ptr():
        tape.emit("copy", out, x)


def _moved(tape: Tape, tensor: Tensor) -> Tensor:
    """A view with its second axis last. The tape meets the tensor itself first, to watch it."""
    tape.adopt(tensor)
    return tensor.detach().movedim(1, -1)


def _channels_last(tape: Tape, tensor: Tensor, filled: bool = True) -> Tensor:
    """Contiguous, with its second axis last: a view, or else a new tensor."""
    moved = _moved(tape, tensor)
    if moved.is_contiguous():
        return moved
    new = _new(tape, moved.shape)
    if filled:
        tape.emit("copy", new, moved)
    return new


def _margins(x: Tensor, padding: list[int]) -> tuple[list[int], Any]:
    """The padded shape with the channels last, and where `x` lies in it."""
    sides = list(zip(x.shape[2:], padding, strict=True))
    shape = [len(x), *(size + 2 * pad for size, pad in sides), x.shape[1]]
    return shape, (slice(None), *(slice(pad, pad + size) for size, pad in sides))


def _padded(tape: Tape, x: Tensor, padding: list[int]) -> Tensor:
    """With its second axis last, in any layout."""
    if not any(padding):
        return _moved(tape, x)
    shape, inner = _margins(x, padding)
    tape.emit("copy", padded := _new(tape, shape), 0.0)
    tape.emit("copy", padded[inner], _moved(tape, x))
    return padded


def _windows(x: Tensor, weight: Tensor, stride: list[int], dilation: list[int]) -> Tensor:
    """From `(batch, *sides, channels)`, a view as `(batch, *positions, *kernel, channels)`."""
    for axis, (size, step, gap) in enumerate(zip(weight.shape[2:], stride, dilation, strict=True)):
        x = x.unfold(1 + axis, (size - 1) * gap + 1, step)[..., ::gap]
    return x.movedim(1 + len(stride), -1)


def _matrix(tape: Tape, tensor: Tensor, rows: int) -> View:
    """Its first axes as the rows, and the others as the columns."""
    view, halves = tape.view(tensor), (slice(rows), slice(rows, None))
    walks = [Walk(tuple(view.shape[half]), view.strides[half]) for half in halves]
    strides = tuple(walk if len(walk.shape) > 1 else walk.strides[0] for walk in walks)
    return view._replace(shape=tuple(math.prod(walk.shape) for walk in walks), strides=strides)
