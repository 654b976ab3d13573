"""The options that `zoo compare` and `zoo tune` share."""

import argparse
from typing import Any

from zoo_core.cli import add_run_options, run_options


def add_job_options(parser: argparse.ArgumentParser, jobs_help: str) -> None:
    """Where jobs run, and all that decides a run but its seed."""
    parser.add_argument("--jobs", type=int, metavar="N", help=jobs_help)
    text = "run on the workers of this Dask scheduler, such as tcp://host:8786"
    parser.add_argument("--cluster", metavar="ADDRESS", help=text)
    text = "a file or folder that your own code opens, which workers need too; repeatable"
    parser.add_argument("--send", action="append", default=[], metavar="PATH", help=text)
    parser.add_argument(
        "--out", metavar="DIR", help="the folder of the runs (default: under runs/)"
    )
    add_run_options(parser, leave_out=["seed"])


def job_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords that `compare` and `tune` share."""
    given = {name: getattr(arguments, name) for name in ("seeds", "jobs", "cluster", "send", "out")}
    return given | {"config": run_options(arguments), "track": not arguments.no_track}
