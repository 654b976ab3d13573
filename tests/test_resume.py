import os
import signal
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import zoo_core
from tests.support import Q_LEARNER, QUIET, QLearner, Walk, command, policy_bytes
from zoo_core import InputError, Run

WORDS = ["train", Q_LEARNER, "Taxi-v4", "--steps", "3000", "--set", "n_envs=3", "--no-track"]
WORDS += ["--eval-episodes", "2"]


def curves(run):
    return [(row["iteration"], row["steps"], row["largest"]) for row in Run(run).metrics()]


@pytest.mark.parametrize(
    ("name", "seconds", "status", "exit_code"),
    [
        ("SIGINT", 60, "interrupted", 130),
        ("SIGTERM", 60, "interrupted", 143),
        ("SIGKILL", 0, "killed", -9),
        ("SIGKILL", 60, "killed", -9),
    ],
)
def test_a_signalled_run_resumes_to_the_same_bytes(zoo, name, seconds, status, exit_code):
    zoo.json(*WORDS, "--out whole")
    options = ("--out", "cut", "--checkpoint-seconds", seconds)
    stopped = command(*WORDS, *options, env=os.environ | {"SIGNAL": f"{name}:4"})
    assert (stopped.returncode, Run("cut").status) == (exit_code, status)
    if status == "interrupted":
        assert "zoo resume cut" in stopped.stderr
        assert Run("cut").iterations == 4
    assert zoo.json("resume cut")["status"] == "finished"
    assert policy_bytes("cut") == policy_bytes("whole")
    assert curves("cut") == curves("whole")


def test_a_second_ctrl_c_stops_at_once_and_the_handlers_come_back():
    class Impatient:
        def zoo_run_progress(self, training, metrics):
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)

    before = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        zoo_core.train(QLearner, "Taxi-v4", out="run", listeners=[Impatient()], **QUIET)
    assert signal.getsignal(signal.SIGINT) is before
    assert Run("run").status == "interrupted"
    assert not Path("run/checkpoint.safetensors").exists()


def test_extending_a_run_equals_the_longer_run(zoo):
    zoo.json(*WORDS, "--out long")
    zoo.json(*WORDS, "--out short --steps 1200")
    assert zoo.json("resume short")["steps"] == 1200
    assert "has done 1,200 already" in zoo.refusal("resume short --steps 600")
    assert "raise --steps too" in zoo.refusal("resume short --iterations 50")
    assert zoo.json("resume short --steps 3000")["steps"] == 3000
    assert policy_bytes("short") == policy_bytes("long")
    assert curves("short") == curves("long")
    assert "steps = 3000" in Path("short/config.toml").read_text()


def test_python_objects_are_asked_for_again_and_settings_stay():
    def factory():
        return gymnasium.wrappers.TimeLimit(Walk(), 70)

    run = zoo_core.train(QLearner, factory, steps=300, **QUIET)
    with pytest.raises(InputError, match="Give it again"):
        zoo_core.resume(run, steps=600)
    with pytest.raises(InputError, match="keeps its settings"):
        zoo_core.resume(run, mdp=factory, steps=600, learning_rate=0.9)
    zoo_core.resume(run, mdp=factory, steps=600)
    assert policy_bytes(run) == policy_bytes(zoo_core.train(QLearner, factory, steps=600, **QUIET))


def test_an_environment_that_ignores_its_seed_starts_a_new_episode_and_says_so(caplog):
    class Unseeded(Walk):
        def reset(self, seed=None, options=None):
            return super().reset()

    arguments = {"max_episode_steps": 70}
    run = zoo_core.train(QLearner, Unseeded, steps=100, mdp_args=arguments, **QUIET)
    assert zoo_core.resume(run, mdp=Unseeded, steps=200).steps == 200
    assert "start a new episode" in caplog.text


def test_box2d_is_restored_inside_an_episode(caplog):
    mdp, budget = zoo_core.load_mdp("LunarLander-v3"), zoo_core.plugin.Budget(1000)
    one, other = (zoo_core.OnlineSource(mdp, np.random.default_rng(s), 1, budget) for s in (0, 1))

    def engines(observations, masks):
        return (observations[:, 3] < -0.5) * 2

    one.collect(engines, 40)
    other.restore(one.state())
    after = [source.collect(engines, 200).next_observations for source in (one, other)]
    assert np.array_equal(*after)
    assert not caplog.text


def test_two_processes_cannot_write_one_run():
    answers = []

    class Intruder:
        def zoo_run_started(self, training):
            answers.append(command("resume", "run"))
            answers.append(Run("run").status)

    zoo_core.train(Q_LEARNER, "Taxi-v4", steps=100, out="run", listeners=[Intruder()], **QUIET)
    assert answers[0].returncode == 2
    assert "Another process is writing" in answers[0].stderr
    assert answers[1] == "running"


def test_init_starts_from_a_saved_policy_and_outlives_it(zoo):
    zoo.json("train value-iteration Taxi-v4 --no-track --out best")
    assert zoo.json("train policy-iteration Taxi-v4 --no-track")["iterations"] > 5
    refined = zoo.json("train policy-iteration Taxi-v4 --no-track --init best --out next")
    assert refined["iterations"] == 1
    Path("best/policy.safetensors").unlink()
    assert zoo.json("resume next --iterations 5")["value"] == refined["value"]
    assert "cannot start from" in zoo.refusal("train", Q_LEARNER, "Taxi-v4 --init next")


def test_a_policy_that_a_setting_names_is_kept_for_resuming():
    zoo_core.train("value-iteration", "chain-walk", out="base", **QUIET)
    options = {"policy": "base", "anneal": False, "rollout_steps": 50, **QUIET}
    zoo_core.train("td", "chain-walk", iterations=4, out="whole", **options)
    zoo_core.train("td", "chain-walk", iterations=2, out="cut", **options)
    Path("base").rename("gone")
    zoo_core.resume("cut", iterations=4)
    assert policy_bytes("cut") == policy_bytes("whole")
