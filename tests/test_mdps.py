import itertools
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv
from hypothesis import given
from hypothesis import strategies as st

from zoo_core import InputError, TabularMDP, evaluate, exact, load_mdp
from zoo_core.model import Model
from zoo_core.policies import UniformPolicy
from zoo_core.runs.summary import evaluation_summary


def random_arrays(seed, states=4, actions=2):
    rng = np.random.default_rng(seed)
    return rng.dirichlet(np.ones(states) / 2, (states, actions)), rng.normal(size=(states, actions))


@given(st.integers(0, 1000), st.sampled_from([0.0, 0.5, 0.99]))
def test_the_optimum_is_the_best_of_all_policies_by_dense_algebra(seed, discount):
    p, r = random_arrays(seed)
    values = [
        np.linalg.solve(np.eye(4) - discount * p[range(4), choice], r[range(4), choice]).mean()
        for choice in itertools.product(range(2), repeat=4)
    ]
    assert TabularMDP(Model.from_arrays(p, r)).optimal_value(discount) == pytest.approx(max(values))


@given(st.integers(0, 1000))
def test_value_is_occupancy_times_reward(seed):
    model = Model.from_arrays(*random_arrays(seed))
    policy = np.random.default_rng(seed).dirichlet([1, 1], 4)
    earned = exact.occupancy(model, policy, 0.9) @ (policy * model.rewards).sum(axis=1)
    assert earned == pytest.approx(exact.value(model, policy, 0.9))


def test_samples_follow_the_model():
    p, r = random_arrays(0)
    count = 40_000
    successors, _, _ = Model.from_arrays(p, r).sample(
        np.full(count, 2), np.full(count, 1), np.random.default_rng(0)
    )
    assert np.bincount(successors, minlength=4) / count == pytest.approx(p[2, 1], abs=0.01)


def test_without_discount_a_policy_that_pays_for_ever_is_worth_minus_infinity():
    mdp = load_mdp("CliffWalking-v1")
    always_up = np.eye(4)[np.zeros(48, int)]
    assert exact.value(mdp.model, always_up, 1.0) == -np.inf
    assert mdp.optimal_value(1.0) == pytest.approx(-13)


def test_the_exact_value_agrees_with_playing():
    mdp = load_mdp("FrozenLake-v1", {"map_name": None, "desc": ["SF", "HG"]})
    result = evaluate(UniformPolicy(mdp.spaces), mdp, episodes=2000, gamma=1)
    assert result["value"] == pytest.approx(1 / 3)
    assert result["return_mean"] == pytest.approx(1 / 3, abs=0.04)


@pytest.mark.parametrize(
    "factory",
    [
        lambda: gymnasium.make("Taxi-v4", fickle_passenger=True),
        lambda: gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), lambda r: -r),
        lambda: gymnasium.make("Blackjack-v1"),
        lambda: FrozenLakeEnv(desc=["S" + "".join(np.random.choice(list("FG"), 20))] * 2),
    ],
)
def test_an_environment_whose_table_is_untrue_or_absent_is_not_tabular(factory):
    assert not isinstance(load_mdp(factory), TabularMDP)


class Restarted(FrozenLakeEnv):
    """It declares a start in state 0, and starts in 1 with this probability."""

    def __init__(self, probability):
        super().__init__(desc=["SFG"], is_slippery=False)
        self.probability = probability

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.s = int(self.np_random.random() < self.probability)
        return self.s, {}


@pytest.mark.parametrize(
    ("probability", "declared", "sampled"),
    [(1, [1, 0, 0], 0), (0.3, [0.7, 0.3, 0], 0), (0.3, [0.65, 0.35, 0], 1), (0.01, [1, 0], 1)],
)
def test_an_exact_value_starts_where_the_environment_does(probability, declared, sampled):
    def factory():
        env = Restarted(probability)
        env.initial_state_distrib = np.array(declared, float)
        return env

    mdp = load_mdp(factory)
    tolerance = 0.01 if sampled else 1e-12
    assert mdp.optimal_value(0.5) == pytest.approx(0.5 + probability / 2, abs=tolerance)
    summary = evaluation_summary(evaluate(UniformPolicy(mdp.spaces), mdp, episodes=1))
    assert ("10,000 resets" in summary) == sampled


def test_an_npz_model_trains(zoo):
    p = np.zeros((3, 2, 3))
    p[0, 0, 2] = p[0, 1, 1] = p[1, :, 2] = 1
    np.savez("model.npz", P=p, R=[[1, 0], [0, 3], [9, 9]], initial=[1, 0, 0], terminal=[0, 0, 1])
    result = zoo.json("train policy-iteration model.npz --gamma 0.5 --no-track")
    assert result["value"] == result["optimal_value"] == 1.5
    assert result["return_mean"] == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: a["P"].__setitem__((2, 1), 0.2), "state 2, action 1 sum to 0.8"),
        (lambda a: a["P"].__setitem__((0, 0), [2, -1, 0, 0]), "negative"),
        (lambda a: a["R"].__setitem__((1, 0), np.nan), "State 1, action 0 has a reward"),
        (lambda a: a.update(R=np.zeros(4)), "R has shape (4,)"),
        (lambda a: a.update(inital=np.ones(4) / 4), "Did you mean 'initial'"),
        (lambda a: a.update(initial=np.ones(4)), "initial should be"),
        (lambda a: a.update(R=np.array([print], dtype=object)), "allow_pickle"),
        (lambda a: a.pop("R"), "no array 'R'"),
    ],
)
def test_a_bad_model_is_refused_before_a_run_opens(zoo, change, message):
    arrays = dict(zip("PR", random_arrays(0), strict=True))
    change(arrays)
    np.savez("model.npz", **arrays)
    assert message in zoo.refusal("train value-iteration model.npz")
    assert not Path("runs").exists()


def test_endless_reward_with_no_discount_is_refused(zoo):
    np.savez("model.npz", P=np.ones((1, 1, 1)), R=np.ones((1, 1)))
    assert "gamma below 1" in zoo.refusal("train value-iteration model.npz --gamma 1")


def test_one_shared_environment_is_refused():
    env = gymnasium.make("CartPole-v1")
    with pytest.raises(InputError, match="function that makes"):
        load_mdp(env)
    with pytest.raises(InputError, match="same environment each time"):
        load_mdp(lambda: env)


def test_a_large_grid_is_factorised_and_a_random_chain_is_not(monkeypatch):
    grid = load_mdp("gridworld", {"layout": ["S" + "." * 34, *["." * 35] * 33, "." * 34 + "G"]})
    for mdp, unused in ((grid, "gmres"), (load_mdp("garnet", {"states": 1200}), "spsolve")):
        with monkeypatch.context() as patch:
            patch.setattr(exact.linalg, unused, None)
            values = exact.state_values(mdp.model, np.full((mdp.model.n_states, 4), 0.25), 0.99)
        assert mdp.model.backup(values, 0.99).mean(axis=1) == pytest.approx(values, abs=1e-10)
