"""Environments side by side, however they are stepped, and the episodes that end in them."""

import math
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zoo_core.arrays import Array, Rng, Tree, require_memory
from zoo_core.envs.global_generators import Streams
from zoo_core.envs.transitions import Transitions
from zoo_core.mdp import MDP

MOST_INFO_FIELDS = 64
NUMBERS = (int, float, np.integer, np.floating, np.bool_)


@dataclass
class Tally:
    """The episodes that ended: their returns, lengths, and the numbers in their last `info`."""

    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    infos: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def add(self, total: float, length: int, info: Mapping[str, Any] | None) -> None:
        """One episode."""
        self.returns.append(total)
        self.lengths.append(length)
        for key, value in info.items() if isinstance(info, Mapping) else ():
            if isinstance(value, NUMBERS):
                self.add_info(key, [float(value)])

    def add_info(self, key: object, values: Iterable[float]) -> None:
        """A field of several episodes."""
        if key in self.infos or len(self.infos) < MOST_INFO_FIELDS:
            self.infos[str(key)].extend(filter(math.isfinite, values))

    def clear(self) -> None:
        """Forget them, in place."""
        for each in (self.returns, self.lengths, self.infos):
            each.clear()


def info_means(infos: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """Over the episodes that had each field, under names that MLflow accepts."""
    return {
        re.sub(r"[^\w-]+", "_", key)[:100] or "_": math.fsum(v / len(values) for v in values)
        for key, values in infos.items()
        if values
    }


@dataclass
class Setup:
    """What every kind of `Environments` is given."""

    mdp: MDP
    rng: Rng
    """For the seeds of episodes."""
    streams: Streams
    """The environments are used within its scope."""
    limit: int
    """The step at which an episode is truncated."""
    notes: list[str]
    tally: Tally
    replayable: bool = True
    """False for an evaluation, which is never resumed."""

    def new_seed(self) -> int:
        """For an episode."""
        return int(self.rng.integers(2**31))


class Environments(ABC):
    """Each *slot* holds one episode after another. Call `restart` before the first `step`."""

    masks: Array | None = None
    """What each slot allows now, if the MDP has action masks."""
    shown: Array | None = None
    """While some slots stand in for others, the slot whose state each one shows."""
    failed_slot = 0
    """Where the last `EnvironmentFault` arose, if that is known."""

    def __init__(self, setup: Setup, count: int) -> None:
        self.setup, self.count = setup, count
        encoder = setup.mdp.spaces.observations
        require_memory(count * (encoder.width * 8 + 10_000), f"{count:,} environments")
        self.observations: Array = np.zeros((count, encoder.width), encoder.dtype)
        """Where each slot is now. It is written in place."""

    @abstractmethod
    def restart(self, count: int | None = None) -> None:
        """Begin an episode in every slot, or at least in the first `count`."""

    @abstractmethod
    def step(self, batch: Transitions, start: int, running: Array | None = None) -> None:
        """Take the actions in the rows of `batch` from `start`, and write what followed.

        A slot whose episode ends begins another. With `running`, only those slots count, and a
        slot whose episode has ended is not among them again until `restart`.
        """

    @abstractmethod
    def position(self) -> dict[str, Tree]:
        """What `replay` needs."""

    @abstractmethod
    def replay(self, position: Mapping[str, Tree]) -> Sequence[int]:
        """Return to a position. Gives the slots that did not repeat themselves, and start anew."""

    def close(self) -> None:  # noqa: B027 - a generative model holds nothing.
        """Close the environments."""
