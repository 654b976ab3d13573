"""`zoo collect`, and `zoo data` on what it writes."""

from pathlib import Path

import numpy as np
import pytest

from zoo_core import InputError, exact, load_dataset, load_mdp
from zoo_core.columns import Columns
from zoo_core.functions import MLP, Table
from zoo_core.policies import DeterministicPolicy, GreedyPolicy
from zoo_data import collect, describe, save_dataset
from zoo_data.example import maintenance_log


def test_a_collected_log_trains_with_no_flags(zoo):
    result = zoo.json("collect FrozenLake-v1 --steps 700 --out log.csv")
    facts = zoo.json("data log.csv")
    assert (facts["episodes"], facts["transitions"]) == (result["episodes"], 700)
    assert sum(facts["actions"]["counts"].values()) == 700
    trained = zoo.json("train vi-lcb --dataset log.csv --no-track --no-diagnose")
    assert trained["estimates"]["off-policy"]["propensities"] == "logged"


def test_nothing_is_overwritten_or_written_in_vain(zoo):
    Path("log.csv").write_text("mine")
    Path("folder").mkdir()
    assert "--overwrite" in zoo.refusal("collect CartPole-v1 --steps 5 --out log.csv")
    assert "never replaced" in zoo.refusal("collect CartPole-v1 --steps 5 --out folder --overwrite")
    assert ".parquet" in zoo.refusal("collect CartPole-v1 --steps 5 --out log.xlsx")
    assert "not a folder" in zoo.refusal("collect CartPole-v1 --steps 5 --out log.csv/new.csv")
    assert "--steps" in zoo.refusal("collect CartPole-v1 --out new.csv")
    assert "epsilon" in zoo.refusal("collect CartPole-v1 --steps 5 --epsilon 2 --out new.csv")
    assert "--noise" in zoo.refusal("collect CartPole-v1 --steps 5 --noise 1 --out new.csv")
    assert "memory" in zoo.refusal(f"collect CartPole-v1 --steps {10**13} --out new.csv")
    assert "labels" in zoo.refusal("collect zoo_data.example:Machines --steps 5 --out new")
    assert Path("log.csv").read_text() == "mine"
    assert sorted(path.name for path in Path().iterdir()) == ["folder", "log.csv"]


def test_returns_and_propensities_are_those_of_the_behaviour_policy():
    mdp = load_mdp("FrozenLake-v1")
    best = exact.optimal_policy(mdp.model, 0.9)
    policy = GreedyPolicy(mdp.spaces, Table(mdp.spaces.observations, best))
    log = collect(mdp, episodes=8000, policy=policy, epsilon=0.2)
    mixed, steps, returns = 0.8 * best + 0.05, log.transitions, log.returns(0.9)
    assert log.n_episodes == 8000
    assert steps.propensities == pytest.approx(mixed[steps.observations[:, 0], steps.actions])
    assert abs(returns.mean() - exact.value(mdp.model, mixed, 0.9)) < 4 * returns.std() / 8000**0.5


def test_noise_on_real_actions_has_the_density_that_is_logged():
    mdp = load_mdp("Pendulum-v1")
    push = MLP(mdp.spaces.observations, [np.zeros((3, 1), "f")], [np.full(1, 0.8, "f")])
    policy = DeterministicPolicy(mdp.spaces, push)
    steps = collect(mdp, 3000, policy=policy, noise=0.7, epsilon=0.3).transitions
    # Weighting by the inverse density must give the length and the centre of the range.
    assert np.mean(1 / steps.propensities) == pytest.approx(2, abs=0.1)
    assert np.mean(steps.actions[:, 0] / steps.propensities) == pytest.approx(0, abs=0.15)
    assert collect(mdp, 10, policy=policy, epsilon=0.3).transitions.propensities is None


def test_a_seed_decides_the_file():
    for name, seed in (("a.csv", 1), ("b.csv", 1), ("c.csv", 2)):
        save_dataset(collect("CartPole-v1", 100, seed=seed), name)
    assert Path("a.csv").read_bytes() == Path("b.csv").read_bytes() != Path("c.csv").read_bytes()
    with pytest.raises(InputError, match="exists"):
        save_dataset(collect("CartPole-v1", 10), "a.csv")


def test_labels_stay_text_in_a_spreadsheet_and_come_back(logs):
    log = logs.read("s,a,r,done\n@home,=1+1,-1,1\n-x,+cmd,-2,1\n")
    save_dataset(log, "out.csv")
    assert "0,0,'@home,'=1+1,-1.0," in Path("out.csv").read_text()
    logs.assert_same(load_dataset("out.csv"), log)


def test_data_says_where_an_action_was_never_taken(zoo):
    columns = maintenance_log(100)
    columns["decision"][(columns["wear"] < 2) | (columns["duty"] == "light")] = "run"
    roles = {"episode": "machine", "time": "month", "obs": "wear,duty", "action": "decision"}
    facts = describe(load_dataset(columns, Columns(cost="profit", **roles)))
    assert (facts["episodes"], facts["transitions"], facts["rows"]) == (100, 1200, 1300)
    thin = " ".join(facts["thin"])
    assert "service was never taken where wear is below 2" in thin
    assert "service was never taken where duty is light" in thin


def test_data_notices_real_actions_that_hardly_vary():
    rng = np.random.default_rng(0)
    state, rest = rng.normal(size=2000), {"r": np.zeros(2000), "done": np.ones(2000)}
    narrow, wide = state + rng.normal(0, 0.05, 2000), rng.uniform(size=2000)
    assert "varies by only" in describe(load_dataset({"s": state, "a": narrow} | rest))["thin"][0]
    assert describe(load_dataset({"s": state, "a": wide} | rest))["thin"] == []


def test_a_label_cannot_steer_the_terminal(zoo, logs):
    logs.read("s,a,r,done\n1,\x1b[2Jgo,1,1\n")
    assert "\\x1b[2Jgo" in zoo("data log.csv").out
