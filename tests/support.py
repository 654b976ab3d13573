"""Small learners and environments for testing the core. Subprocesses load them by path."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import zoo_core
from zoo_core import OnlineSource, setting
from zoo_core.critic import QCritic
from zoo_core.functions import Table
from zoo_core.policies import GreedyPolicy

ROOT = Path(__file__).parents[1]
ZOO = [sys.executable, "-m", "zoo_core"]
Q_LEARNER = f"{__file__}:QLearner"
QUIET = {"track": False, "eval_episodes": 2, "evaluations": 0, "diagnose": False}


def command(*words, **options):
    """The real command, in a process of its own."""
    return subprocess.run([*ZOO, *map(str, words)], capture_output=True, text=True, **options)


def policy_bytes(run):
    return (Path(run) / "policy.safetensors").read_bytes()


class QSettings(zoo_core.Settings):
    learning_rate: float = setting(0.2, "Step size", gt=0, le=1)
    rollout_steps: int = setting(100, "Rounds in an iteration", ge=1)
    n_envs: int = setting(1, "Environments", ge=1)


class QLearner(zoo_core.Learner[QSettings, OnlineSource]):
    """Q-learning from random actions. SIGNAL=NAME:N sends a signal during iteration N."""

    settings_class = QSettings
    remembers = ("q",)

    def __init__(self, settings, source, rng):
        super().__init__(settings, source, rng)
        self.encoder = source.spaces.observations
        self.q = np.zeros((self.encoder.n_states, source.spaces.actions.n_actions))
        source.open(settings.n_envs)

    def act(self, observations, masks):
        return self.source.spaces.actions.sample(len(observations), self.rng, masks)

    def continues(self, batch):
        return ~batch.terminated

    def step(self):
        batch = self.source.collect(self.act, self.settings.rollout_steps)
        name, _, when = os.environ.get("SIGNAL", "").partition(":")
        if when == str(self.source.iterations + 1):
            os.kill(os.getpid(), signal.Signals[name])
        here, there = map(self.encoder.indices, (batch.observations, batch.next_observations))
        going = self.source.discount * self.continues(batch)
        for s, a, r, n, g in zip(here, batch.actions, batch.rewards, there, going, strict=True):
            self.q[s, a] += self.settings.learning_rate * (r + g * self.q[n].max() - self.q[s, a])
        return {"largest": self.q.max()}

    @property
    def policy(self):
        return GreedyPolicy(self.source.spaces, Table(self.encoder, self.q.copy()))

    @property
    def critic(self):
        return QCritic(Table(self.encoder, self.q.copy()))


class Walk(gymnasium.Env):
    """A noisy walk that never ends. `fault(outcome)` replaces the outcome of step `at`."""

    observation_space = spaces.Discrete(5)
    action_space = spaces.Discrete(2)

    def __init__(self, fault=None, at=250):
        self.fault, self.at, self.count = fault, at, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 2
        return self.position, {}

    def step(self, action):
        self.count += 1
        move = 2 * action - 1 if self.np_random.random() < 0.8 else 0
        self.position = min(max(self.position + move, 0), 4)
        outcome = [self.position, self.position + self.np_random.normal(), False, False, {}]
        return self.fault(outcome) if self.fault and self.count == self.at else tuple(outcome)


class Stub(gymnasium.Env):
    """Random observations of any space. It refuses an action outside its space."""

    def __init__(self, observation_space, action_space, length=5, reward=None, constant=False):
        self.observation_space, self.action_space = observation_space, action_space
        self.length, self.reward, self.constant = length, reward, constant

    def observe(self):
        self.observation_space.seed(0 if self.constant else int(self.np_random.integers(1000)))
        return self.observation_space.sample()

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        assert np.isfinite(spaces.flatten(self.action_space, action)).all()
        self.count += 1
        reward = self.np_random.normal() if self.reward is None else self.reward
        return self.observe(), reward, self.count == self.length, False, {}
