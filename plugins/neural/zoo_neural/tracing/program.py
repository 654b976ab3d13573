"""A tape, laid out in memory as a table for the compiled loop."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from zoo_core.arrays import Array
from zoo_neural import devices
from zoo_neural.loop.compiling import compiled_loop
from zoo_neural.loop.table import CODES, OUT, ROW, X
from zoo_neural.tracing.fusing import fused
from zoo_neural.tracing.placement import Placement
from zoo_neural.tracing.scheduling import schedules, seconds
from zoo_neural.tracing.tape import Buffer, Step, Tape
from zoo_neural.tracing.threads import LEAST_CALL, Pace, Team, run_flushing

PLANNING_SECONDS = 3e-4
"""Roughly, to schedule a step."""


class Program:
    """Reads `inputs`, fills `outputs`, and changes tensors from outside where they lie."""

    def __init__(self, tape: Tape, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self.draws = [draw for _, draw in tape.draws]
        inputs = [*inputs, *(slot for slot, _ in tape.draws)]
        tape.constants.size = len(tape.numbers)
        pinned = [tape.constants, tape.zeros, *map(tape.own, [*inputs, *outputs])]
        steps = self.steps = fused(_needed(tape.steps, list(map(tape.own, outputs))), tape, pinned)
        outside = {
            b: b.tensor.data_ptr() for s in steps for b, _ in s.places if b.tensor is not None
        }
        placement = self._placement = Placement(steps, pinned, outside)
        self.memory, offsets = placement.memory, placement.offsets
        self.memory[: len(tape.numbers)] = list(map(float, tape.numbers))
        self._inputs, self._outputs = (
            [self.memory[offsets[tape.own(t)] :][: t.numel()].reshape(t.shape) for t in tensors]
            for tensors in (inputs, outputs)
        )
        self._dtypes = [each.numpy().dtype for each in outputs]
        rows = [*map(_move, self._inputs), *map(placement.row, steps), *map(_move, self._outputs)]
        self._table = np.array(rows, np.int64).reshape(-1, ROW)
        self._body = self._table.ctypes.data + 8 * ROW * len(self._inputs)
        self._fixed = outside | {buffer: placement.addresses[buffer] for buffer in pinned}
        self._pace, self._threads, self._teams = Pace(), 1, list[Team]()
        self.seconds = sum(map(seconds, steps))
        """Roughly, of a run."""
        self.uses = set(outside.values())
        """The addresses of tensors from outside."""
        written = (step.places[at][0] for step in steps for at in step.written)
        self.writes = {outside[buffer] for buffer in written if buffer in outside}
        self.stepped = {outside[s.places[0][0]] for s in steps if s.operation == "adam"}
        """The addresses of the weights that Adam moves."""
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
        if self.seconds >= LEAST_CALL:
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
        if alone or count * self.seconds < LEAST_CALL or devices.threads() == 1:
            error = self._run_alone(count, moves)
        else:
            error = self._run_paced(count, moves)
        if error:
            raise error

    def _run_alone(self, count: int, moves: bool) -> Exception | None:
        skipped = len(self._inputs) * moves
        rows = len(self._table) if moves else len(self.steps)
        stopped = run_flushing(self._body - 8 * ROW * skipped, rows, count)
        return None if stopped < 0 else self.steps[stopped - skipped].error

    def _run_paced(self, count: int, moves: bool) -> Exception | None:
        """On several threads, once it has run for long enough to repay planning that."""
        pace, many, body = self._pace, devices.threads(), len(self._inputs)
        if many != self._threads and pace.total >= PLANNING_SECONDS * len(self.steps):
            self._teams = [Team(each, self._fixed) for each in schedules(self.steps, many)]
            self._threads = many
        way, began = pace.choose(1 + len(self._teams)), time.perf_counter()
        before, after = (
            (self._table[:body], self._table[body + len(self.steps) :]) if moves else ((), ())
        )
        ran, error = self._teams[way - 1].run(before, after, count) if way else (False, None)
        if not ran:
            error = self._run_alone(count, moves)
        pace.note(way, time.perf_counter() - began, count)
        return error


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
