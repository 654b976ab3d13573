"""The inverted pendulum of Lagoudakis and Parr (2003)."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from zoo_core import Policy
from zoo_core.arrays import Array, Rng
from zoo_problems import drawing
from zoo_problems.arguments import checked
from zoo_problems.physics import Numbers, Outcome, Physical

GRAVITY, POLE_MASS, CART_MASS, LENGTH = 9.8, 2.0, 8.0, 0.5
ALPHA = 1 / (POLE_MASS + CART_MASS)
MOMENT = ALPHA * POLE_MASS * LENGTH
FORCE, SECONDS = 50.0, 0.1
FALLEN = math.pi / 2
SCORED_EPISODES = 100


def acceleration(angle: Numbers, speed: Numbers, force: Numbers, maths: Any) -> Numbers:
    """θ'' = (g sin θ - α m l θ'² sin(2θ) / 2 - α u cos θ) / (4l / 3 - α m l cos² θ)."""
    sin, cos = maths.sin(angle), maths.cos(angle)
    push = GRAVITY * sin - (MOMENT * speed * speed * sin + ALPHA * force) * cos
    return push / (4 * LENGTH / 3 - MOMENT * cos * cos)


class PendulumBalance(Physical):
    """Push the cart left, not at all, or right. Falling pays -1 and ends the episode."""

    discount = 0.95
    max_episode_steps = 3000
    reward_range = (-1.0, 0.0)
    noisy = True

    @checked
    def __init__(
        self,
        noise: Annotated[float, Field(ge=0, le=FORCE)] = 10.0,
        start: Annotated[float, Field(ge=0, le=FALLEN)] = 0.2,
    ) -> None:
        super().__init__((-FALLEN, FALLEN), top_speed=8.0, n_actions=3)
        self.noise, self.start = noise, start

    def move(
        self, position: Numbers, speed: Numbers, action: Numbers, noise: Numbers, maths: Any
    ) -> Outcome:
        """One step of the classical Runge-Kutta method."""
        force = FORCE * (action - 1) + self.noise * (2 * noise - 1)
        rate, push = speed, acceleration(position, speed, force, maths)
        rates, pushes = rate, push
        for time, weight in ((SECONDS / 2, 2), (SECONDS / 2, 2), (SECONDS, 1)):
            angle, rate = position + time * rate, speed + time * push
            push = acceleration(angle, rate, force, maths)
            rates, pushes = rates + weight * rate, pushes + weight * push
        position = position + SECONDS / 6 * rates
        fallen = abs(position) > FALLEN
        return position, speed + SECONDS / 6 * pushes, 0.0 - fallen, fallen

    def sample_starts(self, count: int, rng: Rng) -> Array:
        """Nearly upright and nearly still."""
        return rng.uniform(-self.start, self.start, (count, 2))

    def preset(self, algorithm: str) -> Mapping[str, Any]:
        """The paper's features: a constant and nine unit Gaussians."""
        grid = {"centres": 3, "low": [-math.pi / 4, -1], "high": [math.pi / 4, 1]}
        return {"features": {"kind": "rbf", "width": 1.0, **grid}}

    def scores(self, policy: Policy) -> Mapping[str, float]:
        """The paper's measure: how many steps the pendulum stays up, on average."""
        rng = np.random.default_rng(0)
        starts = self.sample_starts(SCORED_EPISODES, rng)
        limit = min(self.episode_limit, 50_000)
        return {"balanced_steps": self.roll_out(policy, starts, limit, rng)[1]}

    def draw(self, state: tuple[float, float]) -> Array:
        """The pole on its cart."""
        tip = math.sin(state[0]), math.cos(state[0])
        canvas = drawing.Canvas((-1.2, 1.2), (-0.4, 1.2))
        canvas.fill(canvas.y < -0.2, drawing.GROUND)
        canvas.line((-0.2, -0.1), (0.2, -0.1), 0.1, drawing.INK)
        canvas.line((0, 0), tip, 0.02, drawing.AGENT)
        canvas.disc(tip, 0.07, drawing.AGENT)
        return canvas.pixels
