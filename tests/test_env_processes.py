import contextlib
import multiprocessing
import os
import random
import time

import gymnasium
import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info

import zoo_core
from tests.support import QUIET, QLearner, Walk, policy_bytes
from zoo_core.envs.processes import useful_processes
from zoo_core.plugin import Budget

OPTIONS = {"n_envs": 3, "mdp_args": {"max_episode_steps": 30}, **QUIET}


class Slow(Walk):
    def step(self, action):
        time.sleep(0.002)
        return super().step(action)


class Drawing(Walk):
    def __init__(self):
        super().__init__()
        self.bonus = random.random()

    def step(self, action):
        position, reward, *rest = super().step(action)
        return position, reward + self.bonus + np.random.normal(), *rest


def raising():
    return Walk(lambda outcome: 1 / 0, at=50)


def dying():
    return Walk(lambda outcome: os._exit(1), at=50)


def test_other_processes_give_the_same_policy_masks_and_resuming_included():
    children = []

    class Census:
        def zoo_run_started(self, training):
            children.extend(
                each for each in psutil.Process().children() if "spawn_main" in str(each.cmdline())
            )

    here = zoo_core.train(QLearner, "Taxi-v4", steps=900, env_processes=1, **OPTIONS)
    there = zoo_core.train(QLearner, "Taxi-v4", steps=600, env_processes=2, **OPTIONS)
    zoo_core.resume(there, steps=900, listeners=[Census()])
    assert policy_bytes(here) == policy_bytes(there)
    assert len(children) == 2
    assert not any(child.is_running() for child in children)


class Painter(gymnasium.Env):
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, dtype="uint8"):
        self.observation_space = gymnasium.spaces.Box(0, 255, (90, 70, 3), dtype)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        picture = self.np_random.uniform(0, 255, (90, 70, 3)).astype(self.observation_space.dtype)
        return picture, 0.0, self.np_random.random() < 0.2, False, {}


def painting(processes, dtype="uint8"):
    mdp = zoo_core.load_mdp(f"{__file__}:Painter", {"dtype": dtype})
    source = zoo_core.OnlineSource(mdp, np.random.default_rng(0), 1, Budget(), "cpu", processes)
    source.open(3)
    return contextlib.closing(source)


@pytest.mark.parametrize("dtype", ["uint8", "float64"])
def test_pictures_come_whole_from_uneven_shares(dtype):
    with painting(1, dtype) as one, painting(2, dtype) as two:
        here, there = (each.collect(lambda rows, masks: 0, 12) for each in (one, two))
    assert here.terminated.any()
    assert np.array_equal(here.observations, there.observations)
    assert np.array_equal(here.next_observations, there.next_observations)


@pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2, reason="one core"
)
def test_processes_divide_the_callers_cores_and_leave_its_own():
    cores, others = os.sched_getaffinity(0), set(multiprocessing.active_children())
    with painting(2):
        workers = set(multiprocessing.active_children()) - others
        first, second = (os.sched_getaffinity(each.pid) for each in workers)
    assert not first & second
    assert first | second == cores == os.sched_getaffinity(0)


class Counting(Walk):
    def step(self, action):
        position, _, *rest = super().step(action)
        pools = [each for each in threadpool_info() if each["user_api"] == "blas"]
        return position, max(each["num_threads"] for each in pools), *rest


def test_a_simulator_has_one_blas_thread_in_any_process(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    mdp = zoo_core.load_mdp(f"{__file__}:Counting")
    source = zoo_core.OnlineSource(mdp, np.random.default_rng(0), 1, Budget(), "cpu", 2)
    with contextlib.closing(source):
        source.open(2)
        assert source.collect(lambda rows, masks: 0, 2).rewards.tolist() == [1] * 4


def test_other_processes_draw_the_same_from_the_global_generators():
    name = f"{__file__}:Drawing"
    here = zoo_core.train(QLearner, name, steps=600, env_processes=1, **OPTIONS)
    there = zoo_core.train(QLearner, name, steps=300, env_processes=2, **OPTIONS)
    zoo_core.resume(there, steps=600, env_processes=1)
    assert policy_bytes(here) == policy_bytes(there)


@pytest.mark.parametrize(("name", "message"), [("raising", "ZeroDiv"), ("dying", "process died")])
def test_a_fault_in_another_process_is_named_with_its_step(name, message):
    with pytest.raises(zoo_core.RunFailed, match=f"{message}.*step 148 of the run"):
        zoo_core.train(QLearner, f"{__file__}:{name}", env_processes=2, **OPTIONS)


def test_an_id_that_only_this_process_knows_is_stepped_here(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Local-v0", Walk)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert zoo_core.train(QLearner, spec.id, steps=300, env_processes=2, **OPTIONS).steps == 300


@pytest.mark.parametrize(
    ("name", "steps", "loads", "processes"),
    [
        ("Slow", 10**5, [0, 0, 0, 100], 3),
        ("Slow", 10**5, [100, 100, 100, 0], 1),
        ("Slow", 10, [0] * 4, 1),
    ],
)
def test_idle_cores_are_used_where_that_pays(monkeypatch, name, steps, loads, processes):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2, 3})
    monkeypatch.setattr(psutil, "cpu_percent", lambda *_, **__: loads)
    assert useful_processes(zoo_core.load_mdp(f"{__file__}:{name}"), 8, steps) == processes
