"""Turns fetched columns into the rows and learner actions of some spaces."""

from collections.abc import Iterator, Sequence

import numpy as np

from zoo_core import InputError
from zoo_core.arrays import Array
from zoo_core.errors import did_you_mean
from zoo_core.spaces import Decoder, Encoder, InnerBox, Labels, Leaf
from zoo_data import cells
from zoo_data.codes import EXACT
from zoo_data.column import Column
from zoo_data.kinds import as_number
from zoo_data.table import Reading, Table

SLACK = 0.5
"""A real action may exceed a bound by this share of half its range, since the bounds may be
those of another log. More than that suggests other units."""
GUESSED = "If the column is a quantity, train with --numeric."


def readings(leaves: Sequence[Leaf], names: Sequence[str], table: Table) -> dict[str, Reading]:
    """How declared spaces want these columns read."""
    owners = [leaf for leaf in leaves for _ in range(leaf.width)]
    found: dict[str, Reading] = {}
    at = 0
    for name in names:
        leaf = owners[min(at, len(owners) - 1)]
        found[name] = "label" if _as_written(leaf) else "number"
        # A column that holds arrays fills a leaf.
        at += leaf.width if len(owners) != len(names) and table.holds_arrays(name) else 1
    return found


def drop_unknown_gaps(leaves: Sequence[Leaf], column: Column) -> Column:
    """A spelling of "missing" is missing, unless a declared label is spelt so."""
    if not (gaps := set(filter(cells.NO_VALUE.fullmatch, column.labels or []))):
        return column
    known = {x for leaf in leaves if isinstance(leaf.space, Labels) for x in leaf.space.labels}
    return column.without(gaps - known)


def require(table: Table, column: Column, needed: Array | bool = True, fix: str = "") -> None:
    """Refuse a cell that holds no value, among those that are needed."""
    word = column.labels is not None
    complaint = "stands for a missing value. Fill it in." if word else "is not a finite number."
    table.refuse_any(column.name, column.missing & needed, complaint + fix)


def encode_observations(table: Table, columns: list[Column], encoder: Encoder) -> Array:
    """Rows, with a stand-in for missing cells. It empties `columns`, to free their memory."""
    rows = np.empty((len(columns[0].values), encoder.width), encoder.dtype, order="F")
    for block, values in _blocks(table, columns, encoder.leaves, f"observations {encoder}"):
        rows[:, block] = values
    return rows


def encode_actions(table: Table, columns: list[Column], decoder: Decoder) -> Array:
    """Learner actions, with a stand-in for missing cells."""
    count, names = len(columns[0].values), [c.name for c in columns for _ in range(c.width)]
    found = _blocks(table, columns, [decoder.leaf], f"actions {decoder}")
    values = np.hstack([values for _, values in found])
    if not decoder.continuous:
        return values.astype(decoder.dtype).reshape(count, *decoder.shape)
    actions = decoder.encode_batch(values.reshape(count, *decoder.leaf.shape))
    bounded = np.isfinite(decoder.leaf.high - decoder.leaf.low)
    wrong = (abs(actions) > 1 + SLACK) & bounded
    if isinstance(decoder.space, InnerBox):  # Its bounds leave a log's most extreme actions out.
        wrong &= wrong.mean(axis=0) > 0.5
    for position, part in np.argwhere(wrong)[:1]:
        bounds = f"{decoder.leaf.low[part]:g} to {decoder.leaf.high[part]:g}"
        table.refuse(names[part], position, f"is outside the actions' range, {bounds}.")
    return actions


def volume(decoder: Decoder) -> float:
    """What turns a density over the user's actions into one over learner actions."""
    return float(np.prod(decoder.radius[decoder.radius > 0])) if decoder.continuous else 1.0


def _as_written(leaf: Leaf) -> bool:
    """Whether a float could not stand for its labels."""
    labels = leaf.space.labels if isinstance(leaf.space, Labels) else []
    return any(isinstance(each, str) or abs(each) >= EXACT for each in labels)


def _blocks(
    table: Table, columns: list[Column], leaves: Sequence[Leaf], wanted: str
) -> Iterator[tuple[slice, Array]]:
    """Each column, encoded, with its place in a row."""
    owners = [(leaf, part) for leaf in leaves for part in range(leaf.width)]
    if (width := sum(column.width for column in columns)) != len(owners):
        raise InputError(
            f"{table.title} has {width} values in {', '.join(c.name for c in columns[:10])}, "
            f"and {wanted} need {len(owners)}."
        )
    start = 0
    while columns:
        column = columns.pop(0)
        block = slice(start, start + column.width)
        start, leaf = block.stop, owners[block.start][0]
        if isinstance(leaf.space, Labels):
            yield block, _positions(table, column, leaf.space)[:, None]
        else:
            yield block, _numbers(table, column, owners[block])


def _positions(table: Table, column: Column, space: Labels) -> Array:
    if column.labels is None:
        distinct, codes = np.unique(column.values, return_inverse=True)
        found = distinct.tolist()
    else:
        found, codes = column.labels, column.values
        if not isinstance(space.labels[0], str):
            found = [as_number(text) for text in found]
        elif set(space.labels) <= {"false", "true"}:  # NumPy's flags are read as 0 and 1.
            found = [{"0": "false", "1": "true"}.get(text, text) for text in found]
    # Cells are tidied, and a declared label may not be.
    known = {cells.label(x) if isinstance(x, str) else x: at for x, at in space.positions.items()}
    places = (known[each] if each in known else space.position(each) for each in found)
    positions = np.array([*(-1 if at is None else at for at in places), -1])[codes]
    for at in np.flatnonzero((positions < 0) & ~column.missing)[:1]:
        hint = did_you_mean(str(found[codes[at]]), map(str, space.labels))
        table.refuse(column.name, at, f"is an unknown category: {space} are known.{hint}")
    found_or_first: Array = positions.clip(min=0)
    return found_or_first


def _numbers(table: Table, column: Column, owners: Sequence[tuple[Leaf, int]]) -> Array:
    values = column.values.reshape(len(column.values), -1)
    starts = np.array([leaf.start[at] if leaf.categorical else 0 for leaf, at in owners])
    low, high = np.array([(leaf.low[at], leaf.high[at]) for leaf, at in owners]).T + starts
    if (missing := column.missing).any():
        values = np.where(missing[:, None], np.clip(0, low, high), values)
    if not (integral := np.array([leaf.integral for leaf, _ in owners])).any():
        return values
    wrong = (values < low) | (values > high)
    if values.dtype.kind == "f":
        wrong |= values != np.rint(values)
    for position, part in np.argwhere(wrong & integral)[:1]:
        known = f"whole numbers from {low[part]:.0f} to {high[part]:.0f} are known"
        table.refuse(column.name, position, f"is an unknown value: {known}. {GUESSED}")
    return values - starts if starts.any() else values
