"""Rare rewards against their known means, and the search against white noise."""

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import zoo_core
from benchmarks.results.rare_rewards import Disaster, Leverage, Mishap
from tests.support import QUIET, policy_bytes
from zoo_core import Transitions
from zoo_core.spaces import Spaces
from zoo_neural.heads import head_for
from zoo_neural.inputs import Inputs
from zoo_neural.rare_rewards import RareRewards
from zoo_neural.search import Search
from zoo_neural.settings import NetworkSettings


def batch_of(states, actions, rewards, terminated=False):
    ends = np.broadcast_to(terminated, len(rewards))
    return Transitions(states, actions, rewards, states, ends, np.zeros(len(rewards), bool))


def last_rollout(reward, rollouts=60, seed=0, ends=False):
    """What is made of it, after so many of two actions and three numbers."""
    rng, rare = np.random.default_rng(seed), RareRewards(2)
    for done in range(rollouts):
        states, actions = rng.uniform(-1, 1, (5000, 3)), rng.integers(2, size=5000)
        rewards = reward(states, actions, rng.random(5000))
        batch = batch_of(states, actions, rewards, ends & (abs(rewards) > 100))
        spread = rare.spread(batch, np.eye(2)[actions], done / rollouts)
    return batch, spread


@pytest.mark.parametrize("size", [-5000, 5000])
def test_a_rare_reward_becomes_its_mean_where_it_can_happen(size):
    def reward(states, actions, luck):
        return np.where((luck < 2e-3) & (actions == 1) & (states[:, 2] > 0.3), size, 1.0)

    batch, spread = last_rollout(reward)
    risky, margin = batch.actions == 1, batch.observations[:, 2] - 0.3
    quantiles = np.quantile(spread[risky & (margin > 0.05)], [0.1, 0.9])
    assert quantiles == pytest.approx(1 + 2e-3 * size, rel=0.25)
    assert (spread[~risky | (margin < -0.05)] == 1).all()


def test_a_loss_that_no_action_causes_favours_none():
    _, spread = last_rollout(lambda states, actions, luck: np.where(luck < 4e-4, -5000, 1.0))
    assert np.ptp(np.quantile(spread, [0.01, 0.99])) < 0.05
    assert spread.mean() == pytest.approx(-1, abs=0.5)


@pytest.mark.parametrize(
    ("reward", "ends"),
    [
        (lambda states, actions, luck: np.where(states[:, 0] > 0.998, -5000, 1.0), False),
        (lambda states, actions, luck: np.where(luck < 1e-3, 5000, -1.0), True),
        (lambda states, actions, luck: np.where(luck < 4e-3, -5000, -1.0), True),
        (lambda states, actions, luck: np.where(luck < 1e-3, 5000.0, 0), False),
        (lambda states, actions, luck: np.where(luck < 0.02, -5000, 1.0), False),
        (lambda states, actions, luck: 1 / (luck + 0.01), False),
    ],
    ids=["the state's doing", "a goal", "every end", "nothing else", "common", "not huge"],
)
def test_other_rewards_stay_as_they_are(reward, ends):
    batch, spread = last_rollout(reward, 10, ends=ends)
    assert np.array_equal(spread, batch.rewards)


def test_an_event_keeps_what_its_state_decides():
    def reward(states, actions, luck):
        return np.where(luck < 2e-3, -5000 * (2 + states[:, 0]), 1.0)

    batch, spread = last_rollout(reward, 20)
    events = batch.rewards < 0
    assert np.polyfit(batch.observations[events, 0], spread[events], 1)[0] == pytest.approx(
        -5000, rel=0.1
    )


class Soon(Disaster):
    rate, loss = 1e-3, 5000.0


@pytest.mark.parametrize("algorithm", ["ppo", "trpo", "a2c"])
def test_a_rare_disaster_counts_in_full(algorithm):
    run = zoo_core.train(algorithm, Soon, steps=30_000, hidden=[16], **QUIET)
    assert (run.policy(0), run.sampling) == (0, None)


