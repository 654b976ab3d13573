"""Environments that have broken other libraries, across every algorithm that accepts them."""

import zlib
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces, vector
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo_core
from tests.strategies import action_spaces, observation_spaces
from tests.support import QUIET, Stub
from zoo_core.registry import load_target, registry
from zoo_core.runs import combine, fitting
from zoo_core.runs.matching import misfit
from zoo_core.testing.problems import make_log

SINGLE = [each for each in registry().algorithms.all() if set(each.access) != {"model"}]
MEMORY = {"memory": "gru", "memory_size": 4, "sequence_steps": 3}
SINGLE += [replace(a, name=f"{a.name} memory", quick=a.quick | MEMORY) for a in SINGLE if a.memory]
BATCHED = [replace(a, name=f"{a.name} batched") for a in SINGLE if "online" in a.access]
ALGORITHMS = SINGLE + BATCHED
FOR_SPACES = SINGLE + [a for a in BATCHED if a.name in ("ppo batched", "cem batched")]
"""The spaces of a batch are the core's business, so two learners do for all."""
SHIFTED = spaces.Discrete(3, start=-1)
DOUBLES = spaces.Box(-2, 3, (2,), np.float64)
NESTED = spaces.Dict(a=spaces.Tuple([SHIFTED, spaces.MultiBinary(2)]), b=spaces.Box(0, 9, (), int))
CASES = {
    "shifted": [(SHIFTED, SHIFTED), (SHIFTED, spaces.Box(5, 6, (1,)))],
    "float64": [(DOUBLES, SHIFTED), (DOUBLES, DOUBLES)],
    "integers": [
        (spaces.Box(-1, 2, (2,), np.int8), a) for a in (SHIFTED, spaces.Box(-3, 3, (2,), int))
    ],
    "unbounded": [
        (spaces.Box(-np.inf, np.inf, (2,)), a) for a in (spaces.Box(-np.inf, np.inf, (1,)), SHIFTED)
    ],
    "huge units": [(spaces.Box(1e9, 2e9, (1,), np.float64), a) for a in (SHIFTED, DOUBLES)],
    "nested": [
        (NESTED, a) for a in (spaces.MultiDiscrete([2, 3], start=[1, -1]), SHIFTED, DOUBLES)
    ],
    "nested actions": [
        (DOUBLES, a) for a in (NESTED, NESTED["a"], spaces.Dict(a=DOUBLES, b=NESTED["b"]))
    ],
    "one of each": [(spaces.Discrete(1), a) for a in (spaces.Discrete(1), spaces.Box(2, 2, (1,)))],
}
EPISODES = {
    "nothing varies": {"reward": 0.0, "constant": True},
    "one step and one reward": {"reward": np.float32(3), "length": 1},
    "no end": {"length": None},
}
PLAIN = [(DOUBLES, SHIFTED), (SHIFTED, SHIFTED), (DOUBLES, DOUBLES)]


def half(number):
    """By default each algorithm meets half of the cases, and each case half of the algorithms."""
    return [pytest.mark.thorough] * (number % 2)


def each_algorithm(function):
    cases = [pytest.param(each, id=each.name) for each in ALGORITHMS]
    return pytest.mark.parametrize("algorithm", cases)(function)


def accepts(algorithm, pair):
    return not misfit(
        algorithm, zoo_core.load_mdp(lambda: Stub(*pair)).spaces, ["online", "dataset"]
    )


def batch_of(make, purpose):
    """Three in some autoreset mode. The wrapper hides that each could be reset by itself."""
    mode = list(vector.AutoresetMode)[zlib.crc32(str(purpose).encode()) % 3]
    return lambda: vector.VectorWrapper(vector.SyncVectorEnv([make] * 3, autoreset_mode=mode))


