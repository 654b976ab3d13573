"""The speed comparison's settings and arithmetic. Nothing is timed here."""

from pathlib import Path

import pytest

from benchmarks.speed import page
from benchmarks.speed.job import Job, Stopwatch
from benchmarks.speed.works import SB3, WORKS, ZOO
from zoo_core.registry import load_target, registry
from zoo_core.settings import validate

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
NEURAL = [work for work in WORKS if work.ours == ZOO]


def our_settings(work):
    values = Job(work.name, 1, 0, "", {}).settings("zoo")
    learner = load_target(registry().algorithms.get(values["algorithm"]).target)
    own = {key: value for key, value in values.items() if key not in ("algorithm", "mdp", "gamma")}
    return validate(learner.settings_class, own, "setting").plain()


@pytest.mark.parametrize("work", NEURAL, ids=lambda work: work.name)
def test_our_settings_exist_and_are_the_peers(work):
    ours = our_settings(work)
    if any(peer.function == SB3.function for peer, _ in work.peers):
        theirs = Job(work.name, 1, 0, "", {}).settings("baselines")
        assert ours["hidden"] == theirs["policy_kwargs"]["net_arch"]
        assert ours["n_envs"] == theirs.get("n_envs", 1)
        assert ours["batch_size"] == theirs["batch_size"]
        assert ours["rollout_steps"] == theirs.get("n_steps", theirs.get("train_freq", 1))
        assert ours.get("epochs") == theirs.get("n_epochs", theirs.get("n_critic_updates"))
        assert ours.get("updates") == theirs.get("gradient_steps")


def test_the_warm_up_is_not_counted():
    watch = Stopwatch(start=20)
    for count in range(0, 100, 8):
        watch.mark(count)
    assert watch.read()["count"] == 96 - 24


def test_a_ratio_is_of_median_times_for_equal_work(tmp_path):
    def runs(count, *seconds):
        return [{"count": count, "seconds": s, "megabytes": 200, "result": 500} for s in seconds]

    measured = {"ppo-tuned": {"zoo": runs(1000, 1, 2, 90), SB3.name: runs(500, 6, 6, 6)}}
    text = page.fill(PAGE.read_text(), "An abacus.", measured)
    assert "| 500 steps/s | 83.3 steps/s | **6** | 7 (missed) |" in text
    assert page.fill(text, "An abacus.", measured) == text
    page.draw(measured, tmp_path / "speed.png")
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")
