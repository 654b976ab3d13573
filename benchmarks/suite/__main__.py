"""Runs both libraries' defaults on the reporting half, and writes docs/defaults.md."""

import argparse
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed

from benchmarks.speed.__main__ import ENVIRONMENT, ROOT
from benchmarks.suite import page, runs
from benchmarks.suite.problems import DEVELOP, REPORT

PAGE = ROOT / "docs" / "defaults.md"
DEVELOP_SEEDS = range(100, 103)


def parse_arguments() -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser("python -m benchmarks.suite", description=__doc__)
    add = parser.add_argument
    add("--only", default="", metavar="REGEX", help="searched in `algorithm problem seed side`")
    add("--keep", action="store_true", help="do only the runs that measured.json lacks")
    add("--develop", action="store_true", help="print the other half's runs, and store nothing")
    add("--jobs", type=int, default=2, metavar="N", help="processes (default: 2)")
    return parser.parse_args()


def main() -> int:
    """Measure, and fail if a run fails or a pass mark is missed."""
    arguments, failed = parse_arguments(), False
    os.environ.update({key: value for key, value in ENVIRONMENT.items() if "THREADS" in key})
    if arguments.develop:
        measured, contests = {}, list(runs.contests(DEVELOP, DEVELOP_SEEDS))
    else:
        measured, contests = runs.load(), list(runs.contests(REPORT))
    if not arguments.keep:
        measured = runs.without(measured, contests, arguments.only)
    chosen = [c for c in contests if any(re.search(arguments.only, c.key(s)) for s in runs.SIDES)]
    pool = ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn"))
    try:
        for sides in (runs.SIDES[:1], runs.SIDES[1:]):
            jobs = {pool.submit(each.measure, sides, measured.copy()): each for each in chosen}
            for job in as_completed(jobs):
                if error := job.exception():
                    print(f"{jobs[job]} failed: {error.__cause__ or error}", file=sys.stderr)
                    failed = True
                elif new := job.result():
                    print(*(f"{key}: {run}" for key, run in new.items()), sep="\n", flush=True)
                    measured |= new
                    if not arguments.develop:
                        runs.store(measured)
    finally:
        pool.shutdown(cancel_futures=True)
    if not arguments.develop:
        PAGE.write_text(page.fill(PAGE.read_text("utf-8"), measured), "utf-8")
        for passed, line in page.checks(measured):
            print(f"{'ok' if passed else 'MISSED':6}  {line}")
            failed |= not passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
