"""From arrays to any action space."""

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from zoo_core.arrays import FEW, Array, Rng, Tiled, sample_rows
from zoo_core.errors import InputError
from zoo_core.plugin import ActionKind
from zoo_core.spaces import mask_forms
from zoo_core.spaces.description import SpacePart
from zoo_core.spaces.encoder import Encoder, assemble, pick
from zoo_core.spaces.leaves import Leaf


class Decoder(SpacePart):
    """Turns the actions that learners choose into actions that the environment accepts.

    | `sort` | A batch of learner actions |
    |---|---|
    | discrete | `(n,)` integers from 0 to `n_actions - 1` |
    | multi-discrete | `(n, width)` integers, each from 0 to its entry of `sizes` - 1 |
    | continuous | `(n, width)` floats; -1 and 1 are the bounds, and the rest is clipped |
    | unbounded | the same, in the environment's own units where a bound is missing |
    | mixed | `(n, width)` floats, which `split` parts into `choices` and `amounts` |

    The columns of a Dict or Tuple are those of its `parts`, end to end.
    """

    kind = "decoder"

    def __init__(self, space: Space[Any]) -> None:
        self.space = space
        self.encoder = encoder = Encoder(space, "action")
        """Holds the environment's actions as they are, with no scaling."""
        self.nested = isinstance(space, spaces.Dict | spaces.Tuple)
        self.leaves, self.width = encoder.leaves, encoder.width
        low, high, widths = encoder.low, encoder.high, [leaf.width for leaf in self.leaves]
        real = np.repeat([isinstance(leaf.space, spaces.Box) for leaf in self.leaves], widths)
        self.choice_columns, self.amount_columns = np.flatnonzero(~real), np.flatnonzero(real)
        self.continuous = bool(real.all())
        """Whether there are only amounts, and so no masks."""
        bounded = np.isfinite(low) & np.isfinite(high)
        self.sort: ActionKind
        if self.continuous:
            self.sort = "continuous" if bounded.all() else "unbounded"
        elif real.any():
            self.sort = "mixed"
        else:
            self.sort = "multi-discrete" if self.nested or self.leaf.shape else "discrete"
        self.shape = () if self.sort == "discrete" else (self.width,)
        self.dtype = np.dtype(np.float32 if real.any() else np.int64)
        self.sizes = [int(top) + 1 for top in high[~real]]
        self.n_actions = sum(self.sizes)
        """The number of discrete actions; for several choices, the sum of their sizes."""
        edges = [0, *itertools.accumulate(self.sizes)]
        self.blocks = [slice(*pair) for pair in itertools.pairwise(edges)]
        """Where each choice lies in a row of logits, probabilities or a mask."""
        bottom, top = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
        self.centre: Array = (top + bottom) / 2
        # Rounding gives the end values of an integer Box the same share as the others.
        whole = np.repeat([leaf.integral for leaf in self.leaves], widths)
        self.radius: Array = (top - bottom) / 2 + 0.5 * (bounded & whole)
        self._scaling = Tiled(self.centre, self.radius, low, high)
        vector = isinstance(space, spaces.Box) and len(space.shape) == 1 and not whole.any()
        few = np.column_stack(self._scaling.rows).tolist() if vector and self.width <= FEW else []
        self._reals = list(enumerate(few))
        self._plain = isinstance(space, spaces.Discrete) and space.start == 0
        self._bits = self.width if isinstance(space, spaces.MultiBinary) else None

    @cached_property
    def leaf(self) -> Leaf:
        """The simple space of actions that are no Dict or Tuple."""
        if self.nested:
            raise InputError(f"This needs actions in one simple space, and they are {self}.")
        return self.leaves[0]

    @cached_property
    def parts(self) -> list[tuple["Decoder", slice]]:
        """A decoder for each simple space, with its columns."""
        layout = self.encoder.layout
        return [(Decoder(leaf.space) if self.nested else self, at) for leaf, at in layout]

    @cached_property
    def choices(self) -> "Decoder":
        """The multi-discrete part of mixed actions."""
        return Decoder(spaces.Tuple(part.space for part, _ in self.parts if not part.continuous))

    @cached_property
    def amounts(self) -> "Decoder":
        """The continuous part of mixed actions."""
        return Decoder(spaces.Tuple(part.space for part, _ in self.parts if part.continuous))

    def split(self, actions: Array) -> tuple[Array, Array]:
        """The learner actions of `choices` and of `amounts`. Either may have no columns."""
        rows = actions.reshape(len(actions), self.width)
        return rows[:, self.choice_columns].astype(np.int64), rows[:, self.amount_columns]

    def join(self, choices: Array, amounts: Array) -> Array:
        """The inverse of `split`."""
        actions = np.empty((len(choices), self.width), self.dtype)
        actions[:, self.choice_columns], actions[:, self.amount_columns] = choices, amounts
        return actions.reshape(len(actions), *self.shape)

    def slots(self, actions: Array) -> Array:
        """Where each choice of each action lies in a mask."""
        return self.split(actions)[0] + np.array([block.start for block in self.blocks], np.int64)

    def clip(self, actions: Array) -> Array:
        """Amounts within -1 and 1, if they are all bounded."""
        if self.sort == "mixed":
            choices, amounts = self.split(actions)
            return self.join(choices, self.amounts.clip(amounts))
        return actions.clip(-1, 1) if self.sort == "continuous" else actions

    def decode_batch(self, actions: Array) -> Any:
        """Environment actions, stacked on a first axis; a dict or tuple of stacks, if nested."""
        if self.nested:
            return assemble(self.space, (p.decode_batch(actions[:, at]) for p, at in self.parts))
        leaf = self.leaves[0]
        if self._plain:
            return actions.astype(leaf.dtype).reshape(len(actions))
        rows = actions.reshape(len(actions), self.width)
        if not self.continuous:
            return leaf.decode(rows)
        centre, radius, low, high = self._scaling[len(rows)]
        values = centre + radius * rows.astype(np.float64)
        if leaf.integral:
            values = np.rint(values)
        return leaf.decode(np.minimum(np.maximum(values, low), high))

    def decode(self, actions: Array) -> Sequence[Any]:
        """Environment actions, each ready for `env.step`."""
        if self.nested:
            each = zip(*(part.decode(actions[:, at]) for part, at in self.parts), strict=True)
            return [assemble(self.space, iter(values)) for values in each]
        if self.sort == "discrete":
            plain = self._plain and actions.ndim == 1
            chosen: list[Any] = (actions if plain else self.decode_batch(actions)).tolist()
            return chosen
        if self._reals and actions.size <= FEW and actions.shape[1:] == self.shape:
            return self._few_reals(actions)
        batch = self.decode_batch(np.ascontiguousarray(actions))
        return [batch[at, ...] for at in range(len(batch))]

    def _few_reals(self, actions: Array) -> list[Array]:
        for row in (rows := actions.tolist()):
            for at, (centre, radius, low, high) in self._reals:
                value = centre + radius * row[at]
                row[at] = low if value < low else high if value > high else value
        return list(np.array(rows, self.leaf.dtype))

    def encode_batch(self, values: Any) -> Array:
        """The inverse of `decode_batch`."""
        columns = [
            part._scaled(leaf.encode_batch(pick(values, leaf), strict=not part.continuous))  # noqa: SLF001
            for leaf, (part, _) in zip(self.leaves, self.parts, strict=True)
        ]
        return np.hstack(columns).astype(self.dtype).reshape(len(columns[0]), *self.shape)

    def encode(self, values: Sequence[Any]) -> Array:
        """The inverse of `decode`."""
        stacks = ([pick(value, leaf) for value in values] for leaf in self.leaves)
        return self.encode_batch(assemble(self.space, stacks)).reshape(len(values), *self.shape)

    def to_columns(self, actions: Array) -> list[Array]:
        """An array for each of `width` values, in the user's own labels and units."""
        count, rows = len(actions), actions.reshape(len(actions), self.width)
        stacks = (p.decode_batch(rows[:, at]).reshape(count, p.width) for p, at in self.parts)
        return [column for stack in stacks for column in stack.T]

    def from_columns(self, columns: Sequence[Array]) -> Array:
        """The inverse of `to_columns`."""
        layout = self.encoder.layout
        stacks = (np.stack(columns[at], 1).reshape(-1, *leaf.shape) for leaf, at in layout)
        return self.encode_batch(assemble(self.space, stacks))

    def plain(self, action: Array) -> Any:
        """One learner action in Python's own numbers and lists. A Dict or Tuple is one list."""
        if self.nested:
            return [column.tolist()[0] for column in self.to_columns(action[None])]
        return self.decode_batch(action[None]).tolist()[0]

    def _scaled(self, columns: Array) -> Array:
        if not self.continuous:
            return columns
        return np.asarray((columns - self.centre) / np.where(self.radius > 0, self.radius, 1.0))

    def encode_mask(self, mask: Any) -> Array:
        """`read_mask`, for a state that needs an action. MLflow models of version 1 call it."""
        allowed = self.read_mask(mask)
        if not self.allows_some(allowed):
            raise InputError("action_mask allows no action")
        return allowed

    def read_mask(self, mask: Any, name: str = "action_mask") -> Array:
        """A mask as Gymnasium's `sample` takes it, or flat, as `n_actions` booleans."""
        if type(mask) is not np.ndarray or mask.ndim != 1 or mask.dtype.kind == "O":
            if mask_forms.follows(self.space, mask):
                return self._by_part(Decoder.read_mask, mask, name)
            mask = self._join(mask_forms.vectors(mask), name)
        return mask_forms.booleans(mask, name, self.n_actions, self._bits)

    def read_masks(self, masks: Any, name: str = "action_mask") -> Array:
        """`read_mask` for masks stacked on a first axis. A tuple has a stack for each choice."""
        if isinstance(masks, dict | tuple) and mask_forms.follows(self.space, masks):
            return self._by_part(Decoder.read_masks, masks, name)
        if isinstance(masks, tuple) and self.sort != "discrete":
            entries = self._join([np.asarray(each) for each in masks], name)
        else:
            entries = mask_forms.flat_rows(masks)
        return mask_forms.booleans(entries, name, self.n_actions, self._bits)

    def _by_part(self, read: Callable[..., Array], mask: Any, name: str) -> Array:
        parts = [part for part, _ in self.parts if not part.continuous]
        given = zip(parts, mask_forms.leaf_masks(self.space, mask, name), strict=True)
        found = [None if own is None else read(part, own, where) for part, (own, where) in given]
        rows = next((each.shape[:-1] for each in found if each is not None), ())
        free = (np.ones((*rows, part.n_actions), bool) for part in parts)
        return np.hstack([a if b is None else b for a, b in zip(free, found, strict=True)])

    def _join(self, parts: list[Array], name: str) -> Array:
        lengths = [part.shape[-1] for part in parts]
        by_choice = len(parts) > 1 and (self.nested or isinstance(self.space, spaces.MultiDiscrete))
        if by_choice and lengths != self.sizes:
            raise InputError(f"{name} has parts of {lengths} entries, not {self.sizes}")
        return np.concatenate(parts, axis=-1)

    def allows_some(self, allowed: Array) -> bool:
        """Whether each choice has an action left, in one row of booleans."""
        if self.sort == "discrete":
            return bool(np.count_nonzero(allowed))
        return all(np.count_nonzero(allowed[block]) for block in self.blocks)

    def dead_ends(self, allowed: Array) -> Array:
        """The rows of booleans in which some choice has no action left."""
        ends: Array = ~np.all([allowed[:, block].any(axis=1) for block in self.blocks], axis=0)
        return ends

    def sample(self, count: int, rng: Rng, masks: Array | None = None) -> Array:
        """Uniformly random learner actions."""
        if self.continuous:
            return rng.uniform(-1, 1, (count, self.width)).astype(self.dtype)
        if self.sort == "mixed":
            return self.join(*(p.sample(count, rng, masks) for p in (self.choices, self.amounts)))
        if masks is None:
            sizes = self.sizes if self.shape else self.n_actions  # A number is far quicker.
            choices = rng.integers(sizes, size=(count, self.width))
        else:
            choices = np.stack([sample_rows(masks[:, block], rng) for block in self.blocks], 1)
        return choices.reshape(count, *self.shape)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Decoder) and self.encoder == other.encoder

    def __hash__(self) -> int:
        return self.width

    def __str__(self) -> str:
        if not self.nested:
            return str(self.encoder)
        paths = (".".join(map(str, leaf.path)) for leaf in self.leaves)
        parts = (f"{path}: {part}" for path, (part, _) in zip(paths, self.parts, strict=True))
        return f"{type(self.space).__name__}({', '.join(parts)})"
