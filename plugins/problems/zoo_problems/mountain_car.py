"""Mountain car (Moore 1990), with the constants of Gymnasium's MountainCar-v0."""

from typing import Any

import numpy as np

from zoo_core.arrays import Array, Rng
from zoo_problems.drawing import car_on_slope
from zoo_problems.physics import Numbers, Outcome, Physical

WALL, GOAL = -1.2, 0.5
FORCE, GRAVITY = 0.001, 0.0025


class MountainCar(Physical):
    """Push left, not at all, or right. Every step pays -1 until the goal."""

    max_episode_steps = 200
    reward_range = (-1.0, -1.0)

    def __init__(self) -> None:
        super().__init__((WALL, 0.6), top_speed=0.07, n_actions=3)

    def move(
        self, position: Numbers, speed: Numbers, action: Numbers, noise: Numbers, maths: Any
    ) -> Outcome:
        """The speed changes first, and the wall stops the car."""
        speed = speed + FORCE * (action - 1) - GRAVITY * maths.cos(3 * position)
        speed = maths.clip(speed, -self.top_speed, self.top_speed)
        position = position + speed
        speed = speed * (position > WALL)
        return position, speed, 0 * position - 1, (position >= GOAL) & (speed >= 0)

    def sample_starts(self, count: int, rng: Rng) -> Array:
        """At rest, near the bottom."""
        return np.column_stack([rng.uniform(-0.6, -0.4, count), np.zeros(count)])

    def sample_states(self, count: int, rng: Rng) -> Array:
        """Uniformly, short of the goal."""
        return rng.uniform((WALL, -self.top_speed), (GOAL, self.top_speed), (count, 2))

    def draw(self, state: tuple[float, float]) -> Array:
        """The valley and the car."""
        return car_on_slope(lambda position: 0.3 * np.sin(3 * position), state[0], GOAL, WALL)
