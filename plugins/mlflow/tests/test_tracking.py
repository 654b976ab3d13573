import contextlib
import http.client
import http.server
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.parse
import urllib.request
import uuid
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import mlflow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow import MlflowClient
from mlflow.utils.request_utils import _TRANSIENT_FAILURE_RESPONSE_CODES

import zoo_core
from tests.support import Q_LEARNER, QUIET, ZOO, QLearner, command, policy_bytes
from zoo_core import Run, RunFailed
from zoo_mlflow import failures, places, worker
from zoo_mlflow import uploading as tracking
from zoo_mlflow.client import Store, Timeouts
from zoo_mlflow.embedded import prepare
from zoo_mlflow.privacy import shareable_record
from zoo_mlflow.stores import destination

WORDS = ["train", Q_LEARNER, "FrozenLake-v1", "--steps", "500", "--eval-episodes", "2"]
on_the_server = pytest.mark.xdist_group("mlflow-server")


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


class Proxy(http.server.ThreadingHTTPServer):
    """Stands before a real server. `fault(request)` may give a status in place of the answer."""

    def __init__(self, target, port=0):
        super().__init__(("127.0.0.1", port), Relay)
        self.target, self.paths, self.fault = target, [], lambda request: None
        self.address = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class Relay(http.server.BaseHTTPRequestHandler):
    def handle_any(self):
        self.server.paths.append(self.path)
        self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if self.headers["Transfer-Encoding"]:  # Only an empty file comes in chunks.
            self.body = self.rfile.read(len(b"0\r\n\r\n"))
        status, content = self.server.fault(self) or self.forward()
        if status:  # Or else the connection drops.
            self.send_response(status)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PUT = handle_any  # noqa: N815

    def forward(self):
        with contextlib.closing(http.client.HTTPConnection(self.server.target)) as server:
            server.request(self.command, self.path, self.body, self.headers)
            answer = server.getresponse()
            return answer.status, answer.read()

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    prepare(tmp_path_factory.getbasetemp() / "project" / "mlflow.db")
    return tmp_path_factory.getbasetemp() / "project"


@pytest.fixture(scope="module")
def server(project):
    """`zoo ui` is MLflow's own server, so one start tests both."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    words = [*ZOO, "ui", "--port", str(port := free_port())]
    process = subprocess.Popen(words, cwd=project, start_new_session=True, **quiet)
    try:
        assert eventually(lambda: urllib.request.urlopen(f"http://127.0.0.1:{port}/health"))
        yield f"127.0.0.1:{port}"
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def proxy(server):
    """Tracking goes through it, to a new experiment. `client` goes round it."""
    with Proxy(server) as proxy, mock.patch.dict(os.environ):
        os.environ["MLFLOW_TRACKING_URI"] = proxy.address
        os.environ["MLFLOW_EXPERIMENT_NAME"] = proxy.experiment = uuid.uuid4().hex
        proxy.client = MlflowClient(f"http://{server}")
        yield proxy


def runs_behind(proxy):
    found = proxy.client.get_experiment_by_name(proxy.experiment)
    return {run.info.run_id: run for run in proxy.client.search_runs([found.experiment_id])}


def trained(out, **options):
    return zoo_core.train(QLearner, "FrozenLake-v1", steps=300, out=out, **QUIET, **options)


def sync_here(*folders):
    """What the tracking process does, without the seconds that it takes to start."""
    with mock.patch.dict(os.environ):
        return worker.sync(Store(Timeouts(15, 60)), folders)


def mirrored(*folders):
    answer = sync_here(*folders)
    assert answer["error"] is None
    return [row["mlflow_run_id"] for row in answer["runs"]]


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
    [folder] = Path("runs").iterdir()
    sent, local = dict(curve(embedded(), run.info.run_id)), dict(local_curve(folder))
    assert sent.items() <= local.items()
    assert run.data.metrics["largest"] == local[1105]


EIGHT_AT_ONCE = """
import gc, multiprocessing, sys, tempfile, mlflow.store.tracking.sqlalchemy_store, zoo_core
from zoo_mlflow import client, mirror, worker

