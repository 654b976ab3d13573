"""Faults to plant in a run on one of the suite's problems, and a run with one."""

import contextlib
import copy
import shlex
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

import zoo_core
from benchmarks.suite.problems import BY_NAME
from zoo_core.cli import parse_value
from zoo_core.storage.parts import restore


class PaidAtTheEnd(gymnasium.Wrapper):
    """The whole return comes with the last step, so a time limit before that hides it."""

    def reset(self, **given: Any) -> Any:
        """Owe nothing."""
        self.owed = 0.0
        return self.env.reset(**given)

    def step(self, action: Any) -> Any:
        """Pay only when the episode is over."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.owed += float(reward)
        return observation, self.owed * (terminated or truncated), terminated, truncated, info


class Blinking(gymnasium.Wrapper):
    """Shows the observation at every third step, and zeros in between."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(wrappers.FlattenObservation(env))
        self.observation_space = spaces.Box(-np.inf, np.inf, self.env.observation_space.shape)

    def reset(self, **given: Any) -> Any:
        """The first is shown."""
        self.time, (observation, info) = 0, self.env.reset(**given)
        return np.float32(observation), info

    def step(self, action: Any) -> Any:
        """Hide two in three."""
        self.time, (observation, *rest) = self.time + 1, self.env.step(action)
        return np.float32(observation) * (self.time % 3 == 0), *rest


class ShortCorridor(gymnasium.Env):
    """Sutton and Barto's example 13.1. Its states look alike, so only drawn actions get through."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        """At the left end."""
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action: int) -> Any:
        """The second state swaps left and right."""
        self.place = max(self.place + (1 if action != (self.place == 1) else -1), 0)
        return 0, -1.0, self.place == 3, False, {}


def first_columns(env: gymnasium.Env, count: int) -> gymnasium.Env:
    """MuJoCo gives the positions first, and then the speeds."""
    space = spaces.Box(-np.inf, np.inf, (count,))
    return wrappers.TransformObservation(env, lambda row: np.float32(row[:count]), space)


def own_wiring(env: gymnasium.Env, seed: int | None) -> gymnasium.Env:
    """Each instance draws what its actions mean, unless it is given a seed."""
    rng = np.random.default_rng(np.random.randint(2**31) if seed is None else seed)
    space: Any = env.action_space
    if isinstance(space, spaces.Discrete):
        order = rng.permutation(space.n)
        return wrappers.TransformAction(env, lambda action: int(order[action]), space)
    flipped = rng.random(space.shape) < 0.5
    return wrappers.TransformAction(
        env, lambda action: np.where(flipped, space.low + space.high - action, action), space
    )


def make(name: str, fault: str = "", columns: int = 0, seed: int | None = None) -> gymnasium.Env:
    """A problem of the suite, with a fault in the environment."""
    env = BY_NAME[name].make()
    env = first_columns(env, columns) if columns else env
    planted = {"late": PaidAtTheEnd, "blink": Blinking, "wiring": lambda e: own_wiring(e, seed)}
    return planted[fault](env) if fault else env


class Amnesia:
    """A listener that takes the learner back to its first iteration, near the end of the run."""

    state: Any = None

    def zoo_run_progress(self, training: Any) -> None:
        """Remember, and later forget."""
        if training.source.iterations == 1:
            self.state = copy.deepcopy(training.learner.state())
        elif self.state and training.source.progress >= 0.85:
            restore(training.learner, self.state)
            self.state = None


@dataclass(frozen=True)
class Trial:
    """A run, with the words that a user would type. `--amnesia` adds that listener."""

    algorithm: str
    problem: str
    steps: int = 0
    words: str = ""

    @contextlib.contextmanager
    def run(self, seed: int, cure: str = "", **more: Any) -> Iterator[zoo_core.Run]:
        """The run, also if it diverges. A cure that starts with an algorithm replaces this one."""
        algorithm, words = self.algorithm, shlex.split(f"{self.words} {cure}")
        if cure and not cure.startswith("-"):
            algorithm = words.pop(len(shlex.split(self.words)))
        options: dict[str, Any] = {"mdp_args": {}, "wrap": [], "listeners": []}
        options |= {"steps": self.steps} if self.steps else {}
        options |= {"track": False, "progress": False, **more}
        mdp = self.problem
        if mdp in BY_NAME:
            mdp, options["mdp_args"]["name"], options["presets"] = f"{__name__}:make", mdp, False
        with tempfile.TemporaryDirectory() as scratch:
            with contextlib.suppress(zoo_core.RunFailed):
                zoo_core.train(algorithm, mdp, seed=seed, out=scratch, **_read(words, options))
            yield zoo_core.Run(scratch)


def _read(words: list[str], options: dict[str, Any]) -> dict[str, Any]:
    """The options of `zoo_core.train` that these flags of the command stand for."""
    rest = iter(words)
    for flag in rest:
        if flag == "--amnesia":
            options["listeners"].append(Amnesia())
        elif flag == "--keep-best":
            options["keep_best"] = True
        elif flag == "--wrap":
            options["wrap"].append(next(rest))
        elif flag in ("--set", "--mdp-arg"):
            key, _, text = next(rest).partition("=")
            (options if flag == "--set" else options["mdp_args"])[key] = parse_value(text)
        else:
            options[flag.removeprefix("--")] = parse_value(next(rest))
    return options