def test_a_risk_that_is_worth_it_is_taken_and_a_run_resumes_exactly():
    class Slight(Mishap):
        rate, loss = 1e-3, 300.0

    assert zoo_core.train("trpo", Slight, steps=30_000, hidden=[16], **QUIET).policy(0) == 1

    class Both(Leverage, Soon):
        pass

    options = {"hidden": [8], "anneal": False, "n_envs": 40, **QUIET}
    whole = policy_bytes(zoo_core.train("a2c", Both, iterations=12, **options))
    stop = lambda training, metrics: metrics["iteration"] == 7 and training.stop()  # noqa: E731
    part = zoo_core.train("a2c", Both, iterations=12, listeners=[stop], **options)
    assert policy_bytes(part) != whole
    assert policy_bytes(zoo_core.resume(part, mdp=Both, iterations=12)) == whole


def test_held_noise_keeps_its_distribution_and_lasts():
    search, rng = Search(), np.random.default_rng(0)
    search.strength = 1.0
    noise = np.concatenate([search.hold(rng.normal(size=(50, 8, 2)), rng) for _ in range(400)])
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.05)
    assert (noise[1:] == noise[:-1]).mean(axis=(0, 2))[:3] == pytest.approx(
        [0.97, 0.9, 0.5], abs=0.01
    )


@pytest.mark.parametrize(
    ("reward", "terminated", "searches"),
    [
        (lambda s, a: -0.1 * a.clip(-1, 1) ** 2, False, True),
        (lambda s, a: 0 * a - 1, False, True),
        (lambda s, a: -abs(s) / 3 - 1000 * a**2, False, False),
        (lambda s, a: 0 * a - 1, True, False),
        (lambda s, a: -(s**2) - 0.1 * a**2, False, False),
        (lambda s, a: 100.0 * (s > 3) - 0.1 * a**2, False, False),
    ],
)
def test_it_lasts_until_a_state_has_mattered(reward, terminated, searches):
    search, (states, actions) = Search(), np.random.default_rng(0).normal(size=(2, 3000, 1))
    batch = batch_of(states, actions, reward(states, actions)[:, 0], terminated)
    search.observe(batch, actions, 3000, 0.01)
    assert search.strength == searches
    search.observe(batch, actions, 6000, 0.5)
    assert search.strength == 0


@given(st.floats(0, 0.9), st.integers(0, 100))
def test_widening_keeps_the_mode(share, seed):
    actions = spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (2,))])
    pair, rng = Spaces.of(spaces.Box(-1, 1, (2,)), actions), np.random.default_rng(seed)
    head, rows = head_for(pair), rng.uniform(-1, 1, (32, 2)).astype("f4")
    actor = head.actor(
        NetworkSettings(hidden=(), compiled=False), Inputs(pair.observations), rng, "cpu"
    )
    actor.values = actor.layout.hold_constants(rng.normal(0, 5, actor.values.shape))
    mode = head.policy(actor).act(rows)
    head.widen(actor, head.distribution(actor(rows)), share, 0.5)
    policy = head.policy(actor)
    np.testing.assert_allclose(policy.act(rows), mode, rtol=1e-5)
    entropy = head.choices.entropy(head.distribution(actor(rows))[:, :3]).mean()
    assert entropy >= share * np.log(3) - 1e-4
    assert (np.exp(policy.log_std) >= 0.4999).all()


def test_ppo_does_not_stand_still_on_the_continuous_mountain_car():
    run = zoo_core.train("ppo", "MountainCarContinuous-v0", steps=25_000, **QUIET)
    assert run.return_mean > 80


@pytest.mark.parametrize("algorithm", ["npg", "trpo"])
def test_a_rollout_that_could_not_be_better_moves_nothing(algorithm):
    options = {"mdp_args": {"max_episode_steps": 5}, "iterations": 2, "rollout_steps": 10, **QUIET}
    resting, moving = (
        zoo_core.train(algorithm, "CartPole-v1", rest=rest, **options).metrics()[1]["kl"]
        for rest in (True, False)
    )
    assert resting < 1e-6 < 1e-3 < moving
