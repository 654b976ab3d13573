"""Columns, keys and masks are matched by name."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from zoo_core import InputError, load_dataset
from zoo_core.columns import Columns
from zoo_core.spaces import Labels, Spaces

NUMBER = Box(-9, 9, (), np.float64)
ROOM = Spaces.of(Dict([("humidity", NUMBER), ("temp", NUMBER)]), Discrete(2))
ARM = Spaces.of(
    Dict(
        [("goal", Box(-9, 9, (2,))), ("arm", Dict([("tool", Labels(["a", "b"])), ("x", NUMBER)]))]
    ),
    Discrete(2),
)
REST = {"a": [0], "r": [1.0], "done": [1]}


@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl", "xlsx", "npz", "frame", "dict"])
def test_headers_that_differ_in_case_are_different_columns(logs, ending):
    columns = {"T": [20.5], "t": [1.5], "R": [7.5], "next_t": [2.5], "next_R": [8.5]}
    columns |= {"next_T": [21.5], "A": [5]} | REST
    frame, name = pd.DataFrame(columns), f"log.{ending}"
    writers = {
        "csv": frame.to_csv,
        "parquet": frame.to_parquet,
        "xlsx": frame.to_excel,
        "jsonl": lambda name: frame.to_json(name, orient="records", lines=True),
        "npz": lambda name: np.savez(name, **columns),
    }
    writers.get(ending, str)(name)
    source = {"frame": frame, "dict": columns}.get(ending, name)
    log = load_dataset(source, Columns(obs="T,t,R", time=""))
    assert logs.steps(log) == [((20.5, 1.5, 7.5), 0, 1, (21.5, 2.5, 8.5), "end")]


def test_a_role_takes_the_spelling_that_is_free(logs):
    assert logs.steps(logs.read("r,a,R,done\n5,0,1,1\n", obs="r")) == [(5, 0, 1, 5, "end")]
    assert "no next value of 'X'" in logs.refusal("x,X,a,r,next_x\n1,2,0,1,3\n", obs="x,X")


@pytest.mark.parametrize(
    ("header", "obs"),
    [
        ("temp,humidity", ()),
        ("Temp,Humidity", "temp,humidity"),
        ("state_temp,state_humidity", ()),
        ("obs.temp,obs.humidity", "obs*"),
        ("obs_1,obs_0", ()),
        ("obs_0,obs_1", "obs_1,obs_0"),
    ],
)
def test_columns_go_to_the_keys_of_their_names(logs, header, obs):
    log = logs.read(f"{header},a,r,done\n1,2,0,1,1\n", ROOM, obs=obs)
    assert log.transitions.observations.tolist() == [[2, 1]]
    assert log.notes["remarks"] == []


@pytest.mark.parametrize(
    "columns",
    [
        {"arm.x": [4], "goal_1": [2], "arm.tool": ["b"], "goal_0": [3]},
        {"arm_x": [4], "arm_tool": ["b"], "goal": np.array([[3, 2]])},
        {"obs": {"arm": {"x": [4], "tool": ["b"]}, "goal": [[3, 2]]}},
        {"arm": [{"x": 4, "tool": "b"}], "goal": [[3, 2]]},
    ],
)
def test_nested_keys_and_vectors_go_by_name(columns):
    assert load_dataset(columns | REST, None, ARM).transitions.observations.tolist() == [
        [3, 2, 1, 4]
    ]


def test_other_names_never_go_by_position_in_silence(logs):
    text = "state_p,state_q,temp,a,r,done\n1,2,3,0,1,1\n"
    assert "needs 'humidity', 'temp'" in logs.refusal(text, ROOM)
    assert "needs 'humidity'" in logs.refusal(text, ROOM, obs="temp,state_p")
    [remark] = logs.read(text, ROOM, obs="state_q,state_p").notes["remarks"]
    assert "state_q for humidity, state_p for temp" in remark


def test_next_values_go_by_name(logs):
    log = logs.read("x,y,a,r,new_x,new_y\n1,2,0,1,3,4\n", obs="x,y", next_obs="new_y,new_x")
    assert logs.steps(log)[0][3] == (3, 4)


def test_a_pattern_takes_the_columns_that_have_no_other_role(logs):
    text = ",lab_k,lab_na,age,action,reward,next_lab_na,next_lab_k,next_age\n0,1,2,3,0,1,5,4,6\n"
    assert logs.steps(logs.read(text, obs="lab_*")) == [((1, 2), 0, 1, (4, 5), "cut")]
    assert logs.steps(logs.read(text, obs="age,LAB_*"))[0][0] == (3, 1, 2)
    assert logs.steps(logs.read(text, obs="*")) == [((1, 2, 3), 0, 1, (4, 5, 6), "cut")]
    assert "no free column like 'x*'" in logs.refusal(text, obs="x*")
    assert logs.steps(logs.read("x10,x9,a,r,done\n1,2,0,1,1\n", obs="x*"))[0][0] == (2, 1)


def masked(header, first, second):
    """Only the first column allows the first action, and all but that one the second."""
    others = header.count(",")
    return f"s,a,r,done,{header}\n0,{first},1,1,1{',0' * others}\n0,{second},1,1,0{',1' * others}\n"


@pytest.mark.parametrize(
    ("header", "actions", "mask", "space", "position"),
    [
        ("action_mask_1,action_mask_2,action_mask_3", (1, 2), (), Discrete(3, start=1), 0),
        ("action_mask_2,action_mask_1,action_mask_0", (2, 1), (), Discrete(3), 2),
        ("action_mask_50,action_mask_10,action_mask_5", (50, 5), (), Labels([5, 10, 50]), 2),
        ("m_1,m_0,m_-1", (1, -1), "m_1,m_0,m_-1", Discrete(3, start=-1), 2),
        ("action_mask_1,action_mask_0", (20, 10), (), Labels([10, 20]), 1),
        ("can_run,can_fix", ("run", "fix"), "can_run,can_fix", Labels(["fix", "run"]), 1),
        ("Run OK,Fix OK", ("run", "fix"), "* OK", Labels(["fix", "run"]), 1),
        ("action_mask_c,action_mask_a,action_mask_b", "ca", (), Labels(["a", "b", "c"]), 2),
        ("p,q", ("fix", "run"), "p,q", Labels(["fix", "run"]), 0),
    ],
)
def test_masks_belong_to_the_actions_that_they_name(logs, header, actions, mask, space, position):
    log = logs.read(masked(header, *actions), mask=mask)
    assert log.spaces.actions.space == space
    assert np.flatnonzero(log.transitions.masks[0]).tolist() == [position]
    logs.assert_same(logs.read(masked(header, *actions), log.spaces, mask=mask), log)


@pytest.mark.parametrize(
    ("header", "actions", "mask"),
    [
        ("action_mask_1,action_mask_2", (0, 1), ()),
        ("action_mask_x,action_mask_y", ("fix", "run"), ()),
        ("can_run,can_mend", ("fix", "run"), "can_run,can_mend"),
    ],
)
def test_masks_that_name_other_actions_are_refused(logs, header, actions, mask):
    assert "do not name the actions" in logs.refusal(masked(header, *actions), mask=mask)


def test_next_masks_go_by_name_too(logs):
    text = "s,a,r,sp,ok_b,ok_a,next_ok_a,next_ok_b\n0,a,1,1,1,1,0,1\n1,b,1,0,1,0,1,1\n"
    assert logs.read(text, mask="ok_b,ok_a").transitions.next_masks.tolist() == [[0, 1], [1, 1]]


def test_a_mask_in_one_column_is_checked_against_the_action():
    with pytest.raises(InputError, match="forbidden"):
        load_dataset({"s": [0], "action_mask": [[0, 1]]} | REST)


def test_zoo_data_lists_every_column(zoo):
    names = [f"{stem}{at}" for stem in ("obs_", "next_obs_", "note") for at in range(35)]
    names += [f"{stem}action_mask_{at}" for stem in ("", "next_") for at in range(4)]
    Path("log.csv").write_text(f"a,r,{','.join(names)}\n{'1,' * (len(names) + 1)}1\n")
    assert set(names) <= set(zoo("data log.csv").out.split())


def test_zoo_data_leaves_later_warnings_audible(zoo, caplog):
    Path("log.csv").write_text("obs,action,reward\n1,1,1\n")
    assert zoo("data log.csv --ends terminated").status == 0
    logging.getLogger("zoo").warning("Heard.")
    assert "Heard." in caplog.text


def test_roles_may_be_a_dict_as_in_train():
    table = pd.DataFrame({"load": [0.5], "job": [1], "gain": [2.5], "done": [1]})
    log = load_dataset(table, {"obs": "load", "action": "job", "reward": "gain"})
    assert log.returns().tolist() == [2.5]
    with pytest.raises(InputError, match="rewad"):
        load_dataset(table, {"rewad": "gain"})
