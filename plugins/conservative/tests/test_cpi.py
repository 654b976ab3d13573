import numpy as np
import pytest
from gymnasium.spaces import Discrete
from hypothesis import given
from hypothesis import strategies as st

from zoo_conservative.mixture import Mixture
from zoo_core import InputError, load_mdp, load_policy
from zoo_core.functions import Table
from zoo_core.policies import GreedyPolicy, ProbabilityPolicy
from zoo_core.spaces import Spaces

SPACES = Spaces.of(Discrete(1), Discrete(6))
STATE = np.zeros((1, 1), np.int64)


def always(action):
    return GreedyPolicy(SPACES, Table(SPACES.observations, np.eye(6)[[action]]))


def mixture_of(weights):
    return Mixture(SPACES, [always(action) for action in range(len(weights))], np.array(weights))


@given(st.lists(st.floats(0.01, 1), min_size=1, max_size=5))
def test_mixing_keeps_the_exact_shares(alphas):
    mixture, expected = Mixture.of(always(0)), np.eye(6)[0]
    for action, alpha in enumerate(alphas, 1):
        mixture = mixture.toward(always(action), alpha)
        expected = (1 - alpha) * expected + alpha * np.eye(6)[action]
    np.testing.assert_allclose(mixture.probabilities(STATE)[0], expected, atol=1e-8)


def test_a_mixture_draws_by_its_weights_and_obeys_masks():
    mixture, masks = mixture_of([0.5, 0.3, 0.2]), np.tile(np.arange(6) != 2, (20_000, 1))
    actions = mixture.act(STATE.repeat(20_000, 0), masks, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(actions) / 20_000, [0.7, 0.3], atol=0.015)


def test_one_action_costs_one_component(monkeypatch):
    mixture, calls = mixture_of([1 / 6] * 6), []
    monkeypatch.setattr(Table, "__call__", lambda table, rows: calls.append(1) or table.values)
    mixture(0)
    assert len(calls) == 1


def test_thinning_is_right_on_average():
    weights, rng = [0.05, 0.1, 0.15, 0.3, 0.4, 0], np.random.default_rng(0)
    thinned = [mixture_of(weights).thinned(2, rng) for _ in range(2000)]
    assert {len(each.components) for each in thinned} == {2}
    mean = np.mean([each.probabilities(STATE)[0] for each in thinned], axis=0)
    np.testing.assert_allclose(mean, weights, atol=0.025)


@pytest.mark.parametrize("alpha", [1, 0.5, "search"])
@pytest.mark.parametrize(("mdp", "optimum"), [("FrozenLake-v1", 0.542026), ("Taxi-v4", 6.327464)])
def test_with_a_table_it_converges_to_the_optimum(train, mdp, optimum, alpha):
    run = train("cpi", mdp, alpha=alpha)
    assert run.result["converged"]
    assert run.result["value"] == pytest.approx(optimum, abs=1e-5)
    saved = load_policy(run.path)
    assert {type(saved), type(saved.critic.policy)} == {ProbabilityPolicy}


def test_under_poor_features_small_steps_drop_far_less_than_api(learner_for):
    def worst_drop(alpha, garnet):
        cpi = learner_for("cpi", "garnet", alpha=alpha, mdp_args={"seed": garnet})
        return -min(cpi.step()["realised_improvement"] for _ in range(40))

    api, careful, searched = (
        np.array([worst_drop(alpha, garnet) for garnet in garnets])
        for alpha, garnets in ((1, range(4)), (0.1, range(4)), ("search", [0]))
    )
    assert api.mean() > 1
    assert careful.mean() < api.mean() / 10
    assert searched.max() < 1e-9


