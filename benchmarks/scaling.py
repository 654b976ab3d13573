"""Measures what a second core gives `zoo compare`, and what the diagnosis costs a run.

Run it on a machine with two idle cores: `python -m benchmarks.scaling`.
"""

import argparse
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

import zoo_core
import zoo_data
from zoo_core.cli.output import table

LEAST_SPEEDUP = 1.7
MOST_SHARE = 0.1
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


def run_seconds(algorithm: str, mdp: str, options: dict[str, Any], diagnose: bool) -> float:
    """The CPU time of `zoo_core.train`, in a process that has already imported everything."""
    with tempfile.TemporaryDirectory() as scratch:
        began = time.process_time()
        zoo_core.train(algorithm, mdp, out=scratch, track=False, diagnose=diagnose, **options)
        return time.process_time() - began


def diagnosis_cost(algorithm: str, mdp: str, options: dict[str, Any], repeats: int) -> list[float]:
    """The least time without the diagnosis and with it, from runs in turn after a warm-up."""
    run_seconds(algorithm, mdp, options, diagnose=True)
    pairs = [
        [run_seconds(algorithm, mdp, options, on) for on in (False, True)] for _ in range(repeats)
    ]
    return [min(times) for times in zip(*pairs, strict=True)]


def main() -> int:
    """Print both measurements, and fail if either misses its goal."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only see that it runs")
    parser.add_argument("--repeats", type=int, default=3, help="of each timing (default: 3)")
    arguments = parser.parse_args()
    repeats, seeds, steps = (1, 1, 2000) if arguments.quick else (arguments.repeats, 10, 100_000)
    log = zoo_data.collect("icu-sepsis", episodes=2000, policy="clinicians")
    runs = RUNS[-2:] if arguments.quick else [*RUNS, ("fqi", "icu-sepsis", {"dataset": log})]
    rows, shares = [("run", "without", "with", "share")], []
    for algorithm, mdp, options in runs:
        alone, watched = diagnosis_cost(algorithm, mdp, options, repeats)
        shares.append(1 - alone / watched)
        times = (f"{alone:.2f} s", f"{watched:.2f} s")
        rows.append((f"{algorithm} on {mdp}", *times, f"{shares[-1]:.1%}"))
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
