"""An unlogged cause drives the action and the outcome, and the propensities saw it."""

import numpy as np
import pytest
from gymnasium import spaces
from scipy.stats import norm

import zoo_core
import zoo_data
from tests.support import QUIET, policy_bytes
from zoo_approx import Tabular, confounding_weights
from zoo_core import Dataset, DatasetSource, Transitions
from zoo_core.envs import FunctionPolicy
from zoo_core.plugin import Budget
from zoo_core.spaces import Spaces
from zoo_pessimistic.counts import CountModel
from zoo_pessimistic.ellipsoids import Regressions

OPTIONS = QUIET | {"holdout": 0, "gamma": 0.5}
NEURAL = {"hidden": [16], "updates": 100, "iterations": 4}


def clinic(finite, seed=0, harm=3.0, count=3000, logged=True):
    """Treating gains 1. The frail are treated more, and fare worse by `harm`."""
    rng = np.random.default_rng(seed)
    rows = rng.integers(3, size=(count, 1)) if finite else rng.random((count, 1))
    frail = rng.random(count) < 0.5
    chance = np.where(frail, 0.8, 0.2) + 0.05 * rows[:, 0]
    treated, ends = rng.random(count) < chance, np.ones(count, bool)
    rewards = treated - harm * frail + rng.normal(size=count)
    steps = Transitions(rows, treated * 1, rewards, rows, ends, ~ends)
    steps.propensities = np.where(treated, chance, 1 - chance) if logged else None
    space = spaces.Discrete(3) if finite else spaces.Box(0, 1, (1,), np.float64)
    return Dataset(steps, Spaces.of(space, spaces.Discrete(2)))


@pytest.mark.parametrize(
    ("algorithm", "finite", "settings"),
    [
        *((name, True, {}) for name in ("vi-lcb", "spibb", "pevi", "fqi", "lspi")),
        *((name, False, {"features": "polynomial"}) for name in ("pevi", "fqi", "lspi")),
        ("lstd", True, {"values": "q"}),
        *((name, False, NEURAL) for name in ("dqn", "iql")),
        ("cql", False, NEURAL | {"conservatism": 0.01}),
    ],
)
def test_a_learner_finds_the_true_effect(algorithm, finite, settings):
    run = zoo_core.train(algorithm, dataset=clinic(finite), **OPTIONS, **settings)
    values = run.policy.critic.action_values(clinic(finite, 1).transitions.observations)
    assert np.diff(values).mean() == pytest.approx(1, abs=0.3)
    assert any("weighted by their propensities" in each for each in run.findings)


def test_without_propensities_the_effect_seems_reversed_and_cloning_ignores_them():
    policy = zoo_core.train("vi-lcb", dataset=clinic(True, logged=False), **OPTIONS).policy
    assert policy.predict([0, 1, 2]) == [0, 0, 0]
    logs = [clinic(False, logged=logged) for logged in (True, False)]
    first, second = (zoo_core.train("bc", dataset=log, **OPTIONS, **NEURAL) for log in logs)
    assert policy_bytes(first) == policy_bytes(second)


@pytest.mark.parametrize("finite", [True, False])
def test_a_hidden_cause_of_the_action_alone_costs_nothing(finite):
    weighted = [confounding_weights(clinic(finite, seed, harm=0)) is not None for seed in range(20)]
    assert sum(weighted) <= 1


def test_propensities_that_the_columns_explain_cost_nothing():
    def balance(observation):
        return observation[2] + 0.1 * observation[3] > 0

    policy = FunctionPolicy(zoo_core.load_mdp("CartPole-v1").spaces, balance)
    log = zoo_data.collect("CartPole-v1", 3000, policy=policy, epsilon=0.1)
    assert confounding_weights(log) is None


@pytest.mark.parametrize("finite", [True, False])
def test_a_cause_that_moves_only_the_next_state_is_found(finite):
    log = clinic(finite)
    steps, going = log.transitions[:], np.zeros(len(log), bool)
    moved = (steps.rewards > 0).astype(steps.observations.dtype)[:, None]
    steps.next_observations, steps.rewards = moved, np.zeros(len(log))
    steps.terminated, steps.truncated = going, ~going
    weights = confounding_weights(Dataset(steps, log.spaces))
    shares = [np.average(moved[:, 0], weights=weights * (steps.actions == a)) for a in (0, 1)]
    assert shares == pytest.approx([norm.cdf([a, a - 3]).mean() for a in (0, 1)], abs=0.04)


def test_real_actions_are_weighted_by_their_densities():
    rng, count = np.random.default_rng(0), 6000
    rows, cause, ends = rng.random((count, 1)), rng.choice([-1, 1], count), np.ones(count, bool)
    # The density (1 + 0.9 u a) / 2, on -1 to 1.
    doses = rng.uniform(-1, 1, count)
    doses = np.where(rng.random(count) < (1 + 0.9 * cause * doses) / 2, doses, -doses)
    rewards = doses - 2 * cause + rng.normal(0, 0.3, count)
    steps = Transitions(rows, doses[:, None].astype("f"), rewards, rows, ends, ~ends)
    steps.propensities = (1 + 0.9 * cause * doses) / 2
    log = Dataset(steps, Spaces.of(spaces.Box(0, 1, (1,), np.float64), spaces.Box(-1, 1, (1,))))
    assert np.polyfit(doses, rewards, 1)[0] < -0.7
    critic = zoo_core.train("td3-bc", dataset=log, **OPTIONS, **NEURAL).policy.critic
    low, high = (critic.q(rows, np.full((count, 1), dose)).mean() for dose in (-0.5, 0.5))
    assert high - low == pytest.approx(1, abs=0.3)


def test_the_bounds_count_the_effective_sample_size():
    log = clinic(True)
    steps, weights = log.transitions, confounding_weights(log)
    cells = [(steps.observations[:, 0] == s) & (steps.actions == a) for s, a in np.ndindex(3, 2)]
    sizes = np.reshape([weights[at].sum() ** 2 / (weights[at] ** 2).sum() for at in cells], (3, 2))
    model = CountModel(DatasetSource(log, None, 0.5, Budget()))
    assert model.sizes == pytest.approx(sizes)
    assert (sizes < 0.9 * model.counts).all()
    table = Tabular(log.spaces.observations)
    fits = Regressions(table, steps.observations, steps.actions, 2, 1e-9, weights)
    assert pytest.approx(sizes) == 1 / fits.inverses.T


def test_a_weighted_run_resumes_to_the_same_bytes():
    options = OPTIONS | NEURAL | {"dataset": clinic(False), "anneal": False, "updates": 5}
    whole, part = (zoo_core.train("cql", **options | {"iterations": count}) for count in (4, 2))
    resumed = zoo_core.resume(part, iterations=4, dataset=options["dataset"])
    assert policy_bytes(whole) == policy_bytes(resumed)
    assert resumed.findings == whole.findings
