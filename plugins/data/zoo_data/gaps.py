"""Finds where rows are missing from a log whose times are evenly spaced."""

import numpy as np

from zoo_core.arrays import Array
from zoo_data import dates
from zoo_data.dates import DAY, HOUR

EVEN, GAP = 0.25, 1.75
"""As shares of the usual step: how much months and days vary, and the shortest gap."""
HOLIDAYS = 2
"""So many working days in a row may pass without a row in any episode."""
SELDOM = 0.25
"""A weekday or an hour with this share of the usual rows, or less, is outside working time."""
WEEKEND = (2, 3)
"""1970 began on a Thursday."""


def find_gaps(
    times: Array, joined: Array, dated: bool, counter: bool, local: bool
) -> tuple[Array, float]:
    """Whether a gap follows each row, and the share of steps that have the usual length.

    `joined` says that the next row is of the same episode. A `counter` knows no calendar, and
    `local` times have no zone.
    """
    gaps, steps = np.zeros(len(times), bool), np.diff(times)[joined[:-1]]
    if len(steps) == 0 or steps.max() <= GAP * steps.min():
        return gaps, 1.0
    starts = np.flatnonzero(joined[:-1])
    if not dated:
        moments = None if counter else dates.from_numbers(times)
        dated = moments is not None
        times = dates.count_periods(times) if moments is None else moments
        steps = np.diff(times)[starts]
    unit, excused = _usual(steps), np.zeros(len(steps), bool)
    if dated and unit < 4 * DAY:
        steps, excused = _in_working_time(times, starts, unit, WEEKEND, local)
    elif unit == 1 and not counter and np.ptp(times) > 21:  # Numbered days have weekends too.
        steps, excused = _in_working_time(times * DAY, starts, DAY, (), False)
    steps = steps / _usual(steps)
    long = (steps > GAP) & ~excused
    # An episode that never takes the usual step has a pace of its own.
    episodes = np.cumsum(~joined)[starts]
    counts = np.bincount(episodes)
    own_pace = ((np.bincount(episodes, long) == counts) & (counts > 2))[episodes]
    gaps[starts] = long & ~own_pace
    return gaps, float(np.mean((abs(steps - 1) <= EVEN) | excused))


def _usual(steps: Array) -> float:
    return float(np.quantile(steps[steps > 0] if steps.max() > 0 else [1], 0.5, method="lower"))


def _in_working_time(
    times: Array, starts: Array, unit: float, weekend: tuple[int, ...], local: bool
) -> tuple[Array, Array]:
    """Steps without the hours and weekdays that the log leaves out, and those over a holiday."""
    per_day = int(np.clip(round(DAY / unit), 1, 1440))
    width = DAY / per_day
    # Rows lie in the middle of their slots, so that daylight saving moves none into another day.
    middle = (times[0] + width / 4) % width - width / 4
    slots, offsets = np.divmod(times - middle + width / 2, width)
    slots = slots.astype(np.int64)
    filled = np.unique(slots)
    days = np.unique(filled // per_day)
    hours, weekdays = _recurring(filled, per_day, ()), _recurring(days, 7, weekend)
    working = np.outer(weekdays, hours).ravel()
    weeks, within = np.divmod(slots, len(working))
    elapsed = weeks * working.sum() + (np.cumsum(working) - working)[within]
    steps = (np.diff(elapsed) * width + np.diff(offsets))[starts]
    paused = np.diff(slots)[starts] > np.diff(elapsed)[starts]
    nobody = np.diff(np.searchsorted(filled, slots))[starts] <= 1
    # What a pause may add to a step: whole holidays, and the hour of daylight saving.
    extra, session = steps - width, hours.sum() * width
    holidays = np.clip(np.rint(extra / session), 0, 0 if weekdays.all() else HOLIDAYS)
    explained = abs(extra - holidays * session) <= HOUR + EVEN * width
    excused = nobody & (paused | (per_day == 1)) & explained
    # Around the clock, the hour that daylight saving skips is the only pause.
    jumps = nobody & (abs(extra - HOUR) <= EVEN * width) & (local and width <= HOUR)
    excused[jumps] |= dates.clocks_change(times[starts[jumps]] + width, skipped=True)
    return steps, excused


def _recurring(slots: Array, cycle: int, customary: tuple[int, ...]) -> Array:
    """The places in a cycle that are in use. A short log can only show a `customary` pause."""
    counts = np.bincount(slots % cycle, minlength=cycle)
    used: Array = counts > SELDOM * counts.max()
    return used if counts[used].mean() >= 2 else used | ~np.isin(np.arange(cycle), customary)
