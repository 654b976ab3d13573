"""From a table's episode, time and end columns to the order of its rows and their ends."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from zoo_core import InputError
from zoo_core.arrays import Array
from zoo_core.columns import Columns
from zoo_core.runs import counted
from zoo_data import ambiguities, dates, episodes, masks
from zoo_data.column import Column
from zoo_data.encoding import require
from zoo_data.gaps import find_gaps
from zoo_data.roles import Header, key
from zoo_data.table import Reading, Table

REGULAR, COUNTING = 0.75, 0.5
"""A log is evenly spaced if this share of its steps have the usual length; less for a counter."""
BACKWARDS = 0.25
"""Dates that go back in over this share of the steps show rows out of order."""
YEAR_AND_MONTH = re.compile(r"(19|20)\d\d\.(0?[1-9]|1[0-2])")
FORMAT_HINT = "Write dates as 2024-01-31, or give a --time-format such as %d/%m/%Y."


def time_reading(table: Table, name: str) -> Reading:
    """`01.2024` and `2024.10` would pass for numbers."""
    dated = table.options.time_format or table.guess(name) == "label"
    october = any(cell.endswith(".10") for cell in table.sample(name))
    forms = (dates.MONTH, YEAR_AND_MONTH) if october else (dates.MONTH,)
    months = any(table.looks_like(name, form) for form in forms)
    return "moment" if dated or months else "number"


@dataclass
class Arranger:
    """`take` gives a fetched column, and `acted` the rows that hold an action."""

    table: Table
    given: Columns
    roles: Columns
    take: Callable[[str], Column]
    acted: Array

    def arrange(self) -> tuple[episodes.Ordering, Array, Array]:
        """The order of the rows, and which of them are terminated and truncated."""
        roles, table = self.roles, self.table
        terminated, truncated = (self._flags(name) for name in (roles.terminated, roles.truncated))
        # `done` is set at a time limit too.
        if done := key(roles.terminated or "") in ("done", "dones"):
            terminated &= ~truncated
        final = roles.ends == "terminated"
        if final and roles.terminated:
            raise InputError(f"{roles.terminated!r} marks the true ends: leave --ends out.")
        marked = roles.terminated or roles.truncated or roles.next_obs
        if not (roles.episode or roles.time or marked or final):
            raise InputError(
                f"Nothing in {table.title} says what follows a row. Give --episode, --time "
                "or --next-obs; or --ends terminated, if each row is a decision of its own. "
                f"{Header(table.title, table.header).listing}"
            )
        time = self._time(roles.time) if roles.time else None
        ordering = self._ordering(time, bool(roles.next_obs or terminated.all() or final))
        if final:
            last = ordering.rows[ordering.last | (not ordering.divided and not marked)]
            terminated[last] = ~truncated[last]
        ended = ordering.last | (terminated | truncated)[ordering.rows]
        if roles.time_limit:
            numbers, lengths = episodes.lengths(ended, self.acted[ordering.rows])
            if lengths.max() > roles.time_limit:
                raise InputError(
                    f"{table.title} has an episode of {lengths.max():,} steps, which is over "
                    f"--time-limit {roles.time_limit}."
                )
            cut = ordering.rows[terminated[ordering.rows] & (lengths == roles.time_limit)[numbers]]
            terminated[cut], truncated[cut] = False, True
        elif done and roles.time_limit is None and not (self.given.terminated or roles.truncated):
            numbers, lengths = episodes.lengths(ended, self.acted[ordering.rows])
            flagged = np.unique(numbers[terminated[ordering.rows]])
            ambiguities.check_done(table, str(roles.terminated), lengths, flagged)
        if time and ordering.timed and roles.gaps != "keep":
            self._split_at_gaps(ordering, time, ended)
        if roles.time is None and self.given.time is None and not roles.next_obs:
            self._check_unused_dates(ordering, ended)
        return ordering, terminated, truncated

    def _flags(self, name: str | None) -> Array:
        if name is None:
            return np.zeros(len(self.acted), bool)
        # A row that holds only a final observation need not say more.
        return masks.truths(self.table, self.take(name), self.acted)

    def _ordering(self, time: Column | None, whole_rows: bool) -> episodes.Ordering:
        roles, table = self.roles, self.table
        episode = self.take(roles.episode) if roles.episode else None
        if episode:
            require(table, episode)
            if key(episode.name) not in map(key, self.given.categorical):
                ambiguities.check_episodes(table, episode)
        guessed = bool(time and time.name in table.unnamed and not self.given.time)
        ordering = episodes.order(table, len(self.acted), episode, time, whole_rows or guessed)
        if time:
            dated = time_reading(table, time.name) == "moment"
            ordering.times = time.values.astype("datetime64[us]") if dated else time.values
        if time and not self.given.time:
            vague = key(time.name) in ("t", "time") and time_reading(table, time.name) == "number"
            if vague or table.looks_like(time.name, dates.TIME_OF_DAY):
                ambiguities.check_time(table, time, ordering, observed=time.name in roles.obs)
        return ordering

    def _time(self, name: str) -> Column:
        table, time = self.table, self.take(name)
        if time_reading(table, name) == "number":
            guessed = not (name in self.roles.numeric or time.missing.any())
            if guessed and dates.misordered(time.values):
                how = "Give its form, as in --time-format %d%m%Y, or --numeric for a number."
                table.refuse(name, 0, f"looks like a date that does not sort as a number. {how}")
        elif time.missing.any() and not self.roles.time_format:
            time = _dates(table, name)
        table.refuse_any(name, time.missing, f"is not a number or a clear date. {FORMAT_HINT}")
        return time

    def _split_at_gaps(self, ordering: episodes.Ordering, time: Column, ended: Array) -> None:
        dated = time_reading(self.table, time.name) == "moment"
        counter = not dated and bool(re.fullmatch(r"t|.*steps?(_.*)?", key(time.name)))
        local = self.table.looks_like(time.name, dates.LOCAL)
        gaps, even = find_gaps(time.values[ordering.rows], ~ended, dated, counter, local)
        if not gaps.any():
            return
        places = counted(int(gaps.sum()), "place")
        if self.roles.gaps == "split" or (even > COUNTING if counter else even >= REGULAR):
            ordering.gaps = gaps
            ordering.remarks.append(
                f"{time.name!r} skips ahead in {places}: a new episode begins. If no row is "
                "missing there, give --gaps keep."
            )
        elif even > COUNTING and not self.roles.next_obs:
            ordering.remarks.append(
                f"{time.name!r} is unevenly spaced, so its long steps in {places} count as one "
                "step each. If rows are missing there, give --gaps split."
            )

    def _check_unused_dates(self, ordering: episodes.Ordering, ended: Array) -> None:
        """Rows that have no time column are taken in the file's order, which may be backwards."""
        table, rows = self.table, ordering.rows
        names = [each for each in table.top if table.looks_like(each, dates.DATE)]
        size = len(table.top[names[0]]) if names else 0
        pairs = np.flatnonzero(~ended[:-1] & (rows[:-1] < size) & (rows[1:] < size))
        if len(pairs) == 0:
            return
        backward_names = []
        for name in names:
            readings = [
                each for each in ambiguities.as_dates(table.top[name]) if not np.isnan(each).any()
            ]
            steps = [each[rows[pairs + 1]] - each[rows[pairs]] for each in readings]
            if steps and all(np.mean(each < 0) > BACKWARDS for each in steps):
                backward_names.append(name)
            elif any(np.mean(each > 0) > 0.9 for each in steps):
                return
        for name in backward_names[:1]:
            raise InputError(
                f"{table.title}: the rows of an episode are not in the order of the dates in "
                f"{name!r}. Give --time {name} to sort by it, or --time '' to keep their order."
            )


def _dates(table: Table, name: str) -> Column:
    """Of day first, month first and year first, the one that every cell allows."""
    written = table.fetch({name: "label"})[name]
    readings = [np.append(each, np.nan) for each in ambiguities.as_dates(written.labels or [])]
    readings.sort(key=lambda each: np.isnan(each).sum())
    best = readings[0][written.values]
    for other in readings[1:]:
        if not np.isnan(other[:-1]).any():
            differs = abs(other[written.values] - best) > 0
            table.refuse_any(name, differs, f"can be read as more than one date. {FORMAT_HINT}")
    return Column(name, best)
