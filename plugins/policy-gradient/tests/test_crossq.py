"""CrossQ on a problem of two steps, whose values and best actions are known."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box

from zoo_core import InputError, OnlineSource, load_mdp, load_policy
from zoo_core.plugin import Budget
from zoo_core.registry import registry
from zoo_policy_gradient.crossq import CrossQ, CrossQSettings

QUICK, DISCOUNT = registry().algorithms.get("crossq").quick, 0.5
START, MOVES = np.zeros((5, 2), np.float32), np.linspace(-0.1, 0.7, 5)[:, None]


class Approach(gymnasium.Env):
    """A move costs its square. The second step also costs the first's squared distance from 1."""

    observation_space, action_space = Box(-1, 1, (2,)), Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = START[0]
        return self.state, {}

    def step(self, action):
        (late, place), self.state = self.state, np.array([1, action[0]], np.float32)
        return self.state, -float(action[0] ** 2 + late * (place - 1) ** 2), bool(late), False, {}


def test_it_finds_the_exact_values_with_no_target_and_a_later_run_keeps_them(train, caplog):
    """Q(start, a) = -a² - γ (a - 1)², less about 0.01 for the noise and its entropy."""
    caplog.set_level("INFO", "zoo")
    options = QUICK | {"gamma": DISCOUNT, "batch_size": 64, "n_step": 1}
    run = train("crossq", Approach, **options | {"steps": 2000})
    assert "eager" not in caplog.text
    assert "traced again" not in caplog.text
    still = {"steps": 200, "learning_rate": 1e-9, "init": run.path}
    exact = -(MOVES[:, 0] ** 2) - DISCOUNT * (MOVES[:, 0] - 1) ** 2
    for each in (run, train("crossq", Approach, **options | still)):
        policy = load_policy(each.path)
        assert policy(START[0]) == pytest.approx(DISCOUNT / (1 + DISCOUNT), abs=0.05)
        assert policy.critic.q(START, MOVES) == pytest.approx(exact, abs=0.07)


def test_only_a_networks_own_updates_move_its_moments():
    """The actor follows every third update of the critics, also across iterations."""
    rng, quick = np.random.default_rng(0), {"warmup_steps": 10, "rollout_steps": 4, "batch_size": 8}
    source = OnlineSource(load_mdp(Approach), rng, DISCOUNT, Budget(100))
    learner = CrossQ(CrossQSettings(**quick, compiled=False), source, rng)
    for _ in range(5):
        learner.step()
    for part, updates in ((learner.critics, 16), (learner.actor, 5)):
        counts = {int(a) for name, a in part.network.statistics.items() if "batches" in name}
        assert counts == {part.adam.count} == {updates}


def test_a_batch_of_one_has_no_moments(train):
    with pytest.raises(InputError, match="batch_size"):
        train("crossq", Approach, batch_size=1)
