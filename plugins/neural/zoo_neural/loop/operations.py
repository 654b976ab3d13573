"""What each kind of row does, and the loop over a table."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from zoo_neural.loop.formulas import FORMULAS, maximum
from zoo_neural.loop.products import product
from zoo_neural.loop.row import Row
from zoo_neural.loop.signals import post, wait
from zoo_neural.loop.table import CODES, ELEMENTWISE, PRODUCTS, ROW, SPECIAL
from zoo_neural.loop.vectors import BIT, FLOAT, INT, LONG, WIDTH, Code, Value


def elementwise(code: Code, row: Row) -> None:
    """out = formula(x, y, z). `out` may lie exactly where one of them does."""
    whole = (row.steps[0] == 4).where(_in_whole_vectors(row, row.steps[1:]), 0)
    with row.lines() as line:
        code.choose((whole > 0, lambda: _whole_vectors(code, row, line, whole)))
        with row.along(line, WIDTH, whole) as (places, count):
            vectors, result = row.vectors(places, count), code.variable(code.floats(0))
            _for_the_formula(code, row, lambda formula: code.set(result, formula(*vectors)))
            code.scatter(places[0], row.steps[0], count, code.get(result), unrolled=True)


def _in_whole_vectors(row: Row, steps: list[Value]) -> Value:
    """How much of a line can be read so, by operands that are contiguous or broadcast."""
    simple = functools.reduce(operator.and_, (step <= 4 for step in steps))
    return simple.where(row.sizes[-1] & -WIDTH, 0)


def _reader(code: Code, line: list[Value], steps: list[Value]) -> Callable[[Value], list[Value]]:
    """Reads whole vectors with no branch. A broadcast number is read from a copy."""
    starts, kind = [], code.floats(0).raw.type
    for address, step in zip(line, steps, strict=True):
        copy = code.address_of(code.variable(address.read().spread()))
        starts.append(((step == 0).where(copy, address), step))
    return lambda at: [(start + at * step).read(kind) for start, step in starts]


def _whole_vectors(code: Code, row: Row, line: list[Value], count: Value) -> None:
    """The usual case."""
    read = _reader(code, line[1:], row.steps[1:])

    def loop(formula: Callable[..., Value]) -> None:
        with code.each(count, WIDTH) as at:
            (line[0] + 4 * at).write(formula(*read(at)))

    _for_the_formula(code, row, loop)


def _for_the_formula(code: Code, row: Row, act: Callable[[Callable[..., Value]], None]) -> None:
    after = code.append_basic_block()
    switch = code.switch(row.operation.raw, after)
    for name in ELEMENTWISE:
        switch.add_case(LONG(CODES[name]), block := code.append_basic_block())
        code.position_at_end(block)
        act(FORMULAS[name])
        code.branch(after)
    code.position_at_end(after)


def _reduction(neutral: float, combine: Callable[[Value, Value], Value]) -> Any:
    def reduce(code: Code, row: Row) -> None:
        """out = combine(out, x y), along the last axis, where `out` stays put."""
        whole = _in_whole_vectors(row, row.steps[1:3])
        with row.lines() as line:
            total = code.variable(code.floats(neutral))
            read = _reader(code, line[1:3], row.steps[1:3])
            with code.each(whole, WIDTH) as at:
                code.set(total, combine(code.get(total), operator.mul(*read(at))))
            with row.along(line, WIDTH, whole) as (places, count):
                x, y, _ = row.vectors(places, count)
                terms = code.first_lanes(count).where(x * y, neutral)
                code.set(total, combine(code.get(total), terms))
            lanes, width = code.get(total), WIDTH
            while width := width // 2:
                lanes = combine(*(lanes.shuffled(range(at, at + width)) for at in (0, width)))
            alone = code.wrap(code.extract_element(lanes.raw, INT(0)))
            line[0].write(combine(line[0].read(), alone))

    return reduce


def _indexing(act: Callable[[Value, Value, Value], None]) -> Any:
    def index(code: Code, row: Row) -> None:
        """y holds indices, and z the bytes between two places that they choose among."""
        with row.lines() as line, row.along(line, 1) as ((out, x, y, z), _):
            act(out, x, y.read().cast("fptosi", LONG) * z.read().cast("fptosi", LONG))

    return index


def within(code: Code, row: Row) -> None:
    """Stop the table unless y ≤ x ≤ z."""
    with row.lines() as line, row.along(line, 1) as ((_, x, y, z), _):
        holds = (y.read() <= x.read()) & (x.read() <= z.read())
        code.choose((holds == 0, lambda: code.ret(LONG(1))))


def adam(code: Code, row: Row) -> None:
    """A step of the weights `out` with gradient x and moments y and z, in one pass.

    Its numbers lie at the address that stands in place of the first size.
    """
    shrink, first, second, size, epsilon = (
        (row.sizes[0] + 4 * at).read().spread() for at in range(5)
    )
    row.steps = [code.long(4)] * 4
    with row.along(row.addresses, WIDTH) as (places, count):
        weights = code.gather(places[0], row.steps[0], count)
        gradient, mean, square = row.vectors(places, count)
        gradient = gradient * shrink
        mean = mean + first * (gradient - mean)
        square = square + second * (gradient * gradient - square)
        weights = weights - size * mean / (square.apply("sqrt") + epsilon)
        for at, vector in ((0, weights), (2, mean), (3, square)):
            code.scatter(places[at], row.steps[at], count, vector)


def count(code: Code, row: Row) -> None:
    """out += x, where `out` is an int64."""
    out, x = row.addresses[:2]
    out.write(out.read(LONG) + x.read().cast("fptosi", LONG))


def move(code: Code, row: Row) -> None:
    """Copy bytes from x to `out`. Each run of the table is a step along their first axis."""
    out, x = (code.wrap(at.pointer(FLOAT)) for at in row.at(code.arguments[1])[:2])
    code.invoke_named("memcpy", ir.VoidType(), out, x, row.sizes[-1], code.wrap(BIT(0)))


WRITERS: dict[str, Callable[[Code, Row], None]] = {
    "elementwise": elementwise,
    "dot": _reduction(0.0, lambda total, terms: total + terms),
    "largest": _reduction(-math.inf, maximum),
    "product": product,
    "take": _indexing(lambda out, x, offset: out.write((x + offset).read())),
    "put": _indexing(lambda out, x, offset: (out + offset).write(x.read())),
    "put_add": _indexing(lambda out, x, at: (out + at).write((out + at).read() + x.read())),
    "within": within,
    "adam": adam,
    "count": count,
    "move": move,
    "post": post,
    "wait": wait,
}


def module_text() -> str:
    """The function of `compiling.Loop`, in LLVM's language."""
    module, functions = ir.Module("zoo"), {}
    for name, write in WRITERS.items():
        code = Code(module, name, 2)
        code.function.attributes.add("noinline")
        write(code, Row(code))
        code.ret(LONG(0))
        functions[name] = code.function
    code = Code(module, "run", 4)
    table, rows, first, stop = code.arguments
    with code.each(stop, start=first) as run, code.each(rows) as at:
        row = table + at * (8 * ROW)

        def call(name: str) -> Callable[[], None]:
            def act() -> None:
                stopped = code.wrap(code.call(functions[name], [row.raw, run.raw]))
                code.choose((stopped != 0, lambda: code.ret(at.raw)))

            return act

        operation = row.read(LONG)
        special = ((operation == CODES[name], call(name)) for name in SPECIAL)
        code.choose(
            (operation < len(ELEMENTWISE), call("elementwise")),
            (operation <= CODES[PRODUCTS[-1]], call("product")),
            *special,
        )
    code.ret(LONG(-1))
    return str(module)
