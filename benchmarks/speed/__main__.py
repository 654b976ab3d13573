"""Times zoo and its peers in turn on one core, and writes docs/speed.md and its chart."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.speed import page
from benchmarks.speed.checks import checks
from benchmarks.speed.environments import interpreter
from benchmarks.speed.job import RESULT, Job
from benchmarks.speed.works import WORKS, Side, Work

ROOT = Path(__file__).resolve().parents[2]
MEASURED = ROOT / "benchmarks" / "speed" / "measured.json"
PAGE, CHART = ROOT / "docs" / "speed.md", ROOT / "docs" / "images" / "speed.png"
THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
ENVIRONMENT = {
    **dict.fromkeys(THREADS, "1"),
    "PYTHONPATH": str(ROOT),
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "JAX_PLATFORMS": "cpu",
}
UNSET = ("MLFLOW_TRACKING_URI", "PYTHONDONTWRITEBYTECODE")
"""Runs go to a store of their own, and neither side compiles its modules at every start."""


def parse_arguments() -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--only", default="", metavar="REGEX", help="searched in `work side`, such as `dqn SBX`")
    add("--repeats", type=int, default=5, metavar="N", help="runs of each side (default: 5)")
    add("--keep", action="store_true", help="do only the runs that measured.json lacks")
    add("--minutes", type=float, default=float("inf"), help="start no work after this long")
    add("--scale", type=float, default=1.0, help="shorten the work, and store nothing")
    add("--peers", type=Path, default=ROOT / ".nox" / "peers", help="the peers' environments")
    add("--core", type=int, default=max(os.sched_getaffinity(0)), help="the core to run on")
    return parser.parse_args()


def machine() -> str:
    """The processor, and our side's libraries."""
    about = Path("/proc/cpuinfo").read_text()
    found = re.search(r"model name\s*: (.*)", about)
    versions = [f"{name} {metadata.version(name)}" for name in ("torch", "llvmlite", "gymnasium")]
    processor = found[1] if found else platform.machine()
    processor += " (AVX-512)" if "avx512f" in about else " (AVX2)" if "avx2" in about else ""
    return f"{processor}, with Python {platform.python_version()}, {', '.join(versions)}."


def run(python: Path, function: str, job: Job, cores: set[int]) -> Any:
    """One job's answer. It runs on these cores, in a new process and an empty folder."""
    os.sched_setaffinity(0, cores)
    environment = {key: value for key, value in os.environ.items() if key not in UNSET}
    environment |= ENVIRONMENT | dict.fromkeys(THREADS, str(len(cores)))
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [python, "-m", "benchmarks.speed.job", function, json.dumps(asdict(job))],
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise ChildProcessError(done.stderr[-2000:])
        return json.loads(Path(folder, RESULT).read_text())


def measure(
    python: Path, work: Work, side: Side, seed: int, scale: float, data: Path, cores: set[int]
) -> Any:
    """One run of one side, with its data made first if need be."""
    if len(cores) < side.cores:
        raise ChildProcessError(f"It needs {side.cores} cores.")
    inputs = str(data / f"{work.inputs}.npz") if work.inputs else ""
    length = max(round(work.length * scale), 2)
    job = Job(work.name, length, seed, inputs, dict(side.options))
    if inputs and not Path(inputs).exists():
        run(Path(sys.executable), f"inputs:{work.inputs}", job, cores)
    answer = run(python, side.function, job, cores)
    return {key: value and round(value, 5) for key, value in answer.items()}


def turns(only: str, repeats: int) -> Iterator[tuple[int, Work, list[Side]]]:
    """A seed of every work before the next seed, so that a slow spell hits both sides alike."""
    chosen = [(w, [s for s in w.sides if re.search(only, f"{w.name} {s.name}")]) for w in WORKS]
    for seed in range(repeats):
        for work, sides in chosen:
            yield seed, work, [side for side in sides if side.seeds is None]
        for work, sides in chosen if seed == 0 else ():
            for own_seed in range(max((side.seeds or 0 for side in sides), default=0)):
                yield own_seed, work, [side for side in sides if own_seed < (side.seeds or 0)]


def main() -> int:
    """Measure, and fail if a run fails or a pass mark is missed."""
    arguments = parse_arguments()
    schedule = list(turns(arguments.only, arguments.repeats))
    needed = {side.environment for _, _, sides in schedule for side in sides}
    pythons = {name: interpreter(name, arguments.peers) for name in needed}
    cores = [arguments.core, *sorted(os.sched_getaffinity(0) - {arguments.core})]
    real, failed = arguments.scale == 1, False
    stored = {"machine": page.MISSING, "runs": {}}
    stored |= json.loads(MEASURED.read_text()) if real and MEASURED.exists() else {}
    measured: page.Measured = stored["runs"]
    deadline = time.monotonic() + 60 * arguments.minutes
    with tempfile.TemporaryDirectory() as data:
        for seed, work, sides in schedule:
            for side in sides if time.monotonic() < deadline else ():
                runs = measured.setdefault(work.name, {}).setdefault(side.name, [])
                if arguments.keep and seed < len(runs):
                    continue
                try:
                    where = Path(data), set(cores[: side.cores])
                    python = pythons[side.environment]
                    runs[seed:] = [measure(python, work, side, seed, arguments.scale, *where)]
                except ChildProcessError as error:
                    print(f"{work.name} {side.name} failed:\n{error}", file=sys.stderr)
                    failed = True
                    continue
                print(f"{work.name} {side.name}, seed {seed}: {runs[-1]}", file=sys.stderr)
                if real:
                    stored["machine"] = machine()
                    MEASURED.write_text(json.dumps(stored, indent=1) + "\n")
    texts = [section(measured) for section in page.SECTIONS if section != page.workloads]
    print(*(text for text in texts if text != page.MISSING), sep="\n\n")
    if real:
        print()
        for passed, line in checks(measured):
            print(f"{'ok' if passed else 'MISSED':6}  {line}")
            failed |= not passed
        PAGE.write_text(page.fill(PAGE.read_text(), stored["machine"], measured))
        if any(page.contests(measured)):
            page.draw(measured, CHART)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
