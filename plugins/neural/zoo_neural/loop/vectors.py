"""Python operators for LLVM's numbers and vectors, so that an operation reads as its formula."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import binding, ir

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
"""The floats in a register."""
WIDTH = 2 * LANES
"""The floats in a vector. Two registers at a time halve the cost of choosing the operation."""
BIT, INT, LONG, FLOAT = ir.IntType(1), ir.IntType(32), ir.IntType(64), ir.FloatType()


def _arithmetic(floats: str, integers: str, swapped: bool = False) -> Callable[..., "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        pair = (self.raw, self.like(other).raw)[:: -1 if swapped else 1]
        if self.is_float:  # A product and a sum may be fused, and nothing else is reordered.
            return self.code.wrap(getattr(self.code, floats)(*pair, flags=("contract",)))
        return self.code.wrap(getattr(self.code, integers)(*pair))

    return apply


def _comparison(symbol: str) -> Callable[..., "Value"]:
    def apply(self: "Value", other: Any) -> "Value":
        code = self.code
        floats = code.fcmp_unordered if symbol == "!=" else code.fcmp_ordered
        compare = floats if self.is_float else code.icmp_signed
        return code.wrap(compare(symbol, self.raw, self.like(other).raw))

    return apply


class Value:
    """A number or a vector of the code that is being written. An address is an int64."""

    def __init__(self, code: "Code", raw: Any) -> None:
        self.code, self.raw = code, raw
        self.is_float = getattr(raw.type, "element", raw.type) == FLOAT

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swapped=True)
    __and__, __or__ = _arithmetic("", "and_"), _arithmetic("", "or_")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def like(self, other: Any) -> "Value":
        """A Python number as a constant of this type."""
        return other if isinstance(other, Value) else self.code.wrap(self.raw.type(other))

    def cast(self, how: str, element: Any) -> "Value":
        """By the instruction named `how`."""
        count = getattr(self.raw.type, "count", None)
        kind = ir.VectorType(element, count) if count else element
        return self.code.wrap(getattr(self.code, how)(self.raw, kind))

    def apply(self, intrinsic: str, *others: Any) -> "Value":
        """One of LLVM's functions of floats, such as `sqrt`."""
        return self.code.invoke_named(intrinsic, self.raw.type, self, *map(self.like, others))

    def where(self, yes: Any, no: Any) -> "Value":
        """For each lane of a condition, one or the other."""
        typed = yes if isinstance(yes, Value) else no
        return self.code.wrap(self.code.select(self.raw, typed.like(yes).raw, typed.like(no).raw))

    def at_most(self, limit: "Value | float") -> "Value":
        """NaN stays."""
        return (self > limit).where(limit, self)

    def at_least(self, limit: "Value | float") -> "Value":
        """NaN stays."""
        return (self < limit).where(limit, self)

    def shuffled(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """These lanes of this vector followed by the other."""
        order = ir.VectorType(INT, len(lanes))(list(lanes))
        return self.code.wrap(self.code.shuffle_vector(self.raw, (other or self).raw, order))

    def spread(self, width: int = WIDTH) -> "Value":
        """A number in every lane."""
        first = self.code.insert_element(ir.VectorType(self.raw.type, 1)(None), self.raw, INT(0))
        return self.code.wrap(first).shuffled([0] * width)

    def read(self, kind: Any = FLOAT) -> "Value":
        """What lies at this address."""
        return self.code.wrap(self.code.load(self.pointer(kind), align=4))

    def write(self, value: "Value") -> None:
        """Put something at this address."""
        self.code.store(value.raw, self.pointer(value.raw.type), align=4)

    def pointer(self, kind: Any) -> Any:
        """This address, in LLVM's type."""
        return self.code.inttoptr(self.raw, kind.as_pointer())


class Code(ir.IRBuilder):  # type: ignore[misc]
    """Writes one function, which takes and gives int64."""

    def __init__(self, module: Any, name: str, count: int) -> None:
        function = ir.Function(module, ir.FunctionType(LONG, [LONG] * count), name)
        super().__init__(function.append_basic_block())
        self.arguments = list(map(self.wrap, function.args))
        self._stage = self.variable(self.floats(0, 64))

    def wrap(self, raw: Any) -> Value:
        """Give it operators."""
        return Value(self, raw)

    def long(self, number: "int | Value") -> Value:
        """An int64."""
        return self.arguments[0].like(number)

    def floats(self, number: float, width: int = WIDTH) -> Value:
        """A constant vector."""
        return self.wrap(ir.VectorType(FLOAT, width)(float(number)))

    def variable(self, first: Value) -> Any:
        """A place for `get` and `set`."""
        with self.goto_entry_block():
            self.position_at_start(self.block)
            place = self.alloca(first.raw.type)
        self.set(place, first)
        return place

    def address_of(self, place: Any) -> Value:
        """Of a variable."""
        return self.wrap(self.ptrtoint(place, LONG))

    def get(self, place: Any) -> Value:
        """The value of a variable."""
        return self.wrap(self.load(place))

    def set(self, place: Any, value: Value) -> None:
        """Change it."""
        self.store(value.raw, place)

    def invoke_named(self, intrinsic: str, result: Any, *arguments: Value) -> Value:
        """Call an intrinsic. LLVM mends the part of its name that spells the types."""
        raws = [argument.raw for argument in arguments]
        kind = ir.FunctionType(result, [raw.type for raw in raws])
        name = f"llvm.{intrinsic}." + "".join(filter(str.isalnum, str(kind)))
        function = self.module.globals.get(name) or ir.Function(self.module, kind, name)
        return self.wrap(self.call(function, raws))

    def prefetch(self, address: Value) -> None:
        """Start to bring a line into the second cache. Any address is safe."""
        options = (self.wrap(INT(each)) for each in (0, 2, 1))
        self.invoke_named("prefetch", ir.VoidType(), self.wrap(address.pointer(FLOAT)), *options)

    @contextlib.contextmanager
    def each(self, stop: "int | Value", step: int = 1, start: "int | Value" = 0) -> Iterator[Value]:
        """`for index in range(start, stop, step)`."""
        place = self.variable(self.long(start))
        with self.during(lambda: self.get(place) < stop):
            yield (index := self.get(place))
            self.set(place, index + step)

    @contextlib.contextmanager
    def during(self, condition: Callable[[], Value]) -> Iterator[None]:
        """`while condition()`."""
        test, body, after = (self.append_basic_block() for _ in range(3))
        self.branch(test)
        self.position_at_end(test)
        self.cbranch(condition().raw, body, after)
        self.position_at_end(body)
        yield
        self.branch(test)
        self.position_at_end(after)

    def choose(self, *cases: tuple[Any, Callable[[], Any]]) -> None:
        """`if`, `elif`, and `else` where the condition is None."""
        (condition, act), *rest = cases
        if condition is None:
            act()
            return
        with self.if_else(condition.raw) as (then, otherwise):
            with then:
                act()
            with otherwise:
                if rest:
                    self.choose(*rest)

    def first_lanes(self, count: Value, width: int = WIDTH) -> Any:
        """A mask."""
        lanes = self.wrap(ir.VectorType(INT, width)(list(range(width))))
        return lanes < count.cast("trunc", INT).spread(width)

    def gather(
        self,
        address: Value,
        stride: Value,
        count: Value,
        width: int = WIDTH,
        unrolled: bool = False,
    ) -> Value:
        """A vector whose first `count` lanes lie `stride` bytes apart. Nothing else is read.

        `unrolled` is more code, and several times as quick for a whole vector of lanes apart.
        """
        zeros = self.floats(0, width)
        kind, result = zeros.raw.type, self.variable(zeros)
        pointer, stage = self.wrap(address.pointer(kind)), self.address_of(self._stage)

        def some() -> None:
            rest = (self.wrap(INT(4)), self.first_lanes(count, width), zeros)
            self.set(result, self.invoke_named("masked.load", kind, pointer, *rest))

        def apart() -> None:
            with self.each(count) as lane:
                (stage + 4 * lane).write((address + lane * stride).read())
            self.set(result, stage.read(kind))

        def all_apart() -> None:
            vector = zeros.raw
            for lane in range(width):
                vector = self.insert_element(
                    vector, (address + lane * stride).read().raw, INT(lane)
                )
            self.store(vector, result)

        self.choose(
            (stride == 0, lambda: self.set(result, address.read().spread(width))),
            *[((stride != 4) & (count >= width), all_apart)] * unrolled,
            (stride != 4, apart),
            (count >= width, lambda: self.set(result, address.read(kind))),
            (None, some),
        )
        return self.get(result)

    def scatter(
        self, address: Value, stride: Value, count: Value, vector: Value, unrolled: bool = False
    ) -> None:
        """The inverse of `gather`."""
        kind, stage = vector.raw.type, self.address_of(self._stage)

        def some() -> None:
            rest = (self.wrap(INT(4)), self.first_lanes(count, kind.count))
            pointer = self.wrap(address.pointer(kind))
            self.invoke_named("masked.store", ir.VoidType(), vector, pointer, *rest)

        def apart() -> None:
            stage.write(vector)
            with self.each(count) as lane:
                (address + lane * stride).write((stage + 4 * lane).read())

        def all_apart() -> None:
            for lane in range(kind.count):
                number = self.wrap(self.extract_element(vector.raw, INT(lane)))
                (address + lane * stride).write(number)

        self.choose(
            *[((stride != 4) & (count >= kind.count), all_apart)] * unrolled,
            (stride != 4, apart),
            (count >= kind.count, lambda: address.write(vector)),
            (None, some),
        )