def train(out=None):
    light = {"steps": 100, "eval_episodes": 1, "evaluations": 0, "diagnose": False, "track": False}
    return zoo_core.train(sys.argv[1], "FrozenLake-v1", out=out, **light).path

def track():
    together.wait()
    folder = train()
    together.wait()
    sys.exit(worker.sync(client.Store(client.Timeouts(15, 60)), [folder])["error"])

with tempfile.TemporaryDirectory() as scratch:
    train(scratch)
gc.freeze()
forks = multiprocessing.get_context("fork")
together, processes = forks.Barrier(8, timeout=300), [forks.Process(target=track) for _ in range(8)]
for each in processes:
    each.start()
sys.exit(any([each.join() or each.exitcode for each in processes]))
"""


def test_eight_runs_at_once_in_an_empty_folder_are_all_tracked(zoo):
    """Forks share their imports, and reach the empty folder at the same moment."""
    subprocess.run([sys.executable, "-c", EIGHT_AT_ONCE, Q_LEARNER], check=True)
    folders = {Run(path).mlflow_run_id: path.resolve() for path in Path("runs").iterdir()}
    tracked = {run.info.run_id: run.info.status for run in all_runs(embedded())}
    assert len(folders) == 8
    assert tracked == dict.fromkeys(folders, "FINISHED")
    run_id, folder = folders.popitem()
    assert zoo.json("eval --episodes 1", run_id)["run"] == str(folder)


@on_the_server
def test_the_ui_shows_the_runs_of_its_folder(server, project, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "local")
    [run_id] = mirrored(run := trained("run").path)
    client = MlflowClient(f"http://{server}")
    assert client.get_run(run_id).info.status == "FINISHED"
    assert curve(client, run_id) == local_curve(run)


@on_the_server
def test_a_server_that_was_down_gets_everything_once_and_never_shows_credentials(
    zoo, server, monkeypatch
):
    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ann:s3cret@127.0.0.1:{port}")
    answers = [zoo(*WORDS, "--out late"), zoo("ui")]
    assert [answer.status for answer in answers] == [0, 0]
    assert "refused" in answers[0].err
    assert "zoo sync" in answers[0].err
    zoo.json(*WORDS, "--out dead --no-track")
    Run("dead").update(status="running", track=True)
    zoo.json(*WORDS, "--out private --no-track")

    with Proxy(server, port) as proxy:
        assert [row["status"] for row in zoo.json("sync")] == ["killed", "finished"]
        Path("late/tracking.json").unlink()
        assert [row["points"] for row in sync_here("dead", "late")["runs"]] == [0, 0]
        client, late = MlflowClient(proxy.address), Run("late").mlflow_run_id
        statuses = {run.info.run_name: run.info.status for run in all_runs(client)}
        assert statuses == {"late": "FINISHED", "dead": "KILLED"}
        assert curve(client, late) == local_curve("late")
        Path("late").rename("gone")
        assert zoo.json("eval --episodes 1", late)["value"] == Run("gone").value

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


@on_the_server
def test_transient_errors_are_retried_and_nothing_arrives_twice(proxy):
    assert failures.TRANSIENT_STATUSES == _TRANSIENT_FAILURE_RESPONSE_CODES
    statuses, failed = [*sorted(failures.TRANSIENT_STATUSES), None], set()

    def lose_the_first_answer(request):
        """The server does the work, and the client hears that it failed."""
        if (key := (request.path, request.body)) not in failed:
            failed.add(key)
            request.forward()
            return statuses[len(failed) % len(statuses)], b"<html>Try later</html>"
        return None

    proxy.fault, run = lose_the_first_answer, trained("run")
    [run_id] = mirrored("run")
    assert len(failed) > len(statuses)
    assert list(runs_behind(proxy)) == [run_id]
    assert curve(proxy.client, run_id) == local_curve(run)
    assert len(proxy.client.get_metric_history(run_id, "value")) == 1
    assert policy_bytes(proxy.client.download_artifacts(run_id, "", ".")) == policy_bytes(run)


@on_the_server
def test_a_refused_file_is_not_retried_and_every_status_is_there_before_it(proxy):
    proxy.fault = lambda request: ".jsonl" in request.path and (413, b"Too large, says the gate")
    answer = sync_here(trained("one").path, trained("two").path)
    assert "Too large, says the gate" in answer["error"]
    for name in ("metrics.jsonl", "policy.safetensors"):
        assert sum(path.endswith(name) for path in proxy.paths) == 2
    first_file = next(n for n, path in enumerate(proxy.paths) if "config.toml" in path)
    assert not [path for path in proxy.paths[first_file:] if path.endswith(("update", "batch"))]
    found = [(r.info.status, r.data.params["learning_rate"]) for r in runs_behind(proxy).values()]
    assert found == [("FINISHED", "0.2")] * 2


@on_the_server
def test_a_run_outwaits_a_slow_upload_and_stays_where_set_experiment_put_it(
    zoo, proxy, monkeypatch
):
    monkeypatch.setattr("mlflow.tracking.fluent._active_experiment_id", None)
    monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)
    del os.environ["MLFLOW_TRACKING_URI"]
    mlflow.set_tracking_uri(proxy.address)
    proxy.experiment = mlflow.set_experiment(f"chosen in {uuid.uuid4()}").name
    slow = worker.TIMEOUTS["follow"][0] + 1
    proxy.fault = lambda request: time.sleep(slow * request.path.endswith(".safetensors"))
    answer = zoo(*WORDS, "--out run --json")
    [run_id] = runs_behind(proxy)
    assert json.loads(answer.out)["mlflow_run_id"] == run_id
    assert "zoo sync" not in answer.err
    assert "policy.safetensors" in json.loads(Path("run/tracking.json").read_text())["files"]

    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_ID"):
        del os.environ[name]
    assert destination(Path("run").resolve()).address == proxy.address
    os.environ["MLFLOW_TRACKING_URI"] = proxy.address
    Path("run/tracking.json").unlink()
    proxy.fault = lambda request: None
    assert mirrored("run") == [run_id]
    assert proxy.client.get_experiment_by_name(os.environ["MLFLOW_EXPERIMENT_NAME"]) is None


@on_the_server
def test_a_late_sync_goes_to_the_experiment_that_the_run_began_with(proxy):
    class Noting:
        def zoo_run_started(self, training):
            tracking.note_destination(training.run.path)

    trained("run", listeners=[Noting()])
    os.environ["MLFLOW_EXPERIMENT_NAME"] = "another"
    assert mirrored("run") == list(runs_behind(proxy))


@on_the_server
def test_on_databricks_the_experiment_is_in_the_users_folder(proxy):
    os.environ |= {"MLFLOW_TRACKING_URI": "databricks", "MLFLOW_ENABLE_DB_SDK": "false"}
    os.environ |= {"DATABRICKS_HOST": proxy.address, "DATABRICKS_TOKEN": "made-up"}
    proxy.fault = lambda request: request.path.endswith("/Me") and (200, b'{"userName": "a@b.c"}')
    store = Store(Timeouts(15, 60))
    for choice, name in [({}, "/Users/a@b.c/zoo"), ({"name": "/Shared/rl"}, "/Shared/rl")]:
        assert proxy.client.get_experiment(store.experiment(choice)).name == name


@on_the_server
def test_the_servers_own_error_is_shown(proxy):
    refusal = b'{"error_code": "PERMISSION_DENIED", "message": "Ask Bo, ann:pa55word"}'
    proxy.fault = lambda request: request.path.endswith("experiments/create") and (403, refusal)
    os.environ["MLFLOW_TRACKING_URI"] = proxy.address.replace("//", "//ann:pa55word@")
    error = sync_here(trained("run").path)["error"]
    assert error == f"MLflow at {proxy.address} failed: PERMISSION_DENIED: Ask Bo, ***."


@given(st.text("QXZ789/@:#?%&é", min_size=1, max_size=8), st.booleans())
def test_no_password_is_quoted(middle, encoded):
    password = f"XQ7{middle}9ZQ"
    written = urllib.parse.quote(password, safe="") if encoded else password
    uri = f"postgresql://ann:{written}@127.0.0.1/runs"
    text = f"No way to {uri}, host={uri.split('@')[1].lower()!r}, by https://s3/a?Signature=XQ7."
    with mock.patch.dict(os.environ, MLFLOW_TRACKING_URI=uri):
        line = failures.describe(RuntimeError(f"{text}\nTried {password}"))
    assert "No way to postgresql://" in line
    assert not [piece for piece in ("XQ7", "9ZQ", "\n") if piece in line.upper()]


@on_the_server
@pytest.mark.parametrize("then", ["nothing", "old link", "lost link", "original moves"])
def test_a_copy_gets_its_own_run_and_a_moved_folder_keeps_its_run(proxy, then):
    original = trained("runs/b").path
    [first] = mirrored(original)
    if then == "old link":
        link = {"store": proxy.address, "run_id": first, "files": {}, "points": 1}
        (original / "tracking.json").write_text(json.dumps(link))
        proxy.client.delete_tag(first, "zoo.place")
    shutil.copytree(original, "runs/a")
    if then == "lost link":
        Path("runs/a/tracking.json").unlink()
    if then == "original moves":
        original = original.rename(original.with_name("c"))
    assert tracking.fetch(first) == original

    zoo_core.resume("runs/a", steps=600)
    [second] = mirrored("runs/a")
    assert second != first
    original = original.rename("elsewhere")
    assert mirrored(original, "runs/a") == [first, second]
    assert set(runs_behind(proxy)) == {first, second}
    for run_id, folder in ((first, original), (second, "runs/a")):
        assert curve(proxy.client, run_id) == local_curve(folder)
        assert policy_bytes(proxy.client.download_artifacts(run_id, "", ".")) == policy_bytes(
            folder
        )


@on_the_server
def test_a_copied_group_gets_its_own_parent(proxy):
    with Run.create("group", "group", {"command": "compare"}, True) as group:
        trained("group/member").update(parent=group.record["id"])
    mirrored("group", "group/member")
    shutil.copytree("group", "copy")
    mirrored("copy/member")
    found = runs_behind(proxy)
    assert len(found) == 4
    for name in ("group", "copy"):
        member = found[Run(f"{name}/member").mlflow_run_id]
        assert member.data.tags["mlflow.parentRunId"] == Run(name).mlflow_run_id


@on_the_server
def test_a_folder_from_another_machine_touches_neither_its_mirror_nor_its_store(proxy, monkeypatch):
    [theirs] = mirrored(trained("theirs").path)
    shutil.copytree("theirs", "mine")
    shutil.rmtree("theirs")
    monkeypatch.setattr(places.platform, "node", lambda: "another machine")
    assert mirrored("mine") != [theirs]
    link = json.loads(Path("mine/tracking.json").read_text())
    Path("mine/tracking.json").write_text(json.dumps(link | {"place": "a:1:2"}))
    del os.environ["MLFLOW_TRACKING_URI"]
    assert destination(Path("mine").resolve()).address == "sqlite:///mlflow.db"


def test_a_moved_project_keeps_its_store_and_no_open_file_is_renamed(zoo, monkeypatch):
    Path("sitecustomize.py").write_text(
        "import os, sys\n"
        "def as_windows(event, arguments):\n"
        "    if event == 'os.rename':\n"
        "        import psutil\n"
        "        opened = {file.path for file in psutil.Process().open_files()}\n"
        "        assert not opened & set(map(os.path.realpath, arguments[:2])), 'it is open'\n"
        "sys.addaudithook(as_windows)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
    Path("old").mkdir()
    with contextlib.chdir("old"):
        run_id = zoo.json(*WORDS, "--out runs/a")["mlflow_run_id"]
    Path("old").rename("new")
    for lock in Path("new").rglob("*.lock"):
        lock.unlink()
    assert zoo.json("resume new/runs/a --steps 800")["mlflow_run_id"] == run_id
    assert policy_bytes(f"new/mlartifacts/{run_id}/artifacts") == policy_bytes("new/runs/a")
    assert not Path("old").exists()
    assert not Path("mlflow.db").exists()


@on_the_server
def test_a_folder_that_cannot_be_written_gives_one_line_and_stops_no_other(proxy):
    stuck = trained("stuck").path
    (stuck / ".tracking.lock").mkdir()  # Permissions would not stop root.
    answer = sync_here(stuck, trained("free").path)
    assert answer["error"].startswith(f"Cannot write {stuck}: ")
    assert [run.info.run_name for run in runs_behind(proxy).values()] == ["free"]


@on_the_server
def test_no_cell_of_a_log_is_uploaded(zoo, proxy):
    class Quoting:
        def zoo_run_started(self, training):
            training.note("The state rare-illness is odd.")
            training.report(oddest={"states": ["rare-illness"]})

        def zoo_run_progress(self, training, metrics):
            raise KeyError("rare-illness")

    rows = [f"{n},{n % 2},{n % 3},{n % 5},1" for n in range(60)]
    Path("log.csv").write_text("\n".join(["episode,obs,action,reward,terminated", *rows]))
    with pytest.raises(KeyError):
        zoo_core.train("pevi", dataset="log.csv", out="log", listeners=[Quoting()], **QUIET)
    with Run.create("group", "group", {"command": "compare"}, True) as group:
        shutil.copytree("log", "group/member")
        group.update(error="rare-illness", result={"failures": [{"error": "rare-illness"}]})
    trained("simulated")
    zoo.json("report log simulated --out simulated/report.html --no-track")
    assert "rare-illness" in Path("simulated/report.html").read_text()

    sent = []
    proxy.fault = lambda request: sent.append(request.body)
    run_id, *_ = mirrored("log", "group", "simulated")
    assert b"rare-illness" not in b"".join(sent)
    copy = Run(proxy.client.download_artifacts(run_id, "", "."))
    assert (copy.status, "run's folder" in copy.error) == ("failed", True)
    assert "rare-illness" in Run("log").error


@on_the_server
def test_uploading_policies_of_a_log_that_was_not_pooled_says_so_once(zoo, proxy, caplog):
    rows = [f"{n},{n % 2},{n % 3},{n % 5},1" for n in range(60)]
    Path("log.csv").write_text("\n".join(["episode,obs,action,reward,terminated", *rows]))
    for out, least in {"pooled": 10, "one": 1, "two": 1}.items():
        zoo_core.train("pevi", dataset="log.csv", out=out, min_episodes=least, **QUIET)
    mirrored("pooled")
    assert "not pooled" not in caplog.text
    assert zoo("sync one two").err.count("not pooled") == 1


@pytest.mark.parametrize(("held_out", "shared"), [(9, False), (10, True)])
def test_an_estimate_from_a_few_episodes_is_not_uploaded(held_out, shared):
    estimates = {"off-policy": {"logged_value": 7.654, "summary": "Verdict: better."}}
    with Run.create("run", "run", {"algorithm": "bc", "dataset": "log.csv"}, True) as run:
        run.update(result={"dataset": {"held_out_episodes": held_out}, "estimates": estimates})
    assert shareable_record(run)["result"]["estimates"] == (estimates if shared else None)


def test_new_databases_share_cached_tables_and_nothing_of_another_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        prepare(tmp_path / name / "mlflow.db")
        monkeypatch.setattr("zoo_mlflow.embedded._empty_database", None)
        [default] = embedded().search_experiments()
        assert Path(default.artifact_location).is_relative_to(tmp_path / name)


def test_a_worker_that_was_started_ahead_serves_only_the_store_it_was_given(monkeypatch):
    started = []

    def start(*_, env, **__):
        started.append(mock.MagicMock(uri=env["MLFLOW_TRACKING_URI"]))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", start)
    folder = zoo_core.train(QLearner, "FrozenLake-v1", steps=100, **QUIET).path
    with tracking.spare_worker(), tracking.spare_worker():
        assert [tracking.follow(folder).process] == started
    started[0].kill.assert_not_called()
    with tracking.spare_worker():
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///other.db")
        assert tracking.follow(folder).process.uri == "sqlite:///other.db"
    started[1].kill.assert_called_once()


def test_a_run_that_is_refused_leaves_no_process_and_no_store(monkeypatch):
    monkeypatch.setattr("zoo_mlflow.plugin._has_spare_core", lambda: True)
    started, real = [], tracking.Worker
    monkeypatch.setattr(tracking, "Worker", lambda *a: started.append(real(*a)) or started[-1])
    with pytest.raises(zoo_core.InputError):
        zoo_core.train(QLearner, "no-such-problem")
    assert started[0].process.returncode is not None
    assert not Path("mlflow.db").exists()
