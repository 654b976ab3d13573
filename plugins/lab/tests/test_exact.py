import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo_core
from zoo_approx import Linear, Matrix
from zoo_core import TabularMDP
from zoo_core.critic import QCritic, VCritic
from zoo_core.functions import Table
from zoo_core.model import Model
from zoo_core.policies import GreedyPolicy, ProbabilityPolicy
from zoo_lab.diagnosis.exact import ExactAnalysis, lstd_bounds

seeds, discounts = st.integers(0, 10**6), st.sampled_from([0.0, 0.3, 0.9, 0.99])


def random_mdp(rng):
    p = rng.dirichlet(np.full(6, 0.3), (6, 3))
    terminal = np.arange(6) == 5 if rng.random() < 0.5 else None
    return TabularMDP(Model.from_arrays(p, rng.normal(size=(6, 3)), terminal=terminal))


def table(mdp, values):
    return Table(mdp.spaces.observations, np.array(values, float))


@given(seeds, discounts, st.sampled_from([1e-3, 0.3, 10.0]), st.booleans())
def test_every_bound_holds_for_any_policy_and_critic(seed, discount, noise, greedy):
    rng = np.random.default_rng(seed)
    mdp = random_mdp(rng)
    analysis, counts = ExactAnalysis(mdp, discount), rng.integers(1, 50, (6, 3))
    q = table(
        mdp, mdp.model.backup(analysis.best.values, discount) + noise * rng.normal(size=(6, 3))
    )
    policy = ProbabilityPolicy(mdp.spaces, table(mdp, rng.random((6, 3))))
    evaluation = analysis.evaluation(GreedyPolicy(mdp.spaces, q) if greedy else policy)
    measures = analysis.measures(evaluation, QCritic(q), counts)
    bounds = analysis.bounds(evaluation, QCritic(q), counts, [measures])
    assert [each["name"] for each in bounds] == ["greedy loss", "API loss", "concentrability"]
    for each in bounds:
        assert -1e-9 <= each["loss"] <= each["bound"] + 1e-9


@given(seeds, discounts)
def test_a_small_update_gains_what_the_surrogate_predicts(seed, discount):
    rng = np.random.default_rng(seed)
    mdp = random_mdp(rng)
    analysis, weights, direction = ExactAnalysis(mdp, discount), *rng.random((2, 6, 3))
    old, near, far = (
        analysis.evaluation(ProbabilityPolicy(mdp.spaces, table(mdp, weights + size * direction)))
        for size in (0, 1e-6, 10)
    )
    small, large = analysis.update(old, near), analysis.update(old, far)
    assert small["gain"] == pytest.approx(small["predicted_gain"], rel=1e-2, abs=1e-9)
    assert large["gain"] >= large["guaranteed_gain"] - 1e-9
    assert small["occupancy_shift"] < 1e-4


def test_two_states_worked_by_hand():
    # Action 0 leads to state 0 and action 1 to state 1, where every action pays 1.
    p = np.tile(np.eye(2), (2, 1, 1))
    mdp = TabularMDP(Model.from_arrays(p, np.array([[0.0, 0], [1, 1]]), np.array([1.0, 0])))
    analysis = ExactAnalysis(mdp, 0.5)
    stay, go = (
        analysis.evaluation(GreedyPolicy(mdp.spaces, table(mdp, [a, a]))) for a in np.eye(2)
    )
    critic, counts = QCritic(table(mdp, np.full((2, 2), 4))), np.array([[6, 1], [0, 1]])
    assert analysis.update(stay, go) == pytest.approx(
        {"gain": 1, "predicted_gain": 1, "occupancy_shift": 0.5, "guaranteed_gain": 1 - 4}
    )
    found = analysis.measures(go, critic, counts)
    expected = {"earned": 1, "loss": 0, "believed": 4, "uncovered": 1, "concentrability": 4}
    expected |= {"residual_on_policy": (5 / 2) ** 0.5, "residual_on_data": (29 / 8) ** 0.5}
    expected["explained_variance"] = 0  # The critic says the same of both states.
    assert found == pytest.approx(expected | {"critic_error": 3, "greedy_gap": 0})
    assert analysis.measures(stay, None, counts) == pytest.approx(
        {"earned": 0, "loss": 1, "uncovered": 0, "concentrability": 8 / 6}
    )


@given(seeds, discounts, st.sampled_from([0.0, 1e-3, 10.0]), st.booleans(), st.booleans())
def test_the_lstd_bound_holds_for_any_linear_critic(seed, discount, noise, has_q, greedy):
    rng = np.random.default_rng(seed)
    mdp = random_mdp(rng)
    features = Matrix(mdp.spaces.observations, rng.normal(size=(6, 3)) * [1e-3, 1, 1e3])
    scores = table(mdp, rng.random((6, 3)))
    policy = (GreedyPolicy if greedy else ProbabilityPolicy)(mdp.spaces, scores)
    evaluation = ExactAnalysis(mdp, discount).evaluation(policy)
    true = mdp.model.backup(evaluation.values, discount) if has_q else evaluation.values[:, None]
    weights = np.linalg.lstsq(features.values, true + noise * rng.normal(size=true.shape))[0]
    critic = (QCritic if has_q else VCritic)(Linear(features, weights, noise))
    [found] = lstd_bounds(evaluation, critic, mdp.spaces.observations.rows())
    assert 0 <= found["loss"] <= found["bound"] * (1 + 1e-6) + 1e-7


def test_at_the_fixed_point_of_td_the_lstd_bound_is_the_published_one():
    rng = np.random.default_rng(0)
    p, rewards, phi = rng.dirichlet(np.ones(6), 6), rng.normal(size=6), rng.normal(size=(6, 2))
    mdp = TabularMDP(Model.from_arrays(p[:, None], rewards[:, None]))
    law, true = np.linalg.matrix_power(p, 500)[0], np.linalg.solve(np.eye(6) - 0.9 * p, rewards)
    weights = np.linalg.solve(phi.T * law @ (phi - 0.9 * p @ phi), phi.T * law @ rewards)
    best = phi @ np.linalg.solve(phi.T * law @ phi, phi.T * law @ true)
    evaluation, rows = mdp.evaluation(np.ones((6, 1)), 0.9), mdp.spaces.observations.rows()
    critic = VCritic(Linear(Matrix(mdp.spaces.observations, phi), weights[:, None]))
    [found] = lstd_bounds(evaluation, critic, rows)
    assert found["loss"] == pytest.approx((law @ (phi @ weights - true) ** 2) ** 0.5, rel=1e-5)
    assert found["bound"] == pytest.approx((law @ (best - true) ** 2 / 0.19) ** 0.5, rel=1e-5)
    assert lstd_bounds(evaluation, VCritic(table(mdp, true[:, None])), rows) == []


@pytest.mark.parametrize("algorithm", ["lstd", "td", "lspi"])
def test_a_linear_run_reports_the_lstd_bound(algorithm):
    run = zoo_core.train(algorithm, "garnet", steps=2000, track=False, eval_episodes=1)
    [found] = [each for each in run.diagnosis["bounds"] if each["name"] == "LSTD"]
    assert 0 < found["loss"] < found["bound"]
