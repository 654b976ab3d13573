import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo_core
from zoo_core import Transitions, exact
from zoo_core.model import Model
from zoo_value.returns import sums_to_cuts

FRESH = {"samples": 100, "memory": 0}


class History:
    def zoo_run_started(self, training):
        self.policies, self.critics = [training.policy], []

    def zoo_run_progress(self, training, metrics):
        self.policies.append(training.policy)
        self.critics.append(training.critic)


@given(st.integers(0, 10**6), st.floats(0.1, 0.9), st.integers(2, 6))
def test_the_api_loss_bound_holds(train, tabular, random_model, optimal_q, seed, gamma, n_features):
    """For Q: the limit of |Q* - Q^π| is at most 2γ / (1 - γ)² times that of the fit's error."""
    mdp, history = tabular(random_model(seed)), History()
    model, rows = mdp.model, mdp.spaces.observations.rows()
    matrix = np.random.default_rng(seed).random((6, n_features))
    features = {"kind": "matrix", "matrix": matrix}
    train("api", mdp, gamma=gamma, features=features, listeners=[history])
    tables = [mdp.table(policy) for policy in history.policies]
    qs = [model.backup(exact.state_values(model, table, gamma), gamma) for table in tables]
    limit = range(next(k for k, t in enumerate(tables) if (t == tables[-1]).all()), len(tables) - 1)
    error = max(abs(history.critics[k].action_values(rows) - qs[k]).max() for k in limit)
    loss = max(abs(optimal_q(model, gamma) - qs[k]).max() for k in limit)
    assert loss <= 2 * gamma / (1 - gamma) ** 2 * error + 1e-9


@pytest.mark.parametrize(("name", "gamma"), [("Taxi-v4", 0.99), ("FrozenLake8x8-v1", 1)])
def test_with_a_table_it_is_policy_iteration_and_ties_are_no_cycle(train, name, gamma):
    result = train("api", name, gamma=gamma).result
    assert result["value"] == pytest.approx(result["optimal_value"], abs=1e-5)
    assert (result["converged"], result["findings"]) == (True, [])


def test_poor_features_make_policies_cycle_and_the_period_is_reported(train):
    cycles, drops = 0, []
    for seed in range(8):
        mdp, history = zoo_core.load_mdp("garnet", {"seed": seed}), History()
        run = train("api", "garnet", mdp_args={"seed": seed}, listeners=[history])
        tables = [mdp.table(policy) for policy in history.policies]
        values = [exact.value(mdp.model, table, mdp.discount) for table in tables]
        drops.append(max(before - after for before, after in itertools.pairwise(values)))
        periods = [k for k in range(1, len(tables)) if (tables[-1 - k] == tables[-1]).all()]
        if periods and periods[0] > 1:
            cycles += 1
            assert f"cycle with period {periods[0]}," in run.result["findings"][0]
            assert not run.result["converged"]
        else:
            assert run.result["findings"] == []
    assert cycles >= 3
    assert np.mean(drops) > 1


@pytest.mark.parametrize("distribution", ["uniform", "visited"])
def test_rollouts_estimate_the_exact_action_values(
    train, tabular, random_model, learned_q, distribution
):
    mdp = tabular(random_model(0, ends=True, masks=True))
    options = {"gamma": 0.7, "iterations": 1, "distribution": distribution}
    sampled = learned_q(train("api", mdp, access="generative", samples=30_000, **options))
    known = mdp.model.masks & ~mdp.model.terminal[:, None]
    assert sampled[known] == pytest.approx(learned_q(train("api", mdp, **options))[known], abs=0.12)


@pytest.mark.parametrize("access", ["generative", "online"])
def test_samples_solve_the_short_chain_within_the_budget(train, access):
    result = train("api", "chain-walk", access=access, gamma=0.5, steps=20_000, iterations=5).result
    assert result["value"] == pytest.approx(result["optimal_value"])
    assert result["steps"] <= 20_000


@given(st.integers(0, 10**6), st.floats(0, 1), st.floats(0, 1))
def test_returns_stop_at_a_termination_and_bootstrap_at_any_other_cut(seed, gamma, share):
    rng, rows = np.random.default_rng(seed), np.zeros((40, 1))
    rewards, tails = rng.normal(size=(2, 40))
    cuts = np.append(rng.random(39) < share, True)
    terminated = cuts & (rng.random(40) < 0.5)
    expected = [0.0]
    for t in reversed(range(40)):
        rest = 0 if terminated[t] else tails[t] if cuts[t] else expected[0]
        expected.insert(0, rewards[t] + gamma * rest)
    steps = Transitions(rows, np.zeros(40, int), rewards, rows, terminated, cuts & ~terminated)
    sums, weights, ends = sums_to_cuts(steps, cuts, gamma)
    assert sums + weights * tails[ends] == pytest.approx(expected[:-1])


@pytest.mark.parametrize("seed", range(3))
def test_online_returns_are_the_greedy_policys_however_much_it_explores(
    train, tabular, random_model, learned_q, optimal_q, seed
):
    mdp = tabular(random_model(seed, ends=True, masks=True))
    run = train("api", mdp, access="online", gamma=0.8, steps=12_000, samples=2000, epsilon=1)
    known = mdp.model.masks & ~mdp.model.terminal[:, None]
    assert learned_q(run)[known] == pytest.approx(optimal_q(mdp.model, 0.8)[known], abs=0.2)


def test_online_it_crosses_the_frozen_lake(train):
    """The optimum is 0.542."""
    assert train("api", "FrozenLake-v1", access="online", steps=80_000).value > 0.45


def test_it_balances_the_cart_pole(train):
    assert train("api", "CartPole-v1", steps=30_000, eval_episodes=5).return_mean >= 475


def test_it_stops_at_once_when_it_starts_from_the_optimum(train):
    best = train("policy-iteration", "FrozenLake-v1")
    assert train("api", "FrozenLake-v1", init=best.path).result["iterations"] == 1


def test_a_policy_that_repeats_before_its_values_have_settled_goes_on(train, tabular):
    """Action 0 pays 1 and stays. Action 1 leads to 2 for ever, but only beyond the limit."""
    p, r = np.eye(2)[[[0, 1], [1, 1]]], np.array([[1.0, -4], [2, 2]])
    mdp = tabular(Model.from_arrays(p, r), limit=1)
    result = train("api", mdp, access="online", gamma=0.9, steps=3000, **FRESH).result
    assert result["value"] == pytest.approx(result["optimal_value"])


def test_online_a_policy_that_is_kept_once_has_not_converged(train):
    options = {"access": "online", "steps": 40_000, "samples": 10_000, "memory": 0}
    assert train("api", "FrozenLake-v1", **options).steps == 40_000
