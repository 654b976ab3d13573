"""An environment that no default was tuned to, and whose step costs next to nothing."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

PUSHES = ((1.0, 0.0), (0.0, 1.0), (-1.0, 0.0), (0.0, -1.0))


class Rover(gymnasium.Env[Any, Any]):
    """Reach the origin on a windy plane, with one of four pushes or with any, in 50 steps."""

    def __init__(self, continuous: bool = False) -> None:
        self.observation_space = Box(-np.inf, np.inf, (5,))
        self.action_space = Box(-1, 1, (2,)) if continuous else Discrete(len(PUSHES))
        self.continuous = continuous

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """At rest, anywhere near, in a steady wind."""
        super().reset(seed=seed)
        x, y, wind = self.np_random.uniform(-1, 1, 3).tolist()
        self.state, self.steps = (x, y, 0.0, 0.0, wind), 0
        return np.array(self.state, np.float32), {}

    def step(self, action: Any) -> Any:
        """Each step costs the distance that is left."""
        x, y, dx, dy, wind = self.state
        right, up = action.tolist() if self.continuous else PUSHES[action]
        dx, dy = 0.8 * dx + 0.03 * right + 0.01 * wind, 0.8 * dy + 0.03 * up
        self.state, self.steps = (x + dx, y + dy, dx, dy, wind), self.steps + 1
        distance = (x * x + y * y) ** 0.5
        return np.array(self.state, np.float32), -distance, distance < 0.1, self.steps == 50, {}
