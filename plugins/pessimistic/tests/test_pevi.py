import numpy as np
import pytest
from gymnasium import spaces as gym_spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo_core
from zoo_approx import FeatureSettings
from zoo_core import Dataset, InputError, Transitions
from zoo_core.functions import Table
from zoo_core.spaces import Encoder, Spaces
from zoo_pessimistic.ellipsoids import Regressions, widths

seeds = st.integers(0, 1000)
STATES = np.arange(5)[:, None]


@given(seeds, st.sampled_from(["polynomial", "rbf", "tiles"]))
def test_regressions_and_widths_match_plain_least_squares(seed, kind):
    rng = np.random.default_rng(seed)
    rows, groups, targets = rng.random((400, 1)), rng.integers(2, size=400), rng.normal(size=400)
    features = FeatureSettings(kind=kind).build(Encoder(gym_spaces.Box(0, 1, (1,))), rng)
    regressions = Regressions(features, rows, groups, 2, ridge=1e-8)
    weights, noise = regressions.fit(targets)
    residuals = []
    for group in range(2):
        design, own = features(rows[groups == group]), targets[groups == group]
        hat = design @ np.linalg.pinv(design)
        assert design @ weights[:, group] == pytest.approx(hat @ own, abs=0.01)
        expected = np.sqrt(hat.diagonal()) + 3 * hat.diagonal()
        found = widths(features, regressions.inverses, rows[groups == group])[:, group]
        assert found == pytest.approx(expected, rel=0.01)
        residuals.extend(own - hat @ own)
    assert noise == pytest.approx(np.sqrt(np.mean(np.square(residuals))), rel=1e-3)


@settings(max_examples=8)
@given(seeds)
def test_on_a_table_with_no_penalty_it_is_value_iteration(random_log, learn, seed):
    log = random_log(seed, count=1000, ending=0.1)
    planned, fitted = learn("vi-lcb", log, penalty=0), learn("pevi", log, penalty=0)
    assert isinstance(fitted.policy.scores, Table)
    assert fitted.critic.v(STATES) == pytest.approx(planned.critic.v(STATES), abs=0.01)


@settings(max_examples=8)
@given(seeds, st.sampled_from([1e-6, 1e6]), st.sampled_from([-1e4, 1e4]))
def test_the_units_of_rewards_change_nothing(random_log, learn, seed, scale, offset):
    plain = learn("pevi", random_log(seed))
    other = learn("pevi", random_log(seed, scale=scale, offset=offset * scale))
    estimated = other.critic.action_values(STATES) / scale - 10 * offset
    assert estimated == pytest.approx(plain.critic.action_values(STATES), abs=1e-3)


def test_a_rare_action_is_not_extrapolated_to_where_it_was_never_taken(bandit_log, learn):
    fooled = {0: 0, 0.5: 0}
    for seed in range(20):
        rng = np.random.default_rng(seed)
        miles = rng.uniform(0, 4e5, 2000)
        actions = ((miles > 2e5) & (rng.random(2000) < 0.03)).astype(int)
        log = bandit_log(miles, actions, rng.normal(size=2000) - actions)
        for penalty in fooled:
            answers = learn("pevi", log, penalty=penalty).policy.predict(np.arange(0, 15e4, 1e4))
            fooled[penalty] += "replace" in answers
    assert fooled[0] >= 8
    assert fooled[0.5] == 0


def test_joint_features_carry_over_to_an_action_between_logged_ones(table_log, learn):
    rows = [(0, action, -((action - 2.0) ** 2), None) for action in (0, 1, 3, 4) * 20]
    log = table_log(rows, 1, 5)
    assert learn("pevi", log).policy(0) in (1, 3)
    assert learn("pevi", log, features={"kind": "polynomial", "joint": True}).policy(0) == 2


def harvest_log(length=4):
    """Harvesting pays the stock and empties it. Waiting adds 2. Steps are counted from 1."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(300):
        stock = 1
        for step in range(1, length + 1):
            harvest = int(rng.integers(2))
            after = 0 if harvest else stock + 2
            rows.append(
                ([step, stock], harvest, stock * harvest, [step + 1, after], step == length)
            )
            stock = after
    now, actions, rewards, then, last = map(np.array, zip(*rows, strict=True))
    columns = {"step": gym_spaces.Discrete(length + 2), "stock": gym_spaces.Discrete(12)}
    steps = Transitions(now, actions, 1.0 * rewards, then, np.zeros(len(now), bool), last)
    return Dataset(steps, Spaces.of(gym_spaces.Dict(columns), gym_spaces.Discrete(2)))


@pytest.mark.parametrize(("horizon", "best"), [(None, 7), (2, 3)])
def test_with_a_clock_it_waits_until_the_last_step(horizon, best):
    options = {"gamma": 1, "clock": "step", "horizon": horizon, "holdout": 0, "track": False}
    policy = zoo_core.load_policy(zoo_core.train("pevi", dataset=harvest_log(), **options).path)
    path = np.array([[step, 2 * step - 1] for step in range(1, (horizon or 4) + 1)])
    assert policy.act(path[::-1]).tolist() == [1] + [0] * (len(path) - 1)
    assert policy.critic.v(path) == pytest.approx(best, abs=0.02)


def test_a_run_with_a_clock_resumes_to_the_same_bytes():
    options = {"dataset": harvest_log(), "clock": 0, "holdout": 0, "track": False}
    whole, part = (zoo_core.train("pevi", iterations=count, **options) for count in (9, 2))
    assert "last 2 of 4 steps" in part.result["findings"][0]
    zoo_core.resume(part.path, iterations=9, dataset=options["dataset"])
    first, second = ((run.path / "policy.safetensors").read_bytes() for run in (whole, part))
    assert first == second


@pytest.mark.parametrize(("horizon", "action", "value"), [(1, 0, 1), (2, 1, 3), (25, 1, 72)])
def test_a_horizon_without_a_clock_plans_the_first_step(table_log, learn, horizon, action, value):
    log = table_log([(0, 0, 1, 0), (0, 1, 0, 1), (1, 0, 3, 1), (1, 1, 3, 1)] * 9, 2, 2)
    learner = learn("pevi", log, gamma=1, horizon=horizon)
    assert learner.policy(0) == action
    assert learner.critic.v(STATES[:1]) == pytest.approx(value, abs=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clock": "stpe"}, "Did you mean 'step'"),
        ({"clock": 2}, "position from 0 to 1"),
        ({"clock": "stock"}, "rise by one"),
        ({"clock": "step", "horizon": 5}, "covers 4 steps"),
        ({"features": {"kind": "rbf", "centres": 100}}, "at most 5,000 features"),
    ],
)
def test_what_cannot_work_is_refused(learn, options, message):
    with pytest.raises(InputError, match=message):
        learn("pevi", harvest_log(), **options)


def test_a_discount_near_one_takes_few_backups_and_reaches_the_same_values(random_log, learn):
    log, gamma = random_log(0, count=1000), 0.9999
    fitted, steps = learn("pevi", log, gamma, penalty=0), log.transitions
    assert fitted.converged
    assert fitted.backups < 2000
    chosen = fitted.policy.act(STATES)
    own = steps[steps.actions == chosen[steps.observations[:, 0]]]
    counts, rewards = np.zeros((5, 5)), np.bincount(own.observations[:, 0], own.rewards)
    np.add.at(counts, (own.observations[:, 0], own.next_observations[:, 0]), 1)
    exact = np.linalg.solve(np.diag(counts.sum(axis=1)) - gamma * counts, rewards)
    assert fitted.critic.v(STATES) == pytest.approx(exact, rel=1e-3)
