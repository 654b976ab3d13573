import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from importlib.metadata import version
from pathlib import Path

import pytest
from mlflow import MlflowClient

import zoo_core
from tests.support import Q_LEARNER, ZOO, QLearner, command, policy_bytes
from zoo_core import Run, RunFailed

WORDS = ["train", Q_LEARNER, "FrozenLake-v1", "--steps", "500", "--eval-episodes", "2"]


def embedded():
    return MlflowClient(f"sqlite:///{Path('mlflow.db').resolve()}")


def all_runs(client):
    return client.search_runs([client.get_experiment_by_name("zoo").experiment_id])


def curve(client, run_id):
    return sorted(
        (point.step, point.value) for point in client.get_metric_history(run_id, "largest")
    )


def local_curve(folder):
    return [(row["iteration"], row["largest"]) for row in Run(folder).metrics()]


def eventually(condition):
    for _ in range(1200):
        with contextlib.suppress(Exception):
            if condition():
                return True
        time.sleep(0.1)
    return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def serving(words, port):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    server = subprocess.Popen(words, start_new_session=True, env=environment, **quiet)
    try:
        assert eventually(lambda: urllib.request.urlopen(f"http://127.0.0.1:{port}/health"))
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_a_killed_run_is_marked_and_resumes_into_the_same_mlflow_run(zoo, monkeypatch):
    options = ("--out", "run", "--checkpoint-seconds", 0)
    command(*WORDS, *options, env=os.environ | {"SIGNAL": "SIGKILL:3"})
    if len(os.sched_getaffinity(0)) == 1:
        zoo.json("sync")
    assert eventually(lambda: Run("run").mlflow_run_id)
    client, folder, run_id = embedded(), Path("run").resolve(), Run("run").mlflow_run_id
    assert eventually(lambda: client.get_run(run_id).info.status == "KILLED")

    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    result = zoo.json("resume --steps 800", folder)
    [run] = all_runs(client)
    assert (run.info.run_id, run.info.status) == (result["mlflow_run_id"], "FINISHED")
    assert curve(client, run_id) == local_curve(folder)
    assert run.data.metrics["value"] == result["value"]
    assert run.data.params["learning_rate"] == "0.2"
    assert run.data.tags["version.zoo-core"] == version("zoo-core")
    assert run.data.tags["zoo.steps"] == "800"
    assert policy_bytes(client.download_artifacts(run_id, "", ".")) == policy_bytes(folder)
    assert not Path("mlflow.db").exists()


def test_a_failed_run_with_odd_and_long_curves_is_mirrored_as_failed():
    class Odd(QLearner):
        def step(self):
            return super().step() | {"a (b) = ../é": 1 if self.source.iterations < 1105 else "inf"}

    with pytest.raises(RunFailed):
        zoo_core.train(Odd, "FrozenLake-v1", rollout_steps=1, diagnose=False)
    [run] = all_runs(embedded())
    assert run.info.status == "FAILED"
    assert "diverged" in run.data.tags["zoo.findings"]
    steps = [step for step, _ in curve(embedded(), run.info.run_id)]
    assert steps == [*range(1, 1001), *range(1010, 1101, 10), 1105]


def test_eight_runs_at_once_in_an_empty_folder_are_all_tracked_and_shown(zoo):
    words = [*ZOO, *WORDS, "--json", "--no-diagnose"]
    processes = [subprocess.Popen(words, stdout=subprocess.PIPE) for _ in range(8)]
    results = [json.loads(process.communicate()[0]) for process in processes]
    assert len({result["run"] for result in results}) == 8
    port = free_port()
    with serving([*ZOO, "ui", "--port", str(port)], port) as address:
        shown = {run.info.run_id: run.info.status for run in all_runs(MlflowClient(address))}
    assert shown == {result["mlflow_run_id"]: "FINISHED" for result in results}
    assert len(shown) == 8
    assert zoo.json("eval --episodes 1", results[3]["mlflow_run_id"])["run"] == results[3]["run"]


def test_a_server_that_was_down_gets_everything_once_and_never_shows_credentials(zoo, monkeypatch):
    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:s3cret@127.0.0.1:{port}")
    answers = [zoo(*WORDS, "--out late"), zoo("sync"), zoo("ui")]
    assert [answer.status for answer in answers] == [0, 1, 0]
    assert "zoo sync" in answers[0].err
    zoo.json(*WORDS, "--out dead --no-track")
    Run("dead").update(status="running", track=True)
    zoo.json(*WORDS, "--out private --no-track")

    Path("server").mkdir()
    stores = [
        "--backend-store-uri",
        "sqlite:///server/db",
        "--artifacts-destination",
        "server/files",
    ]
    where = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    with serving([sys.executable, "-m", "mlflow", "server", *stores, *where], port) as address:
        assert [row["status"] for row in zoo.json("sync")] == ["killed", "finished"]
        Path("late/tracking.json").unlink()
        assert [row["points"] for row in zoo.json("sync")] == [0, 0]
        live = zoo.json(*WORDS, "--out live")["mlflow_run_id"]
        client = MlflowClient(address)
        statuses = {run.info.run_name: run.info.status for run in all_runs(client)}
        assert statuses == {"late": "FINISHED", "dead": "KILLED", "live": "FINISHED"}
        assert curve(client, Run("late").mlflow_run_id) == local_curve("late")
        Path("live").rename("gone")
        assert zoo.json("eval --episodes 1", live)["value"] == Run("gone").value

    assert "s3cret" not in "".join(answer.out + answer.err for answer in answers)
    assert not [p for p in Path().rglob("*") if p.is_file() and b"s3cret" in p.read_bytes()]


def test_a_silent_server_does_not_hold_the_run(zoo, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        answer = zoo(*WORDS, "--json")
    assert json.loads(answer.out)["status"] == "finished"
    assert "did not answer" in answer.err


def test_no_track_leaves_no_store(zoo):
    zoo.json(*WORDS, "--no-track")
    assert zoo.json("sync") == []
    assert "There is no" in zoo.refusal("ui")
    assert [path.name for path in Path().iterdir()] == ["runs"]


def test_a_damaged_store_is_reported_and_left_alone(zoo):
    Path("mlflow.db").write_text("not a database, " * 100)
    answer = zoo(*WORDS)
    assert (answer.status, "not a database" in answer.err) == (0, True)
    assert Path("mlflow.db").read_text() == "not a database, " * 100
