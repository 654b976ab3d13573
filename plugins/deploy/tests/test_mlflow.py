"""The MLflow model: served on loopback, registered, and loaded where zoo is not installed."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pandas
import pytest
from gymnasium import spaces as gym

import zoo_core
from zoo_approx import FeatureSettings
from zoo_core import InputError
from zoo_core.policies import GreedyPolicy
from zoo_core.spaces import Labels, Spaces
from zoo_core.spaces.masks import KnownMasks
from zoo_deploy.exporting import export

MACHINES = [
    {"wear": 0.5, "site name": "north"},
    {"wear": 9, "site name": "north"},
    {"wear": 9, "site name": "süd"},
]
DECISIONS = ["keep", "replace", "keep"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """From a log in which replacing pays only in the north, and only when wear is over 5."""
    folder, rng = tmp_path_factory.mktemp("export"), np.random.default_rng(0)
    log = pandas.DataFrame(
        {
            "machine": np.arange(600) // 20,
            "wear": rng.uniform(0, 10, 600),
            "site name": rng.choice(["north", "süd"], 600),
            "decision": rng.choice(["keep", "replace"], 600),
        }
    )
    log["cost"] = np.where(log.decision == "keep", log.wear * (log["site name"] == "north"), 5)
    columns = {"obs": "wear,site name", "action": "decision", "cost": "cost", "episode": "machine"}
    quiet = {"track": False, "diagnose": False, "holdout": 0, "out": folder / "run"}
    run = zoo_core.train("lspi", dataset=log, columns=columns, gamma=0, **quiet)
    (folder / "uv.lock").touch()
    (folder / "pyproject.toml").touch()
    with contextlib.chdir(folder):
        export(run, "mlflow", "model")
    return folder / "model"


def test_the_model_holds_no_pickle_and_names_none_of_our_distributions(model):
    files = [path for path in model.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert {path.suffix for path in files} <= {
        "",
        ".py",
        ".pyi",
        ".typed",
        ".txt",
        ".yaml",
        ".json",
        ".safetensors",
    }
    for name in ("requirements.txt", "conda.yaml", "python_env.yaml"):
        assert "zoo" not in (model / name).read_text()
    assert "torch" not in (model / "requirements.txt").read_text()
    assert {path.name for path in (model / "code").iterdir()} == {
        "zoo_approx",
        "zoo_core",
        "zoo_deploy",
    }
    assert not any(bytes(model.parent) in path.read_bytes() for path in files)
    shipped = zoo_core.load_policy(next(model.rglob("policy.safetensors")))
    assert shipped.critic is None
    assert set(shipped.origin) == {"algorithm", "discount", "dataset", "coverage"}
    assert not shipped.origin["coverage"]["counts"].any()


@contextlib.contextmanager
def served(model):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(body):
        url, headers = f"http://127.0.0.1:{port}/invocations", {"Content-Type": "application/json"}
        try:
            answer = opener.open(urllib.request.Request(url, json.dumps(body).encode(), headers))
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            return answer.status, json.load(answer)

    command = f"-m mlflow models serve --env-manager local --host 127.0.0.1 --port {port} -m"
    path = {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    server = subprocess.Popen(
        [sys.executable, *command.split(), model], env=os.environ | path, start_new_session=True
    )
    try:
        deadline = time.monotonic() + 300
        while True:
            assert server.poll() is None
            assert time.monotonic() < deadline
            with contextlib.suppress(OSError), opener.open(f"http://127.0.0.1:{port}/ping"):
                break
            time.sleep(0.2)
        yield post
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def test_a_real_server_answers_in_the_users_columns_and_labels(model):
    with served(model) as post:
        answer = post({"dataframe_records": [row | {"machine": 7} for row in MACHINES]})
        assert answer == (
            200,
            {"predictions": [{"decision": each, "unfamiliar": False} for each in DECISIONS]},
        )
        odd = [(1, "nort"), (1, None), (None, "süd")]
        answer = post({"dataframe_records": [{"wear": w, "site name": site} for w, site in odd]})
        assert answer == (200, {"predictions": [{"decision": "keep", "unfamiliar": True}] * 3})
        status, refusal = post({"dataframe_records": [{"wear": "inf", "site name": "north"}]})
        assert (status, "wear" in refusal["message"]) == (400, True)


def python(script, *arguments, flags=(), **environment):
    done = subprocess.run(
        [sys.executable, *flags, "-c", script, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_it_can_be_registered(model):
    script = """
