import numpy as np
import pytest
from gymnasium import spaces as gym_spaces

from zoo_core import Dataset, DatasetSource, Transitions
from zoo_core.plugin import Budget
from zoo_core.registry import load_target, registry
from zoo_core.spaces import Labels, Spaces


@pytest.fixture(scope="session")
def table_log():
    """A log of one-step episodes, from rows of (state, action, reward, next state or None)."""

    def make(rows, n_states, n_actions, **more):
        states, actions, rewards, successors = zip(*rows, strict=True)
        ends = np.array([successor is None for successor in successors])
        steps = Transitions(
            np.array(states)[:, None],
            np.array(actions),
            np.array(rewards, float),
            np.array([successor or 0 for successor in successors])[:, None],
            ends,
            ~ends,
            **more,
        )
        spaces = Spaces.of(gym_spaces.Discrete(n_states), gym_spaces.Discrete(n_actions))
        return Dataset(steps, spaces)

    return make


@pytest.fixture(scope="session")
def random_log(table_log):
    """A log of a random MDP with five states and three actions, two of them rare."""

    def make(seed, count=300, scale=1.0, offset=0.0, ending=0.0):
        rng = np.random.default_rng(seed)
        means, targets = rng.normal(size=(5, 3)), rng.integers(5, size=(5, 3, 2))
        states, actions = rng.integers(5, size=count), rng.choice(3, count, p=[0.7, 0.2, 0.1])
        rewards = scale * (means[states, actions] + rng.normal(size=count)) + offset
        successors = targets[states, actions, rng.integers(2, size=count)]
        successors = np.where(rng.random(count) < ending, None, successors)
        return table_log(list(zip(states, actions, rewards, successors, strict=True)), 5, 3)

    return make


@pytest.fixture(scope="session")
def learn():
    """The learner after a run on a log, without a run folder."""

    def run(name, log, gamma=0.9, iterations=None, **settings):
        algorithm = registry().algorithms.get(name)
        budget = Budget(iterations=iterations or algorithm.access["dataset"].iterations)
        source, target = DatasetSource(log, None, gamma, budget), load_target(algorithm.target)
        learner = target(target.settings_class(**settings), source, np.random.default_rng(0))
        while source.iterations < budget.iterations and not learner.converged:
            assert np.isfinite(list(learner.step().values())).all()
            source.iterations += 1
        return learner

    return run


@pytest.fixture(scope="session")
def bandit_log():
    """One-step episodes with a real-valued context. Actions are labels, or numbers from 0 to 10."""

    def make(contexts, actions, rewards):
        labelled = actions.dtype.kind == "i"
        space = Labels(["keep", "replace"]) if labelled else gym_spaces.Box(0, 10, (1,))
        spaces = Spaces.of(gym_spaces.Box(-np.inf, np.inf, (1,), np.float64), space)
        taken = actions if labelled else spaces.actions.encode_batch(actions[:, None])
        rows, ends = contexts[:, None], np.ones(len(contexts), bool)
        return Dataset(Transitions(rows, taken, rewards, rows, ends, ~ends), spaces)

    return make
