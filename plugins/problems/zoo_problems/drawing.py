"""Just enough drawing, in NumPy, to watch a policy."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from zoo_core import InputError
from zoo_core.arrays import Array

PAPER, INK, GROUND = (248, 248, 244), (60, 64, 72), (205, 210, 200)
AGENT, GOOD, BAD = (40, 110, 200), (70, 165, 95), (210, 80, 65)
Colour = tuple[int, int, int]
METADATA = {"render_modes": ["rgb_array"], "render_fps": 10}


class Canvas:
    """A picture of a rectangle of the plane, with y upwards."""

    def __init__(self, x: tuple[float, float], y: tuple[float, float], width: int = 400) -> None:
        height = round(width * (y[1] - y[0]) / (x[1] - x[0]))
        self.x = np.linspace(*x, width)[None]
        self.y = np.linspace(*y, height)[::-1, None]
        self.pixels = np.full((height, width, 3), PAPER, np.uint8)

    def fill(self, where: Array, colour: Colour) -> None:
        """Paint where a condition on `x` and `y` holds."""
        self.pixels[np.broadcast_to(where, self.pixels.shape[:2])] = colour

    def line(self, start: ArrayLike, end: ArrayLike, radius: float, colour: Colour) -> None:
        """A line with round ends."""
        (left, bottom), (across, up) = np.asarray(start), np.subtract(end, start)
        x, y = self.x - left, self.y - bottom
        along = ((x * across + y * up) / (across**2 + up**2 or 1)).clip(0, 1)
        self.fill(np.hypot(x - along * across, y - along * up) <= radius, colour)

    def disc(self, centre: ArrayLike, radius: float, colour: Colour) -> None:
        """A filled circle."""
        self.line(centre, centre, radius, colour)


def car_on_slope(height: Callable[[Any], Any], position: float, goal: float, left: float) -> Array:
    """A hill from `left` to a flag at `goal`, and a ball on it for the car."""
    span = goal - left
    canvas = Canvas((left - span / 20, goal + span / 10), (-span / 4, span * 0.4))
    canvas.fill(canvas.y < height(canvas.x), GROUND)
    top = height(goal) + span / 10
    canvas.line((goal, height(goal)), (goal, top), span / 250, INK)
    canvas.line((goal, top), (goal + span / 30, top), span / 70, GOOD)
    canvas.disc((position, height(position) + span / 35), span / 40, AGENT)
    return canvas.pixels


class Drawn(gymnasium.Env[Any, Any]):
    """An environment that shows its `state` by the `draw` of its MDP."""

    metadata = METADATA
    mdp: Any
    state: Any

    def __init__(self, mdp: Any, render_mode: str | None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"render_mode is {render_mode!r}, and only 'rgb_array' is offered.")
        self.mdp, self.render_mode = mdp, render_mode
        self.observation_space, self.action_space = mdp.observation_space, mdp.action_space

    def render(self) -> Any:
        """The picture, if a mode was chosen."""
        return self.mdp.draw(self.state) if self.render_mode else None
