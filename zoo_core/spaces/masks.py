"""The action masks of training, so that a saved policy keeps to them."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from gymnasium.spaces import Dict

from zoo_core.arrays import Array
from zoo_core.errors import InputError
from zoo_core.spaces.decoder import Decoder
from zoo_core.spaces.encoder import MASK_KEY as MASK_KEY
from zoo_core.spaces.encoder import Encoder
from zoo_core.spaces.leaves import Path
from zoo_core.spaces.pair import Spaces
from zoo_core.storage.migrations import added
from zoo_core.storage.parts import Part

NAME = f"observation[{MASK_KEY!r}]"
MAX_CELLS = 10**7


class ObservedMasks:
    """The masks that observations carry under the key `action_mask`."""

    def __init__(self, decoder: Decoder, blocks: dict[Path, slice]) -> None:
        self.decoder = decoder
        self.columns = [column for at in blocks.values() for column in range(at.start, at.stop)]
        self.pieces = _pieces(decoder, blocks)
        """The parts of the action, each with the columns of its mask, or none if it is free."""

    @classmethod
    def of(cls, spaces: Spaces) -> "ObservedMasks | None":
        """None if there is no such key, or nothing to mask."""
        layout = spaces.observations.layout
        blocks = {leaf.path[1:]: at for leaf, at in layout if leaf.path[:1] == (MASK_KEY,)}
        return cls(spaces.actions, blocks) if blocks and not spaces.actions.continuous else None

    def __call__(self, observations: Array) -> Array:
        """The mask in each row."""
        masks = [_read(decoder, observations, blocks) for decoder, blocks in self.pieces]
        return masks[0] if len(masks) == 1 else np.hstack(masks)


def _pieces(decoder: Decoder, blocks: dict[Path, slice]) -> list[tuple[Decoder, list[slice]]]:
    """Masks go by the keys of Dict actions, whatever their order, and otherwise end to end."""
    parts = zip(decoder.leaves, decoder.parts, strict=True)
    choices = {leaf.path: part for leaf, (part, _) in parts if not part.continuous}
    owners = {
        path: next((own for own in choices if path[: len(own)] == own), None) for path in blocks
    }
    stray = [path for path, own in owners.items() if own is None]
    if not stray:
        return [(p, [blocks[b] for b in blocks if owners[b] == own]) for own, p in choices.items()]
    if stray[0] and isinstance(decoder.space, Dict) and not isinstance(stray[0][0], int):
        raise InputError(f"{NAME}{list(stray[0])} is for none of the choices of {decoder}.")
    return [(decoder, list(blocks.values()))]


def _read(decoder: Decoder, observations: Array, blocks: list[slice]) -> Array:
    if not blocks:
        return np.ones((len(observations), decoder.n_actions), bool)
    parts = tuple(observations[:, block] for block in blocks)
    by_choice = len(parts) > 1 and decoder.sort != "discrete"
    return decoder.read_masks(parts if by_choice else np.concatenate(parts, axis=1), NAME)


@dataclass(eq=False)
class KnownMasks(Part):
    """A mask per state, with an empty row for an unvisited state.

    There is no table if states cannot be numbered, or one state has shown two masks. Then the
    caller has to give the mask, unless the observation has it.
    """

    kind = "known-masks"
    migrations: ClassVar = {"observed-masks": added(decoder=None)}

    encoder: Encoder
    table: Array | None
    decoder: Decoder | None = None
    """Set for as long as every mask has been the one in its observation."""

    @classmethod
    def empty(cls, spaces: Spaces) -> "KnownMasks":
        """Before any mask is recorded."""
        n_states, n_actions = spaces.observations.n_states, spaces.actions.n_actions
        if ObservedMasks.of(spaces):
            return cls(spaces.observations, None, spaces.actions)
        if n_states is None or n_states * n_actions > MAX_CELLS:
            return cls(spaces.observations, None)
        return cls(spaces.observations, np.zeros((n_states, n_actions), bool))

    @property
    def observed(self) -> ObservedMasks | None:
        """What reads the mask from an observation, if that is enough."""
        return ObservedMasks.of(Spaces(self.encoder, self.decoder)) if self.decoder else None

    def record(self, observations: Array, masks: Array) -> None:
        """Remember these masks."""
        if (observed := self.observed) and not np.array_equal(observed(observations), masks):
            self.decoder = None
        if self.table is not None:
            states = self.encoder.indices(observations)
            new = ~self.table[states].any(axis=1)
            self.table[states[new]] = masks[new]
            if not np.array_equal(self.table[states], masks):
                self.table = None

    def __call__(self, observations: Array) -> Array:
        """The masks of these states. An unvisited state, or a dead end, allows every action."""
        if observed := self.observed:
            allowed = observed(observations)
            allowed[observed.decoder.dead_ends(allowed)] = True
            return allowed
        if self.table is None:
            raise InputError(
                "This policy was trained with action masks and needs the current one: "
                'call policy(observation, mask), with info["action_mask"] or env.action_masks().'
            )
        masks: Array = self.table[self.encoder.indices(observations)]
        masks[~masks.any(axis=1)] = True
        return masks
