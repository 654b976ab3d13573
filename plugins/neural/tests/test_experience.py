"""Advantages, reward scales, minibatches and replay, each against a plain loop."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from hypothesis import given
from hypothesis import strategies as st

from zoo_core import DatasetSource, OnlineSource, Transitions, load_mdp
from zoo_core.plugin import Budget
from zoo_core.spaces import Encoder
from zoo_core.storage.parts import restore
from zoo_data import collect
from zoo_neural.advantages import RewardScale, gae, standardised
from zoo_neural.agent import Agent, AgentSettings
from zoo_neural.inputs import Inputs
from zoo_neural.network import Network
from zoo_neural.replay import Replay
from zoo_neural.settings import NetworkSettings

DISCOUNT = 0.9


def steps(count, seed):
    """Each observation is its own position, and each successor half a step further."""
    rng, positions = np.random.default_rng(seed), np.arange(count, dtype=np.float32)
    ends, rows = rng.integers(6, size=count), positions[:, None].repeat(4, axis=1)
    actions, rewards = rng.integers(2, size=count), rng.normal(size=count)
    return Transitions(rows, actions, rewards, rows + 0.5, ends == 0, ends == 1)


def path_from(batch, start, stride, most):
    path = [start]
    while len(path) < most and not batch.ended[path[-1]] and path[-1] + stride < len(batch):
        path.append(path[-1] + stride)
    return path


def source_of(mdp, n_envs, steps=10_000):
    source = OnlineSource(load_mdp(mdp), np.random.default_rng(0), DISCOUNT, Budget(steps))
    source.open(n_envs)
    return source


@given(st.integers(1, 8), st.integers(1, 3), st.floats(0, 1), st.integers(0, 99))
def test_gae_is_the_mean_of_n_step_advantages(rounds, stride, trace, seed):
    batch = steps(rounds * stride, seed)
    values, next_values = np.random.default_rng(seed).normal(size=(2, len(batch)))
    going = ~batch.ended[:-stride]
    next_values[:-stride][going] = values[stride:][going]
    advantages = gae(batch, values, next_values, DISCOUNT, trace, stride)
    for start, advantage in enumerate(advantages):
        path, earned, expected = path_from(batch, start, stride, rounds), 0, -values[start]
        for taken, at in enumerate(path):
            earned += DISCOUNT**taken * batch.rewards[at]
            rest = 0 if batch.terminated[at] else DISCOUNT ** (taken + 1) * next_values[at]
            expected += trace**taken * (1 if at == path[-1] else 1 - trace) * (earned + rest)
        assert advantage == pytest.approx(expected)


@given(st.integers(1, 3), st.integers(1, 9), st.integers(0, 99))
def test_the_reward_scale_follows_episodes_across_batches(stride, cut, seed):
    batch, scale = steps(10 * stride, seed), RewardScale(DISCOUNT)
    scale.observe(batch[: cut * stride], stride)
    scale.observe(batch[cut * stride :], stride)
    partial = batch.rewards.copy()
    for at in range(stride, len(batch)):
        partial[at] += 0 if batch.ended[at - stride] else DISCOUNT * partial[at - stride]
    assert scale.unit == pytest.approx(np.sqrt(np.mean(partial**2)))


@pytest.mark.parametrize("advantages", [[0.0, 0.0], [5.0], [0.1] * 7])
def test_equal_advantages_push_nowhere(advantages):
    assert not standardised(np.array(advantages, np.float32)).any()


@given(st.integers(1, 3), st.integers(1, 40), st.integers(1, 4), st.integers(0, 99))
def test_replay_keeps_the_latest_steps_and_sums_them(stride, capacity, n_step, seed):
    source, batch = source_of("CartPole-v1", stride), steps(10 * stride, seed)
    first = Replay(source, capacity)
    first.add(batch[: 3 * stride])
    replay = Replay(source, capacity)
    replay.restore(first.state())
    replay.add(batch[3 * stride :])
    sample = replay.sample(600, np.random.default_rng(0), n_step)
    starts, rows = np.unique(sample.observations[:, 0].astype(int), return_index=True)
    assert list(starts) == list(range(len(batch)))[-capacity:]
    for start, row in zip(starts, rows, strict=True):
        path = path_from(batch, start, stride, n_step)
        earned = batch.rewards[path] @ DISCOUNT ** np.arange(len(path))
        rest = 0 if batch.terminated[path[-1]] else DISCOUNT ** len(path)
        assert (sample.rewards[row], sample.discounts[row]) == pytest.approx((earned, rest), 1e-5)
        assert sample.next_observations[row, 0] == path[-1] + 0.5
        assert sample.actions[row] == batch.actions[start]


def test_a_rollout_bootstraps_from_true_successors_in_the_mdps_units(rng):
    source = source_of(lambda: gymnasium.make("CartPole-v1", max_episode_steps=14), 3)
    agent = Agent(AgentSettings(), source, rng)
    rollout = agent.collect(50, gae_lambda=0.0)
    batch, v = rollout.batch, agent.critic.v
    assert batch.terminated.any()
    assert batch.truncated.any()
    expected = batch.rewards + DISCOUNT * ~batch.terminated * v(batch.next_observations)
    np.testing.assert_allclose(rollout.returns * agent.rewards.unit, expected, atol=1e-4)


def test_the_measures_of_a_huge_step_are_finite(rng):
    agent = Agent(AgentSettings(), source_of("CartPole-v1", 3), rng)
    rollout = agent.collect(50, gae_lambda=0.9)
    rollout.old = np.full_like(rollout.old, -200)
    agent.diagnostics(rollout)
    assert np.isfinite(list(agent.diagnostics(agent.collect(50, gae_lambda=0.9)).values())).all()


def test_a_new_reward_unit_moves_no_value(rng):
    inputs = Inputs(Encoder(Discrete(4)))
    network = Network(NetworkSettings(), inputs, 3, rng, dueling=True)
    network.output_bias, rows = np.arange(4), inputs.encoder.rows()
    scale, batch = RewardScale(0.0, nonzero=True, slack=2), steps(3, 0)
    scale.rescaled.append(network)
    scale.observe(replace(batch, rewards=np.array([0, 0, 3.0])))
    scale.observe(replace(batch, rewards=np.array([0, 4.0, 0])))
    assert scale.unit == 3
    before = network.function(scale.unit)(rows)
    scale.observe(replace(batch, rewards=np.array([-1000.0, 0, 0])))
    assert scale.unit == pytest.approx(np.sqrt((9 + 16 + 1e6) / 3))
    assert network.function(scale.unit)(rows) == pytest.approx(before, abs=1e-4)


@given(st.integers(1, 19), st.integers(0, 99))
def test_a_centred_critic_has_td_errors_that_average_zero(cut, seed):
    inputs, batch = Inputs(Encoder(Discrete(1))), steps(20, seed)
    network = Network(NetworkSettings(hidden=[]), inputs, 1, np.random.default_rng(0))
    scale = RewardScale(DISCOUNT)
    scale.centred.append((network, 1.0))
    scale.observe(batch[:cut])
    scale.observe(batch[cut:])
    value = network.function(scale.unit)(inputs.encoder.rows()).item()
    errors = batch.rewards + DISCOUNT * ~batch.terminated * value - value
    assert errors.mean() == pytest.approx(0, abs=1e-4)
    assert RewardScale.of_log(batch, DISCOUNT).centre == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize(
    ("stored", "unit", "centre"),
    [
        ({"size": 3.0, "meant": True, "count": 2, "squares": 32.0}, 3, 0),
        ({"unit": 4.0, "count": 2, "mean_square": 16.0, "gathered": np.zeros(1)}, 4, 0),
        ({"unit": 4.0, "count": 2, "mean_square": 16.0, "total": 6.0, "ending": 0.2}, 4, 30),
    ],
)
def test_each_stored_form_of_the_scale_is_read(stored, unit, centre):
    scale = RewardScale(DISCOUNT)
    restore(scale, stored)
    assert (scale.unit, scale.mean_square, scale.centre) == pytest.approx((unit, 16, centre))


def test_the_replay_of_a_log_draws_its_rows_and_stores_none(rng):
    log = collect("chain-walk", 50)
    replay = Replay(DatasetSource(log, None, 0.9, Budget(iterations=1)))
    batch, steps = replay.sample(2000, rng), log.transitions
    drawn, logged = (
        {
            (*row, a, np.float32(r))
            for row, a, r in zip(b.observations, b.actions, b.rewards, strict=True)
        }
        for b in (batch, steps)
    )
    assert drawn == logged
    assert replay.state()["data"] == {}
