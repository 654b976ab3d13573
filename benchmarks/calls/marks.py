"""The calls that have a pass mark, each timed beside its yardstick in an empty folder."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import zoo_core
import zoo_data
from benchmarks.calls.measuring import command, learning_time, quietly, timed

BARE: dict[str, Any] = {"track": False, "diagnose": False, "evaluations": 0, "eval_episodes": 1}
Pair = tuple[float, float]
"""A cost, and its yardstick."""


@dataclass(frozen=True)
class Mark:
    """It is met if the cost is at most `times` the yardstick, `plus` some."""

    name: str
    title: str
    yardstick: str
    measure: Callable[[], Pair]
    unit: str = "s"
    times: float = 1
    plus: float = 0
    cores: int = 1

    def limit(self, yardstick: float) -> float:
        """The most that the call may cost."""
        return self.times * yardstick + self.plus


def tracking() -> Pair:
    """Medians of five, by the clock. The first turn only fills the machine's caches."""
    turns = []
    for _ in range(6):
        with tempfile.TemporaryDirectory() as folder:
            words = "train value-iteration FrozenLake-v1"
            turns.append([command(words + flag, folder)["wall"] for flag in ("", " --no-track")])
    tracked, plain = map(statistics.median, zip(*turns[1:], strict=True))
    return tracked, plain


def predicting() -> Pair:
    """A network that was trained on other rows of the same kind."""
    from benchmarks import reading

    reading.write(Path("few.csv"), 5000)
    reading.write(Path("many.csv"), 10**6)
    zoo_core.train("cql", dataset="few.csv", out="run", iterations=1, holdout=0, **BARE)
    read = [sys.executable, reading.__file__, "--read", "many.csv"]
    seconds = json.loads(subprocess.run(read, check=True, capture_output=True).stdout)["seconds"]
    return command("predict run many.csv --out answers.csv")["command"], seconds


def stepping(env: Any, actions: list[int], seeded: bool = False) -> float:
    """The CPU seconds of an environment alone, with its resets."""

    def play() -> None:
        env.reset(seed=0)
        for at, action in enumerate(actions):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset(seed=at if seeded else None)

    return timed(play)


def _random_actions(count: int) -> list[int]:
    return list(np.random.default_rng(0).integers(2, size=count).tolist())


def acting() -> Pair:
    """The median of 21 turns of 1,000 calls."""
    run = zoo_core.train("ppo", "CartPole-v1", out="run", steps=512, hidden=[64, 64], **BARE)
    policy, env = zoo_core.load_policy(run), zoo_core.load_mdp("CartPole-v1").make_env()
    seen = [env.reset(seed=seed)[0] for seed in range(1000)]
    turns = [
        (timed(lambda: list(map(policy, seen))), stepping(env, _random_actions(1000)))
        for _ in range(21)
    ]
    return _median_microseconds(turns)


def collecting() -> Pair:
    """Half of the environment's steps come before the command, and half after."""
    env, half = zoo_core.load_mdp("CartPole-v1").make_env(), _random_actions(250_000)
    before = stepping(env, half)
    ours = command("collect CartPole-v1 --steps 500000 --out log.csv")["command"]
    return ours, before + stepping(env, half)


def controlling(algorithm: str, mdp: str) -> Pair:
    """Each iteration of 1,000 steps, and then its actions in an environment alone."""
    env, alone, batches = zoo_core.load_mdp(mdp).make_env(), [], list[Any]()

    def replay(training: Any) -> None:
        if batches:
            alone.append(stepping(env, batches[-1].actions.tolist(), seeded=True))
        else:
            training.source.watchers.append(batches.append)

    with learning_time(algorithm) as spans:
        zoo_core.train(algorithm, mdp, out="run", steps=30_000, listeners=[replay], **BARE)
    return _median_microseconds(list(zip(spans[1:], alone, strict=False)))


def _median_microseconds(turns: list[Pair]) -> Pair:
    ours, yardstick = (1000 * statistics.median(each) for each in zip(*turns, strict=True))
    return ours, yardstick


def on_garnets(algorithm: str, *sizes: tuple[int, int, int], **options: Any) -> Pair:
    """Whole runs on two logs, given by their states, actions and rows; the larger first."""
    seconds = []
    for states, actions, rows in ((10, 2, 1000), *sizes):  # The first only warms up.
        shape = {"states": states, "actions": actions, "n_features": 0, "seed": 1}
        log = zoo_data.collect("garnet", rows, mdp_args=shape)
        given = options | BARE | {"dataset": log, "holdout": 0}
        seconds.append(timed(partial(zoo_core.train, algorithm, **given)))
    return seconds[1], seconds[2]


def many_actions(**options: Any) -> Pair:
    """Five iterations of lspi on 50,000 rows."""
    return on_garnets("lspi", (200, 300, 50_000), (200, 30, 50_000), iterations=5, **options)


WAVES = {"kind": "fourier", "order": 11}
MARKS = [
    Mark(
        "tracking",
        "Tracking, on the first short run in a folder",
        "`--no-track`",
        tracking,
        plus=1.5,
        cores=2,
    ),
    Mark("predict-million", "`zoo predict`, a million rows", "Reading them", predicting, times=3),
    Mark("policy-call", "`policy(observation)`, 64-64", "A CartPole step", acting, "µs"),
    Mark(
        "collect-cartpole",
        "`zoo collect`, 500,000 CartPole steps",
        "The environment",
        collecting,
        times=2,
    ),
    *(
        Mark(
            f"step-{name}-{mdp}",
            f"A step of `{name}` on {mdp}",
            "The environment",
            partial(controlling, name, mdp),
            "µs",
            plus=5,
        )
        for name in ("q-learning", "sarsa", "gq")
        for mdp in ("CartPole-v1", "FrozenLake-v1")
    ),
    Mark(
        "lspi-actions-dense",
        "`lspi`, 300 actions, 12 dense features",
        "30 actions",
        partial(many_actions, features=WAVES),
        times=12,
    ),
    Mark(
        "lspi-actions-table", "`lspi`, 300 actions, a table", "30 actions", many_actions, times=12
    ),
    Mark(
        "vi-lcb-states",
        "`vi-lcb`, 50,000 states, 500,000 rows",
        "A tenth of both",
        partial(on_garnets, "vi-lcb", (50_000, 4, 500_000), (5000, 4, 50_000)),
        times=15,
    ),
    Mark(
        "vi-lcb-actions",
        "`vi-lcb`, 5,000 states, 100 actions, 200,000 rows",
        "A tenth of the actions and rows",
        partial(on_garnets, "vi-lcb", (5000, 100, 200_000), (5000, 10, 20_000)),
        times=15,
    ),
]


def measure(name: str, cores: list[int]) -> dict[str, float]:
    """One of them, on the last of these cores."""
    mark = next(each for each in MARKS if each.name == name)
    if len(cores) < mark.cores:
        raise ChildProcessError(f"{name} needs {mark.cores} cores")
    os.sched_setaffinity(0, cores[-mark.cores :])
    try:
        with tempfile.TemporaryDirectory() as folder, quietly(folder):
            return dict(zip(("cost", "yardstick"), mark.measure(), strict=True))
    finally:
        os.sched_setaffinity(0, cores[-1:])
