"""The data that both sides read, written once as `.npz`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.speed.job import Job
from zoo_core import MDP, TabularMDP, load_mdp

STEPS = 20_000
COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")


def _log(job: Job, mdp: MDP, act: Callable[[Any], int]) -> None:
    env, rows = mdp.make_env(), []
    observation, _ = env.reset(seed=0)
    for step in range(1, STEPS + 1):
        action = act(observation)
        after, reward, terminated, truncated, _ = env.step(action)
        cut = (truncated or step == STEPS) and not terminated
        rows.append((observation, action, reward, after, terminated, cut))
        observation = env.reset()[0] if terminated or truncated else after
    np.savez(job.inputs, **dict(zip(COLUMNS, map(np.array, zip(*rows, strict=True)), strict=True)))


def cartpole(job: Job) -> None:
    """A rule that balances, with half of its actions replaced at random."""
    rng, gains = np.random.default_rng(0), np.array([0.1, 0.5, 3, 1])

    def act(observation: Any) -> int:
        return int(rng.integers(2) if rng.random() < 0.5 else observation @ gains > 0)

    _log(job, load_mdp("CartPole-v1"), act)


def pendulum(job: Job) -> None:
    """Random episodes."""
    rng = np.random.default_rng(2)
    _log(job, load_mdp("pendulum-balance"), lambda _: int(rng.integers(3)))


def noise(job: Job) -> None:
    """Random numbers in the shape of a Hopper log. An update's cost does not depend on them."""
    rng = np.random.default_rng(0)
    observations = rng.standard_normal((STEPS + 1, 11), np.float32)
    actions = rng.uniform(-1, 1, (STEPS, 3)).astype(np.float32)
    ends = np.arange(1, STEPS + 1) % 200 == 0
    columns = observations[:-1], actions, rng.random(STEPS), observations[1:], ends, ends & False
    np.savez(job.inputs, **dict(zip(COLUMNS, columns, strict=True)))


def large_garnet() -> TabularMDP:
    """The model for value iteration."""
    mdp = load_mdp("garnet", {"states": 100_000, "n_features": 0})
    assert isinstance(mdp, TabularMDP)
    return mdp


def garnet(job: Job) -> None:
    """The rewards, and the three arrays of the sparse transitions."""
    model = large_garnet().model
    parts = {name: getattr(model.transitions, name) for name in ("data", "indices", "indptr")}
    np.savez(job.inputs, rewards=model.rewards, **parts)
