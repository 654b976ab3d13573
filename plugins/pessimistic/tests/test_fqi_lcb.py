import numpy as np
import pytest
from gymnasium import spaces as gym_spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo_core
from zoo_approx import Forest
from zoo_core import Dataset, InputError, Transitions
from zoo_core.experience import parts_of
from zoo_core.functions import Table
from zoo_core.spaces import Spaces
from zoo_pessimistic.aggregation import LoggedStates
from zoo_pessimistic.crossfit import shrunk_slope

seeds = st.integers(0, 1000)
STATES = np.arange(5)[:, None]
SMALL = {"kind": "boosted-trees", "rounds": 12, "shrinkage": 0.5}
QUIET = {"holdout": 0, "diagnose": False, "track": False}


def log_of(rows, actions, rewards, successors=None, length=1, **more):
    """Episodes of that `length`; with no successors, single decisions."""
    ends = np.full(len(rows), successors is None)
    cut = ~ends & (np.arange(len(rows)) % length == length - 1)
    successors = rows if successors is None else successors
    box = gym_spaces.Box(-np.inf, np.inf, rows.shape[1:], np.float64)
    spaces = Spaces.of(box, gym_spaces.Discrete(actions.max() + 1))
    return Dataset(Transitions(rows, actions, rewards, successors, ends, cut, **more), spaces)


def engines(seed, count=150, months=80):
    """Upkeep grows with age. Within the records, never replacing is cheapest."""
    rng, miles, steps = np.random.default_rng(seed), np.zeros(count), []
    for _ in range(months):
        replace = (miles > 40) & (rng.random(count) < 0.03)
        after = miles * ~replace + rng.uniform(0.5, 1.5, count)
        steps.append((miles, replace * 1, np.where(replace, -10, -miles / 1000), after))
        miles = after
    now, actions, rewards, then = (np.array(each).T.ravel() for each in zip(*steps, strict=True))
    return log_of(now[:, None], actions, rewards, then[:, None], months)


@settings(max_examples=8)
@given(seeds, st.sampled_from([0.9, 0.9999]))
def test_looking_ahead_reaches_the_optimal_values_and_stays(table_log, seed, gamma):
    rng = np.random.default_rng(seed)
    rewards, successors = rng.normal(size=(5, 2)), rng.integers(5, size=(5, 2))
    successors[:, 0] = (np.arange(5) + 1) % 5
    rows = [(s, a, rewards[s, a], successors[s, a]) for s in range(5) for a in range(2)]
    states = LoggedStates(table_log(rows * 300, 5, 2), [0], rng)
    choices = np.indices([2] * 5).reshape(5, -1).T
    every = [
        np.linalg.solve(
            np.eye(5) - gamma * np.eye(5)[successors[range(5), c]], rewards[range(5), c]
        )
        for c in choices
    ]
    values = np.zeros(5)
    for _ in range(12):
        q = rewards + gamma * values[successors]
        values = states.look_ahead(q, values, np.full(3000, gamma), rng)
    assert values == pytest.approx(np.max(every, axis=0), rel=1e-3, abs=1e-3)


def test_a_slope_counts_only_beyond_its_standard_error():
    rng, ones = np.random.default_rng(0), np.ones(400)
    found = [shrunk_slope(*rng.normal(size=(2, 400)), ones) for _ in range(200)]
    assert 0.9 < np.mean(np.equal(found, 0)) < 0.99
    inputs = rng.normal(size=400)
    assert shrunk_slope(inputs, 3 * inputs + 1, ones) == pytest.approx(3)
    assert shrunk_slope(ones, inputs, ones) == 0


def test_on_a_table_with_no_penalty_it_is_value_iteration(random_log, learn):
    log = random_log(0, count=20_000, ending=0.1)
    planned = learn("vi-lcb", log, penalty=0)
    fitted = learn("fqi-lcb", log, penalty=0, regressor="least-squares")
    assert isinstance(fitted.policy.scores, Table)
    assert fitted.critic.v(STATES) == pytest.approx(planned.critic.v(STATES), abs=0.1)
    cautious = learn("fqi-lcb", log, regressor="least-squares")
    assert (cautious.critic.v(STATES) < fitted.critic.v(STATES)).all()


@settings(max_examples=5)
@given(seeds, st.sampled_from([1e-6, 1e6]), st.sampled_from([-1e3, 1e3]))
def test_the_units_of_rewards_change_nothing(random_log, learn, seed, scale, offset):
    options = {"regressor": "least-squares", "iterations": 1}
    plain = learn("fqi-lcb", random_log(seed), **options)
    other = learn("fqi-lcb", random_log(seed, scale=scale, offset=offset * scale), **options)
    estimated = other.critic.action_values(STATES) / scale - 10 * offset
    assert estimated == pytest.approx(plain.critic.action_values(STATES), abs=1e-3)


def test_where_columns_do_not_change_the_best_action_everyone_gets_it(learn):
    shares = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        rows, actions = rng.normal(size=(2000, 10)), rng.integers(4, size=2000)
        rewards = 0.3 * (actions == 2) + rows[:, 0] + rng.normal(size=2000)
        policy = learn("fqi-lcb", log_of(rows, actions, rewards)).policy
        shares.append(np.mean(policy.act(rows) == 2))
    assert np.median(shares) == 1
    assert min(shares) > 0.9


