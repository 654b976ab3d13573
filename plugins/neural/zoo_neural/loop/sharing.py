"""Hands the parts of a row to other threads.

A *board* is three int64: the parts on offer, how many are done, and whether a table is running.
The table's own thread takes every part that no other has, so it never waits for an absent one.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir

from zoo_neural.loop.row import Row
from zoo_neural.loop.table import ROW
from zoo_neural.loop.vectors import INT, LONG, Code, Value

OFFER, DONE, OPEN, YIELD = 0, 8, 16, 24
"""Where they lie, and after them the address of the system's `sched_yield`."""
ONE_ROW_ONCE = (LONG(1), LONG(0), LONG(1))
PATIENCE = 64
"""The looks at the board after which a thread lets others have its core."""


def share(code: Code, row: Row, run: Any) -> None:
    """Run the rows at x in any order. `out` is the board, and the last size is their number."""
    (board, parts, *_), others = row.addresses, row.sizes[-1] - 1
    (board + DONE).write(code.long(0))
    code.store_atomic(((parts << 8) + others).raw, (board + OFFER).pointer(LONG), "release", 8)
    code.call(run, [parts.raw, *ONE_ROW_ONCE])
    _work_while(code, board, run, lambda: _seen(code, board + DONE) != others)


def assist(code: Code, run: Any) -> None:
    """Take parts from a board for as long as it is open."""
    board = code.arguments[0]
    _work_while(code, board, run, lambda: _seen(code, board + OPEN) != 0)


def _seen(code: Code, address: Value) -> Value:
    return code.wrap(code.load_atomic(address.pointer(LONG), "acquire", 8))


def _work_while(code: Code, board: Value, run: Any, condition: Callable[[], Value]) -> None:
    looks = code.variable(code.long(0))

    def work() -> None:
        code.call(run, [((offer >> 8) + (offer & 255) * (8 * ROW)).raw, *ONE_ROW_ONCE])
        code.atomic_rmw("add", (board + DONE).pointer(LONG), LONG(1), "release")

    def claim() -> None:
        place = (board + OFFER).pointer(LONG)
        outcome = code.cmpxchg(place, offer.raw, (offer - 1).raw, "acquire", "acquire")
        code.choose((code.wrap(code.extract_value(outcome, 1)), work))

    def wait() -> None:
        if binding.get_process_triple().startswith("x86"):
            kind = ir.FunctionType(ir.VoidType(), [])
            code.call(code.module.declare_intrinsic("llvm.x86.sse2.pause", fnty=kind), [])
        code.set(looks, code.get(looks) + 1)
        give_way = (board + YIELD).read(LONG).pointer(ir.FunctionType(INT, []))
        code.choose(((code.get(looks) & (PATIENCE - 1)) == 0, lambda: code.call(give_way, [])))

    with code.during(condition):
        offer = _seen(code, board + OFFER)
        code.choose(((offer & 255) != 0, claim), (None, wait))
