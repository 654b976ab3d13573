import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo_core
from tests.vector_envs import Clocks
from zoo_core import InputError, Transitions
from zoo_core.plugin import Budget
from zoo_neural.recurrent import windows
from zoo_value.pqn import PQNSettings, lambda_returns
from zoo_value.q_networks import RecurrentQNetwork

SMALL = {"hidden": [16], "n_envs": 4, "rollout_steps": 8, "learning_rate": 0.02, "gamma": 0.7}


@given(st.integers(1, 7), st.integers(1, 3), st.floats(0, 1), st.integers(0, 99))
def test_a_lambda_return_is_the_weighted_mean_of_n_step_returns(rounds, n_envs, decay, seed):
    rng, count = np.random.default_rng(seed), rounds * n_envs
    rows, ends, next_q = np.zeros((count, 1)), rng.integers(6, size=count), rng.random((count, 3))
    batch = Transitions(rows, ends, rng.normal(size=count), rows, ends == 0, ends == 1)
    batch.next_masks = np.arange(3) != rng.integers(3, size=(count, 1))
    for start, found in enumerate(lambda_returns(batch, next_q, 0.9, decay, n_envs)):
        earned = expected = 0.0
        for n, at in enumerate(range(start, count, n_envs)):
            earned += 0.9**n * batch.rewards[at]
            rest = 0 if ends[at] == 0 else 0.9 ** (n + 1) * next_q[at][batch.next_masks[at]].max()
            last = ends[at] < 2 or at + n_envs >= count
            expected += decay**n * (1 if last else 1 - decay) * (earned + rest)
            if last:
                break
        assert found == pytest.approx(expected)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_it_finds_the_best_allowed_values_in_any_unit_and_goes_on_from_them(
    train, tabular, ring, learned_q, optimal_q, unit
):
    mdp = tabular(dataclasses.replace(ring, reward=ring.reward * unit), limit=5)
    run = train("pqn", mdp, steps=3000, epsilon=1, trace_decay=0, **SMALL)
    q = learned_q(run)
    assert q[ring.masks] / unit == pytest.approx(optimal_q(ring, 0.7)[ring.masks], abs=0.03)
    again = train("pqn", mdp, init=run, steps=64, **SMALL | {"learning_rate": 1e-9})
    assert learned_q(again) == pytest.approx(q, rel=1e-3)
    with pytest.raises(InputError, match="with the same hidden"):
        train("pqn", mdp, init=run)


def test_training_and_targets_see_the_memories_that_acted():
    """Also across episodes' ends and pieces, and where a slot stands in for another."""
    mdp = zoo_core.load_mdp(Clocks, {"mode": "NextStep", "masks": "info"})
    source = zoo_core.OnlineSource(mdp, rng := np.random.default_rng(0), 0.9, Budget())
    source.open(6)
    settings = PQNSettings(memory="gru", memory_size=7, sequence_steps=4, compiled=False)
    q = RecurrentQNetwork(settings, source, rng, dueling=True)
    act, policy, critic = q.acting(), q.policy(1), q.critic(1)

    def from_the_start(name, length, time):
        memory = policy.initial_memory(1)
        for earlier in range(int(time) + 1):
            memory = policy.remember(np.array([[name, length, earlier]]), memory)
        return critic.given(memory).action_values(None)[0]

    batch = source.collect(lambda rows, masks: np.where(masks, act(rows), -np.inf).argmax(1), 9)
    now = np.array([from_the_start(*row) for row in batch.observations])
    then = [from_the_start(*row) for row in batch.next_observations]
    _, states, *_ = q.examples(batch, batch.rewards, 8)
    trained = q.head.traced(q.__call__).once(states)
    np.testing.assert_allclose(trained, now[windows(9, 6, 4).ravel()], atol=1e-5)
    np.testing.assert_allclose(q.next_values(batch), then, atol=1e-5)
