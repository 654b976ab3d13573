import numpy as np
import pytest
from gymnasium import spaces

import zoo_core
from tests.support import QUIET, policy_bytes
from zoo_core import Dataset, Transitions
from zoo_core.experience.episode_fingerprints import EpisodeFingerprints
from zoo_core.spaces import Spaces
from zoo_core.storage import pack, unpack
from zoo_data import collect, save_dataset

NUMBERS = Spaces.of(spaces.Box(-np.inf, np.inf, (1,), np.float64), spaces.Discrete(2))


def log_of(paths, reward=0.0):
    """An episode for each sequence of states."""
    steps = Transitions.empty(sum(len(path) - 1 for path in paths), NUMBERS)
    steps.observations[:, 0] = np.concatenate([path[:-1] for path in paths])
    steps.next_observations[:, 0] = np.concatenate([path[1:] for path in paths])
    steps.truncated[np.cumsum([len(path) - 1 for path in paths]) - 1] = True
    steps.rewards[:] = reward
    return Dataset(steps, NUMBERS)


@pytest.mark.parametrize("states", [None, 30], ids=["real numbers", "thirty states"])
@pytest.mark.parametrize(
    "months", [slice(0, 20), slice(0, 25), slice(0, 12), slice(5, 25)], ids=str
)
@pytest.mark.parametrize("reward", [0.0, 1.0])
def test_episodes_are_known_again_reordered_grown_cut_or_with_other_rewards(states, months, reward):
    rng = np.random.default_rng(0)
    paths = rng.integers(states, size=(150, 25)) if states else rng.random((150, 25))
    first = log_of(paths[:100, :20])
    learned = ~first.held_out(0.2)
    order = rng.permutation(150)
    found = EpisodeFingerprints.of(first, learned).find_in(log_of(paths[order, months], reward))
    assert found.tolist() == np.pad(learned, (0, 50))[order].tolist()


@pytest.mark.parametrize("states", [2, 6])
def test_look_alikes_in_a_fresh_log_are_kept_and_so_are_held_out_twins(states):
    rng = np.random.default_rng(0)
    old, new = (
        [rng.integers(states, size=1 + rng.geometric(0.5)) for _ in range(1000)] for _ in "ab"
    )
    learned = ~log_of(old).held_out(0.2)
    seen = EpisodeFingerprints.of(log_of(old), learned)
    assert not seen.find_in(log_of(new)).any()
    assert seen.find_in(log_of(old + new)).tolist() == [*learned, *[False] * 1000]
    assert seen.find_in(log_of([[*path, 0] for path in old], 0.5)).tolist() == learned.tolist()
    assert seen.find_in(log_of(old[::-1])).sum() == 800


def test_what_an_initial_policy_learned_on_stays_out_of_the_verdict():
    paths = np.random.default_rng(0).random((100, 4))
    options = {"iterations": 1, "hidden": [], "min_episodes": 1, **QUIET}
    first = zoo_core.train("bc", dataset=log_of(paths[:60]), holdout=0, **options)
    later = zoo_core.train("bc", dataset=log_of(paths), init=first, **options)
    assert 0 < later.dataset["held_out_episodes"] == log_of(paths).held_out(0.2)[60:].sum() < 20
    with pytest.raises(zoo_core.InputError, match="learned on every episode"):
        zoo_core.evaluate(later, dataset=log_of(paths[:60]))


def test_a_record_from_before_pooling_still_knows_its_episodes():
    log = log_of(np.random.default_rng(0).random((20, 4)))
    learned = ~log.held_out(0.2)
    later = ("$migrations", "encoder", "with_actions")
    stored = {
        key: value
        for key, value in pack(EpisodeFingerprints.of(log, learned)).items()
        if key not in later
    }
    assert unpack(stored).find_in(log).tolist() == learned.tolist()


def test_an_earlier_policy_brings_back_no_pooled_label_and_still_knows_its_episodes():
    rng = np.random.default_rng(0)
    log = {
        "obs": rng.random(100),
        "site": ["rare-site", *["north"] * 99],
        "reward": rng.random(100),
    }
    log["action"], roles = rng.integers(2, size=100), {"obs": "obs,site", "ends": "terminated"}
    options = {"dataset": log, "columns": roles, "iterations": 1, **QUIET}
    first = zoo_core.train("lspi", min_episodes=1, holdout=0.1, **options)
    second = zoo_core.train("lspi", init=first.path, holdout=0.5, **options)
    assert [b"rare-site" in policy_bytes(run) for run in (first, second)] == [True, False]
    assert second.dataset["held_out_episodes"] in (10, 11)


def test_the_columns_of_a_table_are_not_asked_of_a_minari_log():
    for seed, name in enumerate(["log.csv", "minari"]):
        save_dataset(collect("FrozenLake-v1", 300, seed=seed), name)
    run = zoo_core.train(
        "lspi", "FrozenLake-v1", dataset="log.csv", columns={"gaps": "keep"}, **QUIET
    )
    assert zoo_core.evaluate(run, dataset="minari")["dataset"]["transitions"] == 300
