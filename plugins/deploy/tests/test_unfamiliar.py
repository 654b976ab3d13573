"""Exports flag the rows that `zoo predict` flags, and cut no number short."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from gymnasium import spaces as gym
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import zoo_core
import zoo_data
from zoo_core import InputError
from zoo_core.policies import GreedyPolicy
from zoo_core.spaces import OptionalBox, Spaces
from zoo_deploy.exporting import export
from zoo_deploy.ports import Interface

SERVE = """
import json, sys, mlflow.pyfunc
from mlflow.pyfunc.scoring_server import invocations
for folder, body in json.load(sys.stdin):
    model = mlflow.pyfunc.load_model(folder)
    schema = model.metadata.get_input_schema()
    try:
        print(invocations(json.dumps(body), "application/json", model, schema).response)
    except mlflow.MlflowException as error:
        print(json.dumps({"status": error.get_http_status_code(), "message": error.message}))
"""


def served(*requests):
    words = [sys.executable, "-c", SERVE]
    done = subprocess.run(words, input=json.dumps(requests), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def customers(rng, count, odd):
    need = rng.normal(size=count)
    table = pd.DataFrame({"need": need, "spend": need + rng.normal(0, 0.3 + odd, count)})
    table["age"] = np.where(rng.random(count) < 0.2, np.nan, rng.integers(20, 60 + 9 * odd, count))
    table["town"] = np.char.add("t", rng.zipf(1.1, count).clip(max=400).astype(str))
    table["plan"] = rng.choice(
        ["a", "b", "new", ""], count, p=[0.45, 0.45, 0.05, 0.05] if odd else [0.5, 0.5, 0, 0]
    )
    table["tier"] = rng.choice(["x", "y", ""], count)
    table.loc[rng.random(count) < 0.05 * odd, "need"] = np.nan
    return table


def states(rng, count, odd):
    return pd.DataFrame({"state": rng.geometric(0.1 - 0.05 * odd, count)})


def grid(rng, count, odd):
    first = rng.integers(5 + odd, size=count)
    return pd.DataFrame({"obs_0": first, "obs_1": first + rng.integers(2 + odd, size=count)})


def trained(make):
    rng = np.random.default_rng(0)
    log = make(rng, 6000, 0)
    columns = {"obs": list(log), "ends": "terminated"}
    log = log.assign(action=rng.choice(["call", "wait"], 6000), reward=rng.random(6000))
    quiet = {"holdout": 0, "diagnose": False, "track": False, "iterations": 1}
    return zoo_core.train("fqi-lcb", dataset=log, columns=columns, **quiet).policy


@pytest.mark.parametrize("make", [customers, states, grid])
def test_both_formats_flag_what_predict_flags(make):
    policy, rows = trained(make), make(np.random.default_rng(1), 3000, 1)
    expected = zoo_data.predict(policy, rows)["unfamiliar"]
    assert 0.03 < expected.mean() < 0.9
    interface = Interface(policy)
    inputs = {port.name: rows[port.name].to_numpy().astype(port.dtype) for port in interface.inputs}
    export(policy, "onnx", "policy.onnx")
    [flags] = onnxruntime.InferenceSession("policy.onnx").run(["unfamiliar"], inputs)
    assert np.array_equal(flags, expected)
    assert np.array_equal(interface.act(inputs)["unfamiliar"], expected)


def test_mlflow_gives_the_flag_and_refuses_what_it_would_truncate(network):
    export(trained(states), "mlflow", "table")
    spaces = Spaces.of(gym.MultiDiscrete([4, 4]), gym.Discrete(2))
    policy = GreedyPolicy(spaces, network(spaces.observations, 2))
    export(policy, "mlflow", "tensors")
    known, cut, whole, also_cut, short = served(
        ("table", {"dataframe_records": [{"state": each} for each in (2, 2.0, 999, None)]}),
        ("table", {"dataframe_records": [{"state": 2.7}]}),
        ("tensors", {"inputs": {"observation": [[1, 2], [3, 0]]}}),
        ("tensors", {"inputs": {"observation": [[1, 2.7]]}}),
        ("tensors", {"inputs": {"observation": [[1, 2], [1]]}}),
    )
    assert [row["unfamiliar"] for row in known["predictions"]] == [False, False, True, True]
    assert [row["action"] for row in whole["predictions"]] == policy.predict([[1, 2], [3, 0]])
    for refusal in (cut, also_cut):
        assert (refusal["status"], "2.7" in refusal["message"]) == (400, True)
    assert (short["status"], "shape" in short["message"]) == (400, True)


def test_whole_numbers_that_may_be_missing_are_not_rounded(network):
    visits = OptionalBox(gym.Box(0, 9, (), np.int64), np.ones(1), np.array([3]))
    spaces = Spaces.of(visits, gym.Discrete(2))
    policy = GreedyPolicy(spaces, network(spaces.observations, 2))
    export(policy, "onnx", "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    for act in (lambda inputs: session.run(None, inputs), Interface(policy).act):
        act({"observation": np.array([2.0, np.nan])})
        with pytest.raises((InputError, InvalidArgument), match="only whole numbers"):
            act({"observation": np.array([2.7])})
