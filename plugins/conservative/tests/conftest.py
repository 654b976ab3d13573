import itertools

import numpy as np
import pytest

import zoo_core
from zoo_core.model import Model
from zoo_core.runs import make_plan


@pytest.fixture(scope="session")
def learner_for():
    """A learner to step by hand."""

    def make(algorithm, mdp, **options):
        plan = make_plan({"algorithm": algorithm, "mdp": mdp, **options})
        return plan.make_learner(plan.make_source())

    return make


@pytest.fixture
def train():
    folders = itertools.count()

    def run(algorithm, mdp, **options):
        quiet = {"track": False, "diagnose": False, "evaluations": 0, "eval_episodes": 5}
        return zoo_core.train(algorithm, mdp, out=f"run{next(folders)}", **quiet | options)

    return run


@pytest.fixture(scope="session")
def random_mdp():
    """Six states and three actions. With an odd seed, one state ends the episode."""

    def make(seed, discount=0.9, reward_scale=1.0):
        rng = np.random.default_rng(seed)
        p, r = rng.dirichlet([0.3] * 6, (6, 3)), reward_scale * rng.normal(size=(6, 3))
        mdp = zoo_core.TabularMDP(Model.from_arrays(p, r, terminal=np.arange(6) < seed % 2))
        mdp.discount, mdp.max_episode_steps = discount, 30
        return mdp

    return make
