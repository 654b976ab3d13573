"""Gives buffers their addresses, and so steps their rows of a table."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

import numpy as np

from zoo_core.arrays import Array
from zoo_neural.loop.table import CODES, ELEMENTWISE, LISTED, PRODUCTS
from zoo_neural.tracing.tape import Buffer, Step, Walk

LINE = 16
"""The floats in a line of the cache."""


class Placement:
    """Memory for the buffers of some steps, but for those that are `placed` already.

    Those that are `pinned` keep theirs for good. The rows hold only while it lives.
    """

    def __init__(
        self, steps: list[Step], pinned: Iterable[Buffer], placed: Mapping[Buffer, int]
    ) -> None:
        self.offsets, size = _layout(steps, pinned, placed)
        spare = np.zeros(size + LINE, np.float32)
        self.memory = spare[-spare.ctypes.data // 4 % LINE :]
        start, self._lists = self.memory.ctypes.data, dict[object, Array]()
        self.addresses = {**placed, **{b: start + 4 * at for b, at in self.offsets.items()}}

    def row(self, step: Step) -> list[int]:
        """As `loop.table` lays it out."""
        places = [self.addresses[buffer] + 4 * offset for buffer, offset in step.places]
        sizes, strides = zip(*step.axes, strict=True)
        row = [CODES[step.operation], *places[4:], *sizes[len(places) - 4 :]]
        listed = LISTED if step.operation in PRODUCTS else ()
        for operand, own in enumerate(zip(*strides, strict=True)):
            row.append(places[operand])
            for axis, stride in enumerate(own):
                row.append(
                    self._list(stride, sizes[axis]) if (operand, axis) in listed else 4 * stride
                )
        return row

    def _list(self, stride: int | Walk, size: int) -> int:
        """The address of the offset of each index, in bytes."""
        walk = stride if isinstance(stride, Walk) else Walk((size,), (stride,))
        if (key := walk[:2]) not in self._lists:
            self._lists[key] = 4 * walk.offsets()
        return self._lists[key].ctypes.data + 8 * walk.first


def _layout(
    steps: list[Step], pinned: Iterable[Buffer], elsewhere: Container[Buffer]
) -> tuple[dict[Buffer, int], int]:
    """An offset for each buffer. One that is no longer read makes room for the next."""
    last = {buffer: at for at, step in enumerate(steps) for buffer, _ in step.places}
    offsets: dict[Buffer, int] = {}
    free, size = defaultdict[int, list[int]](list), 0

    def place(buffer: Buffer) -> None:
        nonlocal size
        if buffer not in offsets and buffer not in elsewhere:
            offsets[buffer] = free[buffer.size].pop() if free[buffer.size] else size
            # A spare line keeps large buffers from competing for the same sets of the cache.
            size = max(size, offsets[buffer] + (buffer.size // LINE + 1) * LINE)

    for buffer in pinned:
        place(buffer)
        last[buffer] = len(steps)
    for at, step in enumerate(steps):
        buffers = dict.fromkeys(buffer for buffer, _ in step.places)
        ending = [b for b in buffers if last[b] == at and b not in elsewhere]
        out = step.places[0][0]
        for buffer in ending:
            new = out not in offsets and out not in elsewhere
            if new and buffer in offsets and _may_overwrite(step, buffer):
                offsets[out] = offsets[buffer]
                ending.remove(buffer)
        for buffer in buffers:
            place(buffer)
        for buffer in ending:
            free[buffer.size].append(offsets[buffer])
    return offsets, size


def _may_overwrite(step: Step, buffer: Buffer) -> bool:
    """Whether the result can lie where this operand does, number for number."""
    (out, start), reads = step.places[0], [n for n, p in enumerate(step.places) if p[0] is buffer]
    alike = step.operation in ELEMENTWISE and out.size == buffer.size
    return alike and all(
        step.places[n][1] == start and all(steps[n] == steps[0] for _, steps in step.axes)
        for n in reads
    )
