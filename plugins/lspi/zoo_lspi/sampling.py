"""How LSTD and LSPI draw transitions."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from zoo_core import GenerativeSource, OnlineSource, Transitions
from zoo_core.arrays import Array, Rng, sample_rows
from zoo_core.errors import BudgetSpent

Chances: TypeAlias = Callable[[Array, Array | None], Array]
"""The probability of each action, for rows and their masks."""


def generate(source: GenerativeSource, chances: Chances, count: int, rng: Rng) -> Transitions:
    """Single steps from states all over the space."""
    if source.remaining == 0:
        raise BudgetSpent
    states = source.sample_states(min(count, source.remaining))
    batch = source.sample(states, sample_rows(chances(states, source.masks(states)), rng))
    return replace(batch, truncated=~batch.terminated)


def follow(
    source: OnlineSource,
    chances: Chances,
    count: int,
    burn_in: int,
    rng: Rng,
    episodes: int | None = None,
) -> Transitions:
    """Trajectories, one after another, each without its first `burn_in` steps.

    A trajectory starts with this call or with an episode, and its last step is marked as ended.
    """
    n_envs = source.n_envs
    batch = source.collect(
        lambda rows, masks: sample_rows(chances(rows, masks), rng),
        max(count // n_envs, 1),
        episodes=episodes,
    )
    positions = np.arange(len(batch))
    batch = batch[positions.reshape(-1, n_envs).T.ravel()]
    last = slice(len(batch) // n_envs - 1, None, len(batch) // n_envs)
    batch.truncated[last] = ~batch.terminated[last]
    starts = np.maximum.accumulate(positions * np.roll(batch.ended, 1))
    return batch[positions - starts >= burn_in] if burn_in else batch
