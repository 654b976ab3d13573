"""ReBRAC's penalty, and the returns of several steps that it shares with TD3+BC."""

import numpy as np
import pytest
from gymnasium import spaces as gym_spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo_core import Dataset, Transitions
from zoo_core.spaces import Spaces
from zoo_pessimistic.rebrac import next_actions

SPACES = Spaces.of(gym_spaces.Discrete(3), gym_spaces.Box(-1, 1, (1,)))
SMALL = {"hidden": [16], "batch_size": 64, "learning_rate": 0.02, "tau": 0.3, "updates": 50}
CLONING = SMALL | {"boldness": 0, "target_noise": 0, "iterations": 8, "clip_targets": False}


def corridor(actions, rewards):
    """Episodes through states 0, 1 and 2, from a row of three actions and rewards for each."""
    states = np.tile([0, 1, 2], len(actions))[:, None]
    taken, ends = np.reshape(actions, (-1, 1)).astype(np.float32), states[:, 0] == 2
    paid = np.ravel(rewards).astype(float)
    return Transitions(states, taken, paid, (states + 1) % 3, ends, np.zeros_like(ends))


def shuffled(steps, rng):
    """Each transition is a record of its own."""
    steps = steps[rng.permutation(len(steps))]
    steps.truncated = ~steps.terminated
    return steps


@pytest.mark.parametrize("shuffle", [False, True])
def test_each_later_step_costs_its_distance_from_the_logged_action(learn, shuffle):
    """Q ignores the action and the actor takes 0, so each next state costs β₂ a² with a = ±0.5."""
    rng = np.random.default_rng(0)
    steps = corridor(np.tile([[0.5], [-0.5]], (20, 3)), np.ones((40, 3)))
    log = Dataset(shuffled(steps, rng) if shuffle else steps, SPACES)
    raw = {"critic_penalty": 2, "normalise_rewards": False, "n_step": 1}
    critic = learn("rebrac", log, 0.9, **CLONING, **raw).critic
    middle = 1 + 0.9 * (1 - 2 * 0.25)
    exact = [1 + 0.9 * (middle - 2 * 0.25), middle, 1]
    assert critic.v(np.arange(3)[:, None]) == pytest.approx(exact, abs=0.1)


@pytest.mark.parametrize(("tolerance", "second"), [(0.5, 1), (1, 0.75)])
def test_a_return_stops_before_an_action_that_the_policy_would_not_take(learn, tolerance, second):
    """The second step pays 1 for the policy's action, 0, and nothing for the log's few others."""
    actions = np.zeros((40, 3))
    actions[:10, 1] = [0.9, -0.9] * 5
    log = Dataset(corridor(actions, (actions == 0) * [0, 1, 0]), SPACES)
    critic = learn("td3-bc", log, 0.9, tolerance=tolerance, **CLONING).critic
    assert critic.v(np.array([[0], [1]])) == pytest.approx([0.9 * second, 1], abs=0.05)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=1, max_size=5), st.booleans())
def test_the_next_action_is_that_of_the_same_episode_in_any_order(episodes, shuffle):
    lengths, terminates = map(np.array, zip(*episodes, strict=True))
    count, last = lengths.sum(), np.cumsum(lengths) - 1
    ends, terminated = np.zeros((2, count), bool)
    ends[last], terminated[last] = True, terminates
    states = np.float32(np.arange(count)[:, None] * [1, -1])
    # After a termination, the successor is where the next episode starts, as some loggers write it.
    successors = states + np.float32([1, -1]) + 100 * (ends & ~terminated)[:, None].astype("f")
    steps = Transitions(states, states[:, :1], np.zeros(count), successors, terminated, ends)
    steps = shuffled(steps, np.random.default_rng(0)) if shuffle else steps
    expected = np.where(ends[steps.actions.astype(int)], np.nan, steps.actions + 1)
    np.testing.assert_array_equal(next_actions(steps), expected)
