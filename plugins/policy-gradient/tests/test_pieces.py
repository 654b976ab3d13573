"""The pure functions and small parts, on literal values and as properties."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st

from zoo_core import Transitions
from zoo_core.spaces import Spaces
from zoo_neural.advantages import horizon
from zoo_neural.agent import Steps
from zoo_neural.episodes import episode_returns, episode_times
from zoo_neural.heads import head_for
from zoo_neural.inputs import Inputs
from zoo_neural.network import Network
from zoo_neural.settings import NetworkSettings
from zoo_neural.soft_actor import SoftActor
from zoo_policy_gradient.a2c import A2CSettings
from zoo_policy_gradient.actor_critic import ActorCritic
from zoo_policy_gradient.cem import elites
from zoo_policy_gradient.critics import ActionValues
from zoo_policy_gradient.population import StackedCandidates

EPISODES = st.lists(st.lists(st.integers(-9, 9), min_size=1, max_size=5), min_size=1, max_size=5)


@given(EPISODES, st.sampled_from([0.0, 0.5, 1.0]))
def test_returns_and_times_start_anew_with_each_episode(episodes, discount):
    batch = Transitions.empty(sum(map(len, episodes)), Spaces.of(Discrete(1), Discrete(1)))
    batch.rewards[:] = np.concatenate(episodes)
    ends = np.cumsum([len(rewards) for rewards in episodes]) - 1
    batch.terminated[ends[::2]] = batch.truncated[ends[1::2]] = True
    expected = [sum(r * discount**t for t, r in enumerate(rewards)) for rewards in episodes]
    assert episode_returns(batch, discount).tolist() == expected
    assert episode_times(batch.ended).tolist() == [t for e in episodes for t in range(len(e))]


def test_the_horizon_follows_the_discount():
    assert [horizon(discount) for discount in (0, 0.5, 0.99, 1)] == [1, 20, 1375, None]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([1, 4, 2, 3], [1, 3]),
        ([5, 5, 5, 0], [0, 1, 2]),
        ([0, 0, 1, 0], [2]),
        ([7, 7, 7, 7], []),
    ],
)
def test_elites_include_ties_and_never_the_worst(scores, expected):
    assert np.flatnonzero(elites(np.array(scores), 0.5)).tolist() == expected


def test_a_squashed_draw_has_the_density_of_the_saved_policy():
    rng, spaces = np.random.default_rng(0), Spaces.of(Box(-9, 9, (3,)), Box(-1, 1, (2,)))
    actor = SoftActor(NetworkSettings(hidden=[]), Inputs(spaces.observations), spaces, rng, "cpu")
    actor.network.values = rng.normal(0, 0.2, len(actor.network.values))
    rows = rng.standard_normal((6, 3), np.float32)
    actions, log_density = actor.network.traced(actor.sample)(rows)
    assert log_density == pytest.approx(
        actor.policy.sampling().log_likelihood(rows, actions), abs=1e-3
    )


@given(st.lists(st.integers(1, 4), max_size=2), st.sampled_from(["tanh", "relu"]))
def test_a_stacked_gives_each_row_to_its_own_weights(hidden, activation):
    rng, spaces = np.random.default_rng(0), Spaces.of(Box(-9, 9, (3,)), Discrete(2))
    shape = NetworkSettings(hidden=hidden, activation=activation)
    network = Network(shape, Inputs(spaces.observations), 2, rng)
    weights = rng.standard_normal((4, len(network.values)), np.float32)
    rows = rng.standard_normal((4, 3), np.float32)
    together = StackedCandidates(network, weights)(rows)
    for own, row, outputs in zip(weights, rows, together, strict=True):
        network.values = own
        assert outputs == pytest.approx(network.function()(row[None])[0], abs=1e-4)


@pytest.mark.parametrize("actions", [Discrete(3), MultiDiscrete([2, 3]), Box(-1, 1, (2,))])
def test_the_expected_action_value_is_the_mean_over_draws(actions):
    rng, spaces = np.random.default_rng(0), Spaces.of(Discrete(1), actions)
    head, inputs = head_for(spaces), np.ones((20_000, 1), np.float32)
    size = ActionValues.outputs(head)
    network = Network(NetworkSettings(hidden=[]), Inputs(spaces.observations), size, rng)
    network.values = rng.normal(size=network.values.shape)
    outputs = np.tile(rng.uniform(-1, 0.5, head.decoder.n_actions or 4), (len(inputs), 1))
    distribution, taken = head.distribution(outputs), head.encode(head.sample(outputs, None, rng))
    q = ActionValues(network, head)
    draws = q.of(Steps(inputs, None, None, taken, None))
    margin = 4 * float(draws.std()) / len(draws) ** 0.5
    assert q.expected(inputs, distribution)[0] == pytest.approx(draws.mean(), abs=margin)


def test_linear_policies_take_larger_steps_unless_told_otherwise():
    network, linear = A2CSettings(), A2CSettings(hidden=[], critic_learning_rate=0.5)
    assert linear.learning_rate == pytest.approx(10 * network.learning_rate)
    assert linear.critic_learning_rate == 0.5
    assert A2CSettings(hidden=[], network="cnn").learning_rate == network.learning_rate


@pytest.mark.parametrize("share", [0.1, 1.0])
def test_ratios_are_those_of_the_mixed_behaviour(small, share):
    learner = small().learner(ActorCritic, behaviour="uniform", own_share=share)
    steps = learner.source.collect(learner.agent.act, 1)
    target = np.linspace(0.01, 0.99, len(steps))
    uniform = 1 / 3 if steps.masks is None else 1 / steps.masks.sum(axis=1)
    ratios = learner.behaviour.ratios(np.log(target), steps)
    assert ratios == pytest.approx(target / (share * target + (1 - share) * uniform), rel=1e-5)
