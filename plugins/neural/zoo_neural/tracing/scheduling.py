"""Deals a program's steps out to threads, in ways that change no number.

Each entry of a result is still computed by one thread, with its terms in the same order. Moving
data between cores can cost as much as computing it, so a thread keeps to its own chain of steps,
such as one of two critics, for as long as another has work of its own.
"""

import bisect
import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

from zoo_neural.loop.table import ELEMENTWISE, PRODUCTS
from zoo_neural.tracing.dependencies import dependencies
from zoo_neural.tracing.tape import Step

SECONDS = dict.fromkeys((*ELEMENTWISE, "dot", "largest"), 1.5e-10)
SECONDS |= dict.fromkeys(("tanh", "exp", "log", "erf", "sigmoid", "adam"), 5e-10)
SECONDS |= dict.fromkeys(PRODUCTS, 3e-11)
"""Roughly, for each number or multiply-add of the operations that can be split."""
ROW_SECONDS, SIGNAL_SECONDS, EXCHANGE_SECONDS = 5e-8, 1e-6, 1e-9
"""For any step; for word from another thread; and for each number that comes from there."""
RELUCTANCES = (1, 4, 16)
"""Factors on the cost of an exchange. Each step is placed without a look at later ones."""
LEAST_SPLIT, LEAST_GAIN, MOST_STEPS = 1e-5, 1.1, 20_000
COLUMNS, ROWS = 32, 24
"""A part is a multiple of every width of a vector, or of every height of a product's tile."""


class Schedule(NamedTuple):
    """The `orders` hold the numbers of each thread's `steps`, and `needs` those that each needs."""

    seconds: float
    steps: list[Step]
    needs: list[dict[int, int]]
    orders: list[list[int]]


def schedules(steps: list[Step], threads: int) -> list[Schedule]:
    """The best with whole steps, and the best with large ones split, if they promise a gain."""
    alone, found = sum(seconds(step) + ROW_SECONDS for step in steps), []
    whole, split = ([parts(step, count) for step in steps] for count in (1, threads))
    for groups in [whole] if whole == split else [whole, split]:
        if len(own := [part for group in groups for part in group]) <= MOST_STEPS:
            needs = dependencies(groups)
            ways = itertools.product([range(len(own)), _by_urgency(own, needs)], RELUCTANCES)
            tries = (_earliest_finish(own, needs, threads, *way) for way in ways)
            found.append(min(tries, key=lambda each: each.seconds))
    return [each for each in found if LEAST_GAIN * each.seconds < alone]


def _by_urgency(steps: list[Step], needs: list[dict[int, int]]) -> list[int]:
    """The steps with the longest chain of work behind them come first."""
    chains = [0.0] * len(steps)
    for at in reversed(range(len(steps))):
        chains[at] += seconds(steps[at]) + ROW_SECONDS
        for earlier in needs[at]:
            chains[earlier] = max(chains[earlier], chains[at])
    return sorted(range(len(steps)), key=lambda at: -chains[at])


def _earliest_finish(
    steps: list[Step],
    needs: list[dict[int, int]],
    threads: int,
    turns: Iterable[int],
    reluctance: float,
) -> Schedule:
    """Each step in turn goes where it ends first, also into a gap (Topcuoglu et al. 2002)."""
    gaps = [[(0.0, math.inf)] for _ in range(threads)]
    owners, starts, ends = [0] * len(steps), [0.0] * len(steps), [0.0] * len(steps)
    fetched = [set[int]() for _ in range(threads)]
    for turn in turns:
        own, earlier, offers = seconds(steps[turn]) + ROW_SECONDS, needs[turn], []
        for thread in range(threads):
            ready, numbers = 0.0, 0
            for at, shared in earlier.items():
                foreign = owners[at] != thread
                ready = max(ready, ends[at] + SIGNAL_SECONDS * foreign)
                numbers += shared * (foreign and at not in fetched[thread])
            length, free = own + EXCHANGE_SECONDS * numbers, gaps[thread]
            gap = bisect.bisect(free, ready, key=lambda each: each[1])
            while (start := max(ready, free[gap][0])) + length > free[gap][1]:
                gap += 1
            penalty = (reluctance - 1) * (length - own)
            offers.append((start + length + penalty, thread, gap, start, start + length))
        _, thread, gap, start, end = min(offers)
        low, high = gaps[thread][gap]
        rests = [(low, start), (end, high)]
        gaps[thread][gap : gap + 1] = [each for each in rests if each[1] - each[0] > SIGNAL_SECONDS]
        fetched[thread].update(earlier)
        owners[turn], starts[turn], ends[turn] = thread, start, end
    order = sorted(range(len(steps)), key=starts.__getitem__)
    orders = [[at for at in order if owners[at] == thread] for thread in sorted(set(owners))]
    return Schedule(max(ends, default=0.0), steps, needs, orders)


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
