"""Tells codes, which must stay as they are written, from the numbers that they look like."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from zoo_core import InputError
from zoo_data import cells
from zoo_data.column import Column
from zoo_data.table import Table

EXACT = 2**53
"""From here on, a float does not hold every whole number."""
FEW, MOST = 10, 100
"""So many different numbers may be codes; up to `MOST` if they recur."""
CODE = re.compile(r"0\d[\d.,]*|[-+]?\d{16,}(\.0)?")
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
    table: Table, fetched: dict[str, Column], groups: Mapping[str, Sequence[str]], named: set[str]
) -> list[str]:
    """Turn the columns that hold codes into labels, and give a remark on each.

    A group is a column and its next value. Those that are `named` stand for a state or an action.
    """
    suspects = {
        first: names
        for first, names in groups.items()
        if any(_suspect(table, fetched[name]) for name in names)
    }
    lacking = [name for names in suspects.values() for name in names if not fetched[name].written]
    written = table.fetch(dict.fromkeys(lacking, "label")) if lacking else {}
    remarks = []
    for first, names in suspects.items():
        spelt = [fetched[name].written or written[name] for name in names]
        spelt = [each.without(cells.without_value(each.labels or [])) for each in spelt]
        labels = sorted({label for each in spelt for label in each.labels or []})
        code = next(filter(CODE.fullmatch, labels), None)
        if code and first not in named and all(map(CLOCK.fullmatch, labels)):
            for each in spelt:
                numbers = np.array([*map(float, each.labels or []), np.nan])
                fetched[each.name] = Column(each.name, numbers[each.values])
            continue
        twins = None if code else _twins([fetched[name] for name in names], spelt)
        if twins and first not in named:
            raise InputError(
                f"{table.title}: column {first!r} has both {twins}. If they are two codes, give "
                f"--categorical {first}; if they are one number, --numeric {first}."
            )
        if code or twins:
            for name, each in zip(names, spelt, strict=True):
                _refuse_words(table, fetched[name], each)
                fetched[name] = each
            remarks.append(
                f"{first!r} holds codes such as {twins or repr(code)}, which are kept as labels. "
                f"If it is a quantity, give --numeric {first}."
            )
    for names in groups.values():
        for name in names:
            fetched[name].written = None
    return remarks


def _suspect(table: Table, column: Column) -> bool:
    """By the numbers alone: a leading zero, a long whole number, or a few fractions."""
    values = column.values
    if np.fmax.reduce(values) >= EXACT or np.fmin.reduce(values) <= -EXACT:
        return True
    if not table.is_text(column.name) or len(np.unique(values[: FEW * MOST])) > MOST + 1:
        return False
    return bool((values % 1 > 0).any()) and _few(column)


def _few(column: Column) -> bool:
    distinct = len(np.unique(column.values[~column.missing]))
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


def _refuse_words(table: Table, numbers: Column, written: Column) -> None:
    for at, label in enumerate(written.labels or []):
        if not (CODE.fullmatch(label) or cells.marks_of(label)):
            complaint = (
                f"is a word among numbers. Correct it, or give --categorical {numbers.name}."
            )
            table.refuse(numbers.name, int(np.argmax(written.values == at)), complaint)
