"""A column that gives away the action or the reward is named, and an honest one is not."""

import numpy as np
import pandas as pd
import pytest

from zoo_core import load_dataset
from zoo_core.columns import Columns
from zoo_core.experience import leaks
from zoo_core.runs import make_plan
from zoo_data import describe

N = 2000
RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(2, N))
ACTION = RNG.integers(3, size=N)
REWARD = X + ACTION + RNG.normal(size=N)
SPEND = (RNG.random(N) < 0.02) * RNG.gamma(2, 50, N)
ROLES = {"obs": "x,other", "ends": "terminated"}


def table(other, **changes):
    return pd.DataFrame({"x": X, "other": other, "action": ACTION, "reward": REWARD} | changes)


def named(other, columns=ROLES, **changes):
    log = load_dataset(table(other, **changes), Columns(**columns))
    return [sentence.partition(".")[0] for sentence in leaks(log)]


@pytest.mark.parametrize(
    "other",
    [
        ACTION,
        np.array([7.5, -1, 3])[ACTION],
        np.array(["q", "p", "z"])[ACTION],
        np.where(RNG.random(N) < 0.02, 0, ACTION),
        10 * ACTION + NOISE,
        ACTION == 1,
        ACTION + RNG.random(N),
        [f"campaign {a}{'ab'[int(n > 0)]}" for a, n in zip(ACTION, NOISE, strict=True)],
    ],
    ids=["copy", "recoded", "renamed", "slips", "noisy", "coarser", "a rule", "finer"],
)
def test_a_column_that_gives_away_the_action(other):
    assert named(other) == ["'other' gives away the action"]


def test_being_missing_can_give_away_the_action():
    [sentence] = named(np.where(ACTION == 1, NOISE, np.nan))
    assert "'other is missing'" in sentence


def test_a_real_action_can_be_given_away():
    assert named(3 * NOISE + 1, action=NOISE) == ["'other' gives away the action"]


@pytest.mark.parametrize(
    ("other", "reward"),
    [
        (REWARD, REWARD),
        (5 - 100 * REWARD, REWARD),
        (np.exp(3 * REWARD), REWARD),
        (REWARD + 0.1 * NOISE, REWARD),
        (SPEND + NOISE, SPEND),
        (np.where(SPEND > 0, "bought", "left"), SPEND),
    ],
    ids=["copy", "rescaled", "recoded", "noisy", "mostly zero", "outcome"],
)
def test_a_column_that_gives_away_the_reward(other, reward):
    assert named(other, reward=reward) == ["'other' gives away the reward"]


def test_honest_columns_are_not_named():
    assert named(NOISE) == named(REWARD + NOISE) == named(np.ones(N)) == []
    assert named([f"city {at}" for at in RNG.integers(900, size=N)]) == []
    assert named(NOISE, action=1 * (NOISE + 0.5 * X > 0)) == []
    miles = abs(NOISE)
    assert named(miles, reward=np.where(ACTION == 0, -10, -miles)) == []


def test_a_cost_that_follows_from_a_column_under_the_usual_action_is_not_named():
    miles, replaced = RNG.random(100_000), RNG.random(100_000) < 0.01
    log = {"obs": miles, "action": replaced, "cost": np.where(replaced, 10, miles)}
    assert leaks(load_dataset(log, Columns(ends="terminated"))) == []


def in_sequence(kind, seed):
    """Fifty machines or customers, with rare actions."""
    rng = np.random.default_rng(seed)
    level, usual, rows = rng.uniform(0, 50, 50), rng.normal(100, 30, 50), []
    for step in range(80):
        acted = rng.random(50) < (0.02 if kind == "odometer" else 0.2)
        spent = usual + 4 * acted + rng.normal(0, 5, 50)
        column, cost = {
            "odometer": (level, np.where(acted, 500, level)),
            "wear": (level, level**2 + acted),
            "age": (usual + step, usual + step + acted),
            "steady spend": (spent, acted - spent),
            "delayed spend": (noisy := level + rng.normal(0, 15, 50), -noisy),
        }[kind]
        rows.append({"episode": np.arange(50), "other": column, "action": acted, "cost": cost})
        level = np.where(acted, 0, level) + rng.gamma(4, 1, 50)
    log = pd.concat(map(pd.DataFrame, rows), ignore_index=True)
    return leaks(load_dataset(log, Columns(obs="other")))


@pytest.mark.parametrize("seed", range(3))
def test_a_state_that_a_cost_follows_from_is_told_from_an_outcome(seed):
    assert [in_sequence(kind, seed) for kind in ("odometer", "wear", "age")] == [[]] * 3
    for kind in ("steady spend", "delayed spend"):
        assert "gives away the reward" in in_sequence(kind, seed)[0]


def test_the_previous_action_is_no_leak_even_if_actions_seldom_change():
    actions = np.cumsum(RNG.random(N) < 0.01) % 2
    roles = {"obs": "x,other"}
    assert named(np.roll(actions, 1), roles, action=actions, episode=np.arange(N) // 50) == []


def test_a_run_and_a_description_both_say_so():
    log = table(REWARD)
    [note] = make_plan({"algorithm": "bc", "dataset": log, "columns": ROLES}).notes
    assert note.startswith("'other' gives away the reward")
    assert describe(load_dataset(log, Columns(**ROLES)))["remarks"] == [note]
