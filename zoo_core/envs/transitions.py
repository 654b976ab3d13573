"""Experience, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from zoo_core.arrays import Array
from zoo_core.spaces.pair import Spaces
from zoo_core.storage.parts import Part


@dataclass(eq=False)
class Transitions(Part):
    """A batch of steps, in the rows and learner actions of some `Spaces`.

    `next_observations` is always the true successor, never the start of the next episode. A
    learner bootstraps from it unless `terminated`; `truncated` only says that the record stops.
    """

    kind = "transitions"

    observations: Array
    actions: Array
    rewards: Array
    next_observations: Array
    terminated: Array
    truncated: Array
    masks: Array | None = None
    """The allowed actions, `(n, n_actions)`, where the MDP restricts them."""
    next_masks: Array | None = None
    """All true after a termination."""
    propensities: Array | None = None
    """The probability of each action under the policy that took it, where known."""
    memories: Array | None = None
    """What an actor with memory held before it saw each observation."""
    times: Array | None = None
    """The step of each within its episode, after `OnlineSource.count_times`."""

    @classmethod
    def empty(
        cls, count: int, spaces: Spaces, with_masks: bool = False, memory_size: int = 0
    ) -> "Transitions":
        """Zeroed room for `count` steps."""
        encoder, decoder = spaces.observations, spaces.actions
        return cls(
            observations=np.zeros((count, encoder.width), encoder.dtype),
            actions=np.zeros((count, *decoder.shape), decoder.dtype),
            rewards=np.zeros(count),
            next_observations=np.zeros((count, encoder.width), encoder.dtype),
            terminated=np.zeros(count, bool),
            truncated=np.zeros(count, bool),
            masks=np.ones((count, decoder.n_actions), bool) if with_masks else None,
            next_masks=np.ones((count, decoder.n_actions), bool) if with_masks else None,
            memories=np.zeros((count, memory_size), np.float32) if memory_size else None,
        )

    @classmethod
    def concatenate(cls, batches: Sequence["Transitions"]) -> "Transitions":
        """One batch after another."""
        present = batches[0].arrays()
        return cls(**{n: np.concatenate([getattr(b, n) for b in batches]) for n in present})

    def by_trajectory(self, owners: Array) -> "Transitions":
        """A copy with one trajectory after another, each marked as ended at its last step.

        `owners` numbers the trajectory of each step, from 0 and with no gaps.
        """
        batch = self[np.argsort(owners, kind="stable")]
        last = np.cumsum(np.bincount(owners)) - 1
        batch.truncated[last] = ~batch.terminated[last]
        return batch

    def arrays(self) -> dict[str, Array]:
        """The fields that are present, by name."""
        return {name: array for name, array in vars(self).items() if array is not None}

    def check(self, spaces: Spaces) -> None:
        """Raise a ValueError unless the shapes, actions and categories are those of `spaces`."""
        encoder, decoder = spaces.observations, spaces.actions
        like = Transitions.empty(0, spaces, with_masks=True)
        for name, array in self.arrays().items():
            shape = (len(self), *np.shape(getattr(like, name))[1:])
            if array.shape != shape:
                raise ValueError(f"its {name} have shape {array.shape}, not {shape}")
        sizes = {at: encoder.high[at] + 1 for at in np.flatnonzero(encoder.categorical).tolist()}
        choices = dict(zip(decoder.choice_columns.tolist(), decoder.sizes, strict=True))
        for name, rows, limits in (
            ("actions", self.actions.reshape(-1, decoder.width), choices),
            ("observations", self.observations, sizes),
            ("next observations", self.next_observations, sizes),
        ):
            if not all(np.all((rows[:, at] >= 0) & (rows[:, at] < n)) for at, n in limits.items()):
                raise ValueError(f"some of its {name} are outside {spaces}")

    @property
    def ended(self) -> Array:
        """Where an episode stops, for either reason."""
        return self.terminated | self.truncated

    def __len__(self) -> int:
        return len(self.rewards)

    def __getitem__(self, selection: slice | Array) -> "Transitions":
        return Transitions(**{name: array[selection] for name, array in self.arrays().items()})
