"""`--wrap`: wrappers by name, which a run remembers."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import zoo_core
import zoo_data
from tests.support import Q_LEARNER, QUIET, Stub, policy_bytes
from zoo_core import InputError, load_mdp
from zoo_core.envs.wrapping import wrap
from zoo_core.runs import permission

OWN = """
import gymnasium

def Bonus(env, size, note=None):
    open("imported", "w").close()
    return gymnasium.wrappers.TransformReward(env, lambda reward: size)
"""
BONUS = "own.py:Bonus(7, note={'a:b': 'c//d)'})"
STACK = "FrameStackObservation(2)"
BRIEF = "--steps 300 --eval-episodes 2 --evaluations 0 --no-track"
TEXT, PLACE = spaces.Text(5), spaces.Box(0, 1, (2,))


@pytest.fixture(autouse=True)
def _own_wrapper(_empty_working_folder):
    Path("own.py").write_text(OWN)


def talkative(kind):
    deep = spaces.Dict(a=spaces.Tuple([TEXT, PLACE]), b=PLACE)
    observations = {"dict": spaces.Dict({"it's $x": PLACE, "mission": TEXT}), "deep": deep}
    return Stub(observations.get(kind, deep["a"]), spaces.Discrete(2))


def test_wrappers_apply_in_order_with_their_arguments():
    wrappers = ["FrameStackObservation(3, padding_type='zero')", "FlattenObservation"]
    observation, _ = load_mdp("CartPole-v1", wrap=wrappers).make_env().reset(seed=1)
    plain, _ = gymnasium.make("CartPole-v1").reset(seed=1)
    assert observation.tolist() == [0] * 8 + plain.tolist()
    assert load_mdp("CartPole-v1", wrap=wrappers[::-1]).observation_space.shape == (3, 4)
    assert load_mdp("CartPole-v1", wrap="TimeLimit(9)").max_episode_steps == 9
    batch = wrap(gymnasium.make_vec("CartPole-v1", 2, "sync"), ["ClipReward(max_reward=0.5)"])
    batch.reset(seed=0)
    assert batch.step(np.zeros(2, int))[1].tolist() == [0.5, 0.5]


def test_a_model_is_no_longer_trusted_beneath_a_wrapper():
    for mdp in ("chain-walk", load_mdp("chain-walk"), "FrozenLake-v1"):
        wrapped, plain = load_mdp(mdp, wrap=BONUS), load_mdp(mdp)
        assert not isinstance(wrapped, zoo_core.GenerativeMDP)
        assert (wrapped.discount, wrapped.episode_limit) == (plain.discount, plain.episode_limit)
        assert set(zoo_data.collect(wrapped, 5).transitions.rewards) == {7}


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        ("FrameStack(4)", "Did you mean 'FrameStackObservation'"),
        ("FrameStackObservation(size=4)", "It takes: stack_size"),
        ("FrameStackObservation 4", "arguments in brackets"),
        ("FrameStackObservation(open('evaluated', 'w'))", "not plain values"),
        ("FrameStackObservation(2)(open('evaluated', 'w'))", "not plain values"),
        ("builtins:id", "gave a int, not an environment"),
        ("NormalizeObservation", "running statistics"),
    ],
)
def test_a_bad_wrapper_is_explained(zoo, wrapper, message):
    assert message in zoo.refusal("info CartPole-v1 --wrap", [wrapper])
    assert not Path("evaluated").exists()


def test_every_command_remembers_them_also_in_a_moved_project(zoo, monkeypatch):
    Path("old").mkdir()
    shutil.move("own.py", "old")
    monkeypatch.chdir("old")
    train = ["train", Q_LEARNER, "chain-walk", "--wrap", BONUS, "--wrap", STACK]
    zoo.json(train, BRIEF, "--mdp-arg max_episode_steps=10 --out half")
    zoo.json("train --config half/config.toml --steps 600 --no-track --out whole")
    monkeypatch.chdir("..")
    shutil.move("old", "new")
    assert zoo.json("resume new/half --steps 600")["return_mean"] == 70
    assert policy_bytes("new/half") == policy_bytes("new/whole")
    assert zoo_core.load_policy("new/half/policy.safetensors").origin["wrap"][1] == STACK
    assert b"/own.py" not in policy_bytes("new/half")
    assert zoo.json("eval new/half")["return_mean"] == 70
    assert zoo.json("eval new/half --wrap", [STACK])["return_mean"] <= 10
    assert STACK in zoo.refusal("eval new/half --wrap none")
    assert zoo.json("play new/half --text")["episodes"][0]["return"] == 70
    collect = "collect chain-walk --mdp-arg max_episode_steps=3 --episodes 2 --out log.csv"
    assert zoo.json(collect, "--policy new/half")["return_mean"] == 21
    with pytest.raises(InputError, match="keeps its wrap"):
        zoo_core.resume("new/half", steps=900, wrap=STACK)


def test_workers_get_them(zoo):
    options = QUIET | {"wrap": [BONUS, STACK], "steps": 200, "n_envs": 2}
    here, apart = (
        zoo_core.train(Q_LEARNER, "FrozenLake-v1", env_processes=n, **options) for n in (1, 2)
    )
    assert policy_bytes(here) == policy_bytes(apart)
    words = [
        "compare",
        Q_LEARNER,
        "--mdp",
        "FrozenLake-v1",
        "--wrap",
        BONUS,
        "--wrap",
        "TimeLimit(1)",
    ]
    zoo.json(words, BRIEF, "--seeds 2 --jobs 2 --out both")
    assert [zoo_core.Run(each.parent).return_mean for each in Path("both").glob("*/run.json")] == [
        7,
        7,
    ]


@pytest.mark.parametrize("wrapper", [BONUS, "RecordVideo('imported')"])
def test_a_strangers_wrapper_runs_only_once_it_is_allowed(zoo, monkeypatch, wrapper):
    run = zoo_core.train(Q_LEARNER, "FrozenLake-v1", wrap=BONUS, steps=100, out="run", **QUIET)
    run.update(config=run.config | {"algorithm": "q-learning", "wrap": [wrapper]})
    policy = run.policy
    policy.origin["wrap"] = [wrapper]
    zoo_core.save_policy(policy, "file")
    Path("imported").unlink()
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("other").absolute()))
    monkeypatch.setattr(permission, "_allowed_here", set())
    for words in ("eval run", "eval run FrozenLake-v1", "play run", "resume run --steps 200"):
        assert "zoo trust run" in zoo.refusal(words)
    for words in ("eval file", "collect FrozenLake-v1 --policy file --steps 1 --out a.csv"):
        assert "give that again" in zoo.refusal(words)
    assert not Path("imported").exists()
    assert zoo.json("eval file --episodes 1 --wrap", [BONUS])["return_mean"] % 7 == 0


def test_a_policy_file_brings_gymnasiums_own_wrappers(zoo):
    run = zoo_core.train(
        Q_LEARNER, "FrozenLake-v1", wrap=[STACK, "ClipReward(2, 3)"], steps=100, **QUIET
    )
    assert zoo_core.evaluate(run.path / "policy.safetensors", episodes=2)["return_mean"] >= 4
    assert f"{STACK}, then ClipReward" in zoo("export", run, "--format onnx --out a.onnx").out


@pytest.mark.parametrize(
    ("kind", "name", "width"),
    [("dict", "['mission']", 2), ("tuple", "[0]", 2), ("deep", "['a'][0]", 4)],
)
def test_text_is_named_with_the_wrapper_that_drops_it(zoo, kind, name, width):
    words = ["info", f"{__file__}:talkative", "--mdp-arg", f"kind={kind}"]
    refusal = zoo.refusal(words)
    assert f"observation{name} is a Text" in refusal
    fix = shlex.split(re.search("--wrap .*", refusal)[0])
    assert f"of {width} columns" in zoo.json(words, fix)["observations"]
    assert len(zoo_data.collect(words[1], 9, mdp_args={"kind": kind}, wrap=fix[1])) == 9


def test_a_package_gets_to_register_its_ids(zoo, monkeypatch):
    monkeypatch.setitem(sys.modules, "minigrid", None)
    assert "pip install minigrid" in zoo.refusal("info MiniGrid-Unheard-v0")
    assert "PACKAGE:Zzyzx-v0" in zoo.refusal("info Zzyzx-v0")
    Path("games-1.dist-info").mkdir()
    Path("games-1.dist-info/METADATA").write_text("Name: games\nVersion: 1\n")
    Path("games-1.dist-info/entry_points.txt").write_text("[gymnasium.envs]\nGames = games:go\n")
    entry = "gymnasium.envs.classic_control:CartPoleEnv"
    Path("games.py").write_text(
        f"import gymnasium\ndef go(): gymnasium.register('Games/A-v0', {entry!r})"
    )
    monkeypatch.syspath_prepend(".")
    assert zoo.json("info Games/A-v0")["actions"] == "Discrete(2)"
    del gymnasium.registry["Games/A-v0"]
