"""Plays whole episodes of a policy, in environments that learning never touches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from zoo_core.arrays import Array, Rng
from zoo_core.envs.episode import Episode, masks_of
from zoo_core.envs.global_generators import Streams, seed_beside
from zoo_core.errors import EnvironmentFault
from zoo_core.mdp import MDP
from zoo_core.policy import Policy

WAVE = 10
MOST_EPISODES = 100
ENOUGH_STEPS = 30_000
"""Unless a number of episodes is asked for, no wave of them starts after this many steps."""
WAVE_STEPS = 500_000
"""The episodes of a wave share these, and each is cut at its share whatever the step limit."""
Spectator: TypeAlias = Callable[
    [list[Episode], Array, Array | None, Array, list[tuple[float, bool, bool]]], None
]
"""Sees each round: the episodes that stepped, their rows, masks, actions and what `step` gave."""


@dataclass(frozen=True)
class Returns:
    """The undiscounted return and the length of each episode played."""

    returns: Array
    lengths: Array
    cut: int = 0
    """How many episodes were stopped at `cut_at` steps, before the MDP's own end or limit."""
    cut_at: int = 0
    notes: Sequence[str] = ()


def play(
    policy: Policy,
    mdp: MDP,
    rng: Rng,
    episodes: int | None = None,
    spectators: Sequence[Spectator] = (),
    wave_steps: int | None = None,
) -> Returns:
    """Run `episodes`, by default up to 100, ten at a time so that the policy acts in batches.

    Each ten share `wave_steps`. The `spectators` are called after every step.
    """
    encoder = mdp.spaces.observations
    wanted = episodes or MOST_EPISODES
    observations = np.zeros((min(wanted, WAVE), encoder.width), encoder.dtype)
    pool: list[Episode] = []
    returns: list[float] = []
    lengths: list[int] = []
    notes: list[str] = []
    streams = Streams(seed_beside(rng))
    limit = min(mdp.episode_limit, (wave_steps or WAVE_STEPS) // len(observations))
    cut = 0
    try:
        for slot in range(len(observations)):
            pool.append(
                Episode(mdp, observations, slot, streams=streams, notes=notes, replayable=False)
            )
            pool[-1].limit = limit
        with streams.scope():
            while len(returns) < wanted and (episodes or sum(lengths) < ENOUGH_STEPS):
                wave = pool[: wanted - len(returns)]
                truncated = _play_wave(policy, mdp, wave, rng, spectators)
                cut += sum(e.length == limit != mdp.max_episode_steps for e in truncated)
                returns.extend(episode.total for episode in wave)
                lengths.extend(episode.length for episode in wave)
    except EnvironmentFault as fault:
        raise EnvironmentFault(f"{fault} (during evaluation)") from fault.__cause__
    finally:
        for episode in pool:
            episode.env.close()
    return Returns(np.array(returns), np.array(lengths), cut, limit, notes)


def _play_wave(
    policy: Policy, mdp: MDP, running: list[Episode], rng: Rng, spectators: Sequence[Spectator]
) -> list[Episode]:
    """Play one episode in each, and give those that were truncated in the last round."""
    observations, decode = running[0].observations, mdp.spaces.actions.decode
    for episode in running:
        episode.reset(int(rng.integers(2**31)))
    while True:
        rows, masks = observations[[episode.slot for episode in running]], masks_of(running)
        actions = policy.act(rows, masks, rng)
        outcomes = list(map(Episode.step, running, decode(actions)))
        for spectator in spectators:
            spectator(running, rows, masks, actions, outcomes)
        going = [e for e, end in zip(running, outcomes, strict=True) if not any(end[1:])]
        if not going:
            return [e for e, end in zip(running, outcomes, strict=True) if end[2]]
        running = going
