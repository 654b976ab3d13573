"""Which rows are unlike the log that a policy learned from."""

import numpy as np

from zoo_core.experience import Coverage
from zoo_core.spaces import Encoder
from zoo_deploy.graphs.builder import Tensor, beside
from zoo_deploy.graphs.rows import states, vectors


def unfamiliar(coverage: Coverage, encoder: Encoder, rows: Tensor) -> Tensor:
    """Where `coverage.regions` gives none, as a column."""
    if len(coverage.counts) == 0:
        return rows.repeat([True])
    if coverage.states is not None:
        return _absent(states(encoder, rows), coverage)
    assert coverage.centres is not None
    points = (vectors(encoder, rows) - coverage.origin(encoder)) * coverage.scale
    if (edges := coverage.stretches(encoder)) is not None:
        totals = beside([rows.repeat([0.0]), points.cumsum()])
        points = totals.columns([*edges[1:], encoder.size]) - totals.columns(edges)
    closeness = points @ (2 * coverage.centres.T) - np.square(coverage.centres).sum(axis=1)
    nearest = closeness.argmax()
    offsets = points - nearest.reshape().look_up(coverage.centres)
    far = (offsets * offsets).sum().apply("Sqrt") > nearest.look_up(coverage.reaches)
    low, high = coverage.bounds(encoder)
    return beside(
        [far, rows > high, rows.apply("Less", low, gives=bool), rows.equals(encoder.rests)]
    ).any()


def _absent(numbers: Tensor, coverage: Coverage) -> Tensor:
    """By bisection, since there may be too many states for a table."""
    assert coverage.states is not None
    digits = len(coverage.states).bit_length()
    known = np.pad(coverage.states.astype(np.int64), (0, 2**digits - len(coverage.states)), "edge")
    position = numbers * 0
    for digit in reversed(range(digits)):
        further = position + 2**digit
        position = (further.look_up(known) > numbers).where(position, further)
    return position.look_up(known).equals(numbers).apply("Not")
