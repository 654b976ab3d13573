"""Trees of rules, against brute force and known truths."""

import itertools

import numpy as np
import pandas as pd
import pytest

import zoo_core
from zoo_core.columns import Columns
from zoo_core.functions import MLP
from zoo_core.policies import DeterministicPolicy
from zoo_lab.rules import describe, distil, fit_tree


def read(table, actions=("a", "b", "c"), **columns):
    rng, obs = np.random.default_rng(0), [c for c in table if not c.startswith("ok_")]
    logged = {"action": rng.choice(actions, len(table)), "reward": rng.random(len(table))}
    table = pd.DataFrame(logged | dict(table.items()))
    return zoo_core.load_dataset(table, Columns(obs=obs, ends="terminated", **columns))


def earned(policy, data, gains):
    steps = data.transitions
    return gains[np.arange(len(data)), policy.act(steps.observations, steps.masks)].sum()


def brute_force(rows, gains, depth):
    best = gains.sum(axis=0).max()
    for column, level in itertools.product(rows.T, range(3) if depth else ()):
        if 0 < (yes := column <= level).sum() < len(rows):
            best = max(best, sum(brute_force(rows[s], gains[s], depth - 1) for s in (yes, ~yes)))
    return best


@pytest.mark.parametrize("seed", range(5))
def test_it_is_as_good_as_every_tree_of_two_levels(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(4, size=(2000, 3))
    gains = rng.normal(size=(4, 4, 4, 3))[tuple(rows.T)]
    data = read(pd.DataFrame(rows + 0.5, columns=list("xyz")))
    policy, single = fit_tree(data, gains, 4, significance=0), gains.sum(axis=0).max()
    assert len(describe(policy, data)) <= 4
    assert earned(policy, data, gains) - single >= 0.98 * (brute_force(rows, gains, 2) - single)


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_a_rule_of_labels_and_gaps_among_noise(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(6000, 20)), columns=[f"idle{at}" for at in range(20)])
    table["town"] = rng.choice(list("pqrstuvw"), 6000)
    table["age"] = np.where(rng.random(6000) < 0.2, np.nan, rng.integers(20, 50, 6000))
    wanted = table.town.isin(["q", "t", "v"]) & ~(table.age <= 35)
    gains = np.c_[np.zeros(6000), np.where(wanted, 1, -1)] + rng.normal(0, 1, (6000, 2))
    rules = describe(fit_tree(data := read(table, ("a", "b")), gains), data)
    [rule] = [each for each in rules if each["action"] == "b"]
    assert sorted(rule["when"]) == ["age is above 35, or missing", "town is q, t or v"]
    assert (len(rules), rule["share"]) == (3, wanted.mean())


def test_columns_that_act_only_together():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 3)), columns=list("xyz"))
    gains = np.c_[np.zeros(3000), np.sign(table.x * table.y)]
    data = read(table, ("a", "b"))
    assert earned(fit_tree(data, gains), data, gains) > 0.9 * gains.max(axis=1).sum()


@pytest.mark.parametrize("width", [3, 15])
def test_noise_rarely_costs_the_best_constant(width):
    losses = []
    for rng in map(np.random.default_rng, range(8)):
        data = read(pd.DataFrame(rng.normal(size=(1000, width))).add_prefix("lab"))
        truth = np.tile([0, 0.5, 0.0], (1000, 1))
        policy = fit_tree(data, truth + rng.normal(0, 2, truth.shape), 4)
        losses.append(1 - earned(policy, data, truth) / 500)
    assert np.mean(losses) < 0.03


def test_a_rule_names_its_next_choice_where_masks_forbid_its_action():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.integers(2, size=900) + 0.5, "ok_a": 1, "ok_c": 1})
    table["ok_b"] = rng.integers(2, size=900)
    logged = table.assign(action=rng.choice(["a", "c"], 900), reward=rng.random(900))
    logged.loc[(table.ok_b == 1) & (rng.random(900) < 0.3), "action"] = "b"
    columns = Columns(obs="x", mask="ok_a,ok_b,ok_c", ends="terminated")
    data = zoo_core.load_dataset(logged, columns)
    gains = np.where(table[["x"]] < 1, [0, 5, 1], [3, 0, 1])
    rules = describe(fit_tree(data, gains), data)
    assert [(each["action"], each["otherwise"]) for each in rules] == [("b", ["c"]), ("a", [])]


def test_distilling_keeps_a_rare_action_and_survives_a_file():
    miles = np.random.default_rng(0).exponential(100, 20_000).round(1)
    data = read(pd.DataFrame({"miles": miles}), ("keep", "replace"))
    gains = np.c_[0 * miles, miles - 650]
    tree = distil(fit_tree(data, gains, significance=0), data)
    zoo_core.save_policy(tree, "tree.safetensors")
    loaded = zoo_core.load_policy("tree.safetensors")
    assert loaded.predict({"miles": [0, 500, 800]}) == ["keep", "keep", "replace"]


def test_real_actions_get_a_regression_tree():
    rng = np.random.default_rng(0)
    data = read(pd.DataFrame(rng.normal(size=(2000, 2)), columns=["x", "y"]), rng.random(500))
    rows, encoder = data.transitions.observations, data.spaces.observations
    policy = DeterministicPolicy(data.spaces, MLP(encoder, [np.array([[0.2], [0]])], [np.zeros(1)]))
    tree = distil(policy, data)
    assert np.std(tree.act(rows) - policy.act(rows)) < 0.3 * policy.act(rows).std()
    assert all(when.startswith("x ") for rule in describe(tree, data) for when in rule["when"])
