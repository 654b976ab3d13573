"""Times the same iterations on a GPU and on the CPU beside it: `python -m benchmarks.gpu`."""

import itertools
import statistics
import tempfile
import time
from typing import Any

import gymnasium
import numpy as np

import zoo_core

ITERATIONS = 5
QUIET = {"track": False, "diagnose": False, "evaluations": 0, "eval_episodes": 1, "presets": False}


class Pictures(gymnasium.Env[Any, Any]):
    """Atari's spaces, with steps that cost nothing."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)
    frames = np.random.default_rng(0).integers(256, size=(50, 4, 84, 84), dtype=np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """Any frame."""
        super().reset(seed=seed)
        return self.frames[0], {}

    def step(self, action: int) -> Any:
        """Episodes last about a hundred steps."""
        frame, draw = self.np_random.integers(50), self.np_random.random()
        return self.frames[frame], float(action == 0), bool(draw < 0.01), False, {}


class Clock(list[tuple[float, int]]):
    """The time and the steps after each iteration."""

    def zoo_run_progress(self, training: Any, metrics: Any) -> None:
        """Metrics are read from the device, so its work is done."""
        self.append((time.perf_counter(), training.source.steps))


WORKS: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "PPO, pictures": ("ppo", Pictures, {"rollout_steps": 128, "epochs": 4, "batch_size": 256}),
    "DQN, pictures": ("dqn", Pictures, {"updates": 64, "batch_size": 32, "warmup_steps": 0}),
    "SAC, 1024-1024": ("sac", "Pendulum-v1", {"hidden": [1024, 1024], "batch_size": 256}),
    "SAC, 256-256": ("sac", "Pendulum-v1", {"hidden": [256, 256], "batch_size": 256}),
    "PPO, 64-64": ("ppo", "CartPole-v1", {}),
}


def rate(work: str, device: str) -> float:
    """Steps a second: the median over the iterations after the second."""
    (algorithm, mdp, settings), clock = WORKS[work], Clock()
    options = {"steps": 20_000, "iterations": 2 + ITERATIONS, "device": device, **settings, **QUIET}
    with tempfile.TemporaryDirectory() as folder:
        zoo_core.train(algorithm, mdp, out=folder, listeners=[clock], **options)
    return statistics.median(
        (b[1] - a[1]) / (b[0] - a[0]) for a, b in itertools.pairwise(clock[1:])
    )


if __name__ == "__main__":
    for name in WORKS:
        print(f"| {name} | {rate(name, 'cuda'):,.0f} | {rate(name, 'cpu'):,.0f} |", flush=True)
