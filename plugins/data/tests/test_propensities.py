"""`--propensity` as a number or `uniform`."""

from pathlib import Path

import numpy as np
import pytest

import zoo_core
from zoo_core.columns import Columns
from zoo_core.runs.loading import columns_for
from zoo_data import collect, describe

TRIAL = "s,a,r,done,can_x,can_y,can_z\n0,x,1,1,1,1,1\n0,y,1,1,1,1,0\n0,z,1,1,0,0,1\n"


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"propensity": 0.25}, [0.25] * 3),
        ({"propensity": "1/3"}, [1 / 3] * 3),
        ({"propensity": "uniform"}, [1 / 3] * 3),
        ({"propensity": "uniform", "mask": "can_*"}, [1 / 3, 1 / 2, 1]),
    ],
    ids=str,
)
def test_a_propensity_can_be_stated(logs, columns, expected):
    log = logs.read(TRIAL, **columns)
    assert log.transitions.propensities.tolist() == expected
    assert log.notes["columns"]["propensity"] == str(columns["propensity"])


def test_uniform_covers_several_choices_and_real_actions(logs):
    choices = logs.read("s,a0,a1,r,done\n0,0,0,1,1\n0,1,2,1,1\n", propensity="uniform")
    assert choices.transitions.propensities.tolist() == [1 / 6] * 2
    for stated in ("uniform", 0.25):
        doses = logs.read("s,a,r,done\n0,0.5,1,1\n0,4.5,1,1\n", propensity=stated)
        assert describe(doses)["propensities"]["mean"] == 0.25
    drawn = collect("Pendulum-v1", 5)
    log = {"obs": drawn.transitions.observations, "a": np.linspace(-1, 1, 5), "r": [0] * 5}
    read = zoo_core.load_dataset(
        log, Columns(propensity="uniform", ends="terminated"), drawn.spaces
    )
    np.testing.assert_allclose(read.transitions.propensities, drawn.transitions.propensities)


def test_a_column_of_that_name_comes_first(logs):
    log = logs.read("s,a,r,done,uniform\n0,0,1,1,0.9\n", propensity="uniform")
    assert log.transitions.propensities.tolist() == [0.9]


@pytest.mark.parametrize("stated", ["0", "1.5", "-1", "nan"])
def test_an_impossible_number_is_refused(logs, stated):
    assert "cannot be the probability" in logs.refusal(TRIAL, propensity=stated)


def test_a_log_that_contradicts_the_statement_is_remarked_on(logs):
    even, skewed = ("s,a,r,done\n" + "0,x,1,1\n" * n + "0,y,1,1\n" * (1000 - n) for n in (520, 800))
    assert logs.read(even, propensity="uniform").notes["remarks"] == []
    assert "about 500 times, not 800" in logs.read(skewed, propensity="uniform").notes["remarks"][0]
    assert "does not fit" in logs.read(even, propensity=0.1).notes["remarks"][0]


def test_the_statement_is_remembered_for_another_log(zoo):
    Path("log.csv").write_text(TRIAL)
    zoo("train vi-lcb --dataset log.csv --propensity 1/3 --out run --no-track")
    policy = zoo_core.load_policy("run/policy.safetensors")
    assert columns_for(None, policy, "other.csv").propensity == "1/3"
