import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo_core
from zoo_core import InputError, exact
from zoo_core.functions import Table
from zoo_core.model import Model
from zoo_core.policies import ProbabilityPolicy
from zoo_pessimistic.spibb import improve
from zoo_pessimistic.vi_lcb import bernstein_bound, count_bound

seeds = st.integers(0, 1000)
STATES = np.arange(5)[:, None]


def empirical_model(log):
    """Each transition as an outcome of the core's model, which shares no code with ours."""
    steps = log.transitions
    pairs = steps.observations[:, 0] * 3 + steps.actions
    outcomes = (steps.next_observations[:, 0], steps.rewards, steps.terminated)
    return Model(5, 3, pairs, 1 / np.bincount(pairs)[pairs], *outcomes, np.full(5, 0.2))


def test_bounds_on_literal_values():
    variances, counts = np.array([[3.0, 0.0, 0.0]]), np.array([[4, 1, 0]])
    assert count_bound(variances, counts)[0, :2] == pytest.approx([1, 2])
    assert bernstein_bound(variances, counts)[0, :2] == pytest.approx([0.75**0.5 + 1.5, 6])


@given(seeds)
def test_no_penalty_is_exact_planning_on_the_logs_model(random_log, learn, seed):
    log = random_log(seed, count=1000, ending=0.1)
    model = empirical_model(log)
    best = exact.state_values(model, exact.optimal_policy(model, 0.9), 0.9)
    for learner in (learn("vi-lcb", log, penalty=0), learn("spibb", log, min_count=1)):
        assert learner.converged
        assert learner.critic.v(STATES) == pytest.approx(best, abs=1e-6)


@given(seeds, st.sampled_from(["count", "bernstein"]))
def test_vi_lcb_estimates_less_than_the_model_says_of_its_policy(random_log, learn, seed, bound):
    log = random_log(seed, count=1000)
    learner = learn("vi-lcb", log, bound=bound)
    values = exact.state_values(empirical_model(log), learner.policy.probabilities(STATES), 0.9)
    assert learner.converged
    assert (learner.critic.v(STATES) < values).all()


def test_the_variance_is_that_of_the_whole_target(random_log, learn):
    log, values = random_log(0, ending=0.2, offset=3), np.arange(5.0)
    steps = log.transitions
    targets = steps.rewards + 0.9 * ~steps.terminated * values[steps.next_observations[:, 0]]
    here = (steps.observations[:, 0] == 2) & (steps.actions == 1)
    model = learn("vi-lcb", log).model
    variances = model.spread(model.moments(values)[1], 0)
    assert variances[2, 1] == pytest.approx(targets[here].var())


@pytest.mark.parametrize("name", ["vi-lcb", "spibb"])
@given(seed=seeds, scale=st.sampled_from([1e-6, 1, 1e6]), offset=st.sampled_from([-1e4, 0, 1e4]))
def test_the_units_of_rewards_change_nothing(random_log, learn, name, seed, scale, offset):
    plain = learn(name, random_log(seed))
    other = learn(name, random_log(seed, scale=scale, offset=offset * scale))
    assert other.policy.probabilities(STATES) == pytest.approx(plain.policy.probabilities(STATES))
    assert other.critic.v(STATES) / scale - 10 * offset == pytest.approx(
        plain.critic.v(STATES), abs=1e-4
    )


@pytest.mark.parametrize("bound", ["count", "bernstein"])
def test_an_overrated_rare_action_fools_only_planning_without_pessimism(table_log, learn, bound):
    log = table_log([(0, 1, r, None) for r in (-1, 1) * 50] + [(0, 0, 0.5, None)], 1, 2)
    assert learn("vi-lcb", log, penalty=0).policy(0) == 0
    assert learn("vi-lcb", log, bound=bound).policy(0) == 1


def test_costs_never_make_the_untried_look_good(table_log, learn):
    log = table_log([(0, 2, -5, 0)] * 3 + [(1, 1, -9, 0)], 3, 4)
    policy = learn("vi-lcb", log).policy
    assert policy.predict([0, 1, 2]) == [2, 1, 2]
    assert policy(0, [1, 1, 0, 1]) == 1
    probabilities = learn("spibb", log).policy.probabilities(STATES[:3])
    assert probabilities.tolist() == [[0, 0, 1, 0], [0, 1, 0, 0], [0, 0.25, 0.75, 0]]


