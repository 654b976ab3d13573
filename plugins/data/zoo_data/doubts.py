"""Refuses a log that can be read in two ways, where a guess would give a wrong dataset."""

from collections.abc import Sequence

import numpy as np

from zoo_core.arrays import Array
from zoo_core.errors import InputError
from zoo_data import cells
from zoo_data.column import Column
from zoo_data.episodes import Ordering
from zoo_data.table import Table

OUTCOME_RATIO = 5
SAMPLE_ROWS, MOST_COLUMNS, FEWEST_CHANGES = 2000, 32, 10


def check_time(table: Table, time: Column, ordering: Ordering, observed: bool) -> None:
    """A number under `t` or `time` may be a temperature, a duration or the time that is left.

    It may reorder an episode only if it counts steps, and not just backwards. A time of day never
    may, since an episode can span days.
    """
    within = ~ordering.last[:-1]
    backwards = np.diff(ordering.rows)[within] < 0
    counts = (np.diff(time.values[ordering.rows])[within] == 1).all()
    if backwards.any() and (observed or backwards.all() or not counts):
        undated = ", which has no date" if table.looks_like(time.name, cells.TIME_OF_DAY) else ""
        raise InputError(
            f"{table.title}: the rows of an episode are not in the order of {time.name!r}{undated}."
            f" Give --time {time.name} to sort by it, or --time '' to keep their order."
        )


def check_episodes(table: Table, episode: Column) -> None:
    """Rows that lack an episode's name would all be joined into one episode."""
    for at, label in enumerate(episode.labels or []):
        if cells.NO_VALUE.fullmatch(label.lower()):
            fix = f"Fill it in, or give --categorical {episode.name}."
            position = int(np.argmax(episode.values == at))
            table.refuse(episode.name, position, f"stands for a missing value. {fix}")


def check_last_rewards(table: Table, reward: Column, used: Array, acted: Array) -> None:
    """Rewards that stand mostly in rows with no successor are outcomes, which must not be lost."""
    sizes = np.nan_to_num(abs(reward.values))
    if (unused := acted & ~used).any() and sizes[unused].mean() > OUTCOME_RATIO * sizes[
        used
    ].mean():
        raise InputError(
            f"{table.title}: the last row of an episode has a far larger {reward.name!r} than the "
            "rest. If episodes truly end there, give --ends terminated. If only the record does, "
            "give --ends truncated, and those rows serve only as next observations."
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
