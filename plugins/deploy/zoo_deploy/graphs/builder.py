"""Writes ONNX nodes with the notation of NumPy."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, helper, numpy_helper


def element_type(dtype: np.dtype[Any]) -> int:
    """ONNX's number for a type."""
    return int(TensorProto.STRING if dtype.kind == "U" else helper.np_dtype_to_tensor_dtype(dtype))


class Graph:
    """The nodes and constants so far."""

    def __init__(self, reserved: Sequence[str]) -> None:
        self.nodes: list[Any] = []
        self.constants: dict[str, Any] = {}
        self._names = (name for n in itertools.count() if (name := f"_{n}") not in reserved)

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        """An array, stored once however often it is used."""
        array = np.asarray(values, dtype)
        name = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()
        if name not in self.constants:
            stored = array.astype(object) if array.dtype.kind == "U" else array
            self.constants[name] = numpy_helper.from_array(stored, next(self._names))
        return Tensor(self, self.constants[name].name, array.dtype)

    def add(
        self, operator: str, inputs: Sequence[Tensor], dtype: DTypeLike, **attributes: Any
    ) -> Tensor:
        """A node with one output."""
        output = next(self._names)
        names = [each.name for each in inputs]
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return Tensor(self, output, np.dtype(dtype))


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Numbers and arrays beside it take its type."""

    graph: Graph
    name: str
    dtype: np.dtype[Any]

    def apply(self, operator: str, *others: Any, gives: Any = None, **attributes: Any) -> Tensor:
        """Any operator. It `gives` this tensor's type unless told."""
        inputs = [
            each if isinstance(each, Tensor) else self.graph.constant(each, self.dtype)
            for each in others
        ]
        return self.graph.add(operator, [self, *inputs], gives or self.dtype, **attributes)

    def __add__(self, other: object) -> Tensor:
        return self.apply("Add", other)

    def __sub__(self, other: object) -> Tensor:
        return self.apply("Sub", other)

    def __mul__(self, other: object) -> Tensor:
        return self.apply("Mul", other)

    def __truediv__(self, other: object) -> Tensor:
        return self.apply("Div", other)

    def __matmul__(self, other: object) -> Tensor:
        return self.apply("MatMul", other)

    def __gt__(self, other: object) -> Tensor:
        return self.apply("Greater", other, gives=bool)

    def equals(self, other: Any) -> Tensor:
        """Element by element."""
        return self.apply("Equal", other, gives=bool)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """A cast. Floats are cut towards zero."""
        wanted = np.dtype(dtype)
        same = wanted == self.dtype
        return self if same else self.apply("Cast", gives=dtype, to=element_type(wanted))

    def clip(self, low: Any, high: Any) -> Tensor:
        """The bounds may be arrays."""
        return self.apply("Max", low).apply("Min", high)

    def where(self, chosen: Tensor, other: Any) -> Tensor:
        """`chosen` where this is true."""
        other = other if isinstance(other, Tensor) else self.graph.constant(other, chosen.dtype)
        return self.apply("Where", chosen, other, gives=chosen.dtype)

    def columns(self, which: ArrayLike | slice) -> Tensor:
        """`self[:, which]`."""
        which = range(which.start, which.stop) if isinstance(which, slice) else which
        return self.apply("Gather", self._integers(which), axis=1)

    def look_up(self, table: ArrayLike, **attributes: Any) -> Tensor:
        """`table[self]`."""
        return self.graph.constant(table).apply("Gather", self.astype(np.int64), **attributes)

    def sum(self, axis: int = 1, keepdims: bool = True) -> Tensor:
        """Along one axis."""
        return self.apply("ReduceSum", self._integers([axis]), keepdims=int(keepdims))

    def any(self) -> Tensor:
        """A column that says whether a row has a true entry."""
        return self.astype(np.float64).sum() > 0

    def largest(self) -> Tensor:
        """A column with the largest of each row."""
        return self.apply("ReduceMax", self._integers([1]))

    def argmax(self) -> Tensor:
        """A column with the first largest of each row."""
        return self.apply("ArgMax", gives=np.int64, axis=1)

    def cumsum(self) -> Tensor:
        """Along each row."""
        return self.apply("CumSum", self._integers(1))

    def reshape(self, *shape: int) -> Tensor:
        """The axes after the first."""
        return self.apply("Reshape", self._integers([0, *shape]))

    def unsqueeze(self, axis: int) -> Tensor:
        """A new axis of length one."""
        return self.apply("Unsqueeze", self._integers([axis]))

    def repeat(self, row: ArrayLike) -> Tensor:
        """A constant row for each row of this tensor."""
        count = self.apply("Shape", gives=np.int64, end=1)
        return self.graph.constant(row).apply("Expand", count.apply("Concat", [1], axis=0))

    def within(self, low: Any, high: Any, fault: str) -> Tensor:
        """The same numbers. Any outside the bounds stop the run, in a node that is named `fault`.

        ONNX has no assertion, and would read a negative index from the end of a table.
        """
        above, below = (
            self.apply(test, bound, gives=bool)
            for test, bound in (("GreaterOrEqual", low), ("LessOrEqual", high))
        )
        outside = above.apply("And", below).apply("Not")
        return self + outside.look_up(np.zeros(1, self.dtype), name=f"{fault} ({outside.name})")

    def _integers(self, values: ArrayLike) -> Tensor:
        return self.graph.constant(values, np.int64)


def beside(tensors: Sequence[Tensor]) -> Tensor:
    """Joined along the second axis, in a type that holds them all."""
    dtype = np.result_type(*(each.dtype for each in tensors))
    first, *rest = (each.astype(dtype) for each in tensors)
    return first.apply("Concat", *rest, axis=1) if rest else first
