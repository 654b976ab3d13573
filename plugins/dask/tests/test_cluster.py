import contextlib
import json
import socket
import sys
import threading
import time
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
from distributed import LocalCluster, Security

import zoo_data
from tests.support import command
from zoo_lab import compare, tune

QUIET = {"evaluations": 0, "eval_episodes": 2, "track": False}
LOOPBACK = {"host": "127.0.0.1", "processes": True, "dashboard_address": "127.0.0.1:0"}
ENVIRONMENT = """
import os, pathlib, time
import gymnasium
import rules

def make(gate=None):
    # With a gate, the first worker to arrive says who it is and waits to be killed.
    if gate and pathlib.Path(gate, "armed").exists() and "files" in pathlib.Path.cwd().parts:
        try:
            pathlib.Path(gate, "armed").rename(pathlib.Path(gate, f"{os.getpid()}.pid"))
            time.sleep(200)
        except FileNotFoundError:
            pass
    steps = rules.STEPS + int(pathlib.Path("extra.txt").read_text())
    return gymnasium.make("CartPole-v1", max_episode_steps=steps)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two workers, whose working folder holds none of a test's files."""
    with (
        contextlib.chdir(tmp_path_factory.mktemp("elsewhere")),
        LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as started,
    ):
        yield started


@pytest.fixture
def own_code(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "rules", raising=False)
    Path("env.py").write_text(ENVIRONMENT)
    Path("rules.py").write_text("STEPS = 30\n")
    Path("extra.txt").write_text("0")


def policies(folder):
    return {p.parent.name: p.read_bytes() for p in Path(folder).glob("*/policy.safetensors")}


@pytest.mark.usefixtures("own_code")
def test_the_same_policies_serially_in_parallel_and_on_a_cluster_that_loses_a_worker(cluster):
    (gate := Path("gate").resolve()).mkdir()
    options = {"seeds": 3, "steps": 600, "iterations": 3, "send": ["extra.txt"], **QUIET}
    options["mdp_args"] = {"gate": str(gate)}

    def run(out, **where):
        found = compare(["lspi", "lspi,gamma=0.5"], "env.py:make", out=out, **options, **where)
        assert found.failures == []
        return policies(found)

    def kill_a_busy_worker():
        while not over.is_set() and len(policies("wounded")) < 2:
            time.sleep(0.05)
        for file in gate.glob("*.pid"):
            victim = psutil.Process(int(file.stem))
            assert victim in psutil.Process().children(recursive=True)
            victim.kill()
            killed.append(victim)

    serial = run("serial", jobs=1)
    assert len(set(serial.values())) == 6
    assert run("parallel", jobs=2) == serial
    assert run("cluster", cluster=cluster.scheduler_address) == serial
    (gate / "armed").touch()
    over, killed = threading.Event(), []
    killer = threading.Thread(target=kill_a_busy_worker)
    killer.start()
    try:
        assert run("wounded", cluster=cluster.scheduler_address) == serial
    finally:
        over.set()
        killer.join()
    assert len(killed) == 1


@pytest.mark.usefixtures("own_code")
def test_workers_get_the_latest_code_and_runs_come_home_usable(cluster):
    def run():
        options = {"steps": 2000, "seeds": 2, "cluster": cluster.scheduler_address}
        return compare(
            ["lspi"],
            Path("env.py").resolve().as_posix() + ":make",
            **options,
            **QUIET,
            send=["extra.txt"],
        )

    Path("rules.py").write_text("STEPS = 5\n")
    assert run().iqm == {"lspi": 5}
    Path("rules.py").write_text("STEPS = 4  # Changed.\n")
    found = run()
    assert found.iqm == {"lspi": 4}
    [first, _] = found.groups["lspi"]
    assert first.config["mdp"] == f"{Path('env.py').resolve()}:make"
    assert first.config["mdp"] in (first.path / "config.toml").read_text()
    # This process still holds the first rules.py.
    command("resume", first.path, "--steps", 2500, check=True)


def test_a_log_and_a_model_travel_and_tuning_works(cluster):
    p = np.tile(np.eye(2), (2, 1, 1))
    np.savez("model.npz", P=p, R=np.array([[0.0, 0], [1, 1]]))
    limit = {"max_episode_steps": 10}
    zoo_data.save_dataset(zoo_data.collect("model.npz", 300, mdp_args=limit), "log.csv")
    Path("scheduler.json").write_text(json.dumps({"address": cluster.scheduler_address}))
    options = {"dataset": "log.csv", "mdp_args": limit, "gamma": 0.5, "holdout": 0, "seeds": 1}
    found = compare(["fqi", "vi-lcb"], "model.npz", cluster="scheduler.json", **options, **QUIET)
    assert found.iqm == {"fqi": 1.5, "vi-lcb": 1.5}
    tuned = tune("vi-lcb", "model.npz", trials=3, cluster="scheduler.json", **options, **QUIET)
    assert [trial["score"] for trial in tuned.trials] == [1.5] * 3


def test_tls_uses_the_certificates_in_dasks_configuration(zoo):
    security = Security.temporary()
    names = {"ca-file": "ca_file", "client.cert": "client_cert", "client.key": "client_key"}
    for key, attribute in names.items():
        Path(key).write_text(getattr(security, f"tls_{attribute}"))
    words = "compare value-iteration --mdp chain-walk --seeds 1 --no-track --eval-episodes 1"
    with LocalCluster(n_workers=1, security=security, protocol="tls://", **LOOPBACK) as secure:
        address = f"--cluster {secure.scheduler_address}"
        with dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
            assert "certificates" in zoo.refusal(words, address)
        with dask.config.set({f"distributed.comm.tls.{key}": key for key in names}):
            assert zoo.json(words, address)["iqm"] == {"value-iteration": pytest.approx(8.6)}


def test_a_missing_scheduler_is_refused_before_any_work(zoo):
    words = "compare value-iteration --mdp chain-walk --cluster"
    assert "no scheduler file" in zoo.refusal(words, "missing.json")
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        closed.bind(("127.0.0.1", 0))
        assert "Could not connect" in zoo.refusal(words, f"127.0.0.1:{closed.getsockname()[1]}")
    assert not Path("runs").exists()
