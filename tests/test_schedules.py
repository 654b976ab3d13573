"""Step sizes and clip ranges that change over a run."""

import logging
import math
from pathlib import Path

import pytest

import zoo_core
from tests.support import QUIET, policy_bytes
from zoo_core.registry import load_target, registry
from zoo_core.runs import combine
from zoo_core.schedules import Schedule
from zoo_core.testing.problems import make_log, make_mdp, random_model

STEP_SIZES = {
    *("learning_rate", "critic_learning_rate", "actor_learning_rate", "correction_rate"),
    *("compatible_rate", "clip", "kl_radius"),
}
NEEDED = {
    ("ppo", "kl_radius"): {"objective": "kl-penalty", "rollout_steps": 8},
    ("actor-critic", "compatible_rate"): {"critic": "compatible"},
}
CASES = [("cpi", "alpha")] + [
    (each.name, name)
    for each in registry().algorithms.all()
    for name in load_target(each.target).settings_class.model_fields
    if name in STEP_SIZES
]


def train(name="q-learning", **options):
    small = {"steps": 1000, "rollout_steps": 100}
    return zoo_core.train(name, "chain-walk", **small | QUIET | options)


def logged(run, name="learning_rate"):
    return [row[name] for row in run.metrics() if name in row]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("linear:4:2", [4, 3.5, 3, 2]),
        ("linear:4", [4, 3, 2, 0]),
        ("linear:0:4:0.5", [0, 2, 4, 4]),
        ("cosine:4:2", [4, 3 + math.sqrt(0.5), 3, 2]),
        ("exponential:16:1", [16, 8, 4, 1]),
    ],
)
def test_the_shapes(text, values):
    schedule = Schedule.model_validate(text)
    assert [schedule.at(spent) for spent in (0, 0.25, 0.5, 1)] == pytest.approx(values)


@pytest.mark.parametrize(("name", "setting"), CASES)
def test_every_step_size_follows_a_schedule_as_an_input(name, setting, caplog):
    """Both runs begin alike, so a value that froze would leave them alike."""
    caplog.set_level(logging.INFO, "zoo")
    algorithm = registry().algorithms.get(name)
    access = "online" if "online" in algorithm.access else next(iter(algorithm.access))
    real = "discrete" not in algorithm.actions or setting == "actor_learning_rate"
    mdp = make_mdp(random_model(), "continuous" if real else "discrete", limit=7, vectors=True)
    options = {"access": access, "iterations": 4, "steps": None, "holdout": 0}
    options |= {"dataset": make_log(mdp, 200)} if access == "dataset" else {}
    options |= {"warmup_steps": 20} if name in ("dqn", "sac", "crossq", "td3") else {}
    config = combine(algorithm.quick, options, NEEDED.get((name, setting), {}))
    steady, falling = (
        zoo_core.train(name, mdp, config=config, **QUIET, **{setting: schedule})
        for schedule in (lambda _: 0.02, lambda left: 0.02 if left > 0.6 else 1e-5)
    )
    assert set(logged(steady, setting)) == {0.02}
    assert logged(falling, setting)[-1] == 1e-5
    assert policy_bytes(steady) != policy_bytes(falling)
    assert "traced again" not in caplog.text
    assert "eager torch" not in caplog.text


def test_each_way_to_write_a_schedule_gives_the_same_run(zoo):
    Path("mine.py").write_text("def falling(remaining):\n    return 0.5 * remaining")
    Path("mine.toml").write_text('[settings]\nlearning_rate = { kind = "linear", start = 0.5 }')
    annealed = train(learning_rate=0.5)
    assert logged(annealed) == pytest.approx([0.5 - 0.05 * n for n in range(10)])
    forms = ("linear:0.5:0", "mine.py:falling", Schedule(start=0.5), lambda left: 0.5 * left)
    runs = [train(learning_rate=form, anneal=anneal) for form in forms for anneal in (True, False)]
    runs += [train(config="mine.toml"), train(config=runs[0].path), train(config=runs[2].path)]
    dotted = "--set learning_rate=linear:0.9 --set learning_rate.start=0.5 --no-track --config"
    runs.append(zoo.json("train", dotted, annealed.path)["run"])
    assert {policy_bytes(run) for run in runs} == {policy_bytes(annealed)}
    assert set(logged(train(learning_rate=0.5, anneal=False))) == {0.5}


def test_a_function_is_needed_again_to_resume_and_someone_elses_is_not_imported(monkeypatch):
    def stop(training):
        training.stop()

    def falling(remaining):
        return remaining**2

    run = train(learning_rate=falling, listeners=[stop])
    with pytest.raises(zoo_core.InputError, match="Give it again"):
        zoo_core.resume(run, steps=1000)
    zoo_core.resume(run, steps=1000, learning_rate=falling)
    assert policy_bytes(run) == policy_bytes(train(learning_rate=falling))

    Path("mine.py").write_text("def falling(remaining):\n    return remaining")
    theirs = train(learning_rate="mine.py:falling")
    Path("mine.py").write_text("open('imported', 'w')")
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("other").resolve()))
    with pytest.raises(zoo_core.InputError, match="zoo trust"):
        zoo_core.resume(theirs, steps=2000)
    assert zoo_core.evaluate(theirs, episodes=1)["episodes"] == 1
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (0, "greater than 0"),
        (1.5, "less than or equal to 1"),
        ("linaer:0.1:0", "Did you mean 'linear'"),
        ("cosine", "has no start"),
        ("0.1:0", "SHAPE:START:END"),
        ("linear:fast", "start is 'fast'"),
        ("linear:0.1:-1", "end is"),
        ("linear:2:0", "at or below 1"),
        ("linear:0:0", "0 throughout"),
        ("exponential:0.1:0", "above 0"),
        ({"start": 0.1, "ende": 0}, "Did you mean 'end'"),
        ("absent.py:rate", "Could not load"),
        (lambda remaining: remaining - 0.5, "at least 0"),
        (lambda remaining: 2, "the most is 1"),
        (lambda: 0.1, "raised TypeError"),
    ],
)
def test_a_bad_schedule_is_refused_before_the_run(value, message):
    with pytest.raises(zoo_core.InputError, match=message):
        train(learning_rate=value)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "search",
    [
        "learning_rate.start=0.1:0.9 --set learning_rate=cosine:0.5:0.1",
        "learning_rate.start=0.1:0.9",
        "learning_rate=[linear:0.5:0.1,cosine:0.5:0.1]",
    ],
)
def test_a_schedule_is_tuned(zoo, search):
    words = "--steps 300 --trials 2 --seeds 1 --jobs 1 --no-track --no-diagnose --eval-episodes 1"
    found = zoo.json("tune q-learning chain-walk --out t", words, "--search", search)
    tried, run = found["trials"][1]["settings"], zoo_core.Run("t/trial1")
    assert logged(run)[0] == pytest.approx(tried.get("learning_rate.start", 0.5))
    assert not found["failures"]
