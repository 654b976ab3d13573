"""A third party's learners for logs of single decisions."""

import numpy as np

from zoo_core import DatasetSource, Learner, Range, Settings, setting
from zoo_core.functions import Table
from zoo_core.policies import GreedyPolicy


class MeansSettings(Settings):
    doubt: float = setting(0.0, "What action 1 must gain", search=Range(-5, 5))


class Means(Learner[MeansSettings, DatasetSource]):
    """Takes the action with the best mean reward in each state, noise and all."""

    settings_class = MeansSettings
    remembers = ("scores",)

    def __init__(self, settings, source, rng):
        super().__init__(settings, source, rng)
        self.scores = np.zeros((source.spaces.observations.n_states, 2))

    def step(self):
        steps, self.converged = self.source.data.transitions, True
        cells = 2 * self.source.spaces.observations.indices(steps.observations) + steps.actions
        sums, counts = (np.bincount(cells, w, self.scores.size) for w in (steps.rewards, None))
        self.scores = (sums / counts.clip(min=1)).reshape(-1, 2) - [0, self.settings.doubt]
        return {}

    @property
    def policy(self):
        spaces = self.source.spaces
        return GreedyPolicy(spaces, Table(spaces.observations, self.scores))


class Doubter(Means):
    class settings_class(MeansSettings):  # noqa: N801
        doubt: float = setting(4.0, "What action 1 must gain", search=Range(-1, 1))


class Unsteady(Means):
    """Right on any part of the log, and wrong on the whole."""

    def step(self):
        super().step()
        self.scores = self.scores * (-1 if len(self.source.data) == 1200 else 1)
        return {}


class Broken(Means):
    def step(self):
        raise KeyError("a secret cell")
