"""Undoes a log's excess of true ends where its records stop."""

from dataclasses import replace

import numpy as np

from zoo_core import Dataset


def evenly_censored(dataset: Dataset) -> Dataset:
    """The same episodes, with as large a share of true ends left out at each step as of others.

    With a row for each step, a record's last row is a transition only if it is a true end. Kept
    as read, it would seem that everyone leaves when the records stop.
    """
    steps, lengths = dataset.transitions, dataset.lengths
    lasts = dataset.starts + lengths - 1
    finished = steps.terminated[lasts]
    if not dataset.notes.get("cut_short") or not finished.any():
        return dataset
    size = lengths.max() + 1
    lost = np.bincount(lengths[~finished], minlength=size)
    kept = np.bincount(dataset.times()[~steps.terminated], minlength=size)
    ends = np.flatnonzero(finished & (lengths > 1))
    ends = ends[np.argsort(lengths[ends], kind="stable")]
    shares = (lost / (lost + kept).clip(min=1))[lengths[ends] - 1]
    dropped = lasts[ends[np.diff(np.rint(np.cumsum(shares)), prepend=0) > 0]]
    truncated, used = steps.truncated.copy(), np.ones(len(steps), bool)
    truncated[dropped - 1], used[dropped] = True, False
    notes = {key: value for key, value in dataset.notes.items() if key != "cut_short"}
    calendar = None if dataset.calendar is None else dataset.calendar[used]
    steps = replace(steps, truncated=truncated)[used]
    return replace(dataset, transitions=steps, notes=notes, calendar=calendar)
