"""Turns fetched columns into the rows and learner actions of some spaces."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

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
NO_PLACE = "Fill it in: the MDP or the policy that declares its type takes no missing values."

Owner = tuple[Leaf, int]


@dataclass
class Replaced:
    """The cells of a column that the spaces have no place of their own for."""

    name: str
    missing: Array
    unknown: Array


def readings(leaves: Sequence[Leaf], names: Sequence[str], table: Table) -> dict[str, Reading]:
    """How declared spaces want these columns read."""
    owners = [leaf for leaf in leaves for _ in range(leaf.n_values)]
    found: dict[str, Reading] = {}
    at = 0
    for name in names:
        leaf = owners[min(at, len(owners) - 1)]
        found[name] = "label" if _as_written(leaf) else "number"
        # A column that holds arrays fills a leaf.
        at += leaf.n_values if len(owners) != len(names) and table.holds_arrays(name) else 1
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


def require_finite(
    table: Table, column: Column, needed: Array | bool = True, fix: str = ""
) -> None:
    """Refuse infinity, and a word among numbers, in an observation. It may be missing."""
    if column.values.dtype.kind == "f":
        wrong = np.asarray(np.isinf(column.values).reshape(-1, column.width).any(axis=1))
        table.refuse_any(column.name, wrong & needed, f"is not a finite number.{fix}")


def encode_observations(
    table: Table, columns: list[Column], encoder: Encoder, needed: Array | bool = True
) -> tuple[Array, list[Replaced]]:
    """Rows, and where they hold a stand-in. It empties `columns`, to free their memory."""
    rows = np.empty((len(columns[0].values), encoder.width), encoder.dtype, order="F")
    owners, start, replaced = (
        _owners(table, columns, encoder.leaves, f"observations {encoder}"),
        0,
        [],
    )
    while columns:
        column = columns.pop(0)
        block = slice(start, start := start + column.width)
        places, empty = encoder.value_columns[block], column.empty
        # A slice is much quicker to fill.
        together = places[-1] - places[0] < len(places)
        where = slice(places[0], places[-1] + 1) if together else places
        rows[:, where], unknown = _encoded(table, column, owners[block])
        for part in (part for part, at in enumerate(places.tolist()) if at in encoder.flags):
            rows[:, encoder.flags[places[part]]] = empty[:, part]
            empty[:, part] = False
        leaf = owners[block.start][0]
        own = isinstance(leaf.space, Labels) and None in leaf.space.positions
        missing = np.asarray(empty.any(axis=1) & needed & (not own))
        if leaf.stand_ins is None and getattr(leaf.space, "rest", None) is None:
            table.refuse_any(column.name, missing, f"is missing. {NO_PLACE}", NO_PLACE)
        if missing.any() or unknown.any():
            replaced.append(Replaced(column.name, missing, unknown))
    return rows, replaced


def encode_actions(table: Table, columns: list[Column], decoder: Decoder) -> Array:
    """Learner actions, with a stand-in for missing cells."""
    count, names = len(columns[0].values), [c.name for c in columns for _ in range(c.width)]
    owners = iter(_owners(table, columns, decoder.leaves, f"actions {decoder}"))
    values = np.hstack([_encoded(table, c, [*islice(owners, c.width)])[0] for c in columns])
    if not len(decoder.amount_columns):
        return values.astype(decoder.dtype).reshape(count, *decoder.shape)
    actions = np.empty((count, decoder.width), decoder.dtype)
    for own, at in decoder.parts:
        block = values[:, at]
        actions[:, at] = own.from_columns(list(block.T)) if own.continuous else block
    low, high = decoder.encoder.low, decoder.encoder.high
    bounded = np.isfinite(high - low) & np.isin(np.arange(decoder.width), decoder.amount_columns)
    wrong = (abs(actions) > 1 + SLACK) & bounded
    if isinstance(decoder.space, InnerBox):  # Its bounds leave a log's most extreme actions out.
        wrong &= wrong.mean(axis=0) > 0.5
    for position, part in np.argwhere(wrong)[:1]:
        bounds = f"{low[part]:g} to {high[part]:g}"
        table.refuse(names[part], position, f"is outside the actions' range, {bounds}.")
    return actions


def volume(decoder: Decoder) -> float:
    """What turns a density over the user's actions into one over learner actions."""
    radius = decoder.radius[decoder.amount_columns]
    return float(np.prod(radius[radius > 0]))


