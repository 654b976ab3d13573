"""Every format gives the same dataset, and none runs or reads what it names."""

import json
from pathlib import Path

import h5py
import minari
import numpy as np
import pandas as pd
import pytest

from zoo_core import InputError, load_dataset
from zoo_data import collect, save_dataset

ARRAYS = {
    "observations": np.arange(10.0).reshape(5, 2) / 4,
    "actions": np.array([[0.1], [0.2], [0.3], [0.4], [0.5]]),
    "rewards": np.arange(5.0)[:, None],
    "terminals": np.array([0, 1, 0, 0, 0], bool),
    "timeouts": np.array([0, 0, 0, 0, 1], bool),
}


def write_hdf5(arrays):
    with h5py.File("log.hdf5", "w") as file:
        file.update(arrays | {"infos/qpos": np.zeros((5, 3)), "metadata/algorithm": "SAC"})
    return "log.hdf5"


def write_npz(arrays):
    np.savez("log.npz", **arrays, mean=np.zeros(2))
    return "log.npz"


def frame_of(arrays):
    return pd.DataFrame({name: list(array.squeeze()) for name, array in arrays.items()})


def write_parquet(arrays):
    frame_of(arrays).to_parquet("log.parquet")
    return "log.parquet"


@pytest.mark.parametrize("store", [dict, write_hdf5, write_npz, frame_of, write_parquet])
def test_arrays_in_the_style_of_d4rl(logs, store):
    steps = logs.steps(load_dataset(store(ARRAYS)))
    assert [(now[0], reward, later[0], end) for now, _, reward, later, end in steps] == [
        (0.0, 0, 0.5, ""),
        (0.5, 1, 0.5, "end"),
        (1.0, 2, 1.5, ""),
        (1.5, 3, 2.0, "cut"),
    ]
    assert [step[1][0] for step in steps] == pytest.approx([0.1, 0.2, 0.3, 0.4])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": np.zeros((6, 2))}, "observations 6, actions 5"),
        ({"observations": np.where(np.eye(5, 2, -3), np.inf, 0)}, "row 3, column 'observations'"),
        ({"rewards": np.array([0, 1, np.nan, 0, 0])}, "row 2, column 'rewards'"),
        ({"rewards": np.zeros((5, 2))}, "one number in each row"),
        ({"actions": np.array([{}] * 5)}, "plain arrays"),
    ],
)
def test_bad_arrays(change, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write_npz(ARRAYS | change))


def test_a_word_among_a_dataframes_numbers_is_named():
    frame = pd.DataFrame({"s": [0.5, "high"], "a": 0, "r": 1, "done": True})
    with pytest.raises(InputError, match="row 1, column 's': 'high'"):
        load_dataset(frame)


@pytest.mark.parametrize("name", ["log.parquet", "log.npz", "log.h5"])
def test_a_damaged_file_is_refused(zoo, name):
    Path(name).write_bytes(b"not what its name says")
    assert name in zoo.refusal("data", name)


def test_hdf5_may_not_point_at_another_file():
    Path("private").write_bytes(bytes(40))
    rest = {name: array for name, array in ARRAYS.items() if name != "rewards"}
    with h5py.File(write_hdf5(rest), "a") as file:
        file.create_dataset("rewards", (5,), "f8", external=[("private", 0, 40)])
    with pytest.raises(InputError, match="another file"):
        load_dataset("log.hdf5")


def test_hdf5_that_claims_terabytes_is_refused():
    with h5py.File("log.h5", "w") as file:
        file.create_dataset("observations", (10**12, 8), "f8", chunks=(10, 8))
    with pytest.raises(InputError, match="GB of memory"):
        load_dataset("log.h5")


@pytest.mark.parametrize("mdp", ["CartPole-v1", "Taxi-v4", "Blackjack-v1", "Pendulum-v1"])
@pytest.mark.parametrize("name", ["log.csv", "log.tsv", "log.parquet", "log-v0"])
def test_a_saved_log_comes_back(logs, mdp, name):
    log = collect(mdp, 60, mdp_args={"max_episode_steps": 25})
    save_dataset(log, name)
    logs.assert_same(load_dataset(name, None, log.spaces), log)
    guessed = load_dataset(name)
    assert guessed.lengths.tolist() == log.lengths.tolist()
    assert guessed.spaces.actions.n_actions == log.spaces.actions.n_actions


def test_minari_itself_opens_what_is_written(monkeypatch, tmp_path):
    log = collect("CartPole-v1", episodes=3)
    save_dataset(log, "cartpole-v0")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    theirs = minari.load_dataset("cartpole-v0")
    assert [len(episode.rewards) for episode in theirs] == log.lengths.tolist()
    assert len(load_dataset("cartpole-v0/data")) == theirs.total_steps == len(log)


def test_minari_never_makes_the_environment_that_it_names(monkeypatch):
    save_dataset(collect("CartPole-v1", 20), "log-v0")
    Path("planted.py").write_text("open('ran', 'w').close()")
    monkeypatch.syspath_prepend(".")
    path = Path("log-v0/data/metadata.json")
    spec = {"id": "X-v0", "entry_point": "planted:Env", "additional_wrappers": []}
    metadata = json.loads(path.read_text()) | {"env_spec": json.dumps(spec)}
    path.write_text(json.dumps(metadata))
    assert len(load_dataset("log-v0")) == 20
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(InputError, match="states no spaces"):
        load_dataset("log-v0")
    assert not Path("ran").exists()
