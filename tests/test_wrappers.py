"""Wrappers with running statistics are refused, and their harmless relatives are not."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

import zoo_core
from tests.support import Walk
from zoo_core import InputError
from zoo_data import collect


def pole():
    return gymnasium.make("CartPole-v1")


def normalised():
    return wrappers.TimeLimit(wrappers.NormalizeReward(wrappers.NormalizeObservation(pole())), 9)


class Subclass(wrappers.NormalizeObservation):
    pass


class Holder(Walk):
    def __init__(self):
        self.simulator = wrappers.NormalizeReward(pole())


class Unseeded(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 200, (1,)), Walk.action_space

    def reset(self, seed=None, options=None):
        return np.float32(np.random.default_rng().uniform(50, 150, 1)), {}


class Centred(gymnasium.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean = 0.99 * self.mean + 0.01 * observation
        return observation - self.mean


class Scaled(gymnasium.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.rewards = []

    def reward(self, reward):
        self.rewards.append(reward)
        return reward / (np.std(self.rewards) + 1e-8)


class ByLargest(gymnasium.RewardWrapper):
    largest = 0.0

    def reward(self, reward):
        self.largest = max(self.largest, abs(reward))
        return reward / self.largest


class Blurred(gymnasium.ObservationWrapper):
    def __init__(self, env, seed):
        super().__init__(env)
        self.rng = np.random.default_rng(seed)

    def observation(self, observation):
        return observation + np.float32(self.rng.normal())


class Waiting(gymnasium.Wrapper):
    def step(self, action):
        while self.unwrapped.count < 3:
            self.env.step(0)
        return self.env.step(action)


def frozen():
    env = wrappers.NormalizeObservation(pole())
    env.update_running_mean = False
    return env


def with_closure():
    scaled = Scaled(pole())
    return wrappers.TransformReward(pole(), scaled.reward)


def test_the_refusal_comes_before_a_run_opens_and_has_the_remedy(zoo):
    message = zoo.refusal("train ppo", f"{__file__}:normalised")
    assert "NormalizeReward and NormalizeObservation" in message
    assert "Remove the wrapper" in message
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("factory", "name"),
    [
        (lambda: Subclass(pole()), "Subclass"),
        (Holder, "NormalizeReward"),
        (lambda: wrappers.FrameStackObservation(Centred(pole()), 2), "Centred"),
        (lambda: Centred(Unseeded()), "Centred"),
        (lambda: Scaled(pole()), "Scaled"),
        (lambda: Scaled(gymnasium.make("FrozenLake-v1")), "Scaled"),
        (lambda: ByLargest(pole()), "ByLargest"),
        (with_closure, "TransformReward"),
    ],
)
def test_running_statistics_are_found(factory, name):
    with pytest.raises(InputError, match=f"running statistics, in {name}:"):
        zoo_core.load_mdp(factory)


@pytest.mark.parametrize(
    "factory",
    [
        frozen,
        lambda: wrappers.FrameStackObservation(Unseeded(), 2),
        lambda: Blurred(pole(), 0),
        lambda: Blurred(pole(), None),
        lambda: wrappers.TimeAwareObservation(wrappers.FrameStackObservation(pole(), 4)),
        lambda: wrappers.StickyAction(wrappers.DelayObservation(pole(), 2), 0.5),
        lambda: Waiting(Walk()),
    ],
)
def test_noise_and_memory_within_an_episode_are_accepted(factory):
    assert zoo_core.load_mdp(factory).observation_space == factory().observation_space


def test_the_search_takes_no_step_of_the_simulator():
    made = []
    zoo_core.load_mdp(lambda: made.append(Walk()) or wrappers.ClipReward(made[-1], 0, 1))
    assert len(made) > 2
    assert not any(env.count for env in made)


class Halved(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward / 2


class Endless(Walk):
    def step(self, action):
        return super().step(action)[0], 1.0, False, False, {}


@pytest.mark.parametrize(
    ("wrapped", "length", "total"),
    [
        (lambda env: wrappers.TimeLimit(wrappers.OrderEnforcing(env), 9), 9, 9),
        (lambda env: wrappers.TimeLimit(wrappers.TimeLimit(env, 4), 9), 4, 4),
        (lambda env: wrappers.TimeLimit(wrappers.TimeLimit(env, 9), 4), 4, 4),
        (lambda env: wrappers.TimeLimit(Halved(wrappers.TimeLimit(env, 6)), 9), 6, 3),
        (lambda env: Halved(wrappers.TimeLimit(env, 6)), 6, 3),
    ],
)
def test_episodes_are_those_of_the_whole_stack_of_wrappers(wrapped, length, total):
    log = collect(lambda: wrapped(Endless()), episodes=20)
    assert (set(log.lengths), set(log.returns())) == ({length}, {total})
    assert log.transitions.truncated.sum() == 20


def test_an_environment_may_replace_its_own_step():
    class Phases(Endless):
        def step(self, action):
            self.step = lambda action: (0, 10.0, True, False, {})
            return super().step(action)

    log = collect(lambda: wrappers.TimeLimit(Phases(), 5), episodes=1)
    assert log.returns().tolist() == [11]
