"""Applies an activation, or its gradient, while a product's result is still in registers."""

from collections import defaultdict

from zoo_neural.loop.table import FEW_ROWS, GATES
from zoo_neural.tracing.tape import Buffer, Step, Tape

COLUMNS = 32
"""Gates need whole tiles, and this is a multiple of every width of one."""


def fused(steps: list[Step], tape: Tape, pinned: list[Buffer]) -> list[Step]:
    """The same numbers, in fewer passes over the memory."""
    uses = defaultdict[Buffer, list[int]](list)
    for at, step in enumerate(steps):
        for buffer in dict.fromkeys(buffer for buffer, _ in step.places):
            uses[buffer].append(at)
    result = dict(enumerate(steps))
    for at, step in enumerate(steps):
        if not _is_activation(step, tape):
            continue
        (out, _), (sums, _), (gate, _), *_ = step.places
        *earlier, last = uses[sums]
        products = [result.get(each, step) for each in earlier]
        if not products or last != at or uses[out][0] != at or sums in pinned:
            continue
        if not all(map(_is_part, products, [None, *products], [sums] * len(products))):
            continue
        if step.operation not in GATES:
            changed = _with_relu(products, out)
        elif all(_takes_a_gate(each, tape) for each in products) and not any(
            each >= earlier[0] and steps[each].places[0][0] is gate for each in uses[gate]
        ):
            changed = [_with_gate(each, step.operation, out, gate) for each in products]
        else:
            continue
        result.update(zip(earlier, changed, strict=True))
        del result[at]
    return list(result.values())


def _is_activation(step: Step, tape: Tape) -> bool:
    """Whether it goes through all of one of the program's buffers, in order, into another."""
    if step.operation not in ("maximum", *GATES):
        return False
    count, zero = 2 + (step.operation in GATES), (tape.constants, tape.numbers.get("0.0"))
    (size, strides), buffers = step.axes[-1], step.places[:count]
    return (
        strides == (1,) * count + (0,) * (4 - count)
        and all(place == zero for place in step.places[count:])
        and all(b.size == size and b.tensor is None and not start for b, start in buffers)
    )


def _is_part(step: Step, before: Step | None, sums: Buffer) -> bool:
    """Whether it begins some rows of a product, or adds terms to those of the step before."""
    out, x, y, z = step.places[:4]
    if step.operation != "product" or out[0] is not sums or sums in (x[0], y[0]):
        return False
    return z[0] is not sums or (before is not None and _written(before) == _written(step))


def _written(step: Step) -> object:
    return step.places[0], [(size, strides[0]) for size, strides in step.axes if strides[0]]


def _with_relu(products: list[Step], out: Buffer) -> list[Step]:
    """A long sum is several steps, and only the last of them ends it."""
    sums, changed = products[0].places[0][0], []
    for step, later in zip(products, [*products[1:], None], strict=True):
        ends = later is None or later.places[3][0] is not sums
        places = tuple((out if buffer is sums else buffer, at) for buffer, at in step.places)
        changed.append(Step("relu_of_product" if ends else "product", places, step.axes))
    return changed


def _takes_a_gate(product: Step, tape: Tape) -> bool:
    columns, (across, *_) = product.axes[3]
    whole = product.axes[2][0] >= FEW_ROWS and across == 1 and columns % COLUMNS == 0
    return whole and product.places[3][0] is tape.zeros


def _with_gate(product: Step, name: str, out: Buffer, gate: Buffer) -> Step:
    (_, start), x, y, _ = product.places
    axes = tuple((size, (*strides[:3], strides[0])) for size, strides in product.axes)
    return Step(f"{name}_of_product", ((out, start), x, y, (gate, start)), axes)
