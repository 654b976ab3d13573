"""A resumed run is the run that it continues, wherever its project now lies."""

import shutil
import signal
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import zoo_core
from tests.support import QUIET, QLearner, Walk, policy_bytes
from zoo_core import InputError, Run, RunFailed
from zoo_core.runs import journal
from zoo_core.storage import load_tree, save_tree
from zoo_data import collect, save_dataset

ENVIRONMENT = """
import gymnasium
from gymnasium.spaces import Box, Dict, Discrete
from prices import PRICE

class Shop(gymnasium.Env):
    observation_space = Dict(stock=Discrete(2), day=Discrete(2))
    action_space = Discrete(2)
    def reset(self, seed=None, options=None):
        return {"stock": 0, "day": 1}, {}
    def step(self, action):
        return {"stock": 1, "day": 1}, PRICE * action, True, False, {}
"""
BRIEFLY = "--no-track --eval-episodes 1 --no-diagnose"
LOG = "state,action,reward,done,propensity\n" + "a,keep,1,1,.5\nb,sell,0,1,.5\nb,keep,2,1,.5\n" * 20


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


@pytest.fixture
def shop(zoo, monkeypatch):
    monkeypatch.delitem(sys.modules, "prices", raising=False)
    Path("project").mkdir()
    Path("project/shop.py").write_text(ENVIRONMENT)
    Path("project/prices.py").write_text("PRICE = 1.0\n")
    zoo.json("train q-learning project/shop.py:Shop --steps 200 --out project/runs/one", BRIEFLY)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("action_space = Discrete(2)", "action_space = Discrete(30)"),
        ("action_space = Discrete(2)", "action_space = Discrete(2, start=1)"),
        ("stock=Discrete(2)", "stock=Discrete(3)"),
        ("stock=Discrete(2), day=Discrete(2)", "day=Discrete(2), stock=Discrete(2)"),
    ],
)
def test_other_spaces_are_refused_and_the_run_is_left_alone(zoo, shop, old, new):
    edit("project/shop.py", old, new)
    assert "changed its spaces" in zoo.refusal("resume project/runs/one --steps 400")
    assert Run("project/runs/one").status == "finished"


@pytest.mark.parametrize(("file", "old"), [("shop.py", "PRICE * "), ("prices.py", "1.0")])
def test_edited_code_is_named_for_good(zoo, shop, file, old):
    assert not zoo.json("resume project/runs/one --steps 300")["findings"]
    edit(f"project/{file}", old, f"2 * {old}")
    for steps in (400, 500):
        [finding] = zoo.json(f"resume project/runs/one --steps {steps}")["findings"]
        assert f"edited code, in project/{file}:" in finding


@pytest.mark.parametrize(
    ("old", "new"),
    [("keep", "hold"), ("a,", "A,"), (",2,", ",2.000000001,"), (",0,1,", ",0,0,"), (".5", ".4")],
)
def test_any_change_of_the_log_is_refused(zoo, old, new):
    Path("log.csv").write_text(LOG)
    zoo.json("train dqn --dataset log.csv --iterations 1 --holdout 0 --out run", BRIEFLY)
    edit("log.csv", "\n", "\r\n")
    zoo.json("resume run --iterations 2")
    edit("log.csv", old, new)
    assert "has changed" in zoo.refusal("resume run --iterations 3")


@pytest.mark.parametrize("change", [{"R": np.ones((2, 2))}, {"initial": [0.5, 0.5]}])
def test_a_changed_model_is_refused(zoo, change):
    model = {"P": np.full((2, 2, 2), 0.5), "R": np.eye(2), "initial": [1, 0]}
    np.savez("model.npz", **model)
    words = "train q-learning model.npz --steps 200 --mdp-arg max_episode_steps=5 --out run"
    zoo.json(words, BRIEFLY)
    np.savez("model.npz", **model | change)
    assert "changed its model" in zoo.refusal("resume run --steps 400")


def test_another_mdp_or_algorithm_is_refused():
    run = zoo_core.train("q-learning", "FrozenLake-v1", steps=200, **QUIET)
    for key, other in [("mdp", "Taxi-v4"), ("algorithm", "sarsa")]:
        with pytest.raises(InputError, match=f"keeps its {key}"):
            zoo_core.resume(run, steps=400, **{key: other})


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_project_uses_its_own_files(zoo, shop, move):
    Path("project/log.csv").write_text(LOG)
    words = "train dqn --dataset project/log.csv --holdout 0 --iterations 1 --out project/logged"
    zoo.json(words, BRIEFLY)
    move("project", "deeper/down")
    result = zoo.json("resume deeper/down/runs/one --steps 400")
    assert (result["mdp"], result["findings"]) == (f"{Path.cwd()}/deeper/down/shop.py:Shop", [])
    zoo.json("resume deeper/down/logged --iterations 2")
    assert Run("deeper/down/logged").config["dataset"] == f"{Path.cwd()}/deeper/down/log.csv"


