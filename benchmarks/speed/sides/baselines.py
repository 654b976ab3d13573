"""Stable-Baselines3, sb3-contrib and SBX, which share an interface, and RL Baselines3 Zoo."""

import importlib
from pathlib import Path
from typing import Any

from benchmarks.speed.job import (
    WARM_UP,
    Job,
    Measurement,
    Stopwatch,
    environment_named,
    play,
    time_command,
)


def _play(model: Any, environment: str) -> float | None:
    carried: dict[str, Any] = {}

    def act(seen: Any) -> Any:
        action, carried["state"] = model.predict(seen, deterministic=True, **carried)
        return action

    return play(act, environment, carried.clear)


def _small_convolution() -> type:
    """MinAtar's usual first layer: 16 filters of 3 by 3, on a picture whose channels come last."""
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from torch import nn

    class SmallConvolution(BaseFeaturesExtractor):
        def __init__(self, space: Any) -> None:
            height, width, channels = space.shape
            super().__init__(space, 16 * (height - 2) * (width - 2))
            self.layers = nn.Sequential(nn.Conv2d(channels, 16, 3), nn.ReLU(), nn.Flatten())

        def forward(self, pictures: Any) -> Any:
            return self.layers(pictures.permute(0, 3, 1, 2))

    return SmallConvolution


def learn(job: Job) -> Measurement:
    """With no logger. The clock is read between an update and the next rollout."""
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env

    watch = Stopwatch(WARM_UP * job.length)

    class Marker(BaseCallback):
        def _on_rollout_start(self) -> None:
            watch.mark(self.model.num_timesteps)

        def _on_step(self) -> bool:
            return True

    arguments = job.settings("baselines")
    algorithm = getattr(importlib.import_module(job.options["library"]), arguments.pop("algorithm"))
    environment, rate = arguments.pop("environment"), arguments["learning_rate"]
    if arguments.pop("anneal", False):
        arguments["learning_rate"] = lambda remaining: rate * max(remaining, 0.0)
    if arguments.pop("small_convolution", False):
        arguments["policy_kwargs"]["features_extractor_class"] = _small_convolution()
    envs = make_vec_env(environment_named(environment), arguments.pop("n_envs", 1), seed=job.seed)
    policy = arguments.pop("policy", "MlpPolicy")
    model = algorithm(policy, envs, seed=job.seed, device="cpu", **arguments)
    model.learn(job.length, callback=Marker())
    watch.mark(model.num_timesteps)
    return watch.read() | {"result": _play(model, environment)}


def command(job: Job) -> Measurement:
    """Its `train` with no other option, once its modules are in Python's cache."""
    words = f"-m rl_zoo3.train --algo ppo --env CartPole-v1 --seed {job.seed} --device cpu"
    time_command(f"{words} -n 256 -f warm-up")
    measured = time_command(f"{words} -n {job.length} -f run")
    from stable_baselines3 import PPO

    model = PPO.load(next(Path("run").rglob("CartPole-v1.zip")), device="cpu")
    return measured | {"result": _play(model, "CartPole-v1")}
