"""Datasets that Minari itself wrote."""

from collections import OrderedDict
from pathlib import Path

import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from zoo_core import InputError, load_dataset
from zoo_core.spaces import Labels, Spaces
from zoo_data import save_dataset

NUMBER = Box(-10, 10, (1,), np.float64)
THREE = Discrete(3)
ROOM = Dict(OrderedDict(temp=NUMBER, humidity=NUMBER))
READINGS = {"temp": np.array([[1.0], [2], [3]]), "humidity": np.array([[-1.0], [-2], [-3]])}


def store(*changes, observation_space=THREE, action_space=THREE):
    """An episode of two steps for each change."""
    folder = Path("log-v0/data").resolve()
    folder.mkdir(parents=True)
    storage = MinariStorage.new(folder, observation_space, action_space, jpeg_encoding=False)
    plain = {"observations": np.arange(3), "actions": np.array([0, 2]), "rewards": [1.0, 2.0]}
    plain |= {"terminations": [False, False], "truncations": [False, True]}
    storage.update_episodes(EpisodeBuffer(**plain | change) for change in changes)
    return "log-v0"


def masks(*rows):
    return {"infos": {"action_mask": np.array(rows)}}


@pytest.mark.parametrize(
    ("keys", "first"),
    [
        (["temp", "humidity"], [1, -1]),
        (["humidity", "temp"], [-1, 1]),
        (["obs.humidity", "obs.temp"], [-1, 1]),
        (["humidity"], [-1]),
    ],
)
def test_declared_keys_are_found_by_name(keys, first):
    log = store({"observations": READINGS}, observation_space=ROOM)
    spaces = Spaces.of(Dict([(key, NUMBER) for key in keys]), THREE)
    assert load_dataset(log, None, spaces).transitions.observations[0].tolist() == first


def test_other_keys_are_refused():
    log = store({"observations": READINGS}, observation_space=ROOM)
    with pytest.raises(InputError, match="needs 'pressure' and is given 'humidity'"):
        load_dataset(log, None, Spaces.of(Dict(temp=NUMBER, pressure=NUMBER), THREE))


def test_values_and_dtypes_survive_reading_and_writing(monkeypatch, tmp_path):
    first = 2**60 + 1
    space = Dict(
        OrderedDict(
            z=Box(0, 255, (32, 32, 3), np.uint8),
            code=Discrete(3, start=first),
            arm=Tuple([Box(-1, 1, (2,), np.float64), Discrete(4, dtype=np.int8), MultiBinary(2)]),
        )
    )
    space.seed(0)
    samples = [space.sample() for _ in range(3)]
    given = {key: np.stack([each[key] for each in samples]) for key in ("z", "code")}
    given["arm"] = tuple(map(np.stack, zip(*(each["arm"] for each in samples), strict=True)))
    episode = {"observations": given, "actions": np.array([first, first + 2])}
    log = store(episode, observation_space=space, action_space=space["code"])
    save_dataset(load_dataset(log), "again-v0")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    theirs = minari.load_dataset("again-v0")
    assert list(theirs.observation_space.items()) == list(space.items())
    assert theirs[0].actions.tolist() == [first, first + 2]
    np.testing.assert_equal(theirs[0].observations, given)
    assert [part.dtype for part in theirs[0].observations["arm"]] == ["f8", "i1", "i1"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ([masks([1, 1, 1], [1, 1, 0], [1, 1, 1])], "episode 0: the action of step 1 is forbidden"),
        ([masks([1, 1, 1], [1, 1, 1])], "one for each of its 3 observations"),
        ([masks(*[[0, -np.inf, 0]] * 3)], "action_mask holds -inf"),
        ([masks(*[[1, 1]] * 3)], "2 entries, not 3"),
        ([masks(*[[1, 1, 1]] * 3), {}], "every episode, or of none"),
        ([{"terminations": [0, np.nan]}], "termination of step 1 is neither"),
        ([{"infos": {"propensity": np.array([1, 0.5, 50])}}], "propensity of step 1"),
    ],
)
def test_what_cannot_have_happened_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        load_dataset(store(*changes))


def test_masks_follow_the_values_of_declared_actions():
    log = store(masks([1, 1, 0], [0, 0, 1], [0, 0, 0]))
    steps = load_dataset(log, None, Spaces.of(THREE, Labels([2, 0]))).transitions
    assert steps.actions.tolist() == [1, 0]
    assert steps.masks.tolist() == [[False, True], [True, False]]
    assert steps.next_masks.tolist() == [[True, False], [True, True]]


def test_masks_may_be_a_tuple_with_one_for_each_choice():
    given = (np.array([[1, 0]] * 3), np.array([[0, 1, 1]] * 3))
    episode = {"actions": np.array([[0, 1], [0, 2]]), "infos": {"action_mask": given}}
    log = load_dataset(store(episode, action_space=MultiDiscrete([2, 3])))
    assert log.transitions.masks.tolist() == [[1, 0, 0, 1, 1]] * 2


def test_masks_in_the_observation_are_checked_too():
    space = Dict(action_mask=MultiBinary(3))
    episode = {"observations": {"action_mask": np.array([[1, 1, 0]] * 3, np.int8)}}
    with pytest.raises(InputError, match="step 1 is forbidden"):
        load_dataset(store(episode, observation_space=space))
