"""Missing and unknown observations, from training to every way of asking a policy."""

import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict
from hypothesis import given
from hypothesis import strategies as st
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import zoo_core
from tests.support import QUIET
from zoo_core import InputError
from zoo_core.columns import Columns
from zoo_core.envs import translate
from zoo_core.runs import fitting, make_plan
from zoo_core.spaces import Encoder, OptionalBox
from zoo_core.storage import pack, unpack
from zoo_data import predict
from zoo_deploy.exporting import export
from zoo_deploy.ports import Interface
from zoo_lab.reporting.maps import maps

ROLES = {"obs": "income,plan,age,ward", "categorical": "ward", "ends": "terminated"}
ASKED = pd.DataFrame(
    {
        "income": [50.0, np.nan, 50, 50, 50, 50],
        "plan": ["basic", "basic", None, "gold", "basic", "basic"],
        "age": [40.0, 40, 40, 40, np.nan, 40],
        "ward": [1, 1, 1, 1, 1, 99],
    }
)
ANSWERS = ["wait", "ask", "ask", "wait", "wait", "wait"]


def customers(count=600, seed=0):
    """Asking pays only where the income or the plan is missing."""
    rng = np.random.default_rng(seed)
    log = pd.DataFrame({"income": rng.normal(50, 10, count), "age": rng.normal(40, 5, count)})
    log["plan"] = rng.choice(["basic", "plus"], count, p=[0.7, 0.3])
    log["ward"], log["action"] = rng.choice([1, 2], count), rng.choice(["ask", "wait"], count)
    lacking = rng.choice(["income", "plan", "", ""], count)
    for name in ("income", "plan"):
        log[name] = log[name].mask(lacking == name)
    return log.assign(reward=1.0 * ((log.action == "ask") == (lacking != "")))


def train(log, algorithm="lspi", columns=ROLES, **options):
    if algorithm == "lspi":
        options["settings"] = {"features": {"kind": "polynomial", "degree": 1}}
    return zoo_core.train(
        algorithm, dataset=log, columns=columns, **(QUIET | {"holdout": 0} | options)
    )


def plan_of(log, **options):
    return make_plan({"algorithm": "bc", "dataset": log, "columns": ROLES, "holdout": 0, **options})


def exported(policy):
    """A function from inputs to actions, for ONNX and for what an MLflow model runs."""
    export(policy, "onnx", "policy.onnx")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession("policy.onnx", options)
    return [
        lambda inputs: session.run(["action"], inputs)[0].tolist(),
        lambda inputs: Interface(policy).act(inputs)["action"].tolist(),
    ]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(customers(), out=tmp_path_factory.mktemp("run"))


@given(st.lists(st.tuples(*[st.none() | st.floats(-1e6, 1e6)] * 2), min_size=1, max_size=5))
def test_rows_hold_no_nan_and_give_missing_values_back(pairs):
    vector = OptionalBox(Box(-np.inf, np.inf, (3,), np.float64), [True, False, True], [1, 2, 3])
    encoder = unpack(pack(Encoder(Dict({"v": vector}))))
    values = np.array([(first, 0.5, last) for first, last in pairs], float)
    rows = encoder.encode_batch({"v": values})
    np.testing.assert_array_equal(rows[:, :3], np.where(np.isnan(values), [1, 2, 3], values))
    np.testing.assert_array_equal(rows[:, 3:], np.isnan(values[:, [0, 2]]))
    np.testing.assert_array_equal(encoder.decode_batch(rows)["v"], values)
    np.testing.assert_array_equal(encoder.from_columns(encoder.to_columns(rows)), rows)
    np.testing.assert_array_equal(encoder.encode({"v": values[0]}), rows[:1])


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, "", "NA"], ids=repr)
def test_a_policy_acts_on_what_is_missing(run, gap):
    policy, row = zoo_core.load_policy(run), ASKED.iloc[0].to_dict()
    assert [policy(row | {name: gap}) for name in row] == ["ask", "ask", "wait", "wait"]
    assert policy.predict(ASKED.astype(object).where(ASKED.notna(), gap)) == ANSWERS


def test_predict_marks_only_what_training_never_had(run):
    found = predict(run, ASKED.convert_dtypes())
    assert found["action"].tolist() == run.policy.predict(ASKED.convert_dtypes()) == ANSWERS
    assert found["unfamiliar"].tolist() == [False, False, False, True, True, True]


@pytest.mark.parametrize("value", [np.inf, "high"])
def test_infinity_and_words_are_still_refused(run, value):
    for name in ("income", "age", "ward"):
        with pytest.raises(InputError, match=name):
            run.policy(ASKED.iloc[0].to_dict() | {name: value})


def test_exports_answer_as_the_policy_does(run):
    inputs = {name: ASKED[name].to_numpy() for name in ASKED}
    inputs["plan"] = ASKED.plan.fillna("").to_numpy(str)
    for act in exported(run.policy):
        assert act(inputs) == ANSWERS
        with pytest.raises((InputError, InvalidArgument), match="income"):
            act(inputs | {"income": np.full(6, np.inf)})


