"""Takes a call's arguments and results apart into arrays, and puts them together again."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

NUMBERS = (float, np.floating)


def signature(value: Any, inputs: list[Any]) -> Any:
    """What a trace is specific to. Arrays and floats, which it is not, are added to `inputs`."""
    if isinstance(value, np.ndarray):
        inputs.append(value)
        return value.shape, value.dtype
    if isinstance(value, tuple | list):
        return type(value), *[signature(each, inputs) for each in value]
    if isinstance(value, NUMBERS):
        inputs.append(value)
        return float
    if isinstance(value, dict):
        return tuple(value), *[signature(each, inputs) for each in value.values()]
    if isinstance(value, Tensor):
        if value.requires_grad:
            return id(value)
        return signature(value.cpu().numpy(), inputs)
    return type(value), value if value.__hash__ else id(value)


def is_input(value: object) -> bool:
    """Whether `signature` takes it for one."""
    plain_tensor = isinstance(value, Tensor) and not value.requires_grad
    return plain_tensor or isinstance(value, (np.ndarray, *NUMBERS))


def replaced(value: Any, wanted: Callable[[Any], bool], new: Callable[[Any], Any]) -> Any:
    """The same nest of tuples, lists and dicts, with a `new` leaf for each that is `wanted`."""
    if wanted(value):
        return new(value)
    if isinstance(value, dict):
        return {key: replaced(each, wanted, new) for key, each in value.items()}
    if isinstance(value, tuple | list):
        items = [replaced(each, wanted, new) for each in value]
        return getattr(value, "_make", type(value))(items)
    return value


def filled(value: Any, wanted: Callable[[Any], bool], leaves: Iterable[Any]) -> Any:
    """With these leaves in their place, in order."""
    rest = iter(leaves)
    return replaced(value, wanted, lambda _: next(rest))


def leaves(value: Any, wanted: Callable[[Any], bool]) -> list[Any]:
    """In the same order."""
    found: list[Any] = []
    replaced(value, wanted, found.append)
    return found


def is_tensor(value: object) -> bool:
    """The leaves of a result."""
    return isinstance(value, Tensor)


def as_tensor(value: Any, device: str = "cpu") -> Tensor:
    """A contiguous copy on the device. Floats become float32, and integers but bytes int64."""
    array = np.asarray(value)
    narrow = array.dtype in (np.bool_, np.uint8)
    dtype = np.float32 if array.dtype.kind == "f" else array.dtype if narrow else np.int64
    if device == "cpu":
        return torch.from_numpy(np.array(array, dtype, order="C"))
    return torch.from_numpy(np.require(array, dtype, ["C", "W"])).to(device)
