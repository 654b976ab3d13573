"""A grid in any layout."""

from typing import Annotated

import numpy as np
from pydantic import Field

from zoo_core import InputError, TabularMDP
from zoo_core.arrays import Array
from zoo_core.mdp import ModelEnv
from zoo_problems import drawing
from zoo_problems.arguments import Probability, checked
from zoo_problems.tables import require_room, tabulate

LAYOUTS = {
    "small": "....#.G/.##.#../....X../.#...../S..X...",
    "cliff": "........./........./........./SXXXXXXXG",
    "rooms": (
        "S....#...../.....#...../.........../.....#...../.....#...../#.####...../"
        ".....###.##/.....#...../.....#...../.........../.....#....G"
    ),
}
COLOURS = {
    ".": drawing.PAPER,
    "S": drawing.GROUND,
    "#": drawing.INK,
    "G": drawing.GOOD,
    "X": drawing.BAD,
}
MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
"""Up, right, down and left, as steps in row and column."""


class Gridworld(TabularMDP):
    """A goal pays 1, a pit -1, and both end the episode. A state is row * columns + column."""

    discount = 0.95
    max_episode_steps = 500
    moves = MOVES

    @checked
    def __init__(
        self,
        layout: str | list[str] = "small",
        slip: Probability = 0.1,
        step_reward: Annotated[float, Field(ge=-1e12, le=1e12)] = 0.0,
    ) -> None:
        self.layout = parse(layout)
        self.shape = len(self.layout), len(self.layout[0])
        cells = np.array(list("".join(self.layout)))
        require_room(len(cells), 4, 3)
        here = np.arange(len(cells))[:, None]
        places = np.stack(np.unravel_index(here, self.shape)) + MOVES.T[:, None]
        ahead = np.ravel_multi_index(tuple(places), self.shape, mode="clip")
        ahead = np.where(cells[ahead] == "#", here, ahead)
        there = np.stack([np.roll(ahead, turn, axis=1) for turn in (0, 1, -1)], axis=2)
        prizes = 1.0 * (cells == "G") - (cells == "X")
        model = tabulate(
            there,
            [1 - slip, slip / 2, slip / 2],
            step_reward + prizes[there],
            starts=np.flatnonzero(cells == "S"),
            ends=np.flatnonzero(np.isin(cells, list("GX#"))),
        )
        super().__init__(model)

    smallest_batch = 2

    def make_env(self, render_mode: str | None = None) -> "GridEnv":
        """An environment that can draw the grid."""
        return GridEnv(self, render_mode)

    def draw(self, state: int) -> Array:
        """The grid, with the agent in a state."""
        rows, columns = self.shape
        side = max(400 // max(rows, columns), 3)
        canvas = drawing.Canvas((0, columns), (-rows, 0), side * columns)
        cells = np.array([[COLOURS[cell] for cell in row] for row in self.layout])
        canvas.pixels[:] = cells.repeat(side, axis=0).repeat(side, axis=1)
        canvas.pixels[::side] = canvas.pixels[:, ::side] = drawing.GROUND
        row, column = divmod(state, columns)
        canvas.disc((column + 0.5, -row - 0.5), 0.3, drawing.AGENT)
        return canvas.pixels


class GridEnv(ModelEnv, drawing.Drawn):
    """Steps a gridworld's model, and draws it."""

    def __init__(self, mdp: Gridworld, render_mode: str | None) -> None:
        ModelEnv.__init__(self, mdp)
        drawing.Drawn.__init__(self, mdp, render_mode)


def parse(layout: str | list[str]) -> list[str]:
    """The rows of a named layout, of a list, or of text with slashes or spaces between rows."""
    text = LAYOUTS.get(layout, layout) if isinstance(layout, str) else " ".join(layout)
    rows = text.replace("/", " ").split()
    cells = set("".join(rows))
    if unknown := cells - COLOURS.keys():
        raise InputError(
            f"layout has {min(unknown)!r}. Give one of {', '.join(LAYOUTS)}, or rows such as "
            "S.#/..G, where S is a start, G a goal, X a pit, # a wall and . the floor."
        )
    if "S" not in cells:
        raise InputError("layout has no start: mark one with S.")
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            raise InputError(f"Row {number} of layout has {len(row)} cells, not {len(rows[0])}.")
    return rows
