"""The bookkeeping of the benchmark of every call. No time is held to a limit here."""

import json
from pathlib import Path

from benchmarks.calls import catalogue, measuring, page
from benchmarks.calls.__main__ import MEASURED, PAGE
from zoo_core.registry import registry


def test_every_algorithm_and_command_has_a_call():
    calls = catalogue.calls()
    assert {call.algorithm for call in calls} >= {each.name for each in registry().algorithms.all()}
    covered = {call.name.split()[0] for call in calls} | catalogue.NOT_TIMED.keys()
    assert {each.name for each in registry().commands.all()} <= covered


def test_the_page_is_current():
    text = PAGE.read_text("utf-8")
    assert page.fill(text, json.loads(MEASURED.read_text())) == text, "run `nox -s calls -- --keep`"


def test_marks_and_growth_can_be_missed():
    measured = {
        "tracking": {"cost": 2.9, "yardstick": 1.3},
        "predict-million": {"cost": 5.9, "yardstick": 2.0},
        "lspi dataset": [{"python": 0.1}, {"python": 1.6}],
        "eval": [{"python": 0.2}, {"python": 2.0}],
    }
    verdicts = {name: passed for name, passed, _ in page.checks(measured)}
    assert verdicts == {
        "tracking": False,
        "predict-million": True,
        "lspi dataset": False,
        "eval": True,
    }


def test_a_call_with_no_measurement_is_named():
    assert "`lspi dataset`" in page.lacking({})
    assert "`lspi dataset`" not in page.lacking({"lspi dataset": []})


def test_a_call_leaves_only_its_inputs_for_the_command():
    (folder := Path("inputs").resolve()).mkdir()
    words, costs = measuring.from_python("policy-iteration model", 25, folder, warm_up=False)
    assert 0 < costs["learning"] < costs["python"]
    assert [each.name for each in folder.iterdir()] == [catalogue.CONFIG]
    assert catalogue.CONFIG in words
