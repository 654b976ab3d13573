"""Environments that draw from `random`, `numpy.random` or torch's global generator."""

import random
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import zoo_core
from tests.support import QUIET, QLearner, Walk, policy_bytes
from zoo_core import GenerativeSource
from zoo_core.envs import Streams
from zoo_core.envs.adapter import Adapter
from zoo_core.envs.global_generators import WATCHED_CALLS, Stream, global_generators
from zoo_core.plugin import Budget
from zoo_core.policies import UniformPolicy
from zoo_core.runs import find_algorithm
from zoo_core.testing.trial import Trial

DRAWS = {"random": random.random, "numpy": np.random.normal, "torch": lambda: torch.rand(1).item()}


class Noisy(gymnasium.Env):
    """Its rewards come from a global generator, which it asks at `when`."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def __init__(self, generator="numpy", when="step"):
        self.draw, self.when, self.noise = DRAWS[generator], when, 0.0
        self.maybe_draw("constructor")

    def maybe_draw(self, moment):
        if moment == self.when:
            self.noise = self.draw()

    def reset(self, seed=None, options=None):
        self.count = 0
        self.noise *= self.when == "constructor"
        self.maybe_draw("reset")
        return 0, {}

    def step(self, action):
        self.count += 1
        self.maybe_draw("step")
        if self.count > 130:
            self.maybe_draw("late")
        return self.count % 2, action + self.noise, False, self.count == 170, {}


def disturb():
    for draw in DRAWS.values():
        draw()


@pytest.mark.parametrize(
    ("generator", "when"),
    [("numpy", when) for when in ("constructor", "reset", "step", "late")]
    + [("random", "step"), ("random", "late"), ("torch", "reset"), ("torch", "late")],
)
def test_a_run_repeats_resumes_and_leaves_the_callers_generators(generator, when, caplog):
    options = {"mdp_args": {"generator": generator, "when": when}, "n_envs": 2, "rollout_steps": 50}
    disturb()
    before = global_generators()
    whole = zoo_core.train(QLearner, Noisy, steps=600, **options, **QUIET | {"evaluations": 3})
    assert global_generators() == before
    disturb()
    cut = zoo_core.train(QLearner, Noisy, steps=100, **options, **QUIET)
    for steps in (300, 400, 600):
        disturb()
        zoo_core.resume(cut, mdp=Noisy, steps=steps)
    assert policy_bytes(cut) == policy_bytes(whole)
    assert cut.return_mean == whole.return_mean
    assert cut.return_std > 0
    assert not caplog.text


def test_an_environment_that_seeds_them_itself_gets_its_own_numbers():
    class Scenario(Noisy):
        def reset(self, seed=None, options=None):
            np.random.seed(42)
            return super().reset()

    source = zoo_core.OnlineSource(
        zoo_core.load_mdp(Scenario), np.random.default_rng(0), 1, Budget()
    )
    source.open(2)
    batches = [source.collect(lambda rows, masks: 0, 25) for _ in range(3)]
    rewards = np.concatenate([batch.rewards for batch in batches])
    assert rewards.tolist() == np.random.RandomState(42).normal(size=75).repeat(2).tolist()


class Sampler(gymnasium.Env):
    """Its class has the spaces that it samples, so every instance would share their generators."""

    observation_space = spaces.Dict(a=spaces.Discrete(3), b=spaces.Tuple([spaces.Discrete(2)]))
    action_space = spaces.Discrete(2)

    def __init__(self):
        self.noise = spaces.Box(0, 1, ())

    def reset(self, seed=None, options=None):
        self.count = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.count += 1
        reward = (action == self.action_space.sample()) + float(self.noise.sample())
        return self.observation_space.sample(), reward, False, self.count == 70, {}


def test_an_environment_that_samples_its_spaces_repeats_and_resumes(caplog):
    name, options = f"{__file__}:Sampler", {"n_envs": 2, "rollout_steps": 50} | QUIET
    whole = zoo_core.train(QLearner, name, steps=400, env_processes=2, **options)
    cut = zoo_core.resume(zoo_core.train(QLearner, name, steps=100, **options), steps=400)
    assert (policy_bytes(cut), cut.return_mean) == (policy_bytes(whole), whole.return_mean)
    assert cut.return_std > 0
    assert not caplog.text


def test_its_spaces_do_not_repeat_the_numbers_of_its_own_generator():
    env = Adapter(Walk())
    env.reset(seed=3)
    assert env.env.action_space.np_random.random() != env.env.np_random.random()
    assert env.direct is env.env


def test_a_space_is_seeded_under_any_name_and_may_be_a_property():
    class Aliased(Walk):
        observation_space = property(lambda self: self.cells)

        def __init__(self):
            self.cells = self.action_space = gymnasium.spaces.Discrete(1000)

    first, second = Adapter(Aliased()), Adapter(Aliased())
    first.reset(seed=3), second.reset(seed=3)
    assert first.env.observation_space.sample() == second.env.cells.sample()


def test_evaluation_follows_its_seed():
    policy = UniformPolicy(zoo_core.load_mdp(Noisy).spaces)
    means = []
    for seed in (0, 0, 1):
        disturb()
        means.append(zoo_core.evaluate(policy, Noisy, episodes=2, seed=seed)["return_mean"])
    assert means[0] == means[1] != means[2]


def test_an_environment_that_uses_none_is_soon_called_directly(monkeypatch):
    calls, call = [], Streams.call
    monkeypatch.setattr(Streams, "call", lambda *given: calls.append(1) or call(*given))
    source = zoo_core.OnlineSource(zoo_core.load_mdp(Walk), np.random.default_rng(0), 1, Budget())
    source.collect(lambda rows, masks: 0, 1000)
    assert len(calls) == 1 + WATCHED_CALLS


def test_an_actor_that_uses_them_changes_nothing_in_the_environment():
    def rewards(actor):
        rng = np.random.default_rng(0)
        source = zoo_core.OnlineSource(zoo_core.load_mdp(Walk), rng, 1, Budget())
        source.collect(lambda rows, masks: 0, 60)
        batches = [source.collect(actor, 20) for _ in range(2)]
        return [(batch.rewards.tolist(), batch.truncated.tolist()) for batch in batches]

    assert rewards(lambda rows, masks: int(random.random())) == rewards(lambda rows, masks: 0)


def test_the_kit_sees_a_learner_that_uses_them_only_while_acting():
    class Careless(QLearner):
        def act(self, observations, masks):
            np.random.random()
            return super().act(observations, masks)

    algorithm = replace(
        find_algorithm(Careless), quick={"rollout_steps": 10}, observations="finite"
    )
    assert Trial(algorithm, "online", "discrete").second[1] == ["numpy.random"]


def test_a_generative_mdp_repeats_and_gives_new_numbers_at_each_call():
    class Coin(zoo_core.GenerativeMDP):
        observation_space, action_space = spaces.Discrete(1), spaces.Discrete(1)
        sample_starts = sample_states = None

        def transition(self, states, actions, rng):
            return states, np.random.random(len(states)), np.zeros(len(states), bool)

    def rewards():
        disturb()
        source = GenerativeSource(Coin(), np.random.default_rng(0), 0.9, Budget())
        pair = np.zeros((1, 1), int), np.zeros(1, int)
        return [source.sample(*pair).rewards[0] for _ in range(2 * WATCHED_CALLS)]

    assert rewards() == rewards()
    assert len(set(rewards())) == 2 * WATCHED_CALLS


@pytest.mark.parametrize("words", [0, 1, 623, 624, 625])
def test_watching_numpy_leaves_its_stream_as_it_was(words):
    def draws(streams):
        stream = Stream(3)
        with streams.scope():
            streams.call(stream, lambda: np.random.get_bit_generator().random_raw(words))
            return streams.used.copy(), streams.call(stream, np.random.random, 700).tolist()

    (used, watched), (_, held) = draws(Streams(0)), draws(Streams(0, everything=True))
    assert used == ["numpy.random"] * bool(words)
    assert watched == held
