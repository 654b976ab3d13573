"""The guard, the horizon, exploration and importance ratios, which every family shares."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import zoo_core
from tests.support import QUIET, QLearner
from zoo_approx import batch_ratios, cycle_period
from zoo_core.errors import Diverged
from zoo_core.experience import EpsilonGreedy, EpsilonMixture, effective_horizon, steps_to_forget
from zoo_core.functions import Table
from zoo_core.policies import GreedyPolicy
from zoo_core.spaces import Spaces


@pytest.mark.parametrize("algorithm", ["ppo", "trpo", "npg"])
def test_the_guard_stops_a_runaway_critic_of_any_learner(algorithm):

    with pytest.raises(Diverged, match="where the rewards explain at most"):
        zoo_core.train(algorithm, "CartPole-v1", steps=20_000, learning_rate=1e4, **QUIET)


@pytest.mark.parametrize("start", [0, 1e9])
def test_the_guard_goes_by_growth_and_not_by_where_values_began(start):
    class Growing(QLearner):
        def __init__(self, settings, source, rng):
            super().__init__(settings, source, rng)
            self.q += start

        def step(self):
            metrics = super().step()
            self.q = 10 * self.q + 1
            return metrics

    with pytest.raises(Diverged) as failure:
        zoo_core.train(Growing, "FrozenLake-v1", gamma=0.9, steps=2000, **QUIET)
    # Values may reach 10, or their start; the guard allows a hundred times that.
    kept = failure.value.run.policy.critic.v(np.arange(16)[:, None]).max()
    assert 5 * (start + 10) < kept <= 100 * (start + 10)


@given(st.floats(0, 0.999), st.floats(1e-6, 0.9))
def test_horizons_are_sums_and_powers_of_the_discount(discount, share):
    assert effective_horizon(discount) == pytest.approx((discount ** np.arange(50_000)).sum())
    steps = steps_to_forget(discount, share)
    assert discount**steps <= share * (1 + 1e-9) <= discount ** (steps - 1) * (1 + 2e-9)


def test_with_no_discount_the_horizon_holds_any_episode_that_was_seen_or_is_likely():
    assert [effective_horizon(1, 5), effective_horizon(1, 5000)] == [1000, 5000]
    assert effective_horizon(1, 1, termination_rate=1e-3) == 10_000


@given(st.floats(0.1, 1), st.sampled_from([[1, 1, 1], [0, 1, 1], [1, 1, 0]]))
def test_exploration_draws_with_the_probabilities_that_correct_it(epsilon, mask):
    both, count = Spaces.of(spaces.Discrete(1), spaces.Discrete(3)), 20_000
    policy = GreedyPolicy(both, Table(both.observations, np.array([[0.0, 1.0, 2.0]])))
    batch = zoo_core.Transitions.empty(count, both, with_masks=True)
    batch.masks[:] = mask
    actor = EpsilonGreedy.of(policy, epsilon, np.random.default_rng(0))
    batch.actions = actor(batch.observations, batch.masks)
    mixture = EpsilonMixture(policy, epsilon)
    expected = mixture.probabilities(batch.observations[:1], batch.masks[:1])[0]
    assert np.bincount(batch.actions, minlength=3) / count == pytest.approx(expected, abs=0.015)
    corrected = np.mean(batch_ratios(batch, policy, mixture) * batch.actions)
    assert corrected == pytest.approx(np.flatnonzero(mask)[-1], abs=0.07)


def test_a_cycle_has_the_period_of_the_latest_return():
    assert [cycle_period(each) for each in ("abc", "abb", "abca", "abaca")] == [None, 1, 3, 2]
