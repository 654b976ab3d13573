"""The tabular problems, against published and separately computed figures."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import poisson

from zoo_core import exact, load_mdp
from zoo_core.policies import UniformPolicy
from zoo_problems import sepsis
from zoo_problems.garnet import distinct
from zoo_problems.gridworld import LAYOUTS


def solve(mdp):
    policy = exact.optimal_policy(mdp.model, mdp.discount)
    return policy.argmax(axis=1), exact.state_values(mdp.model, policy, mdp.discount)


def uniform_values(mdp):
    return exact.state_values(mdp.model, mdp.table(UniformPolicy(mdp.spaces)), mdp.discount)


def stationary(mdp, policy):
    moves = exact.chain(mdp.model, mdp.table(policy))[0].toarray()
    return np.linalg.matrix_power(moves, 1000)[0]


@pytest.mark.parametrize(
    ("states", "best", "first_value"), [(4, "RRLL", 8.1), (20, "L" * 10 + "R" * 10, 9.0226)]
)
def test_chain_walk_has_the_papers_solutions(states, best, first_value):
    actions, values = solve(load_mdp("chain-walk", {"states": states}))
    assert "".join("LR"[action] for action in actions) == best
    assert values[0] == pytest.approx(first_value, abs=5e-5)


def test_chain_walk_pays_where_it_is_told():
    model = load_mdp("chain-walk", {"states": 50, "rewarded": "9,40"}).model
    assert np.flatnonzero(model.rewards[:, 0]).tolist() == [9, 40]


@given(st.integers(1, 40))
def test_random_walk_values_lie_on_a_line(states):
    values = uniform_values(load_mdp("random-walk", {"states": states}))
    assert values[1:-1] == pytest.approx(np.linspace(-1, 1, states + 2)[1:-1])


def test_boyan_features_represent_the_values_exactly():
    mdp = load_mdp("boyan-chain")
    assert mdp.features @ [-24, -16, -8, 0] == pytest.approx(uniform_values(mdp))
    assert mdp.features[11].tolist() == [0.75, 0.25, 0, 0]


def test_the_expected_td_update_on_baird_is_unstable():
    mdp = load_mdp("baird")
    visits = stationary(mdp, mdp.policies()["behaviour"])
    assert visits == pytest.approx([1 / 7] * 7)
    moves, rewards = exact.chain(mdp.model, mdp.table(mdp.policies()["target"]))
    features = mdp.features
    update = features.T * visits @ (mdp.discount * moves @ features - features)
    assert np.linalg.eigvals(update).real.max() > 0.01
    assert not rewards.any()
    assert (features @ [1, 1, 1, 1, 1, 1, 10, 1]).tolist() == [3] * 6 + [12]


def test_plateau_starts_mostly_in_the_poorer_state():
    mdp = load_mdp("plateau")
    assert stationary(mdp, mdp.policies()["start"]) == pytest.approx([0.9, 0.1])
    actions, values = solve(mdp)
    assert actions.tolist() == [1, 0]
    assert values == pytest.approx([198, 200])


@given(st.integers(1, 12), st.integers(1, 4), st.integers(1, 12), st.integers(0, 99))
def test_a_garnet_has_as_many_successors_as_asked(states, actions, successors, seed):
    successors = min(successors, states)
    shape = {"states": states, "actions": actions, "successors": successors}
    first, again, other = (
        load_mdp("garnet", shape | {"seed": each}).model for each in (seed, seed, seed + 1)
    )
    assert set(np.count_nonzero(first.transitions.toarray(), axis=1)) == {successors}
    assert np.array_equal(first.rewards, again.rewards)
    assert not np.array_equal(first.rewards, other.rewards)


def test_every_set_of_successors_is_equally_likely():
    subsets = np.sort(distinct(5, 3, 20_000, np.random.default_rng(0)), axis=1)
    _, counts = np.unique(subsets, axis=0, return_counts=True)
    assert counts == pytest.approx([2000] * 10, rel=0.1)


def test_gridworld_values_follow_the_shortest_safe_path():
    mdp = load_mdp("gridworld", {"layout": ["S#G", ".X.", "..."], "slip": 0})
    assert mdp.optimal_value(0.9) == pytest.approx(0.9**5)
    assert np.flatnonzero(mdp.model.terminal).tolist() == [1, 2, 4]
    assert mdp.shape == (3, 3)


def test_gridworld_slips_sideways_and_stays_at_a_wall():
    mdp = load_mdp("gridworld", {"layout": "...\n.S#\n.X.\n", "slip": 0.2, "step_reward": -0.5})
    right = 4 * 4 + 1
    assert mdp.model.transitions.toarray()[right] == pytest.approx([0, 0.1, 0, 0, 0.8, 0, 0, 0, 0])
    assert mdp.model.rewards.flat[right] == pytest.approx(-0.6)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_named_layout_can_be_won(layout):
    assert load_mdp("gridworld", {"layout": layout}).optimal_value(0.99) > 0.5


def test_inventory_profit_matches_a_direct_sum():
    stock, order = 3, 4
    demands = np.arange(100)
    sold = np.minimum(demands, stock + order)
    profit = 4 * sold - 2 * order - 5 - 0.25 * (stock + order - sold)
    model = load_mdp("inventory").model
    assert model.rewards[stock, order] == pytest.approx(poisson.pmf(demands, 4) @ profit)
    assert model.masks[stock].tolist() == [True] * 18 + [False] * 3


@given(st.integers(5, 25), st.floats(0.5, 8), st.floats(0, 10))
def test_the_best_inventory_policy_orders_up_to_one_level(capacity, demand, order_cost):
    """Scarf's (s, S) theorem."""
    arguments = {"capacity": capacity, "demand": demand, "order_cost": order_cost}
    orders, _ = solve(load_mdp("inventory", arguments))
    low = np.flatnonzero(orders)
    assert low.tolist() == list(range(len(low)))
    assert len(set(low + orders[low])) <= 1


def test_icu_sepsis_has_the_published_values():
    mdp = load_mdp("icu-sepsis")
    assert mdp.value(UniformPolicy(mdp.spaces), 1) == pytest.approx(0.78007, abs=1e-5)
    assert mdp.value(mdp.policies()["clinicians"], 1) == pytest.approx(0.78184, abs=1e-5)
    assert mdp.optimal_value(1) == pytest.approx(0.87514, abs=1e-5)
    rewards = (sepsis.read("tx_mat") * sepsis.read("r_mat")).sum(axis=2)
    assert mdp.model.rewards[: sepsis.DEATH] == pytest.approx(rewards[: sepsis.DEATH])


def test_listing_is_light_and_sepsis_leaves_its_package_alone():
    script = (
        "import sys, zoo_problems.plugin\n"
        "assert not {'numpy', 'gymnasium'} & set(sys.modules)\n"
        "from zoo_problems.sepsis import read\n"
        "read('d_0')\n"
        "assert not {'gym', 'icu_sepsis'} & set(sys.modules)\n"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
