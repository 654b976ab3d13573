"""Someone else's run imports none of the code that it names, until the user allows it."""

import shutil
import sys
from pathlib import Path

import pytest

import zoo_core
from tests.support import QUIET
from zoo_core import InputError, Run
from zoo_core.runs import permission

CODE = """
import gymnasium
import numpy as np

open("imported", "w").close()

def make():
    return gymnasium.make("MountainCar-v0", max_episode_steps=5)

def features(observations):
    return np.asarray(observations, float)
"""


def forget_imports():
    for name in [name for name in sys.modules if name.startswith("zoo_user_") or name == "theirs"]:
        del sys.modules[name]
    Path("imported").unlink(missing_ok=True)


@pytest.fixture
def become_another_user(monkeypatch):
    def become():
        monkeypatch.setenv("XDG_STATE_HOME", str(Path("another").resolve()))
        forget_imports()

    forget_imports()
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("theirs.py").write_text(CODE)
    return become


def train(mdp="theirs.py:make", **options):
    return zoo_core.train("sarsa", mdp, steps=50, out="run", **QUIET, **options)


@pytest.mark.parametrize(
    "words",
    [
        "eval run",
        "eval run MountainCar-v0 --episodes 1",
        "resume run --steps 100",
        "play run --out it.gif",
        "export run --format mlflow --out model",
        "collect MountainCar-v0 --policy run --steps 10 --out log.csv",
        "train sarsa MountainCar-v0 --init run",
        "train --config run",
        "train --config run/config.toml",
        "tune --config run/config.toml sarsa",
        "compare run/config.toml gq",
    ],
)
def test_no_command_imports_it(zoo, become_another_user, words):
    train(features="theirs.py:features")
    become_another_user()
    assert "zoo trust run" in zoo.refusal(words)
    assert not Path("imported").exists()


@pytest.mark.parametrize("mdp", ["theirs.py:make", "theirs:make"])
def test_what_needs_no_code_opens_and_the_rest_once_allowed(zoo, become_another_user, mdp):
    train(mdp)
    become_another_user()
    assert zoo_core.load_policy("run")([-0.5, 0.0]) in (0, 1, 2)
    assert "zoo trust run" in Path(zoo.json("report run")["report"]).read_text("utf-8")
    assert "theirs" in zoo.refusal("eval run")
    assert not Path("imported").exists()
    assert [name.endswith(mdp) for name in zoo.json("trust run")["allowed"]] == [True]
    assert zoo.json("resume run --steps 100")["steps"] == 100


def test_naming_the_code_or_the_variable_is_permission_too(zoo, become_another_user, monkeypatch):
    train(features="theirs.py:features")
    become_another_user()
    zoo_core.load_policy("run", features="theirs.py:features")
    with pytest.raises(InputError, match="features"):
        zoo_core.resume("run", steps=100, mdp="theirs.py:make")
    monkeypatch.setenv("ZOO_TRUST_ALL_RUNS", "1")
    zoo.json("eval run --episodes 1")


def test_ones_own_run_stays_allowed_in_a_new_process_and_after_edits(zoo, become_another_user):
    train()
    permission._allowed_here.clear()  # noqa: SLF001
    Path("theirs.py").write_text(CODE + "# edited")
    zoo.json("eval run --episodes 1")


@pytest.mark.parametrize(
    "change",
    [
        {"mdp": "os:system", "mdp_args": {"command": "touch imported"}},
        {"mdp_args": {"path": "elsewhere"}},
        {"algorithm": "theirs:odd·name"},
    ],
)
def test_a_run_that_comes_back_altered_is_no_longer_allowed(zoo, become_another_user, change):
    run = train()
    run.update(config=run.config | change)
    forget_imports()
    assert "zoo trust" in zoo.refusal("resume run --steps 100")
    assert not Path("imported").exists()


@pytest.mark.parametrize("mdp", ["theirs.py:make", "theirs:make"])
def test_a_project_that_comes_back_with_other_code_is_not(
    zoo, become_another_user, mdp, monkeypatch
):
    train(mdp)
    shutil.copytree("run", "back/run")
    Path("back/theirs.py").write_text(CODE + "# theirs")
    Path("theirs.py").unlink()
    monkeypatch.chdir("back")
    forget_imports()
    assert "zoo trust" in zoo.refusal("eval run")
    assert not Path("imported").exists()
    assert Run("run").status == "finished"
