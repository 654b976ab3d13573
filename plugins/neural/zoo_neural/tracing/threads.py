"""Splits the large steps of a program among threads, in ways that change no number.

Each entry of a result is still computed by one thread, with its terms in the same order.
"""

import contextlib
import ctypes
import math
from collections import deque
from collections.abc import Iterator

import numpy as np
import torch

from zoo_neural import devices
from zoo_neural.loop.compiling import compiled_loop
from zoo_neural.loop.sharing import OPEN, YIELD
from zoo_neural.loop.table import ELEMENTWISE, PRODUCTS
from zoo_neural.tracing.tape import Step

LEAST_SPLIT, LEAST_CALL = 4e-6, 3e-4
"""The seconds of a step that repay splitting it, and of a call that repay waking threads."""
SECONDS = dict.fromkeys((*ELEMENTWISE, "dot", "largest"), 1.5e-10)
SECONDS |= dict.fromkeys(("tanh", "exp", "log", "erf", "sigmoid", "adam"), 5e-10)
SECONDS |= dict.fromkeys(PRODUCTS, 3e-11)
"""Roughly, for each number or multiply-add of the operations that can be split."""
LEAST_GAIN, TRIAL_INTERVAL, RECENT = 1.1, 16, 3
COLUMNS, ROWS = 32, 24
"""A part is a multiple of every width of a vector, or of every height of a product's tile."""


def seconds(step: Step) -> float:
    """Roughly, or zero if it cannot be split. A product's vectors cost as much when half empty."""
    *outer, last = (size for size, _ in step.axes)
    return SECONDS.get(step.operation, 0.0) * math.prod(outer) * max(last, 16)


def parts(step: Step, threads: int) -> list[Step]:
    """Up to a part for each thread, along the outermost axis on which results lie apart."""
    for axis, (size, (apart, *_)) in enumerate(step.axes):
        unit = COLUMNS if axis == 3 else ROWS if axis == 2 and step.operation in PRODUCTS else 1
        count = min(threads, size // unit, int(2 * seconds(step) / LEAST_SPLIT))
        # A few large slices must come out even.
        if apart and count > 1 and (unit > 1 or size % count == 0 or size >= 4 * count):
            edges = [round(size * at / count / unit) * unit for at in range(count)] + [size]
            return [step.part(axis, *edges[at : at + 2]) for at in range(count)]
    return [step]


class Pace:
    """Whether threads repay. That turns on the machine and its load, so the clock decides."""

    def __init__(self) -> None:
        self._seconds = [deque[float](maxlen=RECENT) for _ in range(2)]
        self._calls = 0

    def shares(self) -> bool:
        """For the next call: at first each way in turn; then the quicker, and seldom the other."""
        self._calls += 1
        if self._calls <= 2 * RECENT:
            return self._calls % 2 == 1
        # The least, since a first call touches new memory and any may be interrupted.
        alone, shared = (min(each, default=0.0) for each in self._seconds)
        return (LEAST_GAIN * shared <= alone) != (self._calls % TRIAL_INTERVAL == 0)

    def note(self, shared: bool, seconds: float) -> None:
        """What a run took."""
        self._seconds[shared].append(seconds)


class Board:
    """Where the thread that runs a table offers parts to others."""

    def __init__(self) -> None:
        self._words = np.zeros(16, np.int64)
        give_way = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p)
        self._words[YIELD // 8] = give_way.value or 0
        self.address = self._words.ctypes.data

    @contextlib.contextmanager
    def opened(self, threads: int) -> Iterator[None]:
        """Within it, other threads take parts."""
        try:
            self._words[OPEN // 8] = 1
            # No helper is needed, so it does no harm if the pool is shut or can start no thread.
            with contextlib.suppress(RuntimeError):
                for _ in range(threads - 1):
                    devices.pool().submit(self._assist)
            yield
        finally:
            self._words[OPEN // 8] = 0

    def _assist(self) -> None:
        torch.set_flush_denormal(True)
        compiled_loop().assist(self.address)
