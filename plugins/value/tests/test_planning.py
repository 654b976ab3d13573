import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

import zoo_core
from zoo_core import exact
from zoo_core.arrays import masked
from zoo_core.model import Model

PLANNERS = ["value-iteration", "policy-iteration"]
OPTIMA = {
    "Taxi-v4": {0.99: 6.327464, 0.9: -1.263323, 1: 7.93},
    "FrozenLake-v1": {0.99: 0.542026, 0.9: 0.068891, 1: 14 / 17},
    "FrozenLake8x8-v1": {0.99: 0.414640, 0.9: 0.006411, 1: 1.0},
    "CliffWalking-v1": {0.99: -12.247898, 0.9: -7.458134, 1: -13.0},
}
seeds = st.integers(0, 10**6)


def linear_program(model, discount):
    """V* is the least V that no allowed action's backup exceeds."""
    allowed = slice(None) if model.masks is None else model.masks.ravel()
    own = np.eye(model.n_states).repeat(model.n_actions, axis=0)
    rows = (discount * model.transitions.toarray() - own)[allowed]
    ones, limits = np.ones(model.n_states), -model.rewards.ravel()[allowed]
    return linprog(ones, rows, limits, bounds=(None, None)).x


@pytest.mark.parametrize("name", OPTIMA)
def test_planners_reach_the_known_optima(train, learned_q, name):
    mdp = zoo_core.load_mdp(name)
    for planner in PLANNERS:
        for gamma, optimum in OPTIMA[name].items():
            run = train(planner, mdp, gamma=gamma)
            believed = mdp.model.initial @ masked(learned_q(run), mdp.model.masks).max(axis=1)
            assert run.result["converged"]
            assert [run.result["value"], believed] == pytest.approx([optimum] * 2, abs=1e-5)


@given(st.sampled_from(PLANNERS), seeds, st.sampled_from([0, 0.5, 0.95, 0.9999]), st.booleans())
def test_planners_agree_with_linear_programming(
    train, tabular, random_model, learned_q, planner, seed, gamma, ends
):
    model = random_model(seed, ends=ends, masks=seed % 2)
    run = train(planner, tabular(model), gamma=gamma)
    optimal = linear_program(model, gamma)
    assert learned_q(run) == pytest.approx(model.backup(optimal, gamma), rel=1e-6, abs=1e-6)
    assert run.result["value"] == pytest.approx(model.initial @ optimal, rel=1e-6)


@given(seeds, st.floats(0.1, 0.95), st.integers(1, 6))
def test_the_greedy_loss_bound_holds(train, tabular, random_model, learned_q, seed, gamma, sweeps):
    mdp = tabular(random_model(seed, ends=True))
    earlier, run = (
        train("value-iteration", mdp, gamma=gamma, iterations=sweeps + k) for k in (0, 1)
    )
    optimal = linear_program(mdp.model, gamma)
    error = abs(optimal - learned_q(earlier).max(axis=1)).max()
    earned = exact.state_values(mdp.model, mdp.table(zoo_core.load_policy(run.path)), gamma)
    assert error <= gamma**sweeps * abs(optimal).max() + 1e-7
    assert abs(optimal - earned).max() <= 2 * gamma / (1 - gamma) * error + 1e-7


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize(("prize", "optimum"), [(2.0, 1.0), (0.5, 0.0)])
def test_with_no_discount_waiting_is_valued_rightly(train, tabular, planner, prize, optimum):
    """Wait for nothing, or take a prize and then pay 1. Plain sweeps would wait for ever."""
    p = np.zeros((3, 2, 3))
    p[0, 0, 0] = p[0, 1, 1] = p[1:, :, 2] = 1
    r = np.array([[0, prize], [-1, -1], [0, 0]])
    model = Model.from_arrays(p, r, np.array([1.0, 0, 0]), np.array([0, 0, 1]))
    assert train(planner, tabular(model), gamma=1).result["value"] == optimum


def test_value_iteration_stops_once_only_a_constant_is_missing(train, tabular, random_model):
    """The largest change would take 2,000 sweeps to fall as far as its spread does."""
    assert train("value-iteration", tabular(random_model(0)), gamma=0.99).result["iterations"] < 60


@pytest.mark.parametrize("planner", PLANNERS)
def test_a_planner_that_starts_from_the_optimum_stops_at_once(train, planner):
    best = train("policy-iteration", "FrozenLake-v1")
    assert train(planner, "FrozenLake-v1", init=best.path).result["iterations"] == 1


@pytest.mark.parametrize("cost", [1e6, 1e15])
@pytest.mark.parametrize("algorithm", [*PLANNERS, "fqi", "api", "lspi", "cpi"])
def test_a_huge_cost_that_forbids_an_action_hides_no_other_reward(train, tabular, algorithm, cost):
    """Stay for 0.1 a step, or walk for nothing to the end, where a step pays 1."""
    here = np.arange(12)
    p = np.eye(12)[np.column_stack([here, np.minimum(here + 1, 11), here])]
    r = np.column_stack([np.full(12, 0.1), here == 11, np.full(12, -cost)])
    options = {"iterations": 400} if algorithm == "cpi" else {}
    result = train(algorithm, tabular(Model.from_arrays(p, r, np.eye(12)[0])), **options).result
    assert [result["value"], result["optimal_value"]] == pytest.approx([100 * 0.99**11] * 2)
