import tempfile

import numpy as np
import pytest

import zoo_core
from zoo_core import exact
from zoo_core.model import Model
from zoo_core.plugin import Budget


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    """A quiet run in a folder of its own."""

    def train(algorithm, mdp=None, **options):
        quiet = {"track": False, "diagnose": False, "evaluations": 0, "eval_episodes": 1}
        out = tempfile.mkdtemp(dir=tmp_path_factory.getbasetemp())
        return zoo_core.train(algorithm, mdp, out=out, **quiet | options)

    return train


@pytest.fixture(scope="session")
def tabular():
    """An MDP from a model, with short episodes."""

    def tabular(model, limit=20):
        mdp = zoo_core.TabularMDP(model)
        mdp.max_episode_steps = limit
        return mdp

    return tabular


@pytest.fixture(scope="session")
def random_model():
    """A small model with rewards of either sign, and on request an end and masks."""

    def random_model(seed, n_states=6, n_actions=3, ends=False, masks=False):
        rng = np.random.default_rng(seed)
        p = rng.dirichlet(np.full(n_states, 0.5), (n_states, n_actions))
        terminal = (np.arange(n_states) == 0) & ends
        model = Model.from_arrays(p, rng.normal(size=(n_states, n_actions)), terminal=terminal)
        if masks:  # Forbid the action that tempts most.
            model.masks = np.arange(n_actions) != model.rewards.argmax(axis=1, keepdims=True)
        return model

    return random_model


@pytest.fixture(scope="session")
def learned_q():
    """The critic of a run, in every state."""

    def learned_q(run):
        policy = zoo_core.load_policy(run.path)
        return policy.critic.action_values(policy.spaces.observations.rows())

    return learned_q


@pytest.fixture(scope="session")
def random_log():
    """One uniformly random walk through a model, which starts anew after each end."""

    def random_log(mdp, count, seed=0):
        rng = np.random.default_rng(seed)
        source = zoo_core.OnlineSource(mdp, rng, mdp.discount, Budget(count))
        steps = source.collect(lambda _, masks: mdp.spaces.actions.sample(1, rng, masks), count)
        return zoo_core.Dataset(steps, mdp.spaces)

    return random_log


@pytest.fixture(scope="session")
def optimal_q():
    """Q* of a model."""

    def optimal_q(model, discount):
        best = exact.optimal_policy(model, discount)
        return model.backup(exact.state_values(model, best, discount), discount)

    return optimal_q


class Draws:
    """Listens to a run, and keeps every batch that the learner draws."""

    def zoo_run_started(self, training):
        self.batches = []
        training.source.watchers.append(self.batches.append)


@pytest.fixture
def draws():
    return Draws()


@pytest.fixture
def ring():
    """Five states with certain moves. The best reward of each is forbidden."""
    rewards = np.random.default_rng(0).random((5, 3))
    model = Model.from_arrays(np.eye(5)[(np.arange(5)[:, None] + [1, 2, 0]) % 5], rewards)
    model.masks = rewards < rewards.max(axis=1, keepdims=True)
    return model
