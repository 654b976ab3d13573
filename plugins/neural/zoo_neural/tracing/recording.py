"""Runs a function in torch, gradients and all, and writes what it does on a tape.

The run leaves nothing behind: what it wrote in tensors from outside is undone.
"""

import contextlib
import functools
import inspect
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from zoo_neural.tracing import rules
from zoo_neural.tracing.arguments import is_tensor, leaves
from zoo_neural.tracing.decompositions import DECOMPOSITIONS
from zoo_neural.tracing.tape import Buffer, NotTraceable, Tape, View

MOST_STEPS, MOST_NUMBERS = 50_000, 2**27
"""Beyond these, tracing takes too long or too much memory."""
DRAWS = {"rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"}
DRAWS |= {"normal_", "uniform_", "bernoulli_", "exponential_", "random_"}
VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
ESCAPES = {"numpy", "tolist", "__array__", "__dlpack__", "__repr__", "__format__", "data_ptr"}
ESCAPES |= {"__float__", "__int__", "__index__"}
GRAD = vars(torch._C.TensorBase)["grad"].__get__  # noqa: SLF001
READS = "Python reads the value of a tensor or a float argument, as `if` and `item()` do"


class Recorder(TorchDispatchMode):
    """Sees each operation after autograd, so the backward pass is just more operations."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tape = Tape()
        self.refusal: NotTraceable | None = None
        """Kept in case the function catches it."""
        self._before: list[tuple[Tensor, Tensor]] = []
        self._checks: list[Tensor] = []
        self._counters: list[Tensor] = []
        self._decomposing: list[Any] = []
        self._numbers, self._mkldnn = 0, bool(torch.backends.mkldnn.enabled)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it would import it, which takes seconds.

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Raises `NotTraceable` at the first operation that the loop cannot do."""
        try:
            # mkldnn would run an LSTM as one operation.
            with _mkldnn(False), _Escapes(self), self:
                yield
        finally:
            for tensor, before in reversed(self._before):
                tensor.data.copy_(before)
        if any(map(self.tape.knows, self._counters)):
            self.refuse("a tensor of whole numbers is both read and changed")
        if self.refusal:
            raise self.refusal

    def refuse(self, reason: object) -> None:
        """Stop, and say at which line."""
        self.refusal = self.refusal or NotTraceable(f"{reason}, at {_line()}")
        raise self.refusal

    def __torch_dispatch__(self, op: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        try:
            return self._lower(op, op.overloadpacket.__name__, given, named or {})
        except NotTraceable as refusal:
            self.refuse(refusal)

    def _lower(self, op: Any, name: str, given: Any, named: dict[str, Any]) -> Any:
        tape, plain = self.tape, _out_of_place(name)
        first: Any = given[0] if given else None
        if name == "_local_scalar_dense":
            return self._read(first)
        if name == "_is_all_true":
            with self:
                self._checks.append(DECOMPOSITIONS[name](first))
            return self._checks[-1]
        if name == "add_" and first.dtype == torch.int64 and not tape.knows(first):
            return self._count(*given, **named)
        if name == "_fused_adam_":
            return self._adam(*given, **named)
        if "out" in named or named.get("generator") is not None:
            raise NotTraceable(f"{name} is given `out` or a generator")
        if (result := self._decompose(op, given, named)) is not NotImplemented:
            with self:
                return first.copy_(result) if name != plain and result is not first else result
        if op.is_view or name in VIEWS or torch.Tag.inplace_view in op.tags:
            return self._view(op, name, given, named)
        if plain not in rules.RULES and name not in DRAWS:
            raise NotTraceable(f"the loop cannot do {name}")
        if name != plain:
            self._save(first)
        with _mkldnn(self._mkldnn):  # Without it, a convolution is slow and has another layout.
            out = op(*given, **named)
        for each in leaves(out, is_tensor):
            self._numbers += each.numel() if name != plain else tape.own(each).size
        if self._numbers > MOST_NUMBERS or len(tape.steps) > MOST_STEPS:
            raise NotTraceable("the function is too large to gain by tracing")
        if name in DRAWS:
            self._draw(op, out, given, named)
        else:
            rules.RULES[plain](tape, out, *given, **named)
        return out

    def _decompose(self, op: Any, given: Any, named: dict[str, Any]) -> Any:
        if self._decomposing.count(op) > 3:  # torch defines some operations by each other.
            return NotImplemented
        self._decomposing.append(op)
        try:
            with self:
                results = (simpler(*given, **named) for simpler in _simpler_forms(op))
                return next(
                    (each for each in results if each is not NotImplemented), NotImplemented
                )
        finally:
            self._decomposing.pop()

    def _view(self, op: Any, name: str, given: Any, named: dict[str, Any]) -> Any:
        if name in ("resize_", "resize_as_", "set_") or op is torch.ops.aten.view.dtype:
            raise NotTraceable(f"the loop cannot do {name}")
        buffer = self.tape.view(given[0]).buffer
        buffer.read_only |= name == "lift_fresh"  # A literal.
        if torch.Tag.inplace_view in op.tags and (buffer.read_only or buffer.tensor is not None):
            raise NotTraceable("an argument, or a tensor from outside, is reshaped in place")
        return op(*given, **named)

    def _save(self, tensor: Tensor) -> None:
        if self.tape.adopt(tensor).tensor is not None:
            self._before.append((tensor, tensor.clone()))

    def _read(self, tensor: Tensor) -> Any:
        """A check of arguments, as torch's distributions make, becomes a step."""
        if not any(tensor is check for check in self._checks) or not tensor.item():
            raise NotTraceable(READS)
        message = f"An argument of a distribution is not valid, at {_line()}."
        self.tape.require(tensor, 1, 1, ValueError(message))
        return True

    def _count(self, counter: Tensor, amount: Any, alpha: int = 1) -> Tensor:
        """Batch normalisation counts its batches, beyond what float32 could."""
        if counter.numel() != 1 or not isinstance(amount, int):
            raise NotTraceable("a tensor of whole numbers is changed")
        self._counters.append(counter)
        self.tape.outside.append(counter)
        self.tape.emit("count", View(Buffer(2, counter)), amount * alpha)
        return counter

    def _draw(self, op: Any, out: Tensor, given: Any, named: dict[str, Any]) -> None:
        """torch itself draws before each run, so both paths get the same numbers."""
        if any(isinstance(each, Tensor) for each in given[1:]):
            raise NotTraceable("a random draw depends on a tensor")
        given = [
            each.detach() if each is not out and isinstance(each, Tensor) else each
            for each in given
        ]
        name, (first, *rest) = op.overloadpacket.__name__, given
        fresh = functools.partial(torch.empty_strided, out.shape, out.stride(), dtype=out.dtype)
        # torch's functions and methods take a third of the time of its operators.
        call = getattr(Tensor if first is out else torch, name)
        self.tape.own(slot := torch.empty(out.shape))
        if first is out:
            self.tape.draws.append((slot, lambda: call(fresh(), *rest, **named)))
        else:
            self.tape.draws.append((slot, functools.partial(call, *given, **named)))
        rules.RULES["clone"](self.tape, out, slot)

    def _adam(
        self, *lists: Any, lr: Any, beta1: float, beta2: float, eps: float, **rest: Any
    ) -> None:
        """As `zoo_neural.adam` calls it. Both corrections of bias are folded into two numbers."""
        with self:
            first, second = (-(lists[5][0] * math.log(beta)).expm1() for beta in (beta1, beta2))
            scale, root = rest.get("grad_scale"), second.sqrt()
            shrink = torch.ones(()) if scale is None else 1 / scale
            rates = [torch.full((), 1 - beta) for beta in (beta1, beta2)]
            numbers = torch.stack([shrink, *rates, lr * root / first, eps * root])
        for tensors in zip(*lists[:4], strict=True):
            rules.adam(self.tape, tensors, numbers)


class _Escapes(TorchFunctionMode):
    """Sees what leaves torch, or changes a tensor, without an operation."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def __torch_function__(self, call: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        name, named = getattr(call, "__name__", ""), named or {}
        literal = name in ("tensor", "as_tensor", "new_tensor", "asarray")
        lists = [each for each in (*given, *named.values()) if isinstance(each, list | tuple)]
        if name in ESCAPES or (literal and leaves(lists, is_tensor)):
            self.recorder.refuse(READS)
        if name in ("backward", "__set__", "__delete__") or call == GRAD:
            self.recorder.refuse("it uses `backward` or `grad`, or assigns to a tensor's attribute")
        # These would read a tensor's value to check it, or to choose their form.
        if name in ("clamp", "clip") and len(given) == 3:
            return DECOMPOSITIONS["clamp"](*given) if leaves(given[1:], is_tensor) else call(*given)
        if name == "one_hot" and (size := named.get("num_classes", [*given, -1][1])) > 0:
            return given[0].new_zeros(*given[0].shape, size).scatter(-1, given[0][..., None], 1)
        result = call(*given, **named)
        return result.clone() if name == "tensor" and not result.requires_grad else result


@contextlib.contextmanager
def _mkldnn(enabled: bool) -> Iterator[None]:
    mkldnn: Any = torch.backends.mkldnn
    before, mkldnn.enabled = mkldnn.enabled, enabled
    try:
        yield
    finally:
        mkldnn.enabled = before


@functools.cache
def _simpler_forms(op: Any) -> list[Callable[..., Any]]:
    """torch's own definition, ours, and torch's decomposition if the loop has no rule."""
    name = op.overloadpacket.__name__
    if op.namespace == "prims":
        return [op.impl_aten]
    plain = _out_of_place(name)
    if name in DRAWS:
        return []
    forms = [op.decompose, DECOMPOSITIONS.get(plain)]
    if torch.Tag.nondeterministic_seeded not in op.tags and not (
        plain in rules.RULES or op.is_view or name in VIEWS or torch.Tag.inplace_view in op.tags
    ):
        forms.append(op in decomposition_table and _without_promotion(decomposition_table[op]))
    return list(filter(None, forms))


def _without_promotion(decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """Float32 needs none of torch's wrappers, one of which spends a second on imports."""

    def call(*given: Any, **named: Any) -> Any:
        dtypes = {each.dtype for each in given if isinstance(each, Tensor)}
        plain = dtypes == {torch.float32} and "functional" in decomposition.__module__
        return (inspect.unwrap(decomposition) if plain else decomposition)(*given, **named)

    return call


def _out_of_place(name: str) -> str:
    return name if name.endswith("__") else name.removesuffix("_")


def _line() -> str:
    """The innermost line that is neither torch's nor the tracer's."""
    frame: Any = sys._getframe()  # noqa: SLF001
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("torch.", "contextlib", __package__)
    ):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
