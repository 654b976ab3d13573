"""Refuses a log that can be read in two ways, where a guess would give a wrong dataset."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow

from zoo_core import InputError
from zoo_core.arrays import Array
from zoo_data import cells, dates
from zoo_data.column import Column
from zoo_data.episodes import Ordering
from zoo_data.table import Table, connect

OUTCOME_RATIO = 5
FEWEST_STEPS = 9
"""Episodes with fewer steps than this in all may share a length by accident."""
ROUNDED = re.compile(r"\d[.,]\d+(E\+(1[1-9]|[2-9]\d)|e\+(1[6-9]|[2-9]\d))")
"""A long number as Excel writes it, or as a float holds it."""
SAMPLE_ROWS, MOST_COLUMNS, FEWEST_CHANGES = 2000, 32, 10
SAMPLE_LABELS = 100
NO_DATES = "Leave it out of --obs, or put a number in its place, such as an age in days."
DATED = re.compile(r"(?<!\d)(1[89]|2[01])\d\d(?!\d)|\d\d?\W?\w{1,9}\W\d\d(?!\d)")
"""A year, or three parts. It saves most columns of labels the slow attempt to read dates."""


def check_time(table: Table, time: Column, ordering: Ordering, observed: bool) -> None:
    """A number under `t` or `time` may be a temperature, a duration or the time that is left.

    It may reorder an episode only if it counts steps, and not just backwards. A time of day never
    may, since an episode can span days.
    """
    within = ~ordering.last[:-1]
    backwards = np.diff(ordering.rows)[within] < 0
    counts = (np.diff(time.values[ordering.rows])[within] == 1).all()
    if backwards.any() and (observed or backwards.all() or not counts):
        undated = ", which has no date" if table.looks_like(time.name, dates.TIME_OF_DAY) else ""
        raise InputError(
            f"{table.title}: the rows of an episode are not in the order of {time.name!r}{undated}."
            f" Give --time {time.name} to sort by it, or --time '' to keep their order."
        )


def check_episodes(table: Table, episode: Column) -> None:
    """Rows whose episode has no name, or a rounded one, would be joined into one episode."""
    for at, label in enumerate(episode.labels or []):
        missing = cells.NO_VALUE.fullmatch(label) or cells.NO_NAME.fullmatch(label)
        if missing or ROUNDED.fullmatch(label):
            rounded = "is a long name that was rounded. Save the column as text"
            complaint = "stands for a missing value. Fill it in" if missing else rounded
            complaint += f", or give --categorical {episode.name}."
            table.refuse_any(episode.name, episode.values == at, complaint)


def as_dates(texts: list[str]) -> list[Array]:
    """These dates in each order of day, month and year, with NaN where they have no such form."""
    column = pyarrow.table({"cell": pyarrow.array(texts, pyarrow.string())})
    with connect() as connection:
        rows = connection.from_arrow(column).project(f"cell, {dates.spaced_sql('cell')} AS spaced")
        readings = dates.candidates_sql("cell", "spaced")
        chosen = ", ".join(f"coalesce({sql}, 'nan') AS c{at}" for at, sql in enumerate(readings))
        return [np.asarray(each) for each in rows.project(chosen).fetchnumpy().values()]


def check_dates(table: Table, column: Column) -> None:
    """As labels, an observation's dates would have no order, and every later one be unknown."""
    labels = column.labels or []
    sample = labels[:: 1 + len(labels) // SAMPLE_LABELS]
    likely = [
        each for each in sample if DATED.search(each) and not dates.TIME_OF_DAY.fullmatch(each)
    ]
    if 2 * len(likely) <= len(sample):
        return
    dated = np.isfinite(as_dates(likely)).any(axis=0)
    if 2 * dated.sum() > len(sample):
        raise InputError(
            f"{table.title}: the observation {column.name!r} holds dates, such as "
            f"{likely[dated.argmax()]!r}. {NO_DATES} If each date is a category, give "
            f"--categorical {column.name}."
        )


def check_done(table: Table, name: str, lengths: Array, done: Array) -> None:
    """Old logs set `done` at a time limit too. It shows as a pile of episodes of the top length.

    `done` has the numbers of the episodes that the column ends.
    """
    limit, counts = int(lengths.max()), np.bincount(lengths[done], minlength=lengths.max() + 1)
    piled = int(counts[limit])
    if min(limit, piled) < 2 or limit * piled < FEWEST_STEPS:
        return
    if piled == len(done):
        raise InputError(
            f"{table.title}: {name!r} ends every episode after {limit:,} steps. If that is a time "
            f"limit, give --truncated {name}. If they truly end there, give --terminated {name}."
        )
    varied = limit >= 10 and np.count_nonzero(counts) > 3
    if piled >= 0.9 * len(done) or (varied and piled > 4 * max(counts[-6:-1].max(), 1)):
        raise InputError(
            f"{table.title}: {name!r} ends {piled:,} of {len(done):,} episodes after {limit:,} "
            f"steps, and none later. If that is a time limit, give --time-limit {limit}. If they "
            f"truly end there, give --terminated {name}."
        )


def check_last_rewards(table: Table, reward: Column, last: Array, acted: Array) -> None:
    """Rewards that stand mostly in the last rows are outcomes, after which nothing follows."""
    sizes, rest = np.nan_to_num(abs(reward.values)), acted & ~last
    if last.any() and rest.any() and sizes[last].mean() > OUTCOME_RATIO * sizes[rest].mean():
        raise InputError(
            f"{table.title}: the last row of an episode has a far larger {reward.name!r} than the "
            "rest. If episodes truly end there, give --ends terminated. If only the record does, "
            "give --ends truncated."
        )


def check_foresight(table: Table, names: Sequence[str], now: Array, later: Array) -> None:
    """Of columns that were guessed to be the observation, none may be another's next value."""
    now, later = now[:, :MOST_COLUMNS], later[:, :MOST_COLUMNS]
    changes = now != later
    for at in np.flatnonzero(changes.sum(axis=0) >= FEWEST_CHANGES).tolist():
        foretold = (now == later[:, [at]])[changes[:, at]].mean(axis=0) > 0.95
        for other in np.flatnonzero(foretold)[:1].tolist():
            raise InputError(
                f"{table.title}: {names[other]!r} holds the next row's {names[at]!r}, which is not "
                "known when the action is chosen. Name the columns with --obs and --next-obs."
            )
