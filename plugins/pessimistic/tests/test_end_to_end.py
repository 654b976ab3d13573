import csv
from pathlib import Path

import numpy as np
import pytest


def write_engine_log():
    """Monthly odometers. An engine is replaced now and then, and never while it is young."""
    rng, lines = np.random.default_rng(0), ["bus,month,miles,decision,cost"]
    for bus in range(40):
        miles = 0
        for month in range(70):
            replace = miles > 120_000 and rng.random() < 0.04
            cost = 10 if replace else miles / 2e6
            lines.append(f"{bus},{month},{miles},{'replace' if replace else 'keep'},{cost}")
            miles = miles * (not replace) + int(rng.integers(1000, 6000))
    Path("engines.csv").write_text("\n".join(lines))


@pytest.mark.parametrize("command", ["pevi", "cql --iterations 5", "iql --iterations 5"])
def test_a_new_engine_is_kept(zoo, command):
    write_engine_log()
    columns = "--episode bus --time month --obs miles --action decision --cost cost"
    zoo.json("train", command, "--dataset engines.csv", columns, "--holdout 0 --no-track --out run")
    Path("new.csv").write_text("miles\n0\n5000\n60000\n")
    rows = csv.DictReader(zoo("predict run new.csv").out.splitlines())
    assert [row["action"] for row in rows] == ["keep"] * 3


def test_the_example_shows_that_a_learners_estimate_is_not_its_value(example):
    rows = example("pessimism")
    true, estimated = (np.array([float(row[at]) for row in rows]).reshape(2, 3) for at in (-3, -1))
    assert (estimated[:, 0] > true[:, 0] + 0.1).all()
    assert (estimated[:, 1] < true[:, 1]).all()
    assert (true[:, 1:] > 0.775).all()
    assert true[1, 1] > 0.8
