"""The inputs of the timed calls. Each is made in the working folder, at a size."""

import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np

import zoo_core
import zoo_data

ROVER = f"{Path(__file__).with_name('rover.py')}:Rover"
LOG, RUN = "log.csv", "run"


def rover(continuous: bool = False) -> dict[str, Any]:
    """The options that name it."""
    return {"mdp": ROVER, "mdp_args": {"continuous": continuous}}


def maze(cells: int) -> dict[str, Any]:
    """The options of a square gridworld with scattered walls and goals."""
    side = round(math.sqrt(cells))
    grid = np.random.default_rng(0).choice([*".#G"], (side, side), p=[0.88, 0.1, 0.02])
    grid[side // 2, side // 2 - 1 : side // 2 + 2], grid[0, 0] = [*".S."], "G"
    return {"mdp": "gridworld", "mdp_args": {"layout": "/".join(map("".join, grid))}}


def log(rows: int, problem: dict[str, Any]) -> dict[str, Any]:
    """The options that name a new log of random actions."""
    zoo_data.save_dataset(zoo_data.collect(steps=rows, **problem), LOG)
    return {"dataset": LOG}


def run(algorithm: str, options: dict[str, Any], **more: Any) -> None:
    """A finished run."""
    zoo_core.train(algorithm, out=RUN, track=False, progress=False, **options, **more)


def copies(count: int) -> list[str]:
    """Of the finished run."""
    return [shutil.copytree(RUN, f"{RUN}-{at}") for at in range(count)]
