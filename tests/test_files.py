import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import safetensors.numpy
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo_core
from tests.support import QUIET
from zoo_core import InputError, load_policy, save_policy
from zoo_core.functions import MLP
from zoo_core.policies import GaussianPolicy
from zoo_core.runs import journal
from zoo_core.runs.policy_file import FORMAT, policy_tree
from zoo_core.spaces import Spaces
from zoo_core.storage import Format, load_tree, save_tree

FILE = Path("policy.safetensors")


def newer(known):
    return Format(known.name, [*known.migrations, dict])


@pytest.fixture
def policy():
    rng = np.random.default_rng(0)
    both = Spaces.of(spaces.Box(-5, 5, (3,), np.float64), spaces.Box(0, 10, (2,)))
    weights, biases = [rng.normal(size=(3, 4)), rng.normal(size=(4, 2))], [np.ones(4), np.ones(2)]
    network = MLP(both.observations, weights, biases, shift=rng.random(3), scale=rng.random(3))
    made = GaussianPolicy(both, network, np.zeros(2))
    save_policy(made, FILE)
    return made


def test_saving_and_loading_many_times_drifts_nowhere(policy):
    first = FILE.read_bytes()
    for _ in range(20):
        save_policy(load_policy(FILE), FILE)
    assert FILE.read_bytes() == first
    assert np.array_equal(load_policy(FILE)([1, 2, 3]), policy([1, 2, 3]))


@settings(max_examples=150)
@given(where=st.floats(0, 0.9999), truncate=st.booleans(), bit=st.integers(0, 7))
def test_a_cut_or_altered_file_is_refused_or_means_the_same(policy, where, truncate, bit):
    content = bytearray(FILE.read_bytes())
    position = int(where * len(content))
    content[position] ^= 1 << bit
    Path("bad").write_bytes(content[:position] if truncate else content)
    try:
        save_policy(load_policy("bad"), "again")
    except InputError:
        return
    assert not truncate
    assert Path("again").read_bytes() == FILE.read_bytes()


def test_a_newer_format_asks_for_an_upgrade(zoo, policy):
    save_tree(FILE, policy_tree(policy), newer(FORMAT))
    assert "Upgrade zoo" in zoo.refusal("eval", FILE, "Pendulum-v1")


@pytest.mark.parametrize("name", ["checkpoint.safetensors", "run.json"])
def test_a_damaged_or_newer_run_is_refused_and_left_alone(zoo, name):
    run = zoo_core.train("value-iteration", "FrozenLake-v1", iterations=3, **QUIET)
    path, words = run.path / name, ("resume --iterations 9", run.path)
    if name == "run.json":
        run.update(version=99)
    else:
        save_tree(path, load_tree(path, journal.FORMAT), newer(journal.FORMAT))
    assert "Upgrade zoo" in zoo.refusal(*words)
    path.write_bytes(path.read_bytes()[:-20])
    before = {each: each.read_bytes() for each in run.path.iterdir()}
    assert "damaged" in zoo.refusal(*words)
    assert before == {each: each.read_bytes() for each in run.path.iterdir()}


def test_absurd_sizes_are_refused(policy):
    header = json.dumps({"x": {"dtype": "F64", "shape": [10**12], "data_offsets": [0, 8 * 10**12]}})
    Path("huge").write_bytes(len(header).to_bytes(8, "little") + header.encode())
    save_tree(Path("repeats"), {"policy": [np.zeros(20_000)] * 3000}, FORMAT)
    tree = policy_tree(policy)
    tree["policy"]["spaces"]["actions"] = {"$kind": "decoder", "type": "multi-binary", "n": 10**12}
    save_tree(Path("wide"), tree, FORMAT)
    for _ in range(70):
        tree = [tree]
    save_tree(Path("deep"), tree, FORMAT)
    for name in ("huge", "repeats", "wide", "deep"):
        with pytest.raises(InputError, match="damaged"):
            load_policy(name)


def test_a_policy_file_cannot_name_code(zoo, policy, monkeypatch):
    Path("trap.py").write_text("open('sprung', 'w')\ndef make(): pass")
    tree = policy_tree(policy)
    tree["origin"] = {"mdp": "trap:make", "mdp_args": {}}
    save_tree(FILE, tree, FORMAT)
    assert "Name one" in zoo.refusal("eval", FILE)
    spec = gymnasium.envs.registration.EnvSpec("Opener-v0", lambda file: Path(file).touch())
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    tree["origin"] = {"mdp": spec.id, "mdp_args": {"file": "sprung"}}
    save_tree(FILE, tree, FORMAT)
    assert "Name one" in zoo.refusal("eval", FILE)
    tree["policy"]["$kind"] = "trap:make"
    save_tree(FILE, tree, FORMAT)
    assert "No installed plugin provides" in zoo.refusal("eval", FILE)
    assert not Path("sprung").exists()


def test_other_files_are_told_from_policies(zoo):
    safetensors.numpy.save_file({"weight": np.ones(3)}, "model.safetensors")
    assert "is not a zoo policy" in zoo.refusal("eval model.safetensors")
    run = zoo_core.train("policy-iteration", "FrozenLake-v1", **QUIET)
    assert "is not a zoo policy" in zoo.refusal("eval", run.path / "checkpoint.safetensors")
    assert "holds no run" in zoo.refusal("eval runs")


def test_a_moved_run_still_opens(zoo):
    run = zoo_core.train("policy-iteration", "FrozenLake-v1", **QUIET)
    value = run.value
    shutil.move(run.path, "moved")
    assert zoo.json("eval moved")["value"] == value
