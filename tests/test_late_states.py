"""A return counts every step of an episode, however little the discount leaves of the late ones."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete

import zoo_core
from zoo_core.model import Model
from zoo_core.runs import make_plan
from zoo_core.storage.parts import restore

LATE = {
    "reinforce": {"hidden": [], "rollout_steps": 16, "steps": 6000},
    "trpo": {
        "q_estimate": "rollouts",
        "hidden": [],
        "n_envs": 4,
        "rollout_steps": 16,
        "steps": 5000,
    },
    "cem": {"population": 16, "rollout_steps": 1, "steps": 30_000},
    "finite-difference": {"rollout_steps": 1, "steps": 30_000},
    "cpi": {"alpha": "search", "n_envs": 8, "rollout_steps": 8, "steps": 10_000},
}


class Seasons(gymnasium.Env):
    """The right action changes at step 35 of 60. At γ = 0.5, 10⁻⁶ is left of step 20."""

    observation_space = action_space = Discrete(2)

    def reset(self, seed=None, options=None):
        self.time = 0
        return 0, {}

    def step(self, action):
        reward, self.time = float(action == (self.time >= 35)), self.time + 1
        return int(self.time >= 35), reward, False, self.time == 60, {}


def train(*arguments, **options):
    quiet = {"track": False, "diagnose": False, "evaluations": 0, "eval_episodes": 1}
    return zoo_core.train(*arguments, **quiet | options)


def corridor(rewards):
    """Each action leads on, but action 1 ends the episode in the first state."""
    count = len(rewards)
    p = np.repeat(np.eye(count + 1, k=1)[:, None], 2, axis=1)
    p[count, :, count] = 1
    p[0, 1] = p[count, 1]
    start, end = np.eye(count + 1)[[0, count]]
    mdp = zoo_core.TabularMDP(Model.from_arrays(p, np.vstack([rewards, [0, 0]]), start, end))
    mdp.max_episode_steps = count
    return mdp


@pytest.mark.parametrize("algorithm", LATE)
def test_late_states_are_learned(algorithm):
    assert train(algorithm, Seasons, gamma=0.5, **LATE[algorithm]).return_mean == 60


@pytest.mark.parametrize("algorithm", ["reinforce", "cem"])
def test_the_discount_still_decides_what_is_best(algorithm):
    """Leaving at once pays 1. Staying pays 15 in all, too late to be worth as much."""
    rewards = np.zeros((25, 2))
    rewards[0, 1], rewards[10:] = 1, 1
    options = LATE[algorithm] | {"steps": 3000, "access": "online"}
    assert train(algorithm, corridor(rewards), gamma=0.5, **options).value == 1


@pytest.mark.parametrize("algorithm", ["reinforce", "trpo", "cem"])
def test_a_learner_goes_on_from_a_state_that_knows_nothing_of_long_episodes(algorithm):
    plan = make_plan({"algorithm": algorithm, "mdp": Seasons, "gamma": 0.5} | LATE[algorithm])
    source, seen = plan.make_source(), []
    learner = plan.make_learner(source)
    state = learner.state()
    for name in ("episodes", "length", "guessed", "$migrations"):
        state.get("population", state).pop(name, None)
    restore(learner, state)
    source.watchers.append(lambda batch: seen.append(batch.observations.max()))
    for _ in range(10):
        learner.step()
    assert max(seen) == 1


def test_rollouts_from_visited_states_reach_the_late_ones():
    rewards = np.eye(2)[[0] * 15 + [1] * 5]
    options = {"access": "generative", "distribution": "visited"}
    assert train("api", corridor(rewards), gamma=0.5, **options).return_mean == 20


def test_a_reward_beyond_the_end_of_a_rollout_counts():
    rewards = np.zeros((12, 2))
    rewards[0, 1], rewards[-1] = 1, 10_000
    run = train("api", corridor(rewards), gamma=0.5, access="generative")
    assert run.value == pytest.approx(10_000 * 0.5**11)


def test_fitted_q_iteration_looks_as_far_as_an_undiscounted_episode_is_long():
    rewards = np.zeros((230, 2))
    rewards[0, 1], rewards[-1] = 1, 2
    options = {"regressor": {"kind": "neighbours", "neighbours": 1}, "samples": 4000}
    assert train("fqi", corridor(rewards), gamma=1, access="generative", **options).value == 2
