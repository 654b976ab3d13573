"""Episodes that say where they are, as one environment and as a NumPy `VectorEnv`."""

import gymnasium
import numpy as np
from gymnasium import spaces, vector
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

MODES = [each.value for each in AutoresetMode]
OBSERVATIONS, ACTIONS = spaces.Box(0, 1e6, (3,), np.float64), spaces.Discrete(3)
"""An episode's name, its length and the time."""


def allowed(states):
    """All but one action, which moves on with each step."""
    return (np.arange(3) != (states[..., :1] + states[..., 2:]) % 3).astype(np.int8)


def start(rng, count, longest):
    return np.c_[
        rng.integers(10**6, size=count), rng.integers(1, longest + 1, count), [0.0] * count
    ]


def advance(states, actions, masked):
    """Episodes with an odd name are truncated, and the others terminate."""
    assert not masked or allowed(states)[np.arange(len(states)), actions].all()
    states = states + np.array([0, 0, 1])
    over, odd = states[:, 2] == states[:, 1], states[:, 0] % 2 == 1
    return states, 10 * states[:, 2] + actions, over & ~odd, over & odd


class Clock(gymnasium.Env):
    observation_space, action_space = OBSERVATIONS, ACTIONS

    def __init__(self, masks=None, longest=6):
        self.masks, self.longest = masks, longest
        if masks == "method":
            self.action_masks = lambda: allowed(self.state[0])

    def info(self):
        return {"action_mask": allowed(self.state[0])} if self.masks == "info" else {}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = start(self.np_random, 1, self.longest)
        return self.state[0], self.info()

    def step(self, action):
        self.state, *outcome = advance(self.state, np.array([action]), self.masks)
        info = self.info() | {"is_success": bool(outcome[1][0])}
        return self.state[0], *(each.item() for each in outcome), info


class Clocks(vector.VectorEnv):
    single_observation_space, single_action_space = OBSERVATIONS, ACTIONS
    calls = 0

    def __init__(self, num_envs, mode="NextStep", masks=None, longest=6):
        self.num_envs, self.masks, self.longest = num_envs, masks, longest
        self.mode, self.success = AutoresetMode(mode), np.zeros(num_envs, bool)
        self.metadata = {"autoreset_mode": self.mode}
        self.observation_space = batch_space(OBSERVATIONS, num_envs)
        self.action_space = batch_space(ACTIONS, num_envs)
        if masks == "method":
            self.action_masks = lambda: allowed(self.states)

    def info(self):
        return {"action_mask": allowed(self.states)} if self.masks == "info" else {}

    def begin(self, chosen):
        self.states[chosen] = start(self.np_random, chosen.sum(), self.longest)
        self.over[chosen] = False
        if self.mode is AutoresetMode.DISABLED:
            self.success[chosen] = False  # In the array that the last info holds.

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        chosen = (options or {}).get("reset_mask") if self.mode is AutoresetMode.DISABLED else None
        if chosen is None:
            self.states, self.over = np.zeros((self.num_envs, 3)), np.zeros(self.num_envs, bool)
        self.begin(np.ones(self.num_envs, bool) if chosen is None else chosen)
        return self.states, self.info()  # The very array that the next step writes to.

    def step(self, actions):
        type(self).calls += 1
        waiting = self.over.copy()
        assert self.mode is AutoresetMode.NEXT_STEP or not waiting.any()
        self.states[:], rewards, terminated, truncated = advance(self.states, actions, self.masks)
        rewards[waiting] = terminated[waiting] = truncated[waiting] = 0
        self.over = terminated | truncated
        self.begin(waiting)
        self.success[:] = terminated
        info = self.info() | {"is_success": self.success}
        if self.mode is AutoresetMode.SAME_STEP:
            final = {"final_obs": self.states.copy(), "final_info": info}
            self.begin(self.over.copy())
            info = self.info() | final
        return self.states, rewards, terminated, truncated, info


def gathered(num_envs=4, mode="NextStep", masks=None, longest=6):
    return vector.SyncVectorEnv([lambda: Clock(masks, longest)] * num_envs, autoreset_mode=mode)


def wrapped(num_envs=4, **options):
    return vector.VectorWrapper(gathered(num_envs, **options))
