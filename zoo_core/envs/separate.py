"""Environments that are stepped one at a time, in this process."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, cast

import numpy as np
from gymnasium.spaces import Discrete

from zoo_core.arrays import Array, Tree
from zoo_core.envs.environments import Environments, Setup
from zoo_core.envs.episode import Episode, masks_of
from zoo_core.envs.transitions import Transitions
from zoo_core.errors import EnvironmentFault

Seeds: TypeAlias = Mapping[int, int]
"""For each slot that begins an episode, its seed."""


class Separate(Environments):
    """Each episode has a seed of its own. `first` numbers the slots, if they are part of more."""

    def __init__(self, setup: Setup, count: int, first: int = 0) -> None:
        super().__init__(setup, count)
        self._decode = setup.mdp.spaces.actions.decode
        self._episodes: list[Episode] = []
        try:
            self._open(first)
        except BaseException:
            self.close()
            raise

    def _open(self, first: int) -> None:
        for slot in range(self.count):
            self._episodes.append(Episode(self.setup, self.observations, slot, first + slot))

    def restart(self, count: int | None = None, same_start: bool = False) -> None:
        """With `same_start`, all begin from one seed. Otherwise an untouched episode is kept."""
        shared = self.setup.new_seed() if same_start else None
        slots = [at for at, fresh in enumerate(self.untouched()[:count]) if same_start or not fresh]
        self.reset({at: self.setup.new_seed() if shared is None else shared for at in slots})

    def step(self, batch: Transitions, start: int, running: Array | None = None) -> None:
        """The hot loop of every online learner."""
        if (ended := self.advance(batch, start, running)) and self.setup.replayable:
            self.reset({slot: self.setup.new_seed() for slot in ended})

    def alone(
        self, actor: Callable[[Array, Array | None], Any], batch: Transitions
    ) -> Callable[[int], None] | None:
        """A function that records a state, asks the actor and does `step`, for a row of `batch`.

        There is one only for a single environment with numbered actions. It writes plain numbers,
        since slices of one row would cost as much as a simple environment's step.
        """
        space = self.setup.mdp.spaces.actions.space
        if self.count != 1 or type(space) is not Discrete or space.start:
            return None
        [episode], here, masks = self._episodes, self.observations, batch.masks
        arrays = here, batch.observations, batch.next_observations
        (row, before, after), size = (each.data.cast("B") for each in arrays), here.nbytes
        actions, rewards = batch.actions.data, cast("memoryview[float]", batch.rewards.data)

        def play(at: int) -> None:
            before[place := slice(at * size, (at + 1) * size)] = row
            if masks is not None:
                masks[at] = episode.mask
            if type(action := actor(here, self.masks)) is not int:
                action = int(np.asarray(action).item())
            actions[at] = action
            rewards[at], terminated, truncated = episode.step(action)
            after[place] = row
            if self.masks is not None and batch.next_masks is not None:
                batch.next_masks[at] = self.masks[0] = episode.mask
            if terminated or truncated:
                batch.terminated[at], batch.truncated[at] = terminated, truncated
                self.reset({0: self.setup.new_seed()})

        return play

    def position(self) -> dict[str, Tree]:
        """The seed and the actions of each episode."""
        return {"episodes": [episode.position() for episode in self._episodes]}

    def replay(self, position: Mapping[str, Tree]) -> Sequence[int]:
        """Repeat each episode so far."""
        lost = self.repeat(position["episodes"])
        self.reset({slot: self.setup.new_seed() for slot in lost})
        return lost

    def untouched(self) -> list[bool]:
        """Which slots are at the start of an episode."""
        return [episode.length == 0 for episode in self._episodes]

    def reset(self, seeds: Seeds) -> None:
        """Begin these episodes."""
        uneven = False
        for slot, seed in seeds.items():
            self.failed_slot, episode = slot, self._episodes[slot]
            episode.reset(seed)
            if self.masks is not None and episode.mask is not None:
                self.masks[slot] = episode.mask
            elif self.masks is not None or episode.mask is not None:
                uneven = True
        if uneven:
            self.masks = masks_of(self._episodes)

    def advance(self, batch: Transitions, start: int, running: Array | None) -> list[int]:
        """`step`, but it gives the slots whose episodes ended, and leaves them so."""
        stop, masks, episodes = start + self.count, self.masks, self._episodes
        chosen, ended = self._decode(batch.actions[start:stop]), []
        try:
            for episode in episodes if running is None else [episodes[i] for i in running.tolist()]:
                slot = episode.slot
                batch.rewards[start + slot], terminated, truncated = episode.step(chosen[slot])
                if masks is not None:
                    masks[slot] = episode.mask
                if terminated or truncated:
                    batch.terminated[start + slot] = terminated
                    batch.truncated[start + slot] = truncated
                    ended.append(slot)
        except EnvironmentFault:
            self.failed_slot = slot
            raise
        batch.next_observations[start:stop] = self.observations
        if batch.next_masks is not None:
            batch.next_masks[start:stop] = masks
        return ended

    def repeat(self, positions: Sequence[Tree]) -> list[int]:
        """Replay each episode, and give the slots in which that led elsewhere."""
        pairs = zip(self._episodes, positions, strict=False)
        lost = [episode.slot for episode, position in pairs if not episode.replay(position)]
        self.masks = masks_of(self._episodes)
        return lost

    def close(self) -> None:
        """Close each environment."""
        while self._episodes:
            self._episodes.pop().env.close()
