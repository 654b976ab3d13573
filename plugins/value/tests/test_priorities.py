import functools

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

from zoo_core import Dataset, DatasetSource, OnlineSource, Transitions, load_mdp
from zoo_core.plugin import Budget
from zoo_core.spaces import Spaces
from zoo_value.priorities import LEAST_ERROR, PrioritisedReplay

DRAWS = 4000


def numbered(start, stop):
    """Each reward is the number of its step."""
    rows, never = np.zeros((stop - start, 4), "f4"), np.zeros(stop - start, bool)
    return Transitions(rows, 0 * never, np.arange(start, stop, dtype=float), rows, never, never)


@functools.cache
def online():
    source = OnlineSource(load_mdp("CartPole-v1"), np.random.default_rng(0), 1.0, Budget())
    source.open(1)
    return source


def ring(capacity, exponent):
    return PrioritisedReplay(online(), capacity, exponent=exponent)


@given(st.integers(1, 20), st.integers(1, 50), st.floats(0, 1), st.integers(0, 99))
def test_draws_follow_the_priorities_and_the_weights_undo_that(capacity, added, exponent, seed):
    replay, rng = ring(capacity, exponent), np.random.default_rng(seed)
    replay.add(numbered(0, added))
    kept = np.arange(added)[-capacity:]
    replay.record(kept, errors := rng.normal(size=len(kept)))
    priorities = (abs(errors) + LEAST_ERROR) ** exponent
    times, weights = replay.draw(DRAWS, rng)
    assert np.array_equal(replay.rows(times).rewards, times)
    shares = priorities / priorities.sum()
    assert np.bincount(times - kept[0], minlength=len(kept)) == pytest.approx(DRAWS * shares, abs=2)
    assert weights == pytest.approx(1 / (len(kept) * shares[times - kept[0]]), rel=1e-5)


def test_a_new_transition_has_the_highest_priority_so_far():
    replay = ring(3, 1.0)
    replay.add(numbered(0, 3))
    replay.record(np.arange(3), np.array([5.0, 1, 2]) - LEAST_ERROR)
    replay.add(numbered(3, 4))
    replay.importance_exponent = 0.5
    times, weights = replay.draw(8, np.random.default_rng(0))
    assert times.tolist() == [3, 3, 3, 3, 3, 1, 2, 2]
    assert weights[-3:] ** 2 == pytest.approx([8 / 3, 4 / 3, 4 / 3])


def test_a_logs_own_weights_are_kept():
    log = Dataset(numbered(0, 4), Spaces.of(Box(-1, 1, (4,)), Discrete(2)))
    source, own = DatasetSource(log, None, 1.0, Budget()), np.array([3.0, 0, 1, 4])
    replay = PrioritisedReplay(source, weights=own)
    replay.record(np.arange(4), np.array([0.1, 9, 5, 1]))
    times, weights = replay.draw(DRAWS, np.random.default_rng(0))
    assert np.bincount(times, weights) / DRAWS == pytest.approx(own / 8, abs=5e-3)
