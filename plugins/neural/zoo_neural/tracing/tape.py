"""The steps that a function took, on strided views of float32 buffers.

A tensor is known by its storage and strides, so torch's views need no step. Whole numbers and
booleans are held as float32 too.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from zoo_core.arrays import Array
from zoo_neural.loop.table import AXES, DEPTH

EXACT = 2**24 - 1
"""The largest whole number that float32 tells from the next."""
BLOCK = 512
"""Rows of a product that stay in the cache together."""
Axis = tuple[int, tuple[Any, ...]]
"""A size, and each operand's stride or `Walk`."""


class NotTraceable(Exception):
    """Why a function runs in eager torch."""


@dataclass(eq=False)
class Buffer:
    """Memory of the program's own, or that of a `tensor` which outlives the call."""

    size: int
    tensor: Tensor | None = None
    read_only: bool = False


class Walk(NamedTuple):
    """In place of a stride of a product: several axes taken as one, from the index `first`."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    first: int = 0

    def offsets(self) -> Array:
        """Of every index, from zero."""
        lines = (step * np.arange(size) for size, step in zip(*self[:2], strict=True))
        return functools.reduce(np.add.outer, lines).ravel()


class View(NamedTuple):
    """A part of a buffer."""

    buffer: Buffer
    offset: int = 0
    shape: tuple[int, ...] = ()
    strides: tuple[Any, ...] = ()


class Step(NamedTuple):
    """A row of the table, whose buffers have no addresses yet."""

    operation: str
    places: tuple[tuple[Buffer, int], ...]
    axes: tuple[Axis, ...]
    error: Exception | None = None

    @property
    def written(self) -> tuple[int, ...]:
        """Which of its places it changes. Adam also changes its moments, and a check nothing."""
        return () if self.error else (0, 2, 3) if self.operation == "adam" else (0,)

    def part(self, axis: int, start: int, stop: int) -> "Step":
        """The same for only these indices of an axis."""
        size, strides, places = self.axes[axis][0], list(self.axes[axis][1]), list(self.places)
        for at, stride in enumerate(strides):
            if isinstance(stride, Walk):
                strides[at] = stride._replace(first=stride.first + start)
            else:
                places[at] = places[at][0], places[at][1] + start * stride
        axes = (
            *self.axes[:axis],
            (min(stop, size) - start, tuple(strides)),
            *self.axes[axis + 1 :],
        )
        return self._replace(places=tuple(places), axes=axes)


class Tape:
    """Collects steps."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.numbers: dict[str, int] = {}
        self.constants = Buffer(0, read_only=True)
        self.zeros = Buffer(0, read_only=True)
        self.outside: list[Tensor] = []
        """Tensors that the function did not make."""
        self.frozen: list[Tensor] = []
        """Those of them that were copied, since they are not float32."""
        self.draws: list[tuple[Tensor, Callable[[], Tensor]]] = []
        """Inputs that torch draws at random, each with how."""
        self._buffers: dict[tuple[int, int], tuple[Buffer, Tensor]] = {}

    def own(self, tensor: Tensor) -> Buffer:
        """The buffer of a new tensor. It is kept alive, so that no other gets its address."""
        _require_plain(tensor)
        key = _storage(tensor)
        return self._buffers.setdefault(key, (Buffer(key[1] // tensor.element_size()), tensor))[0]

    def knows(self, tensor: Tensor) -> bool:
        """Whether it has a buffer."""
        return _storage(tensor) in self._buffers

    def adopt(self, tensor: Tensor) -> Buffer:
        """The buffer of a tensor from outside, which is read where it lies if it is float32."""
        if not self.knows(tensor):
            if tensor.grad_fn is not None or tensor._backward_hooks:  # noqa: SLF001
                raise NotTraceable("a tensor from outside has a hook, or the graph of a gradient")
            buffer = self.own(tensor)
            buffer.tensor = tensor.detach().as_strided([buffer.size], [1], 0)
            self.outside.append(tensor)
            if tensor.dtype != torch.float32:
                if buffer.size and buffer.tensor.double().abs().max() > EXACT:
                    raise NotTraceable(f"a tensor holds whole numbers beyond {EXACT:,}")
                buffer.tensor, buffer.read_only = buffer.tensor.float(), True
                self.frozen.append(tensor)
        return self.own(tensor)

    def view(self, value: Any) -> View:
        """Of a tensor or a number."""
        if isinstance(value, View):
            return value
        if isinstance(value, Tensor):
            if value.dtype != torch.float64 or value.ndim:
                return View(self.adopt(value), value.storage_offset(), value.shape, value.stride())  # type: ignore[arg-type]
            # Autograd saves Python's numbers like this.
            self.frozen.append(value)
        at = self.numbers.setdefault(repr(float(value)), len(self.numbers))
        return View(self.constants, at)

    def emit(self, operation: str, *operands: Any, error: Exception | None = None) -> None:
        """`out = operation(x, y, z)`, with broadcasting. Missing operands are zero."""
        views, axes = self._arrange(operands)
        self._append(operation, views, axes, error)

    def reduce(self, along_last: str, out: View, x: Tensor, y: Any = 1.0) -> None:
        """The `dot` of x and y, or the `largest` x, over the axes on which `out` is broadcast."""
        summing = along_last == "dot"
        views, axes = self._arrange([out, x, y])
        (terms, (down, xk, yk, _)), (columns, (across, xj, yj, _)) = axes[0], axes[-1]
        if summing and len(axes) == 2 and (down, xj, yj) == (0, 1, 0) and across:
            # The sums of columns stay in registers as a product with one row.
            forms = [
                ((1, columns), (0, across)),
                ((terms, columns), (xk, 1)),
                ((1, terms), (0, yk)),
            ]
            out, right, left = (View(*v[:2], *form) for v, form in zip(views, forms, strict=False))
            self.product(out, left, right)
            return
        self.emit("copy", out, 0.0 if summing else -math.inf)
        if not across:
            self._append(along_last, views, axes)
        else:
            axes = [(size, (steps[0], *steps[:3])) for size, steps in axes]
            self._append("add_product" if summing else "maximum", [out, *views[:3]], axes)

    def require(self, x: Any, low: float, high: float, error: Exception) -> None:
        """Stop the program unless every number of x is within the bounds."""
        self.emit("within", View(self.constants), x, low, high, error=error)

    def product(self, out: Any, x: Any, y: Any, z: Any = 0.0) -> None:
        """`out = x @ y + z`, for matrices or stacks of them."""
        (count, rows, columns), terms = (1, *out.shape)[-3:], x.shape[-1]
        if isinstance(z, float) and not z:  # The loop is quickest when each column has its own.
            self.zeros.size = max(self.zeros.size, columns)
            z = View(self.zeros, 0, (columns,), (1,))
        views = list(map(self.view, (out, x, y, z)))
        (om, oi, oj), (xm, xi, xk), (ym, yk, yj), added = (_broadcast(*v[2:], 3) for v in views)
        regular = Walk not in map(type, (oi, xi, xk))
        if regular and columns == xk == yk == 1 and terms >= 32:  # Then the terms fill its vectors.
            self.emit("copy", out, z)
            lines = [(count, (om, xm, ym, 0)), (rows, (oi, xi, 0, 0)), (terms, (0, 1, 1, 0))]
            self._append("dot", views, lines)
            return
        # Then the transposed product fills its vectors.
        if regular and columns < 4 < rows and xi == 1:
            views[1:3], rows, columns, added = (
                views[2:0:-1],
                columns,
                rows,
                (added[0], *added[:0:-1]),
            )
            (oi, oj), (xm, xi, xk), (ym, yk, yj) = (oj, oi), (ym, yj, yk), (xm, xk, xi)
        axes: tuple[Axis, ...] = (
            (count, (om, xm, ym, added[0])),
            (terms, (0, xk, yk, 0)),
            (rows, (oi, xi, 0, added[1])),
            (columns, (oj, 0, yj, added[2])),
        )
        whole = Step("product", _places(views, [0] * 4), axes)
        # After the first terms, the result so far is what is added.
        axes = tuple((size, (*strides[:3], strides[0])) for size, strides in axes)
        later = Step("product", _places([*views[:3], views[0]], [0] * 4), axes)
        for top, first in itertools.product(range(0, rows, BLOCK), range(0, terms or 1, DEPTH)):
            step = (later if first else whole).part(1, first, first + DEPTH)
            self.steps.append(step.part(2, top, top + BLOCK))

    def _arrange(self, operands: Any) -> tuple[list[View], list[Axis]]:
        views = list(map(self.view, [*operands, 0.0, 0.0][:4]))
        return views, list(_axes(*((view.shape, view.strides) for view in views)))

    def _append(
        self, operation: str, views: list[View], axes: list[Axis], error: Exception | None = None
    ) -> None:
        if views[0].buffer.read_only and error is None:
            raise NotTraceable("an argument, a constant or a tensor of whole numbers is changed")
        extra = sorted(axes[:-1])[: max(len(axes) - AXES, 0)]
        for axis in extra:
            axes.remove(axis)
        axes = [(1, (0,) * 4)] * (AXES - len(axes)) + axes
        for indices in itertools.product(*(range(size) for size, _ in extra)):
            pairs = list(zip(indices, extra, strict=True))
            shifts = [sum(index * axis[1][n] for index, axis in pairs) for n in range(4)]
            self.steps.append(Step(operation, _places(views, shifts), tuple(axes), error))


@functools.lru_cache(4096)
def _axes(*forms: tuple[tuple[int, ...], tuple[int, ...]]) -> tuple[Axis, ...]:
    """Join the axes that are contiguous in every operand, and put the cheapest last."""
    sizes = itertools.zip_longest(*(shape[::-1] for shape, _ in forms), fillvalue=1)
    shape = tuple(max(each) if all(each) else 0 for each in sizes)[::-1]
    strides = zip(*(_broadcast(*form, len(shape)) for form in forms), strict=True)
    axes: list[Axis] = []
    for size, steps in sorted(zip(shape, strides, strict=True), key=lambda axis: sum(axis[1])):
        if axes and steps == tuple(axes[0][0] * step for step in axes[0][1]):
            axes[0] = (size * axes[0][0], axes[0][1])
        elif size != 1:
            axes.insert(0, (size, steps))
    axes = axes or [(1, (0,) * 4)]
    axes.append(axes.pop(axes.index(min(reversed(axes), key=_cycles_for_each))))
    return tuple(axes)


def _broadcast(shape: tuple[int, ...], strides: tuple[int, ...], axes: int) -> tuple[int, ...]:
    own = [step if size > 1 else 0 for size, step in zip(shape, strides, strict=True)]
    return (0,) * (axes - len(own)) + tuple(own)


def _storage(tensor: Tensor) -> tuple[int, int]:
    """Its address and its size, since two arrays of NumPy may start at one address."""
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.nbytes()


def _places(views: list[View], shifts: Any) -> tuple[tuple[Buffer, int], ...]:
    return tuple((v.buffer, v.offset + shift) for v, shift in zip(views, shifts, strict=True))


def _cycles_for_each(axis: Axis) -> float:
    """Roughly, were this the last axis: a line, a vector and a scattered number each cost."""
    size, steps = axis
    return (10 + 14 * math.ceil(size / 32)) / max(size, 1) + 1.5 * sum(step > 1 for step in steps)


def _require_plain(tensor: Tensor) -> None:
    if tensor.dtype != torch.float32 and (tensor.is_floating_point() or tensor.is_complex()):
        raise NotTraceable(f"a tensor is {tensor.dtype}, and not float32")
    if tensor.layout != torch.strided or not tensor.is_cpu:
        raise NotTraceable("a tensor is sparse, or not on the CPU")
