import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo_core import Dataset
from zoo_pessimistic.scale import ValueScale


@given(st.integers(0, 1000), st.sampled_from([0.0, 0.5, 0.99, 1.0]), st.sampled_from([0, 0.2, 1]))
def test_standard_rewards_give_standardised_values(random_log, seed, gamma, ending):
    log = random_log(seed, scale=30, offset=-500, ending=ending)
    scale, steps = ValueScale.of(log, gamma), log.transitions
    rewards, going = scale.standard_rewards(steps), scale.continuing(steps)
    assert (rewards.mean(), rewards.std()) == pytest.approx((0, 1), abs=1e-9)
    ahead = np.random.default_rng(seed).normal(size=len(log))
    in_own_units = steps.rewards + going * (scale.centre + scale.unit * ahead)
    assert scale.centre + scale.unit * (rewards + going * ahead) == pytest.approx(in_own_units)


def test_a_chance_of_survival_lies_between_zero_and_one(table_log):
    log = table_log([(0, 0, 0, 1), (1, 0, 1, None), (1, 1, 0, None)], 2, 2)
    log.transitions.truncated = np.zeros(3, bool)
    scale = ValueScale.of(Dataset(log.transitions, log.spaces), 1.0)
    assert (scale.floor, scale.ceiling, scale.discount) == pytest.approx((0, 1, 1))


def test_endless_episodes_without_a_discount_get_their_length_as_the_horizon(table_log):
    log = table_log([(0, 0, -2, 0), (0, 1, -1, 0)] * 50, 1, 2)
    log.transitions.truncated = np.arange(100) % 20 == 19
    scale = ValueScale.of(Dataset(log.transitions, log.spaces), 1.0)
    assert (scale.floor, scale.ceiling, scale.discount) == pytest.approx((-40, -20, 0.95))


@pytest.mark.parametrize("reward", [-3.0, 0.0, 0.1])
def test_constant_rewards_leave_room_below(table_log, reward):
    scale = ValueScale.of(table_log([(0, 0, reward, 0)] * 7, 1, 2), 0.99)
    assert scale.unit == (abs(reward) or 1)
    assert scale.floor == pytest.approx(100 * (reward - scale.unit))
    assert scale.ceiling == pytest.approx(100 * reward)
