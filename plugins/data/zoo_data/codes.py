"""Tells codes, which must stay as they are written, from the numbers that they look like."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from zoo_core import InputError
from zoo_data import cells
from zoo_data.column import Column
from zoo_data.table import Table

EXACT = 2**53
"""From here on, a float does not hold every whole number."""
FEW, MOST = 10, 100
"""So many different numbers may be codes; up to `MOST` if they recur."""
PADDED = re.compile(r"0\d[\d.,]*")
CODE = re.compile(rf"{PADDED.pattern}|[-+]?\d{{16,}}(\.0)?|\d+[eE]\d+")
REAL = re.compile(r"[.,]\d*[1-9eE]|[eE][-+]")
"""A fraction, or an exponent as programs write it."""
FIXED_POINT = re.compile(r"[-+]?\d+[.,](\d+)")
CLOCK = re.compile(r"[0-5]\d")
"""A month, a day, an hour or a minute, which is a quantity for all its leading zero."""


def likely(table: Table, names: Iterable[str]) -> list[str]:
    """The columns whose spelling will probably be needed. Fetching it at once saves a pass."""
    found = []
    for name in filter(table.is_text, names):
        sample = table.sample(name)
        fractions = any(re.search(r"[.,]0*[1-9]", cell) for cell in sample)
        if len(sample) <= MOST and (fractions or any(map(CODE.fullmatch, sample))):
            found.append(name)
    return found


def keep(
    table: Table,
    fetched: dict[str, Column],
    groups: Mapping[str, Sequence[str]],
    states: Collection[str],
    actions: Collection[str],
) -> list[str]:
    """Turn the columns that hold codes into labels, and give a remark on each.

    A group is a column and its next value.
    """
    suspects = {
        first: names
        for first, names in groups.items()
        if any(_suspect(table, fetched[name]) for name in names)
    }
    lacking = [name for names in suspects.values() for name in names if not fetched[name].written]
    written = table.fetch(dict.fromkeys(lacking, "label")) if lacking else {}
    remarks, numbers = [], list[str]()
    for first, names in suspects.items():
        spelt = [fetched[name].written or written[name] for name in names]
        spelt = [each.without(cells.without_value(each.labels or [])) for each in spelt]
        labels = sorted({label for each in spelt for label in each.labels or []})
        named, few = first in (*states, *actions), _few(len(labels), fetched[first])
        code = _code(labels, named, choice=named and few, action=first in actions)
        if not code and (marked := [n for n in names if np.isneginf(fetched[n].values).any()]):
            numbers += marked
            continue
        twins = None if code else _twins([fetched[name] for name in names], spelt)
        if twins and not named:
            raise InputError(
                f"{table.title}: column {first!r} has both {twins}. If they are two codes, give "
                f"--categorical {first}; if they are one number, --numeric {first}."
            )
        if code or twins:
            for each in spelt:
                _refuse_words(table, each)
                fetched[each.name] = each
            remarks.append(
                f"{first!r} holds codes such as {twins or repr(code)}, which are kept as labels. "
                f"If it is a quantity, give --numeric {first}."
            )
    fetched |= table.fetch(dict.fromkeys(numbers, "number")) if numbers else {}
    for column in fetched.values():
        column.written = None
    return remarks


def _code(labels: Sequence[str], named: bool, choice: bool, action: bool) -> str | None:
    """A label that shows these to be no quantities.

    A column that is `named` as a state or an `action` is a `choice` if it has few values.
    """
    if padded := next(filter(PADDED.fullmatch, labels), None):
        decimals = {found and len(found[1]) for found in map(FIXED_POINT.fullmatch, labels)}
        fixed = len(decimals) == 1 and all(decimals) and min(map(len, labels)) == len(padded)
        clock = not named and all(map(CLOCK.fullmatch, labels))
        return None if clock or (fixed and not (action and choice)) else padded
    if any(map(REAL.search, labels)):
        return None
    # Floats are written as `1e16` and with `.0` too.
    codes = filter(CODE.fullmatch, labels)
    return next((each for each in codes if choice or not {*each} & {*"e."}), None)


def _suspect(table: Table, column: Column) -> bool:
    """By the numbers alone: a marked cell, a long whole number, or a few fractions."""
    values = column.values
    if np.fmax.reduce(values) >= EXACT or np.fmin.reduce(values) <= -EXACT:
        return True
    if not table.is_text(column.name) or len(np.unique(values[: FEW * MOST])) > MOST + 1:
        return False
    return bool((values % 1 > 0).any()) and _few(len(np.unique(values[~column.missing])), column)


def _few(distinct: int, column: Column) -> bool:
    return distinct <= min(max(len(column.values) / FEW, FEW), MOST)


def _twins(numbers: Sequence[Column], spelt: Sequence[Column]) -> str | None:
    """Two ways in which one fraction is written, such as `1.1` and `1.10`."""
    spellings: dict[float, str] = {}
    for column, written in zip(numbers, spelt, strict=True):
        codes, rows = np.unique(written.values, return_index=True)
        for code, value in zip(codes, column.values[rows].tolist(), strict=True):
            if code >= 0 and value % 1 > 0 and written.labels:
                text = written.labels[code]
                other = spellings.setdefault(value, text)
                if other != text and other.rstrip("0") == text.rstrip("0"):
                    return f"{other!r} and {text!r}"
    return None


def _refuse_words(table: Table, column: Column) -> None:
    complaint = f"is a word among numbers. Correct it, or give --categorical {column.name}."
    for at, label in enumerate(column.labels or []):
        if not (CODE.fullmatch(label) or cells.marks_of(label)):
            table.refuse_any(column.name, column.values == at, complaint)
