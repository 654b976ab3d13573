"""Runs a schedule on several threads, where the clock says that this pays."""

import ctypes
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from zoo_neural import devices
from zoo_neural.loop.compiling import compiled_loop
from zoo_neural.loop.table import AXES, CODES, OUT, ROW, X
from zoo_neural.tracing.placement import Placement
from zoo_neural.tracing.scheduling import LEAST_GAIN, Schedule
from zoo_neural.tracing.tape import Buffer

LEAST_CALL = 3e-4
"""The seconds of a call that repay waking threads."""
TRIAL, RECENT = 2, 3
"""The calls of a trial, whose first finds the caches cold; and those that are remembered."""
TRIALS_SHARE = 0.007
"""Of the time, that trials of a slower way may lose."""
SUBNORMAL, STOPPED = 5e-324, -1

_pool_in_use = threading.Lock()
"""Two teams that each had some of the pool's threads would wait for ever."""


def run_flushing(table: int, rows: int, count: int) -> int:
    """Arithmetic on subnormal numbers, to which Adam's moments decay, is many times slower."""
    flushing = SUBNORMAL == 0
    torch.set_flush_denormal(True)
    try:
        return compiled_loop().run(table, rows, 0, count)
    finally:
        torch.set_flush_denormal(flushing)


class Team:
    """A table for each thread of a schedule. The first is the caller's, and begins and ends a run.

    `fixed` are the addresses of the inputs, the outputs, the constants and tensors from outside.
    """

    def __init__(self, schedule: Schedule, fixed: Mapping[Buffer, int]) -> None:
        _, steps, needs, orders = schedule
        own = [[steps[at] for at in order] for order in orders]
        users = Counter(b for each in own for b in {b: 0 for s in each for b, _ in s.places})
        shared = Placement([], (b for b, count in users.items() if count > 1), fixed)
        self._placements = [*(Placement(each, (), shared.addresses) for each in own), shared]
        self._counters = np.zeros((len(orders), 16), np.int64)  # A line or two of the cache each.
        self._give_way = ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value or 0
        last = self._period = len(steps) + 2
        # Count 1 says that the inputs are there.
        places = {at: (t, n) for t, order in enumerate(orders) for n, at in enumerate(order, 2)}
        awaited = {a for at, own in enumerate(needs) for a in own if places[a][0] != places[at][0]}
        self._tables, self._errors = [], list[dict[int, Exception | None]]()
        for thread, order in enumerate(orders):
            rows, seen, errors = (
                [self._signal("wait" if thread else "post", 0, 1)],
                {thread: last},
                {},
            )
            for at in order:
                for other, count in sorted(map(places.__getitem__, needs[at]), reverse=True):
                    if count > seen.get(other, 0):
                        rows.append(self._signal("wait", other, count))
                        seen[other] = count
                errors[len(rows)] = steps[at].error
                rows.append(self._placements[thread].row(steps[at]))
                if at in awaited:
                    rows.append(self._signal("post", *places[at]))
            others = [thread] if thread else range(1, len(orders))
            rows += [self._signal("post" if thread else "wait", each, last) for each in others]
            self._tables.append(np.array(rows, np.int64))
            self._errors.append(errors)

    def run(self, before: Any, after: Any, count: int) -> tuple[bool, Exception | None]:
        """`count` runs, each between these rows. Says whether it had its threads, and any error."""
        pool = devices.pool()
        if pool.size < len(self._tables) - 1 or not _pool_in_use.acquire(blocking=False):
            return False, None
        own = np.vstack([*before, self._tables[0], *after])
        self._counters[:], futures = 0, []
        try:
            try:
                for thread in range(1, len(self._tables)):
                    futures.append(pool.submit(self._help, thread, count))
            except RuntimeError:  # Another run has shut the pool.
                return False, None
            error = self._errors[0].get(
                run_flushing(own.ctypes.data, len(own), count) - len(before)
            )
        finally:
            self._counters[0, 0] = STOPPED
            try:
                errors = [each.result() for each in futures]
            finally:
                _pool_in_use.release()
        return True, next(filter(None, [error, *errors]), None)

    def _help(self, thread: int, count: int) -> Exception | None:
        table = self._tables[thread]
        if (stopped := run_flushing(table.ctypes.data, len(table), count)) >= 0:
            self._counters[thread, 0] = STOPPED
        return self._errors[thread].get(stopped)

    def _signal(self, name: str, thread: int, count: int) -> list[int]:
        row = [CODES[name], self._period] + [0] * (ROW - 2)
        row[AXES], row[OUT], row[X] = count, self._counters[thread].ctypes.data, self._give_way
        return row


class Pace:
    """Which way to run is quickest turns on the machine and its load, so the clock decides."""

    def __init__(self) -> None:
        self._seconds = defaultdict[int, deque[float]](lambda: deque(maxlen=RECENT))
        self._calls, self._last_calls, self.total = 0, dict[int, int](), 0.0
        self._trial: list[int] = []

    def choose(self, ways: int) -> int:
        """Way 0 is one thread. At first each in turn; then the quickest, or a trial."""
        for way in range(ways):
            if len(self._seconds[way]) < TRIAL:
                return way
        # The least, since a first call touches new memory and any may be interrupted.
        least = [min(self._seconds[way]) for way in range(ways)]
        best = min(range(ways), key=lambda way: least[way] * (LEAST_GAIN if way else 1))
        for way in range(ways):
            # A team's times may date from when another core was busy.
            hope = max(min(least[1:]) if way else least[0], LEAST_GAIN * least[best])
            lost = TRIAL * (hope - least[best])
            since = (self._calls - self._last_calls[way]) * least[best]
            if way != best and not self._trial and lost < TRIALS_SHARE * since:
                self._trial = [way] * TRIAL
        return min(self._trial.pop(), ways - 1) if self._trial else best

    def note(self, way: int, seconds: float, count: int) -> None:
        """What so many runs took."""
        self._seconds[way].append(seconds / count)
        self._calls = self._last_calls[way] = self._calls + 1
        self.total += seconds
