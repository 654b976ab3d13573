"""Boosted trees and fqi-lcb in onnxruntime, against the policies themselves."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from gymnasium import spaces as gym

import zoo_core
from zoo_approx import BoostedTrees
from zoo_core.policies import GreedyPolicy
from zoo_core.spaces import Spaces
from zoo_deploy.exporting import export
from zoo_deploy.ports import Interface


def agrees(policy, rows):
    export(policy, "onnx", "policy.onnx")
    inputs = Interface(policy).inputs_for(rows, None)
    actual = onnxruntime.InferenceSession("policy.onnx").run(None, inputs)[0]
    expected = policy.spaces.actions.decode_batch(policy.act(rows))
    return len(np.unique(expected)) > 1 and np.array_equal(actual, expected)


@pytest.mark.parametrize("leaves", [8, 16, 32, 64])
def test_forests_of_every_width_with_hundreds_of_labels(leaves):
    rng = np.random.default_rng(0)
    spaces = Spaces.of(
        gym.Tuple([gym.Box(-9, 9, (), np.float64), gym.Discrete(400)]), gym.Discrete(2)
    )
    rows = np.column_stack([rng.normal(size=8000).round(1), rng.integers(400, size=8000)])
    targets = np.column_stack([np.sin(5 * rows[:, 0] + rows[:, 1]), np.zeros(8000)])
    trees = BoostedTrees(spaces.observations.categorical, 5, leaves, 5, 0.3)
    function = trees.prepare(rows[:6000])(targets[:6000] + np.sin(rows[:6000, 1:]) * [1, 0], rng)
    rows[:500, 0] = rng.choice(function.functions[0].edges[-1], 500)
    assert agrees(GreedyPolicy(spaces, function), rows)


@pytest.mark.parametrize("regressor", ["boosted-trees", "ridge", "extra-trees"])
def test_fqi_lcb_with_gaps_labels_and_irrelevant_columns(regressor):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.normal(size=(3000, 3)), columns=["idle", "need", "age"])
    log["town"] = rng.choice(list("abcde"), 3000)
    log["action"] = np.where((log.age > 0) & (rng.random(3000) < 0.5), "call", "wait")
    gain = log.need + 2 * log.town.isin(["b", "d"]) - 1
    log["reward"] = (log.action == "call") * gain + rng.normal(size=3000)
    log.loc[::7, "need"] = np.nan
    columns = {"obs": "idle,need,age,town", "ends": "terminated"}
    options = {"holdout": 0, "diagnose": False, "track": False, "regressor": regressor}
    run = zoo_core.train("fqi-lcb", dataset=log, columns=columns, gamma=0.9, **options)
    policy = zoo_core.load_policy(run.path)
    assert agrees(policy, policy.spaces.observations.encode_batch(log))
