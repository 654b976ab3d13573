import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo_core import Dataset
from zoo_pessimistic.ranges import ValueRange


@given(st.integers(0, 1000), st.sampled_from([0.0, 0.5, 0.99, 1.0]), st.sampled_from([0, 0.2, 1]))
def test_standard_rewards_give_standardised_values(random_log, seed, gamma, ending):
    log = random_log(seed, scale=30, offset=-500, ending=ending)
    scale, steps = ValueRange.of(log, gamma).scale, log.transitions
    rewards, going = scale.standard_rewards(steps), scale.discount * ~steps.terminated
    assert (rewards.mean(), rewards.std()) == pytest.approx((0, 1), abs=1e-9)
    ahead = np.random.default_rng(seed).normal(size=len(log))
    in_own_units = steps.rewards + going * (scale.centre + scale.unit * ahead)
    assert scale.centre + scale.unit * (rewards + going * ahead) == pytest.approx(in_own_units)


def test_a_probability_of_survival_lies_between_zero_and_one(table_log):
    log = table_log([(0, 0, 0, 1), (1, 0, 1, None), (1, 1, 0, None)], 2, 2)
    log.transitions.truncated = np.zeros(3, bool)
    limits = ValueRange.of(Dataset(log.transitions, log.spaces), 1.0)
    assert (limits.floor, limits.ceiling, limits.discount) == pytest.approx((0, 1, 1))


@pytest.mark.parametrize(("length", "horizon"), [(1, 100), (2000, 2000)])
def test_a_log_where_nothing_terminates_gets_a_discount(table_log, length, horizon):
    log = table_log([(0, 0, -2, 0), (0, 1, -1, 0)] * 2000, 1, 2)
    log.transitions.truncated = np.arange(4000) % length == length - 1
    limits = ValueRange.of(Dataset(log.transitions, log.spaces), 1.0)
    assert (limits.floor, limits.ceiling) == pytest.approx((-2 * horizon, -horizon))
    assert f"used gamma {1 - 1 / horizon}." in limits.remark


@pytest.mark.parametrize("name", ["vi-lcb", "spibb", "pevi", "cql", "iql"])
def test_the_summary_names_that_discount(table_log, learn, name):
    log = table_log([(0, 0, -2, 0), (0, 1, -1, 0)] * 30, 1, 2)
    assert "used gamma 0.99." in learn(name, log, gamma=1, iterations=1).source.notes[0]


@pytest.mark.parametrize("name", ["vi-lcb", "spibb", "pevi", "cql"])
@pytest.mark.parametrize(("toll", "prize"), [(0, 10), (2, 0), (-1, 15)])
def test_scattered_rows_of_ending_episodes_are_not_discounted(table_log, learn, name, toll, prize):
    walking = [(state, 1, toll, state + 1) for state in range(5)] + [(5, 1, prize, None)]
    quitting = [(state, 0, -1, None) for state in range(6)]
    settings = {"hidden": [32], "conservatism": 0, "iterations": 8} if name == "cql" else {}
    learner = learn(name, table_log((walking + quitting) * 30, 6, 2), gamma=1, **settings)
    assert (learner.policy(0), learner.source.notes) == (1, [])
    assert learner.critic.v(np.array([[0]])) == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize("reward", [-3.0, 0.0, 0.1])
def test_constant_rewards_leave_room_below(table_log, reward):
    limits = ValueRange.of(table_log([(0, 0, reward, 0)] * 7, 1, 2), 0.99)
    assert limits.scale.unit == (abs(reward) or 1)
    assert limits.floor == pytest.approx(100 * (reward - limits.scale.unit))
    assert limits.ceiling == pytest.approx(100 * reward)
