"""The action masks that training saw, so that a saved policy keeps to them."""

from dataclasses import dataclass

import numpy as np

from zoo_core.arrays import Array
from zoo_core.errors import InputError
from zoo_core.parts import Part
from zoo_core.spaces import Encoder, Spaces

MAX_CELLS = 10**7


@dataclass(eq=False)
class KnownMasks(Part):
    """A mask per state, with an empty row for a state never seen.

    There is no table if states cannot be numbered, or one state has shown two masks. Then the
    caller has to give the mask.
    """

    kind = "known-masks"

    encoder: Encoder
    table: Array | None

    @classmethod
    def empty(cls, spaces: Spaces) -> "KnownMasks":
        """Before anything was seen."""
        n_states, n_actions = spaces.observations.n_states, spaces.actions.n_actions
        if n_states is None or n_states * n_actions > MAX_CELLS:
            return cls(spaces.observations, None)
        return cls(spaces.observations, np.zeros((n_states, n_actions), bool))

    def record(self, observations: Array, masks: Array) -> None:
        """Remember these masks."""
        if self.table is not None:
            states = self.encoder.indices(observations)
            new = ~self.table[states].any(axis=1)
            self.table[states[new]] = masks[new]
            if not np.array_equal(self.table[states], masks):
                self.table = None

    def __call__(self, observations: Array) -> Array:
        """The masks of these states. One never seen allows everything."""
        if self.table is None:
            raise InputError(
                "This policy was trained with action masks and needs the current one: "
                'call policy(observation, info["action_mask"]).'
            )
        masks: Array = self.table[self.encoder.indices(observations)]
        masks[~masks.any(axis=1)] = True
        return masks
