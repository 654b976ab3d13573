"""Lets the table of one thread wait for that of another.

Each has a *counter*, an int64 at `out` that only rises, or is negative once its table has stopped.
A row stands for the count `run * sizes[0] + sizes[-1]`.
"""

from llvmlite import binding, ir

from zoo_neural.loop.row import Row
from zoo_neural.loop.vectors import INT, LONG, Code, Value

PATIENCE = 64
"""The looks at a counter after which a thread lets others have its core."""


def post(code: Code, row: Row) -> None:
    """Say that all earlier rows are done."""
    code.store_atomic(_count(code, row).raw, row.addresses[0].pointer(LONG), "release", 8)


def wait(code: Code, row: Row) -> None:
    """Go on once the counter has the count, or stop with it. x is the system's `sched_yield`."""
    counter, give_way = row.addresses[0].pointer(LONG), row.addresses[1]
    looks = code.variable(code.long(0))

    def behind() -> Value:
        seen = code.wrap(code.load_atomic(counter, "acquire", 8))
        code.choose((seen < 0, lambda: code.ret(LONG(1))))
        return seen < _count(code, row)

    with code.during(behind):
        if binding.get_process_triple().startswith("x86"):
            kind = ir.FunctionType(ir.VoidType(), [])
            code.call(code.module.declare_intrinsic("llvm.x86.sse2.pause", fnty=kind), [])
        code.set(looks, code.get(looks) + 1)
        function = give_way.pointer(ir.FunctionType(INT, []))
        code.choose(((code.get(looks) & (PATIENCE - 1)) == 0, lambda: code.call(function, [])))


def _count(code: Code, row: Row) -> Value:
    return code.arguments[1] * row.sizes[0] + row.sizes[-1]
