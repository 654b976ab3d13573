import numpy as np
import pytest

import zoo_core
from zoo_core import OnlineSource, TabularMDP, exact
from zoo_core.arrays import log_softmax, masked
from zoo_core.model import Model
from zoo_core.plugin import Budget
from zoo_neural.gradients import gradient_of


class Small:
    """A random episodic MDP, and the exact answers for a tabular softmax policy on it."""

    states, actions = 4, 3

    def __init__(self, seed=0, discount=1.0, offset=0.0):
        rng = np.random.default_rng(seed)
        p = rng.dirichlet([0.5, 0.5, 0.5, 1.0], (self.states, self.actions))
        r = rng.normal(size=(self.states, self.actions)) + offset
        terminal = np.arange(self.states) == self.states - 1
        self.model = Model.from_arrays(p, r, np.eye(self.states)[0], terminal)
        self.discount = discount
        # A row of logits for each state, and then the bias that all states share.
        self.weights = rng.normal(scale=0.5, size=(self.states + 1) * self.actions)

    def table(self, weights):
        rows = weights.reshape(-1, self.actions)
        return np.exp(log_softmax(masked(rows[:-1] + rows[-1], self.model.masks)))

    def value(self, weights):
        return exact.value(self.model, self.table(weights), self.discount)

    def gradients(self, function):
        """Central differences at `weights`, a row for each weight."""
        steps = 1e-5 * np.eye(len(self.weights))
        at = self.weights
        return np.array([function(at + step) - function(at - step) for step in steps]) / 2e-5

    @property
    def gradient(self):
        return self.gradients(self.value)

    @property
    def visits(self):
        """The expected discounted visits to each pair in an episode."""
        table = self.table(self.weights)
        return exact.occupancy(self.model, table, self.discount)[:, None] * table

    @property
    def values(self):
        return exact.state_values(self.model, self.table(self.weights), self.discount)

    def learner(self, kind, **settings):
        """A tabular learner at `weights`, whose actor stays there. Its steps are in `taken`."""
        mdp = TabularMDP(self.model)
        source = OnlineSource(mdp, np.random.default_rng(1), self.discount, Budget())
        plain = {"hidden": [], "entropy_bonus": 0, "normalise_rewards": False}
        learner = kind(kind.settings_class(**plain | settings), source, np.random.default_rng(2))
        learner.agent.actor.values = self.weights
        learner.taken = []
        actor = learner.agent.actor
        gradient = actor.traced(lambda steps: -gradient_of(learner.loss(steps), actor.trained))

        def ascend(steps, rate):
            learner.taken.append(gradient(steps))

        learner.gradient, learner.ascend, ascend.once = gradient.once, ascend, ascend
        return learner


@pytest.fixture
def small():
    return Small


@pytest.fixture
def train():
    """A run with no tracking and little evaluation."""

    def run(algorithm, mdp, **options):
        light = {"track": False, "diagnose": False, "evaluations": 0, "eval_episodes": 2}
        return zoo_core.train(algorithm, mdp, **light | options)

    return run
