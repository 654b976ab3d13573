"""What a learner can ask of any source, without knowing its kind."""

import numpy as np
import pytest

import zoo_core
import zoo_data
from zoo_core import DatasetSource, GenerativeSource, OnlineSource
from zoo_core.errors import BudgetSpent
from zoo_core.plugin import Budget

SIMULATORS = [OnlineSource, GenerativeSource]


def opened(kind, steps):
    mdp = zoo_core.load_mdp("FrozenLake-v1")
    source = kind(mdp, np.random.default_rng(0), 0.9, Budget(steps=steps))
    source.open(3)
    return source


def downwards(rows, masks):
    return np.ones(len(rows), int)


@pytest.mark.parametrize("kind", SIMULATORS)
@pytest.mark.parametrize("episodes", [None, 7])
def test_trajectories_are_the_drawn_steps_in_the_order_of_time(kind, episodes):
    drawn = opened(kind, 1000).draw(downwards, 300, episodes=episodes)
    batch = opened(kind, 1000).trajectories(downwards, 300, episodes=episodes)
    pairs = [np.hstack([b.observations, b.next_observations]).tolist() for b in (drawn, batch)]
    assert sorted(pairs[0]) == sorted(pairs[1])
    going = ~batch.ended[:-1]
    assert (batch.next_observations[:-1][going] == batch.observations[1:][going]).all()
    assert batch.ended[-1]
    assert 7 <= batch.terminated.sum() < 10 if episodes else len(batch) == 300


@pytest.mark.parametrize("kind", SIMULATORS)
def test_drawing_keeps_to_the_budget(kind):
    source, sizes = opened(kind, 99), []
    while not source.exhausted:
        sizes.append(len(source.draw(downwards, 60)))
    assert sizes == [60, 39]
    with pytest.raises(BudgetSpent):
        source.draw(downwards, 60)


def test_a_log_gives_itself_and_nothing_new():
    data = zoo_data.collect("FrozenLake-v1", 200)
    source = DatasetSource(data, None, 0.9, Budget(iterations=1))
    assert (source.open(8), source.exhausted, source.interactive) == (1, True, False)
    assert source.trajectories(downwards, 5) is source.log is data.transitions
    assert (source.longest_episode, source.steps) == (data.times().max() + 1, len(data))