def test_the_served_model_takes_null(run):
    export(run, "mlflow", "model")
    rows = json.loads(ASKED.to_json(orient="records"))
    rows.append(rows[0] | {"ward": None})
    bodies = [{"dataframe_records": each} for each in (rows, *([row] for row in rows))]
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
    answers = [row for line in done.stdout.splitlines() for row in json.loads(line)["predictions"]]
    assert [row["action"] for row in answers] == [*ANSWERS, "wait"] * 2


def test_another_log_is_read_with_stand_ins_and_learned_episodes_are_recognised(run):
    later = customers(200, seed=1)
    later.loc[:9, "age"], later.loc[5:14, "plan"] = np.nan, "gold"
    both = pd.concat([customers(), later], ignore_index=True)
    for source in (both, zoo_core.load_dataset(both, Columns(**ROLES))):
        assert zoo_core.evaluate(run, dataset=source)["dataset"]["held_out_episodes"] == 200
    log = zoo_core.load_dataset(later, Columns(**ROLES), run.policy.spaces)
    assert "'plan' (10 rows), 'age' (10 rows)" in log.notes["remarks"][0]


def test_a_policy_carries_over_to_a_log_with_other_missing_values(run):
    later = customers(seed=1).fillna({"plan": "basic"})
    later.loc[:99, "age"] = np.nan
    log = zoo_core.load_dataset(later, Columns(**ROLES))
    moved = translate(run.policy, log.spaces, log.notes)
    assert moved.predict(later) == run.policy.predict(later)


@pytest.mark.parametrize(
    ("log", "asked", "expected"),
    [
        ({"s": [0, 1, 1, 2]}, {"s": [0, 1, 2, 9, -4]}, [0, 1, 2, 1, 1]),
        ({"s": [0, 1, 1, None]}, {"s": [0, np.nan, 9]}, [0, 2, 1]),
        ({"obs_0": [0, 1, 1, 2], "obs_1": 0}, {"obs_0": [0, 1, 9], "obs_1": 0}, [0, 1, 2]),
        (
            {"obs_0": [0, 1, 1, None], "obs_1": 0},
            {"obs_0": [0, np.nan, 9], "obs_1": 0.0},
            [0, 2, 1],
        ),
    ],
    ids=["states", "missing states", "grid", "missing in a grid"],
)
def test_a_table_answers_an_unseen_state_as_the_commonest_or_the_nearest(log, asked, expected):
    log = (
        pd.DataFrame(log)
        .assign(best=[0, 1, 1, 2])
        .merge(pd.Series(range(3), name="action"), "cross")
    )
    log = pd.concat([log.assign(reward=1.0 * (log.action == log.best))] * 50, ignore_index=True)
    policy, asked = train(log, "vi-lcb", {"ends": "terminated"}).policy, pd.DataFrame(asked)
    found = predict(policy, asked)
    assert found["action"].tolist() == policy.predict(asked) == expected
    assert found["unfamiliar"].tolist() == (abs(asked.iloc[:, 0]) > 2).tolist()
    for act in exported(policy):
        assert act({name: asked[name].to_numpy() for name in asked}) == expected


def test_what_few_episodes_lack_or_have_is_pooled():
    log = customers()
    log.loc[:2, "age"], log.loc[:2, "ward"] = np.nan, np.nan
    log["income"] = np.where(log.index < 3, 0.4321, np.nan)
    plan = plan_of(log)
    [note], training = plan.notes, plan.split.training
    assert "the few values of income, missing values of age, rare labels of ward" in note
    names = list(map(training.column_name, range(plan.spaces.observations.width)))
    assert names == ["income", "income is missing", "plan", "age", "ward"]
    assert (training.transitions.observations[:, :2] == (0, 1)).all()
    assert plan.spaces.observations.stand_ins[0] == 0
    assert (training.transitions.observations[:3, 3] == plan.spaces.observations.stand_ins[2]).all()
    assert plan_of(log, min_episodes=1).spaces.observations.width == 6


def test_a_typical_value_is_not_that_of_one_long_episode():
    log = customers().assign(episode=np.arange(600).clip(min=400))
    log.loc[:400, "income"] = 61.2345
    typical = plan_of(log).spaces.observations.stand_ins[0]
    assert abs(typical - 50) < 3
    assert typical not in log.income.to_numpy()


def test_a_log_without_missing_values_keeps_its_spaces():
    log = customers().dropna()
    read = zoo_core.load_dataset(log, Columns(**ROLES))
    assert read.spaces.observations.width == 4
    assert plan_of(log).spaces == read.spaces


@pytest.mark.parametrize(
    "algorithm", [each.name for each in fitting(plan_of(customers(50)).spaces, ["dataset"])]
)
def test_every_learner_takes_missing_values(algorithm):
    columns = ROLES | {"propensity": "uniform"}
    run = zoo_core.train(
        algorithm, dataset=customers(100), columns=columns, iterations=1, holdout=0, **QUIET
    )
    assert set(zoo_core.load_policy(run).predict(ASKED)) <= {"ask", "wait"}


def test_a_report_maps_a_column_with_missing_values():
    run = train(customers(), columns={"obs": "income", "ends": "terminated"}, diagnose=True)
    assert maps(run).axes[0].get_ylabel() == "observation['income'] is missing"
