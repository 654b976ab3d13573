"""Decides what a log's observations and actions are, where nothing declares it."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from zoo_core import InputError
from zoo_core.arrays import Array
from zoo_core.columns import Columns
from zoo_core.spaces import Labels, keyed_space
from zoo_data import cells
from zoo_data.column import Column
from zoo_data.masks import named_actions
from zoo_data.roles import CONVENTIONS, key, numbered
from zoo_data.table import Table

MAX_LABELS = 1000
"""In an action of text that is not declared categorical."""
DISTINCT = 0.9
"""An observed text that differs in this share of over `MAX_LABELS` rows is no category."""
MAX_STATE = 10_000
MAX_GRID_SIDE, MAX_GRID = 100, 100_000
MAX_CHOICES = 100
"""More different whole numbers than this may be a quantity."""
MAX_LEVELS = 10
"""So few different fractions, each often repeated, are levels to choose from."""


def check_labels(table: Table, column: Column) -> None:
    """Refuse text that is probably numbers or a slip of the hand."""
    labels, name = column.labels or [], column.name
    keep = f"or give --categorical {name}."
    counts = np.bincount(column.values + 1, minlength=len(labels) + 1)[1:]
    spellings: dict[str, str] = {}
    for at in np.argsort(-counts, kind="stable"):
        text, complaint = labels[at], None
        plain = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        if cells.marks_of(text):
            complaint = f"is a number among words. Correct it, {keep}"
        elif cells.NUMBER_LIKE.fullmatch(plain):
            complaint = f"is neither a plain number nor a word. Write plain numbers, {keep}"
        elif spellings.setdefault(plain, text) != text:
            complaint = f"is written {spellings[plain]!r} elsewhere. Spell them alike, {keep}"
        if complaint:
            table.refuse_any(name, column.values == at, complaint)


def check_count(table: Table, column: Column, observed: bool) -> None:
    """So many labels are probably names or notes. An observation's rare ones are pooled."""
    labels = column.labels or []
    if len(labels) > MAX_LABELS and len(labels) > observed * DISTINCT * np.sum(~column.missing):
        raise InputError(
            f"{table.title}: column {column.name!r} has {len(labels):,} different texts, such as "
            f"{labels[0][:40]!r}. Leave it out, or give --categorical {column.name}; or --numeric "
            f"{column.name}, if they are numbers."
        )


def is_state(names: Sequence[str]) -> bool:
    """Whether the observation is one column with a header such as `s`."""
    return len(names) == 1 and key(names[0]) in CONVENTIONS["obs"].split()


def observation_space(pairs: Sequence[Sequence[Column]], roles: Columns) -> Space[Any]:
    """For each column of the observation, with its next value if there is one."""
    names = [columns[0].name for columns in pairs]
    free = not set(names) & {*roles.numeric}
    conventional = is_state(names)
    leaves: list[Space[Any]] = [
        _labels(columns) if columns[0].labels is not None else _unbounded(columns[0].values)
        for columns in pairs
    ]
    numbers = all(isinstance(leaf, spaces.Box) and not leaf.shape for leaf in leaves)
    if conventional and not numbers:
        return leaves[0]
    if all(re.match(r"obs\.(?!\d+$)", name) for name in names):  # As `zoo collect` writes a Dict.
        finite = None
        if numbers and free:
            finite = _grid(pairs) if len(names) > 1 else _states(pairs[0])
        if isinstance(finite, spaces.Box):
            bounds = zip(finite.low, finite.high, strict=True)
            leaves = [spaces.Box(low, high, (), np.int64) for low, high in bounds]
        elif finite:
            leaves = [finite]
        # Under its own key a mask would be read anew, for actions that are only guessed.
        if any(name.startswith("obs.action_mask") for name in names):
            return spaces.Dict(list(zip(names, leaves, strict=True)))
        return keyed_space([name.removeprefix("obs.") for name in names], leaves)
    if numbers and (conventional or numbered(names)):
        finite = (_states(pairs[0]) if conventional else _grid(pairs)) if free else None
        return finite or spaces.Box(-np.inf, np.inf, (len(names),), np.float64)
    return spaces.Dict(list(zip(names, leaves, strict=True)))


