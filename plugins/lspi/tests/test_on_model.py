"""LSPI with a model, on state values and on action values."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import zoo_core
from zoo_core import InputError, TabularMDP
from zoo_core.model import Model
from zoo_core.runs import make_plan

QUIET = {"access": "model", "track": False, "evaluations": 0, "eval_episodes": 1}
STATES = np.arange(4)[:, None]


def test_on_four_states_it_swings_between_right_and_left_unless_all_count_alike(zoo):
    runs = [
        zoo_core.train("lspi", "chain-walk", values="v", init="right", **QUIET, **options)
        for options in ({"iterations": 1}, {"iterations": 2}, {}, {"epsilon": 1})
    ]
    actions = ["".join("LR"[a] for a in run.policy.act(STATES)) for run in runs]
    assert actions == ["LLLL", "RRRR", "LLLL", "RRLL"]
    assert "cycle with period 2" in str(runs[2])
    assert [run.result["converged"] for run in runs[2:]] == [False, True]
    resumed = zoo_core.resume(runs[0], iterations=100)
    assert len({Path(r.path, "policy.safetensors").read_bytes() for r in (resumed, runs[2])}) == 1
    assert zoo("export", runs[2].path, "--format onnx --out swing.onnx").status == 0


@given(st.integers(0, 10_000))
def test_v_is_the_td_fixed_point_and_the_step_is_greedy_through_the_model(seed):
    rng = np.random.default_rng(seed)
    p, r, phi = rng.dirichlet([1] * 4, (4, 3)), rng.normal(size=(4, 3)), rng.normal(size=(4, 2))
    options = {"values": "v", "ridge": 0, "features": {"kind": "matrix", "matrix": phi}}
    mdp = TabularMDP(Model.from_arrays(p, r))
    plan = make_plan({"algorithm": "lspi", "mdp": mdp, "access": "model", "gamma": 0.9, **options})
    lspi, policy = plan.make_learner(plan.make_source()), np.full((4, 3), 1 / 3)
    for _ in range(2):
        lspi.step()
        moves = np.einsum("sa,sat->st", policy, p)
        weighted = phi.T * np.linalg.matrix_power(moves, 2**12)[0]
        w = np.linalg.solve(weighted @ (phi - 0.9 * moves @ phi), weighted @ (policy * r).sum(1))
        np.testing.assert_allclose(lspi.critic.v(STATES), phi @ w, atol=1e-4)
        policy = np.eye(3)[(r + 0.9 * p @ phi @ w).argmax(axis=1)]
        np.testing.assert_array_equal(lspi.policy.probabilities(STATES), policy)


@pytest.mark.parametrize("values", ["q", "v"])
@pytest.mark.parametrize("mdp", ["FrozenLake-v1", "inventory"])
def test_with_a_table_and_some_random_actions_it_finds_the_optimum(mdp, values):
    result = zoo_core.train("lspi", mdp, values=values, epsilon=0.2, **QUIET).result
    assert result["converged"]
    assert result["value"] == pytest.approx(result["optimal_value"], rel=1e-6)


def test_v_is_refused_without_a_model():
    with pytest.raises(InputError, match="add --access model"):
        zoo_core.train("lspi", "chain-walk", values="v", track=False)