def learn(algorithm, pair, quick=True, options=None, kind=Stub, **oddities):
    """Train briefly; then the saved policy must act validly. The environment checks each action."""
    make = lambda: kind(*pair, **oddities)  # noqa: E731
    if algorithm in BATCHED:
        make = batch_of(make, [algorithm.name, pair, oddities])
    mdp = zoo_core.load_mdp(make, {"max_episode_steps": 20})
    inputs = {"iterations": 3, "steps": 600, "access": "online"}
    if "online" not in algorithm.access:
        inputs = {"iterations": 1, "steps": None, "dataset": make_log(mdp, 65), "holdout": 0}
    config = combine(algorithm.quick if quick else {}, inputs, options or {})
    run = zoo_core.train(algorithm, mdp, config=config, **QUIET)
    policy = run.policy
    observation, info = kind(*pair, **oddities).reset(seed=0)
    assert pair[1].contains(policy(observation, info.get("action_mask")))
    if policy.critic is not None:
        row = mdp.spaces.observations.encode(observation)
        critic = policy.critic.given(policy.remember(row, policy.initial_memory(1)))
        assert np.isfinite(critic.v(row)).all()
    return run


def first_plain(algorithm):
    pair = next((pair for pair in PLAIN if accepts(algorithm, pair)), None)
    assert pair is not None
    return pair


@pytest.mark.parametrize(
    ("algorithm", "pair"),
    [
        pytest.param(algorithm, pair, id=f"{algorithm.name}: {name}, {pair[1]}", marks=half(a + c))
        for a, algorithm in enumerate(FOR_SPACES)
        for c, (name, pairs) in enumerate(CASES.items())
        for pair in pairs
        if accepts(algorithm, pair)
    ],
)
def test_awkward_spaces(algorithm, pair):
    assert learn(algorithm, pair).iterations > 0


@pytest.mark.parametrize(
    ("algorithm", "oddities"),
    [
        pytest.param(algorithm, oddities, id=f"{algorithm.name}: {name}", marks=half(a + c))
        for a, algorithm in enumerate(ALGORITHMS)
        for c, (name, oddities) in enumerate(EPISODES.items())
    ],
)
def test_awkward_episodes(algorithm, oddities):
    assert learn(algorithm, first_plain(algorithm), **oddities).iterations > 0


@each_algorithm
def test_sizes_that_divide_nothing_given_as_numpy_scalars(algorithm):
    fields = load_target(algorithm.target).settings_class.model_fields
    sizes = {"n_envs": np.int32(3), "rollout_steps": np.int64(11), "batch_size": np.uint8(32)}
    options = {name: size for name, size in sizes.items() if name in fields}
    run = learn(algorithm, first_plain(algorithm), options=options | {"steps": np.int64(100)})
    assert 0 < run.steps <= 100


@pytest.mark.parametrize(
    "algorithm", [pytest.param(a, id=a.name) for a in ALGORITHMS if "online" in a.access]
)
def test_a_budget_far_below_one_rollout(algorithm):
    fields = load_target(algorithm.target).settings_class.model_fields
    options = {"steps": 100} | ({"rollout_steps": 2048} if "rollout_steps" in fields else {})
    options |= MEMORY if "memory_size" in algorithm.quick else {}
    assert 0 < learn(algorithm, first_plain(algorithm), quick=False, options=options).steps <= 100


class Masked(Stub):
    """Allows one action, which changes at random, and fails on any other."""

    def observe(self):
        self.mask = np.eye(3, dtype=np.int8)[self.np_random.integers(3)]
        return super().observe()

    def reset(self, seed=None, options=None):
        return super().reset(seed)[0], {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action + 1], "a forbidden action was taken"
        return *super().step(action)[:4], {"action_mask": self.mask}


@pytest.mark.parametrize(
    "algorithm", [pytest.param(a, id=a.name) for a in ALGORITHMS if "discrete" in a.actions]
)
def test_masks_hold_while_learning_and_in_the_saved_policy(algorithm):
    policy = learn(algorithm, (SHIFTED, SHIFTED), kind=Masked).policy
    assert policy.predict([0, 0, 0], np.eye(3), memory=policy.initial_memory(3))[0] == [-1, 0, 1]


@settings(max_examples=60)
@given(observation_spaces, action_spaces, st.data())
def test_generated_spaces(observation_space, action_space, data):
    pair = (observation_space, action_space)
    candidates = fitting(zoo_core.load_mdp(lambda: Stub(*pair)).spaces, ["online", "dataset"])
    algorithm = data.draw(st.sampled_from(candidates))
    assert learn(algorithm, pair, length=data.draw(st.integers(1, 30))).iterations > 0