def action_space(columns: Sequence[Column], roles: Columns, offered: int) -> Space[Any]:
    """Only what the log shows: the actions it took, or the `offered` ones that its masks list."""
    first = columns[0]
    if len(columns) == 1 and first.labels is not None:
        said = named_actions(roles.mask, first.labels) if offered > len(first.labels) else None
        return _labels([replace(first, labels=said or first.labels)])
    for column in columns:
        if column.labels is not None:
            raise InputError(
                f"An action of several columns must be numbers, and {column.name!r} holds labels. "
                "Join the columns into one."
            )
    parts = [part for c in columns for part in _present(c).reshape(-1, c.width).T]
    low, high = np.array([p.min() for p in parts]), np.array([p.max() for p in parts])
    if not {column.name for column in columns} & {*roles.numeric}:
        levels = [np.unique(part) for part in parts]
        sizes = np.array([len(each) for each in levels])
        whole = all(map(_whole, levels))
        if len(parts) == 1 and (masked := _masked(levels[0], roles.mask, offered)) is not None:
            return masked
        if whole and sizes.max() > MAX_CHOICES and not roles.propensity:
            names = ",".join(column.name for column in columns)
            raise InputError(
                f"The action takes {sizes.max():,} different whole numbers. If they are a "
                f"quantity, give --numeric {names}; if they name choices, --categorical {names}."
            )
        if whole and len(parts) > 1 and np.max(high - low) < MAX_CHOICES:
            return spaces.MultiDiscrete(high - low + 1, start=low.astype(np.int64))
        if whole and len(parts) == 1 and sizes[0] == high[0] - low[0] + 1:
            return spaces.Discrete(int(sizes[0]), start=int(low[0]))
        if len(parts) == 1 and (whole or sizes[0] <= min(MAX_LEVELS, len(parts[0]) / 10)):
            return Labels([_plain(level) for level in levels[0].tolist()])
    return spaces.Box(low.astype(np.float64), high.astype(np.float64), dtype=np.float64)


def as_number(text: str) -> int | float | None:
    """The number that a label spells. A leading zero marks a code, such as `007`."""
    if not re.fullmatch(cells.PLAIN["."], text) or re.match(r"0\d", text):
        return None
    if re.fullmatch(r"[-+]?\d{1,100}", text):
        return int(text)
    return _plain(float(text)) if math.isfinite(float(text)) else None


def _masked(taken: Array, masks: Sequence[str], offered: int) -> Space[Any] | None:
    """The numbers in the masks' headers, or else their positions, if these cover what was taken."""
    if len(taken) > offered:
        return None
    said = named_actions(masks, [str(_plain(each)) for each in taken.tolist()]) or []
    numbers = sorted({number for number in map(as_number, said) if number is not None})
    if len(numbers) != offered:
        return spaces.Discrete(offered) if np.isin(taken, np.arange(offered)).all() else None
    start = int(numbers[0])
    counting = numbers == list(range(start, start + offered))
    return spaces.Discrete(offered, start=start) if counting else Labels(numbers)


def _labels(columns: Sequence[Column]) -> Labels:
    texts = sorted({text for column in columns for text in column.labels or []})
    numbers = [number for number in map(as_number, texts) if number is not None]
    # 2 and 2.0 are one label, but 1.10, +5 and 1e3 would not come back as they were written.
    faithful = len(numbers) == len(texts) and all(
        text in (str(number), f"{number}.0") for text, number in zip(texts, numbers, strict=True)
    )
    return Labels(sorted(set(numbers)) if faithful else texts)


def _states(columns: Sequence[Column]) -> Space[Any] | None:
    """Whole numbers under a header such as `s` number states, if they are small or recur."""
    values = np.concatenate([_present(column) for column in columns])
    if not _whole(values):
        return None
    start, top = min(int(values.min()), 0), int(values.max())
    if top - start < MAX_STATE:
        return spaces.Discrete(top - start + 1, start=start)
    distinct = np.unique(values)
    return Labels([int(each) for each in distinct]) if len(distinct) <= len(values) / 10 else None


def _grid(pairs: Sequence[Sequence[Column]]) -> spaces.Box | None:
    """A vector of small whole numbers gets bounds, so that tables can hold it too."""
    bounds = []
    for columns in pairs:
        values = np.concatenate([_present(column) for column in columns])
        if np.ptp(values) >= MAX_GRID_SIDE or not _whole(values):
            return None
        bounds.append((values.min(), values.max()))
    low, high = np.array(bounds, np.int64).T
    return spaces.Box(low, high, dtype=np.int64) if np.prod(high - low + 1.0) <= MAX_GRID else None


def _unbounded(values: Array) -> spaces.Box:
    if values.dtype == np.uint8:
        return spaces.Box(0, 255, values.shape[1:], np.uint8)
    narrow = values.dtype == np.float32
    return spaces.Box(-np.inf, np.inf, values.shape[1:], np.float32 if narrow else np.float64)


def _present(column: Column) -> Array:
    missing = column.missing
    return column.values[~missing] if missing.any() else column.values


def _whole(values: Array) -> bool:
    return bool((values == np.rint(values)).all() and abs(values).max() < 2**53)


def _plain(number: float) -> int | float:
    return int(number) if float(number).is_integer() else number
