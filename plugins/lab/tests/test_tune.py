from pathlib import Path

import pytest

import zoo_core
from zoo_core import Range
from zoo_lab import compare, tune

pytestmark = pytest.mark.usefixtures("toys", "in_process")
QUIET = {"steps": 80, "evaluations": 0, "eval_episodes": 20, "track": False, "jobs": 1}


def dial(**options):
    return tune("toys.py:Dial", "toys.py:Coin", **QUIET | options)


def test_tuning_finds_the_best_confirms_it_and_writes_a_config(zoo):
    words = (
        "tune toys.py:Dial toys.py:Coin --trials 14 --steps 80 --jobs 1 --no-track --evaluations 0"
    )
    found = zoo.json(words, "--eval-episodes 20")
    assert found["confirmed"]
    assert found["settings"]["skill"] > 0.8
    assert found["trials"][0]["settings"] == {}
    assert "Confirmed: trial" in zoo(words, "--eval-episodes 20").out
    runs = [zoo_core.Run(path.parent) for path in Path(found["run"]).glob("*/run.json")]
    searched, confirmed = ({r.seed for r in runs if ("confirmed" in r.name) == c} for c in (0, 1))
    assert (len(searched), len(confirmed), searched & confirmed) == (14, 5, set())
    trained = zoo.json("train --no-track --config", Path(found["file"]))
    assert trained["return_mean"] > 4
    assert (trained["steps"], trained["seed"]) == (80, 0)
    rivals = {"tuned": found["file"], "plain": "toys.py:Dial"}
    assert compare(rivals, "toys.py:Coin", seeds=4, **QUIET | {"steps": 20}).winner == "tuned"


def test_poor_trials_are_pruned_early():
    pruning, patient = (dial(trials=12, seeds=1, prune=on) for on in (True, False))
    pruned = [trial for trial in pruning.trials if trial["state"] == "pruned"]
    assert pruned
    for trial in pruned:
        assert zoo_core.Run(pruning.path / f"trial{trial['number']}").steps < 80
        assert trial["rank"] is None
    assert {trial["state"] for trial in patient.trials} == {"complete"}


def test_an_interrupted_search_continues_as_if_it_had_not_stopped(monkeypatch):
    from zoo_lab.jobs.runner import JobRunner

    collect = JobRunner.collect

    def interrupted(runner):
        if (outcome := collect(runner)).name == "trial7":
            raise KeyboardInterrupt
        return outcome

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(JobRunner, "collect", interrupted)
        dial(trials=10, seeds=1, out="cut")
    assert zoo_core.Run("cut").status == "interrupted"
    stamp = Path("cut/trial7/policy.safetensors").stat().st_mtime_ns
    assert dial(trials=10, seeds=1, out="cut").trials == dial(trials=10, seeds=1).trials
    assert Path("cut/trial7/policy.safetensors").stat().st_mtime_ns == stamp


def test_a_noisy_trial_does_not_replace_better_defaults():
    # Any of these trials is worse on average, and some draw a perfect seed.
    found = dial(
        trials=8, seeds=12, skill=0.97, noise=0.0, search={"noise": Range(20, 30)}, prune=False
    )
    assert max(found.trials, key=lambda trial: trial["score"])["number"] > 0
    assert (found.settings, found.confirmed) == ({}, False)
    assert "did not hold up" in found.verdict
    assert "noise = 0.0" in Path(found.file).read_text()


def test_failed_trials_are_reported_and_the_search_goes_on():
    found = dial(trials=6, seeds=1, search={"fault": ["", "diverge"]})
    for trial in found.trials:
        assert (trial["state"] == "failed") == (trial["settings"].get("fault") == "diverge")
    assert "flew off" in str(found)
    with pytest.raises(zoo_core.RunFailed, match=r"No trial finished.*flew off"):
        dial(trials=2, fault="diverge")


def test_whole_numbers_lists_and_nested_settings_can_be_searched(zoo):
    found = zoo.json(
        "tune lspi chain-walk --steps 300 --trials 3 --seeds 1 --no-track --eval-episodes 1",
        "--set features=tiles --search features.tiles=[[2],[3]] --search features.tilings=1:4",
    )
    for trial in found["trials"][1:]:
        assert trial["settings"]["features.tiles"] in ([2], [3])
        assert type(trial["settings"]["features.tilings"]) is int
        used = zoo_core.Run(Path(found["run"], f"trial{trial['number']}")).config["settings"]
        assert used["features"]["tiles"] == trial["settings"]["features.tiles"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("toys.py:Coin --trials 0", "--trials is 0"),
        ("toys.py:Coin --set skill=0.3", "no setting left to tune"),
        ("toys.py:Coin --search skil=0:1", "Did you mean 'skill'"),
        ("toys.py:Coin --search skill=0:2", "skill is 2.0"),
        ("toys.py:Coin --search skill=0:1:log", "LOW > 0"),
        ("toys.py:Coin --search skill=high", "LOW:HIGH"),
        ("toys.py:Coin --search skill=[]", "give a Range or a list"),
        ("--dataset toys.py", "is in no known format"),
    ],
)
def test_bad_input_is_refused_before_any_work(zoo, words, message):
    assert message in zoo.refusal("tune toys.py:Dial", words)
    assert not Path("runs").exists()
