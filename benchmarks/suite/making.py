"""Makes each package's environments. It imports nothing of zoo, so that both sides can use it."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers


def stock(name: str) -> gymnasium.Env:
    """Stable-Baselines3 takes no Tuple, and scoring needs episodes that end."""
    limit = gymnasium.spec(name).max_episode_steps or 200
    env = gymnasium.make(name, max_episode_steps=limit, disable_env_checker=True)
    is_tuple = isinstance(env.observation_space, spaces.Tuple)
    return wrappers.FlattenObservation(env) if is_tuple else env


class Bsuite(gymnasium.Env):
    """A bsuite environment behind Gymnasium's interface."""

    def __init__(self, name: str) -> None:
        from bsuite import bsuite, sweep

        self.env = bsuite.load(name.partition("/")[0], sweep.SETTINGS[name])
        shape = self.env.observation_spec().shape
        self.observation_space = spaces.Box(-np.inf, np.inf, shape, np.float32)
        self.action_space = spaces.Discrete(self.env.action_spec().num_values)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        """bsuite seeds only when it builds."""
        super().reset(seed=seed)
        if seed is not None:
            self.env._rng = np.random.RandomState(self.np_random.integers(2**32))  # noqa: SLF001
        return self.env.reset().observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        """Its episodes end, and are never cut short."""
        after = self.env.step(int(action))
        return after.observation, float(after.reward), after.last(), False, {}


def minatar(name: str) -> gymnasium.Env:
    """With the game's minimal actions, and the limit on steps that the reference had."""
    from minatar.gym import BaseEnv

    class Game(BaseEnv):
        def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
            """A sticky action would otherwise outlive its episode."""
            self.game.last_action = 0
            return super().reset(seed=seed and seed % 2**32)

    return wrappers.TimeLimit(Game(name, use_minimal_action_set=True), 1000)


def minigrid(name: str) -> gymnasium.Env:
    """Stable-Baselines3 takes no text, and would divide the view's small codes by 255."""
    from minigrid.wrappers import ImgObsWrapper

    return wrappers.FlattenObservation(ImgObsWrapper(gymnasium.make(name).unwrapped))


def operations(name: str) -> gymnasium.Env:
    """Always the same instance, with real amounts for actions: Stable-Baselines3 needs them."""
    from gymnasium.envs.registration import load_env_creator
    from or_gymnasium import ENV_SPECS

    kind: Any = load_env_creator(ENV_SPECS[name])
    env = kind.__new__(kind)
    env.np_random = np.random.default_rng(0)  # The knapsack draws its items as it is built.
    env.__init__()
    if isinstance(actions := env.action_space, spaces.Box):
        env.action_space = spaces.Box(*np.float32([actions.low, actions.high]))
    return env


def popgym(name: str) -> gymnasium.Env:
    """Neither side is given a memory."""
    return gymnasium.make(f"popgym:popgym-{name}", disable_env_checker=True)


MAKERS = {
    "bsuite": Bsuite,
    "Gymnasium": stock,
    "MinAtar": minatar,
    "MiniGrid": minigrid,
    "OR-Gymnasium": operations,
    "POPGym": popgym,
}
