"""From arrays to any action space."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from zoo_core.arrays import Array, Rng, sample_rows
from zoo_core.errors import InputError
from zoo_core.plugin import ActionKind
from zoo_core.spaces.description import SpacePart
from zoo_core.spaces.leaves import leaves_of


class Decoder(SpacePart):
    """Turns the actions that learners choose into actions that the environment accepts.

    | `sort` | A batch of learner actions |
    |---|---|
    | discrete | `(n,)` integers from 0 to `n_actions - 1` |
    | multi-discrete | `(n, width)` integers, each from 0 to its entry of `sizes` - 1 |
    | continuous | `(n, width)` floats; -1 and 1 are the bounds, and the rest is clipped |
    | unbounded | the same, in the environment's own units where a bound is missing |
    """

    kind = "decoder"

    def __init__(self, space: Space[Any]) -> None:
        if isinstance(space, spaces.Dict | spaces.Tuple):
            raise InputError(
                f"Actions cannot be a {type(space).__name__}. Wrap the environment so that they "
                "are one Box, Discrete, MultiDiscrete or MultiBinary."
            )
        self.space = space
        [self.leaf] = leaves_of(space, "action")
        low, high = self.leaf.low, self.leaf.high
        self.width = self.leaf.width
        self.continuous = isinstance(space, spaces.Box)
        bounded = np.isfinite(low) & np.isfinite(high)
        self.sort: ActionKind
        if self.continuous:
            self.sort = "continuous" if bounded.all() else "unbounded"
        else:
            self.sort = "multi-discrete" if self.leaf.shape else "discrete"
        self.shape = () if self.sort == "discrete" else (self.width,)
        self.dtype = np.dtype(np.float32 if self.continuous else np.int64)
        self.sizes = [] if self.continuous else [int(top) + 1 for top in high]
        self.n_actions = sum(self.sizes)
        """The number of discrete actions; for several choices, the sum of their sizes."""
        edges = [0, *itertools.accumulate(self.sizes)]
        self.blocks = [slice(*pair) for pair in itertools.pairwise(edges)]
        """Where each choice lies in a row of logits, probabilities or a mask."""
        bottom, top = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
        self.centre: Array = (top + bottom) / 2
        # Rounding gives the end values of an integer Box the same share as the others.
        self.radius: Array = (top - bottom) / 2 + (0.5 * bounded if self.leaf.integral else 0.0)
        self._plain = isinstance(space, spaces.Discrete) and space.start == 0

    def decode_batch(self, actions: Array) -> Array:
        """Environment actions, stacked on a first axis."""
        if not self.continuous:
            return self.leaf.decode(actions.reshape(len(actions), self.width))
        values = self.centre + self.radius * actions
        if self.leaf.integral:
            values = np.rint(values)
        return self.leaf.decode(np.minimum(np.maximum(values, self.leaf.low), self.leaf.high))

    def decode(self, actions: Array) -> Sequence[Any]:
        """Environment actions, each ready for `env.step`."""
        if self.sort == "discrete":
            chosen: list[Any] = (actions if self._plain else self.decode_batch(actions)).tolist()
            return chosen
        batch = self.decode_batch(actions)
        return [batch[position, ...] for position in range(len(batch))]

    def encode_batch(self, values: Any) -> Array:
        """The inverse of `decode_batch`."""
        columns = self.leaf.encode_batch(values, strict=not self.continuous)
        if self.continuous:
            columns = (columns - self.centre) / np.where(self.radius > 0, self.radius, 1.0)
        return columns.astype(self.dtype).reshape(len(columns), *self.shape)

    def encode_mask(self, mask: Any) -> Array:
        """`read_mask`, for a state that needs an action. MLflow models of version 1 call it."""
        allowed = self.read_mask(mask)
        if not self.allows_some(allowed):
            raise InputError("action_mask allows no action")
        return allowed

    def read_mask(self, mask: Any, name: str = "action_mask") -> Array:
        """A mask as Gymnasium's `sample` takes it, or flat, as `n_actions` booleans."""
        if type(mask) is np.ndarray and mask.ndim == 1 and mask.dtype.kind != "O":
            return self._read_entries(mask, name)
        return self._read_entries(self._join(_vectors(mask), name), name)

    def read_masks(self, masks: Any, name: str = "action_mask") -> Array:
        """`read_mask` for masks stacked on a first axis. A tuple has a stack for each choice."""
        if isinstance(masks, tuple) and self.sort == "multi-discrete":
            return self._read_entries(self._join([np.asarray(each) for each in masks], name), name)
        stack = np.asarray(masks)
        return self._read_entries(stack.reshape(len(stack), math.prod(stack.shape[1:])), name)

    def allows_some(self, allowed: Array) -> bool:
        """Whether each choice has an action left, in one row of booleans."""
        if self.sort == "discrete":
            return bool(np.count_nonzero(allowed))
        return all(np.count_nonzero(allowed[block]) for block in self.blocks)

    def dead_ends(self, allowed: Array) -> Array:
        """The rows of booleans in which some choice has no action left."""
        ends: Array = ~np.all([allowed[:, block].any(axis=1) for block in self.blocks], axis=0)
        return ends

    def _join(self, parts: list[Array], name: str) -> Array:
        lengths = [part.shape[-1] for part in parts]
        by_choice = len(parts) > 1 and isinstance(self.space, spaces.MultiDiscrete)
        if by_choice and lengths != self.sizes:
            raise InputError(f"{name} has parts of {lengths} entries, not {self.sizes}")
        return np.concatenate(parts, axis=-1)

    def _read_entries(self, entries: Array, name: str) -> Array:
        if entries.dtype.kind not in "biuf":
            raise InputError(f"{name} is not an array of numbers: {entries.ravel()[:3].tolist()}")
        count, binary = entries.shape[-1], isinstance(self.space, spaces.MultiBinary)
        if binary and count == self.width:
            # Booleans would be meant as "may be switched on", which is 2 here.
            if entries.dtype == bool or not np.isin(entries, (0, 1, 2)).all():
                raise InputError(
                    f"{name} holds {np.unique(entries)[:5].tolist()}. For MultiBinary actions, "
                    "give each entry 0 (must be 0), 1 (must be 1) or 2 (free)"
                )
            pairs = np.stack([entries != 1, entries != 0], axis=-1)
            return pairs.reshape(*entries.shape[:-1], self.n_actions)
        if count != self.n_actions:
            wanted = self.width if binary else self.n_actions
            raise InputError(f"{name} has {count} entries, not {wanted}: one for each action")
        allowed = entries.astype(bool)
        # Comparing bytes settles the usual mask in a tenth of the time.
        if allowed.tobytes() != entries.tobytes() and (wrong := allowed != entries).any():
            raise InputError(
                f"{name} holds {entries[wrong][0]}. Give each action 1 if it is allowed, or else 0"
            )
        return allowed

    def sample(self, count: int, rng: Rng, masks: Array | None = None) -> Array:
        """Uniformly random learner actions."""
        if self.continuous:
            return rng.uniform(-1, 1, (count, self.width)).astype(self.dtype)
        if masks is None:
            sizes = self.sizes if self.shape else self.n_actions  # A number is far quicker.
            choices = rng.integers(sizes, size=(count, self.width))
        else:
            choices = np.stack([sample_rows(masks[:, block], rng) for block in self.blocks], 1)
        return choices.reshape(count, *self.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Decoder) and self.space == other.space

    def __hash__(self) -> int:
        return self.width

    def __str__(self) -> str:
        return f"Box{self.leaf.shape}" if self.continuous else str(self.space)


def _vectors(mask: Any) -> list[Array]:
    """The innermost sequences, in order."""
    ragged = isinstance(mask, np.ndarray) and mask.dtype.kind == "O" and mask.ndim
    items = mask if ragged or isinstance(mask, tuple | list) else np.asarray(mask).tolist()
    if not (ragged or isinstance(items, tuple | list)):
        return [np.asarray([items])]
    if any(isinstance(item, tuple | list) or np.ndim(item) for item in items):
        return [vector for item in items for vector in _vectors(item)]
    return [np.asarray(list(items))]
