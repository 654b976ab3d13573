"""Times every algorithm and command at two sizes, and writes docs/costs.md."""

import argparse
import json
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

from benchmarks.calls import marks, measuring, page
from benchmarks.calls.catalogue import calls
from benchmarks.speed.__main__ import ENVIRONMENT, ROOT, UNSET, machine

MEASURED, PAGE = ROOT / "benchmarks" / "calls" / "measured.json", ROOT / "docs" / "costs.md"


def parse_arguments() -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser("python -m benchmarks.calls", description=__doc__)
    add = parser.add_argument
    add("--only", default="", metavar="REGEX", help="searched in the names of measured.json")
    add("--keep", action="store_true", help="do only the calls that measured.json lacks")
    return parser.parse_args()


def main() -> int:
    """Measure, and fail if a call fails or one of the chosen misses its pass mark."""
    arguments, failed, cores = parse_arguments(), False, sorted(os.sched_getaffinity(0))
    for name in UNSET:
        os.environ.pop(name, None)
    os.environ.update({key: value for key, value in ENVIRONMENT.items() if key != "PYTHONPATH"})
    os.sched_setaffinity(0, cores[-1:])
    stored = json.loads(MEASURED.read_text()) if MEASURED.exists() else {}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:

        def elsewhere(function: Any, *given: Any) -> Any:
            return pool.submit(function, *given).result()

        jobs = {m.name: partial(elsewhere, marks.measure, m.name, cores) for m in marks.MARKS}
        jobs |= {call.name: partial(measuring.measure, call, elsewhere) for call in calls()}
        measured = {name: stored[name] for name in ("machine", *jobs) if name in stored}
        for name, job in jobs.items():
            if not re.search(arguments.only, name) or (arguments.keep and name in measured):
                continue
            try:
                found = json.loads(json.dumps(job()), parse_float=lambda x: round(float(x), 4))
            except Exception as error:
                print(f"{name} failed: {error.__cause__ or error}", file=sys.stderr)
                failed = True
                continue
            print(f"{name}: {found}", flush=True)
            measured |= {name: found, "machine": machine()}
            MEASURED.write_text(json.dumps(measured, indent=1, sort_keys=True) + "\n")
    PAGE.write_text(page.fill(PAGE.read_text("utf-8"), measured), "utf-8")
    for name, passed, line in page.checks(measured):
        if re.search(arguments.only, name):
            print(f"{'ok' if passed else 'MISSED':6}  {name}: {line}")
            failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
