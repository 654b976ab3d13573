"""What observations and actions are taken to be."""

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import zoo_core
from zoo_core import load_dataset
from zoo_core.columns import Columns
from zoo_core.spaces import Labels, Spaces

NUMBER = Box(-np.inf, np.inf, (), np.float64)


def spaces_of(columns, **roles):
    count = len(next(iter(columns.values())))
    rest = {"a": [0] * count} if "action" not in roles and "a" not in columns else {}
    table = columns | rest | {"r": [1.0] * count, "done": [True] * count}
    spaces = load_dataset(table, Columns(**roles)).spaces
    return spaces.observations.space, spaces.actions.space


@pytest.mark.parametrize(
    ("columns", "roles", "expected"),
    [
        ({"s": [1, 4]}, {}, Discrete(5)),
        ({"state": [-2, 1]}, {}, Discrete(4, start=-2)),
        ({"s": [15011203, 15021203] * 10}, {}, Labels([15011203, 15021203])),
        ({"s": [1, 4]}, {"numeric": "s"}, Box(-np.inf, np.inf, (1,), np.float64)),
        ({"state": ["low", "high"]}, {}, Labels(["high", "low"])),
        ({"miles": [1, 4]}, {"obs": "miles"}, Dict({"miles": NUMBER})),
        ({"n": ["10", "9.0"]}, {"obs": "n", "categorical": "n"}, Dict({"n": Labels([9, 10])})),
        ({"n": ["07", "7"]}, {"obs": "n", "categorical": "n"}, Dict({"n": Labels(["07", "7"])})),
        ({"obs_0": [0.5], "obs_1": [2]}, {}, Box(-np.inf, np.inf, (2,), np.float64)),
        ({"s1": [0, 3], "s2": [2, 4]}, {}, Box(np.array([0, 2]), np.array([3, 4]), dtype=int)),
        ({"obs": np.zeros((2, 8, 8), np.uint8)}, {}, Box(0, 255, (8, 8), np.uint8)),
    ],
)
def test_observations(columns, roles, expected):
    assert spaces_of(columns, **roles)[0] == expected


@pytest.mark.parametrize(
    ("values", "roles", "expected"),
    [
        ([1, 2, 3], {}, Discrete(3, start=1)),
        ([10, 20, 50], {}, Labels([10, 20, 50])),
        ([0.5, 1.0] * 10, {}, Labels([0.5, 1])),
        ([True, False], {}, Discrete(2)),
        (["yes", "no"], {}, Labels(["no", "yes"])),
        ([0.5, 1.0, 4.0], {}, Box(0.5, 4, (1,), np.float64)),
        (list(range(200)), {"numeric": "a"}, Box(0, 199, (1,), np.float64)),
        (["1.1", "1.10"], {"categorical": "a"}, Labels(["1.1", "1.10"])),
        ([1, 2, 3], {"numeric": "a"}, Box(1, 3, (1,), np.float64)),
        ([[0, 1], [1, 2], [0, 3]], {}, MultiDiscrete([2, 3], start=[0, 1])),
    ],
)
def test_actions(values, roles, expected):
    assert spaces_of({"s": [0] * len(values), "a": values}, **roles)[1] == expected


def test_numbered_columns_are_in_the_order_of_their_numbers(logs):
    log = logs.read("obs_10,obs_2,action,cost,done\n0.5,1.5,0,3,1\n")
    assert logs.steps(log) == [((1.5, 0.5), 0, -3, (1.5, 0.5), "end")]


def test_a_type_that_the_source_declares_wins():
    frame = pd.DataFrame({"zone": [3, 1], "code": ["12", "3+"], "a": 0, "r": 1.0, "done": True})
    frame.to_parquet("log.parquet")
    found = load_dataset("log.parquet", Columns(obs="zone,code")).spaces.observations.space
    assert (found["zone"], found["code"]) == (NUMBER, Labels(["12", "3+"]))
    found = load_dataset(frame.astype({"zone": "category"}), Columns(obs="zone")).spaces
    assert found.observations.space["zone"] == Labels([1, 3])


def test_declared_spaces_win_and_bind(logs):
    spaces = Spaces.of(Discrete(9, start=-1), Box(-2, 2, (1,)))
    log = logs.read("s,a,r,sp,propensity\n-1,1,5,3,0.25\n", spaces)
    steps = log.transitions
    assert (steps.observations, steps.actions, steps.propensities) == (0, 0.5, 0.5)
    assert "row 2, column 'sp': '8' is an unknown value" in logs.refusal(
        "s,a,r,sp\n0,1,5,8", spaces
    )
    assert "column 'a': '4' is outside" in logs.refusal("s,a,r,sp\n0,4,5,1\n", spaces)
    assert "need 1" in logs.refusal("s0,s1,a,r,done\n0,0,1,5,1\n", spaces)


def test_an_unknown_category_is_named(logs):
    spaces = logs.read("s,a,r,done\nlow,keep,1,1\nhigh,replace,1,1\n").spaces
    message = logs.refusal("s,a,r,done\nlow,keep,1,1\nlow,replce,1,1\n", spaces)
    assert "row 3, column 'a': 'replce' is an unknown category" in message
    assert "Did you mean 'replace'" in message


@pytest.mark.parametrize(
    ("text", "roles", "message"),
    [
        ("s,a,r,done,propensity\n1,0,1,1,0\n", {}, "'0' cannot be the probability"),
        ("s,a,r,done,propensity\n1,0,1,1,25\n", {}, "'25' cannot be the probability"),
        ("x,y,a,r,next_x\n1,1,0,1,1\n", {"obs": "x,y"}, "no next value of 'y'"),
        ("s,a,r,c,done\n1,0,1,1,1\n", {"reward": "r", "cost": "c"}, "not both"),
        ("s,a,reward,cost,done\n1,0,1,1,1\n", {}, "a reward and a cost"),
        ("s,a,r,done\n1,go,1,1\n1,#N/A,1,1\n", {}, "row 3, column 'a': '#N/A' stands for"),
        ("s,a,gain,done\n1,0,1,1\n", {}, "name it with --reward"),
        ("s,a,r,done,action_mask_0,action_mask_1\n1,0,1,1,0,1\n", {}, "forbidden by the row's"),
    ],
)
def test_roles_that_cannot_work(logs, text, roles, message):
    assert message in logs.refusal(text, **roles)


def test_a_state_and_an_action_that_the_log_lacks_do_not_break_evaluation(logs):
    logs.read("s,a,r,sp,done\n0,1,0,4,0\n4,1,0,8,0\n8,2,0,9,0\n9,1,0,13,0\n13,2,0,14,0\n")
    run = zoo_core.train("vi-lcb", dataset="log.csv", track=False, diagnose=False)
    result = zoo_core.evaluate(run.path, "FrozenLake-v1", episodes=5)
    assert 0 < result["value"] < result["optimal_value"]


def test_many_whole_actions_are_choices_or_a_question(logs):
    rows = [f"0,{action},1,1,0.005" for action in range(200)]
    assert "--numeric a" in logs.refusal("\n".join(["s,a,r,done,other", *rows]))
    log = logs.read("\n".join(["s,a,r,done,propensity", *rows]))
    assert log.spaces.actions.space == Discrete(200)


def test_declared_columns_go_by_name_in_any_order(logs):
    text = "x,y,a,r,u,v\n1,2,0,1,3,4\n"
    log = logs.read(text, obs="x,y", next_obs="u,v")
    logs.assert_same(logs.read(text, log.spaces, obs="y,x", next_obs="v,u"), log)
