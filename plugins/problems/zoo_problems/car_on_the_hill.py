"""The car on the hill of Ernst, Geurts and Wehenkel (2005)."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo_core import Policy
from zoo_core.arrays import Array, Rng
from zoo_problems.drawing import car_on_slope
from zoo_problems.physics import FEW, FLOATS, Numbers, Outcome, Physical

GRAVITY, FORCE = 9.81, 4.0
SUBSTEPS, SECONDS = 100, 0.001
SCORED_STEPS = 200
"""A reward after this many steps is discounted to less than 0.00004."""


def height(position: Numbers) -> Numbers:
    """H(p) = p² + p on the left, and p / √(1 + 5p²) on the right."""
    return np.where(position < 0, position**2 + position, position / np.sqrt(1 + 5 * position**2))


def integrate(
    position: Numbers, speed: Numbers, action: Numbers, sqrt: Any
) -> tuple[Numbers, Numbers]:
    """Euler steps of s' = (u - g H' - s² H' H'') / (1 + H'²)."""
    force = FORCE * (2.0 * action - 1.0)
    for _ in range(SUBSTEPS):
        # Each side's term vanishes on the other side, so arrays need no branch.
        is_left = 1.0 * (position < 0.0)
        left = position * is_left
        right = position - left
        flattening = 1.0 / (1.0 + 5.0 * right * right)
        slope = 2.0 * left + flattening * sqrt(flattening)
        bend = 2.0 * is_left - 15.0 * right * slope * flattening
        push = (force - slope * (GRAVITY + speed * speed * bend)) / (1.0 + slope * slope)
        position, speed = position + SECONDS * speed, speed + SECONDS * push
    return position, speed


remembered = functools.lru_cache(maxsize=8192)(integrate)


class CarOnTheHill(Physical):
    """Push left or right. The top pays 1; leaving on the left, or speeding, pays -1."""

    discount = 0.95
    max_episode_steps = 500
    reward_range = (-1.0, 1.0)

    def __init__(self) -> None:
        super().__init__((-1.0, 1.0), top_speed=3.0, n_actions=2)

    def move(
        self, position: Numbers, speed: Numbers, action: Numbers, noise: Numbers, maths: Any
    ) -> Outcome:
        """Every episode starts alike, so most steps of an evaluation have been taken before."""
        position, speed = (remembered if maths is FLOATS else integrate)(
            position, speed, action, maths.sqrt
        )
        lost = (position < -1) | (abs(speed) > self.top_speed)
        over = lost | (position > 1)
        return position, speed, over - 2.0 * lost, over

    def transition(self, states: Array, actions: Array, rng: Rng) -> tuple[Array, Array, Array]:
        """Episodes side by side are often all in one state, which is then stepped once."""
        if len(states) < FEW or (states != states[0]).any() or (actions != actions[0]).any():
            return super().transition(states, actions, rng)
        there, reward, over = (
            each.repeat(len(states), axis=0)
            for each in super().transition(states[:1], actions[:1], rng)
        )
        return there, reward, over

    def sample_starts(self, count: int, rng: Rng) -> Array:
        """At rest, at the bottom."""
        return np.tile([-0.5, 0.0], (count, 1))

    def scores(self, policy: Policy) -> Mapping[str, float]:
        """The paper's measure: the mean discounted return from a 17 by 17 grid of states."""
        grid = np.mgrid[-8:9, -8:9].reshape(2, -1).T * [0.125, 0.375]
        score, _ = self.roll_out(policy, grid, SCORED_STEPS, np.random.default_rng(0))
        return {"grid_score": score}

    def draw(self, state: tuple[float, float]) -> Array:
        """The hill and the car."""
        return car_on_slope(height, state[0], goal=1.0, left=-1.0)
