"""Puts a table's rows in order, and finds where each episode ends."""

from dataclasses import dataclass, field

import numpy as np

from zoo_core import InputError
from zoo_core.arrays import Array
from zoo_core.runs import counted
from zoo_core.spaces import Encoder
from zoo_data import dates
from zoo_data.column import Column
from zoo_data.table import Table

ROUNDING = 1e-3
"""As a share of a column's range."""
UNEVEN = 1.5
"""Steps such as months differ in length, but by less than this factor."""


@dataclass
class Ordering:
    """The rows of a table, by episode and then by time."""

    rows: Array
    last: Array
    """Whether each is the last one with its episode's name."""
    divided: bool
    """Whether a column, or a time that starts again, divides the rows into episodes."""
    timed: bool = False
    """Whether the time column rises within each episode."""
    remarks: list[str] = field(default_factory=list)
    gaps: Array | bool = False
    """Whether rows are missing after each."""
    skips: Array | None = None
    """Whether the time to the next row of the episode is longer than the shortest such time."""
    times: Array | None = None
    """Of the table's rows."""

    def groups(self, rows: Array) -> Array | None:
        """The number of the named episode that each of these rows is in."""
        numbers = np.empty_like(self.rows)
        numbers[self.rows] = np.cumsum(self.last, dtype=numbers.dtype) - self.last
        return numbers[rows] if self.divided else None

    def last_actions(self, acted: Array, truncated: Array) -> Array:
        """For the table's rows, whether each holds the last action of an episode's record."""
        acting = acted[self.rows]
        found = np.zeros(len(acted), bool)
        found[self.rows[acting & (self.last | truncated[self.rows] | ~np.roll(acting, -1))]] = True
        return found


@dataclass
class Links:
    """For each transition, the rows of the table that hold its two ends, and how it stops."""

    rows: Array
    next_rows: Array
    terminated: Array
    truncated: Array
    remarks: list[str] = field(default_factory=list)
    cut_short: bool = False
    """Whether last rows were left out for want of a successor, while true ends were kept."""


def order(
    table: Table, count: int, episode: Column | None, time: Column | None, whole_rows: bool
) -> Ordering:
    """With an episode and a time column, the result does not depend on the order of the rows.

    `whole_rows` says that each row is a transition by itself, whatever stands below it.
    """
    if episode is None and time is not None and len(np.unique(time.values)) < count:
        last = np.append(np.diff(time.values) <= 0, True)
        if (time.values[np.roll(last, 1)] == time.values.min()).all():
            return Ordering(np.arange(count), last, divided=True, timed=True)
        time = None if whole_rows else time
    groups = np.zeros(count, np.int32) if episode is None else _ranks(episode)
    rows: Array = np.argsort(groups, kind="stable").astype(np.int32 if count < 2**31 else np.int64)
    last = np.append(np.diff(groups[rows]) != 0, True)
    ordering = Ordering(rows, last, divided=episode is not None, timed=time is not None)
    if time is None:
        return ordering
    steps = np.where(last[:-1], np.nan, np.diff(time.values[rows]))
    back = steps <= 0
    if back.any() and (steps > 0).any() and table.looks_like(time.name, dates.LOCAL):
        # Where clocks go back, only the order of the rows tells the two hours apart.
        steps[back & dates.clocks_go_back(time.values[rows[1:][back]], steps[back])] = np.nan
    if (steps < 0).any():  # Most logs are in order already, and sorting by time is slow.
        rows[:] = np.lexsort((time.values, groups))
        steps = np.where(last[:-1], np.nan, np.diff(time.values[rows]))
    for at in np.flatnonzero(steps == 0)[:1]:
        fix = "Remove one" if episode else "Give --episode"
        complaint = f"is also the time of row {table.row_number(rows[at])} in the same episode."
        table.refuse(time.name, rows[at + 1], f"{complaint} {fix}, or --time '' for no time.")
    if whole_rows:
        shortest = np.min(steps, initial=np.inf, where=steps > 0)
        ordering.skips = np.append(steps > UNEVEN * shortest, False)
    return ordering


def _ranks(episode: Column) -> Array:
    """Episodes in the order of their names, with 9 before 10."""
    by_length = np.argsort([len(each) for each in episode.labels or []], kind="stable")
    ranks: Array = np.argsort(by_length).astype(np.int32)[episode.values]
    return ranks