@pytest.mark.parametrize("dataset", ["first/parts", "first/parts/*.parquet"])
def test_a_copy_reads_its_own_parts_whatever_its_folder_is_called(dataset):
    Path("first/parts").mkdir(parents=True)
    save_dataset(collect("chain-walk", 100), "first/parts/a.parquet")
    zoo_core.train("fqi", dataset=dataset, iterations=1, holdout=0, out="first/run", **QUIET)
    shutil.copytree("first", "study [2]")
    Path("first/parts/a.parquet").write_text("spoilt")
    assert zoo_core.resume("study [2]/run", iterations=2).iterations == 2


def test_a_run_that_moved_alone_or_whose_code_did_can_be_resumed(zoo, shop):
    shutil.move("project/runs/one", "one")
    zoo.json("resume one --steps 300")
    shutil.move("project", "renamed")
    assert not zoo.json("resume one --steps 400 --mdp renamed/shop.py:Shop")["findings"]


@pytest.mark.parametrize(
    ("algorithm", "place", "spoil"),
    [
        ("q-learning", "estimate weights", lambda array: array[:3]),
        ("gq", "estimate secondary", lambda array: array[:3]),
        ("td", "estimate weights", lambda array: array.astype(np.int8)),
        ("dqn", "replay data actions", lambda array: array + 10**9),
        ("dqn", "replay data observations", lambda array: array[:1]),
        ("dqn", "q values", lambda array: array[:3]),
    ],
)
def test_a_stored_array_that_does_not_fit_is_refused(algorithm, place, spoil):
    run = zoo_core.train(algorithm, "FrozenLake-v1", steps=300, **QUIET)
    holder = checkpoint = journal.read_checkpoint(run)
    *keys, last = ["learner", *place.split()]
    for key in keys:
        holder = holder[key]
    holder[last] = spoil(holder[last])
    save_tree(run.path / "checkpoint.safetensors", checkpoint, journal.FORMAT)
    with pytest.raises(InputError, match="does not fit"):
        zoo_core.resume(run, steps=600)


def test_a_tree_too_long_for_a_header_is_stored_whole(monkeypatch):
    monkeypatch.setattr("zoo_core.storage.files.MAX_HEADER", 1000)
    tree = {"numbers": list(range(10_000))}
    save_tree(Path("long"), tree, journal.FORMAT)
    assert int.from_bytes(Path("long").read_bytes()[:8], "little") < 1000
    assert load_tree(Path("long"), journal.FORMAT) == tree


@pytest.mark.parametrize(
    ("fault", "stop"),
    [(lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt), (lambda: 1 / 0, RunFailed)],
)
def test_an_evaluation_that_is_stopped_loses_nothing(fault, stop):
    class Hanging(Walk):
        def step(self, action):
            if self.count == 0 and pending and Path("cut/checkpoint.safetensors").exists():
                pending.pop()()
                raise AssertionError("Ctrl-C was not obeyed at once")
            return super().step(action)

    def make():
        return gymnasium.wrappers.TimeLimit(Hanging(), 20)

    options, pending = QUIET | {"steps": 600, "evaluations": 2}, []
    whole = zoo_core.train(QLearner, make, **options)
    pending.append(fault)
    with pytest.raises(stop):
        zoo_core.train(QLearner, make, out="cut", **options)
    assert Run("cut").steps == 300
    resumed = zoo_core.resume("cut", mdp=make)
    assert policy_bytes(resumed) == policy_bytes(whole)
    timeless = [[row | {"seconds": 0} for row in run.metrics()] for run in (resumed, whole)]
    assert timeless[0] == timeless[1]


@pytest.mark.parametrize("then", [lambda: None, lambda: __import__("not_there")])
def test_ctrl_c_that_an_import_swallows_still_stops_the_run(then):
    def make():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            then()
        return Walk()

    def once():
        return makers.pop()() if makers else Walk()

    makers = [make]
    with pytest.raises(KeyboardInterrupt):
        zoo_core.train(QLearner, once, out="run", **QUIET)
    assert not Path("run").exists()
