"""Runs the epochs of networks that share no weights at the same time, a thread for each."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zoo_neural import devices
from zoo_neural.tracing.program import Program
from zoo_neural.tracing.threads import LEAST_CALL

MOST_BYTES = 2**26
"""Of the minibatches that wait."""


@dataclass(eq=False)
class Lane:
    """Calls of `Program.repeat` that must keep their order."""

    calls: list[tuple[Program, list[Any], int]] = field(default_factory=list)

    def must_precede(self, program: Program) -> bool:
        """Whether one of the two writes what the other uses."""
        return any(
            own.writes & program.uses or own.uses & program.writes for own, _, _ in self.calls
        )

    def run(self, alone: bool) -> None:
        """With `alone`, no step is split among threads."""
        for program, inputs, count in self.calls:
            program.repeat(inputs, count, alone)


class Lanes(threading.local):
    """The calls that wait for the end of `side_by_side`."""

    def __init__(self) -> None:
        self.open, self._lanes, self._bytes = False, list[Lane](), 0

    def take(self, program: Program, inputs: list[Any], count: int) -> bool:
        """Put a call off, unless it must run now or gains more by splitting its steps."""
        self._bytes += sum(np.asarray(each).nbytes for each in inputs) * self.open
        splits = program.seconds >= LEAST_CALL and devices.threads() > 2
        if not self.open or splits or program.draws or self._bytes > MOST_BYTES:
            return False
        before = [lane for lane in self._lanes if lane.must_precede(program)]
        if len(before) > 1:
            return False
        if not before:
            self._lanes.append(Lane())
        (before or self._lanes)[-1].calls.append((program, inputs, count))
        return True

    def finish(self) -> None:
        """Run them. This thread does each lane that no other has begun, so it needs no other."""
        lanes, self._lanes, self._bytes = self._lanes, [], 0
        others = {}
        with contextlib.suppress(RuntimeError):  # The pool may be shut.
            for lane in lanes[1:]:
                if sum(program.seconds * count for program, _, count in lane.calls) >= LEAST_CALL:
                    others[lane] = devices.pool().submit(lane.run, alone=True)
        try:
            for lane in lanes:
                if lane not in others or others[lane].cancel():
                    lane.run(alone=bool(others))
        finally:
            for future in others.values():
                if not future.cancel():
                    future.result()


lanes = Lanes()


@contextlib.contextmanager
def side_by_side() -> Iterator[None]:
    """Calls of `epochs` within it may run at its end, on several threads, with the same result."""
    lanes.open = devices.threads() > 1
    try:
        yield
    finally:
        lanes.open = False
        lanes.finish()
