"""What the problems with a position and a speed share."""

import math
from abc import abstractmethod
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from zoo_core import GenerativeMDP, InputError, Policy
from zoo_core.arrays import Array, Rng
from zoo_problems.drawing import Drawn

Numbers: TypeAlias = Any
"""A float or an array of them. The laws are written once for both, since floats step faster."""
Outcome: TypeAlias = tuple[Numbers, Numbers, Numbers, Numbers]
"""The next position and speed, the reward, and whether the episode is over."""

FLOATS = SimpleNamespace(
    sin=math.sin, cos=math.cos, sqrt=math.sqrt, clip=lambda x, low, high: min(max(x, low), high)
)
FEW = 16
"""Below this many states, floats in a loop beat arrays."""
BLOCK = 8192
"""The most states in one array, so that long calculations stay in the cache."""


class Physical(GenerativeMDP):
    """A state is a position and a speed, and an action one of a few pushes."""

    observation_space: spaces.Box
    action_space: spaces.Discrete[np.int64]
    noisy = False
    smallest_batch = 2 * FEW

    def __init__(self, position: tuple[float, float], top_speed: float, n_actions: int) -> None:
        self.position_range, self.top_speed = position, top_speed
        low, high = np.array([position, (-top_speed, top_speed)]).T
        self.observation_space = spaces.Box(low, high, dtype=np.float64)
        self.action_space = spaces.Discrete(n_actions)

    @abstractmethod
    def move(
        self, position: Numbers, speed: Numbers, action: Numbers, noise: Numbers, maths: Any
    ) -> Outcome:
        """One step. `noise` is uniform on 0 to 1 if `noisy`, and `maths` is NumPy or `FLOATS`."""

    @abstractmethod
    def draw(self, state: tuple[float, float]) -> Array:
        """A picture."""

    def advance(
        self,
        position: Numbers,
        speed: Numbers,
        action: Numbers,
        noise: Numbers,
        maths: Any = FLOATS,
    ) -> Outcome:
        """`move`, with a last state put back inside the observation space."""
        position, speed, reward, over = self.move(position, speed, action, noise, maths)
        speed = maths.clip(speed, -self.top_speed, self.top_speed)
        return maths.clip(position, *self.position_range), speed, reward, over

    def sample_states(self, count: int, rng: Rng) -> Array:
        """Uniformly over the observation space."""
        return rng.uniform(self.observation_space.low, self.observation_space.high, (count, 2))

    def transition(self, states: Array, actions: Array, rng: Rng) -> tuple[Array, Array, Array]:
        """Step each state."""
        count = len(states)
        inputs = np.column_stack(
            [states, actions, rng.random(count) if self.noisy else np.zeros(count)]
        )
        outcomes = np.empty((count, 4))
        if count < FEW:
            for row, numbers in enumerate(inputs.tolist()):
                outcomes[row] = self.advance(*numbers)
        else:
            for start in range(0, count, BLOCK):
                position, speed, action, noise = inputs[start : start + BLOCK].T
                outcome = self.advance(position, speed, action, noise, np)
                outcomes[start : start + BLOCK] = np.column_stack(outcome)
        return outcomes[:, :2].copy(), outcomes[:, 2].copy(), outcomes[:, 3] != 0

    def roll_out(self, policy: Policy, states: Array, limit: int, rng: Rng) -> tuple[float, float]:
        """The mean discounted return from these states, and the mean number of steps survived."""
        count, total, survived = len(states), 0.0, 0
        for step in range(limit):
            actions = policy.act(states, None, rng)
            states, rewards, over = self.transition(states, actions, rng)
            states = states[~over]
            total += self.discount**step * float(rewards.sum())
            survived += len(states)
            if not len(states):
                break
        return total / count, survived / count

    def make_env(self, render_mode: str | None = None) -> "PhysicalEnv":
        """An environment that steps on floats."""
        return PhysicalEnv(self, render_mode)


class PhysicalEnv(Drawn):
    """One episode of a `Physical` problem. The step limit is left to the caller."""

    def __init__(self, mdp: Physical, render_mode: str | None) -> None:
        super().__init__(mdp, render_mode)
        self.actions = range(mdp.action_space.n)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Draw a start."""
        super().reset(seed=seed)
        self.state = self.mdp.sample_starts(1, self.np_random)[0].tolist()
        return np.array(self.state), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Push once."""
        if action not in self.actions:
            raise InputError(f"action is {action}, which is outside {self.action_space}")
        noise = self.np_random.random() if self.mdp.noisy else 0.0
        position, speed = self.state
        *self.state, reward, over = self.mdp.advance(position, speed, int(action), noise)
        return np.array(self.state), float(reward), over, False, {}
