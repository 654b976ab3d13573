"""Products of float32 matrices, for the kernels in `layers`.

BLAS clears the result and copies both factors into a layout of its own, which small matrices do
not repay. Here the right factor is copied a *panel* of columns at a time, the left is read where
it lies, and a *tile* of the result stays in vector registers.

numba's cache does not watch this file: after changing it, delete this folder's `__pycache__`.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from zoo_core.arrays import Array
from zoo_neural.kernels import helper

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
ROWS, COLUMNS = 6, 2 * LANES
"""Of a tile. With its factors, it fills sixteen registers."""
MOST_WORK = -1 if config.DISABLE_JIT else 2**24
"""With more multiply-adds than this, BLAS is as quick or quicker. Tiles exist only compiled."""


def _place(context: Any, code: Any, kind: Any, matrix: Any, at: Any, holding: Any) -> Any:
    matrix = context.make_array(kind)(context, code, matrix)
    pointer = cgutils.get_item_pointer(context, code, kind, matrix, at)
    return code.bitcast(pointer, holding.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def _copy_line(_: Any, right: Any, row: Any, start: Any, panel: Any) -> Any:
    """panel[row] = right[row, start:], in whole vectors."""

    def generate(context: Any, code: Any, signature: Any, values: Any) -> None:
        line, (row, start) = ir.VectorType(ir.FloatType(), COLUMNS), values[1:3]
        source = _place(context, code, right, values[0], (row, start), line)
        target = _place(context, code, panel, values[3], (row, row.type(0)), line)
        code.store(code.load(source, align=4), target, align=4)

    return types.void(right, types.intp, types.intp, panel), generate


def _tile_of(columns: int) -> Any:
    """In LLVM's instructions, since numba has no vector type."""
    line = ir.VectorType(ir.FloatType(), columns)
    fused = (ir.FunctionType(line, [line] * 3), f"llvm.fmuladd.v{columns}f32")
    first_lane = ir.VectorType(ir.IntType(32), columns)(None)

    @intrinsic  # type: ignore[untyped-decorator]
    def tile(_: Any, left: Any, panel: Any, sums: Any, top: Any, start: Any) -> Any:
        """sums[top:, start:] = left[top:] @ panel[:-1] + panel[-1], for one tile."""

        def generate(context: Any, code: Any, signature: Any, values: Any) -> None:
            def place(argument: int, row: Any, column: Any, holding: Any = line) -> Any:
                matrix = signature.args[argument], values[argument]
                return _place(context, code, *matrix, (row, column), holding)

            shape = context.make_array(left)(context, code, values[0]).shape
            (count, depth), (top, start) = cgutils.unpack_tuple(code, shape), values[3:]
            number, multiply_add = top.type, cgutils.get_or_insert_function(code.module, *fused)
            # Past the end of the matrix, its last row is done again.
            last, rows = code.sub(count, number(1)), [code.add(top, number(n)) for n in range(ROWS)]
            rows = [code.select(code.icmp_signed("<", row, last), row, last) for row in rows]
            bias = code.load(place(1, depth, number(0)), align=4)
            totals = [(row, cgutils.alloca_once_value(code, bias)) for row in rows]
            with cgutils.for_range(code, depth) as loop:
                terms = code.load(place(1, loop.index, number(0)), align=4)
                for row, total in totals:
                    factor = code.load(place(0, row, loop.index, line.element))
                    factor = code.insert_element(line(None), factor, number(0))
                    factor = code.shuffle_vector(factor, factor, first_lane)
                    code.store(code.call(multiply_add, [factor, terms, code.load(total)]), total)
            for row, total in totals:
                code.store(code.load(total), place(2, row, start), align=4)

        return types.void(left, panel, sums, types.intp, types.intp), generate

    return tile


_wide_tile, _narrow_tile = _tile_of(COLUMNS), _tile_of(LANES)


@helper
def _apply_panel(left: Array, panel: Array, sums: Array, start: int) -> None:
    count, columns = len(sums), sums.shape[1] - start
    edge = sums if columns >= COLUMNS else np.empty((count, COLUMNS), np.float32)
    for top in range(0, count, ROWS):
        if columns > LANES:
            _wide_tile(left, panel, edge, top, start if columns >= COLUMNS else 0)
        else:
            _narrow_tile(left, panel, edge, top, 0)
    for column in range(columns if columns < COLUMNS else 0):
        for row in range(count):
            sums[row, start + column] = edge[row, column]


@helper
def _multiply_row(left: Array, right: Array, sums: Array) -> None:
    """One row repays no copy, and may skip its zeros."""
    for column in range(len(sums)):
        sums[column] = 0
    for row in range(len(right)):
        factor, line = left[0, row], right[row]
        if factor != 0:
            for column in range(len(sums)):
                sums[column] += factor * line[column]


@helper
def multiply(left: Array, right: Array, bias: Array, sums: Array) -> None:
    """sums = left @ right + bias[:width], or no bias if empty. Only `left` may be transposed."""
    count, (depth, width) = len(left), right.shape
    if count == 1 or count * depth * width > MOST_WORK:
        if count == 1:
            _multiply_row(left, right, sums[0])
        else:
            np.dot(left, right, sums)
        for row in range(count if len(bias) else 0):
            for column in range(width):
                sums[row, column] += bias[column]
        return
    panel = np.zeros((depth + 1, COLUMNS), np.float32)
    for start in range(0, width, COLUMNS):
        columns = min(width - start, COLUMNS)
        if columns == COLUMNS:
            for row in range(depth):
                _copy_line(right, row, start, panel)
        else:
            for column in range(columns):
                for row in range(depth):
                    panel[row, column] = right[row, start + column]
        for column in range(columns if len(bias) else 0):
            panel[depth, column] = bias[start + column]
        _apply_panel(left, panel, sums, start)


@helper
def multiply_turned(left: Array, right: Array, sums: Array) -> None:
    """sums = left @ right.T."""
    count, (width, depth) = len(left), right.shape
    if count < ROWS or count * depth * width > MOST_WORK:
        np.dot(left, right.T, sums)
        return
    panel = np.zeros((depth + 1, COLUMNS), np.float32)
    for start in range(0, width, COLUMNS):
        block = right[start : start + COLUMNS]
        for row in range(depth):
            for column in range(len(block)):
                panel[row, column] = block[column, row]
        _apply_panel(left, panel, sums, start)