@given(st.integers(0, 10_000), st.floats(0.3, 0.99), st.integers(1, 3))
def test_by_default_it_never_loses_value_on_a_model(learner_for, random_mdp, seed, discount, size):
    mdp, matrix = random_mdp(seed, discount), np.random.default_rng(seed).normal(size=(6, size))
    cpi = learner_for("cpi", mdp, features={"kind": "matrix", "matrix": matrix})
    values = [mdp.value(cpi.policy, discount)]
    while len(values) < 6 and not cpi.converged:
        cpi.step()
        values.append(mdp.value(cpi.policy, discount))
    assert np.diff(values).min() > -1e-9


def test_a_search_goes_on_where_the_least_squares_fit_leads_nowhere(train, monkeypatch):
    def value():
        return train("cpi", "FrozenLake-v1", features="polynomial", presets=False).result["value"]

    persistent = value()
    monkeypatch.setattr("zoo_conservative.cpi.REFITS", 0)
    assert persistent > value() + 0.1


def test_samples_estimate_what_the_model_gives(learner_for, random_mdp):
    mdp = random_mdp(0)
    truth = learner_for("cpi", mdp).estimator
    cpi = learner_for("cpi", mdp, access="online", n_envs=400, rollout_steps=60, sweeps=30)
    # So many random actions would show in the estimates, if their traces were not cut.
    cpi.estimator.settings = cpi.settings.model_copy(update={"epsilon": 0.5})
    rows = mdp.spaces.observations.rows()
    policy = GreedyPolicy(mdp.spaces, Table(mdp.spaces.observations, -mdp.model.rewards))
    expected, fitted = truth.fit_advantages(policy), cpi.estimator.fit_advantages(policy)
    np.testing.assert_allclose(fitted(rows), expected(rows), atol=0.25)
    greedy = GreedyPolicy(mdp.spaces, expected)
    for question, arguments in (("policy_advantage", (policy, greedy)), ("value", (policy,))):
        answers = [getattr(estimator, question)(*arguments) for estimator in (cpi.estimator, truth)]
        assert answers[0] == pytest.approx(answers[1], rel=0.15)


@pytest.mark.parametrize(("alpha", "share"), [(0.3, 0.9), ("search", 0.8), ("bound", 0)])
def test_every_rule_improves_from_samples(learner_for, random_mdp, alpha, share):
    mdp = random_mdp(2)
    cpi = learner_for("cpi", mdp, access="online", alpha=alpha, n_envs=32, rollout_steps=40)
    start = mdp.value(cpi.policy, 0.9)
    for _ in range(3 if alpha == "search" else 10):
        cpi.step()
    assert mdp.value(cpi.policy, 0.9) - start > share * (mdp.optimal_value(0.9) - start)


@pytest.mark.parametrize("regressor", ["ridge", "extra-trees", "neighbours"])
def test_a_true_mixture_is_saved_and_stays_bounded(train, regressor):
    options = {"n_envs": 8, "rollout_steps": 25, "sweeps": 1, "max_components": 3}
    run = train("cpi", "CartPole-v1", steps=1000, regressor=regressor, eval_episodes=1, **options)
    policy = load_policy(run.path)
    assert len(policy.components) == 3
    probabilities = policy.probabilities(np.random.default_rng(0).normal(0, 0.05, (200, 4)))
    assert ((probabilities > 0.05) & (probabilities < 0.95)).any()


def test_masks_hold_from_samples(learner_for):
    cpi = learner_for("cpi", "Taxi-v4", access="online", n_envs=4, rollout_steps=50)
    batches = []
    cpi.source.watchers.append(batches.append)
    cpi.step(), cpi.step()
    assert all(b.masks[np.arange(len(b)), b.actions].all() for b in batches)
    taxi = load_mdp("Taxi-v4")
    assert not taxi.table(cpi.policy)[~taxi.model.masks].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 0}, "above 0 and at most 1, bound or search"),
        ({"alpha": "line"}, "above 0 and at most 1, bound or search"),
        ({"alpha": "bound", "gamma": 1}, "zero at gamma 1"),
    ],
)
def test_bad_steps_are_refused(learner_for, options, message):
    with pytest.raises(InputError, match=message):
        learner_for("cpi", "FrozenLake-v1", **options)
