"""Times one call in both ways. Python's side runs in a warm process of its own."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks.calls.catalogue import Call, Ready, calls
from zoo_core.registry import load_target, registry

Costs = dict[str, float]


def cpu_seconds() -> float:
    """Of this process and of the children that have ended."""
    return time.process_time() + sum(os.times()[2:4])


def timed(function: Callable[[], object]) -> float:
    """CPU seconds."""
    began = cpu_seconds()
    function()
    return cpu_seconds() - began


def command(words: str, folder: str | Path = ".") -> Costs:
    """`zoo WORDS` in a new process. Its peak memory counts from this one's, so keep this lean."""
    with tempfile.TemporaryFile() as said:
        began, line = time.perf_counter(), [sys.executable, "-m", "zoo_core", *shlex.split(words)]
        with subprocess.Popen(line, cwd=folder, stdout=said, stderr=said) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            said.seek(0)
            raise ChildProcessError(f"zoo {words}\n{said.read().decode()[-2000:]}")
    seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    return {"command": seconds, "megabytes": megabytes, "wall": time.perf_counter() - began}


@contextlib.contextmanager
def learning_time(algorithm: str | None) -> Iterator[list[float]]:
    """Gathers the CPU seconds of each iteration of an algorithm."""
    spans: list[float] = []
    if algorithm is None:
        yield spans
        return
    learner = load_target(registry().algorithms.get(algorithm).target)
    step = learner.step

    def timed_step(self: Any) -> Any:
        began = cpu_seconds()
        try:
            return step(self)
        finally:
            spans.append(cpu_seconds() - began)

    with mock.patch.object(learner, "step", timed_step):
        yield spans


@contextlib.contextmanager
def quietly(folder: str | Path) -> Iterator[None]:
    """Work in this folder, and print nothing."""
    with (
        contextlib.chdir(folder),
        Path(os.devnull).open("w") as nowhere,
        contextlib.redirect_stdout(nowhere),
        contextlib.redirect_stderr(nowhere),
    ):
        yield


def from_python(name: str, size: int, folder: Path, warm_up: bool) -> tuple[str, Costs]:
    """Make a call's inputs in `folder`, and time it on them. Also gives its command line.

    The inputs are put back as they were, since a run that is moved may not name its code.
    """
    call = next(each for each in calls() if each.name == name)
    with quietly(folder):
        ready = call.prepare(size)
    with tempfile.TemporaryDirectory() as kept:
        shutil.copytree(folder, kept, dirs_exist_ok=True)
        for _ in range(1 + warm_up):
            with quietly(folder), learning_time(call.algorithm) as spans:
                seconds = timed(ready.python or (lambda: _as_function(ready)))
            for made in folder.iterdir():
                shutil.rmtree(made) if made.is_dir() else made.unlink()
            shutil.copytree(kept, folder, dirs_exist_ok=True)
    return ready.words, {"python": seconds} | ({"learning": sum(spans)} if call.algorithm else {})


def _as_function(ready: Ready) -> None:
    from zoo_core.cli.app import main

    if status := main(shlex.split(ready.words)):
        raise ChildProcessError(f"zoo {ready.words} ended with status {status}")


def measure(call: Call, elsewhere: Callable[..., Any]) -> list[Costs]:
    """Its costs at each size. `elsewhere` calls a function in the warm process."""
    found = []
    for size in call.sizes:
        with tempfile.TemporaryDirectory() as folder:
            words, costs = elsewhere(from_python, call.name, size, Path(folder), not found)
            found.append(costs | command(words, folder))
            del found[-1]["wall"]
    return found
