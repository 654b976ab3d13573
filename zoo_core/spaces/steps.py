"""Observations that show the step of an episode with a deadline, as their first column."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from zoo_core.errors import InputError

STEP, STATE = "step", "state"


class StepCount(spaces.Box):
    """The steps taken so far, up to the deadline. It is stored as a plain Box."""


def with_step(space: Space[Any], deadline: int) -> spaces.Dict:
    """A Dict keeps its own keys, so that an `action_mask` among them is still found."""
    keyed = space.spaces if isinstance(space, spaces.Dict) else {STATE: space}
    if STEP in keyed:
        raise InputError(
            f"A deadline adds the key {STEP!r} to the observation, which has one already. "
            "Rename that key, or drop it with --wrap FilterObservation."
        )
    return spaces.Dict([(STEP, StepCount(0, deadline, (), np.int64)), *keyed.items()])


def without_step(space: Space[Any]) -> Space[Any]:
    """The inverse of `with_step`, also where that is the first part of a Tuple."""
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([without_step(space[0]), *space.spaces[1:]])
    assert isinstance(space, spaces.Dict)
    _, *rest = space.spaces.items()
    return space[STATE] if [key for key, _ in rest] == [STATE] else spaces.Dict(rest)


def add_step(state: Any, step: Any, space: Space[Any]) -> dict[str, Any]:
    """An observation, or a batch, of `with_step(space)` from one of `space`."""
    return {STEP: step, **(state if isinstance(space, spaces.Dict) else {STATE: state})}


def drop_step(observation: Mapping[str, Any], space: Space[Any]) -> Any:
    """The inverse of `add_step`."""
    keyed = isinstance(space, spaces.Dict)
    return {k: v for k, v in observation.items() if k != STEP} if keyed else observation[STATE]
