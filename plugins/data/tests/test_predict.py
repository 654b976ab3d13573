"""`zoo predict`."""

import csv
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete

import zoo_core
from zoo_core.critic import QCritic
from zoo_core.functions import MLP
from zoo_core.policies import GreedyPolicy
from zoo_core.spaces import Spaces
from zoo_data import collect, predict, save_dataset
from zoo_data.example import maintenance_log

QUIET = {"track": False, "diagnose": False, "holdout": 0}
TODAY = "Machine,Duty,Wear,note\nA,light,0.3,=1+1\nB,heavy,5.5,-4\nC,heavy,40,\n"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    roles = {"episode": "machine", "time": "month", "obs": "wear,duty", "action": "decision"}
    options = {"columns": roles | {"reward": "profit"}, "out": tmp_path_factory.mktemp("run")}
    return zoo_core.train("pevi", dataset=maintenance_log(300), gamma=0.9, **options, **QUIET).path


def test_it_answers_in_the_users_labels_and_flags_a_strange_row(zoo, run):
    Path("today.csv").write_text(TODAY)
    answer = zoo("predict", run, "today.csv")
    new, worn, strange = csv.DictReader(io.StringIO(answer.out))
    assert (new["Machine"], new["action"], worn["action"]) == ("A", "run", "service")
    assert (new["probability_run"], worn["probability_run"]) == ("1.0", "0.0")
    assert float(worn["value_service"]) == float(worn["value"]) > float(worn["value_run"])
    assert [row["unfamiliar"] for row in (new, worn, strange)] == ["false", "false", "true"]
    assert int(new["support"]) > 0 == int(strange["support"])
    assert strange["reason"].startswith("Wear is outside")
    assert strange["value"] == strange["value_run"] == strange["value_service"] == ""
    assert (new["note"], worn["note"]) == ("'=1+1", "-4")
    assert "1 of 3 rows" in answer.err


def test_an_action_has_a_value_only_near_where_it_was_taken():
    rng = np.random.default_rng(0)
    miles = rng.random(3000)
    actions = np.where((miles > 0.6) & (rng.random(3000) < 0.5), "replace", "keep")
    log = {"miles": miles, "action": actions, "reward": rng.normal(size=3000)}
    columns = {"obs": "miles", "ends": "terminated"}
    run = zoo_core.train("pevi", dataset=log, columns=columns, **QUIET)
    advice = predict(run, {"miles": np.array([0.2, 0.8])})
    assert np.isnan(advice["value_replace"]).tolist() == [True, False]
    assert np.isfinite([advice["value"], advice["value_keep"]]).all()


def test_files_json_and_the_policy_agree(zoo, run):
    Path("today.csv").write_text(TODAY.replace(",", ";").replace(".", ","))
    rows = [{"wear": 0.3, "duty": "light"}, {"wear": 5.5, "duty": "heavy"}]
    expected = zoo_core.load_policy(run).predict(rows)
    assert [row["action"] for row in zoo.json("predict", run, "today.csv")][:2] == expected
    assert predict(run, pd.DataFrame(rows))["action"].tolist() == expected
    assert predict(run, "today.csv", {"obs": "duty,wear"})["action"].tolist()[:2] == expected
    assert zoo.json("predict", run, "today.csv --out advice.parquet")["rows"] == 3
    assert pd.read_parquet("advice.parquet")["action"].tolist()[:2] == expected
    assert "--overwrite" in zoo.refusal("predict", run, "today.csv --out today.csv")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("5.5", "worn", "row 3, column 'Wear': 'worn' is not a finite number"),
        ("5.5", "inf", "row 3, column 'Wear': 'inf' is not a finite number"),
        ("Wear", "Age", "no column 'wear'"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_written(zoo, run, old, new, message):
    Path("today.csv").write_text(TODAY.replace(old, new))
    assert message in zoo.refusal("predict", run, "today.csv --out advice.csv")
    assert not Path("advice.csv").exists()


def test_a_row_inside_every_range_can_still_be_unfamiliar():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=3000) + rng.normal(0, 0.05, (2, 3000))
    rest = {"a": rng.integers(2, size=3000), "r": x, "done": np.ones(3000)}
    run = zoo_core.train("pevi", dataset={"obs_0": x, "obs_1": y} | rest, **QUIET)
    assert predict(run.path, {"obs_0": [1, 1], "obs_1": [1, -1]})["unfamiliar"].tolist() == [0, 1]
    x, y = rng.normal(size=3000) + rng.normal(0, 0.05, (2, 3000))
    assert predict(run.path, {"observations": np.c_[x, y]})["unfamiliar"].mean() < 0.02


def test_a_policy_from_a_simulator_keeps_to_masks_and_to_the_input(zoo):
    run = zoo_core.train("value-iteration", "inventory", track=False, diagnose=False)
    save_dataset(collect("inventory", 50), "log.csv")
    rows = zoo.json("predict", run.path, "log.csv")
    policy = zoo_core.load_policy(run.path)
    assert [row["action"] for row in rows] == [policy(int(row["state"])) for row in rows]
    assert "input_action" in rows[0]
    only_one = {f"action_mask_{at}": [at == 1] for at in range(21)}
    assert predict(policy, {"state": [0]} | only_one)["action"] == [1]


