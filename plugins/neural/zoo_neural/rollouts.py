"""What an on-policy update learns from."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from zoo_core import Transitions
from zoo_core.arrays import Array


class Steps(NamedTuple):
    """What a policy's loss reads, with a row for each step: arrays, or tensors within `traced`."""

    states: Any
    """The networks' inputs."""
    masks: Any
    old: Any
    """The distribution that acted."""
    taken: Any
    """The actions, encoded for the head."""
    advantages: Any


@dataclass(eq=False)
class Rollout:
    """A batch, ready for an update. Values are in the critic's unit, `Agent.rewards.unit`."""

    batch: Transitions
    inputs: Array
    old: Array
    """The distribution that acted."""
    taken: Array
    """The actions, encoded for the head."""
    values: Array
    advantages: Array
    returns: Array
    """The critic's targets: values plus advantages."""

    def __len__(self) -> int:
        return len(self.inputs)

    def steps(self, advantages: Array) -> Steps:
        """With these weights for its actions."""
        return Steps(self.inputs, self.batch.masks, self.old, self.taken, advantages)
