"""One run of either side. Only learning is timed, in CPU seconds of one thread."""

import functools
import tempfile
import time
from typing import Any

from benchmarks.speed.job import WARM_UP, Measurement
from benchmarks.speed.sides.zoo import Timer
from benchmarks.suite.problems import Problem


@functools.cache
def _import_torch() -> None:
    """An optimiser's first step imports much of torch, which is no part of learning."""
    import torch

    torch.set_num_threads(1)
    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()


def baselines(problem: Problem, algorithm: str, steps: int, seed: int) -> Measurement:
    """Stable-Baselines3's defaults. As in zoo, the better of the mode and of sampling counts."""
    import stable_baselines3

    _import_torch()
    env = problem.make()
    policy = "MlpPolicy" if env.observation_space.shape is not None else "MultiInputPolicy"
    model = getattr(stable_baselines3, algorithm.upper())(policy, env, seed=seed, device="cpu")
    began = time.process_time()
    model.learn(steps)
    seconds = time.process_time() - began

    def play(deterministic: bool) -> float:
        return problem.play(lambda seen, _: model.predict(seen, None, None, deterministic)[0][()])

    best = max(map(play, [True] if algorithm == "dqn" else [True, False]))
    return {"steps": model.num_timesteps, "seconds": seconds, "return": best}


def zoo(problem: Problem, algorithm: str, steps: int, seed: int, **settings: Any) -> Measurement:
    """zoo's defaults. `rate` is the steps in a second, once the update has been traced."""
    import numpy as np

    import zoo_core

    _import_torch()
    whole, late = Timer(0), Timer(WARM_UP * steps)
    options = {"presets": False, "diagnose": False, "evaluations": 0, "env_processes": 1}
    options |= {"track": False, "progress": False, "listeners": [whole, late], "eval_episodes": 1}
    with tempfile.TemporaryDirectory() as folder:
        options |= {"steps": steps, "seed": seed, "out": f"{folder}/run"}
        policy = zoo_core.train(algorithm, problem.make, **options | settings).policy
    policy.rng = np.random.default_rng(seed)
    timed, steady = whole.read(), late.read()
    return {
        "steps": timed["count"],
        "seconds": timed["cpu_seconds"],
        "rate": steady["count"] / steady["cpu_seconds"],
        "return": problem.play(lambda seen, info: policy(seen, info.get("action_mask"))),
    }
