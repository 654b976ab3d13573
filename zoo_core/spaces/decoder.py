"""From arrays to any action space."""

import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from gymnasium import Space, spaces

from zoo_core.arrays import Array, Rng, sample_rows
from zoo_core.errors import InputError
from zoo_core.parts import Part
from zoo_core.plugin import ActionKind
from zoo_core.spaces.description import describe, rebuild
from zoo_core.spaces.leaves import leaves_of


class Decoder(Part):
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
        """An `info["action_mask"]`, indexed from zero, as `n_actions` booleans."""
        if isinstance(mask, tuple):
            mask = np.concatenate([np.ravel(part) for part in mask])
        flat = np.array(mask, bool).ravel()
        if len(flat) != self.n_actions:
            raise InputError(f"action_mask has {len(flat)} entries, not {self.n_actions}")
        for block in self.blocks:
            if not np.count_nonzero(flat[block]):
                raise InputError("action_mask allows no action")
        return flat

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

    def fields(self) -> dict[str, Any]:
        """The space, as a tree."""
        return describe(self.space)

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `fields`."""
        return cls(rebuild(fields))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Decoder) and self.space == other.space

    def __hash__(self) -> int:
        return self.width

    def __str__(self) -> str:
        return f"Box{self.leaf.shape}" if self.continuous else str(self.space)
