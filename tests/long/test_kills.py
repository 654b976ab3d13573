"""Kills real processes at random moments, and resumes them to the same bytes."""

import random
import subprocess
import time
from pathlib import Path

import pytest

import zoo_core
from tests.support import ZOO, command, policy_bytes
from zoo_core.runs.journal import read_checkpoint

KILLS_EACH = 10
RUNS = {
    "value": "dqn CartPole-v1 --steps 8000",
    "lspi": "lspi CartPole-v1",
    "policy-gradient": "a2c CartPole-v1 --steps 30000",
    "conservative": "ppo Pendulum-v1 --steps 30000",
    "pessimistic": "cql --dataset log.parquet --holdout 0 --iterations 10",
    "batched": "ppo CartPole-v1 --mdp-arg num_envs=32 --steps 100000 --no-preset",
    "memory": "ppo CartPole-v1 --mdp-arg num_envs=8 --steps 30000 --set memory=gru",
}
OFTEN = ["--checkpoint-seconds", "0.02"]


def start(*words):
    return subprocess.Popen([*ZOO, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def wait_until_open(process, folder):
    """A kill while Python is still importing would test nothing."""
    while process.poll() is None:
        if Path(folder, "run.json").exists() and zoo_core.Run(folder).status == "running":
            return
        time.sleep(0.005)


@pytest.mark.parametrize("family", RUNS)
def test_killed_runs_end_as_the_whole_one(family):
    if "--dataset" in RUNS[family]:
        command("collect", "CartPole-v1", "--steps", 3000, "--out", "log.parquet", check=True)
    words = ["train", *RUNS[family].split(), *OFTEN, "--no-track", "--eval-episodes", "2"]
    command(*words, "--out", "whole", check=True)
    whole, rng = zoo_core.Run("whole"), random.Random(family)
    duration = whole.record["ended"] - whole.record["started"]
    kills = attempt = 0
    while kills < KILLS_EACH:
        attempt += 1
        folder = f"cut-{attempt}"
        process = start(*words, "--out", folder)
        while kills < KILLS_EACH:
            wait_until_open(process, folder)
            time.sleep(rng.uniform(0, duration / 2))
            process.kill()
            process.wait()
            run = zoo_core.Run(folder)
            if run.status == "finished":
                break
            assert run.status == "killed"
            kills += 1
            run.metrics(), read_checkpoint(run)
            if (run.path / "policy.safetensors").exists():
                zoo_core.load_policy(run)
            process = start("resume", folder)
        process.wait()
        assert zoo_core.Run(folder).status == "finished"
        assert policy_bytes(folder) == policy_bytes("whole")
        rows = [row["iteration"] for row in zoo_core.Run(folder).metrics()]
        assert rows == [row["iteration"] for row in whole.metrics()]
