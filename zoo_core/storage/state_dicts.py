"""Trees for torch's tensors and for anything with a `state_dict`, without importing torch."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo_core.arrays import Tree

TENSOR, ITEMS, TUPLE = "$tensor", "$items", "$tuple"


def has_state_dict(value: object) -> bool:
    """As torch's modules, optimisers and schedulers do."""
    return hasattr(value, "state_dict") and hasattr(value, "load_state_dict")


def is_tensor(value: object) -> bool:
    """There can be none before torch is imported."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def to_tree(value: Any) -> Tree:
    """A copy that keeps the types of tensors, tuples and keys, as `load_state_dict` needs."""
    if is_tensor(value):
        return {TENSOR: value.detach().cpu().numpy().copy()}
    if isinstance(value, Mapping):
        return {ITEMS: [[to_tree(key), to_tree(item)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = list(map(to_tree, value))
        return {TUPLE: items} if isinstance(value, tuple) else items
    if isinstance(value, np.ndarray | np.generic):
        return value.copy() if isinstance(value, np.ndarray) else value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"its state_dict holds a {type(value).__name__}")


def from_tree(tree: Tree) -> Any:
    """The inverse, with tensors on the CPU."""
    if isinstance(tree, list):
        return list(map(from_tree, tree))
    if not isinstance(tree, dict):
        return tree.copy() if isinstance(tree, np.ndarray) else tree
    if TENSOR in tree:
        return sys.modules["torch"].tensor(tree[TENSOR])
    if TUPLE in tree:
        return tuple(from_tree(tree[TUPLE]))
    return {from_tree(key): from_tree(item) for key, item in tree[ITEMS]}
