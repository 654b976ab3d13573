"""Plays whole episodes of a policy, in environments that learning never touches."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from zoo_core.arrays import Array, Rng
from zoo_core.envs.environments import Environments, Setup, Tally, info_means
from zoo_core.envs.global_generators import Streams, seed_beside
from zoo_core.envs.opening import (
    is_batched,
    open_batched,
    open_separate,
    population,
    round_width,
    wave_size,
)
from zoo_core.envs.transitions import Transitions
from zoo_core.errors import EnvironmentFault
from zoo_core.mdp import MDP
from zoo_core.policy import Policy

WAVE = 10
MOST_EPISODES = 100
ENOUGH_STEPS = 30_000
"""Unless a number of episodes is asked for, no wave of them starts after this many steps."""
WAVE_STEPS = 500_000
"""The episodes of a wave share these, and each is cut at its share whatever the step limit."""
Spectator: TypeAlias = Callable[[Array, Transitions], None]
"""Sees each round: the numbers of the wave's episodes that stepped, and a transition for each."""


@dataclass(frozen=True)
class Returns:
    """The undiscounted return and the length of each episode played."""

    returns: Array
    lengths: Array
    cut: int = 0
    """How many episodes were stopped at `cut_at` steps, before the MDP's own end or limit."""
    cut_at: int = 0
    notes: Sequence[str] = ()
    infos: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """The numbers in the episodes' last `info`, by field."""
    cost: int = 0
    """In steps of learning. A round of a `VectorEnv` costs as much however few episodes run."""

    @property
    def info_means(self) -> dict[str, float]:
        """Of each field."""
        return info_means(self.infos)


def play(
    policy: Policy,
    mdp: MDP,
    rng: Rng,
    episodes: int | None = None,
    spectators: Sequence[Spectator] = (),
    wave_steps: int | None = None,
) -> Returns:
    """Run `episodes`, by default up to 100, side by side so that the policy acts in batches.

    Each ten share `wave_steps`. The `spectators` are called after every step.
    """
    wanted, streams = episodes or MOST_EPISODES, Streams(seed_beside(rng))
    limit = min(mdp.episode_limit, (wave_steps or WAVE_STEPS) // min(wanted, WAVE))
    setup = Setup(mdp, rng, streams, limit, [], Tally(), replayable=False)
    returns: list[float] = []
    lengths: list[int] = []
    envs: Environments | None = None
    cut = cost = 0
    try:
        with streams.scope(), contextlib.ExitStack() as opened:
            while len(returns) < wanted and (episodes or sum(lengths) < ENOUGH_STEPS):
                size = _wave_size(mdp, wanted - len(returns), None if episodes else lengths)
                count = min(size, wanted - len(returns))
                if envs is None or size > envs.count:
                    opened.close()
                    envs = (open_batched if is_batched(mdp, size) else open_separate)(setup, size)
                    opened.callback(envs.close)
                totals, steps, truncated = _play_wave(policy, envs, count, spectators)
                cut += int((truncated & (steps == limit)).sum()) * (limit != mdp.max_episode_steps)
                width = round_width(mdp)
                cost += int(steps.sum() if width == 1 else steps.max() * max(width, count))
                returns += totals.tolist()
                lengths += steps.tolist()
    except EnvironmentFault as fault:
        raise EnvironmentFault(f"{fault} (during evaluation)") from fault.__cause__
    infos = dict(setup.tally.infos)
    return Returns(np.array(returns), np.array(lengths), cut, limit, setup.notes, infos, cost)


def _wave_size(mdp: MDP, left: int, lengths: list[int] | None) -> int:
    """Given the `lengths` so far, only as many tens of episodes as make enough steps."""
    if lengths is not None and not population(mdp):
        tens = (ENOUGH_STEPS / sum(lengths) - 1) * len(lengths) / WAVE if lengths else 1
        left = min(left, WAVE * math.ceil(tens))
    return wave_size(mdp, left, WAVE)


def _play_wave(
    policy: Policy, envs: Environments, count: int, spectators: Sequence[Spectator]
) -> tuple[Array, Array, Array]:
    """An episode in each of some slots: its return, its length, and whether it was cut."""
    envs.restart(count)
    spaces, rng = envs.setup.mdp.spaces, envs.setup.rng
    steps = Transitions.empty(envs.count, spaces, envs.masks is not None)
    totals, lengths, truncated = np.zeros(count), np.zeros(count, int), np.zeros(count, bool)
    playing, memory, length = np.arange(count), policy.initial_memory(count), 0
    running = rng.permutation(envs.count)[:count] if population(envs.setup.mdp) else playing
    while len(running):
        rows, before = envs.observations[running], memory
        masks = None if envs.masks is None else envs.masks[running]
        if policy.memory_size:
            steps.actions[running], memory = policy.step(rows, memory, masks, rng)
        else:
            steps.actions[running] = policy.act(rows, masks, rng)
        envs.step(steps, 0, running)
        totals[playing] += steps.rewards[running]
        length += 1
        if spectators:
            seen = steps[running]
            seen.observations, seen.masks = rows, masks
            seen.memories = before if policy.memory_size else None
            for spectator in spectators:
                spectator(playing, seen)
        if (ended := steps.ended[running]).any():
            lengths[playing[ended]], truncated[playing] = length, steps.truncated[running]
            running, playing, memory = running[~ended], playing[~ended], memory[~ended]
    return totals, lengths, truncated
