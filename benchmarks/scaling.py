"""Measures what a second core gives `zoo compare`, and what the diagnosis costs a run.

Run it on a machine with two idle cores: `python -m benchmarks.scaling`.
"""

import argparse
import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import zoo_core
import zoo_data
from zoo_core.cli import table
from zoo_lab.diagnosis.experience import EvaluationRecorder, TrainingData
from zoo_lab.diagnosis.observer import Observer

LEAST_SPEEDUP = 1.7
MOST_SHARE = 0.1
ENTRANCES = [
    *((Observer, name) for name in ("__init__", "progress", "finish")),
    (TrainingData, "add"),
    (EvaluationRecorder, "__call__"),
]
"""Where a run calls the diagnosis."""
RUNS: list[tuple[str, str, dict[str, Any]]] = [
    ("ppo", "CartPole-v1", {"steps": 100_000}),
    ("dqn", "CartPole-v1", {"steps": 10_000}),
    ("lspi", "CartPole-v1", {}),
    ("q-learning", "Taxi-v4", {"steps": 100_000}),
    ("api", "garnet", {}),
    ("value-iteration", "FrozenLake-v1", {}),
]


def comparison_seconds(jobs: int, seeds: int, steps: int) -> float:
    """The wall time of the whole command on as many cores as jobs, with start-up and tracking."""
    pin = functools.partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:jobs])
    words = f"compare ppo trpo --mdp CartPole-v1 --steps {steps} --seeds {seeds} --jobs {jobs}"
    with tempfile.TemporaryDirectory() as scratch:
        began = time.perf_counter()
        command = [sys.executable, "-m", "zoo_core", *words.split()]
        subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.DEVNULL, preexec_fn=pin)
        return time.perf_counter() - began


def diagnosis_cost(algorithm: str, mdp: str, options: dict[str, Any]) -> tuple[float, float]:
    """The seconds of `zoo_core.train`, and the share of them in which the diagnosis runs.

    Both come from one run, since two runs differ by more than that share.
    """
    spans: list[float] = []
    depth = 0

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            nonlocal depth
            depth, began = depth + 1, time.perf_counter()
            result = method(*arguments)
            if (depth := depth - 1) == 0:
                spans.append(time.perf_counter() - began)
            return result

        return call

    with contextlib.ExitStack() as stack:
        for owner, name in ENTRANCES:
            stack.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        scratch, began = stack.enter_context(tempfile.TemporaryDirectory()), time.perf_counter()
        zoo_core.train(algorithm, mdp, out=scratch, track=False, **options)
        seconds = time.perf_counter() - began
    return seconds, sum(spans) / seconds


def main() -> int:
    """Print both measurements, and fail if either misses its goal."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only see that it runs")
    parser.add_argument("--repeats", type=int, default=3, help="of each timing (default: 3)")
    arguments = parser.parse_args()
    repeats, seeds, steps = (1, 1, 2000) if arguments.quick else (arguments.repeats, 10, 100_000)
    log = zoo_data.collect("icu-sepsis", episodes=2000, policy="clinicians")
    runs = RUNS[-2:] if arguments.quick else [*RUNS, ("fqi", "icu-sepsis", {"dataset": log})]
    rows, shares = [("run", "time", "share")], []
    for algorithm, mdp, options in runs:
        _, *warm = (diagnosis_cost(algorithm, mdp, options) for _ in range(1 + repeats))
        seconds, share = map(statistics.median, zip(*warm, strict=True))
        rows.append((f"{algorithm} on {mdp}", f"{seconds:.2f} s", f"{share:.1%}"))
        shares.append(share)
    print(f"The diagnosis (goal: under {MOST_SHARE:.0%} of a run)\n{table(rows, '  ')}", flush=True)
    timings = [[comparison_seconds(jobs, seeds, steps) for jobs in (1, 2)] for _ in range(repeats)]
    one, two = (statistics.median(times) for times in zip(*timings, strict=True))
    print(
        f"zoo compare, {2 * seeds} runs: {one:.1f} s on one core and {two:.1f} s on two, "
        f"{one / two:.2f} times the throughput (goal: {LEAST_SPEEDUP})"
    )
    reached = one / two >= LEAST_SPEEDUP and max(shares) < MOST_SHARE
    return 0 if reached or arguments.quick else 1


if __name__ == "__main__":
    sys.exit(main())
