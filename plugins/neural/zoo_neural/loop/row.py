"""A row of the table, as the compiled code reads it."""

import contextlib
from collections.abc import Iterator

from zoo_neural.loop.table import AXES, OPERANDS, ROW
from zoo_neural.loop.vectors import LONG, Code, Value


class Row:
    """The fields of the row whose address is the first argument of `code`."""

    def __init__(self, code: Code) -> None:
        self.code = code
        fields = [(code.arguments[0] + 8 * at).read(LONG) for at in range(ROW)]
        self.operation, *self.sizes = fields[: 1 + AXES]
        operands = [fields[(1 + AXES) * n :][: 1 + AXES] for n in range(1, 1 + OPERANDS)]
        self.addresses = [operand[0] for operand in operands]
        self.strides = [operand[1:] for operand in operands]
        self.steps = [strides[-1] for strides in self.strides]
        """Along the last axis."""

    def at(self, *indices: Value | int) -> list[Value]:
        """Each operand's address at these indices of the first axes."""
        return [
            sum((index * stride for index, stride in zip(indices, strides, strict=False)), address)
            for address, strides in zip(self.addresses, self.strides, strict=True)
        ]

    @contextlib.contextmanager
    def lines(self) -> Iterator[list[Value]]:
        """Loop over all axes but the last. Gives each operand's address."""
        with contextlib.ExitStack() as loops:
            yield self.at(*(loops.enter_context(self.code.each(n)) for n in self.sizes[:-1]))

    @contextlib.contextmanager
    def along(
        self, line: list[Value], width: int, first: Value | int = 0
    ) -> Iterator[tuple[list[Value], Value]]:
        """Loop over a line, `width` at a time. Gives the addresses, and how many lanes count."""
        with self.code.each(self.sizes[-1], width, first) as start:
            places = [at + start * step for at, step in zip(line, self.steps, strict=True)]
            yield places, (self.sizes[-1] - start).at_most(width)

    def vectors(self, places: list[Value], count: Value) -> list[Value]:
        """x, y and z."""
        pairs = zip(places[1:], self.steps[1:], strict=True)
        return [self.code.gather(at, step, count, unrolled=True) for at, step in pairs]
