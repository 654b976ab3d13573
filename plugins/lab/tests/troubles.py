"""Small environments with a known flaw, and a learner that is quick on them."""

import gymnasium
import numpy as np
from gymnasium import spaces

from zoo_core import Learner, OnlineSource, Settings, setting
from zoo_core.functions import Table
from zoo_core.policies import SoftmaxPolicy


class Quiz(gymnasium.Env):
    """Eight signs, each of which asks for one of four actions.

    With `delay`, the answer is to an earlier sign. With `shuffled`, each instance has its own
    answers, unless it gets a `seed`. With `late`, all is paid at the end.
    """

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(4)

    def __init__(self, delay=0, shuffled=False, seed=None, late=False):
        draws = np.random if seed is None else np.random.default_rng(seed)
        self.answers = draws.permutation(4) if shuffled else np.arange(4)
        self.delay, self.late = delay, late

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.signs, self.time, self.owed = self.np_random.integers(4, size=9).tolist(), 0, 0.0
        return self.signs[0], {}

    def step(self, action):
        self.owed += float(action == self.answers[self.signs[max(self.time - self.delay, 0)]])
        self.time += 1
        reward = self.owed * (self.time == 8 or not self.late)
        self.owed -= reward
        return self.signs[self.time], reward, self.time == 8, False, {}


class ClimberSettings(Settings):
    learning_rate: float = setting(3.0, "The step size")
    entropy_bonus: float = setting(0.0, "A pull towards uniform actions")
    confidence: float = setting(0.0, "The first logit of action 0")
    forget_at: float = setting(2.0, "The share of the run from which it has forgotten all")


class Climber(Learner[ClimberSettings, OnlineSource]):
    """A policy gradient on a table, from the next reward alone."""

    settings_class, remembers = ClimberSettings, ("logits",)

    def __init__(self, settings, source, rng):
        super().__init__(settings, source, rng)
        source.open(1)
        self.logits = np.zeros((source.spaces.observations.n_states, 4))
        self.logits[:, 0] = settings.confidence

    def step(self):
        settings, encoder = self.settings, self.source.spaces.observations
        table = self.policy.sampling().probabilities(encoder.rows())
        sums = table.cumsum(axis=1)[:, :-1]

        def draw(rows, masks):
            return [sums[encoder.indices(rows)[0]].searchsorted(self.rng.random())]

        batch = self.source.collect(draw, 64)
        states, gradient = encoder.indices(batch.observations), np.zeros_like(table)
        scores = np.eye(4)[batch.actions] - table[states]
        np.add.at(gradient, states, (batch.rewards - batch.rewards.mean())[:, None] * scores / 64)
        self.logits = self.logits + settings.learning_rate * len(table) / 4 * gradient
        self.logits *= (self.source.progress < settings.forget_at) / (1 + settings.entropy_bonus)
        return {}

    @property
    def policy(self):
        spaces = self.source.spaces
        return SoftmaxPolicy(spaces, Table(spaces.observations, self.logits.copy()))
