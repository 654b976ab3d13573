"""A user's own file: learners whose results are known, and a tiny environment."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np

from zoo_core import DatasetSource, Learner, OnlineSource, Range, Settings, setting
from zoo_core.critic import QCritic
from zoo_core.errors import Diverged
from zoo_core.functions import Table
from zoo_core.policies import GreedyPolicy, ProbabilityPolicy


class Coin(gymnasium.Env):
    """Five steps. Action 1 pays `prize`, and action 0 nothing."""

    observation_space = gymnasium.spaces.Discrete(6)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return self.time, self.prize * action, self.time == 5, False, {}


class DialSettings(Settings):
    skill: float = setting(0.5, "The probability of action 1", ge=0, le=1, search=Range(0, 1))
    noise: float = setting(0.02, "How far a seed moves the skill")
    fault: str = setting(
        "", "diverge, raise, crash, print or stall; not once the file `healthy` exists"
    )


class Dial(Learner[DialSettings, OnlineSource]):
    """Takes action 1 as often as it is told to."""

    settings_class = DialSettings
    remembers = ("probability",)

    def __init__(self, settings, source, rng):
        super().__init__(settings, source, rng)
        source.open(1)
        self.probability = settings.skill + settings.noise * rng.normal()

    def step(self):
        self.source.collect(lambda rows, masks: self.policy.act(rows, masks, self.rng), 10)
        self.probability += 1e-6 * self.rng.normal()
        settings = self.settings
        if self.source.iterations >= 1 and not Path("healthy").exists():
            if settings.fault == "diverge":
                raise Diverged("The dial flew off.")
            if settings.fault == "raise":
                raise KeyError("a bug")
            if settings.fault == "crash":
                os._exit(7)
            if settings.fault == "print":
                print("chatter", flush=True)
            if settings.fault == "stall":
                Path(f"{os.getpid()}.stalled").touch()
                time.sleep(0.3)
        return {}

    @property
    def policy(self):
        spaces, probability = self.source.spaces, min(max(self.probability, 0), 1)
        weights = np.tile([1 - probability, probability], (spaces.observations.n_states, 1))
        return ProbabilityPolicy(spaces, Table(spaces.observations, weights))


class ScriptSettings(Settings):
    actions: tuple[int, ...] = setting((1,), "The action of each iteration, round and round")
    belief: float = setting(0.0, "What the critic says of every pair")
    growth: float = setting(1.0, "The factor on the belief in each iteration")
    explore: bool = setting(True, "Draw random actions, and not only action 0")


class Script(Learner[ScriptSettings, OnlineSource | DatasetSource]):
    """Follows a script, whatever it sees."""

    settings_class = ScriptSettings
    remembers = ("done",)
    done = 0

    def step(self):
        if isinstance(self.source, OnlineSource):
            count = self.source.spaces.actions.n_actions if self.settings.explore else 1
            self.source.collect(lambda rows, masks: self.rng.integers(count, size=len(rows)), 20)
        self.done += 1
        return {}

    def table(self, row):
        encoder = self.source.spaces.observations
        return Table(encoder, np.tile(row, (encoder.n_states, 1)))

    @property
    def policy(self):
        actions, spaces = self.settings.actions, self.source.spaces
        chosen = np.eye(spaces.actions.n_actions)[actions[self.done % len(actions)]]
        return GreedyPolicy(spaces, self.table(chosen))

    @property
    def critic(self):
        belief = self.settings.belief * self.settings.growth**self.done
        return QCritic(self.table(np.full(self.source.spaces.actions.n_actions, belief)))
