import numpy as np
import pytest
from gymnasium import spaces as gym_spaces

from zoo_core import Dataset, Transitions
from zoo_core.spaces import Labels, Spaces
from zoo_core.storage.parts import restore

QUICK = {"hidden": [16], "updates": 100, "iterations": 3}


def wide_log(count=2000):
    """`x0` says which action pays, `x1` decides the logged one, and the rest is noise."""
    rng, number = np.random.default_rng(0), gym_spaces.Box(-np.inf, np.inf, (), np.float64)
    columns = [("city", Labels(["a", "b", "c"])), *((f"x{at}", number) for at in range(10))]
    rows = np.column_stack([rng.integers(3, size=count), rng.normal(size=(count, 10))])
    actions = (rng.random(count) < np.where(rows[:, 2] > 0, 0.8, 0.2)) * 1
    rewards, ends = actions * rows[:, 1] + rng.normal(size=count), np.ones(count, bool)
    spaces = Spaces.of(gym_spaces.Dict(columns), gym_spaces.Discrete(2))
    return Dataset(Transitions(rows, actions, rewards, rows, ends, ~ends), spaces)


def reads_noise(learner):
    rows = wide_log().transitions.observations[:50]
    shuffled = np.column_stack([rows[::-1, 0], rows[:, 1:3], rows[::-1, 3:]])
    return not np.array_equal(*map(learner.critic.action_values, (rows, shuffled)))


@pytest.mark.parametrize("name", ["cql", "iql"])
def test_only_columns_that_predict_an_outcome_or_the_action_are_read(learn, name):
    learner, rows = learn(name, wide_log(), **QUICK), wide_log().transitions.observations
    assert learner.screening.columns == [1, 2]
    assert not reads_noise(learner)
    assert np.mean(learner.policy.act(rows) == (rows[:, 1] > 0)) > 0.8
    assert reads_noise(learn(name, wide_log(), **QUICK, screen=False))


@pytest.mark.parametrize("name", ["cql", "iql"])
def test_a_run_from_before_screening_goes_on_with_every_column(learn, name):
    old, new = (learn(name, wide_log(), **QUICK, screen=each) for each in (False, True))
    state = old.state() | {"$migrations": ["bare-twins"]}
    del state["screening"]
    restore(new, state)
    rows = wide_log().transitions.observations
    assert np.array_equal(new.critic.v(rows), old.critic.v(rows))


@pytest.mark.parametrize(("count", "alpha", "beta"), [(2000, 0.15, 5), (80_000, 0.075, 20)])
def test_the_default_pessimism_falls_as_the_log_grows(learn, count, alpha, beta):
    options = {"iterations": 1, "updates": 1, "screen": False}
    cql = learn("cql", wide_log(count), **options)
    assert (cql.conservatism, cql.learning_rate) == pytest.approx((alpha, 0.01 / beta))
    assert learn("iql", wide_log(count), **options).sharpness == pytest.approx(beta)
