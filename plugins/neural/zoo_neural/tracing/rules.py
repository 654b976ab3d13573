"""The operations of torch that the loop does itself.

A rule gets the tape, the result and the operation's arguments. `add_` has the rule of `add`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from zoo_neural.loop.table import ELEMENTWISE
from zoo_neural.tracing.convolutions import convolution, convolution_backward
from zoo_neural.tracing.tape import EXACT, NotTraceable, Step, Tape, View

Rule = Callable[..., None]
COMPARISONS = ("lt", "le", "eq", "ne")
TOO_LARGE = f"A whole number is beyond {EXACT:,}, which needs compiled=false."


def _each(operation: str, operands: Callable[..., Any] = lambda *given: given) -> Rule:
    def rule(tape: Tape, out: Tensor, *given: Any, **named: Any) -> None:
        inputs = operands(*given, **named)
        tape.emit(operation, out, *inputs)
        dtypes = {getattr(each, "dtype", type(each)) for each in inputs}
        if out.is_floating_point() or operation in COMPARISONS or dtypes == {torch.bool}:
            return
        if out.dtype == torch.bool:
            tape.emit("ne", out, out)
            return
        if dtypes & {torch.float32, float}:
            tape.emit("trunc", out, out)
        if out.element_size() < 4 and (operation, dtypes) != ("copy", {out.dtype}):
            raise NotTraceable(f"arithmetic on {out.dtype} may wrap around")
        require_exact(tape, out)

    return rule


def require_exact(tape: Tape, tensor: Tensor) -> None:
    """Check that float32 can hold a tensor of whole numbers."""
    if tensor.dtype in (torch.int32, torch.int64):
        tape.require(tensor, -EXACT, EXACT, OverflowError(TOO_LARGE))


def _fill(number: Callable[..., Any]) -> Rule:
    return _each("copy", lambda *given, **_: [number(*given)])


def _divide(x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is not None:
        raise NotTraceable("a division is rounded")
    return x, y


def _product_added(x: Any, y: Any, z: Any, value: float = 1) -> Any:
    assert value == 1, "the decomposition takes any other"
    return x, y, z


def _logical(operation: str) -> Rule:
    def rule(tape: Tape, out: Tensor, *given: Any) -> None:
        if any(getattr(each, "dtype", None) != torch.bool for each in given):
            raise NotTraceable("a bitwise operation is not on booleans")
        tape.emit(operation, out, *given)

    return rule


def _reduction(kind: str, factor: Callable[[Tensor, Tensor], Any] = lambda x, out: 1.0) -> Rule:
    def rule(tape: Tape, out: Tensor, x: Tensor, dims: Any = None, *_: Any, **__: Any) -> None:
        if not x.numel() or (x.is_floating_point() and not out.is_floating_point()):
            raise NotTraceable("a reduction is of nothing, or changes the type")
        dims = [dim % max(x.ndim, 1) for dim in dims or range(x.ndim)]
        kept = out.view([1 if dim in dims else size for dim, size in enumerate(x.shape)])
        tape.reduce(kind, tape.view(kept), x, factor(x, out))
        require_exact(tape, out)

    return rule


def _norm(tape: Tape, out: Tensor, x: Tensor, order: float = 2, *rest: Any, **_: Any) -> None:
    if order != 2:
        raise NotTraceable("a norm is neither L1 nor L2")
    _reduction("dot", lambda x, out: x)(tape, out, x, *rest)
    tape.emit("sqrt", out, out)


def _product(tape: Tape, out: Tensor, *given: Tensor, beta: float = 1, alpha: float = 1) -> None:
    *added, x, y = given
    if (beta, alpha) != (1, 1) or out.dtype != torch.float32:
        raise NotTraceable("a matrix product is scaled, or of whole numbers")
    tape.product(out, x, y, *added)


def _join(tape: Tape, out: Tensor, tensors: Sequence[Tensor], dim: int = 0) -> None:
    tensors = [each for each in tensors if each.numel()]
    parts = torch.split(out, [each.shape[dim] for each in tensors], dim) if tensors else ()
    for part, each in zip(parts, tensors, strict=True):
        tape.emit("copy", part, each)


def _indexed(tape: Tape, tensor: Tensor, dim: int, index: Tensor) -> tuple[View, int]:
    """The start of `tensor` along `dim` for each index, and the bytes between its entries there."""
    size, view = tensor.shape[dim], tape.view(tensor)
    tape.require(index, 0, size - 1, IndexError(f"An index is outside 0 to {size - 1}."))
    if tensor.stride(dim) > EXACT // 4:
        raise NotTraceable("an indexed tensor is very large")
    strides = list(view.strides)
    strides[dim] = 0
    return view._replace(shape=index.shape, strides=tuple(strides)), 4 * tensor.stride(dim)


def _gather(tape: Tape, out: Tensor, x: Tensor, dim: int, index: Tensor, **_: Any) -> None:
    start, step = _indexed(tape, x, dim, index)
    tape.emit("take", out, start, index, step)


def _scatter(operation: str) -> Rule:
    def rule(tape: Tape, out: Tensor, x: Tensor, dim: int, index: Tensor, new: Any) -> None:
        if out.dtype != torch.float32 and operation == "put_add":
            raise NotTraceable("a scattered sum is of whole numbers")
        if out is not x:
            tape.emit("copy", out, x)
        start, step = _indexed(tape, out, dim, index)
        if isinstance(new, Tensor):
            new = tape.view(new)._replace(shape=index.shape)
        tape.emit(operation, start, new, index, step)

    return rule


def _known(tape: Tape, out: Tensor, *given: Any, **_: Any) -> None:
    """What depends on no tensor is a constant."""
    if any(isinstance(each, Tensor) for each in given):
        raise NotTraceable("a range depends on a tensor or on a float argument")
    tape.adopt(constant := out.clone()).read_only = True
    tape.emit("copy", out, constant)


def adam(tape: Tape, tensors: Sequence[Tensor], numbers: Tensor) -> None:
    """Weights, gradient, mean and square, all contiguous. See `loop.operations.adam`."""
    places = tuple(view[:2] for view in map(tape.view, (*tensors, numbers)))
    axes = ((1, (0,) * 4),) * 3 + ((tensors[0].numel(), (1,) * 4),)
    tape.steps.append(Step("adam", places, axes))


RULES: dict[str, Rule] = {
    **{name: _each(name) for name in ELEMENTWISE if hasattr(torch, name)},
    "add": _each("add_product", lambda x, y, alpha=1: (x, y, alpha)),
    "sub": _each("add_product", lambda x, y, alpha=1: (x, y, -alpha)),
    "rsub": _each("add_product", lambda x, y, alpha=1: (y, x, -alpha)),
    "addcmul": _each("add_product", _product_added),
    "round": _each("rint", lambda x: [x]),
    "neg": _each("mul", lambda x: (x, -1)),
    "div": _each("div", _divide),
    "reciprocal": _each("div", lambda x: (1.0, x)),
    "gt": _each("lt", lambda x, y: (y, x)),
    "ge": _each("le", lambda x, y: (y, x)),
    "isnan": _each("ne", lambda x: (x, x)),
    "relu": _each("maximum", lambda x: (x, 0)),
    "clamp_min": _each("maximum"),
    "clamp_max": _each("minimum"),
    "masked_fill": _each("where", lambda x, mask, value: (mask, value, x)),
    "threshold_backward": _each("above"),
    "tanh_backward": _each("tanh_gradient"),
    **dict.fromkeys(["bitwise_and", "logical_and"], _logical("mul")),
    **dict.fromkeys(["bitwise_or", "logical_or"], _logical("maximum")),
    **dict.fromkeys(["bitwise_xor", "logical_xor"], _logical("ne")),
    **dict.fromkeys(["bitwise_not", "logical_not"], _logical("eq")),
    **dict.fromkeys(["clone", "_to_copy"], _fill(lambda x: x)),
    **dict.fromkeys(["copy", "fill"], _fill(lambda _, value, *rest: value)),
    **dict.fromkeys(["full", "full_like", "new_full", "scalar_tensor"], _fill(lambda *a: a[-1])),
    **dict.fromkeys(["zeros", "zeros_like", "new_zeros", "zero"], _fill(lambda *_: 0)),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], _fill(lambda *_: 1)),
    **dict.fromkeys(["arange", "linspace", "eye"], _known),
    **dict.fromkeys(["mm", "bmm", "addmm", "baddbmm"], _product),
    **dict.fromkeys(
        [
            "empty",
            "empty_like",
            "empty_strided",
            "empty_permuted",
            "new_empty",
            "new_empty_strided",
        ],
        lambda *_, **__: None,
    ),
    "sum": _reduction("dot"),
    "mean": _reduction("dot", lambda x, out: out.numel() / x.numel()),
    "amax": _reduction("largest"),
    "linalg_vector_norm": _norm,
    "convolution": convolution,
    "convolution_backward": convolution_backward,
    "cat": _join,
    "gather": _gather,
    "scatter": _scatter("put"),
    "scatter_add": _scatter("put_add"),
}
