"""Reads logs of ten columns at two sizes: python -m benchmarks.reading [--rows N N].

It fails if the larger one needs 2 GB, or costs over half as much again for each row.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from zoo_core import load_dataset

MOST_BYTES = 2e9
MOST_SLOWDOWN = 1.5
STEPS = 100
# Episodes are interleaved, as in a table that is sorted by date.
LOG = """
SELECT 'unit-' || i % {episodes} AS episode, i // {episodes} AS step,
    {observations},
    ['keep', 'repair', 'replace'][1 + (hash(i) % 3)::INT] AS action, round(random(), 4) AS reward
FROM range({rows}) AS steps(i)
"""
FORMATS = ("csv", "parquet")


def write(path: Path, rows: int) -> None:
    """A row per time step, with six numbers in the observation."""
    observations = ", ".join(f"round(random() * 100, 4) AS obs_{at}" for at in range(6))
    query = LOG.format(rows=rows, episodes=rows // STEPS, observations=observations)
    duckdb.connect(config={"threads": 1}).execute(f"COPY ({query}) TO '{path}'")


def read(path: Path) -> dict[str, float]:
    """The cost of reading, in a process that has done nothing else."""
    began = time.process_time()
    transitions = len(load_dataset(path))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    return {"transitions": transitions, "seconds": time.process_time() - began, "bytes": peak}


def main() -> int:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=[10**6, 10**7])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--read", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.read:
        print(json.dumps(read(arguments.read)))
        return 0
    print("| Format | Rows | File | CPU time | Peak memory |\n|---|---|---|---|---|")
    missed = False
    for ending in arguments.formats:
        each_row = []
        for rows in arguments.rows:
            with tempfile.TemporaryDirectory() as scratch:
                path = Path(scratch, f"log.{ending}")
                write(path, rows)
                command = [sys.executable, "-m", "benchmarks.reading", "--read", str(path)]
                cost = json.loads(
                    subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
                )
                size = path.stat().st_size
            assert cost["transitions"] == rows - rows // STEPS
            each_row.append(cost["seconds"] / rows)
            missed |= cost["bytes"] >= MOST_BYTES
            figures = (
                f"{size / 1e6:.0f} MB | {cost['seconds']:.1f} s | {cost['bytes'] / 1e9:.2f} GB"
            )
            print(f"| {ending} | {rows:,} | {figures} |", flush=True)
        missed |= each_row[1] > MOST_SLOWDOWN * each_row[0]
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