import json, sys, mlflow, pandas
with mlflow.start_run() as run:
    mlflow.log_artifacts(sys.argv[1], "model")
mlflow.register_model(f"runs:/{run.info.run_id}/model", "maintenance")
model = mlflow.pyfunc.load_model("models:/maintenance/1")
print(json.dumps(list(model.predict(pandas.DataFrame(json.loads(sys.argv[2])))["decision"])))
"""
    assert python(script, model, json.dumps(MACHINES)) == DECISIONS


def test_own_features_tensors_and_masks_work_where_zoo_is_not_installed(zoo, random_rows):
    Path("own").mkdir()
    Path("own/bends.py").write_text("def bend(x):\n    return x * x\n")
    Path("own/mine.py").write_text(
        "from bends import bend\n"
        "def phi(state):\n"
        "    return [*state['place'], *bend(state['place']), state['mood'] == 'calm']\n"
    )
    observations = gym.Dict({"mood": Labels(["calm", "wild"]), "place": gym.Box(-1, 1, (2,))})
    spaces, rng = Spaces.of(observations, gym.Discrete(3, start=5)), np.random.default_rng(0)
    features = FeatureSettings(kind="own/mine.py:phi").build(spaces.observations, rng)
    policy = GreedyPolicy(spaces, features.linear(rng.normal(size=(5, 3))))
    policy.known_masks = KnownMasks(spaces.observations, None)
    zoo_core.save_policy(policy, "policy.safetensors")
    words = "export policy.safetensors --format mlflow --out model"
    assert "your own features function" in zoo.refusal(words)
    example = zoo.json(words, "--code features=own/mine.py:phi")["request"]
    Path("own").rename("gone")

    rows, masks = (
        random_rows(spaces.observations, 50, rng),
        np.eye(3)[rng.integers(3, size=50)] == 0,
    )
    inputs = spaces.observations.decode_batch(rows) | {"action_mask": masks}
    request = {"inputs": {name: values.tolist() for name, values in inputs.items()}}
    Path("libraries").mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "zoo" not in entry.name:
            Path("libraries", entry.name).symlink_to(entry)
    script = """
import importlib.util, json, sys, mlflow.pyfunc
from mlflow.pyfunc.scoring_server import invocations
assert importlib.util.find_spec("zoo_core") is None
model = mlflow.pyfunc.load_model("model")
schema = model.metadata.get_input_schema()
answers = [invocations(body, "application/json", model, schema).response for body in sys.argv[1:]]
print(json.dumps([json.loads(answer)["predictions"] for answer in answers]))
"""
    bodies = map(json.dumps, (request, example))
    answer, single = python(script, *bodies, flags=["-S"], PYTHONPATH="libraries")
    assert [row["action"] for row in answer] == (5 + policy.act(rows, masks)).tolist()
    assert len(single) == 1


def test_code_that_is_in_no_file_is_refused():
    spaces = Spaces.of(gym.Box(-1, 1, (2,)), gym.Discrete(2))
    features = FeatureSettings(kind=lambda x: x).build(spaces.observations, None)
    with pytest.raises(InputError, match="Move it to the top level of a module"):
        export(GreedyPolicy(spaces, features.linear(np.eye(2))), "mlflow", "model")
    assert not list(Path().iterdir())


def test_a_pooled_policy_is_exported_without_a_notice(zoo, model):
    answer = zoo("export --format onnx --out policy.onnx", next(model.rglob("policy.safetensors")))
    assert (answer.status, answer.err) == (0, "")
