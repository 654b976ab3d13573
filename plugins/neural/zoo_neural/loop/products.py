"""out = x @ y + z, over the axes (matrices, terms, rows, columns).

BLAS clears the result and copies both factors into a layout of its own, which small matrices do
not repay. Here y is copied a *panel* of columns at a time, x is read where it lies, and a *tile*
of the result stays in registers. The offsets of rows and terms are listed, so x can be the windows
of a convolution.
"""

import functools
import math
from collections.abc import Callable

from llvmlite import ir

from zoo_neural.loop.formulas import FORMULAS
from zoo_neural.loop.row import Row
from zoo_neural.loop.table import CODES, DEPTH, FEW_ROWS, GATES
from zoo_neural.loop.vectors import FLOAT, LANES, LONG, WIDTH, Code, Value

TILE_ROWS = 8 if LANES == 16 else 6
"""With its factors, a tile fits the 32 registers of AVX-512 or the 16 of AVX2."""
WIDE = 64
"""The columns of a tile of one row, which needs several sums to keep the processor busy."""
FEW_TERMS = 8
"""With so few, the time goes to memory, which is quicker along whole rows."""


def product(code: Code, row: Row) -> None:
    """z may be `out` itself."""
    matrices, terms, rows, columns = row.sizes
    panel = code.address_of(code.alloca(ir.VectorType(FLOAT, WIDTH), DEPTH))
    direct = (rows < FEW_ROWS) & (row.steps[2] == 4)
    plain = (row.steps[0] == 4) & (row.steps[3] == 4)
    streams = direct | ((terms <= FEW_TERMS) & (row.steps[2] == 4))
    wide = (streams & plain).where(columns & -WIDE, 0)
    with code.each(matrices) as matrix, code.each(wide, WIDE) as start:
        _tiles(code, row, row.at(matrix, 0, 0, start), code.long(WIDE), None, 1, WIDE, whole=True)
    with code.each(matrices) as matrix, code.each(columns, WIDTH, wide) as start:
        places, count = row.at(matrix, 0, 0, start), (columns - start).at_most(WIDTH)

        def packed() -> None:
            _pack(code, places[2], row.strides[2][1], row.steps[2], terms, count, panel)
            tiles = functools.partial(_tiles, code, row, places, count, panel)
            narrow = [(count <= n, functools.partial(tiles, 8, n)) for n in sorted({8, LANES})]
            usual = (plain & (count == WIDTH), lambda: tiles(TILE_ROWS, whole=True))
            code.choose(usual, *narrow, (None, lambda: tiles(TILE_ROWS)))

        code.choose((direct, lambda: _tiles(code, row, places, count, None, 1)), (None, packed))


def _pack(
    code: Code, y: Value, down: Value, across: Value, terms: Value, count: Value, panel: Value
) -> None:
    """Copy `count` columns of y. Those of a transposed y are turned a square at a time."""
    turned = ((down == 4) & (count == WIDTH)).where(terms & -LANES, 0)
    with code.each(turned, LANES) as top, code.each(WIDTH, LANES) as left:
        corner, kind = y + 4 * top + left * across, ir.VectorType(FLOAT, LANES)
        lines, half = [(corner + at * across).read(kind) for at in range(LANES)], LANES // 2
        zips = [[at + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for at in (0, half)]
        for _ in range(half.bit_length()):
            lines = [lines[at].shuffled(z, lines[at + half]) for at in range(half) for z in zips]
        for at, line in enumerate(lines):
            (panel + 4 * ((top + at) * WIDTH + left)).write(line)
    with code.each(terms, start=turned) as term:
        (panel + term * (4 * WIDTH)).write(code.gather(y + term * down, across, count))


def _tiles(
    code: Code,
    row: Row,
    places: list[Value],
    count: Value,
    panel: Value | None,
    height: int,
    width: int = WIDTH,
    whole: bool = False,
) -> None:
    """All rows of `count` columns, from the panel or else from y itself.

    With `whole`, they fill a vector and lie side by side, so no load or store has a branch. Only
    such tiles have `GATES`.
    """
    (out, x, y, z), (_, terms, rows, _), four = places, row.sizes, code.long(4)
    count, out_step, z_step = (code.long(width), four, four) if whole else (count, *row.steps[::3])

    floor = (row.operation == CODES["relu_of_product"]).where(code.floats(0, width), -math.inf)

    def listed(operand: int, axis: int, index: Value) -> Value:
        return (row.strides[operand][axis] + 8 * index).read(LONG)

    with code.each(rows, height) as top:
        # Past the end of the matrix, its last row is done again.
        tile = [(top + at).at_most(rows - 1) for at in range(height)]
        starts = [x + listed(1, 2, at) for at in tile]
        sums = [code.variable(code.floats(0, width)) for _ in tile]

        def with_z(formula: Callable[..., Value]) -> Callable[[], None]:
            def act() -> None:
                for at, total in zip(tile, sums, strict=True):
                    other = code.gather(z + listed(3, 2, at), z_step, count, width)
                    code.set(total, formula(code.get(total), other, 0.0))

            return act

        code.choose((row.operation < CODES["above_of_product"], with_z(lambda x, y, z: y)))
        ahead = (top == 0).where(row.strides[2][1], 0)
        with code.each(terms) as term:
            if whole and panel is not None:  # The first tile fetches what the next panel copies.
                code.prefetch(y + WIDTH * row.steps[2] + term * ahead)
            if panel is None:
                line = code.gather(y + term * row.strides[2][1], four, count, width)
            else:
                line = (panel + term * (4 * WIDTH)).read(ir.VectorType(FLOAT, width))
            offset = listed(1, 1, term)
            for start, total in zip(starts, sums, strict=True):
                code.set(total, code.get(total) + (start + offset).read().spread(width) * line)
        if whole:
            code.choose(
                *((row.operation == CODES[f"{n}_of_product"], with_z(FORMULAS[n])) for n in GATES)
            )
        for at, total in zip(tile, sums, strict=True):
            code.scatter(out + listed(0, 2, at), out_step, count, code.get(total).at_least(floor))
