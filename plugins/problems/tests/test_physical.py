"""The problems with a position and a speed, against other integrators and published scores."""

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.integrate import solve_ivp

from zoo_core import load_mdp
from zoo_core.functions import MLP, Function
from zoo_core.policies import GreedyPolicy, UniformPolicy
from zoo_problems.car_on_the_hill import height

NAMES = ["pendulum-balance", "car-on-the-hill", "mountain-car"]


def step(mdp, state, action):
    outcome = mdp.transition(np.array([state]), np.array([action]), np.random.default_rng(0))
    return [part[0] for part in outcome]


@pytest.mark.parametrize("name", NAMES)
def test_a_batch_steps_as_the_environment_does(name):
    mdp, rng = load_mdp(name), np.random.default_rng(0)
    states, actions = mdp.sample_states(9000, rng), rng.integers(mdp.action_space.n, size=9000)
    after, rewards, ended = mdp.transition(states, actions, np.random.default_rng(1))
    assert 0 < ended.mean() < 0.6
    assert all(map(mdp.observation_space.contains, after[::9]))
    env = mdp.make_env()
    for row in range(0, 9000, 30):
        env.np_random = np.random.Generator(np.random.PCG64(1).advance(row))
        env.state = states[row].tolist()
        observation, *rest = env.step(actions[row])
        assert observation == pytest.approx(after[row])
        assert rest[:3] == [rewards[row], ended[row], False]


@given(st.floats(-0.8, 0.8), st.floats(-3, 3), st.integers(0, 2))
def test_the_pendulum_follows_its_equation(angle, speed, action):
    def law(_, state):
        theta, omega = state
        force = 50 * (action - 1)
        top = 9.8 * np.sin(theta) - 0.05 * omega**2 * np.sin(2 * theta) - force * np.cos(theta) / 10
        return omega, top / (2 / 3 - 0.1 * np.cos(theta) ** 2)

    expected = solve_ivp(law, (0, 0.1), (angle, speed), rtol=1e-9, atol=1e-9).y[:, -1]
    after, reward, ended = step(load_mdp("pendulum-balance", {"noise": 0}), (angle, speed), action)
    assert after == pytest.approx(expected, abs=2e-3)
    assert (reward, ended) == (0, False)


def test_the_pendulums_noise_is_ten_newtons_each_way():
    mdp, rng = load_mdp("pendulum-balance"), np.random.default_rng(0)
    speeds = mdp.transition(np.zeros((5000, 2)), np.ones(5000), rng)[0][:, 1]
    of_fifty = step(load_mdp("pendulum-balance", {"noise": 0}), (0, 0), 0)[0][1]
    assert [speeds.min(), speeds.max()] == pytest.approx([-of_fifty / 5, of_fifty / 5], rel=0.01)


def test_a_simple_rule_balances_the_pendulum_and_chance_does_not():
    mdp = load_mdp("pendulum-balance", {"max_episode_steps": 300})
    gains = np.outer([3, 1], [-1, 0, 1])
    rule = GreedyPolicy(mdp.spaces, MLP(mdp.spaces.observations, [gains], [np.zeros(3)]))
    assert mdp.scores(rule) == {"balanced_steps": 300}
    assert 5 < mdp.scores(UniformPolicy(mdp.spaces))["balanced_steps"] < 12


@given(st.floats(-0.7, 0.7), st.floats(-1.5, 1.5), st.integers(0, 1))
def test_the_car_gains_the_energy_that_its_engine_gives(position, speed, action):
    def energy(p, s):
        slope = (height(p + 1e-7) - height(p - 1e-7)) / 2e-7
        return s**2 * (1 + slope**2) / 2 + 9.81 * height(p)

    after, _, ended = step(load_mdp("car-on-the-hill"), (position, speed), action)
    work = (8 * action - 4) * (after[0] - position)
    assert ended or energy(*after) - energy(position, speed) == pytest.approx(work, abs=0.02)


@pytest.mark.parametrize(
    ("state", "reward"), [((0.99, 1), 1), ((0.99, 2.99), -1), ((-0.99, -2), -1), ((0.5, 2.99), -1)]
)
def test_how_a_drive_ends(state, reward):
    assert step(load_mdp("car-on-the-hill"), state, 1)[1:] == [reward, True]


def test_random_drives_last_as_long_as_in_the_paper():
    mdp, rng = load_mdp("car-on-the-hill"), np.random.default_rng(0)
    _, steps = mdp.roll_out(UniformPolicy(mdp.spaces), mdp.sample_starts(1000, rng), 500, rng)
    assert steps + 1 == pytest.approx(58, rel=0.1)


class Lookahead(Function):
    """One true step, and then values from value iteration on a fine grid."""

    side = 161

    def __init__(self, mdp):
        self.mdp = mdp
        grid = np.mgrid[-1 : 1 : self.side * 1j, -3 : 3 : self.side * 1j].reshape(2, -1).T
        outcomes = self.outcomes(grid)
        self.values = np.zeros(len(grid))
        for _ in range(80):
            self.values = self.backup(outcomes).max(axis=1)

    def outcomes(self, states):
        count = 2 * len(states)
        after, rewards, ended = self.mdp.transition(
            states.repeat(2, axis=0), np.arange(count) % 2, None
        )
        place = (after / [2, 6] + 0.5) * (self.side - 1 - 1e-9)
        corners = place.astype(int)[:, None] + [[0, 0], [0, 1], [1, 0], [1, 1]]
        weights = (1 - abs(corners - place[:, None])).prod(axis=2) * ~ended[:, None]
        cells = (np.arange(count).repeat(4), (corners @ [self.side, 1]).ravel())
        return rewards, sparse.csr_array((weights.ravel(), cells), shape=(count, self.side**2))

    def backup(self, outcomes):
        return (outcomes[0] + 0.95 * (outcomes[1] @ self.values)).reshape(-1, 2)

    def __call__(self, observations):
        return self.backup(self.outcomes(observations))


def test_planning_on_a_grid_comes_near_the_papers_optimum():
    mdp = load_mdp("car-on-the-hill")
    score = mdp.scores(GreedyPolicy(mdp.spaces, Lookahead(mdp)))["grid_score"]
    assert 0.345 < score <= 0.360


def test_mountain_car_is_gymnasiums():
    mdp, rng = load_mdp("mountain-car"), np.random.default_rng(0)
    states, actions = mdp.sample_states(2000, rng), rng.integers(3, size=2000)
    theirs = gymnasium.make("MountainCar-v0").unwrapped
    for state, action, *ours in zip(
        states, actions, *mdp.transition(states, actions, rng), strict=True
    ):
        theirs.state = state
        observation, reward, terminated, _, _ = theirs.step(action)
        assert ours[0] == pytest.approx(observation, abs=1e-6)
        assert ours[1:] == [reward, terminated]


def test_cars_in_one_state_step_as_they_do_among_others():
    mdp, rng = load_mdp("car-on-the-hill"), np.random.default_rng(0)
    states, actions = np.tile([0.97, 2.0], (41, 1)), np.ones(41, int)
    alike = mdp.transition(states[:40], actions[:40], rng)
    actions[-1] = 0
    for together, apart in zip(alike, mdp.transition(states, actions, rng), strict=True):
        assert np.array_equal(together, apart[:40])