def test_improve_moves_only_trusted_probability():
    q, baseline = np.array([[9.0, 1, 2]] * 2), np.array([[0.2, 0.5, 0.3]] * 2)
    trusted = np.array([[False, True, True], [False] * 3])
    assert improve(q, baseline, trusted) == pytest.approx(np.array([[0.2, 0, 0.8], baseline[1]]))


@given(seeds, st.integers(1, 150))
def test_spibb_is_no_worse_than_its_baseline_in_the_model(random_log, learn, seed, min_count):
    log = random_log(seed, count=1000)
    learner, model = learn("spibb", log, min_count=min_count), empirical_model(log)
    probabilities, rare = learner.policy.probabilities(STATES), learner.model.counts < min_count
    values = exact.state_values(model, probabilities, 0.9)
    assert probabilities[rare] == pytest.approx(learner.baseline[rare])
    assert (values >= exact.state_values(model, learner.baseline, 0.9) - 1e-6).all()
    assert learner.critic.v(STATES) == pytest.approx(values, abs=1e-6)


@pytest.mark.parametrize(
    ("propensities", "settings", "expected"),
    [
        ([0.3, 0.3, 0.3, 0.7], {}, [0.3, 0.7, 0]),
        ([0.3, 0.3, 0.3, 0.3], {}, [0.6, 0.4, 0]),
        ([0.3, 0.3, 0.3, 0.7], {"behaviour": "counts"}, [0.75, 0.25, 0]),
        ([1.0, 1.0, 1.0, 1.0], {}, [0.75, 0.25, 0]),
        ([0.1, 0.5, 0.3, 0.7], {}, [0.75, 0.25, 0]),
        ([0.3, 0.3, 0.3, 0.7], {"behaviour": "uniform"}, [1 / 3] * 3),
    ],
)
def test_where_the_baseline_comes_from(table_log, learn, propensities, settings, expected):
    rows = [(0, action, 1, None) for action in (0, 0, 0, 1)]
    learner = learn("spibb", table_log(rows, 1, 3, propensities=np.array(propensities)), **settings)
    assert learner.policy.probabilities(STATES[:1])[0] == pytest.approx(expected)
    assert "the policy is the baseline" in learner.source.notes[0]


def test_a_saved_spibb_policy_draws_and_follows_a_given_baseline_everywhere(table_log):
    log = table_log([(0, 0, 1, None), (0, 1, 0, None)] * 30, 2, 3)
    weights = Table(log.spaces.observations, np.array([[0.1, 0.6, 0.3], [0, 0, 1]]))
    zoo_core.save_policy(ProbabilityPolicy(log.spaces, weights), "baseline.safetensors")
    options = {"behaviour": "baseline.safetensors", "holdout": 0, "track": False}
    policy = zoo_core.load_policy(zoo_core.train("spibb", dataset=log, **options).path)
    assert policy.probabilities(STATES[:2]) == pytest.approx(np.array([[0.7, 0, 0.3], [0, 0, 1]]))
    assert set(policy.predict([0] * 200)) == {0, 2}


@pytest.mark.parametrize("behaviour", [3, "nobody"])
def test_an_unknown_baseline_is_refused(random_log, learn, behaviour):
    with pytest.raises(InputError, match=str(behaviour)):
        learn("spibb", random_log(0), behaviour=behaviour)


def test_a_sparse_log_settles_sooner_than_plain_sweeps_on_their_fixed_point(table_log, learn):
    rng = np.random.default_rng(0)
    rewards, there = rng.random((200, 20)), rng.integers(200, size=(200, 20, 2))
    drawn = zip(*rng.integers([[200], [20], [2]], size=(3, 8000)), strict=True)
    log = table_log([(s, a, rewards[s, a], there[s, a, at]) for s, a, at in drawn], 200, 20)
    learner, steps = learn("vi-lcb", log, gamma=0.99), log.transitions
    assert learner.converged
    assert learner.source.iterations < 30  # Plain sweeps need over 40.
    values = learner.critic.v(np.arange(200)[:, None])
    targets = steps.rewards + 0.99 * values[steps.next_observations[:, 0]]
    pairs = steps.observations[:, 0] * 20 + steps.actions
    counts = np.bincount(pairs, minlength=4000)
    means = np.bincount(pairs, targets, 4000) / counts.clip(min=1)
    variances = np.bincount(pairs, (targets - means[pairs]) ** 2, 4000) / counts.clip(min=1)
    q = np.where(counts > 0, means - bernstein_bound(variances, counts), -np.inf)
    assert q.reshape(200, 20).max(axis=1) == pytest.approx(values, abs=1e-8)