@pytest.mark.parametrize("regressor", ["boosted-trees", "ridge", "neighbours", "extra-trees"])
def test_it_finds_who_gains_among_irrelevant_columns(learn, regressor):
    rng = np.random.default_rng(0)
    rows, actions = rng.normal(size=(4000, 20)), rng.integers(2, size=4000)
    rewards = actions * rows[:, 7] + rows[:, 3] + rng.normal(0, 0.5, 4000)
    learner = learn("fqi-lcb", log_of(rows, actions, rewards), regressor=regressor)
    assert learner.columns == [3, 7]
    assert "2 of 20 columns" in learner.source.notes[-1]
    assert np.mean(learner.policy.act(rows) == (rows[:, 7] > 0)) > 0.88


def test_a_column_that_decides_the_action_is_kept_and_the_screen_can_be_turned_off(learn):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2000, 3))
    actions = (rows[:, 2] + rng.normal(0, 0.3, 2000) > 0) * 1
    log = log_of(rows, actions, rows[:, 0] + rng.normal(size=2000))
    assert learn("fqi-lcb", log).columns == [0, 2]
    assert learn("fqi-lcb", log, screen=False).columns == [0, 1, 2]


def test_an_action_is_not_extrapolated_to_where_it_was_never_taken(bandit_log, learn):
    rng = np.random.default_rng(0)
    miles = rng.uniform(0, 1, 3000)
    actions = ((miles > 0.5) & (rng.random(3000) < 0.3)) * 1
    log = bandit_log(miles, actions, actions + rng.normal(size=3000))
    probes = np.array([[0.1], [0.9]])
    assert learn("fqi-lcb", log).policy.act(probes).tolist() == [0, 1]
    assert learn("fqi-lcb", log, penalty=0).policy.act(probes).tolist() == [1, 1]


def test_a_forbidden_action_adds_nothing_to_a_value(table_log, learn):
    """State 1 pays 10 for its second action, which is forbidden to those who come from state 0."""
    rows = [(0, 0, 0, 1), (0, 1, 2, None), (1, 0, 1, None), (1, 1, 10, None)] * 100
    free = np.ones((400, 2), bool)
    next_masks = free & ~np.outer(np.arange(400) % 4 == 0, [False, True])
    for masks, best in ((free, 0), (next_masks, 1)):
        log = table_log(rows, 2, 2, masks=free, next_masks=masks)
        assert learn("fqi-lcb", log).policy.act(STATES[:1]).tolist() == [best]


def test_propensities_undo_a_hidden_cause(learn):
    rng = np.random.default_rng(0)
    rows, hidden = rng.normal(size=(6000, 1)), rng.random(6000) < 0.5
    probabilities = np.where(hidden, 0.8, 0.2)
    actions = (rng.random(6000) < probabilities) * 1
    rewards = 2 * hidden - 0.4 * actions + rng.normal(size=6000)
    propensities = np.where(actions, probabilities, 1 - probabilities)
    fooled = learn("fqi-lcb", log_of(rows, actions, rewards))
    weighted = learn("fqi-lcb", log_of(rows, actions, rewards, propensities=propensities))
    assert (fooled.policy.act(rows).mean(), weighted.policy.act(rows).mean()) == (1, 0)


def test_with_a_discount_near_one_it_keeps_new_engines_and_replaces_old_ones(learn):
    learner = learn("fqi-lcb", engines(0), gamma=0.9999)
    assert learner.converged
    assert learner.policy.act(np.array([[0.0], [20], [35], [85], [500]])).tolist() == [
        0,
        0,
        0,
        1,
        1,
    ]


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_log_of_a_few_rows_is_learned(learn, count):
    rows = np.arange(2.0 * count).reshape(count, 2)
    log = log_of(rows, np.arange(count) % 2, rows[:, 0], rows + 1)
    assert np.isfinite(learn("fqi-lcb", log).critic.v(rows)).all()


def test_a_run_resumes_exactly_and_its_leaves_hold_many_episodes():
    options = {"dataset": engines(0, 60, 60), "gamma": 0.99, "regressor": SMALL, **QUIET}
    whole = zoo_core.train("fqi-lcb", iterations=3, out="whole", **options)
    zoo_core.train("fqi-lcb", iterations=1, out="parts", **options)
    resumed = zoo_core.resume("parts", iterations=3, dataset=options["dataset"])
    first, second = (zoo_core.load_policy(run.path) for run in (whole, resumed))
    rows = np.linspace(0, 60, 50)[:, None]
    assert np.array_equal(first.critic.action_values(rows), second.critic.action_values(rows))
    assert {part.min_episodes for part in parts_of(first) if isinstance(part, Forest)} == {10}


def test_a_joint_regressor_is_refused():
    with pytest.raises(InputError, match="leave out joint"):
        zoo_core.train("fqi-lcb", dataset=engines(0, 5), regressor=SMALL | {"joint": True})
