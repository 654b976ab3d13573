"""The forms in which an action mask may come, and how each becomes a row of booleans."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from zoo_core.arrays import Array
from zoo_core.errors import InputError, did_you_mean


def follows(space: Space[Any], mask: Any) -> bool:
    """Whether a mask has an item for each part of a Dict or Tuple, and is not end to end."""
    if isinstance(space, spaces.Dict):
        return isinstance(mask, Mapping)
    ragged = isinstance(mask, np.ndarray) and mask.dtype.kind == "O" and mask.ndim == 1
    listed = isinstance(space, spaces.Tuple) and (ragged or isinstance(mask, tuple | list))
    return listed and len(mask) == len(space) and not all(map(np.isscalar, mask))  # type: ignore[arg-type]


def leaf_masks(space: Space[Any], mask: Any, name: str) -> Iterator[tuple[Any, str]]:
    """The mask of each simple space of choices, or None if it has none, and its name."""
    if isinstance(space, spaces.Box):
        if mask is not None and np.asarray(mask).dtype != object:  # A batch of None has that type.
            raise InputError(f"{name} is for an amount, and only choices take a mask. Give None")
        return
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        absent = isinstance(mask, np.ndarray) and mask.size and mask.flat[0] is None
        yield None if absent else mask, name
        return
    items: dict[Any, Space[Any]]
    items = dict(space.spaces if isinstance(space, spaces.Dict) else enumerate(space.spaces))
    if mask is not None and not follows(space, mask):
        raise InputError(f"{name} needs a mask, or None, for each of {list(items)}")
    given = {} if mask is None else mask if isinstance(mask, Mapping) else dict(enumerate(mask))
    # A batch of infos has `_key` beside each key.
    for key in given.keys() - items.keys() - {f"_{key}" for key in items}:
        hint = did_you_mean(str(key), map(str, items)) or f" They have {list(items)}."
        raise InputError(f"{name} has the key {key!r}, and the actions do not.{hint}"[:-1])
    for key, item in items.items():
        yield from leaf_masks(item, given.get(key), f"{name}[{key!r}]")


def vectors(mask: Any) -> list[Array]:
    """The innermost sequences, in order."""
    ragged = isinstance(mask, np.ndarray) and mask.dtype.kind == "O" and mask.ndim
    items = mask if ragged or isinstance(mask, tuple | list) else np.asarray(mask).tolist()
    if not (ragged or isinstance(items, tuple | list)):
        return [np.asarray([items])]
    if any(isinstance(item, tuple | list) or np.ndim(item) for item in items):
        return [vector for item in items for vector in vectors(item)]
    return [np.asarray(list(items))]


def flat_rows(masks: Any) -> Array:
    """Masks that are stacked on a first axis, as a row each."""
    stack = np.asarray(masks)
    return stack.reshape(len(stack), math.prod(stack.shape[1:]))


def booleans(entries: Array, name: str, n_actions: int, bits: int | None) -> Array:
    """Entries end to end, as `n_actions` booleans. MultiBinary actions have `bits` entries too."""
    if entries.dtype.kind not in "biuf":
        raise InputError(f"{name} is not an array of numbers: {entries.ravel()[:3].tolist()}")
    count = entries.shape[-1]
    if count == bits:
        # Booleans would be meant as "may be switched on", which is 2 here.
        if entries.dtype == bool or not np.isin(entries, (0, 1, 2)).all():
            raise InputError(
                f"{name} holds {np.unique(entries)[:5].tolist()}. For MultiBinary actions, "
                "give each entry 0 (must be 0), 1 (must be 1) or 2 (free)"
            )
        pairs = np.stack([entries != 1, entries != 0], axis=-1)
        return pairs.reshape(*entries.shape[:-1], n_actions)
    if count != n_actions:
        wanted = bits or n_actions
        raise InputError(f"{name} has {count} entries, not {wanted}: one for each action")
    allowed = entries.astype(bool)
    # Comparing bytes settles the usual mask in a tenth of the time.
    if allowed.tobytes() != entries.tobytes() and (wrong := allowed != entries).any():
        raise InputError(
            f"{name} holds {entries[wrong][0]}. Give each action 1 if it is allowed, or else 0"
        )
    return allowed