def lengths(ended: Array, acted: Array) -> tuple[Array, Array]:
    """For rows in order, the number of each one's episode; and the steps of each episode."""
    # A row without an action holds the final observation of the episode before it.
    starts = np.append(True, ended[:-1]) & acted
    numbers = np.cumsum(starts, dtype=np.int32)
    return numbers, np.bincount(numbers[acted], minlength=numbers[-1] + 1)


def follow_on(
    ordering: Ordering, observations: Array, successors: Array, encoder: Encoder
) -> Array:
    """Whether each row ends where the next one starts, but for rounding."""
    rows, same = ordering.rows, np.ones(len(ordering.rows), bool)
    for at, (now, later) in enumerate(zip(observations.T, successors.T, strict=True)):
        real = now.dtype.kind == "f" and not encoder.categorical[at]
        tolerance = ROUNDING * np.ptp(now) if real else 0
        same[:-1] &= np.isclose(later[rows[:-1]], now[rows[1:]], rtol=0, atol=tolerance)
    return same


def without_gaps(ordering: Ordering, follows: Array) -> Array:
    """With episode and time columns, an episode goes on unless rows are missing from it.

    They are where the time skips and the next row does not follow, if elsewhere it does.
    """
    skips = ordering.skips
    if skips is None or not skips.any() or follows[~skips & ~ordering.last].mean() < 0.9:
        return np.ones(len(follows), bool)
    continues: Array = follows | ~skips
    return continues


def link_transitions(
    ordering: Ordering, terminated: Array, truncated: Array, continues: Array, final: bool
) -> Links:
    """For a row per transition. `continues`: the next row starts where this one ends.

    `final` says that episodes truly end, so also where only a break in the rows shows their end.
    """
    rows = ordering.rows
    terminated = terminated[rows]
    marked = terminated | truncated[rows] | ordering.last
    open_ended = ~(marked | ordering.gaps)
    breaks = open_ended & ~continues
    remarks = []
    if 2 * breaks.sum() > open_ended.sum():
        # In shuffled rows, the few that do join up do so by accident.
        breaks = open_ended
        remarks = ["The rows do not follow one another, so each is an episode of one step."]
    elif breaks.any():
        places = counted(int(breaks.sum()), "place")
        remarks = [f"In {places} a row does not start where the last ended: a new episode begins."]
    remarks += _early_ends(ordering, marked)
    if final and not ordering.divided:
        terminated |= breaks
    return Links(rows, rows, terminated, ~terminated & (breaks | ~open_ended), remarks)


def link_steps(
    table: Table, ordering: Ordering, terminated: Array, truncated: Array, acted: Array, fix: str
) -> Links:
    """For a row per time step, whose successor is the next row of its episode.

    An episode's last row is a transition only if it is a true end. It may also hold just the
    final observation, with no action. `fix` says how to make it a true end.
    """
    rows, last = ordering.rows, ordering.last | ordering.gaps
    terminated, truncated, acted = terminated[rows], truncated[rows], acted[rows]
    flagged = terminated | truncated
    closing = ~acted & (last | flagged | np.roll(flagged & ~last, 1))
    before_closing = np.append(closing[1:], False) & ~last & acted
    terminated |= before_closing & np.roll(terminated, -1)
    last = (last | flagged | closing) & ~before_closing
    kept = ~closing & (terminated | ~last)
    positions = np.flatnonzero(kept).astype(rows.dtype)
    if len(positions) == 0:
        raise InputError(
            f"{table.title} holds no transition, since no row has a successor. If the last row "
            f"of an episode is its true end, {fix}."
        )
    final = (last | ~np.append(kept[1:], False))[positions]
    links = Links(
        rows[positions],
        rows[positions + ~last[positions]],
        terminated[positions],
        final & ~terminated[positions],
        _early_ends(ordering, last & ~np.asarray(ordering.gaps)),
    )
    if unused := int(np.sum(~kept & acted)):
        links.cut_short = True
        links.remarks.append(
            f"In {counted(unused, 'episode')} the last row has no successor, so its action and "
            f"reward are not used. If episodes truly end there, {fix}."
        )
    return links


def _early_ends(ordering: Ordering, ends: Array) -> list[str]:
    """An outcome that is repeated in every row of an episode looks like this."""
    if not ordering.divided or not (count := int(np.sum(ends & ~ordering.last))):
        return []
    places = counted(count, "place")
    return [f"In {places} an end is marked before the episode's last row: a new episode begins."]