def _as_written(leaf: Leaf) -> bool:
    """Whether a float could not stand for its labels."""
    labels = leaf.space.labels if isinstance(leaf.space, Labels) else []
    return any(isinstance(each, str) or abs(each or 0) >= EXACT for each in labels)


def _owners(
    table: Table, columns: list[Column], leaves: Sequence[Leaf], wanted: str
) -> list[Owner]:
    """For each value in these columns, its leaf and its position there."""
    owners = [(leaf, part) for leaf in leaves for part in range(leaf.n_values)]
    if (width := sum(column.width for column in columns)) != len(owners):
        raise InputError(
            f"{table.title} has {width} values in {', '.join(c.name for c in columns[:10])}, "
            f"and {wanted} need {len(owners)}."
        )
    return owners


def _encoded(table: Table, column: Column, owners: Sequence[Owner]) -> tuple[Array, Array]:
    """A column as it goes into rows, and the rows in which a stand-in took an unknown value."""
    leaf = owners[0][0]
    if isinstance(leaf.space, Labels):
        return _positions(table, column, leaf, leaf.space)
    return _numbers(table, column, owners)


def _positions(table: Table, column: Column, leaf: Leaf, space: Labels) -> tuple[Array, Array]:
    found: list[Any]
    if column.labels is None:
        distinct, codes = np.unique(column.values, return_inverse=True)
        found = distinct.tolist()
    else:
        found, codes = column.labels, column.values
        if not space.is_text:
            found = [text if (number := as_number(text)) is None else number for text in found]
        elif set(space.labels) <= {"false", "true", None}:  # NumPy's flags are read as 0 and 1.
            found = [{"0": "false", "1": "true"}.get(text, text) for text in found]
    # Cells are tidied, and a declared label may not be.
    known = {cells.label(x) if isinstance(x, str) else x: at for x, at in space.positions.items()}
    found = [*found, None]  # This serves the code -1.
    places = [known[each] if each in known else leaf.position(each) for each in found]
    positions = np.array(places)[codes]
    for at in np.flatnonzero((positions < 0) & ~column.missing)[:1]:
        hint = did_you_mean(str(found[codes[at]]), map(str, space.labels))
        table.refuse(column.name, at, f"is an unknown category: {space} are known.{hint}")
    strange = np.array([each not in known and space.position(each) is None for each in found])
    return positions.clip(min=0)[:, None], strange[codes] & ~column.missing


def _numbers(table: Table, column: Column, owners: Sequence[Owner]) -> tuple[Array, Array]:
    values = given = column.values.reshape(len(column.values), -1)
    unknown = np.zeros(len(values), bool)
    starts = np.array([leaf.start[at] if leaf.categorical else 0 for leaf, at in owners])
    low, high = np.array([(leaf.low[at], leaf.high[at]) for leaf, at in owners]).T + starts
    integral, missing = np.array([leaf.integral for leaf, _ in owners]), column.missing.any()
    if (missing or integral.any()) and all(leaf.stand_ins is not None for leaf, _ in owners):
        values = np.stack([leaf.admit(given[:, n], at) for n, (leaf, at) in enumerate(owners)], 1)
        unknown = np.asarray(((values != given) & np.isfinite(given)).any(axis=1))
    if missing:  # What is left is in rows that are not used.
        values = np.where(np.isfinite(values), values, np.clip(0, low, high))
    if not integral.any():
        return values, unknown
    wrong = (values < low) | (values > high)
    if values.dtype.kind == "f":
        wrong |= values != np.rint(values)
    for position, part in np.argwhere(wrong & integral)[:1]:
        known = f"whole numbers from {low[part]:.0f} to {high[part]:.0f} are known"
        table.refuse(column.name, position, f"is an unknown value: {known}. {GUESSED}")
    return (values - starts if starts.any() else values), unknown