def test_the_masks_of_the_log_are_read_again(logs):
    logs.read("s,a,r,done,can_0,can_1\n" + "0,1,5,1,1,1\n0,0,1,1,1,0\n" * 50)
    run = zoo_core.train("vi-lcb", dataset="log.csv", columns={"mask": "can_0,can_1"}, **QUIET)
    rows = {"s": [0, 0], "can_0": [1, 1], "can_1": [1, 0]}
    assert predict(run.path, rows)["action"].tolist() == [1, 0]
    with pytest.raises(zoo_core.InputError, match="--mask"):
        predict(run.path, {"s": [0]})


def test_masks_are_matched_by_name_and_must_be_flags(logs):
    logs.read(
        "s,a,r,done,action_mask_1,action_mask_2,action_mask_3\n"
        + "0,1,5,1,1,1,1\n0,2,1,1,1,1,1\n" * 20
    )
    policy = zoo_core.train("vi-lcb", dataset="log.csv", **QUIET).policy
    rows = {"s": [0, 0], "action_mask_3": [0, 0], "action_mask_2": [0, 1], "action_mask_1": [1, 0]}
    assert predict(policy, rows)["action"].tolist() == [1, 2]
    others = {"s": [0], "ok3": [0], "ok2": ["yes"], "ok1": [0]}
    assert predict(policy, others, {"mask": "ok3,ok2,ok1"})["action"].tolist() == [2]
    with pytest.raises(zoo_core.InputError, match="is no flag"):
        predict(policy, rows | {"action_mask_3": [0, -1]})


def test_the_input_comes_back_as_it_was_written(run):
    Path("today.csv").write_text(",wear,duty,id,Id,\nM17,1.50,light,007,1234567890123456701,\n")
    echo = {name: cells[0] for name, cells in list(predict(run, "today.csv").items())[:6]}
    assert echo == {
        "column_1": "M17",
        "wear": "1.50",
        "duty": "light",
        "id": "007",
        "Id": "1234567890123456701",
        "action": "run",
    }
    frame = pd.DataFrame({"wear": np.float32([0.1, 0.2]), "duty": "light", "id": [2**60 + 1, "x"]})
    found = predict(run, frame.set_index(pd.Index(["M1", "M2"], name="machine")))
    assert [found[name][0] for name in ("machine", "wear", "id")] == ["M1", "0.1", str(2**60 + 1)]


def test_a_column_does_not_stand_in_for_one_of_another_case():
    log = {"T": [1.5, 2.5] * 20, "t": [0.5] * 40, "a": [0, 1] * 20, "r": [1] * 40, "done": [1] * 40}
    policy = zoo_core.train("pevi", dataset=log, columns={"obs": "T", "time": ""}, **QUIET).policy
    with pytest.raises(zoo_core.InputError, match="has 't', and the policy needs 'T'"):
        predict(policy, {"t": [1.5]})


def test_columns_of_other_names_do_not_cross(run):
    rows = {"duty": ["light"], "age": [1.0]}
    assert predict(run, rows, {"obs": "age,duty"})["action"] == ["run"]
    with pytest.raises(zoo_core.InputError, match="needs 'wear'"):
        predict(run, rows, {"obs": "duty,age"})


def test_a_rare_or_new_label_is_answered_and_marked():
    sites = ["north", "south"] * 100 + ["east"]
    log = {"site": sites, "a": [0, 0, 1] * 67, "r": [1.0] * 201, "done": [1] * 201}
    policy = zoo_core.train("pevi", dataset=log, columns={"obs": "site"}, **QUIET).policy
    found = predict(policy, {"site": ["north", "east", "west"]})
    assert found["unfamiliar"].tolist() == [False, True, True]
    assert "site was rare" in found["reason"][2]
    assert predict(policy, {"site": ["NULL"]})["reason"][0].startswith("site is missing")


def test_a_value_that_training_never_had_gets_a_stand_in_and_a_reason(zoo, run):
    Path("today.csv").write_text("wear,duty\n5.5,medium\n,light\n5.5,\n0.3,light\n")
    rows = zoo.json("predict", run, "today.csv")
    assert [row["unfamiliar"] for row in rows] == [True, True, True, False]
    assert [row["support"] > 0 for row in rows] == [False, False, False, True]
    reasons = ["this duty was not in the training data", "wear is missing", "duty is missing", ""]
    assert [row["reason"].partition(",")[0] for row in rows] == reasons
    policy = zoo_core.load_policy(run)
    assert [row["action"] for row in rows] == policy.predict(pd.read_csv("today.csv"))
    assert rows[0]["action"] == "service"


def test_networks_that_share_hidden_layers_keep_their_own_outputs():
    rng, spaces = np.random.default_rng(0), Spaces.of(Box(-9, 9, (2,)), Discrete(3))
    weights = [rng.normal(size=shape).astype("f4") for shape in ((2, 8), (8, 8), (8, 3))]
    scores = MLP(spaces.observations, weights, [each[0] for each in weights], "relu")
    policy = GreedyPolicy(spaces, scores)
    policy.critic = QCritic(values := replace(scores, weights=[*weights[:2], -weights[2]]))
    rows = rng.normal(size=(50, 2)).astype("f4")
    found = predict(policy, {"obs_0": rows[:, 0], "obs_1": rows[:, 1]})
    assert np.array_equal(found["action"], scores(rows).argmax(axis=1))
    assert np.array_equal(found["value_1"], values(rows)[:, 1])
