import numpy as np
import pytest
from gymnasium import spaces as gym_spaces

import zoo_core
from zoo_core import Dataset, Transitions
from zoo_core.spaces import Spaces
from zoo_pessimistic.edges import find_edges

GAMMA, PRICE = 0.995, 10.0
NEURAL = {"hidden": [16], "updates": 100, "iterations": 5}


def fleet(finite=False, slope=0.002, sign=1, end_at=np.inf, resets=True, seed=0):
    """Forty months of engines that cost `slope` for each month of age. Few are ever replaced."""
    rng, count, parts = np.random.default_rng(seed), 100, []
    ages = np.zeros(count)
    for month in range(40):
        replaced = rng.random(count) < np.where(ages > 15, 0.04, 0.005)
        after = np.where(replaced & resets, 0, ages + rng.integers(3, size=count))
        costs = np.where(replaced, PRICE, slope * ages)
        parts.append((ages, replaced, -costs, after, np.full(count, month == 39)))
        ages = after
    columns = (np.stack(each, axis=1).ravel() for each in zip(*parts, strict=True))
    now, actions, rewards, then, last = columns
    dtype = np.int64 if finite else np.float64
    rows, successors = ((sign * each[:, None]).astype(dtype) for each in (now, then))
    steps = Transitions(rows, actions * 1, rewards, successors, then > end_at, last)
    space = gym_spaces.Discrete(100) if finite else gym_spaces.Box(-np.inf, np.inf, (1,), dtype)
    return Dataset(steps[now <= end_at], Spaces.of(space, gym_spaces.Discrete(2)))


def true_value(actions, slope=0.002):
    """Of a new engine, under a policy given for each age."""
    ages, moves = np.arange(len(actions)), np.zeros((len(actions), len(actions)))
    for wear in range(3):
        np.add.at(moves, (ages, np.where(actions, 0, np.minimum(ages + wear, ages[-1]))), 1 / 3)
    return np.linalg.solve(
        np.eye(len(ages)) - GAMMA * moves, -np.where(actions, PRICE, slope * ages)
    )[0]


@pytest.mark.parametrize(
    ("name", "finite", "settings"),
    [
        ("pevi", False, {}),
        *((name, True, {}) for name in ("pevi", "vi-lcb", "spibb")),
        *((name, False, NEURAL) for name in ("cql", "iql")),
    ],
)
def test_it_keeps_new_engines_and_replaces_old_ones(learn, name, finite, settings):
    learner = learn(name, fleet(finite), GAMMA, **settings)
    replacing = learner.policy.probabilities(np.array([[0], [5], [55], [99]]))[:, 1]
    assert replacing == pytest.approx([0, 0, 1, 1], abs=0.02)
    assert "drifts to the edge of the log" in learner.source.notes[0]


def test_pevi_promises_no_more_than_it_earns_unless_it_extrapolates(learn):
    ages = np.arange(1500.0)[:, None]
    careful, bold = (learn("pevi", fleet(), GAMMA, extrapolate=each) for each in (False, True))
    earned, never = (true_value(each.policy.act(ages)) for each in (careful, bold))
    assert never == true_value(np.zeros(len(ages)))
    assert earned > never + 20
    assert careful.critic.v(ages[:1])[0] < earned < bold.critic.v(ages[:1])[0]


def test_the_edge_is_where_ten_episodes_go_in_either_direction():
    log = fleet()
    tenth = np.sort(np.maximum.reduceat(log.transitions.observations[:, 0], log.starts))[-10]
    for sign in (1, -1):
        [edge] = find_edges(fleet(sign=sign))
        assert edge.beyond(sign * np.array([[0], [tenth], [tenth + 1]])).tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    "changes",
    [{"slope": 0}, {"slope": -0.002}, {"resets": False}, {"end_at": 44}],
    ids=["steady", "improving", "a clock", "the log shows the end"],
)
def test_other_drifts_have_no_edge(changes):
    assert find_edges(fleet(**changes)) == []


def test_a_mask_outranks_the_edge_also_in_the_saved_policy():
    options = {"gamma": 0.9, "holdout": 0, "track": False, "diagnose": False}
    policy = zoo_core.train("pevi", dataset=fleet(), **options).policy
    assert policy.predict([[70.0], [70.0]], [[1, 1], [1, 0]]) == [1, 0]
