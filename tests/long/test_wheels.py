"""Installs zoo in the ways that users do, each into a new environment outside the checkout."""

import json
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import zoo_core
from tests.support import QUIET, ROOT
from zoo_core.registry import first_party
from zoo_deploy.exporting import export

FAMILIES = {
    "value": "value-iteration Taxi-v4",
    "lspi": "lspi CartPole-v1",
    "policy-gradient": "a2c CartPole-v1 --steps 2000",
    "conservative": "ppo CartPole-v1 --steps 2000",
    "pessimistic": "vi-lcb --dataset log.csv",
}


def run(*words):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def install():
    def into_new_environment(*requirements):
        run(sys.executable, "-m", "venv", "env")
        flags = ["--quiet", "--no-compile", "--constraint", ROOT / "tests" / "constraints.txt"]
        run("env/bin/pip", "install", *flags, *requirements)

    yield into_new_environment
    shutil.rmtree("env")


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    projects = [ROOT, *(path.parent for path in ROOT.glob("plugins/*/pyproject.toml"))]
    for project in projects:
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder, project)
    assert len(list(folder.glob("*.whl"))) == len(projects) == 14
    return folder


def zoo(words):
    return json.loads(run("env/bin/zoo", *words.split(), "--json"))


def installed():
    return {
        each["name"].lower() for each in json.loads(run("env/bin/pip", "list", "--format=json"))
    }


def refusal(words):
    done = subprocess.run(["env/bin/zoo", *words.split()], capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    return done.stderr


def test_the_wheels_hold_every_source_file(dist):
    packed = {name for wheel in dist.glob("*.whl") for name in zipfile.ZipFile(wheel).namelist()}
    for package in [ROOT / "zoo_core", *ROOT.glob("plugins/*/zoo_*")]:
        files = [p for p in package.rglob("*") if p.is_file() and "__pycache__" not in p.parts]
        assert {file.relative_to(package.parent).as_posix() for file in files} <= packed


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_installs_alone_lists_only_itself_and_trains(install, family):
    install(f"{ROOT}[{family}]")
    extras = (family, "lab") if family == "pessimistic" else (family,)
    own = {name for name, extra in first_party("algorithm").items() if extra in extras}
    assert {each["name"] for each in zoo("list")} == own
    assert ("torch" in installed()) == (family != "lspi")
    if family == "pessimistic":
        zoo("collect FrozenLake-v1 --steps 3000 --out log.csv")
    assert zoo(f"train {FAMILIES[family]}")["mlflow_run_id"]


def test_all_the_wheels_install_together(install, dist):
    install(*dist.glob("*.whl"))
    assert {each["name"] for each in zoo("list")} == set(first_party("algorithm"))
    assert not [each for each in zoo("list plugins") if each["error"]]
    result = zoo("compare lspi ppo --mdp CartPole-v1 --steps 3000 --seeds 2 --no-track --out both")
    assert result
    zoo("report both")
    assert zoo("plugin new mine")["files"]


def test_one_wheel_finds_its_siblings(install, dist):
    install("--find-links", dist, *dist.glob("zoo_lspi*.whl"))
    assert zoo("train lspi CartPole-v1")["return_mean"] > 200


def test_a_git_url_installs_and_hints_at_itself(install):
    run("git", "clone", "--quiet", ROOT, "clone")
    url = f"git+file://localhost{Path('clone').resolve()}"
    install(f"zoo-core[lspi] @ {url}")
    shutil.rmtree("clone")
    assert zoo("train lspi chain-walk")["mlflow_run_id"]
    assert 'pip install "zoo-core[conservative] @ git+file://' in refusal("train ppo Taxi-v4")


def test_a_ppo_policy_acts_the_same_with_the_core_alone(install, dist):
    trained = zoo_core.train("ppo", "Pendulum-v1", steps=5000, out="run", **QUIET)
    space = gymnasium.make("Pendulum-v1").observation_space
    space.seed(0)
    observations = [space.sample().tolist() for _ in range(200)]
    Path("observations.json").write_text(json.dumps(observations))
    install(*dist.glob("zoo_core*.whl"))
    assert [name for name in installed() if name.startswith("zoo")] == ["zoo-core"]
    assert not installed() & {"torch", "numba", "mlflow", "mlflow-skinny", "sqlalchemy", "alembic"}
    assert zoo("eval run --episodes 1")["return_mean"] < 0
    for words, extra in {"ui": "ui", "sync": "mlflow", f"eval {'0f' * 16}": "mlflow"}.items():
        assert f'pip install ".[{extra}]"' in refusal(words)
    program = (
        "import json, zoo_core; policy = zoo_core.load_policy('run/policy.safetensors');"
        "import numpy; policy.rng = numpy.random.default_rng(0);"
        "print(json.dumps([policy(o).tolist() for o in json.load(open('observations.json'))]))"
    )
    policy = trained.policy
    policy.rng = np.random.default_rng(0)  # The saved policy may draw its actions.
    assert json.loads(run("env/bin/python", "-c", program)) == [
        policy(o).tolist() for o in observations
    ]


@pytest.mark.parametrize("exported", ["today", "version-1"])
def test_an_mlflow_model_answers_with_its_requirements_alone(install, exported):
    with tarfile.open(ROOT / "plugins/deploy/tests/stored/version-1.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Since Python 3.11.4.
        archive.extractall()
    if exported == "today":
        shutil.rmtree("model")
        export("policy.safetensors", "mlflow", "model")
    install("--requirement", "model/requirements.txt")
    assert not [name for name in installed() if name.startswith("zoo")]
    answers = json.loads(Path("answers.json").read_text())
    Path("request.json").write_text(json.dumps({"inputs": answers["inputs"]}))
    words = "models predict --env-manager local -m model -i request.json -o out.json"
    run("env/bin/mlflow", *words.split())
    predictions = json.loads(Path("out.json").read_text())["predictions"]
    assert [row["action"] for row in predictions] == answers["actions"]
