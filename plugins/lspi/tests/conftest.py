import tempfile

import numpy as np
import pytest

import zoo_core
from zoo_core.model import Model


@pytest.fixture(scope="session")
def learn():
    """Train quietly, and give the run's record and its policy."""

    def train(algorithm, mdp=None, **options):
        quiet = {"track": False, "diagnose": False, "evaluations": 0, "eval_episodes": 1}
        with tempfile.TemporaryDirectory() as folder:
            run = zoo_core.train(algorithm, mdp, out=folder, **quiet | {"holdout": 0} | options)
            code = {"features": f} if callable(f := options.get("features")) else {}
            return run.record, zoo_core.load_policy(run, **code)

    return train


@pytest.fixture(scope="session")
def random_mdp():
    def make(seed, n_states=6, n_actions=3, discount=0.9, ends=False):
        rng = np.random.default_rng(seed)
        p = rng.dirichlet(np.full(n_states, 0.5), (n_states, n_actions))
        terminal = np.arange(n_states) == (n_states - 1 if ends else -1)
        mdp = zoo_core.TabularMDP(Model.from_arrays(p, rng.normal(size=p.shape), terminal=terminal))
        mdp.discount, mdp.max_episode_steps = discount, 20
        return mdp

    return make
