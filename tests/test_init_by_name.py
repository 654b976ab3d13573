"""`--init` and `behaviour`, from a policy whose columns come in another order."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import zoo_core
import zoo_data
from zoo_core.critic import QCritic
from zoo_core.functions import MLP
from zoo_core.policies import GreedyPolicy
from zoo_core.spaces import Spaces

UNIT = Box(-1, 1, (1,))


class Room(gymnasium.Env):
    """It pays nothing, so all that a learner knows comes from the policy that it is given."""

    observation_space = Dict([("humidity", UNIT), ("temp", UNIT)])
    action_space = Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        now = dict(zip(("temp", "humidity"), self.np_random.uniform(-1, 1, (2, 1)), strict=True))
        return now, 0.0, False, self.np_random.random() < 0.2, {}


@pytest.fixture
def teacher():
    """It takes 1 where `temp`, its first column, is positive."""
    spaces = Spaces.of(Dict([("temp", UNIT), ("humidity", UNIT)]), Room.action_space)
    q = MLP(spaces.observations, [np.array([[-1, 1], [0, 0]], "f")], [np.zeros(2, "f")])
    policy = GreedyPolicy(spaces, q)
    policy.critic = QCritic(q)
    return policy


def train(*arguments, **options):
    quiet = {"track": False, "diagnose": False, "evaluations": 0, "eval_episodes": 1}
    return zoo_core.train(*arguments, **quiet | options)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("ppo", {"steps": 512, "hidden": []}),
        ("cpi", {"steps": 256, "alpha": 0.001, "n_envs": 4}),
        ("dqn", {"iterations": 1, "updates": 1, "hidden": [16]}),
    ],
)
def test_a_learner_starts_with_the_columns_of_the_same_names(teacher, algorithm, options):
    log = {"dataset": zoo_data.collect(Room, 300), "holdout": 0} if algorithm == "dqn" else {}
    run = train(algorithm, Room, init=teacher, **log, **options)
    assert run.policy.predict({"temp": [0.7, -0.7], "humidity": [-0.7, 0.7]}) == [1, 0]


def test_values_start_from_the_columns_of_the_same_names(teacher):
    """The successor is the state itself, so one backup gives γ |temp|."""
    temp, humidity = np.random.default_rng(0).uniform(-1, 1, (2, 400))
    log = {"humidity": humidity, "temp": temp, "next_humidity": humidity, "next_temp": temp}
    log |= {"action": np.arange(400) % 2, "reward": np.arange(400) == 0}
    options = {"columns": {"obs": "humidity,temp"}, "iterations": 1, "holdout": 0, "gamma": 0.5}
    policy = train("fqi", dataset=log, init=teacher, **options).policy
    assert policy.critic.v(np.array([[0, 0.8], [0.8, 0]])) == pytest.approx([0.4, 0], abs=0.12)


def test_a_log_is_collected_with_the_columns_of_the_same_names(teacher):
    steps = zoo_data.collect(Room, 50, policy=teacher).transitions
    assert steps.actions.tolist() == (steps.observations[:, 1] > 0).tolist()


def test_the_numbered_columns_and_named_actions_of_two_logs_go_by_name():
    x1, x2, steer = np.random.default_rng(0).uniform(-1, 1, (3, 300))
    log = {"x1": x1, "x2": x2, "steer": steer, "gas": 10 + steer, "reward": x1, "done": x1 < 2}
    options = {"dataset": log, "iterations": 1, "updates": 1, "hidden": [16], "holdout": 0}
    first = train("bc", columns={"obs": "x1,x2", "action": "steer,gas"}, **options)
    second = train("bc", columns={"obs": "x2,x1", "action": "gas,steer"}, init=first, **options)
    for row in ([0.8, -0.8], [-0.8, 0.8]):
        assert second.policy(row[::-1])[::-1] == pytest.approx(first.policy(row), abs=0.05)
