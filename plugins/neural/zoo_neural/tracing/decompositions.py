"""Operations in terms of simpler ones, where torch has no such form or a slow one.

Each has the arguments of the operation of its name. `NotImplemented` leaves it to the rules.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from zoo_neural.tracing.tape import NotTraceable


def _power(x: Any, exponent: Any) -> Any:
    if isinstance(x, Tensor) and not isinstance(exponent, Tensor) and x.is_floating_point():
        simple = {0: torch.ones_like, 1: torch.clone, 2: lambda x: x * x, 0.5: torch.sqrt}
        if exponent in simple:
            return simple[exponent](x)
        if exponent in (3, 4, -0.5, -1, -2):
            return 1 / x**-exponent if exponent < 0 else x ** (exponent - 1) * x
    return NotImplemented


def _remainder(x: Tensor, y: Any) -> Any:
    exact = isinstance(y, int) and (y == 1 or (y > 0 and not x.is_floating_point()))
    return x - (x / y).floor().to(x.dtype) * y if exact else NotImplemented


def _clamp(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    x = x if low is None else x.clamp_min(low)
    return x if high is None else x.clamp_max(high)


def _log_softmax(x: Tensor, dim: int, _: bool) -> Tensor:
    x = x - x.amax(dim, keepdim=True)
    return x - x.exp().sum(dim, keepdim=True).log()


def _softmax(x: Tensor, dim: int, _: bool) -> Tensor:
    powers = (x - x.amax(dim, keepdim=True)).exp()
    return powers / powers.sum(dim, keepdim=True)


def _logsumexp(x: Tensor, dims: list[int], keepdim: bool = False) -> Tensor:
    top = x.amax(dims, keepdim=True)
    top = top.masked_fill(top.abs() == math.inf, 0)
    total = (x - top).exp().sum(dims, keepdim=True).log() + top
    return total if keepdim else total.squeeze(dims)


def _var_mean(x: Tensor, dims: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    mean = x.mean(dims, keepdim=True)
    gaps, degrees = x - mean, x.numel() // mean.numel() - (1 if correction is None else correction)
    variance = (gaps * gaps).sum(dims, keepdim=keepdim) / max(degrees, 0)
    return variance, mean.view(variance.shape)


def _extreme(find: Callable[..., Tensor]) -> Callable[..., Any]:
    def with_indices(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            return find(x)
        values, size = find(x, dim, True), x.shape[dim]
        positions = torch.arange(float(size)).view(-1, *[1] * (x.ndim - 1 - dim % x.ndim))
        first = -torch.where((x == values) | (x != x), -positions, -size).amax(dim, keepdim)
        return values.view(first.shape), first.long()

    return with_indices


def _position(find: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim=None, keepdim=False: (
        find(x.flatten(), 0)[1].view([1] * x.ndim * keepdim)
        if dim is None
        else find(x, dim, keepdim)[1]
    )


def _along(index: Tensor, like: Tensor, dim: int) -> Tensor:
    """A vector of indices into `dim`, repeated over the other axes."""
    sizes = [-1 if axis == dim % like.ndim else size for axis, size in enumerate(like.shape)]
    return index.reshape([-1 if size < 0 else 1 for size in sizes]).expand(sizes)


def _flattened(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[Tensor, int, Tensor]:
    """`x` with its indexed axes as one, that axis, and the indices into it."""
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    given = [index for index in indices if index is not None]
    if axes[-1] - axes[0] >= len(axes) or any(index.dtype == torch.bool for index in given):
        raise NotTraceable("a tensor is indexed by a mask, or on axes that lie apart")
    flat: Any = 0
    for axis, index in zip(axes, given, strict=True):
        size = x.shape[axis]
        # Looking each index up checks it, and counts a negative one from the end.
        wrapped = torch.arange(size).repeat(2).index_select(0, index.flatten() + size)
        flat = flat * size + wrapped.view(index.shape)
    return x.flatten(axes[0], axes[-1]), axes[0], flat


def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    x, axis, flat = _flattened(x, indices)
    return x.index_select(axis, flat.flatten()).view(
        x.shape[:axis] + flat.shape + x.shape[axis + 1 :]
    )


def _index_put(x: Tensor, indices: Any, new: Tensor, add: bool = False, *_: Any) -> Tensor:
    if [getattr(each, "dtype", None) for each in indices] == [torch.bool] and not (add or new.ndim):
        return torch.where(indices[0][(..., *[None] * (x.ndim - indices[0].ndim))], new, x)
    joined, axis, flat = _flattened(x, indices)
    before, after = joined.shape[:axis], joined.shape[axis + 1 :]
    new = new.expand(before + flat.shape + after).reshape(*before, -1, *after)
    write = torch.scatter_add if add else torch.scatter
    return write(joined, axis, _along(flat, joined, axis), new).reshape(x.shape)


def _part_of_zeros(part: str) -> Callable[..., Tensor]:
    def backward(upstream: Tensor, sizes: list[int], *where: Any) -> Tensor:
        gradient = upstream.new_zeros(sizes)
        getattr(torch.ops.aten, part)(gradient, *where).copy_(upstream)
        return gradient

    return backward


def _embedding_backward(
    upstream: Tensor, index: Tensor, size: int, unused: int, by_count: bool
) -> Any:
    if by_count:
        raise NotTraceable("an embedding scales its gradient by frequency")
    rows = upstream.reshape(index.numel(), -1) * (index.reshape(-1, 1) != unused)
    return rows.new_zeros(size, rows.shape[1]).index_add(0, index.flatten(), rows)


def _normal(mean: Any, std: Any = 1.0, size: Any = None, **_: Any) -> Any:
    if size is not None:
        return torch.empty(size).normal_(mean, std)
    return (
        mean + std * torch.empty_like(mean + std, memory_format=torch.contiguous_format).normal_()
    )


def _logaddexp(x: Tensor, y: Tensor) -> Tensor:
    gap = (x - y).masked_fill(x == y, 0).abs()  # Equal infinities have no gap.
    return torch.maximum(x, y) + (-gap).exp().log1p()


def _amin(x: Tensor, dims: Any = (), keepdim: bool = False) -> Tensor:
    return -(-x).amax(dims, keepdim)


def _any(x: Tensor, dim: Any = (), keepdim: bool = False) -> Tensor:
    return (x != 0).amax(dim or [0] * (dim == 0), keepdim)


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "pow": _power,
    "addcmul": lambda x, y, z, value=1: NotImplemented if value == 1 else x + value * y * z,
    "rsqrt": lambda x: 1 / x.sqrt(),
    "remainder": _remainder,
    "clamp": _clamp,
    "ceil": lambda x: -(-x).floor(),
    "atanh": lambda x: (x.log1p() - (-x).log1p()) / 2,
    "linalg_vector_norm": lambda x, order=2, *rest, **_: (
        x.abs().sum(*rest) if order == 1 else NotImplemented
    ),
    **dict.fromkeys(["sgn", "sign"], lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype)),
    "sigmoid_backward": lambda upstream, y: upstream * (1 - y) * y,
    "logaddexp": _logaddexp,
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": lambda g, y, dim, _: g - y.exp() * g.sum(dim, keepdim=True),
    "_softmax": _softmax,
    "logsumexp": _logsumexp,
    "var_mean": _var_mean,
    "var": lambda *given, **named: _var_mean(*given, **named)[0],
    "std": lambda *given, **named: _var_mean(*given, **named)[0].sqrt(),
    "amin": _amin,
    "max": _extreme(torch.amax),
    "min": _extreme(torch.amin),
    "argmax": _position(torch.max),
    "argmin": _position(torch.min),
    "any": _any,
    **dict.fromkeys(["all", "_is_all_true"], lambda x, *rest: ~_any(x == 0, *rest)),
    "dot": lambda x, y: (x * y).sum(),
    "mv": lambda x, y: (x @ y[:, None])[:, 0],
    "stack": lambda tensors, dim=0: torch.cat([each.unsqueeze(dim) for each in tensors], dim),
    "slice_backward": _part_of_zeros("slice"),
    "select_backward": _part_of_zeros("select"),
    "index_select": lambda x, dim, index: x.gather(dim, _along(index, x, dim)),
    "index_add": lambda x, dim, index, new, alpha=1: x.scatter_add(
        dim, _along(index, x, dim), new * alpha
    ),
    "index": _index,
    **dict.fromkeys(["index_put", "_index_put_impl"], _index_put),
    "embedding": lambda weight, index, *_: weight.index_select(0, index.flatten()).view(
        *index.shape, -1
    ),
    "embedding_dense_backward": _embedding_backward,
    "normal": _normal,
}
