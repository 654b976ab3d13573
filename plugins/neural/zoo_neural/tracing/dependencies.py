"""Which steps must come before which, by the memory that they touch."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from zoo_neural.tracing.tape import Step, Walk

INDEXED = {"take": 1, "put": 0, "put_add": 0}
"""The place of each that may be anywhere in its buffer."""
CHECKS = "checks"
"""Checks come before all that indexes or changes a tensor, as if they wrote what those read."""


class Access(NamedTuple):
    """`count` numbers of a `region`, from `low` to below `high`."""

    region: object
    low: int
    high: int
    count: int  # type: ignore[assignment]
    writes: bool


def dependencies(groups: Sequence[Sequence[Step]]) -> list[dict[int, int]]:
    """For each step in turn, the earlier ones that it needs, and how many numbers it shares.

    The steps of a group are parts of one, and need none of each other.
    """
    earlier = defaultdict[tuple[object, bool], list[tuple[int, int, int, int]]](list)
    result: list[dict[int, int]] = []
    for group in groups:
        first, accesses = len(result), [list(_accesses(step)) for step in group]
        for own in accesses:
            result.append(needs := dict[int, int]())
            for region, low, high, count, writes in own:
                others = earlier[region, True] + (earlier[region, False] if writes else [])
                for its_low, its_high, its_count, at in others:
                    if its_low < high and low < its_high:
                        shared = min(count, its_count, min(high, its_high) - max(low, its_low))
                        needs[at] = max(needs.get(at, 0), shared)
        for region, low, high, _, writes in (each for own in accesses for each in own):
            # Whatever would meet an access that this one covers, meets this one, which follows it.
            for kept in (earlier[region, True], earlier[region, False]) if writes else ():
                kept[:] = [each for each in kept if each[0] < low or high < each[1]]
        for at, own in enumerate(accesses, first):
            for region, low, high, count, writes in own:
                earlier[region, writes].append((low, high, count, at))
    return result


def _accesses(step: Step) -> Iterator[Access]:
    guarded = step.operation in INDEXED
    for at, (buffer, low) in enumerate(step.places):
        writes = at in step.written
        if buffer.read_only:
            continue
        if at == INDEXED.get(step.operation) or at >= len(step.axes[0][1]):
            low, high, count = 0, buffer.size, buffer.size
        else:
            axes = [(size, strides[at]) for size, strides in step.axes if strides[at]]
            spans = [_span(*axis) for axis in axes]
            low, high = (low + sum(span[end] for span in spans) + end for end in (0, 1))
            count = math.prod(size for size, _ in axes)
        if buffer.tensor is None:
            yield Access(buffer, low, high, count, writes)
        else:  # Two tensors from outside may overlap.
            guarded, start = guarded or writes, buffer.tensor.data_ptr() // 4
            yield Access(None, start + low, start + high, count, writes)
    if guarded or step.error:
        yield Access(CHECKS, 0, 1, 0, writes=bool(step.error))


@functools.lru_cache(4096)
def _span(size: int, stride: int | Walk) -> tuple[int, int]:
    if not isinstance(stride, Walk):
        return 0, (size - 1) * stride
    offsets = _offsets(stride._replace(first=0))[stride.first :][:size]
    return int(offsets.min()), int(offsets.max())


_offsets = functools.lru_cache(8)(Walk.offsets)
