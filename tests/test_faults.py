import json
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import zoo_core
from tests.support import Q_LEARNER, QUIET, QLearner, Walk, command, policy_bytes
from zoo_core import Run, RunFailed

WORDS = ["train", Q_LEARNER, "Taxi-v4", "--no-track", "--eval-episodes", "2"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda outcome: 1 / 0, "it raised ZeroDivisionError"),
        (lambda outcome: (outcome[0], np.nan, *outcome[2:]), "reward is nan"),
        (lambda outcome: (outcome[0], [1, 2], *outcome[2:]), r"reward is \[1, 2\]"),
        (lambda outcome: (5, *outcome[1:]), r"observation is 5, which is outside Discrete\(5\)"),
        (lambda outcome: (None, *outcome[1:]), "observation is nan"),
        (lambda outcome: (*outcome[:4], {"action_mask": [1, 1]}), "action_mask must be"),
    ],
)
def test_a_faulty_environment_fails_the_run_and_keeps_the_last_good_policy(fault, message):
    arguments = {"max_episode_steps": 30}
    with pytest.raises(RunFailed, match=rf"{message}.*step 250 of the run"):
        zoo_core.train(QLearner, lambda: Walk(fault), mdp_args=arguments, out="run", **QUIET)
    good = zoo_core.train(QLearner, lambda: Walk(), mdp_args=arguments, steps=200, **QUIET)
    assert Run("run").status == "failed"
    assert policy_bytes("run") == policy_bytes(good)


class Exploding(QLearner):
    def step(self):
        metrics = super().step()
        if self.source.iterations == 2:
            self.q[0, 0] = np.nan
        return metrics


class Overflowing(QLearner):
    def step(self):
        return super().step() | {"loss": np.exp(400.0 * self.source.iterations)}


@pytest.mark.parametrize(("learner", "cause"), [("Exploding", "weights"), ("Overflowing", "loss")])
def test_divergence_is_named(zoo, learner, cause):
    answer = zoo("train", f"{__file__}:{learner}", "Taxi-v4 --no-track --json --out run")
    assert (answer.status, json.loads(answer.out)["status"]) == (1, "failed")
    assert "diverged in iteration 3" in answer.err
    assert cause in answer.err
    assert np.isfinite(Run("run").policy.scores.values).all()


def test_a_bug_in_a_learner_keeps_its_traceback_and_marks_the_run():
    class Buggy(QLearner):
        def step(self):
            raise KeyError("oops")

    with pytest.raises(KeyError):
        zoo_core.train(Buggy, "Taxi-v4", out="run", **QUIET)
    assert (Run("run").status, Run("run").error) == ("failed", "KeyError('oops')")


def test_a_disk_that_takes_no_more_leaves_the_last_checkpoint_whole(zoo):
    def small_files_only():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    zoo.json(*WORDS, "--steps 300 --out run")
    before = policy_bytes("run")
    stopped = command("resume", "run", "--steps", 600, preexec_fn=small_files_only)
    assert stopped.returncode == 1
    assert "File too large" in stopped.stderr
    assert "Traceback" not in stopped.stderr
    assert (Run("run").status, policy_bytes("run")) == ("failed", before)
    assert not list(Path("run").glob(".*partial*"))
    zoo.json("resume run")
    assert policy_bytes("run") == policy_bytes(zoo.json(*WORDS, "--steps 600")["run"])


DIE_WHILE_WRITING = """
import os, pathlib, sys
from zoo_core.cli import main
write = pathlib.Path.write_bytes
def write_half(path, content):
    if path.name.endswith(sys.argv[1]):
        write(path, content[: len(content) // 2])
        os.kill(os.getpid(), 9)
    write(path, content)
pathlib.Path.write_bytes = write_half
main(["resume", "run", "--steps", "600"])
"""


@pytest.mark.parametrize("name", ["policy.safetensors", "checkpoint.safetensors"])
def test_sigkill_during_a_save_loses_nothing(zoo, name):
    zoo.json(*WORDS, "--steps 300 --out run")
    assert subprocess.run([sys.executable, "-c", DIE_WHILE_WRITING, name]).returncode == -9
    assert zoo.json("eval run --episodes 1")["value"] is not None
    zoo.json("resume run")
    assert policy_bytes("run") == policy_bytes(zoo.json(*WORDS, "--steps 600")["run"])
    assert not list(Path("run").glob(".*partial*"))


def test_a_setting_beyond_the_machine_is_refused(zoo):
    words = "Taxi-v4 --steps 1e12 --set n_envs=1e12"
    assert "GB of memory" in zoo.refusal("train", Q_LEARNER, words)


def test_a_fault_names_the_users_line_or_the_contract():
    with pytest.raises(RunFailed, match=r"KeyError: 3 \(test_faults.py, line \d+\)"):
        zoo_core.train(QLearner, lambda: Walk(lambda outcome: {}[3]), **QUIET)
    with pytest.raises(RunFailed, match=r"step must return \(observation, reward, terminated, tr"):
        zoo_core.train(QLearner, lambda: Walk(lambda outcome: outcome[:4]), **QUIET)


def test_a_mode_that_loops_is_named_though_training_is_no_better_than_random_play(zoo):
    words = "train ppo benchmarks.results._faults:ShortCorridor --mdp-arg max_episode_steps=30"
    ill = zoo.json(words, "--steps 8192 --no-track --save mode")
    assert next(iter(ill["diagnosis"]["cures"].items())) == ("training gap", "--save better")
