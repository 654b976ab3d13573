"""Columns as the lines of a CSV file. Arrow does the work, with no Python object for a cell.

Arrays are made from buffers, since `pyarrow.array` would import pandas.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow
from pyarrow import compute

from zoo_core.arrays import Array
from zoo_data import cells

Cells: TypeAlias = Any
"""A column: a NumPy array, or Arrow's array of text."""
CHUNK_CELLS = 500_000
STARTS = np.isin(np.arange(256), [ord(each) for each in (" ", *cells.FORMULA_STARTS)])
"""The first bytes of a cell that may be a formula."""
POSITIONAL = 1.001e-4, 1e6
"""Between these sizes, Arrow and NumPy both write a number without an exponent."""


def csv_pieces(columns: Mapping[str, Cells], separator: str = ",") -> Iterator[memoryview]:
    """The header and the rows in UTF-8, in which no text is a formula to a spreadsheet."""
    yield _lines([_quoted(_texts([name]), separator) for name in columns], separator)
    rows = max(CHUNK_CELLS // len(columns), 2000)
    for start in range(0, len(next(iter(columns.values()))), rows):
        chunk = (each[start : start + rows] for each in columns.values())
        yield _lines([_written(each, separator) for each in chunk], separator)


def _lines(columns: list[Cells], separator: str) -> memoryview:
    return _bytes(_joined(*columns[:-1], _joined(columns[-1], "\n", ""), separator))[0]


def _written(column: Cells, separator: str) -> Cells:
    if not isinstance(column, np.ndarray):
        whole = column.combine_chunks() if isinstance(column, pyarrow.ChunkedArray) else column
        return _quoted(whole.cast(pyarrow.large_string()), separator)
    if column.dtype.kind == "f" and column.itemsize <= 8:
        return _reals(column.astype(np.promote_types(column.dtype, np.float32), copy=False))
    if column.dtype.kind in "biu":
        return _arrow(column).cast(pyarrow.large_string())
    labels: dict[str, int] = defaultdict(itertools.count().__next__)
    cells = ("" if each is None else str(each) for each in column.tolist())
    codes = np.fromiter(map(labels.__getitem__, cells), np.int64, len(column))
    texts = _texts(list(labels))
    return _quoted(texts, separator).take(_arrow(codes))


def _reals(column: Array) -> Cells:
    """The shortest digits that give the same number, as Python spells them. NaN is left empty."""
    sizes = abs(column)
    usual = (sizes >= POSITIONAL[0]) & (sizes < POSITIONAL[1])
    whole = (column == np.rint(column)) & (usual | ((column == 0) & ~np.signbit(column)))
    if whole.all():  # Such as certain probabilities. Whole numbers are much quicker to write.
        return _joined(_written(column.astype(np.int64), ""), ".0", "")
    texts = _arrow(column).cast(pyarrow.large_string())
    if whole.any():
        texts = compute.replace_with_mask(texts, _arrow(whole), _reals(column[whole]))
    if (missing := np.isnan(column)).any():
        texts = compute.if_else(_arrow(missing), _scalar(""), texts)
    if (others := ~(usual | whole | missing)).any():
        spelt = _texts(column[others].astype(str).tolist())
        texts = compute.replace_with_mask(texts, _arrow(others), spelt)
    return texts


def _arrow(column: Array) -> Cells:
    data = np.packbits(column, bitorder="little") if column.dtype == bool else column.ravel()
    kind = pyarrow.from_numpy_dtype(column.dtype)
    return pyarrow.Array.from_buffers(kind, len(column), [None, pyarrow.py_buffer(data)])


def _texts(texts: list[str]) -> Cells:
    encoded = list(map(str.encode, texts))
    starts = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pyarrow.py_buffer(starts), pyarrow.py_buffer(b"".join(encoded))]
    return pyarrow.Array.from_buffers(pyarrow.large_string(), len(texts), buffers)


@functools.cache
def _scalar(text: str) -> Any:
    return _texts([text])[0]


def _quoted(texts: Cells, separator: str) -> Cells:
    """Made `inert`, and in quotes where a reader needs them."""
    data, starts = _bytes(texts)
    content = bytes(data)
    risky = STARTS[np.frombuffer(content + b"\0", np.uint8)[starts[:-1]]] & (np.diff(starts) > 0)
    if risky.any() and not _are_numbers(suspects := texts.filter(_arrow(risky))):
        found = suspects.dictionary_encode()
        safe = _texts([cells.inert(each) for each in found.dictionary.to_pylist()])
        texts = compute.replace_with_mask(texts, _arrow(risky), safe.take(found.indices))
    if special := "".join(each for each in f'{separator}"\n\r' if each.encode() in content):
        quoted = _joined('"', compute.replace_substring(texts, '"', '""'), '"', "")
        texts = compute.if_else(compute.match_substring_regex(texts, f"[{special}]"), quoted, texts)
    return texts


def _are_numbers(texts: Cells) -> bool:
    try:
        return bool(np.isfinite(np.from_dlpack(texts.cast(pyarrow.float64()))).all())
    except pyarrow.ArrowInvalid:
        return False


def _joined(*parts: Cells | str) -> Cells:
    """Row by row, with the last part between the others."""
    typed = (_scalar(each) if isinstance(each, str) else each for each in parts)
    return compute.binary_join_element_wise(*typed)


def _bytes(texts: Cells) -> tuple[memoryview, Array]:
    """All the text, and where each cell starts in it, followed by its length."""
    _, offsets, data = texts.buffers()
    starts = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    return memoryview(data or b"")[starts[0] : starts[-1]], starts - starts[0]
