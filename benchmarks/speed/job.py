"""One measurement, in a process of its own. It imports nothing of zoo, so that peers can run it."""

import json
import pkgutil
import resource
import subprocess
import sys
import time
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Measurement = dict[str, Any]
WARM_UP = 0.2
"""The share of a run that is not timed. Lazy imports and compilation fall in it."""
STRETCH = 10
"""How many times a work's length a long run has."""
EPISODES = 10
RESULT = "result.json"


@dataclass(frozen=True)
class Job:
    """What a side is asked to do. Its working folder is empty."""

    work: str
    length: int
    seed: int
    inputs: str
    """The path of an `.npz` file, if the work has data."""
    options: dict[str, Any]

    def settings(self, library: str) -> dict[str, Any]:
        """This work's table in settings.toml. `NAME-command` shares that of `NAME`."""
        tables = tomllib.loads(Path(__file__).with_name("settings.toml").read_text())
        return dict(tables[self.work.removesuffix("-command")][library])


def peak_megabytes(who: int = resource.RUSAGE_SELF) -> float:
    """The most resident memory so far."""
    return resource.getrusage(who).ru_maxrss * 1024 / 1e6


class Stopwatch:
    """Times from the first mark at or after `start` to the last mark."""

    def __init__(self, start: float = 0) -> None:
        self.start = start
        self.first: tuple[int, float, float] | None = None
        self.last = (0, 0.0, 0.0)

    def mark(self, count: int) -> None:
        """This much of the work is done."""
        self.last = (count, time.perf_counter(), time.process_time())
        if self.first is None and count >= self.start:
            self.first = self.last

    def read(self) -> Measurement:
        """The work that was timed, its seconds by the clock and on the CPU, and the memory."""
        if self.first is None or self.first[0] == self.last[0]:
            raise SystemExit("The run is too short to time: raise --scale.")
        spans = [after - before for before, after in zip(self.first, self.last, strict=True)]
        names = ("count", "seconds", "cpu_seconds")
        return dict(zip(names, spans, strict=True)) | {"megabytes": peak_megabytes()}


def time_command(words: str) -> Measurement:
    """Run `python WORDS`. The memory is that of the largest process so far."""
    began, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, *words.split()], check=True)
    seconds, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "seconds": seconds,
        "cpu_seconds": after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime,
        "megabytes": peak_megabytes(resource.RUSAGE_CHILDREN),
    }


def environment_named(name: str) -> Any:
    """A Gymnasium id as it is, or the function that `module:function` names."""
    return pkgutil.resolve_name(name) if ":" in name else name


def play(
    act: Callable[[Any], Any], environment: str, reset: Callable[[], object] = dict
) -> float | None:
    """The mean return, from the same starts on every side."""
    import gymnasium

    if environment.endswith("pong"):
        return None  # No side learns it in a benchmark's time, and its episodes are slow.
    made, total = environment_named(environment), 0.0
    env = made() if callable(made) else gymnasium.make(made)
    for episode in range(EPISODES):
        observation, over = env.reset(seed=episode)[0], False
        reset()
        while not over:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, over = total + float(reward), terminated or truncated
    return total / EPISODES


if __name__ == "__main__":
    function = pkgutil.resolve_name(f"benchmarks.speed.sides.{sys.argv[1]}")
    Path(RESULT).write_text(json.dumps(function(Job(**json.loads(sys.argv[2])))))
