"""A tape, laid out in memory as a table for the compiled loop."""

import functools
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo_core.arrays import Array
from zoo_neural import devices
from zoo_neural.loop.compiling import compiled_loop
from zoo_neural.loop.table import AXES, CODES, ELEMENTWISE, LISTED, PRODUCTS, ROW
from zoo_neural.tracing import threads
from zoo_neural.tracing.fusing import fused
from zoo_neural.tracing.tape import Buffer, Step, Tape, Walk

LINE = 16
"""The floats in a line of the cache."""
OUT, X = 1 + AXES, 2 * (1 + AXES)
"""Where the addresses of a row's first two operands lie."""
SUBNORMAL = 5e-324


class Program:
    """Reads `inputs`, fills `outputs`, and changes tensors from outside where they lie."""

    def __init__(self, tape: Tape, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self._loop, self.draws = compiled_loop().run, [draw for _, draw in tape.draws]
        inputs = [*inputs, *(slot for slot, _ in tape.draws)]
        tape.constants.size = len(tape.numbers)
        pinned = [tape.constants, tape.zeros, *map(tape.own, [*inputs, *outputs])]
        steps = fused(_needed(tape.steps, list(map(tape.own, outputs))), tape, pinned)
        offsets, size = _layout(steps, pinned)
        spare = np.zeros(size + LINE, np.float32)
        self.memory = spare[-spare.ctypes.data // 4 % LINE :]
        self.memory[: len(tape.numbers)] = list(map(float, tape.numbers))
        self._inputs, self._outputs = (
            [self.memory[offsets[tape.own(t)] :][: t.numel()].reshape(t.shape) for t in tensors]
            for tensors in (inputs, outputs)
        )
        self._dtypes = [each.numpy().dtype for each in outputs]
        start = self.memory.ctypes.data
        self._kept = {b: b.tensor for s in steps for b, _ in s.places if b.tensor is not None}
        addresses = {buffer: start + 4 * offset for buffer, offset in offsets.items()}
        addresses |= {buffer: tensor.data_ptr() for buffer, tensor in self._kept.items()}
        self.steps, self._addresses, self._lists = steps, addresses, dict[Any, Array]()
        rows = [*map(_move, self._inputs), *map(self._row, steps), *map(_move, self._outputs)]
        self._table = np.array(rows, np.int64).reshape(-1, ROW)
        costs = list(map(threads.seconds, steps))
        self.seconds = sum(costs)
        self.split_seconds = sum(each for each in costs if each >= threads.LEAST_SPLIT)
        """Roughly, of a run and of its steps that repay splitting."""
        self.uses = {addresses[buffer] for buffer in self._kept}
        written = (b for s in steps for b, _ in s.places[: 4 if s.operation == "adam" else 1])
        self.writes = {addresses[buffer] for buffer in written} & self.uses
        """The addresses of tensors from outside."""
        self._pace = threads.Pace()
        self._splits: dict[int, tuple[Array, Array, threads.Board]] = {}
        self.stepped = {addresses[s.places[0][0]] for s in steps if s.operation == "adam"}
        """The addresses of the weights that Adam moves."""
        self._body = self._table.ctypes.data + 8 * ROW * len(self._inputs)
        self.signature = _signature(steps, tape)
        """Equal for two programs that compute the same."""

    def __call__(self, arrays: Sequence[Any]) -> list[Array]:
        """One run. `arrays` are the inputs and then the draws."""
        for slot, array in zip(self._inputs, arrays, strict=True):
            slot[...] = array
        self._run(moves=False)
        return list(map(np.ndarray.astype, self._outputs, self._dtypes))

    def single(self, array: Array) -> Array:
        """One run of a program with one input and one output."""
        self._inputs[0][...] = array
        self._run(moves=False)
        return self._outputs[0].astype(self._dtypes[0])

    def repeat(self, arrays: Sequence[Any], count: int, alone: bool = False) -> list[Array]:
        """`count` runs in one call. Each array holds their inputs end to end, or one for all."""
        sources = [np.ascontiguousarray(array, np.float32) for array in arrays]
        results = [np.empty((count, *slot.shape), np.float32) for slot in self._outputs]
        for row, slot, source in zip(self._table, self._inputs, sources, strict=False):
            assert source.size in (slot.size, count * slot.size)
            row[X : X + 2] = source.ctypes.data, slot.nbytes * (source.size > slot.size)
        for row, result in zip(self._table[::-1], results[::-1], strict=False):
            row[OUT : OUT + 2] = result.ctypes.data, result.nbytes // count
        self._run(count, moves=True, alone=alone)
        return results

    def in_turns(self, series: Array, kept: Array) -> Callable[..., Array]:
        """For one run at a time. Run `t` reads `series[t]` last, and writes `kept[t]` second.

        The function takes the other inputs, and gives the first output where it lies.
        """
        if self.split_seconds >= threads.LEAST_CALL:
            return in_turns(lambda *given: self([a for a in given if a is not None]), series, kept)
        table, (*slots, own), (given, stored) = self._table.copy(), self._inputs, self._outputs
        assert (series.nbytes, kept.nbytes) == (len(kept) * own.nbytes, len(kept) * stored.nbytes)
        assert all(each.dtype == np.float32 and each.flags.c_contiguous for each in (series, kept))
        table[len(slots), X : X + 2] = series.ctypes.data, own.nbytes
        table[-1, OUT : OUT + 2] = kept.ctypes.data, stored.nbytes
        table = np.delete(table, -2, axis=0)[len(slots) :]
        loop = functools.partial(compiled_loop().run_briefly, table.ctypes.data, len(table))
        turns = iter(range(len(kept)))

        def turn(first: Array, second: Array | None = None) -> Array:
            slots[0][...] = first
            if second is not None:
                slots[1][...] = second
            if (stopped := loop(at := next(turns), at + 1)) >= 0:
                raise self.steps[stopped - 1].error  # type: ignore[misc]
            return given

        vars(turn)["addressed"] = table, series, kept  # So that they live as long as it does.
        return turn

    def _run(self, count: int = 1, *, moves: bool, alone: bool = False) -> None:
        """With `moves`, also the rows that bring the inputs and take the outputs."""
        skipped = len(self._inputs) * moves
        rows = len(self._table) if moves else len(self.steps)
        # Arithmetic on subnormal numbers, to which Adam's moments decay, is many times slower.
        flushing = SUBNORMAL == 0
        torch.set_flush_denormal(True)
        try:
            if alone or count * self.split_seconds < threads.LEAST_CALL or devices.threads() == 1:
                stopped = self._loop(self._body - 8 * ROW * skipped, rows, 0, count)
            else:
                stopped = self._run_paced(len(self._inputs) - skipped, rows, count)
        finally:
            torch.set_flush_denormal(flushing)
        if stopped >= 0:
            raise self.steps[stopped - skipped].error  # type: ignore[misc]

    def _run_paced(self, first: int, rows: int, count: int) -> int:
        """On several threads, if that has proved quicker."""
        many, shared, body = devices.threads(), self._pace.shares(), len(self._inputs)
        table, _, board = self._splits.get(many) or self._split(many)
        for moves in (slice(body), slice(body + len(self.steps), None)):
            table[moves] = self._table[moves]
        began = time.perf_counter()
        with board.opened(many if shared else 1):
            stopped = self._loop(
                (table if shared else self._table)[first:].ctypes.data, rows, 0, count
            )
        self._pace.note(shared, (time.perf_counter() - began) / count)
        return stopped

    def _split(self, many: int) -> tuple[Array, Array, threads.Board]:
        """The table for so many threads, the parts that its large rows point to, and its board."""
        table, board = self._table.copy(), threads.Board()
        groups = [threads.parts(step, many) for step in self.steps]
        parts = np.array([self._row(part) for group in groups for part in group], np.int64)
        address = parts.ctypes.data
        for row, group in zip(table[len(self._inputs) :], groups, strict=False):
            if len(group) > 1:
                row[[0, AXES, OUT, X]] = CODES["share"], len(group), board.address, address
            address += 8 * ROW * len(group)
        return self._splits.setdefault(many, (table, parts, board))

    def _row(self, step: Step) -> list[int]:
        places = [self._addresses[buffer] + 4 * offset for buffer, offset in step.places]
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
            lines = (4 * step * np.arange(count) for count, step in zip(*key, strict=True))
            self._lists[key] = functools.reduce(np.add.outer, lines)
        return self._lists[key].ctypes.data + 8 * walk.first


def in_turns(function: Callable[..., Any], series: Array, kept: Array) -> Callable[..., Array]:
    """`Traced.in_turns`, for any function."""
    turns = iter(range(len(kept)))

    def turn(first: Array, second: Array | None = None) -> Array:
        result, kept[at] = function(first, second, series[at := next(turns)])
        return result  # type: ignore[no-any-return]

    return turn


def _needed(steps: list[Step], outputs: list[Buffer]) -> list[Step]:
    """Those that lead to an output, to a tensor from outside, or to a check."""
    wanted, kept = set(outputs), []
    for step in reversed(steps):
        written = step.places[0][0]
        if written in wanted or written.tensor is not None or step.error:
            wanted.update(buffer for buffer, _ in step.places)
            kept.append(step)
    return kept[::-1]


def _layout(steps: list[Step], pinned: list[Buffer]) -> tuple[dict[Buffer, int], int]:
    """An offset for each buffer. One that is no longer read makes room for the next."""
    last = {buffer: at for at, step in enumerate(steps) for buffer, _ in step.places}
    offsets: dict[Buffer, int] = {}
    free, size = defaultdict[int, list[int]](list), 0

    def place(buffer: Buffer) -> None:
        nonlocal size
        if buffer not in offsets and buffer.tensor is None:
            offsets[buffer] = free[buffer.size].pop() if free[buffer.size] else size
            # A spare line keeps large buffers from competing for the same sets of the cache.
            size = max(size, offsets[buffer] + (buffer.size // LINE + 1) * LINE)

    for buffer in pinned:
        place(buffer)
        last[buffer] = len(steps)
    for at, step in enumerate(steps):
        buffers = dict.fromkeys(buffer for buffer, _ in step.places)
        ending = [b for b in buffers if last[b] == at and b.tensor is None]
        out = step.places[0][0]
        for buffer in ending:
            if out not in offsets and buffer in offsets and _may_overwrite(step, buffer):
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
    alike = step.operation in ELEMENTWISE and out.tensor is None and out.size == buffer.size
    return alike and all(
        step.places[n][1] == start and all(steps[n] == steps[0] for _, steps in step.axes)
        for n in reads
    )


def _move(slot: Array) -> list[int]:
    """`repeat` fills in the other end."""
    row = [CODES["move"], 1, 1, 1, slot.nbytes] + [0] * (ROW - OUT)
    row[OUT] = row[X] = slot.ctypes.data
    return row


def _signature(steps: list[Step], tape: Tape) -> int:
    names: dict[Buffer, Any] = {}
    for buffer in (buffer for step in steps for buffer, _ in step.places if buffer not in names):
        tensor = buffer.tensor
        if tensor is None:
            names[buffer] = len(names)
        else:
            names[buffer] = tensor.numpy().tobytes() if buffer.read_only else tensor.data_ptr()
    rows = [(s.operation, s.axes, *((names[b], at) for b, at in s.places)) for s in steps]
    return hash((*rows, *tape.numbers))
