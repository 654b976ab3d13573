"""The GRU against torch's own, and the sequences that train it."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

import zoo_core
from tests.vector_envs import Clocks
from zoo_core.plugin import Budget
from zoo_core.spaces import Encoder
from zoo_neural.agent import RolloutSettings
from zoo_neural.inputs import Inputs
from zoo_neural.recurrent import Memory, MemorySettings, RecurrentAgent, windows


def test_both_forms_are_torchs_gru():
    rng, settings = np.random.default_rng(0), MemorySettings(memory_size=5, hidden=())
    memory = Memory(settings, Inputs(Encoder(Box(-9, 9, (3,)))), rng, "cpu")
    memory.values = rng.normal(0, 0.7, memory.values.shape)
    frozen, theirs = memory.recurrence(), torch.nn.GRU(3, 5, batch_first=True)
    arrays = (frozen.gates.weights[0].T, frozen.weights.T, frozen.gates.biases[0], frozen.bias)
    theirs.load_state_dict(dict(zip(theirs.state_dict(), map(torch.tensor, arrays), strict=True)))
    inputs = torch.tensor(rng.normal(size=(4, 6, 3)), dtype=torch.float32)
    expected = theirs(inputs)[0].detach().numpy()
    unrolled = memory(inputs, torch.zeros(4, 6, 5), torch.zeros(4, 6, dtype=torch.bool))
    np.testing.assert_allclose(unrolled.detach(), expected, atol=1e-5)
    state = np.zeros((4, 5), np.float32)
    for step in range(6):
        state = frozen(inputs[:, step].numpy(), state)
        np.testing.assert_allclose(state, expected[:, step], atol=1e-5)


@given(st.integers(1, 200), st.integers(1, 5), st.integers(1, 70))
def test_windows_cover_a_batch_in_order(rounds, n_envs, longest):
    rows = windows(rounds, n_envs, longest)
    assert set(rows.ravel()) == set(range(rounds * n_envs))
    assert (np.diff(rows) == n_envs).all()
    assert rows.shape[1] <= longest
    assert rows.size - rounds * n_envs < len(rows)


class Settings(MemorySettings, RolloutSettings):
    pass


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_training_sees_the_memories_that_acted(mode):
    """Also across episodes' ends, pieces and rollouts, and where a slot stands in for another."""
    rng, mdp = np.random.default_rng(0), zoo_core.load_mdp(Clocks, {"mode": mode, "masks": "info"})
    source = zoo_core.OnlineSource(mdp, rng, 0.9, Budget())
    source.open(6)
    settings = Settings(memory="gru", memory_size=7, sequence_steps=4, normalise_observations=True)
    agent = RecurrentAgent(settings, source, rng)
    agent.collect(20, 0.9)
    agent.inputs.adapts = False
    source.restart()
    rollouts = [agent.collect(9, 0.9) for _ in range(2)]
    batch = zoo_core.Transitions.concatenate([each.batch for each in rollouts])
    expected, policy = np.zeros((len(batch), 7), np.float32), agent.policy
    for row, (name, length, time) in enumerate(batch.observations):
        for earlier in range(int(time) + 1):
            seen = np.array([[name, length, earlier]])
            expected[row] = policy.remember(seen, expected[row : row + 1])
    rollout = rollouts[1]
    np.testing.assert_allclose(rollout.inputs, expected[54:], atol=1e-5)
    _, sequences, _ = agent.sequences(rollout, rollout.steps(rollout.advantages), 8)
    states = agent.actor.traced(lambda each: agent.through_shared(each).states).once(sequences)
    np.testing.assert_allclose(states, expected[54:][windows(9, 6, 4).ravel()], atol=1e-5)
