import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import zoo_core
from zoo_lab import play
from zoo_lab.reporting.maps import maps

CASES = {
    "offsets": (Discrete(3, start=-1), Discrete(3, start=-1), True),
    "one action, one observation": (Box(0.0, 0.0, (2,)), Discrete(1), True),
    "several choices": (MultiDiscrete([2, 3]), MultiDiscrete([2, 3]), True),
    "mixed": (Tuple([Discrete(2), Box(-np.inf, np.inf, (1,))]), MultiBinary(2), True),
    "integers": (Box(0, 500, (1,), np.int64), Box(-2, 2, (1,), np.int64), True),
    "unbounded": (Dict(a=Box(-1, 1, (3,)), b=Discrete(4)), Box(-np.inf, np.inf, (2,)), False),
    "picture": (Box(0, 255, (40, 40, 3), np.uint8), Discrete(2), False),
}


class Noise(gymnasium.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), self.info()

    def step(self, action):
        self.time += 1
        return self.observation_space.sample(), 1.0, False, self.time == 4, self.info()

    def info(self):
        several = isinstance(self.action_space, MultiDiscrete)
        return {"action_mask": np.array([1, 1, 0, 1, 1])} if several else {}


@pytest.mark.filterwarnings("ignore:.*Box", "error::RuntimeWarning")
@pytest.mark.parametrize("name", CASES)
def test_any_spaces_are_diagnosed_mapped_and_played(name, monkeypatch):
    *spaces, mapped = CASES[name]
    spec = gymnasium.envs.registration.EnvSpec("Noise-v0", lambda: Noise(*spaces))
    monkeypatch.setitem(gymnasium.registry, "Noise-v0", spec)
    options = {"n_envs": 2, "rollout_steps": 10, "epochs": 1, "evaluations": 2, "eval_episodes": 3}
    run = zoo_core.train("ppo", "Noise-v0", steps=80, track=False, **options)
    for key in ("believed", "earned", "residual_on_data", "residual_on_policy", "uncovered"):
        assert np.isfinite(run.diagnosis[key])
        assert f"diagnosis/{key}" in run.metrics()[1]
    assert 0 <= run.metrics()[0]["diagnosis/total_variation"] < 0.5
    assert (maps(run) is not None) == mapped
    assert len(play(run, text=True)["episodes"][0]["text"]) == 4
