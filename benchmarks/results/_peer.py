"""Hands logs to d3rlpy, which runs in an environment of its own."""

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.environments import interpreter
from zoo_core import Dataset


def write(data: Dataset, path: Path) -> Path:
    """A file that both libraries read."""
    steps = data.transitions
    np.savez(
        path,
        observations=steps.observations,
        actions=data.spaces.actions.decode_batch(steps.actions),
        rewards=steps.rewards,
        next_observations=steps.next_observations,
        terminals=steps.terminated,
        timeouts=steps.truncated & ~steps.terminated,
    )
    return path


def d3rlpy(
    algorithm: str, environment: str, settings: dict[str, Any], logs: Sequence[Dataset]
) -> list[dict[str, float]]:
    """Its `return` and `updates` on each log, whose position is the seed."""
    python = interpreter("d3rlpy", Path(os.environ.get("ZOO_PEERS", ".nox/peers")))
    script = Path(__file__).with_name("_d3rlpy.py")
    with tempfile.TemporaryDirectory() as folder:
        files = [write(log, Path(folder, f"{seed}.npz")) for seed, log in enumerate(logs)]
        result = Path(folder, "result")
        arguments = [algorithm, environment, json.dumps(settings), result, *files]
        subprocess.run([python, "-P", script, *arguments], check=True, stdout=subprocess.DEVNULL)
        return list(json.loads(result.read_text()))
