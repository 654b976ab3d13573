"""Both formats keep codes as they are, take inputs by name, and keep to an observation's mask."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces as gym
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from zoo_core import InputError
from zoo_core.functions import Table
from zoo_core.policies import GreedyPolicy
from zoo_core.spaces import Labels, Spaces
from zoo_core.spaces.masks import KnownMasks
from zoo_deploy.exporting import export
from zoo_deploy.ports import Interface

BIG = 2**60 + 1


def both_formats(policy):
    """A function from inputs to actions for each. `Interface.act` is what an MLflow model runs."""
    export(policy, "onnx", "policy.onnx")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession("policy.onnx", options)
    return [
        lambda inputs: session.run(["action"], inputs)[0].tolist(),
        lambda inputs: Interface(policy).act(inputs)["action"].tolist(),
    ]


def echo(observations, actions):
    """Takes the action whose position is the state's number."""
    spaces = Spaces.of(observations, actions)
    return GreedyPolicy(spaces, Table(spaces.observations, np.eye(spaces.actions.n_actions)))


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (gym.Discrete(3, start=BIG), [BIG, BIG + 1, BIG + 2]),
        (gym.Discrete(2, start=200, dtype=np.uint8), [200, 201]),
        (Labels([BIG, BIG + 1, -3]), [BIG, BIG + 1, -3]),
        (Labels(["007", "7", "7.0"]), ["007", "7", "7.0"]),
        (Labels([BIG, BIG + 1, 0.5]), [str(BIG), str(BIG + 1), "0.5"]),
        (Labels([2**63 + 1, 2**63 + 2]), [str(2**63 + 1), str(2**63 + 2)]),
        (Labels([10**25, 10**25 + 1]), [str(10**25), str(10**25 + 1)]),
    ],
    ids=str,
)
def test_codes_go_in_and_come_out_exactly(space, values):
    for act in both_formats(echo(space, space)):
        assert act({"observation": np.array(values)}) == values


@pytest.mark.parametrize(
    ("labels", "other", "missing"),
    [(["a", "b", "?"], "new", ""), ([0.5, 7.0, -1], 3.25, np.nan), ([BIG, 5, -1], BIG + 1, None)],
)
def test_any_other_label_is_answered_where_some_were_pooled(labels, other, missing):
    policy = echo(Labels(labels, rest=2), gym.Discrete(3))
    for act in both_formats(policy):
        assert act({"observation": np.array([labels[1], other, labels[0]])}) == [1, 2, 0]
        if missing is not None:
            assert act({"observation": np.array([missing])}) == [2]
    [port] = Interface(policy).describe()["inputs"]
    assert (port["labels"], port["takes_other_labels"]) == (labels[:2], True)


def test_a_number_outside_an_environments_table_counts_as_the_nearest():
    policy = echo(gym.Box(1, 3, (), np.int64), gym.Discrete(3))
    for act in both_formats(policy):
        assert act({"observation": np.array([0, 2, 9])}) == policy.predict([0, 2, 9]) == [0, 1, 2]


@pytest.mark.parametrize(
    ("actions", "masks"),
    [
        (gym.Discrete(3), [[1, 0, 0], [0, 1, 1], [1, 0, 1], [0, 0, 1]]),
        (gym.MultiDiscrete([2, 2]), [[1, 0, 0, 1], [0, 1, 1, 0], [1, 1, 0, 1]]),
        (gym.MultiBinary(2), [[0, 1], [1, 0], [2, 0], [1, 2]]),
    ],
    ids=str,
)
def test_an_export_keeps_to_the_mask_in_the_observation(network, actions, masks):
    masks = np.array(masks * 20, "f4")
    inputs = {"x": np.linspace(-3, 3, len(masks), dtype="f4"), "action_mask": masks}
    parts = {"x": gym.Box(-3, 3, ()), "action_mask": gym.Box(0, 2, masks.shape[1:])}
    spaces = Spaces.of(gym.Dict(parts), actions)
    policy = GreedyPolicy(spaces, network(spaces.observations, spaces.actions.n_actions))
    unmasked = np.array(policy.predict(inputs)).tolist()
    policy.known_masks = KnownMasks.empty(spaces)
    assert {port.name for port in Interface(policy).inputs} == {"x", "action_mask"}
    for act in both_formats(policy):
        assert act(inputs) == np.array(policy.predict(inputs)).tolist() != unmasked
        assert len(act(Interface(policy).example())) == 1
        with pytest.raises((InputError, InvalidArgument), match="action_mask"):
            act(inputs | {"action_mask": masks / 2})


def test_an_export_says_which_action_each_entry_of_a_mask_is_for():
    policy = echo(gym.Discrete(2), Labels(["replace", "keep"]))
    policy.known_masks = KnownMasks(policy.spaces.observations, None)
    assert export(policy, "onnx", "policy.onnx")["inputs"][1]["actions"] == ["replace", "keep"]


def test_mlflow_takes_the_inputs_in_any_order_and_rounds_no_code():
    parts = [("z", gym.Discrete(2, start=BIG)), ("code", Labels(["007", "?"], rest=1))]
    parts.append(("a", gym.Discrete(2, start=BIG)))
    export(echo(gym.Dict(parts), gym.Discrete(8, start=BIG)), "mlflow", "model")
    row = {"a": BIG, "extra": 0.5, "code": "7", "z": BIG + 1}
    bodies = [
        {"dataframe_records": [row]},
        {"dataframe_split": {"columns": list(row), "data": [list(row.values())]}},
        {"inputs": {name: [value] for name, value in row.items()}},
        {"instances": [row]},
    ]
    script = """
import sys, mlflow.pyfunc
from mlflow.pyfunc.scoring_server import invocations
model = mlflow.pyfunc.load_model("model")
for body in sys.argv[1:]:
    print(invocations(body, "application/json", model, model.metadata.get_input_schema()).response)
"""
    words = [sys.executable, "-c", script, *map(json.dumps, bodies)]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert answers == [{"predictions": [{"action": BIG + 0b110}]}] * 4
