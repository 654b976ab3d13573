"""The speed comparison's settings and arithmetic. Nothing is timed here."""

import json
from pathlib import Path

import pytest

from benchmarks.speed import page
from benchmarks.speed.checks import checks
from benchmarks.speed.job import Job, Stopwatch
from benchmarks.speed.works import LONG, REJAX, SB3, TRACKING, TWO_CORES, WORKS, ZOO
from zoo_core.registry import load_target, registry
from zoo_core.settings import validate

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
STORED = json.loads(Path(page.__file__).with_name("measured.json").read_text())
NEURAL = [work for work in WORKS if work.ours == ZOO]
MISSED = {
    *("ppo-light RLtools", "ppo-tuned-batched Rejax"),
    *("ppo-tuned SBX", "command RL Baselines3 Zoo"),
    *("ppo-tuned two cores", "ppo-pong two cores", "sac two cores"),
}
"""Marks that zoo does not meet yet. `nox -s benchmark` fails on them."""


def our_settings(work):
    values = Job(work.name, 1, 0, "", {}).settings("zoo")
    learner = load_target(registry().algorithms.get(values["algorithm"]).target)
    of_the_run = ("algorithm", "mdp", "mdp_args", "gamma")
    own = {key: value for key, value in values.items() if key not in of_the_run}
    return validate(learner.settings_class, own, "setting").plain()


@pytest.mark.parametrize("work", NEURAL, ids=lambda work: work.name)
def test_our_settings_exist_and_are_the_peers(work):
    ours = our_settings(work)
    if any(peer.function == SB3.function for peer, _ in work.peers):
        theirs = Job(work.name, 1, 0, "", {}).settings("baselines")
        shape = theirs["policy_kwargs"]
        shared = list(shape.get("features_extractor_kwargs", {}).values())
        assert ours["hidden"][bool(ours.get("memory")) :] == shared + shape["net_arch"]
        assert ours["n_envs"] == theirs.get("n_envs", 1)
        assert ours["batch_size"] == theirs["batch_size"]
        assert ours["rollout_steps"] == theirs.get("n_steps", theirs.get("train_freq", 1))
        assert ours.get("epochs") == theirs.get("n_epochs", theirs.get("n_critic_updates"))
        assert ours.get("updates") == theirs.get("gradient_steps")
    if any(peer == REJAX for peer, _ in work.peers):
        theirs = Job(work.name, 1, 0, "", {}).settings("rejax")
        steps = (
            Job(work.name, 1, 0, "", {}).settings("zoo")["mdp_args"]["num_envs"]
            * ours["rollout_steps"]
        )
        assert steps == theirs["num_envs"] * theirs["num_steps"]
        assert steps == theirs["num_minibatches"] * ours["batch_size"]
        assert ours["epochs"] == theirs["num_epochs"]


def test_the_warm_up_is_not_counted():
    watch = Stopwatch(start=20)
    for count in range(0, 100, 8):
        watch.mark(count)
    assert watch.read()["count"] == 96 - 24


def runs(count, *seconds, result=500):
    return [{"count": count, "seconds": s, "megabytes": 200, "result": result} for s in seconds]


def test_a_ratio_is_of_median_times_for_equal_work(tmp_path):
    measured = {"ppo-tuned": {"zoo": runs(1000, 1, 2, 90), SB3.name: runs(500, 6, 6, 6)}}
    text = page.fill(PAGE.read_text(), "An abacus.", measured)
    assert "| 500 steps/s | 83.3 steps/s | **6** |  | 200 / 200 |" in text
    assert page.fill(text, "An abacus.", measured) == text
    page.draw(measured, tmp_path / "speed.png")
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")


def command(seconds, result):
    return {"command": {"zoo": runs(1, 1, result=result), "RL Baselines3 Zoo": runs(1, seconds)}}


@pytest.mark.parametrize(
    ("measured", "outcomes"),
    [
        ({"ppo-tuned": {"zoo": runs(1, 1), SB3.name: runs(1, 7)}}, [True]),
        ({"ppo-tuned": {"zoo": runs(1, 1), SB3.name: runs(1, 6.9)}}, [False]),
        ({"sac": {"zoo": runs(1, 1.49), TWO_CORES.name: runs(1, 1)}}, [False]),
        (command(seconds=5, result=474), [True, False]),
        (command(seconds=4, result=475), [False, True]),
        ({"ppo-tuned": {TRACKING.name: [{"share": 0.031}]}}, [False]),
        ({"ppo-plain": {LONG.name: [{"times": 11.1}]}}, [False]),
    ],
)
def test_each_kind_of_pass_mark_can_be_missed(measured, outcomes):
    assert [passed for passed, _ in checks(measured)] == outcomes


def test_the_stored_runs_meet_their_pass_marks_and_are_on_the_page():
    outcomes = list(checks(STORED["runs"]))
    assert outcomes
    assert {line.partition(":")[0] for passed, line in outcomes if not passed} == MISSED
    text = PAGE.read_text("utf-8")
    assert page.fill(text, STORED["machine"], STORED["runs"]) == text
