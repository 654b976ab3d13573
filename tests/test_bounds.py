"""Observations outside their Box."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import zoo_core
from tests.support import QUIET
from zoo_core import GenerativeSource, RunFailed
from zoo_core.plugin import Budget
from zoo_core.policies import UniformPolicy
from zoo_core.spaces.bounds import OUTSIDE


def straying(space, inside, outside):
    """One step, which pays for telling whether the observation is outside its space."""

    class Straying(gymnasium.Env):
        observation_space, action_space = space, spaces.Discrete(2)

        def reset(self, seed=None, options=None):
            super().reset(seed=seed)
            self.strayed = self.np_random.random() < 0.5
            return outside if self.strayed else inside, {}

        def step(self, action):
            return inside, float(action == self.strayed), True, False, {}

    return Straying


@pytest.mark.parametrize(
    ("algorithm", "dtype", "outside", "options"),
    [
        ("lspi", np.float32, 9.5, {}),
        ("q-learning", np.float32, 1e30, {"features": {"kind": "tiles", "low": 0, "high": 9}}),
        ("q-learning", np.int64, 10**9, {}),
        ("q-learning", np.uint8, 255, {}),
    ],
)
def test_a_number_outside_its_box_is_noted_once(algorithm, dtype, outside, options):
    inside, outside = np.zeros(2, dtype), np.array([0, outside], dtype)
    env = straying(spaces.Box(0, 9, (2,), dtype), inside, outside)
    run = zoo_core.train(algorithm, env, steps=500, **options, **QUIET | {"diagnose": True})
    zoo_core.resume(run, mdp=env, steps=1000)
    assert run.policy.predict([inside, outside]) == [0, 1]
    assert str(run).count(OUTSIDE) == 1
    assert "observation[1] is" in str(run)
    assert OUTSIDE in zoo_core.evaluate(run, env)["outside_bounds"]


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (spaces.Box(0, 9, (1,), np.uint8), 256),
        (spaces.Box(0, 9, (1,)), 1e39),
        (spaces.Box(0, 9, (1,)), np.inf),
        (spaces.MultiBinary(1), 2),
        (spaces.MultiDiscrete([2]), 2),
    ],
)
def test_what_a_space_cannot_hold_is_a_fault_even_after_a_stray_number(space, value):
    both = spaces.Tuple([spaces.Box(0, 1, (1,)), space])
    mdp = zoo_core.load_mdp(straying(both, ([2.0], [0]), ([2.0], [value])))
    with pytest.raises(RunFailed, match="observation"):
        zoo_core.evaluate(UniformPolicy(mdp.spaces), mdp, seed=1)


def test_a_generative_mdp_may_leave_its_box_too():
    class Counter(zoo_core.GenerativeMDP):
        observation_space, action_space = spaces.Box(0, 3, (1,), int), spaces.Discrete(1)
        sample_starts = sample_states = None

        def transition(self, states, actions, rng):
            return states + 1, np.zeros(len(states)), np.zeros(len(states), bool)

    source = GenerativeSource(Counter(), np.random.default_rng(0), 0.9, Budget())
    batch = source.sample(np.array([[0], [3]]), np.zeros(2, int))
    assert batch.next_observations.tolist() == [[1], [3]]
    assert [note.startswith(OUTSIDE) for note in source.notes] == [True]
